//! Reads a general convolution as one of the three channels-last convolutions of a library.
//!
//! Differentiation writes both gradients as forward convolutions. That of the input dilates its
//! operand and reverses the filter; that of the filter exchanges batch and feature. Reading them
//! back spares the work on zeros, and the transposes of channels-last activations.

use fusee_graph::{
    Builder, Conv, Convolution, ConvolutionKind, DType, Dims, Epilogue, FilterLayout, Op, Padding,
    Scalar, Value, Window, inverse, pick,
};

use super::bytes::through_floats;
use super::stored::convolve;
use crate::Target;
use crate::layouts::is_filter_gradient;
use crate::products::LONGEST_BYTE_SUM;

/// The places of the two dimensions that are not spatial, in a [`Conv`]'s lists of dimensions.
const BATCH: usize = 0;
pub(super) const FEATURE: usize = 1;

/// The convolution through the library, or `None` if generated loops serve it better.
pub(super) fn to_library(
    b: &mut Builder,
    conv: &Conv,
    args: [Value; 2],
    target: &Target,
) -> Option<Value> {
    let reading = Reading::of(b, conv, args, target)?;
    let Some(dtype) = library_dtype(b.dtype(args[0]), conv.dtype, target) else {
        return through_floats(b, conv, args, target);
    };
    let args = args.map(|x| b.convert(x, dtype));
    let result = reading.emit(b, args);
    Some(b.convert(result, conv.dtype))
}

/// The `i32` sums of a convolution of `i8`, scaled, rounded and saturated to `i8` by the library.
pub(super) fn of_bytes(
    b: &mut Builder,
    conv: &Conv,
    [input, filter]: [Value; 2],
    scale: Option<Scalar>,
    target: &Target,
) -> Option<Value> {
    let shape = pick(&b.shape(filter), &conv.filter_dims);
    let is_plain = |window: &Window| window.dilation == 1 && window.input_dilation == 1;
    let suits = conv.feature_groups * conv.batch_groups == 1
        && conv.windows.len() == 2
        && conv.windows.iter().all(is_plain)
        && shape[1..].iter().product::<usize>() <= LONGEST_BYTE_SUM;
    let divides = |unit: usize| shape[..2].iter().all(|extent| extent.is_multiple_of(unit));
    let &vector = target.byte_vectors.iter().find(|&&vector| suits && divides(vector.max(4)))?;
    let reading = Reading::of(b, conv, [input, filter], target)?;
    Some(Reading { vector, scale, ..reading }.forward(b, input, filter))
}

/// The library gives the type that it takes, so that must hold both operands and result.
fn library_dtype(operands: DType, result: DType, target: &Target) -> Option<DType> {
    let dtype = match (operands, result) {
        _ if !operands.is_float() || !result.is_float() => return None,
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        _ if operands == result && target.library_dtypes.contains(&result) => result,
        _ => DType::F32,
    };
    target.library_dtypes.contains(&dtype).then_some(dtype)
}

struct Reading<'a> {
    conv: &'a Conv,
    /// The result's spatial extents.
    counts: Dims,
    target: &'a Target,
    /// For bytes: the channels in a vector, and the factor of the sums.
    vector: usize,
    scale: Option<Scalar>,
}

impl<'a> Reading<'a> {
    /// `None` if the convolution is too small for the library, or has a rank that it lacks.
    fn of(b: &Builder, conv: &'a Conv, args: [Value; 2], target: &'a Target) -> Option<Self> {
        let input = pick(&b.shape(args[0]), &conv.input_dims);
        let filter = pick(&b.shape(args[1]), &conv.filter_dims);
        let counts: Dims = conv.windows.iter().zip(&input[2..]).map(|(w, &n)| w.count(n)).collect();
        let batch = input[BATCH] / conv.batch_groups;
        let work = counts.iter().chain(&filter).fold(batch, |work, &n| work.saturating_mul(n));
        let suits = (1..=3).contains(&counts.len()) && work > target.generated_product;
        suits.then_some(Reading { conv, counts, target, vector: 1, scale: None })
    }

    fn emit(&self, b: &mut Builder, [input, filter]: [Value; 2]) -> Value {
        let Conv { filter_dims, windows, .. } = self.conv;
        let dilated = windows.iter().any(|w| w.input_dilation > 1);
        if is_filter_gradient(self.conv) {
            if dilated && self.conv.batch_groups == 1 && windows.iter().all(|w| w.dilation == 1) {
                return self.transposed_filter_gradient(b, input, filter);
            }
            let input = self.fill_holes(b, input);
            return self.filter_gradient(b, input, filter);
        }
        let (unreversed, remaining) = peel_reverse(b, filter, &filter_dims[2..]);
        if windows.iter().all(|w| w.stride == 1) && (dilated || unreversed != filter) {
            let filter = b.reverse(unreversed, &remaining);
            return self.input_gradient(b, input, filter);
        }
        let input = self.fill_holes(b, input);
        self.forward(b, input, filter)
    }

    fn forward(&self, b: &mut Builder, input: Value, filter: Value) -> Value {
        let conv = self.conv;
        let input = b.transpose(input, &channels_last(&conv.input_dims, BATCH));
        let features = b.ty(filter).shape[conv.filter_dims[0]];
        let filter = b.transpose(filter, &self.filter_order(&conv.filter_dims, BATCH));
        let routine = self.routine(ConvolutionKind::Forward, b.shape(input), features);
        let output = self.run(b, routine, &self.counts, [input, filter]);
        b.transpose(output, &inverse(&channels_last(&conv.output_dims, BATCH)))
    }

    /// `filter` has been reversed back.
    fn input_gradient(&self, b: &mut Builder, gradient: Value, filter: Value) -> Value {
        let conv = self.conv;
        let gradient = b.transpose(gradient, &channels_last(&conv.input_dims, BATCH));
        let shape = b.shape(gradient);
        let (counts, features) = (&shape[1..shape.len() - 1], shape[shape.len() - 1]);
        let channels = b.ty(filter).shape[conv.filter_dims[0]];
        let filter = move_groups(b, filter, &conv.filter_dims, conv.feature_groups);
        let filter = b.transpose(filter, &self.filter_order(&conv.filter_dims, FEATURE));

        let input = [&[shape[0]], &self.counts[..], &[channels]].concat();
        let mut routine = self.routine(ConvolutionKind::InputGradient, input.into(), features);
        for (window, given) in routine.windows.iter_mut().zip(&conv.windows) {
            window.stride = given.input_dilation;
            window.low = ((given.size - 1) * given.dilation) as i64 - given.low;
        }
        let result = self.run(b, routine, counts, [gradient, filter]);
        b.transpose(result, &inverse(&channels_last(&conv.output_dims, BATCH)))
    }

    fn filter_gradient(&self, b: &mut Builder, input: Value, gradient: Value) -> Value {
        let conv = self.conv;
        let input = b.transpose(input, &channels_last(&conv.input_dims, FEATURE));
        let gradient = b.transpose(gradient, &channels_last(&conv.filter_dims, FEATURE));
        let shape = b.shape(gradient);
        let (counts, features) = (&shape[1..shape.len() - 1], shape[shape.len() - 1]);
        let mut routine = self.routine(ConvolutionKind::FilterGradient, b.shape(input), features);
        for (window, &size) in routine.windows.iter_mut().zip(&self.counts) {
            *window = Window { size, stride: window.dilation, dilation: window.stride, ..*window };
        }
        let result = self.run(b, routine, counts, [input, gradient]);
        b.transpose(result, &inverse(&self.filter_order(&conv.output_dims, FEATURE)))
    }

    /// The filter's gradient in a transposed convolution. With the operands exchanged, the holes of
    /// the input become a stride, and the result comes out backwards.
    fn transposed_filter_gradient(&self, b: &mut Builder, input: Value, gradient: Value) -> Value {
        let mut conv = self.conv.clone();
        let extents = pick(&b.shape(input), &conv.input_dims[2..]);
        for ((window, size), count) in conv.windows.iter_mut().zip(extents).zip(&self.counts) {
            let low = ((count - 1) * window.stride) as i64 - window.low;
            let dilation = window.input_dilation;
            *window = Window { size, low, dilation, input_dilation: 1, ..*window };
        }
        std::mem::swap(&mut conv.input_dims, &mut conv.filter_dims);
        conv.output_dims.swap(BATCH, FEATURE);
        let exchanged = Reading { conv: &conv, counts: self.counts.clone(), ..*self };
        let result = exchanged.filter_gradient(b, gradient, input);
        b.reverse(result, &conv.output_dims[2..])
    }

    /// Writes out the zeros of a dilated input, for the forms that cannot avoid them.
    fn fill_holes(&self, b: &mut Builder, input: Value) -> Value {
        let mut padding = vec![Padding::default(); b.ty(input).rank()];
        for (&dim, window) in self.conv.input_dims[2..].iter().zip(&self.conv.windows) {
            padding[dim].interior = window.input_dilation - 1;
        }
        pad_with_zeros(b, input, padding)
    }

    /// The library's order for a filter with these `dims`, whose features are at `dims[features]`.
    fn filter_order(&self, dims: &[usize], features: usize) -> Dims {
        match self.target.filter_layout {
            FilterLayout::FeaturesFirst => channels_last(dims, features),
            FilterLayout::FeaturesLast => {
                dims[2..].iter().copied().chain([dims[1 - features], dims[features]]).collect()
            }
        }
    }

    fn routine(&self, kind: ConvolutionKind, input: Dims, features: usize) -> Convolution {
        Convolution {
            kind,
            input,
            features,
            windows: self.conv.windows.iter().map(|&w| Window { input_dilation: 1, ..w }).collect(),
            groups: self.conv.feature_groups * self.conv.batch_groups,
            filter_layout: self.target.filter_layout,
            precision: self.conv.precision,
            vector: self.vector,
            epilogue: Epilogue { scale: self.scale, ..Epilogue::default() },
        }
    }

    /// Calls the library, with the high padding that gives the forward output these spatial
    /// `counts`. Padding that the library cannot add is added to the input, or cut from its
    /// gradient.
    fn run(
        &self,
        b: &mut Builder,
        mut routine: Convolution,
        counts: &[usize],
        [first, second]: [Value; 2],
    ) -> Value {
        let uneven = counts.len() == 2 && self.target.uneven_padding.contains(&b.dtype(first));
        let mut outside = vec![Padding::default(); routine.input.len()];
        for (spatial, (window, count)) in routine.windows.iter_mut().zip(counts).enumerate() {
            let (extent, pad) = (&mut routine.input[spatial + 1], &mut outside[spatial + 1]);
            let span = (count - 1) * window.stride + (window.size - 1) * window.dilation + 1;
            let least = span as i64 - *extent as i64 - window.low;
            // Less than a stride more adds no window, which often lets the two sides be equal.
            window.high = window.low.max(0).clamp(least, least + window.stride as i64 - 1);
            if self.target.symmetric_padding {
                let both = window.low.min(window.high).max(0);
                let [low, high] =
                    if uneven { [window.low.max(0), window.high.max(0)] } else { [both; 2] };
                (pad.low, pad.high) = (window.low - low, window.high - high);
                (window.low, window.high) = (low, high);
                *extent = (*extent as i64 + pad.low + pad.high) as usize;
            }
        }
        if routine.kind == ConvolutionKind::InputGradient {
            let gradient = convolve(b, routine, [first, second], self.target);
            outside.iter_mut().for_each(|pad| (pad.low, pad.high) = (-pad.low, -pad.high));
            pad_with_zeros(b, gradient, outside)
        } else {
            let input = pad_with_zeros(b, first, outside);
            convolve(b, routine, [input, second], self.target)
        }
    }
}

/// The order `dims[outer]`, the spatial dimensions, then the other of the first two.
pub(super) fn channels_last(dims: &[usize], outer: usize) -> Dims {
    [dims[outer]].into_iter().chain(dims[2..].iter().copied()).chain([dims[1 - outer]]).collect()
}

fn pad_with_zeros(b: &mut Builder, x: Value, padding: Vec<Padding>) -> Value {
    if padding.iter().all(|pad| *pad == Padding::default()) {
        return x;
    }
    let zero = b.scalar(Scalar::from_int(b.dtype(x), 0));
    b.add(Op::Pad(padding), &[x, zero])
}

/// A value, and the dimensions along which to reverse it, that give `x` reversed along `dims`.
fn peel_reverse(b: &Builder, x: Value, dims: &[usize]) -> (Value, Dims) {
    let node = b.node(x);
    let (source, done) = match &node.op {
        Op::Reverse(done) => (node.args[0], &done[..]),
        _ => (x, &[][..]),
    };
    let shape = &b.ty(x).shape;
    let remains = |dim: &usize| shape[*dim] > 1 && dims.contains(dim) != done.contains(dim);
    (source, (0..shape.len()).filter(remains).collect())
}

/// Moves a filter's groups from the front of its output features to that of its input features.
fn move_groups(b: &mut Builder, filter: Value, dims: &[usize], groups: usize) -> Value {
    if groups == 1 {
        return filter;
    }
    let (from, to) = (dims[0], dims[1]);
    let mut shape = b.shape(filter);
    shape[from] /= groups;
    let mut split = shape.clone();
    split.insert(from, groups);
    shape[to] *= groups;
    let mut permutation: Dims = (0..split.len()).filter(|&dim| dim != from).collect();
    permutation.insert(to, from);
    let split = b.reshape(filter, &split);
    let moved = b.transpose(split, &permutation);
    b.reshape(moved, &shape)
}
