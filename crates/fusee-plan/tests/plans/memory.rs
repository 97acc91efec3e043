//! What is updated in place, and how little memory a plan needs.

use fusee_graph::{Binary, DType, Donation, Op, Program, Type, Unary};
use smallvec::smallvec;

use crate::{counted, f32s, graph, outline, plan, plan_program};

fn donating_first(mut program: Program) -> Program {
    program.donations[0] = Donation::AliasedTo(0);
    program
}

#[test]
fn an_update_copies_its_table_unless_it_is_donated() {
    let update = graph(&[f32s(&[1000]), f32s(&[10]), Type::scalar(DType::I32)], |b, args| {
        [b.add(Op::DynamicUpdateSlice, args)]
    });
    let program = Program::new("update", update);
    assert_eq!(outline(&plan_program(&program).steps), "copy4000 kernel");
    let plan = plan_program(&donating_first(program));
    assert_eq!((outline(&plan.steps).as_str(), plan.results[0].reuses), ("kernel", Some(0)));
}

#[test]
fn a_later_read_of_the_old_table_moves_before_the_update() {
    let both = graph(&[f32s(&[1000]), f32s(&[10]), Type::scalar(DType::I32)], |b, args| {
        let updated = b.add(Op::DynamicUpdateSlice, args);
        [updated, b.add(Op::DynamicSlice(smallvec![10]), &[args[0], args[2]])]
    });
    let plan = plan_program(&donating_first(Program::new("both", both)));
    assert_eq!((outline(&plan.steps).as_str(), plan.arena_bytes), ("kernel kernel", 0));
}

#[test]
fn a_loop_moves_part_of_its_state_without_copying_the_rest() {
    let plan = plan(graph(&[f32s(&[1000])], |b, args| {
        [counted(b, 100, args, |b, step, state| {
            let next = b.binary_int(Binary::Add, step, 1);
            let part = b.add(Op::DynamicSlice(smallvec![8]), &[state[0], next]);
            smallvec![b.add(Op::DynamicUpdateSlice, &[state[0], part, step])]
        })[0]]
    }));
    let outline = outline(&plan.steps);
    let body = &outline[outline.find("100x[").unwrap()..];
    assert!(!body.contains("copy4000"), "{outline}");
}

#[test]
fn a_branch_passes_its_operand_through_without_a_copy() {
    let types = [f32s(&[1000]), Type::scalar(DType::I32)];
    let choice = graph(&types, |b, args| {
        let kept = graph(&types[..1], |_, args| [args[0]]);
        let negated = graph(&types[..1], |b, args| [b.unary(Unary::Neg, args[0])]);
        [b.add(Op::Case(vec![kept, negated]), &[args[1], args[0]])]
    });
    let plan = plan_program(&donating_first(Program::new("choice", choice)));
    assert_eq!(outline(&plan.steps), "case[]case[kernel]");
}

#[test]
fn a_stencil_alternates_between_two_buffers() {
    let plan = plan(graph(&[f32s(&[1 << 16])], |b, args| {
        [counted(b, 101, args, |b, _, state| {
            let mirrored = b.reverse(state[0], &[0]);
            smallvec![b.binary(Binary::Add, state[0], mirrored)]
        })[0]]
    }));
    let outline = outline(&plan.steps);
    assert!(outline.contains("50x[kernel kernel kernel kernel]"), "{outline}");
}

#[test]
fn a_chain_that_cannot_run_in_place_needs_two_buffers() {
    let plan = plan(graph(&[f32s(&[4096])], |b, args| {
        let step = |x, _| {
            let fenced = b.add(Op::Barrier, &[x]);
            b.reverse(fenced, &[0])
        };
        [(0..20).fold(args[0], step)]
    }));
    assert_eq!(plan.arena_bytes, 2 * 4 * 4096);
}
