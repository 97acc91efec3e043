//! Convolutions that mix no channels. Matrix units gain nothing on them, and generated loops fuse.

use fusee_graph::{Builder, Conv, Dims, Op, Value, inverse, pick};

use crate::Target;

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
    let order: Dims = conv.filter_dims.iter().cycle().skip(1).take(last + 1).copied().collect();
    let filter = b.transpose(filter, &order);
    let filter = b.add(Op::Barrier, &[filter]);
    let filter_dims = [last].into_iter().chain(0..last).collect();
    Some(b.add(Op::Conv(Box::new(Conv { filter_dims, ..conv.clone() })), &[input, filter]))
}
