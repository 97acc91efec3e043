//! Keeps images in the library's order from one convolution to the next.
//!
//! A convolution that gives its result in another order becomes a channels-last one and a
//! transpose. Each operation that reads such a transpose works in the library's order instead, and
//! is followed by the transpose in turn. That cancels against the one before the next convolution,
//! so transposes are left only where images enter and leave the program.

use fusee_graph::{Builder, Conv, Dims, Op, Value, Values, inverse, other_dims, pick};

use crate::Target;
use crate::expand::depthwise;
use crate::rewrite::Site;

/// Whether `op` is a convolution that gives an image whose channels are not last.
pub(crate) fn concerns(op: &Op) -> bool {
    let Op::Conv(conv) = op else { return false };
    !is_filter_gradient(conv) && conv.output_dims[1] != conv.output_dims.len() - 1
}

/// Differentiation writes a filter's gradient with batch and feature exchanged.
pub(crate) fn is_filter_gradient(conv: &Conv) -> bool {
    conv.batch_groups > 1 || (conv.feature_groups == 1 && conv.input_dims[0] > conv.input_dims[1])
}

/// The replacement of a node whose operands have become `args`.
pub(crate) fn channels_last(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let op = &site.node.op;
    if let (true, Op::Conv(conv)) = (concerns(op), op) {
        // Generated loops follow their input, in whichever order that is.
        let is_turned = matches!(b.node(args[0]).op, Op::Transpose(_));
        if !is_turned && depthwise::is_generated(b, conv, args[1], target) {
            return None;
        }
        let last = conv.output_dims.len() - 1;
        let output_dims: Dims = [0, last].into_iter().chain(1..last).collect();
        let back = pick(&output_dims, &inverse(&conv.output_dims));
        let image = b.add(Op::Conv(Box::new(Conv { output_dims, ..(**conv).clone() })), args);
        return Some(Values::from_slice(&[b.transpose(image, &back)]));
    }

    // The transposes that this pass has made are those that the graph did not have.
    let is_transpose = |op: &Op| matches!(op, Op::Transpose(_));
    let mut twins = site.node.args.iter().zip(args);
    let back = twins.find_map(|(&old, &new)| match &b.node(new).op {
        Op::Transpose(back) if !is_transpose(&site.graph.node(old).op) => Some(back.clone()),
        _ => None,
    })?;
    let order = inverse(&back);
    let placed = |dims: &[usize]| {
        let mut dims = pick(&back, dims);
        dims.sort_unstable();
        dims
    };
    let mut kept = back.clone();
    let op = match op {
        Op::Elementwise(_) => op.clone(),
        Op::Concat(dim) => Op::Concat(back[*dim]),
        Op::Reverse(dims) => Op::Reverse(placed(dims)),
        Op::Slice(ranges) => Op::Slice(reordered(ranges, &order)),
        Op::Pad(padding) => Op::Pad(reordered(padding, &order)),
        Op::ReduceWindow(windows, combiner) => {
            Op::ReduceWindow(reordered(windows, &order), combiner.clone())
        }
        // Of equal elements the first is chosen, so the windows' own order must stay.
        Op::SelectAndScatter(windows, regions)
            if order.iter().filter(|&&dim| windows[dim].size > 1).is_sorted() =>
        {
            Op::SelectAndScatter(reordered(windows, &order), regions.clone())
        }
        Op::Reduce(dims, combiner) if pick(&back, dims).is_sorted() => {
            let others = pick(&back, &other_dims(back.len(), &[dims]));
            let rank = |dim: &usize| others.iter().filter(|&other| other < dim).count();
            kept = others.iter().map(rank).collect();
            Op::Reduce(placed(dims), combiner.clone())
        }
        _ => return None,
    };
    let mut operands = Values::new();
    for &arg in args {
        operands.push(match b.node(arg) {
            node if matches!(&node.op, Op::Transpose(other) if *other == back) => node.args[0],
            _ if b.ty(arg).rank() == 0 => arg,
            _ => b.transpose(arg, &order),
        });
    }
    let results = b.add_multi(op, &operands);
    Some(results.into_iter().map(|result| b.transpose(result, &kept)).collect())
}

fn reordered<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&dim| items[dim]).collect()
}
