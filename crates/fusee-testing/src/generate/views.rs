//! Recipes for operations that move elements by fixed rules.

use fusee_graph::{Dims, Op, Padding, Range, Type, Values};

use super::Generator;

pub(super) fn broadcast(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let from = g.b.shape(x);
    let rank = from.len() + g.random.within(0..=2);
    let mut dims: Dims = g.random.permutation(rank)[..from.len()].into();
    if !g.random.one_in(4) {
        dims.sort_unstable();
    }
    let mut shape: Dims = (0..rank).map(|_| g.extent()).collect();
    dims.iter().zip(from).filter(|&(_, n)| n != 1).for_each(|(&dim, n)| shape[dim] = n);
    g.add(Op::Broadcast { shape, dims }, &[x])
}

pub(super) fn reshape(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let mut shape = g.b.shape(x);
    for _ in 0..g.random.within(1..=2) {
        let (dim, factor) = (g.random.within(0..=shape.len()), g.random.within(2..=5));
        match (g.random.below(4), &shape[dim..]) {
            (0 | 1, [_, _, ..]) => shape[dim] *= shape.remove(dim + 1),
            (2, [_, _, ..]) => shape.swap(dim, dim + 1),
            (_, &[n, ..]) if n.is_multiple_of(factor) => {
                let inner = g.random.pick(&[factor, (n / factor).max(1)]);
                shape[dim] = inner;
                shape.insert(dim, n / inner);
            }
            _ => shape.insert(dim, 1),
        }
    }
    g.add(Op::Reshape(shape), &[x])
}

pub(super) fn transpose(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let permutation = Some(g.random.permutation(g.b.ty(x).rank())).filter(|p| !p.is_sorted())?;
    g.add(Op::Transpose(permutation), &[x])
}

pub(super) fn reverse(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    let dims = g.random.subset(g.b.ty(x).rank());
    g.add(Op::Reverse(dims), &[x])
}

pub(super) fn slice(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    let range = |n: usize| {
        if g.random.one_in(2) {
            return Range::new(0, n);
        }
        let start = g.random.within(0..=n / 2);
        let limit = n - g.random.within(0..=(n - start) / 2);
        Range { start, limit, stride: g.random.pick(&[1, 1, 1, 2, 3]) }
    };
    let ranges = g.b.shape(x).into_iter().map(range).collect();
    g.add(Op::Slice(ranges), &[x])
}

pub(super) fn pad(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    let padding = |_| match g.random.one_in(2) {
        true => Padding::default(),
        false => Padding {
            low: g.random.signed(-2..=4),
            high: g.random.signed(-2..=4),
            interior: g.random.pick(&[0, 0, 0, 1, 2]),
        },
    };
    let padding = (0..g.b.shape(x).len()).map(padding).collect();
    let fill = g.operand(&Type::scalar(g.b.dtype(x)));
    g.add(Op::Pad(padding), &[x, fill])
}

pub(super) fn concat(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let mut parts = vec![x];
    for _ in 0..g.random.pick(&[1, 1, 1, 2, 3, 9]) {
        let mut ty = g.b.ty(x).clone();
        if g.random.one_in(2) {
            ty.shape[dim] = g.extent();
        }
        g.fits(&ty.shape).then_some(())?;
        let part = g.operand(&ty);
        parts.insert(g.random.within(0..=parts.len()), part);
    }
    g.add(Op::Concat(dim), &parts)
}
