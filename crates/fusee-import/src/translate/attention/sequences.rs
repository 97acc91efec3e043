//! Where the sequences of a batch lie: one in each entry, several packed in each, or in pages.

use fusee_graph::{Binary, Builder, DType, Direction, Op, Result, Scalar, Type, Value, ensure};

use super::super::formula::formula;
use super::super::lookup::{read, repeat, sum_into};
use super::{KEYS, QUERIES, ungrouped};

/// Keys or values `[pages, heads, page, width]`, laid end to end for each entry of the batch. Those
/// past an entry's length are zero, since a page that is not in use may hold anything.
pub(super) fn join_pages(b: &mut Builder, x: Value, table: Value, lengths: Value) -> Result<Value> {
    let (ty, pages) = (b.ty(table).clone(), b.shape(x));
    let suits = matches!(ty.shape[..], [_, 1, _, 1]) && ty.count() > 0 && ty.dtype == DType::I32;
    ensure!(suits, "its page table cannot be {ty}");
    let (batch, count) = (ty.shape[0], ty.shape[2]);
    check_lengths(b, lengths, batch)?;
    let table = b.reshape(table, &[batch, count]);
    let listed = read(b, x, &[(0, table)]);
    let heads_second = b.transpose(listed, &[0, 2, 1, 3, 4]);
    let shape = [batch, pages[1], count * pages[2], pages[3]];
    let joined = b.reshape(heads_second, &shape);
    let (positions, lengths) = (b.iota(DType::I32, &shape, 2), b.broadcast(lengths, &shape, &[0]));
    let (exists, zeros) = (b.compare(Direction::Lt, positions, lengths), b.int_like(joined, 0));
    Ok(b.select(exists, joined, zeros))
}

fn check_lengths(b: &Builder, lengths: Value, batch: usize) -> Result<()> {
    let ty = b.ty(lengths);
    ensure!(*ty == Type::new(DType::I32, &[batch]), "its lengths cannot be {ty}");
    Ok(())
}

/// Several sequences in each entry of the batch. They are numbered through the whole batch.
pub(super) struct Packing {
    /// For each query and for each key, `[batch, tokens]`: its sequence, or -1 if it is padding.
    sequences: [Value; 2],
    /// Likewise, its position in that sequence.
    positions: [Value; 2],
    /// For each sequence, its first query, counted through the whole batch.
    starts: Value,
}

impl Packing {
    /// `tensors` are the queries and the keys, and `offsets` count their elements.
    pub fn new(
        b: &mut Builder,
        tensors: [Value; 2],
        lengths: [Value; 2],
        offsets: [Value; 2],
    ) -> Result<Self> {
        let count = b.ty(lengths[0]).count();
        let lists = lengths.iter().chain(&offsets).map(|&list| b.ty(list));
        let suit = lists.into_iter().all(|ty| ty.dtype == DType::I32 && ty.count() >= count);
        ensure!(suit && count > 0, "its lengths and offsets do not suit");
        let [queries, keys] = [0, 1].map(|side| {
            let [lengths, offsets] = [lengths[side], offsets[side]].map(|list| {
                let flat = b.reshape(list, &[b.ty(list).count()]);
                b.slice_dim(flat, 0, 0, count)
            });
            let shape = b.shape(tensors[side]);
            let starts = b.binary_int(Binary::Div, offsets, (shape[1] * shape[3]) as i128);
            let pairs = [shape[0] * shape[2], count];
            let [token, number] = [0, 1].map(|dim| b.iota(DType::I32, &pairs, dim));
            let [start, length] = [starts, lengths].map(|list| repeat(b, list, &pairs, &[0]));
            let found = formula(b, [token, number, start, length], |[t, number, start, length]| {
                let outside = t.lt(start) | t.ge(start + length);
                [number, t - start].map(|x| x.unless(outside, u32::MAX).value)
            });
            let none = b.scalar(Scalar::from_int(DType::I32, -1));
            let [sequences, positions] = found.map(|x| {
                let only = b.reduce(Binary::Max, x, none, &[1]);
                b.reshape(only, &[shape[0], shape[2]])
            });
            (sequences, positions, starts)
        });
        Ok(Self {
            sequences: [queries.0, keys.0],
            positions: [queries.1, keys.1],
            starts: queries.2,
        })
    }

    /// `per_query`, `[batch, heads, queries]`, with each sequence at the start of its own entry.
    pub fn separate(&self, b: &mut Builder, per_query: Value) -> Value {
        let shape = b.shape(per_query);
        let heads_last = b.transpose(per_query, &[0, 2, 1]);
        let tokens = b.reshape(heads_last, &[shape[0] * shape[2], shape[1]]);
        let places = [b.ty(self.starts).count(), shape[2]];
        let (starts, along) =
            (repeat(b, self.starts, &places, &[1]), b.iota(DType::I32, &places, 1));
        let places = b.binary(Binary::Add, starts, along);
        let separate = read(b, tokens, &[(0, places)]);
        b.transpose(separate, &[0, 2, 1])
    }

    /// For each pair of a query and a key, its place in a bias, which sees each sequence alone.
    fn places(&self, b: &mut Builder, bias: &[usize]) -> [(usize, Value); 3] {
        let [queries, keys] = self.positions.map(|x| b.shape(x));
        let pairs = [queries[0], queries[1], keys[1]];
        let entry = b.binary_int(Binary::Min, self.sequences[0], bias[0] as i128 - 1);
        [(0, entry, 2), (2, self.positions[0], 2), (3, self.positions[1], 1)]
            .map(|(dim, at, new)| (dim, repeat(b, at, &pairs, &[new])))
    }
}

/// `bias` for each of `scores`, in `f32`.
pub(super) fn spread_bias(
    b: &mut Builder,
    mut bias: Value,
    scores: Value,
    packing: Option<&Packing>,
) -> Result<Value> {
    let ty = b.ty(bias).clone();
    ensure!(ty.dtype.is_float() && ty.rank() == 4 && ty.count() > 0, "its bias cannot be {ty}");
    if let Some(packing) = packing {
        let places = packing.places(b, &ty.shape);
        let heads_last = read(b, bias, &places);
        bias = b.transpose(heads_last, &[0, 3, 1, 2]);
    }
    let (shape, dims) = (ungrouped(b, scores)[..].into(), (0..4).collect());
    let spread = b.try_add(Op::Broadcast { shape, dims }, &[bias])?[0];
    let spread = b.convert(spread, DType::F32);
    Ok(b.reshape(spread, &b.shape(scores)))
}

pub(super) fn bias_gradient(
    b: &mut Builder,
    bias: Value,
    to_scores: Value,
    packing: Option<&Packing>,
) -> Value {
    let (shape, scores) = (b.shape(bias), ungrouped(b, to_scores));
    let mut terms = b.reshape(to_scores, &scores);
    if let Some(packing) = packing {
        let (places, heads_last) = (packing.places(b, &shape), b.transpose(terms, &[0, 2, 3, 1]));
        terms = sum_into(b, &[shape[0], scores[1], shape[2], shape[3]], &places, heads_last, false);
    }
    let repeated: Vec<_> = (0..4).filter(|&dim| shape[dim] == 1).collect();
    let zero = b.scalar(Scalar::from_int(DType::F32, 0));
    let sum = b.reduce(Binary::Add, terms, zero, &repeated);
    b.convert(sum, b.dtype(bias))
}

/// For scores of `shape`: how far each key lies before its query, and the conditions under which
/// both are in one sequence.
pub(super) fn relate(
    b: &mut Builder,
    shape: &[usize],
    lengths: Option<[Value; 2]>,
    packing: Option<&Packing>,
) -> Result<(Value, Vec<Value>)> {
    let mut conditions = Vec::new();
    let positions = match packing {
        Some(packing) => {
            let [sequences, positions] = [packing.sequences, packing.positions].map(|[q, k]| {
                [b.broadcast(q, shape, &[0, QUERIES]), b.broadcast(k, shape, &[0, KEYS])]
            });
            conditions.push(b.compare(Direction::Eq, sequences[0], sequences[1]));
            conditions.push(b.compare_int(Direction::Ge, sequences[0], 0));
            positions
        }
        None => {
            let positions = [QUERIES, KEYS].map(|dim| b.iota(DType::I32, shape, dim));
            for (length, position) in lengths.into_iter().flatten().zip(positions) {
                check_lengths(b, length, shape[0])?;
                let length = b.broadcast(length, shape, &[0]);
                conditions.push(b.compare(Direction::Lt, position, length));
            }
            positions
        }
    };
    Ok((b.binary(Binary::Sub, positions[0], positions[1]), conditions))
}
