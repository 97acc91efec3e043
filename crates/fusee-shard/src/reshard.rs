//! Takes a tensor from one layout to another.
//!
//! Moves that shrink the tile come first and those that grow it last, so that few bytes travel.

use std::collections::BTreeSet;

use fusee_graph::{Axis, Binary, Builder, DType, Op, Result, Scalar, Type, Value};

use crate::layout::Layout;
use crate::mesh::Mesh;

/// What meeting the other devices costs, as a number of bytes.
const MEETING: f64 = 1024.0;

/// One step. Axes join and leave the cut of a dimension at its end.
#[derive(Debug, PartialEq)]
enum Move {
    /// Each device keeps its own part. Nothing travels.
    Slice(usize, Vec<Axis>),
    /// A reduce-scatter: axes of terms become axes of this dimension.
    Scatter(usize, Vec<Axis>),
    /// An all-reduce of the terms along these axes.
    Sum(Vec<Axis>),
    /// An all-to-all: axes pass from one dimension to another.
    Swap([usize; 2], Vec<Axis>),
    /// An all-gather.
    Gather(usize, Vec<Axis>),
    /// Tiles that were numbered along the first axes are numbered along the second.
    Permute([Vec<Axis>; 2]),
    /// Axes of this dimension become axes of terms: each part, with nothing around it.
    Embed(usize, Vec<Axis>),
    /// The first device along these axes holds the tile as its term, and the others nothing.
    Spread(Vec<Axis>),
}

/// The moves from `from` to `to`, as if they had one mesh.
fn route(from: &Layout, to: &Layout) -> Vec<Move> {
    let Some([mut now, goal]) = in_common_axes([from, to]) else {
        let whole = Layout::whole(from.cuts.len());
        return route(from, &whole).into_iter().chain(route(&whole, to)).collect();
    };
    let mut moves = Vec::new();
    while let Some(next) = next_move(&now, &goal) {
        match &next {
            Move::Slice(dim, axes) => now.cuts[*dim].extend(axes),
            Move::Scatter(dim, axes) => {
                now.cuts[*dim].extend(axes);
                now.terms.retain(|axis| !axes.contains(axis));
            }
            Move::Sum(axes) => now.terms.retain(|axis| !axes.contains(axis)),
            Move::Swap([source, target], axes) => {
                now.cuts[*source].retain(|axis| !axes.contains(axis));
                now.cuts[*target].extend(axes);
            }
            Move::Gather(dim, axes) => now.cuts[*dim].retain(|axis| !axes.contains(axis)),
            Move::Embed(dim, axes) => {
                now.cuts[*dim].retain(|axis| !axes.contains(axis));
                now.terms.extend(axes);
            }
            Move::Permute(_) => now.cuts.clone_from(&goal.cuts),
            Move::Spread(axes) => now.terms.extend(axes),
        }
        moves.push(next);
    }
    moves
}

/// The layouts with their axes cut so finely that any two are equal or apart, if that can be done.
fn in_common_axes(layouts: [&Layout; 2]) -> Option<[Layout; 2]> {
    let axes = || layouts.iter().flat_map(|l| l.cuts.iter().flatten().chain(&l.terms));
    let ends: BTreeSet<usize> = axes().flat_map(|a| [a.stride, a.stride * a.size]).collect();
    let ends: Vec<usize> = ends.into_iter().collect();
    if !ends.windows(2).all(|pair| pair[1].is_multiple_of(pair[0])) {
        // One layout alone is always in such axes.
        return layouts.iter().any(|layout| layout.is_whole()).then(|| layouts.map(Layout::clone));
    }
    let parts = |&axis: &Axis| {
        let all = ends.windows(2).map(|pair| Axis { stride: pair[0], size: pair[1] / pair[0] });
        all.rev().filter(move |part| part.overlaps(axis))
    };
    let fine = |list: &Vec<Axis>| list.iter().flat_map(parts).collect();
    Some(layouts.map(|layout| Layout {
        cuts: layout.cuts.iter().map(fine).collect(),
        terms: fine(&layout.terms),
        mesh: layout.mesh.clone(),
    }))
}

fn next_move(now: &Layout, goal: &Layout) -> Option<Move> {
    let dims = || 0..now.cuts.len();
    let some = |axes: Vec<Axis>| (!axes.is_empty()).then_some(axes);
    let cutting = now.cuts.concat();
    let is_idle = |axis: &Axis| !cutting.contains(axis) && !now.terms.contains(axis);
    // What a dimension still lacks, if all that it has is right.
    let lacks = |dim: usize| goal.cuts[dim].strip_prefix(&now.cuts[dim][..]).unwrap_or_default();
    let gains = |offered: &dyn Fn(&Axis) -> bool| {
        let start = |dim| lacks(dim).iter().copied().take_while(offered).collect();
        dims().find_map(|dim| Some((dim, some(start(dim))?)))
    };
    let without = |list: &[Axis], other: &[Axis]| {
        some(list.iter().copied().filter(|axis| !other.contains(axis)).collect())
    };

    if let Some((dim, axes)) = gains(&is_idle) {
        return Some(Move::Slice(dim, axes));
    }
    if let Some((dim, axes)) = gains(&|axis| now.terms.contains(axis)) {
        return Some(Move::Scatter(dim, axes));
    }
    if let Some(axes) = without(&now.terms, &goal.terms) {
        return Some(Move::Sum(axes));
    }
    for dim in dims() {
        if let Some(last) = now.cuts[dim].last().filter(|last| goal.terms.contains(last)) {
            return Some(Move::Embed(dim, vec![*last]));
        }
    }
    if now.cuts == goal.cuts {
        return without(&goal.terms, &now.terms).map(Move::Spread);
    }
    let counts = |dim: usize| [now, goal].map(|layout| Axis::count(&layout.cuts[dim]));
    if dims().map(counts).all(|[have, want]| have == want) {
        return Some(Move::Permute([cutting, goal.cuts.concat()]));
    }
    // If one slice along the wrong axes gives tiles of the right size, a permutation does the rest.
    if let [dim] = dims().filter(|&dim| counts(dim)[0] != counts(dim)[1]).collect::<Vec<_>>()[..] {
        let idle: Vec<Axis> = goal.cuts.concat().into_iter().filter(is_idle).collect();
        if counts(dim)[0] * Axis::count(&idle) == counts(dim)[1] {
            return Some(Move::Slice(dim, idle));
        }
    }

    let surplus = |dim: usize| {
        let right = now.cuts[dim].iter().zip(&goal.cuts[dim]).take_while(|(a, b)| a == b).count();
        &now.cuts[dim][right..]
    };
    for (source, target) in dims().flat_map(|source| dims().map(move |target| (source, target))) {
        let mut ends = (0..surplus(source).len()).map(|start| &surplus(source)[start..]);
        if let Some(axes) = ends.find(|end| lacks(target).starts_with(end)) {
            return Some(Move::Swap([source, target], axes.to_vec()));
        }
    }
    let wanted = goal.cuts.concat();
    let unwanted = |dim: usize| {
        let kept = surplus(dim).iter().rposition(|axis| wanted.contains(axis));
        Some(Move::Gather(dim, some(surplus(dim)[kept.map_or(0, |last| last + 1)..].to_vec())?))
    };
    let last = |dim: usize| Some(Move::Gather(dim, vec![*surplus(dim).last()?]));
    dims().find_map(unwanted).or_else(|| dims().find_map(last))
}

fn changes_mesh(from: &Layout, to: &Layout) -> bool {
    from.mesh != to.mesh && !from.is_whole() && !to.is_whole()
}

/// About how many bytes reach each device when a tensor of type `ty` is resharded.
pub(crate) fn cost(ty: &Type, from: &Layout, to: &Layout) -> f64 {
    if from == to {
        return 0.0;
    }
    let (mut tile, mut total) = ((ty.bytes() / from.tiles()) as f64, 0.0);
    for step in route(from, to) {
        let count = |axes: &[Axis]| Axis::count(axes) as f64;
        let foreign = |axes: &[Axis]| 1.0 - 1.0 / count(axes);
        let (growth, share) = match &step {
            Move::Slice(_, axes) => (1.0 / count(axes), 0.0),
            Move::Scatter(_, axes) => (1.0 / count(axes), foreign(axes)),
            Move::Sum(axes) => (1.0, 2.0 * foreign(axes)),
            Move::Swap(_, axes) => (1.0, foreign(axes)),
            Move::Gather(_, axes) => (count(axes), count(axes) - 1.0),
            Move::Permute(_) => (1.0, 1.0),
            Move::Embed(_, axes) => (count(axes), 0.0),
            Move::Spread(_) => (1.0, 0.0),
        };
        total += if share > 0.0 { share * tile + MEETING } else { 0.0 };
        tile *= growth;
    }
    if changes_mesh(from, to) { total + tile + MEETING } else { total }
}

/// This device's tile under `to`, of type `dtype`, given its `tile` under `from`. Terms may be of a
/// wider type, and are rounded once they are summed.
pub(crate) fn reshard(
    b: &mut Builder,
    devices: usize,
    mut tile: Value,
    dtype: DType,
    [from, to]: [&Layout; 2],
) -> Result<Value> {
    let mesh = Mesh { devices, order: if from.is_whole() { &to.mesh } else { &from.mesh } };
    let moves = route(from, to);
    let last_sum = moves.iter().rposition(|step| matches!(step, Move::Scatter(..) | Move::Sum(_)));
    for (index, step) in moves.iter().enumerate() {
        if Some(index) > last_sum {
            tile = b.convert(tile, dtype);
        }
        let held = b.dtype(tile);
        let add = || Builder::combiner(Binary::Add, held);
        tile = match step {
            Move::Slice(dim, axes) => {
                let (mut shape, place) = (b.shape(tile), mesh.place(b, axes));
                shape[*dim] /= Axis::count(axes);
                b.tile(tile, &shape, &[(*dim, place)])
            }
            Move::Scatter(dim, axes) => b.reduce_scatter(tile, *dim, &add(), &mesh.groups(axes))?,
            Move::Sum(axes) => b.all_reduce(tile, &add(), dtype, &mesh.groups(axes))?,
            Move::Swap([source, target], axes) => {
                b.all_to_all(tile, *target, *source, &mesh.groups(axes))?
            }
            Move::Gather(dim, axes) => b.all_gather(tile, *dim, &mesh.groups(axes))?,
            Move::Permute([old, new]) => {
                let source = |slot| mesh.position(moved(slot, old, Axis::place(new, slot)));
                b.permute(tile, mesh.table(source))?
            }
            Move::Embed(dim, axes) => {
                let (mut shape, place) = (b.shape(tile), mesh.place(b, axes));
                let mut args = vec![b.scalar(Scalar::from_int(DType::I64, 0)); shape.len() + 2];
                let place = b.convert(place, DType::I64);
                args[dim + 2] = b.binary_int(Binary::Mul, place, shape[*dim] as i128);
                shape[*dim] *= Axis::count(axes);
                (args[0], args[1]) = (b.full(&shape, Scalar::from_f64(held, -0.0)), tile);
                b.add(Op::DynamicUpdateSlice, &args)
            }
            Move::Spread(axes) => {
                // Only a negative zero leaves every sum as it is.
                let nothing = b.float_like(tile, -0.0);
                mesh.on_first(b, axes, tile, nothing)
            }
        };
    }
    tile = b.convert(tile, dtype);
    if changes_mesh(from, to) {
        let target = Mesh { devices, order: &to.mesh };
        tile = b.permute(tile, target.table(|slot| mesh.position(slot)))?;
    }
    Ok(tile)
}

/// The slot that has this `place` along `axes`, and is otherwise like `slot`.
fn moved(mut slot: usize, axes: &[Axis], mut place: usize) -> usize {
    for axis in axes.iter().rev() {
        slot = slot - Axis::place(&[*axis], slot) * axis.stride + place % axis.size * axis.stride;
        place /= axis.size;
    }
    slot
}

#[cfg(test)]
mod tests {
    use super::*;

    const X: Axis = Axis { stride: 4, size: 2 };
    const Y: Axis = Axis { stride: 1, size: 2 };

    fn layout(cuts: [&[Axis]; 2], terms: &[Axis]) -> Layout {
        Layout::new(cuts.map(<[_]>::to_vec), terms.to_vec(), &Default::default())
    }

    #[test]
    fn each_change_takes_the_cheapest_kind_of_move() {
        let (whole, rows) = (layout([&[], &[]], &[]), layout([&[X], &[]], &[]));
        let terms = layout([&[], &[]], &[X]);
        assert_eq!(route(&whole, &rows), [Move::Slice(0, vec![X])]);
        assert_eq!(route(&rows, &whole), [Move::Gather(0, vec![X])]);
        assert_eq!(route(&terms, &rows), [Move::Scatter(0, vec![X])]);
        assert_eq!(route(&terms, &whole), [Move::Sum(vec![X])]);
        assert_eq!(route(&rows, &layout([&[], &[X]], &[])), [Move::Swap([0, 1], vec![X])]);
        assert_eq!(route(&rows, &layout([&[Y], &[]], &[])), [Move::Permute([vec![X], vec![Y]])]);
        assert_eq!(
            route(&rows, &layout([&[Y, X], &[]], &[])),
            [Move::Slice(0, vec![Y]), Move::Permute([vec![X, Y], vec![Y, X]])]
        );
        assert_eq!(
            route(&terms, &layout([&[], &[Y]], &[])),
            [Move::Slice(1, vec![Y]), Move::Sum(vec![X])]
        );
    }
}
