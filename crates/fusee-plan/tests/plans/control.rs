//! What becomes of loops.

use fusee_graph::{Binary, Builder, Op, Program, Unary, Value};
use fusee_plan::{Kernel, Target};
use smallvec::smallvec;

use crate::{counted, f32s, graph, outline, plan};

fn sines(b: &mut Builder, trips: i128, x: Value) -> Value {
    counted(b, trips, &[x], |b, _, state| smallvec![b.unary(Unary::Sin, state[0])])[0]
}

#[test]
fn a_short_loop_is_unrolled_into_one_kernel() {
    let plan = plan(graph(&[f32s(&[100])], |b, args| [sines(b, 5, args[0])]));
    assert_eq!(outline(&plan.steps), "kernel");
}

#[test]
fn a_loop_of_small_kernels_is_one_kernel_on_every_target() {
    let program =
        Program::new("sines", graph(&[f32s(&[100])], |b, args| [sines(b, 1000, args[0])]));
    for target in [Target::CPU, Target::GPU] {
        let plan = fusee_plan::plan(&program, &target).unwrap();
        assert!(matches!(plan.kernels[..], [Kernel::Resident(_)]), "{plan}");
    }
}

#[test]
fn a_batched_loop_is_spread_unless_that_would_copy_a_buffer_that_it_updates() {
    for (shape, is_spread) in [([4096, 512], true), ([512, 4096], false)] {
        let filling = graph(&[f32s(&shape)], |b, args| {
            let fill = |b: &mut Builder, trip: Value, state: &[Value]| {
                let (mut block, mut starts) = (shape, [b.int_like(trip, 0); 2]);
                let along = usize::from(is_spread);
                (block[along], starts[along]) = (1, trip);
                let old =
                    b.add(Op::DynamicSlice(block[..].into()), &[state[0], starts[0], starts[1]]);
                let new = b.unary(Unary::Sin, old);
                smallvec![b.add(Op::DynamicUpdateSlice, &[state[0], new, starts[0], starts[1]])]
            };
            [counted(b, 512, args, fill)[0]]
        });
        let plan = fusee_plan::plan(&Program::new("filling", filling), &Target::GPU).unwrap();
        let has_tasks = |kernel: &Kernel| matches!(kernel, Kernel::Resident(r) if r.tasks > 1);
        assert_eq!(plan.kernels.iter().any(has_tasks), is_spread, "{plan}");
    }
}

#[test]
fn invariant_work_leaves_the_loop_and_dead_state_is_dropped() {
    let plan = plan(graph(&vec![f32s(&[100]); 3], |b, args| {
        [counted(b, 1000, args, |b, _, state| {
            let scale = b.unary(Unary::Exp, state[1]);
            smallvec![
                b.binary(Binary::Mul, state[0], scale),
                state[1],
                b.unary(Unary::Cos, state[2])
            ]
        })[0]]
    }));
    assert_eq!(outline(&plan.steps), "kernel copy4 copy400 1000x[kernel kernel]");
    assert!(!plan.to_string().contains("cosine"));
}

#[test]
fn deep_nesting_costs_time_in_proportion() {
    fn nest(b: &mut Builder, depth: usize, x: Value) -> Value {
        match depth {
            0 => b.unary(Unary::Sin, x),
            _ => counted(b, 100, &[x], |b, _, state| smallvec![nest(b, depth - 1, state[0])])[0],
        }
    }
    let plan = plan(graph(&[f32s(&[4])], |b, args| [nest(b, 40, args[0])]));
    assert_eq!(outline(&plan.steps).matches("100x[").count(), 40);
}

#[test]
fn a_call_tree_too_large_to_inline_is_refused() {
    let types = [f32s(&[4])];
    let twice = |callee: fusee_graph::Region, _| {
        graph(&types, |b, args| {
            let once = b.add(Op::Call(callee.clone()), args);
            [b.add(Op::Call(callee), &[once])]
        })
    };
    let tree = (0..64).fold(graph(&types, |b, args| [b.unary(Unary::Sin, args[0])]), twice);
    let error = fusee_plan::plan(&Program::new("tree", tree), &Target::CPU).unwrap_err();
    assert!(error.to_string().contains("operations once inlined"), "{error}");
}
