//! Cuts long reductions and scans into pieces that run in parallel and combine in a fixed order.
//!
//! The pieces depend on shapes and on the target alone, so results do not vary with the number of
//! threads. They also keep any one running sum short, which bounds its rounding error.

use fusee_graph::{
    Binary, Builder, DType, Dims, Op, Region, Result, Value, Values, other_dims, pick,
};

use crate::{Relay, Target};

/// A reduction longer than this is split even if the device is busy, for the sake of accuracy.
const MAX_LENGTH: usize = 1 << 20;

pub(crate) fn split(
    b: &mut Builder,
    op: &Op,
    args: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    // Sums and products of narrow floats round once, so their pieces stay in `f32`.
    let dtype = b.dtype(args[0]);
    if dtype.is_narrow_float()
        && let Some((by @ (Binary::Add | Binary::Mul), _)) = op.regions()[0].as_monoid()
    {
        let mut wide = op.clone();
        wide.regions_mut()[0] = Builder::combiner(by, DType::F32);
        let args: Values = args.iter().map(|&arg| b.convert(arg, DType::F32)).collect();
        let results = split(b, &wide, &args, target)?;
        return Ok(results.map(|results| results.iter().map(|&x| b.convert(x, dtype)).collect()));
    }
    match op {
        Op::Reduce(dims, combiner) => Ok(reduce(b, dims, combiner, args, target)),
        Op::Scan { dim, .. } if Relay::piece(b.ty(args[0]), *dim, target).is_some() => Ok(None),
        Op::Scan { dim, reverse, combiner } => scan(b, *dim, *reverse, combiner, args, target),
        _ => Ok(None),
    }
}

/// How many of the `length` elements that each of `results` combines go into one piece, if they are
/// to be split. `beside` results lie next to each other in memory.
pub(crate) fn piece_length(
    results: usize,
    length: usize,
    beside: usize,
    is_scan: bool,
    target: &Target,
) -> Option<usize> {
    let policy = if beside == 1 { target.rows } else { target.columns };
    let total = results * length;
    let shortest = policy.length.max(policy.elements / beside);
    let busy = results >= policy.enough;
    let piece = if beside == 1 || busy { shortest } else { shortest.max(total / policy.enough) };
    let wanted =
        total > policy.small && !busy && (is_scan || length > policy.shared) || length > MAX_LENGTH;
    (wanted && length >= 3 * piece).then_some(piece)
}

/// A length near `piece` that divides `extent`, or else `piece`.
fn even_piece(extent: usize, piece: usize) -> usize {
    let near = extent.div_ceil(2 * piece).max(2)..=extent * 2 / piece;
    let divisors = near
        .take(1 << 16)
        .filter(|&count| extent.is_multiple_of(count))
        .map(|count| extent / count);
    divisors
        .min_by_key(|&length| (length.trailing_zeros() < 2, length.abs_diff(piece)))
        .unwrap_or(piece)
}

/// `inputs` with `dim` cut into pieces of `length`, the last filled up with `fills`.
fn cut(b: &mut Builder, inputs: &[Value], fills: &[Value], dim: usize, length: usize) -> Values {
    let mut shape = b.shape(inputs[0]);
    let (extent, count) = (shape[dim], shape[dim].div_ceil(length));
    shape[dim] = length;
    shape.insert(dim, count);
    let cut_one = |(&input, &fill)| {
        let padded = b.pad_dim(input, fill, dim, 0, (count * length - extent) as i64);
        b.reshape(padded, &shape)
    };
    inputs.iter().zip(fills).map(cut_one).collect()
}

fn reduce(
    b: &mut Builder,
    dims: &[usize],
    combiner: &Region,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let (inputs, inits) = args.split_at(args.len() / 2);
    let shape = b.shape(inputs[0]);
    let kept = pick(&shape, &other_dims(shape.len(), &[dims]));

    // Neighbouring dimensions that are both reduced, or both kept, act as one.
    let (mut runs, mut reduced) = (Dims::new(), Dims::new());
    let mut previous = None;
    for dim in (0..shape.len()).filter(|&dim| shape[dim] != 1) {
        let is_reduced = dims.contains(&dim);
        if previous.replace(is_reduced) != Some(is_reduced) {
            reduced.extend(is_reduced.then_some(runs.len()));
            runs.push(1);
        }
        *runs.last_mut()? *= shape[dim];
    }
    let (&first, &last) = reduced.first().zip(reduced.last())?;
    let length: usize = pick(&runs, &reduced).iter().product();
    // The initial value is used once, at the end, when the true identity is known.
    let identities = |b: &mut Builder| match combiner.as_monoid() {
        Some((_, identity)) => [b.scalar(identity)].into_iter().collect(),
        None => Values::from_slice(inits),
    };
    // The `within` dimensions of the parts first, and then `across` what is left.
    let in_stages = |b: &mut Builder, parts: &[Value], within: Dims, across: usize| {
        let args = [parts, &identities(b)].concat();
        let partial = b.add_multi(Op::Reduce(within, combiner.clone()), &args);
        let across = Op::Reduce(Dims::from_slice(&[across]), combiner.clone());
        let whole = b.add_multi(across, &[&partial[..], inits].concat());
        whole.iter().map(|&result| b.reshape(result, &kept)).collect()
    };
    let merged = |b: &mut Builder| Values::from_iter(inputs.iter().map(|&x| b.reshape(x, &runs)));

    let is_short_row = last + 1 == runs.len() && runs[last] < target.shortest_row;
    if is_short_row && first != last && length / runs[last] > target.columns.shared {
        let (merged, outer) = (merged(b), &reduced[..reduced.len() - 1]);
        return Some(in_stages(b, &merged, outer.into(), last - outer.len()));
    }
    let piece = piece_length(
        kept.iter().product(),
        length,
        runs[last + 1..].iter().product(),
        false,
        target,
    )?;
    let piece = even_piece(runs[first], piece.div_ceil(length / runs[first]));
    let (merged, fills) = (merged(b), identities(b));
    let pieces = cut(b, &merged, &fills, first, piece);
    Some(in_stages(b, &pieces, reduced.iter().map(|dim| dim + 1).collect(), first))
}

/// Scans the totals of the pieces, and then each piece onward from the total before it.
fn scan(
    b: &mut Builder,
    dim: usize,
    reverse: bool,
    combiner: &Region,
    args: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    let (inputs, identities) = args.split_at(args.len() / 2);
    let shape = b.shape(inputs[0]);
    let (extent, beside) = (shape[dim], shape[dim + 1..].iter().product());
    let Some(piece) = piece_length(b.ty(inputs[0]).count() / extent, extent, beside, true, target)
    else {
        return Ok(None);
    };
    let piece = even_piece(extent, piece);
    let pieces = cut(b, inputs, identities, dim, piece);
    let cut_shape = b.shape(pieces[0]);
    let outer = other_dims(cut_shape.len(), &[&[dim + 1]]);
    let scan_along = |b: &mut Builder, dim: usize, inputs: &[Value]| {
        b.add_multi(
            Op::Scan { dim, reverse, combiner: combiner.clone() },
            &[inputs, identities].concat(),
        )
    };

    let local = scan_along(b, dim + 1, &pieces);
    let totals = if combiner.as_monoid().is_some() {
        b.add_multi(
            Op::Reduce(Dims::from_slice(&[dim + 1]), combiner.clone()),
            &[&pieces[..], identities].concat(),
        )
    } else {
        // A reduction may reorder its operands, which only a commutative combiner allows.
        let end = if reverse { 0 } else { piece - 1 };
        let last = |&scanned: &Value| {
            let last = b.slice_dim(scanned, dim + 1, end, end + 1);
            b.reshape(last, &pick(&cut_shape, &outer))
        };
        local.iter().map(last).collect()
    };
    let shift = if reverse { -1 } else { 1 };
    let mut operands = Values::new();
    for (running, &identity) in scan_along(b, dim, &totals).into_iter().zip(identities) {
        let before = b.pad_dim(running, identity, dim, shift, -shift);
        operands.push(b.broadcast(before, &cut_shape, &outer));
    }
    operands.extend(local);

    let mut padded = shape;
    padded[dim] = cut_shape[dim] * piece;
    let results = b.map(combiner, &cut_shape, &operands)?;
    let uncut = |&result: &Value| {
        let joined = b.reshape(result, &padded);
        b.slice_dim(joined, dim, 0, extent)
    };
    Ok(Some(results.iter().map(uncut).collect()))
}
