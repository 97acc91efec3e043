//! Addresses the elements of literals by their coordinates.

use fusee_graph::{Dims, Literal, Scalar, Type, Window};

/// Moves `index` to the next one of `shape` in row-major order, or from the last to the first.
fn advance(index: &mut [usize], shape: &[usize]) {
    for (coordinate, &extent) in index.iter_mut().zip(shape).rev() {
        *coordinate += 1;
        if *coordinate < extent {
            return;
        }
        *coordinate = 0;
    }
}

/// The row-major position of `index` in `shape`.
pub(crate) fn position(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |outer, (extent, coordinate)| outer * extent + coordinate)
}

/// The sum of each coordinate times its step.
pub(crate) fn offset(steps: &[usize], index: &[usize]) -> usize {
    steps.iter().zip(index).map(|(step, coordinate)| step * coordinate).sum()
}

/// Every index of `shape`, in row-major order.
pub(crate) fn indices(shape: &[usize]) -> impl Iterator<Item = Dims> {
    let mut next = Dims::from_elem(0, shape.len());
    (0..shape.iter().product()).map(move |_: usize| {
        let index = Dims::from_slice(&next);
        advance(&mut next, shape);
        index
    })
}

/// Writes `coordinates` to `index` at `dims`.
pub(crate) fn place(index: &mut [usize], dims: &[usize], coordinates: &[usize]) {
    dims.iter().zip(coordinates).for_each(|(&dim, &coordinate)| index[dim] = coordinate);
}

pub(crate) fn at(x: &Literal, index: &[usize]) -> Scalar {
    x.get(position(&x.ty().shape, index))
}

pub(crate) fn elements(x: &Literal) -> impl Iterator<Item = Scalar> {
    (0..x.ty().count()).map(|position| x.get(position))
}

pub(crate) fn tabulate(ty: &Type, mut element: impl FnMut(&[usize]) -> Scalar) -> Literal {
    let mut index = vec![0; ty.rank()];
    Literal::from_fn(ty.clone(), |_| {
        let value = element(&index);
        advance(&mut index, &ty.shape);
        value
    })
}

/// The element of a dimension of this `extent` that lies at `padded`, once the elements are `step`
/// apart and follow `low` others.
pub(crate) fn unpadded(padded: usize, low: i64, step: usize, extent: usize) -> Option<usize> {
    let dilated = usize::try_from(padded as i64 - low).ok()?;
    let (source, rest) = if step == 1 { (dilated, 0) } else { (dilated / step, dilated % step) };
    (rest == 0 && source < extent).then_some(source)
}

/// The row-major position in `shape` of the index that has each `coordinate`, if it has them all.
pub(crate) fn locate(
    shape: &[usize],
    coordinate: impl Fn(usize) -> Option<usize>,
) -> Option<usize> {
    (0..shape.len()).try_fold(0, |outer, dim| Some(outer * shape[dim] + coordinate(dim)?))
}

/// The index within `shape` that one `tap` of the window at `index` reads, unless that is padding
/// or a hole.
pub(crate) fn under_window(
    windows: &[Window],
    index: &[usize],
    tap: &[usize],
    shape: &[usize],
) -> Option<Dims> {
    let coordinate = |(dim, w): (usize, &Window)| {
        unpadded(index[dim] * w.stride + tap[dim] * w.dilation, w.low, w.input_dilation, shape[dim])
    };
    windows.iter().enumerate().map(coordinate).collect()
}

/// Every tap of a window, in row-major order.
pub(crate) fn taps(windows: &[Window]) -> Vec<Dims> {
    indices(&windows.iter().map(|window| window.size).collect::<Dims>()).collect()
}
