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
