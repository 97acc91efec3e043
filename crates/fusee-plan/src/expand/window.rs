//! Window reductions: cumulative ones, and those with custom combiners.

use fusee_graph::{
    Binary, Builder, DType, Dims, Elementwise, Graph, Op, Padding, Range, Region, Scalar, Type,
    Value, Values, Window, strides,
};
use smallvec::smallvec;

/// A window of more elements is not written out.
const MOST_TAPS: usize = 32;

/// The scan that equals a window reduction whose windows are every prefix, or every suffix.
pub(super) fn cumulative(
    b: &mut Builder,
    windows: &[Window],
    combiner: &Region,
    args: &[Value],
) -> Option<Values> {
    let shape = b.shape(args[0]);
    let &[dim] = &moving_dims(windows)[..] else { return None };
    let window = windows[dim];
    let reach = window.size as i64 - 1;
    let reverse = window.low == 0;
    let (low, high) = if reverse { (0, reach) } else { (reach, 0) };
    if window != (Window { size: window.size, low, high, ..Window::UNIT })
        || window.size < shape[dim]
    {
        return None;
    }
    let scan = |combiner| Op::Scan { dim, reverse, combiner };
    let Some((op, identity)) = combiner.as_monoid() else {
        let directed =
            |combiner: Region| scan(if reverse { exchanged(&combiner) } else { combiner });
        return with_inits_once(b, combiner, args, directed);
    };
    // A scan may bring its identity in many times, which does no harm to a sum from either zero.
    let harmless = |init: Scalar| init == identity || (op == Binary::Add && init.bits == 0);
    if b.splat(args[1]).is_some_and(harmless) {
        return Some(b.add_multi(scan(combiner.clone()), args));
    }
    let dtype = identity.dtype;
    let wide = if dtype.is_narrow_float() { DType::F32 } else { dtype };
    let identity = b.scalar(op.identity(wide)?);
    let [x, init] = [args[0], args[1]].map(|arg| b.convert(arg, wide));
    let scanned = b.add(scan(Builder::combiner(op, wide)), &[x, identity]);
    let init = b.broadcast(init, &shape, &[]);
    let whole = b.binary(op, init, scanned);
    Some(smallvec![b.convert(whole, dtype)])
}

/// Whether a kernel may bring the initial values in once for each partial result, and for padding.
/// It knows a monoid's identity, and they do no harm to a combiner that only chooses among its
/// operands, or to one that [`with_inits_once`] made.
fn may_repeat_inits(combiner: &Graph) -> bool {
    let select = Op::Elementwise(Elementwise::Select);
    let mut chosen = Vec::with_capacity(combiner.nodes().len());
    for node in combiner.nodes() {
        let of_operands = |x: &Value| chosen[combiner.node_index(*x)];
        let chooses = node.op == select && node.args[1..].iter().all(of_operands);
        chosen.push(chooses || matches!(node.op, Op::Parameter(..)));
    }
    let (parameters, results) = (combiner.parameters(), combiner.results());
    let is_flagged = results.iter().zip(parameters).all(|(&result, &accumulated)| {
        let node = combiner.node(result);
        node.op == select && parameters.last() == node.args.first() && node.args[2] == accumulated
    });
    combiner.as_monoid().is_some()
        || is_flagged
        || results.iter().all(|&result| chosen[combiner.node_index(result)])
}

/// The operation that `fold` makes of a combiner, with the initial values combined only at the end.
/// Until then each partial result has a flag for whether it holds anything, which gives any
/// combiner an identity.
fn with_inits_once(
    b: &mut Builder,
    combiner: &Graph,
    args: &[Value],
    fold: impl FnOnce(Region) -> Op,
) -> Option<Values> {
    let (inputs, inits) = args.split_at(args.len() / 2);
    let (count, mut types) = (inputs.len(), b.types(inits));
    types.push(Type::scalar(DType::Bool));
    let flagged = Builder::region(&[&types[..], &types].concat(), |b, args| {
        let (old, new) = args.split_at(count + 1);
        let mut both = b.inline(combiner, &[&old[..count], &new[..count]].concat());
        for (position, both) in both.iter_mut().enumerate() {
            *both = b.select(old[count], *both, new[position]);
        }
        both.push(new[count]);
        both.iter().zip(old).map(|(&next, &old)| b.select(new[count], next, old)).collect()
    });
    let everywhere = b.full(&b.shape(inputs[0]), Scalar::from_int(DType::Bool, 1));
    let nowhere = b.scalar(Scalar::from_int(DType::Bool, 0));
    let mut partial =
        b.add_multi(fold(flagged), &[inputs, &[everywhere], inits, &[nowhere]].concat());
    let exists = partial.pop()?;
    let shape = b.shape(exists);
    let inits: Values = inits.iter().map(|&init| b.broadcast(init, &shape, &[])).collect();
    let whole = b.map(combiner, &shape, &[&inits[..], &partial].concat()).ok()?;
    Some(whole.iter().zip(inits).map(|(&whole, init)| b.select(exists, whole, init)).collect())
}

/// A window reduction with arithmetic of the user's own, which takes its initial values once. A
/// small one takes its elements one after another, so its combiner need not be associative.
pub(super) fn custom(
    b: &mut Builder,
    windows: &[Window],
    combiner: &Region,
    args: &[Value],
) -> Option<Values> {
    if may_repeat_inits(combiner) {
        return None;
    }
    if !is_small(windows) {
        return with_inits_once(b, combiner, args, |each| Op::ReduceWindow(windows.to_vec(), each));
    }
    let (inputs, inits) = args.split_at(args.len() / 2);
    let shape = b.shape(inputs[0]);
    let counts: Dims = windows.iter().zip(&shape).map(|(w, &extent)| w.count(extent)).collect();
    let mut results: Values = inits.iter().map(|&init| b.broadcast(init, &counts, &[])).collect();
    for Tap { elements, exists, .. } in taps(b, windows, inputs, inits) {
        let combined = b.map(combiner, &counts, &[&results[..], &elements].concat()).ok()?;
        results =
            combined.iter().zip(results).map(|(&new, old)| b.select(exists, new, old)).collect();
    }
    Some(results)
}

/// One place within a window, over all windows.
pub(super) struct Tap {
    /// Its distance from the window's start along each dimension.
    pub offsets: Dims,
    /// What each input has there.
    pub elements: Values,
    /// Whether that is not padding.
    pub exists: Value,
}

pub(super) fn is_small(windows: &[Window]) -> bool {
    windows.iter().fold(1usize, |taps, w| taps.saturating_mul(w.size)) <= MOST_TAPS
}

/// The places of a small window over `inputs`, which are padded with `fills`, in order.
pub(super) fn taps(
    b: &mut Builder,
    windows: &[Window],
    inputs: &[Value],
    fills: &[Value],
) -> Vec<Tap> {
    let shape = b.shape(inputs[0]);
    let padding = |w: &Window| Padding { low: w.low, high: w.high, interior: w.input_dilation - 1 };
    let pad = Op::Pad(windows.iter().map(padding).collect());
    let everywhere = b.full(&shape, Scalar::from_int(DType::Bool, 1));
    let nowhere = b.scalar(Scalar::from_int(DType::Bool, 0));
    let pairs = inputs.iter().zip(fills).chain([(&everywhere, &nowhere)]);
    let padded: Values = pairs.map(|(&x, &fill)| b.add(pad.clone(), &[x, fill])).collect();

    let sizes: Dims = windows.iter().map(|w| w.size).collect();
    let steps = strides(&sizes);
    let tap = |tap: usize| {
        let offset = |(w, step): (&Window, &usize)| tap / step % w.size * w.dilation;
        let offsets: Dims = windows.iter().zip(&steps).map(offset).collect();
        let range = |(dim, w): (usize, &Window)| {
            let (start, count) = (offsets[dim], w.count(shape[dim]));
            Range { start, limit: start + (count - 1) * w.stride + 1, stride: w.stride }
        };
        let slice = Op::Slice(windows.iter().enumerate().map(range).collect());
        let mut elements: Values = padded.iter().map(|&x| b.add(slice.clone(), &[x])).collect();
        let exists = elements.remove(inputs.len());
        Tap { offsets, elements, exists }
    };
    (0..sizes.iter().product()).map(tap).collect()
}

pub(super) fn moving_dims(windows: &[Window]) -> Dims {
    (0..windows.len()).filter(|&dim| windows[dim] != Window::UNIT).collect()
}

/// The combiner with its accumulated and new operands exchanged.
fn exchanged(combiner: &Graph) -> Region {
    Builder::region(&combiner.types(combiner.parameters()), |b, args| {
        let (accumulated, new) = args.split_at(args.len() / 2);
        b.inline(combiner, &[new, accumulated].concat())
    })
}
