//! Addresses the elements of literals by their coordinates.

use fusee_graph::{Dims, Literal, Scalar, Type, Window};

/// The coordinates of a row-major position in `shape`.
pub(crate) fn coordinates(shape: &[usize], mut position: usize) -> Dims {
    let mut index = Dims::from_slice(shape);
    for coordinate in index.iter_mut().rev() {
        (*coordinate, position) = (position % *coordinate, position / *coordinate);
    }
    index
}

/// The row-major position of `index` in `shape`.
pub(crate) fn position(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |outer, (extent, coordinate)| outer * extent + coordinate)
}

/// Every index of `shape`, in row-major order.
pub(crate) fn indices(shape: &[usize]) -> impl Iterator<Item = Dims> {
    (0..shape.iter().product()).map(|position| coordinates(shape, position))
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

pub(crate) fn tabulate(ty: &Type, mut element: impl FnMut(Dims) -> Scalar) -> Literal {
    Literal::from_fn(ty.clone(), |position| element(coordinates(&ty.shape, position)))
}

/// The element of a dimension of this `extent` that lies at `padded`, once the elements are `step`
/// apart and follow `low` others.
pub(crate) fn unpadded(padded: usize, low: i64, step: usize, extent: usize) -> Option<usize> {
    let dilated = usize::try_from(padded as i64 - low).ok()?;
    (dilated.is_multiple_of(step) && dilated / step < extent).then_some(dilated / step)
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
