//! Copying an array with any byte strides into dense row-major order.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Elements along each side of a tile, which keeps both ends of a transposing copy in the cache.
const TILE: usize = 32;

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    from: isize,
    to: usize,
}

/// An array in the host's memory. Its strides may be in any order, negative or zero.
pub struct Strided<'a> {
    start: *const u8,
    elements: PhantomData<&'a [u8]>,
    /// Bytes that are contiguous at both ends: an element or more.
    run: usize,
    /// The remaining axes, outermost first.
    axes: Vec<Axis>,
}

impl<'a> From<&'a [u8]> for Strided<'a> {
    fn from(dense: &'a [u8]) -> Self {
        Self { start: dense.as_ptr(), elements: PhantomData, run: dense.len(), axes: Vec::new() }
    }
}

impl Strided<'_> {
    /// The array whose first element, of `size` bytes, is at `start`. No strides mean row-major.
    ///
    /// # Safety
    /// Every element may be read for as long as the view lives.
    pub unsafe fn new(start: *const u8, size: usize, shape: &[usize], strides: &[i64]) -> Self {
        let bytes = size * shape.iter().product::<usize>();
        if strides.is_empty() || bytes == 0 {
            return Self { start, elements: PhantomData, run: bytes, axes: Vec::new() };
        }
        let (mut run, mut to, mut axes) = (size, size, Vec::new());
        for (&extent, &stride) in shape.iter().zip(strides).rev().filter(|(n, _)| **n > 1) {
            if axes.is_empty() && stride == run as i64 {
                run *= extent;
            } else {
                axes.push(Axis { extent, from: stride as isize, to });
            }
            to *= extent;
        }
        axes.reverse();
        Self { start, elements: PhantomData, run, axes }
    }

    /// The size of the dense copy.
    pub fn bytes(&self) -> usize {
        self.axes.first().map_or(self.run, |axis| axis.extent * axis.to)
    }

    /// The bytes themselves, if they are dense and row-major already.
    pub fn as_dense(&self) -> Option<&[u8]> {
        match self.run {
            0 => Some(&[]),
            run if self.axes.is_empty() => {
                // SAFETY: with no axis left, the elements are this one run.
                Some(unsafe { std::slice::from_raw_parts(self.start, run) })
            }
            _ => None,
        }
    }

    /// Writes the dense copy over all of `to`.
    pub fn copy_to(&self, to: &mut [MaybeUninit<u8>]) {
        assert_eq!(to.len(), self.bytes());
        if to.is_empty() {
            return;
        }
        const ONCE: Axis = Axis { extent: 1, from: 0, to: 0 };
        let mut outer = self.axes.clone();
        let columns = outer.pop().unwrap_or(ONCE);
        let nearest = (0..outer.len()).min_by_key(|&axis| outer[axis].from.unsigned_abs());
        let rows = nearest.map_or(ONCE, |axis| outer.remove(axis));
        // A copy whose size is known is one move, where any other is a call.
        let plane = match self.run {
            1 => copy_plane::<1>,
            2 => copy_plane::<2>,
            4 => copy_plane::<4>,
            8 => copy_plane::<8>,
            _ => copy_plane::<0>,
        };
        for mut position in 0..outer.iter().map(|axis| axis.extent).product() {
            let (mut from, mut to) = (self.start, to.as_mut_ptr().cast::<u8>());
            for axis in outer.iter().rev() {
                let index = position % axis.extent;
                position /= axis.extent;
                from = from.wrapping_offset(index as isize * axis.from);
                to = to.wrapping_add(index * axis.to);
            }
            // SAFETY: the plane lies within the source, and within `to`, whose size was checked.
            unsafe { plane(from, to, rows, columns, self.run) };
        }
    }
}

/// Copies runs of `RUN` bytes, or of `run` bytes if that is zero, along two axes.
unsafe fn copy_plane<const RUN: usize>(
    from: *const u8,
    to: *mut u8,
    rows: Axis,
    columns: Axis,
    run: usize,
) {
    let run = if RUN == 0 { run } else { RUN };
    let tiles = |axis: Axis| {
        (0..axis.extent).step_by(TILE).map(move |first| first..axis.extent.min(first + TILE))
    };
    for tile_rows in tiles(rows) {
        for tile_columns in tiles(columns) {
            for row in tile_rows.clone() {
                for column in tile_columns.clone() {
                    let offset = row as isize * rows.from + column as isize * columns.from;
                    // SAFETY: the caller vouches for every position of the plane, at both ends.
                    unsafe {
                        let to = to.add(row * rows.to + column * columns.to);
                        to.copy_from_nonoverlapping(from.offset(offset), run);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_strides_give_the_elements_in_row_major_order() {
        let source: Vec<u16> = (0..20_000).collect();
        let shape = [3, 35, 1, 33];
        for strides in [[1155, 33, 7, 1], [1, 3, 0, 105], [-2000, 40, 0, 1], [0, -1, 9, 0]] {
            let start = source[10_000..].as_ptr().cast();
            // SAFETY: none of these strides leads 10,000 elements away.
            let view = unsafe { Strided::new(start, 2, &shape, &strides.map(|step| step * 2)) };
            let mut copy = vec![MaybeUninit::new(0); view.bytes()];
            view.copy_to(&mut copy);
            // SAFETY: the bytes started as zeros.
            let copy = copy.iter().map(|byte| unsafe { byte.assume_init() });
            let at =
                |i: i64| i / 1155 * strides[0] + i / 33 % 35 * strides[1] + i % 33 * strides[3];
            assert!(copy.eq((0..3465).flat_map(|i| ((10_000 + at(i)) as u16).to_ne_bytes())));
            assert_eq!(view.as_dense().is_some(), strides[0] == 1155);
        }
    }
}
