//! Recipes for elementwise operations, and for the chains of reductions that models make of them.

use fusee_graph::{
    Binary, DType, Dims, Direction, Elementwise, Op, Type, Unary, Value, Values, other_dims,
};

use super::{Generator, one};

fn apply(g: &mut Generator, op: Elementwise, args: &[Value]) -> Option<Values> {
    g.add(Op::Elementwise(op), args)
}

pub(super) fn unary(g: &mut Generator) -> Option<Values> {
    let (x, op) = (g.any(), g.random.pick(Unary::ALL));
    apply(g, Elementwise::Unary(op), &[x])
}

pub(super) fn binary(g: &mut Generator) -> Option<Values> {
    use Binary::{Add, Max, Min, Mul, Sub};
    let x = g.any();
    let table = if g.random.one_in(2) { Binary::ALL } else { &[Add, Add, Sub, Mul, Max, Min] };
    let op = Some(g.random.pick(table)).filter(|op| op.accepts(g.b.dtype(x)))?;
    let y = g.operand_like(x);
    let args = if g.random.one_in(2) { [x, y] } else { [y, x] };
    apply(g, Elementwise::Binary(op), &args)
}

pub(super) fn select(g: &mut Generator) -> Option<Values> {
    let (x, direction) = (g.any(), g.random.pick(Direction::ALL));
    let total = g.b.dtype(x).is_float() && g.random.one_in(4);
    let op = if total { Elementwise::TotalCompare } else { Elementwise::Compare };
    let y = g.operand_like(x);
    let condition = apply(g, op(direction), &[x, y])?[0];
    if g.random.one_in(4) {
        return one(condition);
    }
    let ty = Type::new(g.dtype(), &g.b.shape(x));
    let (yes, no) = (g.operand(&ty), g.operand(&ty));
    one(g.b.select(condition, yes, no))
}

pub(super) fn convert(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let any_dtype = g.random.pick(DType::ALL);
    let op = match g.random.below(12) {
        0 => Elementwise::ReducePrecision {
            exponent_bits: g.random.within(2..=9) as u32,
            mantissa_bits: g.random.within(1..=12) as u32,
        },
        1..7 => Elementwise::Bitcast(any_dtype),
        7 => Elementwise::Convert(any_dtype),
        _ => Elementwise::Convert(g.dtype()),
    };
    apply(g, op, &[x])
}

pub(super) fn multiply_add(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let (y, z) = (g.operand_like(x), g.operand_like(x));
    if g.random.one_in(4) {
        return apply(g, Elementwise::Fma, &[x, y, z]);
    }
    let product = g.b.binary(Binary::Mul, x, y);
    let op = g.random.pick(&[Binary::Add, Binary::Sub]);
    let args = if g.random.one_in(2) { [product, z] } else { [z, product] };
    apply(g, Elementwise::Binary(op), &args)
}

/// A value, and some of its dimensions: most often the last.
fn rows(g: &mut Generator) -> Option<(Value, Dims)> {
    let (x, dim) = g.any_with_dim()?;
    let rank = g.b.ty(x).rank();
    Some(match g.random.below(4) {
        0 => (x, Dims::from_elem(dim, 1)),
        1 => (x, g.random.subset(rank)),
        _ => (x, Dims::from_elem(rank - 1, 1)),
    })
}

/// `x` reduced over `dims`, and repeated along them again.
fn across(g: &mut Generator, op: Binary, x: Value, dims: &[usize]) -> Option<Value> {
    let (reduced, shape) = (g.reduced(op, x, dims)?, g.b.shape(x));
    if g.random.one_in(4) {
        g.pool.push(reduced);
    }
    Some(g.b.broadcast(reduced, &shape, &other_dims(shape.len(), &[dims])))
}

pub(super) fn softmax(g: &mut Generator) -> Option<Values> {
    let (x, dims) = rows(g).filter(|&(x, _)| g.b.dtype(x).is_float())?;
    let greatest = across(g, Binary::Max, x, &dims)?;
    let shifted = g.b.binary(Binary::Sub, x, greatest);
    let powers = g.b.unary(Unary::Exp, shifted);
    let total = across(g, Binary::Add, powers, &dims)?;
    one(g.b.binary(Binary::Div, powers, total))
}

pub(super) fn layer_norm(g: &mut Generator) -> Option<Values> {
    let (x, dims) = rows(g).filter(|&(x, _)| g.b.dtype(x).is_float())?;
    let count = dims.iter().map(|&dim| g.b.ty(x).shape[dim]).product::<usize>() as i128;
    let sum = across(g, Binary::Add, x, &dims)?;
    let mean = g.b.binary_int(Binary::Div, sum, count);
    let centred = g.b.binary(Binary::Sub, x, mean);
    let squares = g.b.binary(Binary::Mul, centred, centred);
    let sum = across(g, Binary::Add, squares, &dims)?;
    let spread = g.b.binary_int(Binary::Add, sum, 1);
    let scale = g.b.unary(Unary::Rsqrt, spread);
    one(g.b.binary(Binary::Mul, centred, scale))
}

/// Dependent reductions that are exact on whole numbers, with one across the rows as in a gradient.
pub(super) fn centre(g: &mut Generator) -> Option<Values> {
    let (mut x, dims) = rows(g)?;
    for _ in 0..g.random.within(1..=3) {
        let op = g.random.pick(&[Binary::Add, Binary::Max, Binary::Min]);
        let summary = across(g, op, x, &dims)?;
        x = apply(g, Elementwise::Binary(Binary::Sub), &[x, summary])?[0];
    }
    if g.random.one_in(2) {
        let columns = g.reduced(Binary::Add, x, &other_dims(g.b.ty(x).rank(), &[&dims]))?;
        let other = g.operand_like(x);
        return Some([columns, g.b.binary(Binary::Add, x, other)].into_iter().collect());
    }
    one(x)
}
