//! Convolutions that mix no channels. Matrix units gain nothing on them, and generated loops fuse.

use fusee_graph::{
    Binary, Builder, Conv, DType, Dims, Indexing, Op, Padding, Scalar, Value, Values, inverse, pick,
};

use super::convolution::{FEATURE, channels_last};
use crate::Target;
use crate::layouts::is_filter_gradient;
use crate::products::accumulator;

/// The most features that one channel gives, in a filter whose gradient is a reduction.
const MOST_FEATURES: usize = 32;

/// Whether `conv` with this `filter` is one that `target` generates, however large.
pub(crate) fn is_generated(b: &Builder, conv: &Conv, filter: Value, target: &Target) -> bool {
    let shape = pick(&b.shape(filter), &conv.filter_dims);
    shape[..2] == [conv.feature_groups, 1]
        && shape[2..].iter().product::<usize>() <= target.generated_window
}

/// The same convolution with a result, and a filter, that run along memory where the input does;
/// `None` if they do already.
pub(super) fn along_input(
    b: &mut Builder,
    conv: &Conv,
    [input, filter]: [Value; 2],
) -> Option<Value> {
    let [input_dims, filter_dims] =
        [(input, &conv.input_dims), (filter, &conv.filter_dims)].map(|(x, dims)| {
            match &b.node(x).op {
                Op::Transpose(order) => pick(order, dims),
                _ => dims.clone(),
            }
        });
    let last = input_dims.len() - 1;
    if conv.output_dims != input_dims {
        let back = pick(&input_dims, &inverse(&conv.output_dims));
        let turned = Conv { output_dims: input_dims, ..conv.clone() };
        let image = b.add(Op::Conv(Box::new(turned)), &[input, filter]);
        return Some(b.transpose(image, &back));
    }
    let extents = pick(&b.shape(filter), &conv.filter_dims);
    let is_inside = |(&dim, &extent): (&usize, &usize)| dim > filter_dims[0] && extent > 1;
    if input_dims[1] != last || extents[0] == 1 || !filter_dims.iter().zip(&extents).any(is_inside)
    {
        return None;
    }
    // The barrier has the turned filter stored.
    let filter = b.transpose(filter, &channels_last(&conv.filter_dims, FEATURE));
    let filter = b.add(Op::Barrier, &[filter]);
    let filter_dims = [last].into_iter().chain(0..last).collect();
    Some(b.add(Op::Conv(Box::new(Conv { filter_dims, ..conv.clone() })), &[input, filter]))
}

/// The gradient of a filter that gives each channel a few features, as a sum over all pixels.
/// Unlike a convolution's loops, that can be split.
pub(super) fn filter_gradient(
    b: &mut Builder,
    conv: &Conv,
    [input, gradient]: [Value; 2],
    target: &Target,
) -> Option<Value> {
    // Both have their channels first here, and then the batch.
    let image = pick(&b.shape(input), &conv.input_dims);
    let slopes = pick(&b.shape(gradient), &conv.filter_dims);
    let taps: Dims = conv.windows.iter().zip(&image[2..]).map(|(w, &n)| w.count(n)).collect();
    let (channels, features, spatial) = (image[0], slopes[0] / conv.batch_groups, taps.len());
    let suits = is_filter_gradient(conv)
        && (channels, conv.feature_groups) == (conv.batch_groups, 1)
        && features <= MOST_FEATURES
        && spatial > 0
        && taps.iter().product::<usize>() <= target.generated_window
        && slopes.iter().product::<usize>() > target.generated_product
        && b.dtype(input).is_float();
    suits.then_some(())?;

    let wide = accumulator(b.dtype(input), conv.dtype);
    let [input, gradient] =
        [(input, &conv.input_dims), (gradient, &conv.filter_dims)].map(|(x, dims)| {
            let x = b.transpose(x, &channels_last(dims, FEATURE));
            b.convert(x, wide)
        });
    let zero = b.scalar(Scalar::from_int(wide, 0));
    let patches = patches(b, conv, input, zero, &taps);
    let gradient = b.reshape(gradient, &[&slopes[1..], &[channels, features]].concat());

    let shape = [&slopes[1..], &taps, &[channels, features]].concat();
    let (pixel, last) = (Dims::from_iter(0..=spatial), shape.len() - 1);
    let patches = b.broadcast(patches, &shape, &Dims::from_iter(0..last));
    let gradient = b.broadcast(gradient, &shape, &[&pixel[..], &[last - 1, last]].concat());
    let terms = b.binary(Binary::Mul, patches, gradient);
    let sums = b.reduce(Binary::Add, terms, zero, &pixel);
    let sums = b.reshape(sums, &[&taps[..], &[1, slopes[0]]].concat());
    let order = [&conv.output_dims[2..], &conv.output_dims[..2]].concat();
    let sums = b.transpose(sums, &inverse(&order));
    Some(b.convert(sums, conv.dtype))
}

/// The element of a channels-last `input` for each member of the batch, place in the window of
/// `conv`, place among its `counts` results, and channel.
fn patches(b: &mut Builder, conv: &Conv, input: Value, zero: Value, counts: &[usize]) -> Value {
    let (shape, spatial) = (b.shape(input), counts.len());
    let mut padding = vec![Padding::default(); spatial + 2];
    let sizes = conv.windows.iter().map(|window| window.size);
    let sites: Dims = sizes.chain(counts.iter().copied()).chain([1]).collect();
    let mut starts = Values::new();
    for (dim, window) in conv.windows.iter().enumerate() {
        let interior = window.input_dilation - 1;
        padding[dim + 1] = Padding { low: window.low, high: window.high, interior };
        let [within, start] =
            [(dim, window.dilation), (spatial + dim, window.stride)].map(|(along, step)| {
                let place = b.iota(DType::I64, &sites, along);
                b.binary_int(Binary::Mul, place, step as i128)
            });
        starts.push(b.binary(Binary::Add, within, start));
    }
    let (padded, starts) =
        (b.add(Op::Pad(padding), &[input, zero]), b.concat(&starts, 2 * spatial));
    let indexing = Indexing {
        window_dims: Dims::from_slice(&[0, 2 * spatial + 1]),
        collapsed_dims: (1..=spatial).collect(),
        indexed_dims: (1..=spatial).collect(),
        index_vector_dim: 2 * spatial,
        ..Indexing::default()
    };
    let mut slice = shape;
    slice[1..=spatial].fill(1);
    b.add(Op::Gather(Box::new(indexing), slice), &[padded, starts])
}
