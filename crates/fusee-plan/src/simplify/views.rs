//! Rules for the operations that only move elements.
//!
//! A simplified broadcast has no operand dimension of extent 1, and either repeats its operand or
//! makes a constant: a tensor of equal constants is always one broadcast of a scalar.

use std::iter::successors;

use fusee_graph::{
    Builder, Dims, Literal, Op, Padding, Range, Type, Value, Values, inverse, pick, strides,
};

use super::emit;

/// Slices of constants fold if they have at most this many elements.
const MAX_FOLDED: usize = 64;
/// A slice is traced through this many slices and concatenations, which keeps long chains linear.
const MAX_DEPTH: usize = 32;

pub(super) fn broadcast(b: &mut Builder, x: Value, shape: &[usize], dims: &[usize]) -> Value {
    emit(b, Op::Broadcast { shape: shape.into(), dims: dims.into() }, &[x])
}

pub(super) fn reshape(b: &mut Builder, x: Value, shape: &[usize]) -> Value {
    emit(b, Op::Reshape(shape.into()), &[x])
}

pub(super) fn rewrite(b: &mut Builder, op: &Op, args: &[Value]) -> Option<Value> {
    if let Op::Iota(dim, ty) = op {
        return (ty.shape[*dim] == 1)
            .then(|| b.full(&ty.shape, fusee_graph::Scalar::from_int(ty.dtype, 0)));
    }
    let x = *args.first()?;
    match op {
        Op::Broadcast { shape, dims } => of_broadcast(b, x, shape, dims),
        Op::Reshape(shape) => of_reshape(b, x, shape),
        Op::Transpose(permutation) => of_transpose(b, x, permutation),
        Op::Slice(ranges) => of_slice(b, x, ranges),
        Op::Reverse(dims) => {
            let node = b.node(x);
            let unmoved = dims.iter().all(|&dim| b.ty(x).shape[dim] == 1) || b.splat(x).is_some();
            if node.op == *op { Some(node.args[0]) } else { unmoved.then_some(x) }
        }
        Op::Pad(padding) => padding.iter().all(|pad| *pad == Padding::default()).then_some(x),
        Op::Concat(_) => (args.len() == 1).then_some(x),
        Op::DynamicSlice(shape) => {
            let starts = known_starts(b, x, shape, &args[1..])?;
            let ranges = starts.iter().zip(shape).map(|(&start, &n)| Range::new(start, start + n));
            Some(emit(b, Op::Slice(ranges.collect()), &[x]))
        }
        Op::DynamicUpdateSlice => (b.ty(x) == b.ty(args[1])).then_some(args[1]),
        _ => None,
    }
}

/// The dimensions of `shape` whose extent is not 1.
fn proper_dims(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&dim| shape[dim] != 1).collect()
}

/// What `permutation` does to the dimensions of `shape` whose extent is not 1.
fn squeezed(permutation: &[usize], shape: &[usize]) -> Dims {
    let proper = proper_dims(shape);
    permutation.iter().filter_map(|dim| proper.binary_search(dim).ok()).collect()
}

/// The operand of the broadcast that gives `x`, and where its dimensions go.
fn broadcast_source(b: &Builder, x: Value) -> Option<(Value, Dims)> {
    let node = b.node(x);
    if let Op::Broadcast { dims, .. } = &node.op {
        Some((node.args[0], dims.clone()))
    } else {
        None
    }
}

fn of_broadcast(b: &mut Builder, x: Value, shape: &[usize], dims: &[usize]) -> Option<Value> {
    if let Some((source, inner)) = broadcast_source(b, x) {
        return Some(broadcast(b, source, shape, &pick(dims, &inner)));
    }
    let from = b.shape(x);
    let proper = proper_dims(&from);
    if proper.len() < from.len() {
        let squeezed = reshape(b, x, &pick(&from, &proper));
        return Some(broadcast(b, squeezed, shape, &pick(dims, &proper)));
    }
    let constant = b.splat(x).is_some() && !shape.is_empty();
    if dims.len() < proper_dims(shape).len() || constant || shape.contains(&0) {
        return None;
    }
    let mut order: Dims = (0..dims.len()).collect();
    order.sort_unstable_by_key(|&dim| dims[dim]);
    let ordered = if order.is_sorted() { x } else { emit(b, Op::Transpose(order), &[x]) };
    Some(reshape(b, ordered, shape))
}

fn of_reshape(b: &mut Builder, x: Value, shape: &[usize]) -> Option<Value> {
    let (from, node) = (b.shape(x), b.node(x));
    if from[..] == *shape {
        return Some(x);
    }
    // Where each dimension goes, if the reshape only adds and drops extents of 1.
    let (before, after) = (proper_dims(&from), proper_dims(shape));
    let moved = |dim: &usize| {
        let position = before.iter().position(|other| other == dim)?;
        (pick(&from, &before) == pick(shape, &after)).then(|| after[position])
    };
    match &node.op {
        Op::Scalar(_) => Some(b.broadcast(x, shape, &[])),
        Op::Reshape(_) => {
            let source = node.args[0];
            Some(reshape(b, source, shape))
        }
        Op::Broadcast { dims, .. } => {
            let (source, dims) = (node.args[0], dims.iter().map(moved).collect::<Option<Dims>>()?);
            Some(broadcast(b, source, shape, &dims))
        }
        Op::Iota(dim, ty) => {
            let (dtype, dim) = (ty.dtype, moved(dim)?);
            Some(b.iota(dtype, shape, dim))
        }
        _ => None,
    }
}

fn of_transpose(b: &mut Builder, x: Value, permutation: &[usize]) -> Option<Value> {
    let (from, node) = (b.shape(x), b.node(x));
    let shape = pick(&from, permutation);
    if permutation.iter().filter(|&&dim| from[dim] != 1).is_sorted() {
        return Some(reshape(b, x, &shape));
    }
    let args: Values = node.args.clone();
    match &node.op {
        Op::Transpose(inner) => Some(emit(b, Op::Transpose(pick(inner, permutation)), &args)),
        Op::Broadcast { dims, .. } => {
            Some(broadcast(b, args[0], &shape, &pick(&inverse(permutation), dims)))
        }
        // Extents of 1 that come or go between two transposes do not keep them apart.
        Op::Reshape(_) => {
            let (between, node) = (b.shape(args[0]), b.node(args[0]));
            let Op::Transpose(inner) = &node.op else { return None };
            if pick(&between, &proper_dims(&between)) != pick(&from, &proper_dims(&from)) {
                return None;
            }
            let (source, first) = (node.args[0], b.shape(node.args[0]));
            let order = pick(&squeezed(inner, &first), &squeezed(permutation, &from));
            let source = reshape(b, source, &pick(&first, &proper_dims(&first)));
            let moved = emit(b, Op::Transpose(order), &[source]);
            Some(reshape(b, moved, &shape))
        }
        _ => None,
    }
}

fn of_slice(b: &mut Builder, x: Value, ranges: &[Range]) -> Option<Value> {
    let shape: Dims =
        ranges.iter().map(|range| (range.limit - range.start).div_ceil(range.stride)).collect();
    if shape.contains(&0) {
        return None;
    }
    let deeper = |(x, ranges): &(Value, Vec<Range>)| {
        slice_beneath(b, *x, ranges).filter(|_| shape != b.ty(*x).shape)
    };
    let (source, ranges) = successors(Some((x, ranges.to_vec())), deeper).take(MAX_DEPTH).last()?;
    match &b.node(source).op {
        _ if shape == b.ty(source).shape => Some(source),
        Op::Broadcast { .. } => {
            let (source, dims) = broadcast_source(b, source)?;
            let part = emit(b, Op::Slice(dims.iter().map(|&dim| ranges[dim]).collect()), &[source]);
            Some(broadcast(b, part, &shape, &dims))
        }
        Op::Constant(literal) if shape.iter().product::<usize>() <= MAX_FOLDED => {
            let (from, to) = (strides(&literal.ty().shape), strides(&shape));
            let part = Literal::from_fn(Type::new(literal.ty().dtype, &shape), |position| {
                let along = |dim: usize| {
                    ranges[dim].start + position / to[dim] % shape[dim] * ranges[dim].stride
                };
                literal.get((0..shape.len()).map(|dim| along(dim) * from[dim]).sum())
            });
            Some(b.constant(part))
        }
        _ => (source != x).then(|| b.add(Op::Slice(ranges), &[source])),
    }
}

/// The operand of the slice or concatenation `x` that holds all of `ranges`, and where it does.
fn slice_beneath(b: &Builder, x: Value, ranges: &[Range]) -> Option<(Value, Vec<Range>)> {
    let node = b.node(x);
    match node.op {
        Op::Slice(ref inner) => {
            let composed = inner.iter().zip(ranges).map(|(inner, outer)| Range {
                start: inner.start + outer.start * inner.stride,
                limit: inner.start + (outer.limit - 1) * inner.stride + 1,
                stride: inner.stride.saturating_mul(outer.stride),
            });
            Some((node.args[0], composed.collect()))
        }
        Op::Concat(dim) => {
            let mut ranges = ranges.to_vec();
            for &part in &node.args {
                let (range, extent) = (&mut ranges[dim], b.ty(part).shape[dim]);
                if range.start < extent {
                    return (range.limit <= extent).then_some((part, ranges));
                }
                range.start -= extent;
                range.limit -= extent;
            }
            None
        }
        _ => None,
    }
}

/// The clamped starts of a block of `shape` within `x`, if all are known.
fn known_starts(b: &Builder, x: Value, shape: &[usize], starts: &[Value]) -> Option<Dims> {
    let start = |dim: usize| match b.ty(x).shape[dim] - shape[dim] {
        0 => Some(0),
        room => Some(b.splat(starts[dim])?.to_int()?.clamp(0, room as i128) as usize),
    };
    (0..shape.len()).map(start).collect()
}
