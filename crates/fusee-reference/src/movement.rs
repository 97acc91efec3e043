//! Operations that only move elements.

use fusee_graph::{Dims, Literal, Padding, Range, Scalar, Type, inverse, pick};

use crate::element::integer;
use crate::tensor::{at, tabulate, unpadded};

/// A tensor that reads each coordinate of `x` from its dimension and the result's index.
fn remap(x: &Literal, ty: &Type, coordinate: impl Fn(usize, &[usize]) -> usize) -> Literal {
    let dims = 0..x.ty().rank();
    tabulate(ty, |index| at(x, &dims.clone().map(|dim| coordinate(dim, &index)).collect::<Dims>()))
}

pub(crate) fn broadcast(x: &Literal, dims: &[usize], ty: &Type) -> Literal {
    remap(x, ty, |dim, index| if x.ty().shape[dim] == 1 { 0 } else { index[dims[dim]] })
}

pub(crate) fn transpose(x: &Literal, permutation: &[usize]) -> Literal {
    let ty = Type::new(x.ty().dtype, &pick(&x.ty().shape, permutation));
    broadcast(x, &inverse(permutation), &ty)
}

pub(crate) fn reverse(x: &Literal, dims: &[usize]) -> Literal {
    remap(x, x.ty(), |dim, index| match dims.contains(&dim) {
        true => x.ty().shape[dim] - 1 - index[dim],
        false => index[dim],
    })
}

pub(crate) fn slice(x: &Literal, ranges: &[Range], ty: &Type) -> Literal {
    remap(x, ty, |dim, index| ranges[dim].start + index[dim] * ranges[dim].stride)
}

pub(crate) fn pad(x: &Literal, fill: Scalar, padding: &[Padding], ty: &Type) -> Literal {
    tabulate(ty, |index| {
        let source: Option<Dims> = (padding.iter().zip(index).zip(&x.ty().shape))
            .map(|((pad, padded), &extent)| unpadded(padded, pad.low, pad.interior + 1, extent))
            .collect();
        source.map_or(fill, |source| at(x, &source))
    })
}

pub(crate) fn concat(parts: &[Literal], dim: usize, ty: &Type) -> Literal {
    tabulate(ty, |mut index| {
        let mut part = 0;
        while index[dim] >= parts[part].ty().shape[dim] {
            index[dim] -= parts[part].ty().shape[dim];
            part += 1;
        }
        at(&parts[part], &index)
    })
}

/// The start nearest to `start` from which `size` elements fit in `extent`.
pub(crate) fn clamp(start: Scalar, size: usize, extent: usize) -> usize {
    integer(start).clamp(0, (extent - size) as i128) as usize
}

fn block_origin(x: &Literal, block: &[usize], starts: &[Literal]) -> Dims {
    (0..block.len()).map(|dim| clamp(starts[dim].get(0), block[dim], x.ty().shape[dim])).collect()
}

pub(crate) fn dynamic_slice(x: &Literal, starts: &[Literal], ty: &Type) -> Literal {
    let origin = block_origin(x, &ty.shape, starts);
    remap(x, ty, |dim, index| origin[dim] + index[dim])
}

pub(crate) fn dynamic_update(x: &Literal, update: &Literal, starts: &[Literal]) -> Literal {
    let block = &update.ty().shape;
    let origin = block_origin(x, block, starts);
    tabulate(x.ty(), |index| {
        let within: Option<Dims> = (0..block.len())
            .map(|dim| unpadded(index[dim], origin[dim] as i64, 1, block[dim]))
            .collect();
        within.map_or_else(|| at(x, &index), |within| at(update, &within))
    })
}
