//! What joins a library's call, and the layouts between calls.

use fusee_graph::{Conv, Dims, Donation, Dot, Linalg, Routine, Unary, Window};

use super::*;

pub(crate) fn product(b: &mut Builder, x: Value, y: Value) -> Value {
    let contracted = [1, 0].map(|dim| Dims::from_elem(dim, 1));
    let (batch, precision) = Default::default();
    b.add(Op::Dot(Box::new(Dot { batch, contracted, dtype: DType::F32, precision })), &[x, y])
}

#[test]
fn a_layer_is_one_call_that_writes_over_its_donated_addend() {
    let types = [&[64, 64][..], &[64, 64], &[64, 64], &[64]].map(f32s);
    let layer = graph(&types, |b, args| {
        let (sums, bias) = (product(b, args[0], args[1]), b.broadcast(args[3], &[64, 64], &[1]));
        let biased = b.binary(Binary::Add, sums, bias);
        let total = b.binary(Binary::Sub, biased, args[2]);
        [b.binary_int(Binary::Max, total, 0)]
    });
    let mut program = Program::new("layer", layer);
    program.donations[2] = Donation::Donated;
    let plan = plan_program(&program);
    let [Step::Library { operands, results, .. }] = &plan.steps[..] else { panic!("{plan}") };
    assert_eq!((operands[2], plan.arena_bytes), (results[0], 0));
}

#[test]
fn sums_that_are_read_twice_have_no_epilogue() {
    let plan = plan(graph(&[f32s(&[64, 64])], |b, args| {
        let sums = product(b, args[0], args[0]);
        [sums, b.binary_int(Binary::Max, sums, 0)]
    }));
    assert_eq!(outline(&plan.steps), "library kernel");
}

#[test]
fn channels_first_images_are_transposed_only_at_the_ends() {
    let network = graph(&[f32s(&[2, 16, 9, 9]), f32s(&[16, 16, 3, 3])], |b, args| {
        let window = Window { size: 3, stride: 1, low: 1, high: 1, dilation: 1, input_dilation: 1 };
        let order = Dims::from_slice(&[0, 1, 2, 3]);
        let conv = Op::Conv(Box::new(Conv {
            input_dims: order.clone(),
            filter_dims: order.clone(),
            output_dims: order,
            windows: vec![window; 2],
            feature_groups: 1,
            batch_groups: 1,
            dtype: DType::F32,
            precision: Default::default(),
        }));
        let mut image = args[0];
        for _ in 0..3 {
            let raw = b.add(conv.clone(), &[image, args[1]]);
            let total = sum(b, raw, &[0, 2, 3]);
            let total = b.broadcast(total, &b.shape(raw), &[1]);
            let centred = b.binary(Binary::Sub, raw, total);
            image = b.unary(Unary::Tanh, centred);
        }
        [image]
    });
    for target in [Target::CPU, Target::GPU] {
        let graph = fusee_plan::optimise(&network, &target).unwrap();
        let transposes = graph.nodes().iter().filter(|node| matches!(node.op, Op::Transpose(_)));
        assert_eq!(transposes.count(), 3, "those of the input, the filter and the result: {graph}");
    }
}

#[test]
fn a_gpu_factors_a_matrix_where_it_lies() {
    let factor = graph(&[f32s(&[64, 64])], |b, args| {
        let kind = Linalg::Cholesky { lower: true };
        [b.add(Op::Routine(Box::new(Routine::Linalg { kind, column_major: false })), args)]
    });
    let plan = fusee_plan::plan(&Program::new("factor", factor), &Target::GPU).unwrap();
    let [_, Step::Library { operands, results, .. }, _] = &plan.steps[..] else { panic!("{plan}") };
    assert_eq!(operands[0], results[0]);
}
