//! Makes a scatter's updates unique, for devices that apply them all at once.
//!
//! Updates that meet are combined beforehand, in an order that depends on the indices alone. That
//! needs no atomics, and gives the same bits on every run.

mod rows;

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Elementwise, Graph, Indexing, Op, Scalar, Scatter,
    Type, Value, Values, other_dims,
};
use smallvec::smallvec;

use self::rows::Destination;
use super::sort::sorted;
use crate::Target;

/// Up to this many rows, every update is applied in its turn, so the result is that of a CPU.
const MOST_CHAINED_ROWS: usize = 8;
/// Up to this many rows, comparing every pair is cheaper than the launches that sorting takes.
const MOST_PAIRED_ROWS: usize = 64;
const LONGEST_PAIRED_ROW: usize = 1 << 14;
/// How many sorted rows are scanned together. It fixes the order of sums.
const CHUNK: usize = 32;

pub(super) fn make_unique(
    b: &mut Builder,
    scatter: &Scatter,
    args: &[Value],
    target: &Target,
) -> Values {
    let (tables, rest) = args.split_at(args.len() / 2);
    if one_window_per_batch(&scatter.indexing, b.ty(rest[0])) {
        let unique = Scatter { unique: true, ..scatter.clone() };
        return b.add_multi(Op::Scatter(Box::new(unique)), args);
    }
    if scatter.indexing.indexed_dims.is_empty() {
        return with_one_component(b, scatter, tables, rest[0], &rest[1..]);
    }
    let (destination, keys, rows) = rows::flatten(b, scatter, tables[0], rest[0], &rest[1..]);
    let merge = Merge::of(&scatter.combiner);
    if b.ty(keys).count() <= MOST_CHAINED_ROWS
        && !matches!(merge, Some(Merge::Last))
        && let Some(results) = in_turn(b, &scatter.combiner, &destination, tables, keys, &rows)
    {
        return results;
    }
    let Some(merge) = merge else {
        return in_rounds(b, &destination, tables, keys, &rows, target);
    };
    let row = b.ty(rows[0]).count() / b.ty(keys).count();
    let few = b.ty(keys).count() <= MOST_PAIRED_ROWS && row <= LONGEST_PAIRED_ROW;
    let (keys, is_last, merged) = match few {
        true => merge_pairwise(b, merge, keys, &rows),
        false => merge_sorted(b, merge, &destination, keys, &rows, target),
    };
    destination.apply(b, tables, keys, is_last, &merged)
}

fn one_window_per_batch(indexing: &Indexing, indices: &Type) -> bool {
    let positions = indexing.position_dims(indices.rank());
    positions.iter().all(|dim| indices.shape[*dim] == 1 || indexing.index_batch_dims.contains(dim))
}

/// Only an index can drop a row, so empty index vectors get a new dimension of the table to address.
fn with_one_component(
    b: &mut Builder,
    scatter: &Scatter,
    tables: &[Value],
    indices: Value,
    updates: &[Value],
) -> Values {
    let mut scatter = scatter.clone();
    let Indexing { collapsed_dims, table_batch_dims, indexed_dims, .. } = &mut scatter.indexing;
    collapsed_dims.iter_mut().chain(table_batch_dims).for_each(|dim| *dim += 1);
    collapsed_dims.insert(0, 0);
    indexed_dims.push(0);
    let (shape, mut sites) = (b.shape(tables[0]), b.shape(indices));
    sites[scatter.indexing.index_vector_dim] = 1;
    let mut args: Values =
        tables.iter().map(|&table| b.reshape(table, &[&[1], &shape[..]].concat())).collect();
    args.push(b.full(&sites, Scalar::from_int(DType::I32, 0)));
    args.extend_from_slice(updates);
    let results = b.add_multi(Op::Scatter(Box::new(scatter)), &args);
    results.iter().map(|&result| b.reshape(result, &shape)).collect()
}

/// How the updates to one element can be made into one.
#[derive(Clone, Copy)]
enum Merge {
    /// The last alone counts.
    Last,
    /// They combine by this operation, whose identity has the type that they accumulate in.
    By(Binary, Scalar),
}

impl Merge {
    fn of(combiner: &Graph) -> Option<Merge> {
        let (parameters, results) = (combiner.parameters(), combiner.results());
        if results == &parameters[results.len()..] {
            return Some(Merge::Last);
        }
        let node = combiner.node(results[0]);
        let subtracts = node.op == Op::Elementwise(Elementwise::Binary(Binary::Sub))
            && node.args[..] == *parameters;
        let op = if subtracts { Binary::Add } else { combiner.as_monoid()?.0 };
        let dtype = combiner.ty(results[0]).dtype;
        Some(Merge::By(op, op.identity(if dtype.is_narrow_float() { DType::F32 } else { dtype })?))
    }
}

/// Each row works out what all the rows of its key make of the table's, and the last one writes it.
fn in_turn(
    b: &mut Builder,
    combiner: &Graph,
    destination: &Destination,
    tables: &[Value],
    keys: Value,
    rows: &[Value],
) -> Option<Values> {
    let shape = b.shape(rows[0]);
    let mut results: Values =
        tables.iter().map(|&x| destination.read(b, x, keys, &shape)).collect();
    let (all_keys, dims) = (b.broadcast(keys, &shape, &[0]), (0..shape.len()).collect::<Dims>());
    for turn in 0..shape[0] {
        let mut everywhere = |x| {
            let row = b.slice_dim(x, 0, turn, turn + 1);
            b.broadcast(row, &shape, &dims)
        };
        let (key, updates) = (everywhere(all_keys), rows.iter().map(|&x| everywhere(x)));
        let operands: Values = results.iter().copied().chain(updates).collect();
        let combined = b.map(combiner, &shape, &operands).ok()?;
        let meets = b.compare(Direction::Eq, all_keys, key);
        results =
            combined.iter().zip(results).map(|(&new, old)| b.select(meets, new, old)).collect();
    }
    let (_, is_last, _) = merge_pairwise(b, Merge::Last, keys, rows);
    Some(destination.overwriting().apply(b, tables, keys, is_last, &results))
}

/// The keys, whether each is the last of its value, and for those rows the merged update.
type Merged = (Value, Value, Values);

fn merge_pairwise(b: &mut Builder, merge: Merge, keys: Value, rows: &[Value]) -> Merged {
    let count = b.ty(keys).count();
    let pairs = [count, count];
    let [mine, theirs] = [0, 1].map(|dim| b.broadcast(keys, &pairs, &[dim]));
    let meet = b.compare(Direction::Eq, mine, theirs);
    let [here, there] = [0, 1].map(|dim| b.iota(DType::I32, &pairs, dim));
    let not_later = b.compare(Direction::Le, there, here);
    let apart = b.compare(Direction::Ne, mine, theirs);
    let harmless = b.binary(Binary::Or, not_later, apart);
    let yes = b.scalar(Scalar::from_int(DType::Bool, 1));
    let is_last = b.reduce(Binary::And, harmless, yes, &[1]);
    let Merge::By(op, identity) = merge else { return (keys, is_last, rows.into()) };

    let shape = [&[count], &b.shape(rows[0])[..]].concat();
    let wide = b.convert(rows[0], identity.dtype);
    let terms = b.broadcast(wide, &shape, &(1..shape.len()).collect::<Dims>());
    let (meet, neutral) = (b.broadcast(meet, &shape, &[0, 1]), b.full(&shape, identity));
    let (terms, identity) = (b.select(meet, terms, neutral), b.scalar(identity));
    let merged = b.reduce(op, terms, identity, &[1]);
    (keys, is_last, smallvec![b.convert(merged, b.dtype(rows[0]))])
}

/// Sorts the rows by key and cuts them into chunks. The rows whose run goes on into the next chunk
/// are summed first, and a scan of those sums gives each chunk what came before it. A scan of each
/// chunk then feeds the scatter directly, so every row is read once and none is stored.
fn merge_sorted(
    b: &mut Builder,
    merge: Merge,
    destination: &Destination,
    keys: Value,
    rows: &[Value],
    target: &Target,
) -> Merged {
    let given = b.ty(keys).count();
    let (chunks, count) = (given.div_ceil(CHUNK), given.next_multiple_of(CHUNK));
    let nowhere = b.scalar(destination.nowhere());
    let keys = b.pad_dim(keys, nowhere, 0, 0, (count - given) as i64);
    let (keys, order) = sorted(b, keys, destination.key_bits(), target);
    let is_last = differs_from_neighbour(b, keys, 1);
    // Rows that are not wanted all read row 0, which costs no memory traffic.
    let first = b.int_like(order, 0);
    let Merge::By(op, identity) = merge else {
        let order = b.select(is_last, order, first);
        return (keys, is_last, rows.iter().map(|&x| b.take(x, 0, order)).collect());
    };

    let row = b.shape(rows[0]);
    let with_rows = |outer: &[usize]| [outer, &row[1..]].concat();
    let shape = with_rows(&[chunks, CHUNK]);
    let chunked = |b: &mut Builder, order| {
        let taken = b.take(rows[0], 0, order);
        let wide = b.convert(taken, identity.dtype);
        b.reshape(wide, &shape)
    };
    let chunked_keys = b.reshape(keys, &[chunks, CHUNK]);
    let heads = b.slice_dim(chunked_keys, 1, 0, 1);
    let heads = b.reshape(heads, &[chunks]);
    let next_heads = neighbours(b, heads, 1);
    let awaited = b.broadcast(next_heads, &[chunks, CHUNK], &[0]);
    let spills = b.compare(Direction::Eq, chunked_keys, awaited);
    let flat_spills = b.reshape(spills, &[count]);
    let [spilt, kept] = [[order, first], [first, order]].map(|[a, c]| b.select(flat_spills, a, c));

    let (neutral, neutrals) = (b.scalar(identity), b.full(&shape, identity));
    let (spills, spilt) = (b.broadcast(spills, &shape, &[0, 1]), chunked(b, spilt));
    let spilt = b.select(spills, spilt, neutrals);
    let tails = b.reduce(op, spilt, neutral, &[1]);
    let tail_starts = differs_from_neighbour(b, next_heads, -1);
    let carries = scan_runs(b, op, identity, tail_starts, tails);
    let carries = b.pad_dim(carries, neutral, 0, 1, -1);
    let carries = b.broadcast(carries, &shape, &other_dims(shape.len(), &[&[1]]));

    let (kept, place) = (chunked(b, kept), b.iota(DType::I32, &shape, 1));
    let (is_head, continued) =
        (b.compare_int(Direction::Eq, place, 0), b.binary(op, carries, kept));
    let terms = b.select(is_head, continued, kept);
    let starts = differs_from_neighbour(b, keys, -1);
    let starts = b.reshape(starts, &[chunks, CHUNK]);
    let merged = scan_runs(b, op, identity, starts, terms);
    let merged = b.reshape(merged, &with_rows(&[count]));
    (keys, is_last, smallvec![b.convert(merged, b.dtype(rows[0]))])
}

/// For a combiner that may not be associative: round `r` applies the `r`th update of each element.
fn in_rounds(
    b: &mut Builder,
    destination: &Destination,
    tables: &[Value],
    keys: Value,
    rows: &[Value],
    target: &Target,
) -> Values {
    let (keys, order) = sorted(b, keys, destination.key_bits(), target);
    let starts = differs_from_neighbour(b, keys, -1);
    let zero = Scalar::from_int(DType::I32, 0);
    let nowhere = b.full(&b.shape(keys), destination.nowhere());
    let lands = b.compare(Direction::Ne, keys, nowhere);
    let lands = b.convert(lands, DType::I32);
    let turns = scan_runs(b, Binary::Add, zero, starts, lands);
    let zero = b.scalar(zero);
    let rounds = b.reduce(Binary::Max, turns, zero, &[0]);

    let mut state: Values = [&[zero], tables, &[rounds, turns, keys]].concat().into();
    state.extend(rows.iter().map(|&x| b.take(x, 0, order)));
    let (types, carried) = (b.types(&state), 1 + tables.len());
    let condition = Builder::region(&types, |b, state| {
        smallvec![b.compare(Direction::Lt, state[0], state[carried])]
    });
    let body = Builder::region(&types, |b, state| {
        let (turns, keys, rows) = (state[carried + 1], state[carried + 2], &state[carried + 3..]);
        let round = b.binary_int(Binary::Add, state[0], 1);
        let each = b.broadcast(round, &b.shape(turns), &[]);
        let due = b.compare(Direction::Eq, turns, each);
        [round]
            .into_iter()
            .chain(destination.apply(b, &state[1..carried], keys, due, rows))
            .collect()
    });
    b.add_multi(Op::While([condition, body]), &state)[1..].into()
}

/// Whether each key differs from the one `step` places on, or has none there.
fn differs_from_neighbour(b: &mut Builder, keys: Value, step: i64) -> Value {
    let neighbours = neighbours(b, keys, step);
    b.compare(Direction::Ne, keys, neighbours)
}

/// The key `step` places on from each; past the ends, one that no row has.
fn neighbours(b: &mut Builder, keys: Value, step: i64) -> Value {
    let no_key = b.scalar(Scalar::from_int(b.dtype(keys), -1));
    b.pad_dim(keys, no_key, 0, -step, step)
}

/// Scans `x` along the last dimension of `starts`, beginning again wherever that is true.
fn scan_runs(b: &mut Builder, op: Binary, identity: Scalar, starts: Value, x: Value) -> Value {
    let rank = b.ty(starts).rank();
    let types = [DType::Bool, identity.dtype, DType::Bool, identity.dtype].map(Type::scalar);
    let combiner = Builder::region(&types, |b, args| {
        let continued = b.binary(op, args[1], args[3]);
        smallvec![b.binary(Binary::Or, args[0], args[2]), b.select(args[2], args[3], continued)]
    });
    let starts = b.broadcast(starts, &b.shape(x), &(0..rank).collect::<Dims>());
    let (no, identity) = (b.scalar(Scalar::from_int(DType::Bool, 0)), b.scalar(identity));
    let scan = Op::Scan { dim: rank - 1, reverse: false, combiner };
    b.add_multi(scan, &[starts, x, no, identity])[1]
}
