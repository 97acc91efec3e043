//! Sums of products: dot products and convolutions.

use fusee_graph::{
    Activation, Binary, Conv, Convolution, ConvolutionKind, DType, Dims, Dot, Elementwise,
    Epilogue, FilterLayout, Literal, MatMul, Scalar, Type, pick, strides,
};
use num_complex::Complex64;

use crate::Sums;
use crate::element::{convert, elementwise, integer, nearest, number};
use crate::tensor::{elements, indices, offset, position, tabulate, taps, under_window};

/// The elements of two tensors, in the arithmetic that their products are summed in.
enum Factors {
    Integers([Vec<i128>; 2]),
    Reals([Vec<f64>; 2]),
    Complex([Vec<Complex64>; 2]),
    /// In this type, rounding each product and each sum.
    Stepwise(DType, [Vec<Scalar>; 2]),
}

impl Factors {
    fn new(sums: Sums, lhs: &Literal, rhs: &Literal, result: DType) -> Factors {
        fn both<T>(operands: [&Literal; 2], read: impl Fn(Scalar) -> T) -> [Vec<T>; 2] {
            operands.map(|operand| elements(operand).map(&read).collect())
        }
        if sums == Sums::Stepwise && result.real().is_float() {
            let kept = if result.is_narrow_float() { DType::F32 } else { result };
            Factors::Stepwise(kept, both([lhs, rhs], |x| convert(x, kept)))
        } else if result.is_complex() || lhs.ty().dtype.is_complex() {
            Factors::Complex(both([lhs, rhs], number))
        } else if result.is_float() {
            Factors::Reals(both([lhs, rhs], |x| number(x).re))
        } else {
            Factors::Integers(both([lhs, rhs], |x| integer(convert(x, result))))
        }
    }

    /// The sum of the products of the elements at these pairs of positions.
    fn sum(&self, dtype: DType, pairs: impl Iterator<Item = (usize, usize)>) -> Scalar {
        match self {
            Factors::Integers([x, y]) => {
                let products = pairs.map(|(i, j)| x[i].wrapping_mul(y[j]));
                Scalar::from_int(dtype, products.fold(0, i128::wrapping_add))
            }
            Factors::Reals([x, y]) => {
                Scalar::from_f64(dtype, pairs.fold(0.0, |sum, (i, j)| sum + x[i] * y[j]))
            }
            Factors::Complex([x, y]) => nearest(dtype, pairs.map(|(i, j)| x[i] * y[j]).sum()),
            Factors::Stepwise(kept, [x, y]) => {
                let apply = |op, a, b| elementwise(Elementwise::Binary(op), &[a, b]);
                let products = pairs.map(|(i, j)| apply(Binary::Mul, x[i], y[j]));
                let zero = Scalar::from_int(*kept, 0);
                convert(products.fold(zero, |sum, term| apply(Binary::Add, sum, term)), dtype)
            }
        }
    }
}

pub(crate) fn dot(sums: Sums, dot: &Dot, lhs: &Literal, rhs: &Literal, ty: &Type) -> Literal {
    let steps = [lhs, rhs].map(|x| strides(&x.ty().shape));
    let along = |dims: &[Dims; 2]| [0, 1].map(|side| pick(&steps[side], &dims[side]));
    let free = along(&[0, 1].map(|side| dot.free(side, steps[side].len())));
    let (batch, summed) = (along(&dot.batch), along(&dot.contracted));
    let terms: Vec<(usize, usize)> = indices(&pick(&lhs.ty().shape, &dot.contracted[0]))
        .map(|index| (offset(&summed[0], &index), offset(&summed[1], &index)))
        .collect();
    let factors = Factors::new(sums, lhs, rhs, ty.dtype);
    tabulate(ty, |index| {
        let (shared, rest) = index.split_at(batch[0].len());
        let (row, column) = rest.split_at(free[0].len());
        let left = offset(&batch[0], shared) + offset(&free[0], row);
        let right = offset(&batch[1], shared) + offset(&free[1], column);
        factors.sum(ty.dtype, terms.iter().map(|(i, j)| (left + i, right + j)))
    })
}

pub(crate) fn matmul(product: &MatMul, args: &[Literal], ty: &Type) -> Literal {
    let factors = Factors::new(Sums::RoundedOnce, &args[0], &args[1], ty.dtype);
    let sums = ty.with_dtype(if product.epilogue.is_empty() { ty.dtype } else { DType::F64 });
    let sums = tabulate(&sums, |index| {
        let (matrix, row, column) = (index[0], index[1], index[2]);
        let pair =
            |k| (product.lhs.position(matrix, row, k), product.rhs_position(matrix, k, column));
        factors.sum(sums.dtype, (0..product.k).map(pair))
    });
    finish(&product.epilogue, args, ty, |position| sums.get(position))
}

/// Applies `epilogue` to each of the sums of a routine that has these `args`.
fn finish(
    epilogue: &Epilogue,
    args: &[Literal],
    ty: &Type,
    sum: impl Fn(usize) -> Scalar,
) -> Literal {
    if epilogue.is_empty() {
        return Literal::from_fn(ty.clone(), |position| convert(sum(position), ty.dtype));
    }
    let ([scale, factor], [addend, bias]) = (epilogue.factors(), epilogue.operands(args));
    Literal::from_fn(ty.clone(), |position| {
        let term = |x: Option<&Literal>, factor: f64| {
            x.map_or(-0.0, |x| factor * number(x.get(position % x.ty().count())).re)
        };
        let x = scale * number(sum(position)).re + term(bias, 1.0) + term(addend, factor);
        let y = match epilogue.activation {
            Some(Activation::Relu) if x <= 0.0 => 0.0,
            Some(Activation::Gelu) => {
                let inner = Activation::GELU_SLOPE * (x + Activation::GELU_CUBIC * x.powi(3));
                x * 0.5 * (1.0 + inner.tanh())
            }
            _ => x,
        };
        Scalar::from_f64(ty.dtype, y)
    })
}

pub(crate) fn conv(
    sums: Sums,
    conv: &Conv,
    input: &Literal,
    filter: &Literal,
    ty: &Type,
) -> Literal {
    // Extents and steps, in the order batch or output feature, feature, spatial...
    let ordered =
        |x: &Literal, dims| (pick(&x.ty().shape, dims), pick(&strides(&x.ty().shape), dims));
    let (input_shape, input_steps) = ordered(input, &conv.input_dims);
    let (filter_shape, filter_steps) = ordered(filter, &conv.filter_dims);
    let (features, channels) = (filter_shape[0], filter_shape[1]);
    let (factors, taps) = (Factors::new(sums, input, filter, ty.dtype), taps(&conv.windows));
    tabulate(ty, |index| {
        let index = pick(index, &conv.output_dims);
        let group = |groups: usize| index[1] / (features / groups);
        let image = group(conv.batch_groups) * (input_shape[0] / conv.batch_groups) + index[0];
        let first_channel = group(conv.feature_groups) * channels;
        let reads = taps.iter().filter_map(|tap| {
            let source = under_window(&conv.windows, &index[2..], tap, &input_shape[2..])?;
            let i =
                offset(&input_steps, &[image, first_channel]) + offset(&input_steps[2..], &source);
            Some((i, index[1] * filter_steps[0] + offset(&filter_steps[2..], tap)))
        });
        let steps = (input_steps[1], filter_steps[1]);
        let pairs =
            reads.flat_map(|(i, j)| (0..channels).map(move |c| (i + c * steps.0, j + c * steps.1)));
        factors.sum(ty.dtype, pairs)
    })
}

/// Visits every product of the forward convolution, and adds to whichever of its three tensors is
/// asked for the product of the other two.
pub(crate) fn convolution(conv: &Convolution, args: &[Literal], ty: &Type) -> Literal {
    let [first, second] = [0, 1].map(|i| {
        let mut values = vec![Complex64::ZERO; args[i].ty().count()];
        for (at, x) in elements(&args[i]).enumerate() {
            values[channels_last(conv, args[i].ty(), at)] = number(x);
        }
        values
    });
    let (filter_shape, output_shape) = (conv.filter(), conv.output());
    let (last, taps) = (conv.input.len() - 1, taps(&conv.windows));
    let (channels, features) = (conv.input[last] / conv.groups, conv.features / conv.groups);
    let mut sums = vec![Complex64::ZERO; ty.count()];
    for (output, index) in indices(&output_shape).enumerate() {
        let (image, feature) = (index[0], index[last]);
        for tap in &taps {
            let source = under_window(&conv.windows, &index[1..last], tap, &conv.input[1..last]);
            let Some(source) = source else { continue };
            let first_channel = feature / features * channels;
            let input = position(&conv.input, &[&[image], &source[..], &[first_channel]].concat());
            let (filter, step) = match conv.filter_layout {
                FilterLayout::FeaturesLast => ([&tap[..], &[0, feature]].concat(), conv.features),
                FilterLayout::FeaturesFirst => ([&[feature], &tap[..], &[0]].concat(), 1),
            };
            let filter = position(&filter_shape, &filter);
            for (input, filter) in (0..channels).map(|c| (input + c, filter + c * step)) {
                let [sum, i, j] = match conv.kind {
                    ConvolutionKind::Forward => [output, input, filter],
                    ConvolutionKind::InputGradient => [input, output, filter],
                    ConvolutionKind::FilterGradient => [filter, input, output],
                };
                sums[sum] += first[i] * second[j];
            }
        }
    }
    let sum = |position| sums[channels_last(conv, ty, position)];
    if ty.dtype.is_integer() {
        let scaled = |sum: Complex64| sum.re as f32 * conv.epilogue.factors()[0] as f32;
        let byte = |at| Scalar::from_f64(ty.dtype, scaled(sum(at)).round_ties_even().into());
        return Literal::from_fn(ty.clone(), byte);
    }
    let wide = if ty.dtype.is_complex() { DType::C128 } else { DType::F64 };
    finish(&conv.epilogue, args, ty, |position| nearest(wide, sum(position)))
}

/// Where the element that is stored at `position` of a tensor would lie with its channels last.
fn channels_last(conv: &Convolution, stored: &Type, position: usize) -> usize {
    let (&[_, vectors, ref spatial @ .., vector], 2..) = (&stored.shape[..], conv.vector) else {
        return position;
    };
    let pixels: usize = spatial.iter().product();
    let (lane, pixel, line) =
        (position % vector, position / vector % pixels, position / vector / pixels);
    ((line / vectors * pixels + pixel) * vectors + line % vectors) * vector + lane
}
