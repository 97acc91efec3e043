//! What is updated in place, and how little memory a plan needs.

use fusee_graph::{
    Binary, Builder, DType, Direction, Donation, Op, Program, Scalar, Type, Unary, Value, Window,
};
use smallvec::smallvec;

use crate::products::product;
use crate::{counted, f32s, graph, int, outline, plan, plan_program, sum};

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
fn reads_move_before_updates_to_the_end_of_a_long_chain() {
    let chain = graph(&[f32s(&[1000]), f32s(&[10]), Type::scalar(DType::I32)], |b, args| {
        let step = |[table, part]: [Value; 2], _| {
            let updated = b.add(Op::DynamicUpdateSlice, &[table, part, args[2]]);
            let old = b.slice_dim(table, 0, 0, 10);
            [updated, b.binary(Binary::Add, part, old)]
        };
        (0..2500).fold([args[0], args[1]], step)
    });
    let plan = plan_program(&donating_first(Program::new("chain", chain)));
    assert!(!outline(&plan.steps).contains("copy4000"));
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
fn a_loop_swaps_two_elements_without_copying_the_rest() {
    let plan = plan(graph(&[f32s(&[1000])], |b, args| {
        [counted(b, 100, args, |b, step, state| {
            let other = b.binary_int(Binary::Mul, step, 7);
            let [x, y] =
                [step, other].map(|at| b.add(Op::DynamicSlice(smallvec![1]), &[state[0], at]));
            let half = b.add(Op::DynamicUpdateSlice, &[state[0], y, step]);
            smallvec![b.add(Op::DynamicUpdateSlice, &[half, x, other])]
        })[0]]
    }));
    let outline = outline(&plan.steps);
    assert!(!outline[outline.find("100x[").unwrap()..].contains("copy4000"), "{outline}");
}

#[test]
fn an_element_is_read_before_a_loop_overwrites_it() {
    let saving = graph(&[f32s(&[1000]), Type::scalar(DType::I32)], |b, args| {
        let saved = b.add(Op::DynamicSlice(smallvec![1]), args);
        let negate = |b: &mut Builder, _, state: &[Value]| smallvec![b.unary(Unary::Neg, state[0])];
        let negated = counted(b, 101, &args[..1], negate)[0];
        [b.add(Op::DynamicUpdateSlice, &[negated, saved, args[1]])]
    });
    let outline = outline(&plan_program(&donating_first(Program::new("saving", saving))).steps);
    assert!(!outline.contains("copy4000"), "{outline}");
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

#[test]
fn a_kernel_that_frees_a_large_tensor_runs_ahead_of_its_turn() {
    let square = f32s(&[512, 512]);
    let plan = plan(graph(&[square.clone(), square], |b, args| {
        let first = product(b, args[0], args[0]);
        let second = product(b, first, args[1]);
        let result = product(b, second, args[0]);
        [result, sum(b, first, &[1])]
    }));
    assert_eq!(outline(&plan.steps), "library library kernel library");
}

/// The arena of one loop that stacks `s` and `s * (1 - s)` at the row that `index` gives, and of
/// another that reads both, in stacks.
fn stacks_held(index: fn(&mut Builder, Value) -> Value) -> usize {
    let (row, stack) = (f32s(&[256]), f32s(&[100, 256]));
    let plan = plan(graph(&[row], |b, args| {
        let zeros = b.full(&stack.shape, Scalar::from_int(DType::F32, 0));
        let forward = counted(b, 100, &[args[0], zeros, zeros], |b, trip, state| {
            let s = b.unary(Unary::Tanh, state[0]);
            let (one, at, zero) = (b.int_like(s, 1), index(b, trip), int(b, 0));
            let rest = b.binary(Binary::Sub, one, s);
            let rows = [s, b.binary(Binary::Mul, s, rest)].map(|row| b.reshape(row, &[1, 256]));
            let put = |n: usize| b.add(Op::DynamicUpdateSlice, &[state[n + 1], rows[n], at, zero]);
            [s].into_iter().chain([0, 1].map(put)).collect()
        });
        let backward = counted(b, 100, &forward, |b, trip, state| {
            let [s, slope] = [state[1], state[2]].map(|stack| b.row(stack, trip));
            let scaled = b.binary(Binary::Mul, state[0], slope);
            smallvec![b.binary(Binary::Add, scaled, s), state[1], state[2]]
        });
        [backward[0]]
    }));
    plan.arena_bytes / stack.bytes()
}

#[test]
fn a_loop_does_not_stack_what_follows_from_another_stack() {
    assert_eq!(stacks_held(|_, trip| trip), 1);
    let from_the_end = |b: &mut Builder, trip| {
        let last = int(b, 99);
        b.binary(Binary::Sub, last, trip)
    };
    assert_eq!(stacks_held(from_the_end), 1);
    // The first row is never written, so it is no function of the other stack's.
    assert_eq!(stacks_held(|b, trip| b.binary_int(Binary::Add, trip, 1)), 2);
}

fn fenced(b: &mut Builder, x: Value) -> Value {
    let made = b.unary(Unary::Neg, x);
    b.add(Op::Barrier, &[made])
}

#[test]
fn a_result_takes_its_operands_place_if_two_views_undo_each_other() {
    let tensors_held = |there: fn(&mut Builder, Value) -> Value,
                        back: fn(&mut Builder, Value) -> Value| {
        let plan = plan(graph(&[f32s(&[64, 64])], |b, args| {
            let stored = fenced(b, args[0]);
            let viewed = there(b, stored);
            let changed = b.unary(Unary::Exp, viewed);
            let restored = back(b, changed);
            let restored = b.add(Op::Barrier, &[restored]);
            [sum(b, restored, &[1])]
        }));
        plan.arena_bytes / (4 * 64 * 64)
    };
    let append = |b: &mut Builder, x| {
        let zero = b.scalar(Scalar::from_int(DType::F32, 0));
        b.pad_dim(x, zero, 1, 0, 3)
    };
    let transpose = |b: &mut Builder, x| b.transpose(x, &[1, 0]);
    assert_eq!(tensors_held(|b, x| b.slice_dim(x, 1, 0, 61), append), 1);
    assert_eq!(tensors_held(|b, x| b.slice_dim(x, 1, 3, 64), append), 2);
    assert_eq!(tensors_held(transpose, transpose), 1);
    assert_eq!(tensors_held(transpose, |b, x| b.reverse(x, &[0])), 2);
}

#[test]
fn a_large_function_of_one_tensor_is_computed_again_and_not_stored() {
    let plan = plan(graph(&[f32s(&[1 << 20])], |b, args| {
        let square = b.binary(Binary::Mul, args[0], args[0]);
        let inner = b.binary(Binary::Add, args[0], square);
        let tangent = b.unary(Unary::Tanh, inner);
        let forward = fenced(b, tangent);
        [b.binary(Binary::Mul, forward, tangent)]
    }));
    assert_eq!(plan.arena_bytes, 0, "{plan}");
}

#[test]
fn a_rectifiers_gradient_reads_its_result() {
    let square = f32s(&[256, 256]);
    let plan = plan(graph(&[square.clone(), square], |b, args| {
        let sums = product(b, args[0], args[1]);
        let rectified = b.binary_int(Binary::Max, sums, 0);
        [rectified, b.compare_int(Direction::Gt, sums, 0)]
    }));
    assert_eq!((outline(&plan.steps).as_str(), plan.arena_bytes), ("library kernel", 0));
}

#[test]
fn a_stack_is_filled_only_if_some_row_may_be_read_unwritten() {
    let steps = |trips: i128, reads_stack: bool| {
        let plan = plan(graph(&[f32s(&[1, 256])], |b, args| {
            let zeros = b.full(&[100, 256], Scalar::from_int(DType::F32, 0));
            let state = counted(b, trips, &[args[0], zeros], |b, trip, state| {
                let zero = int(b, 0);
                let stack = b.add(Op::DynamicUpdateSlice, &[state[1], state[0], trip, zero]);
                let row = if reads_stack { b.slice_dim(stack, 0, 99, 100) } else { state[0] };
                smallvec![b.unary(Unary::Tanh, row), stack]
            });
            [state[1]]
        }));
        outline(&plan.steps).split('x').next().unwrap().to_owned()
    };
    assert_eq!(steps(100, false), "copy4 copy1024 100");
    assert_eq!(steps(100, true), "copy4 copy1024 kernel 100");
    assert_eq!(steps(99, false), "copy4 copy1024 kernel 99");
}

#[test]
fn a_large_product_is_stored_a_block_at_a_time_if_its_rows_do_not_mix() {
    let mebibytes = |summed: usize| {
        let plan = plan(graph(&[f32s(&[8192, 64]), f32s(&[64, 8192])], |b, args| {
            let sums = product(b, args[0], args[1]);
            [sum(b, sums, &[summed])]
        }));
        plan.arena_bytes >> 20
    };
    assert!(mebibytes(1) < 40 && mebibytes(0) >= 256, "{:?}", [1, 0].map(mebibytes));
}

#[test]
fn the_gradient_of_a_small_pool_keeps_one_byte_for_each_window() {
    let plan = plan(graph(&[f32s(&[65, 65, 64]), f32s(&[32, 32, 64])], |b, args| {
        let scalars = [f32s(&[]), f32s(&[])];
        let select = graph(&scalars, |b, args| [b.compare(Direction::Ge, args[0], args[1])]);
        let regions = [select, Builder::combiner(Binary::Add, DType::F32)];
        let pool = Window { size: 3, stride: 2, ..Window::UNIT };
        let zero = b.scalar(Scalar::from_int(DType::F32, 0));
        let op = Op::SelectAndScatter(vec![pool, pool, Window::UNIT], regions);
        [b.add(op, &[args[0], args[1], zero])]
    }));
    assert_eq!((outline(&plan.steps).as_str(), plan.arena_bytes), ("kernel kernel", 32 * 32 * 64));
}
