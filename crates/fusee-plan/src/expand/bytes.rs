//! Convolutions of 8-bit integers: as bytes if the result is one, and else exactly in `f32`.

use fusee_graph::{
    Binary, Builder, Conv, DType, Elementwise, Op, Precision, Scalar, Unary, Value, pick,
};

use super::convolution::of_bytes;
use crate::Target;
use crate::rewrite::Site;

/// Every whole number up to this is an `f32`.
const EXACT_IN_F32: usize = 1 << 24;
/// A sum that would have to be cut into more parts than this stays a generated loop.
const MOST_PARTS: usize = 32;

/// The convolution as a sum of `f32` ones, each so short that it is exact. TF32 holds a byte too.
pub(super) fn through_floats(
    b: &mut Builder,
    conv: &Conv,
    args: [Value; 2],
    target: &Target,
) -> Option<Value> {
    let (least, greatest) = b.dtype(args[0]).integer_range()?;
    let served = target.library_dtypes.contains(&DType::F32) && conv.dtype.is_integer();
    let largest_term =
        (served && b.dtype(args[0]).size() == 1).then(|| greatest.max(-least).pow(2))?;
    let filter = pick(&b.shape(args[1]), &conv.filter_dims);
    let (channels, taps) = (filter[1], filter[2..].iter().product::<usize>());
    let fitting = (EXACT_IN_F32 / largest_term as usize).checked_div(taps)?.checked_ilog2()?;
    let width = 1 << fitting;
    if channels > width && (conv.feature_groups > 1 || channels > MOST_PARTS * width) {
        return None;
    }
    let wide = Conv { dtype: DType::F32, precision: Precision::Default, ..conv.clone() };
    let mut total = None;
    for start in (0..channels).step_by(width) {
        let operands =
            [(args[0], &conv.input_dims), (args[1], &conv.filter_dims)].map(|(x, dims)| {
                let end = channels.min(start + width);
                let part = if channels > width { b.slice_dim(x, dims[1], start, end) } else { x };
                b.convert(part, DType::F32)
            });
        let sums = b.add(Op::Conv(Box::new(wide.clone())), &operands);
        let sums = b.convert(sums, DType::I32);
        let sums = b.convert(sums, conv.dtype);
        total = Some(total.map_or(sums, |total| b.binary(Binary::Add, total, sums)));
    }
    total
}

pub(crate) fn concerns(op: &Op) -> bool {
    matches!(op, Op::Conv(conv) if conv.dtype == DType::I32)
}

/// The replacement of a conversion to `i8`, if it ends a quantised convolution: the `i32` sums of
/// bytes, perhaps scaled in `f32` and rounded, and clamped.
pub(crate) fn quantised(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Value> {
    if site.node.op != Op::Elementwise(Elementwise::Convert(DType::I8)) {
        return None;
    }
    // The operation that gives `x`, if nothing else reads that, in the graph as it was and is.
    let mut x = [site.node.args[0], args[0]];
    let step = |x: [Value; 2]| {
        let (old, new) = (site.graph.node(x[0]), b.node(x[1]));
        let is_private = site.uses[x[0].index()] == 1 && old.op == new.op && !old.args.is_empty();
        let constant = new.args.get(1).and_then(|&other| b.splat(other));
        is_private.then(|| (&new.op, constant, [old.args[0], new.args[0]]))
    };
    let mut take = |wanted: Elementwise| {
        let (_, constant, operand) = step(x).filter(|(op, ..)| **op == Op::Elementwise(wanted))?;
        x = operand;
        Some(constant)
    };
    let mut bounds = Vec::new();
    for op in [Binary::Min, Binary::Max, Binary::Min] {
        if let Some(bound) = take(Elementwise::Binary(op)) {
            let bound = bound?.to_f64().or(bound?.to_int().map(|bound| bound as f64))?;
            (f64::from(bound as i8) == bound).then(|| bounds.push((op, bound as i128)))?;
        }
    }
    let scale: Option<Scalar> = match take(Elementwise::Unary(Unary::RoundEven)) {
        Some(_) => Some(take(Elementwise::Binary(Binary::Mul))??),
        None => None,
    };
    // A conversion from a float saturates by itself, and one from an integer wraps.
    let is_bounded = |wanted| bounds.iter().any(|&(op, _)| op == wanted);
    let saturates = take(Elementwise::Convert(DType::F32)).is_some()
        || is_bounded(Binary::Min) && is_bounded(Binary::Max);
    let (Op::Conv(conv), ..) = step(x)? else { return None };
    let (conv, operands) = ((**conv).clone(), [0, 1].map(|side| b.node(x[1]).args[side]));
    let is_plain = scale.is_none_or(|scale| scale.to_f64().is_some_and(f64::is_normal));
    if !saturates || !is_plain || conv.dtype != DType::I32 || b.dtype(operands[0]) != DType::I8 {
        return None;
    }
    let bytes = of_bytes(b, &conv, operands, scale, target)?;
    let is_idle = |bound: &_| matches!(bound, (Binary::Min, 127) | (Binary::Max, -128));
    let narrower = bounds.into_iter().rev().filter(|bound| !is_idle(bound));
    Some(narrower.fold(bytes, |x, (op, bound)| b.binary_int(op, x, bound)))
}
