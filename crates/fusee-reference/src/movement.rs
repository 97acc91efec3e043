//! Operations that only move elements.

use fusee_graph::{Dims, Literal, Padding, Range, Scalar, Type, inverse, pick};

use crate::element::integer;
use crate::tensor::{at, locate, tabulate, unpadded};

/// A tensor that reads each coordinate of `x` from its dimension and the result's index.
fn remap(x: &Literal, ty: &Type, coordinate: impl Fn(usize, &[usize]) -> usize) -> Literal {
    let dims = x.ty().shape.iter().enumerate();
    let source = |index: &[usize]| {
        dims.clone().fold(0, |outer, (dim, extent)| outer * extent + coordinate(dim, index))
    };
    tabulate(ty, |index| x.get(source(index)))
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
    let shape = &x.ty().shape[..];
    tabulate(ty, |index| {
        let coordinate = |dim: usize| {
            unpadded(index[dim], padding[dim].low, padding[dim].interior + 1, shape[dim])
        };
        locate(shape, coordinate).map_or(fill, |source| x.get(source))
    })
}

pub(crate) fn concat(parts: &[Literal], dim: usize, ty: &Type) -> Literal {
    tabulate(ty, |index| {
        let (mut index, mut part) = (Dims::from_slice(index), 0);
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
        let within = locate(block, |dim| unpadded(index[dim], origin[dim] as i64, 1, block[dim]));
        within.map_or_else(|| at(x, index), |within| update.get(within))
    })
}
