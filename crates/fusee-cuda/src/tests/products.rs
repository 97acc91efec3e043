//! Matrix products and convolutions.

use fusee_graph::DType::{BF16, C64, C128, F16, F32, F64};
use fusee_graph::{
    Convolution, ConvolutionKind, DType, FilterLayout, MatMul, Precision, Routine, Strided, Window,
};

use super::tensor::{Number, Tensor, indices, tolerance};
use super::{for_each_case, run};

const REAL: [DType; 4] = [F16, BF16, F32, F64];

/// Only a large `f32` product at the default precision may use TF32, which has the digits of `f16`.
fn allowed(result: DType, precision: Precision, is_large: bool) -> f64 {
    if is_large && precision == Precision::Default { 2e-3 } else { tolerance(result) }
}

const PRECISIONS: [Precision; 2] = [Precision::Default, Precision::Highest];

#[test]
fn products_are_right_in_every_type_and_layout() {
    let others = [(C64, C64), (C128, C128), (F16, F32), (BF16, F32)];
    let types = REAL.map(|dtype| (dtype, dtype));
    // Batch, m, n, k; then the first element's offset, and the gap between rows or columns.
    let shapes = [
        ([1, 64, 48, 32], 0, 0),
        ([3, 5, 7, 9], 0, 0),
        ([2, 16, 8, 24], 1, 8),
        ([2, 16, 8, 24], 8, 3),
        ([1, 1, 40, 24], 0, 0),
        ([2, 24, 1, 40], 0, 0),
        ([1, 9, 8, 1], 0, 0),
        ([1, 8, 8, 4096], 0, 0),
        ([1, 32, 8, 2048], 0, 0),
    ];
    let mut cases = Vec::new();
    for (operands, dtype) in types.into_iter().chain(others) {
        for (([batch, m, n, k], offset, gap), variant) in
            shapes.into_iter().flat_map(|shape| (0..4).map(move |variant| (shape, variant)))
        {
            let layout = |rows: usize, columns: usize, transposed: bool, shared: bool| {
                let (row, column) = if transposed { (1, rows + gap) } else { (columns + gap, 1) };
                let batch = if shared { 0 } else { (rows + gap) * (columns + gap) };
                Strided { offset, batch, row, column }
            };
            let lhs = layout(m, k, variant & 1 != 0, variant == 1);
            let rhs = layout(k, n, variant & 2 != 0, variant == 2);
            cases.push((operands, MatMul { batch, lhs, rhs, ..MatMul::dense([m, n, k], dtype) }));
        }
    }
    cases.extend(
        PRECISIONS.map(|precision| (F32, MatMul { precision, ..MatMul::dense([256; 3], F32) })),
    );
    for_each_case(cases, |cuda, (operands, product)| {
        let MatMul { batch, m, n, k, lhs, rhs, dtype, precision, .. } = *product;
        let at = |s: Strided, b, i, j| s.offset + b * s.batch + i * s.row + j * s.column;
        let a = Tensor::random(*operands, &[at(lhs, batch - 1, m - 1, k - 1) + 1], 1);
        let b = Tensor::random(*operands, &[at(rhs, batch - 1, k - 1, n - 1) + 1], 2);
        let expected = Tensor::from_fn(dtype, &[batch, m, n], |i| {
            (0..k)
                .map(|l| a.values[at(lhs, i[0], i[1], l)] * b.values[at(rhs, i[0], l, i[2])])
                .sum()
        });
        let got = run(cuda, Routine::MatMul(product.clone()), &[&a, &b]);
        got[0].assert_near(&expected, allowed(dtype, precision, m == 256));
    });
}

/// Calls `term` with the positions in the input, the filter and the output of each product.
fn for_each_term(conv: &Convolution, tensors: &[Tensor; 3], mut term: impl FnMut([usize; 3])) {
    let ([input, filter, output], rank) = (tensors, conv.input.len());
    let (channels, features) = (filter.ty.shape[rank - 1], conv.features / conv.groups);
    let taps = indices(&filter.ty.shape[1..rank - 1]);
    for (out, index) in indices(&output.ty.shape).iter().enumerate() {
        let feature = index[rank - 1];
        'taps: for (tap, offsets) in taps.iter().enumerate() {
            let mut source = index.clone();
            for (dim, window) in conv.windows.iter().enumerate() {
                let padded = index[dim + 1] * window.stride + offsets[dim] * window.dilation;
                match padded.checked_sub(window.low as usize) {
                    Some(at) if at < conv.input[dim + 1] => source[dim + 1] = at,
                    _ => continue 'taps,
                }
            }
            source[rank - 1] = feature / features * channels;
            let (from, weight) = (input.position(&source), (feature * taps.len() + tap) * channels);
            (0..channels).for_each(|channel| term([from + channel, weight + channel, out]));
        }
    }
}

#[test]
fn convolutions_and_their_gradients_are_right() {
    let window = |size, stride, low, dilation| Window {
        size,
        stride,
        low,
        high: low,
        dilation,
        input_dilation: 1,
    };
    let plain = window(3, 1, 1, 1);
    // The input's shape, the features, the groups and the windows.
    let shapes: [(&[usize], usize, usize, &[Window]); 11] = [
        (&[2, 6, 5, 16], 16, 1, &[plain, plain]),
        (&[2, 12, 11, 3], 8, 1, &[window(7, 2, 3, 1); 2]),
        (&[1, 8, 9, 5], 7, 1, &[window(2, 3, 0, 1), window(3, 1, 2, 2)]),
        (&[2, 6, 6, 8], 16, 1, &[window(1, 2, 0, 1); 2]),
        (&[2, 5, 5, 8], 12, 2, &[plain, plain]),
        (&[2, 5, 5, 8], 8, 8, &[plain, window(3, 2, 1, 1)]),
        (&[1, 4, 4, 1], 1, 1, &[window(2, 1, 3, 1); 2]),
        (&[3, 17, 4], 6, 1, &[window(4, 2, 1, 2)]),
        (&[2, 4, 5, 3, 8], 8, 1, &[plain, window(2, 2, 0, 1), plain]),
        (&[1, 5, 3, 4, 6], 3, 3, &[window(2, 1, 1, 2), plain, window(2, 2, 0, 1)]),
        (&[4, 8], 5, 1, &[]),
    ];
    let kinds =
        [ConvolutionKind::Forward, ConvolutionKind::InputGradient, ConvolutionKind::FilterGradient];
    // The planner leaves unequal padding to the library only for narrow images.
    let uneven = |window: Window, high| Window { high, ..window };
    let narrow: [(&[usize], usize, usize, &[Window]); 8] = [
        (&[2, 12, 12, 3], 8, 1, &[uneven(window(7, 2, 2, 1), 3); 2]),
        (&[2, 8, 8, 16], 16, 1, &[uneven(window(3, 2, 0, 1), 1); 2]),
        (&[1, 6, 7, 5], 7, 1, &[uneven(plain, 0), uneven(window(2, 1, 0, 1), 1)]),
        (&[2, 6, 6, 8], 12, 2, &[uneven(window(3, 2, 0, 1), 1); 2]),
        (&[2, 6, 6, 8], 8, 8, &[uneven(window(3, 2, 0, 1), 1); 2]),
        (&[2, 6, 6, 3], 6, 3, &[uneven(window(2, 1, 1, 1), 0), plain]),
        (&[1, 9, 9, 8], 8, 1, &[uneven(window(3, 1, 4, 2), 0), uneven(window(2, 1, 1, 3), 2)]),
        (&[1, 4, 4, 1], 1, 1, &[uneven(window(2, 1, 0, 1), 5), uneven(window(1, 1, 3, 1), 0)]),
    ];
    let large = [(&[4, 16, 16, 32][..], 64, 1, &[plain, plain][..])];
    let mut cases = Vec::new();
    for (shapes, dtypes, precisions) in [
        (&shapes[..], &REAL[..], &PRECISIONS[..1]),
        (&narrow, &REAL[..2], &PRECISIONS[..1]),
        (&large, &[F32], &PRECISIONS),
    ] {
        for &(input, features, groups, windows) in shapes {
            for (&precision, kind) in precisions.iter().flat_map(|p| kinds.map(|kind| (p, kind))) {
                let (input, windows) = (input.into(), windows.to_vec());
                let filter_layout = FilterLayout::FeaturesFirst;
                let conv = Convolution {
                    kind,
                    input,
                    features,
                    windows,
                    groups,
                    filter_layout,
                    precision,
                    vector: 1,
                    epilogue: Default::default(),
                };
                cases.extend(dtypes.iter().map(|&dtype| (dtype, conv.clone())));
            }
        }
    }
    for_each_case(cases, |cuda, (dtype, conv)| {
        let shapes = [(conv.input.clone(), 1), (conv.filter(), 2), (conv.output(), 3)];
        let tensors = shapes.map(|(shape, seed)| Tensor::random(*dtype, &shape, seed));
        let [a, b, result] = match conv.kind {
            ConvolutionKind::Forward => [0, 1, 2],
            ConvolutionKind::InputGradient => [2, 1, 0],
            ConvolutionKind::FilterGradient => [0, 2, 1],
        };
        let mut expected = tensors[result].clone();
        expected.values.fill(Number::ZERO);
        for_each_term(conv, &tensors, |at| {
            expected.values[at[result]] += tensors[a].values[at[a]] * tensors[b].values[at[b]];
        });
        let got = run(cuda, Routine::Convolution(conv.clone()), &[&tensors[a], &tensors[b]]);
        got[0].assert_near(&expected, allowed(*dtype, conv.precision, conv.features == 64));
    });
}
