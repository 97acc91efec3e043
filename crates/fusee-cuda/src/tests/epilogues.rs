//! Epilogues and one-byte operands, beside the reference interpreter.

use fusee_graph::DType::{BF16, F8E4M3FN, F16, F32, F64, I8, I32};
use fusee_graph::{
    Activation, Convolution, ConvolutionKind, DType, Epilogue, FilterLayout, MatMul, Precision,
    Routine, Scalar, Strided, Type, Window,
};
use fusee_plan::Plan;
use fusee_runtime::Device;

use super::tensor::{Tensor, tolerance};
use super::{Guarded, for_each_case, library_call, run, spoil};
use crate::Cuda;

/// Runs `routine` on factors of these shapes. A `poisoned` first factor starts with a NaN.
fn check(cuda: &Cuda, routine: Routine, dtype: DType, shapes: [&[usize]; 2], poisoned: bool) {
    let random = |dtype: DType, shape: &[usize], seed| {
        let mut x = Tensor::random(if dtype == I8 { F32 } else { dtype }, shape, seed);
        x.values.iter_mut().for_each(|value| *value *= if dtype == I8 { 128.0 } else { 1.0 });
        x.ty.dtype = dtype;
        x
    };
    let mut operands = vec![random(dtype, shapes[0], 1), random(dtype, shapes[1], 2)];
    if poisoned {
        operands[0].values[0] = f64::NAN.into();
    }
    let reference = |routine: &Routine, operands: &[Tensor]| {
        let literals = Vec::from_iter(operands.iter().map(Tensor::literal));
        Tensor::from(fusee_reference::run_routine(routine, &literals).unwrap().remove(0))
    };
    let (epilogue, plain) = (*routine.epilogue().unwrap(), Epilogue::default());
    let ty = reference(&routine.clone().with_epilogue(plain), &operands).ty;
    operands.extend(epilogue.addend.map(|_| random(ty.dtype, &ty.shape, 3)));
    operands.extend(epilogue.bias.then(|| random(ty.dtype, &ty.shape[ty.rank() - 1..], 4)));

    let mut expected = reference(&routine, &operands);
    let mut got = run(cuda, routine, &Vec::from_iter(&operands)).remove(0);
    for (got, wanted) in got.values.iter_mut().zip(&mut expected.values) {
        if got.is_nan() && wanted.is_nan() {
            (*got, *wanted) = Default::default();
        }
    }
    let allowed = match (dtype, ty.dtype) {
        (I8, _) => 0.0,
        (F8E4M3FN, F32) => 1e-3,
        (_, result) => 2.0 * tolerance(result),
    };
    got.assert_near(&expected, allowed);
}

fn epilogues(dtype: DType) -> [Epilogue; 4] {
    let (factor, activation) = (Some(Scalar::from_f64(dtype, -0.5)), Some(Activation::Relu));
    let biased = Epilogue { bias: true, ..Epilogue::default() };
    [
        biased,
        Epilogue { activation, ..biased },
        Epilogue { addend: factor, ..biased },
        Epilogue { addend: factor, activation, ..biased },
    ]
}

#[test]
fn products_apply_their_epilogues_and_keep_nans() {
    let mut cases = Vec::new();
    for (operands, dtype) in [(F16, F16), (BF16, BF16), (BF16, F32), (F32, F32), (F64, F64)] {
        let scaled = Epilogue { scale: Some(Scalar::from_f64(dtype, 0.25)), ..Epilogue::default() };
        let gelu = Epilogue { activation: Some(Activation::Gelu), bias: true, ..scaled };
        let all = epilogues(dtype).into_iter().chain([scaled]);
        for epilogue in all.chain(dtype.is_narrow_float().then_some(gelu)) {
            let shapes = [[64, 48, 32], [33, 27, 45], [1, 40, 300], [17, 19, 33], [11, 256, 160]];
            cases.extend(
                shapes.map(|shape| (operands, MatMul { epilogue, ..MatMul::dense(shape, dtype) })),
            );
        }
    }
    for_each_case(cases, |cuda, (dtype, product)| {
        let MatMul { m, n, k, .. } = *product;
        check(cuda, Routine::MatMul(product.clone()), *dtype, [&[m, k], &[k, n]], m > 1);
    });
}

#[test]
fn products_of_bytes_are_right() {
    let types = [(I8, I32), (F8E4M3FN, F32), (F8E4M3FN, BF16), (F8E4M3FN, F16)];
    let cases = types.into_iter().flat_map(|types| [(types, [64, 48, 96]), (types, [3, 16, 16])]);
    for_each_case(cases, |cuda, &((operands, dtype), [m, n, k])| {
        let rhs = Strided { offset: 0, batch: 0, row: 1, column: k };
        let product = Routine::MatMul(MatMul { rhs, ..MatMul::dense([m, n, k], dtype) });
        if cuda.target().narrow_products.contains(&operands) {
            check(cuda, product, operands, [&[m, k], &[n, k]], false);
        }
    });
}

fn convolution(input: &[usize], features: usize, stride: usize, epilogue: Epilogue) -> Convolution {
    let window = Window { size: 3, stride, low: 1, high: 1, dilation: 1, input_dilation: 1 };
    Convolution {
        kind: ConvolutionKind::Forward,
        input: input.into(),
        features,
        windows: vec![window; input.len() - 2],
        groups: 1,
        filter_layout: FilterLayout::FeaturesFirst,
        vector: 1,
        precision: Precision::Highest,
        epilogue,
    }
}

fn check_convolution(cuda: &Cuda, (dtype, conv): &(DType, Convolution)) {
    let [input, filter] = [&conv.input, &conv.filter()].map(|shape| conv.stored(shape));
    check(cuda, Routine::Convolution(conv.clone()), *dtype, [&input, &filter], *dtype != I8);
}

#[test]
fn convolutions_apply_their_epilogues_and_keep_nans() {
    let shapes: [(&[usize], usize, usize); 4] = [
        (&[2, 6, 5, 16], 16, 1),
        (&[1, 9, 8, 3], 11, 2),
        (&[2, 17, 8], 24, 1),
        (&[1, 4, 3, 5, 8], 8, 2),
    ];
    let mut cases = Vec::new();
    for dtype in [F16, BF16, F32] {
        for (input, features, stride) in shapes {
            cases.extend(
                epilogues(dtype).map(|each| (dtype, convolution(input, features, stride, each))),
            );
        }
    }
    for_each_case(cases, check_convolution);
}

#[test]
fn a_spoilt_recording_leaves_no_error_in_the_library() {
    for_each_case(epilogues(BF16), |cuda, &epilogue| {
        let conv = convolution(&[1, 9, 8, 3], 11, 2, epilogue);
        let mut shapes = vec![conv.input.clone(), conv.filter()];
        shapes.extend(epilogue.addend.map(|_| conv.output()));
        shapes.push([conv.features][..].into());
        let types = shapes.iter().map(|shape| Type::new(BF16, shape));
        let call = library_call(Routine::Convolution(conv), types.collect());
        let [operands, results] = [&call.operands, &call.results].map(|types| {
            Vec::from_iter(types.iter().map(|ty| Guarded::blank(cuda, ty.bytes(), 0)))
        });
        let [from, to] =
            [&operands, &results].map(|list| Vec::from_iter(list.iter().map(Guarded::address)));
        let code = cuda.load(&Plan { routines: vec![call], ..Plan::default() }, None).unwrap();
        // SAFETY: the buffers have the call's types, and outlive the work.
        let convolve = || unsafe { code.routine(0, &from, &to) };
        convolve().unwrap();
        let mut is_first = true;
        let graph = cuda.gpu.record(|draft| {
            let work = || {
                if std::mem::take(&mut is_first) {
                    spoil(cuda)?;
                }
                convolve()
            };
            draft.add(&[], work).map(drop)
        });
        graph.unwrap();
        convolve().unwrap();
        results[0].read(cuda);
    });
}

#[test]
fn convolutions_of_bytes_round_and_saturate_in_every_layout() {
    let mut cases = Vec::new();
    for (vector, channels, stride) in
        [(1, 4, 1), (1, 64, 2), (4, 12, 1), (4, 64, 2), (32, 32, 1), (32, 64, 2)]
    {
        for scale in [None, Some(1.0 / 1024.0), Some(0.003)] {
            let scale = scale.map(|scale| Scalar::from_f64(F32, scale));
            let epilogue = Epilogue { scale, ..Epilogue::default() };
            let conv = convolution(&[2, 7, 6, channels], channels, stride, epilogue);
            cases.push((I8, Convolution { vector, ..conv }));
        }
    }
    for_each_case(cases, check_convolution);
}
