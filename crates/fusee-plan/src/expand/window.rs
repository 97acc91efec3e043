//! Windowed operations: cumulative reductions, custom combiners, and the gradient of pooling.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Elementwise, Graph, Indexing, Op, Padding, Range,
    Region, Scalar, Scatter, Type, Value, Values, Window, other_dims, strides,
};
use smallvec::smallvec;

/// Beyond this many windows over one element, asking each of them costs more than scattering.
const MOST_OVERLAPS: usize = 27;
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
    let sizes: Dims = windows.iter().map(|w| w.size).collect();
    let taps = sizes.iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
    if taps > MOST_TAPS {
        return with_inits_once(b, combiner, args, |each| Op::ReduceWindow(windows.to_vec(), each));
    }
    let (inputs, inits) = args.split_at(args.len() / 2);
    let shape = b.shape(inputs[0]);
    let counts: Dims = windows.iter().zip(&shape).map(|(w, &extent)| w.count(extent)).collect();
    let padding = |w: &Window| Padding { low: w.low, high: w.high, interior: w.input_dilation - 1 };
    let pad = Op::Pad(windows.iter().map(padding).collect());
    let everywhere = b.full(&shape, Scalar::from_int(DType::Bool, 1));
    let nowhere = b.scalar(Scalar::from_int(DType::Bool, 0));
    let pairs = inputs.iter().zip(inits).chain([(&everywhere, &nowhere)]);
    let padded: Values = pairs.map(|(&x, &fill)| b.add(pad.clone(), &[x, fill])).collect();

    let mut results: Values = inits.iter().map(|&init| b.broadcast(init, &counts, &[])).collect();
    let steps = strides(&sizes);
    for tap in 0..taps {
        let range = |(dim, w): (usize, &Window)| {
            let start = tap / steps[dim] % w.size * w.dilation;
            Range { start, limit: start + (counts[dim] - 1) * w.stride + 1, stride: w.stride }
        };
        let slice = Op::Slice(windows.iter().enumerate().map(range).collect());
        let mut taken: Values = padded.iter().map(|&x| b.add(slice.clone(), &[x])).collect();
        let exists = taken.pop()?;
        let combined = b.map(combiner, &counts, &[&results[..], &taken].concat()).ok()?;
        results =
            combined.iter().zip(results).map(|(&new, old)| b.select(exists, new, old)).collect();
    }
    Some(results)
}

fn moving_dims(windows: &[Window]) -> Dims {
    (0..windows.len()).filter(|&dim| windows[dim] != Window::UNIT).collect()
}

/// The combiner with its accumulated and new operands exchanged.
fn exchanged(combiner: &Graph) -> Region {
    Builder::region(&combiner.types(combiner.parameters()), |b, args| {
        let (accumulated, new) = args.split_at(args.len() / 2);
        b.inline(combiner, &[new, accumulated].concat())
    })
}

/// Finds the element that each window selects, then lets each element ask the windows over it.
pub(super) fn select_and_scatter(
    b: &mut Builder,
    windows: &[Window],
    [select, scatter]: &[Region; 2],
    args: &[Value],
) -> Value {
    let (x, source) = (args[0], args[1]);
    let shape = b.shape(x);
    let mut result = b.broadcast(args[2], &shape, &[]);
    let overlaps: Dims = windows.iter().map(|w| w.size.div_ceil(w.stride)).collect();
    let terms = overlaps.iter().fold(1usize, |terms, &n| terms.saturating_mul(n));
    let plain = |w: &Window| w.low >= 0 && w.dilation == 1 && w.input_dilation == 1;
    let asks = terms <= MOST_OVERLAPS && windows.iter().all(plain);
    let Some((op, _)) = scatter.as_monoid().filter(|_| asks) else {
        let positions = positions(b, &shape, &(0..shape.len()).collect::<Dims>());
        let chosen = choose(b, windows, select, x, positions);
        return scatter_flat(b, result, chosen, source, scatter);
    };

    let positions = positions(b, &shape, &moving_dims(windows));
    let chosen = choose(b, windows, select, x, positions);
    let steps = strides(&overlaps);
    // The farthest window back is the first in the source's order.
    for term in (0..terms).rev() {
        let back: Dims = steps.iter().zip(&overlaps).map(|(step, n)| term / step % n).collect();
        let [chosen, source] = [chosen, source].map(|v| spread(b, v, windows, &back, &shape));
        let is_chosen = b.compare(Direction::Eq, chosen, positions);
        // A complex one is no identity for signed zeros and infinities, so the rest stay untouched.
        let combined = b.binary(op, result, source);
        result = b.select(is_chosen, combined, result);
    }
    result
}

/// Each element's row-major position within `dims` alone.
fn positions(b: &mut Builder, shape: &[usize], dims: &[usize]) -> Value {
    let count: usize = dims.iter().map(|&dim| shape[dim]).product();
    let dtype = if count <= i32::MAX as usize { DType::I32 } else { DType::I64 };
    let zero = b.full(shape, Scalar::from_int(dtype, 0));
    dims.iter().fold(zero, |outer, &dim| {
        let outer = b.binary_int(Binary::Mul, outer, shape[dim] as i128);
        let inner = b.iota(dtype, shape, dim);
        b.binary(Binary::Add, outer, inner)
    })
}

/// The position that each window selects, or -1 if it holds only padding.
fn choose(
    b: &mut Builder,
    windows: &[Window],
    select: &Graph,
    x: Value,
    positions: Value,
) -> Value {
    let dtypes = [b.dtype(x), b.dtype(positions)];
    let types: Vec<Type> = dtypes.iter().chain(&dtypes).map(|&d| Type::scalar(d)).collect();
    // Positions, not operand order, say which came first, so the window may combine in any order.
    let combiner = Builder::region(&types, |b, args| {
        let (one, other) = args.split_at(2);
        let choice = |b: &mut Builder, test, yes: &[Value], no: &[Value]| -> Values {
            yes.iter().zip(no).map(|(&yes, &no)| b.select(test, yes, no)).collect()
        };
        let in_order = b.compare(Direction::Lt, one[1], other[1]);
        let (first, second) = (choice(b, in_order, one, other), choice(b, in_order, other, one));
        let preferred = b.inline(select, &[first[0], second[0]])[0];
        let exists = b.compare_int(Direction::Ge, first[1], 0);
        let stays = b.binary(Binary::And, exists, preferred);
        choice(b, stays, &first, &second)
    });
    let [nothing, nowhere] = dtypes.map(|dtype| b.scalar(Scalar::from_int(dtype, -1)));
    b.add_multi(Op::ReduceWindow(windows.to_vec(), combiner), &[x, positions, nothing, nowhere])[1]
}

/// For each element of `shape`, the entry of `per_window` that lies `back` windows before the
/// last to start at or before the element; -1 if there is no such window.
fn spread(
    b: &mut Builder,
    per_window: Value,
    windows: &[Window],
    back: &[usize],
    shape: &[usize],
) -> Value {
    let fill = b.scalar(Scalar::from_int(b.dtype(per_window), -1));
    moving_dims(windows).into_iter().fold(per_window, |x, dim| {
        let (stride, low) = (windows[dim].stride, windows[dim].low as usize);
        let starts = (low + shape[dim]).div_ceil(stride);
        let high = starts as i64 - (back[dim] + b.ty(x).shape[dim]) as i64;
        let shifted = b.pad_dim(x, fill, dim, back[dim] as i64, high);
        let repeated = repeat(b, shifted, dim, stride);
        b.slice_dim(repeated, dim, low, low + shape[dim])
    })
}

/// `x` with each element given `times` times along `dim`.
fn repeat(b: &mut Builder, x: Value, dim: usize, times: usize) -> Value {
    let (mut split, mut joined) = (b.shape(x), b.shape(x));
    split.insert(dim + 1, times);
    joined[dim] *= times;
    let repeated = b.broadcast(x, &split, &other_dims(split.len(), &[&[dim + 1]]));
    b.reshape(repeated, &joined)
}

/// Combines each of `updates` into the element of `table` at a row-major position.
fn scatter_flat(
    b: &mut Builder,
    table: Value,
    positions: Value,
    updates: Value,
    combiner: &Region,
) -> Value {
    let indexing = Indexing {
        collapsed_dims: smallvec![0],
        indexed_dims: smallvec![0],
        index_vector_dim: b.ty(positions).rank(),
        ..Indexing::default()
    };
    let scatter = Scatter { indexing, unique: false, combiner: combiner.clone() };
    let flat = b.reshape(table, &[b.ty(table).count()]);
    let flat = b.add(Op::Scatter(Box::new(scatter)), &[flat, positions, updates]);
    b.reshape(flat, &b.shape(table))
}
