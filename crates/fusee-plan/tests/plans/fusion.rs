//! Which operations share a kernel.

use fusee_graph::{
    Binary, Builder, DType, Dot, Indexing, Op, Precision, Program, Scatter, Type, Unary, Value,
};
use fusee_plan::{Step, Target};
use smallvec::smallvec;

use crate::{f32s, graph, outline, plan, sum};

fn softmax(b: &mut Builder, x: Value) -> Value {
    let (shape, least) = (b.shape(x), b.scalar(Binary::Max.identity(DType::F32).unwrap()));
    let greatest = b.reduce(Binary::Max, x, least, &[1]);
    let greatest = b.broadcast(greatest, &shape, &[0]);
    let shifted = b.binary(Binary::Sub, x, greatest);
    let weights = b.unary(Unary::Exp, shifted);
    let total = sum(b, weights, &[1]);
    let total = b.broadcast(total, &shape, &[0]);
    b.binary(Binary::Div, weights, total)
}

fn product(b: &mut Builder, lhs: Value, rhs: Value) -> Value {
    let (batch, contracted) = (Default::default(), [smallvec![1], smallvec![0]]);
    b.add(
        Op::Dot(Box::new(Dot {
            batch,
            contracted,
            dtype: DType::F32,
            precision: Precision::Default,
        })),
        &[lhs, rhs],
    )
}

#[test]
fn dependent_row_reductions_are_one_pass_with_no_temporaries() {
    let plan = plan(graph(&[f32s(&[64, 100])], |b, args| [softmax(b, args[0])]));
    assert_eq!((outline(&plan.steps).as_str(), plan.arena_bytes), ("kernel", 0));
}

#[test]
fn siblings_read_their_operand_once() {
    let plan = plan(graph(&[f32s(&[20, 100])], |b, args| {
        let squares = b.binary(Binary::Mul, args[0], args[0]);
        [sum(b, args[0], &[0]), sum(b, squares, &[0])]
    }));
    assert_eq!(outline(&plan.steps), "kernel");
}

#[test]
fn equal_parts_of_a_concatenation_each_count_towards_a_kernel() {
    const LENGTH: usize = 1 << 21;
    let plan = plan(graph(&[f32s(&[LENGTH])], |b, args| {
        let rotate = |x, _| {
            let twice = b.concat(&[x, x], 0);
            b.slice_dim(twice, 0, 1, LENGTH + 1)
        };
        [(0..18).fold(args[0], rotate)]
    }));
    // One kernel would trace 2^18 paths.
    assert!(plan.steps.len() >= 4, "{}", outline(&plan.steps));
}

#[test]
fn a_slice_of_a_long_chain_of_concatenations_needs_little_stack() {
    let chain = graph(&[f32s(&[1]), f32s(&[1])], |b, args| {
        let all = (0..5000).fold(args[0], |all, _| b.concat(&[all, args[1]], 0));
        [b.slice_dim(all, 0, 0, 1)]
    });
    assert_eq!(plan(chain).results[0].ty, f32s(&[1]));
}

#[test]
fn views_are_never_stored() {
    let plan = plan(graph(&[f32s(&[30, 40]), f32s(&[600])], |b, args| {
        let turned = b.transpose(args[0], &[1, 0]);
        let half = b.slice_dim(turned, 0, 20, 40);
        let flat = b.reshape(half, &[600]);
        let backwards = b.reverse(args[1], &[0]);
        [b.concat(&[flat, backwards], 0)]
    }));
    assert_eq!(outline(&plan.steps), "kernel");
}

#[test]
fn costly_work_is_not_repeated_under_a_broadcast() {
    let plan = plan(graph(&[f32s(&[50, 60]), f32s(&[60])], |b, args| {
        let scale = b.unary(Unary::Exp, args[1]);
        let scale = b.broadcast(scale, &[50, 60], &[1]);
        [b.binary(Binary::Mul, args[0], scale)]
    }));
    assert_eq!(outline(&plan.steps), "kernel kernel");
}

#[test]
fn nothing_fuses_across_a_barrier() {
    let plan = plan(graph(&[f32s(&[100])], |b, args| {
        let first = b.unary(Unary::Neg, args[0]);
        let fenced = b.add(Op::Barrier, &[first]);
        [b.unary(Unary::Neg, fenced)]
    }));
    assert_eq!(outline(&plan.steps), "kernel kernel");
}

#[test]
fn equal_layers_share_their_code() {
    let plan = plan(graph(&[f32s(&[48, 48]), f32s(&[48, 48])], |b, args| {
        let layer = |x, _| {
            let mixed = product(b, x, args[1]);
            softmax(b, mixed)
        };
        [(0..12).fold(args[0], layer)]
    }));
    assert_eq!((plan.steps.len(), plan.kernels.len(), plan.routines.len()), (24, 1, 1));
}

#[test]
fn the_library_absorbs_transposes_on_both_sides_of_a_product() {
    let plan = plan(graph(&[f32s(&[70, 80]), f32s(&[70, 90])], |b, args| {
        let lhs = b.transpose(args[0], &[1, 0]);
        let result = product(b, lhs, args[1]);
        [b.transpose(result, &[1, 0])]
    }));
    assert_eq!(outline(&plan.steps), "library");
}

#[test]
fn a_product_that_is_also_transposed_is_computed_once() {
    let plan = plan(graph(&[f32s(&[80, 70]), f32s(&[70, 90])], |b, args| {
        let result = product(b, args[0], args[1]);
        [result, b.transpose(result, &[1, 0])]
    }));
    assert_eq!(outline(&plan.steps), "library kernel");
}

#[test]
fn a_scatter_of_one_element_a_row_into_zeros_is_never_stored() {
    let types = [f32s(&[32, 1000]), Type::new(DType::I32, &[32]), f32s(&[32])];
    let plan = plan(graph(&types, |b, args| {
        let indexing = Indexing {
            collapsed_dims: smallvec![1],
            table_batch_dims: smallvec![0],
            index_batch_dims: smallvec![0],
            indexed_dims: smallvec![1],
            index_vector_dim: 1,
            ..Indexing::default()
        };
        let scatter = Scatter {
            indexing,
            unique: false,
            combiner: Builder::combiner(Binary::Add, DType::F32),
        };
        let zeros = b.int_like(args[0], 0);
        let sparse = b.add(Op::Scatter(Box::new(scatter)), &[zeros, args[1], args[2]]);
        [b.binary(Binary::Add, args[0], sparse)]
    }));
    assert_eq!(outline(&plan.steps), "kernel");
}

#[test]
fn a_long_sum_is_split() {
    let plan = plan(graph(&[f32s(&[1_000_003])], |b, args| [sum(b, args[0], &[0])]));
    assert_eq!(outline(&plan.steps), "kernel kernel");
}

#[test]
fn a_vector_meets_a_matrix_of_any_layout_with_no_copy() {
    let plan = plan(graph(&[f32s(&[2, 2000, 3, 64]), f32s(&[2, 3, 64])], |b, args| {
        let (batch, contracted) =
            ([smallvec![0, 2], smallvec![0, 1]], [smallvec![3], smallvec![2]]);
        let dot = Dot { batch, contracted, dtype: DType::F32, precision: Precision::Default };
        [b.add(Op::Dot(Box::new(dot)), args)]
    }));
    assert_eq!(plan.arena_bytes, 4 * 2 * 2000 * 3);
}

#[test]
fn sums_of_columns_share_the_pass_that_makes_their_rows() {
    let plan = plan(graph(&[f32s(&[1024, 1000])], |b, args| {
        let weights = softmax(b, args[0]);
        [weights, sum(b, weights, &[0]), sum(b, args[0], &[0])]
    }));
    // The later two only add up the pieces.
    assert_eq!(outline(&plan.steps), "kernel kernel kernel");
    let Step::Kernel { args, .. } = &plan.steps[0] else { unreachable!() };
    assert_eq!(args.len(), 4, "one operand, the weights and two partial sums");
}

#[test]
fn a_repeatable_scatter_stores_no_copy_of_its_updates() {
    let (table, updates) = (f32s(&[100, 256]), f32s(&[8192, 256]));
    let types = [table, Type::new(DType::I32, &[8192, 1]), updates.clone()];
    let indexing = Indexing {
        window_dims: smallvec![1],
        collapsed_dims: smallvec![0],
        indexed_dims: smallvec![0],
        index_vector_dim: 1,
        ..Indexing::default()
    };
    let combiner = Builder::combiner(Binary::Add, DType::F32);
    let scatter = Op::Scatter(Box::new(Scatter { indexing, unique: false, combiner }));
    let program = Program::new("test", graph(&types, |b, args| [b.add(scatter, args)]));
    let plan = fusee_plan::plan(&program, &Target::GPU).unwrap();
    assert!(plan.arena_bytes < updates.bytes() / 8, "{} bytes", plan.arena_bytes);
}
