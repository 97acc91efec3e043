//! The gradient of pooling: each window gives its update to the element that it selects.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Graph, Indexing, Op, Region, Scalar, Scatter, Type,
    Unary, Value, Values, Window, other_dims, strides,
};
use smallvec::smallvec;

use super::window::{Tap, is_small, moving_dims, taps};

/// Beyond this many windows over one element, asking each of them costs more than scattering.
const MOST_OVERLAPS: usize = 27;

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

    // An element asks only the windows that start within a span before it.
    let span = |(w, &overlaps): (&Window, &usize)| w.stride.saturating_mul(overlaps);
    let spans: Dims = windows.iter().zip(&overlaps).map(span).collect();
    let area = spans.iter().fold(1usize, |area, &span| area.saturating_mul(span));
    let fits = is_small(windows) && area <= u8::MAX.into();
    let tap = fits.then(|| choose_tap(b, windows, &spans, select, x)).flatten();
    let (places, chosen) = if let Some(tap) = tap {
        (phases(b, &shape, windows, &spans), tap)
    } else {
        let positions = positions(b, &shape, &moving_dims(windows));
        (positions, choose(b, windows, select, x, positions))
    };
    // A complex one is no identity for signed zeros and infinities.
    let identity = op.identity(b.dtype(source)).filter(|_| !b.dtype(source).is_complex());
    let steps = strides(&overlaps);
    // The farthest window back is the first in the source's order.
    for term in (0..terms).rev() {
        let back: Dims = steps.iter().zip(&overlaps).map(|(step, n)| term / step % n).collect();
        let [chosen, source] = [chosen, source].map(|v| spread(b, v, windows, &back, &shape));
        let positions = if tap.is_some() {
            let further: Dims = back.iter().zip(windows).map(|(n, w)| n * w.stride).collect();
            b.binary_int(Binary::Add, places, flat(&further, &spans))
        } else {
            places
        };
        let is_chosen = b.compare(Direction::Eq, chosen, positions);
        result = if let Some(identity) = identity {
            let nothing = b.full(&shape, identity);
            let term = b.select(is_chosen, source, nothing);
            b.binary(op, result, term)
        } else {
            let combined = b.binary(op, result, source);
            b.select(is_chosen, combined, result)
        };
    }
    result
}

/// The row-major position of `offsets` within `spans`.
fn flat(offsets: &[usize], spans: &[usize]) -> i128 {
    offsets.iter().zip(spans).fold(0, |outer, (offset, span)| outer * span + offset) as i128
}

/// Each element's offsets from the last window to start at or before it, [`flat`] in a byte.
fn phases(b: &mut Builder, shape: &[usize], windows: &[Window], spans: &[usize]) -> Value {
    let zero = b.full(shape, Scalar::from_int(DType::I64, 0));
    let phases = moving_dims(windows).into_iter().fold(zero, |outer, dim| {
        let outer = b.binary_int(Binary::Mul, outer, spans[dim] as i128);
        let index = b.iota(DType::I64, shape, dim);
        let padded = b.binary_int(Binary::Add, index, windows[dim].low.into());
        let phase = b.binary_int(Binary::Rem, padded, windows[dim].stride as i128);
        b.binary(Binary::Add, outer, phase)
    });
    b.convert(phases, DType::U8)
}

/// The offsets that each small window selects, [`flat`] in a byte; -1 if it holds only padding.
fn choose_tap(
    b: &mut Builder,
    windows: &[Window],
    spans: &[usize],
    select: &Graph,
    x: Value,
) -> Option<Value> {
    let fill = b.scalar(Scalar::from_int(b.dtype(x), -1));
    let taps = taps(b, windows, &[x], &[fill]);
    let (mut best, counts) = (taps[0].elements[0], b.shape(taps[0].exists));
    let mut chosen = b.full(&counts, Scalar::from_int(DType::U8, -1));
    let mut has_best = b.full(&counts, Scalar::from_int(DType::Bool, 0));
    for Tap { offsets, elements, exists } in taps {
        let preferred = b.map(select, &counts, &[best, elements[0]]).ok()?[0];
        let stays = b.binary(Binary::And, has_best, preferred);
        let missing = b.unary(Unary::Not, exists);
        let stays = b.binary(Binary::Or, stays, missing);
        let here = b.int_like(chosen, flat(&offsets, spans));
        (best, chosen) = (b.select(stays, best, elements[0]), b.select(stays, chosen, here));
        has_best = b.binary(Binary::Or, has_best, exists);
    }
    Some(chosen)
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
