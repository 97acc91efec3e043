//! The recipe for attention and its gradient, in the spellings that models use.

use fusee_graph::{
    Binary, DType, Dims, Direction, Dot, Op, Precision, Type, Unary, Value, Values, other_dims,
};

use super::data::{self, Style};
use super::{Generator, Scale, one};

/// Its sizes lie on both sides of those from which scores are not stored.
pub(super) fn attention(g: &mut Generator) -> Option<Values> {
    use DType::{BF16, F16, F32, F64};
    (g.scale != Scale::Small && g.depth == 0).then_some(())?;
    let dtype = g.random.pick(&[F32, F32, BF16, F16, F64]);
    let working = if dtype.is_narrow_float() && !g.random.one_in(3) { F32 } else { dtype };
    let heads = g.random.pick(&[1, 1, 2]);
    let (queries, keys) =
        g.random.pick(&[(31, 140), (32, 128), (33, 129), (63, 64), (64, 64), (70, 90), (130, 35)]);
    let [width, value_width] = [(); 2].map(|()| g.random.pick(&[7, 8, 8, 12, 16, 24]));
    let q = finite(g, dtype, &[heads, queries, width]);
    let k = finite(g, dtype, &[heads, keys, width]);
    let v = finite(g, dtype, &[heads, keys, value_width]);

    let scores = product(g, [q, k], [2, 2], working);
    let factor = g.b.float_like(scores, 0.3);
    let mut scores = g.b.binary(Binary::Mul, scores, factor);
    if g.random.one_in(4) {
        let bias = finite(g, working, &[keys]);
        let bias = g.b.broadcast(bias, &[heads, queries, keys], &[2]);
        scores = g.b.binary(Binary::Add, scores, bias);
    }
    let scores = masked(g, scores);
    let peak = along_keys(g, Binary::Max, scores, keys)?;
    let shifted = g.b.binary(Binary::Sub, scores, peak);
    let powers = g.b.unary(Unary::Exp, shifted);

    if g.random.one_in(4) {
        let rounded = g.b.convert(powers, dtype);
        let sums = product(g, [rounded, v], [2, 1], working);
        let total = along_keys(g, Binary::Add, powers, value_width)?;
        return one(g.b.binary(Binary::Div, sums, total));
    }
    let total = along_keys(g, Binary::Add, powers, keys)?;
    let weights = g.b.binary(Binary::Div, powers, total);
    let rounded = g.b.convert(weights, dtype);
    let attended = product(g, [rounded, v], [2, 1], working);
    // The gradient reuses the rounded result, which no bound here follows in a narrow type.
    if dtype.is_narrow_float() || g.random.one_in(2) {
        return one(attended);
    }

    let cotangent = finite(g, dtype, &[heads, queries, value_width]);
    let slopes = product(g, [cotangent, v], [2, 2], dtype);
    let weighted = g.b.binary(Binary::Mul, slopes, weights);
    let mean = along_keys(g, Binary::Add, weighted, keys)?;
    let centred = g.b.binary(Binary::Sub, slopes, mean);
    let slopes = g.b.binary(Binary::Mul, centred, weights);
    let gradients = [([slopes, k], [2, 1]), ([slopes, q], [1, 1]), ([weights, cotangent], [1, 1])];
    let gradients = gradients.map(|(operands, dims)| product(g, operands, dims, dtype));
    Some([attended].into_iter().chain(gradients).collect())
}

/// Tiles that are wholly masked are skipped, so a NaN among the operands might not spread.
fn finite(g: &mut Generator, dtype: DType, shape: &[usize]) -> Value {
    let contents = data::literal(&mut g.random, &Type::new(dtype, shape), Style::Spread);
    g.given(contents)
}

/// The product of each head's matrices over these dimensions.
fn product(g: &mut Generator, operands: [Value; 2], dims: [usize; 2], dtype: DType) -> Value {
    let [batch, contracted] = [[0, 0], dims].map(|dims| dims.map(|dim| Dims::from_elem(dim, 1)));
    let dot = Dot { batch, contracted, dtype, precision: Precision::Highest };
    g.b.add(Op::Dot(dot.into()), &operands)
}

/// Each row of `x` reduced, and repeated to this `length`.
fn along_keys(g: &mut Generator, op: Binary, x: Value, length: usize) -> Option<Value> {
    let (reduced, mut shape) = (g.reduced(op, x, &[2])?, g.b.shape(x));
    shape[2] = length;
    Some(g.b.broadcast(reduced, &shape, &other_dims(3, &[&[2]])))
}

/// `scores` whole, or with the keys that lie too far ahead hidden, and perhaps those far behind.
fn masked(g: &mut Generator, mut scores: Value) -> Value {
    let shape = g.b.shape(scores);
    let [rows, columns] = [1, 2].map(|dim| g.b.iota(DType::I32, &shape, dim));
    let edges = [
        (g.random.pick(&[Direction::Le, Direction::Lt]), g.random.pick(&[0, 0, 1, 9, -20])),
        (g.random.pick(&[Direction::Ge, Direction::Gt]), g.random.pick(&[-5, -32, -40])),
    ];
    for (direction, reach) in edges.into_iter().take(g.random.below(3)) {
        let edge = g.b.binary_int(Binary::Add, rows, reach);
        let seen = g.b.compare(direction, columns, edge);
        let least = g.b.float_like(scores, g.random.pick(&[-1e30, -1e4, f64::NEG_INFINITY]));
        scores = g.b.select(seen, scores, least);
    }
    scores
}
