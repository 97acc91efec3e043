//! Copies blocks of operands into the layouts that the kernels read, and feeds rows to them.

use std::ptr;

use super::kernels::{Kernels, Panels, STRIP_ROWS, Strip};
use super::{Strided, Update};
use crate::number::Real;
use crate::scratch::Scratch;

/// The most terms that a register tile sums before it updates the result.
pub(crate) const BLOCK_DEPTH: usize = 256;
/// The size of a packed block of the right operand, which must stay in the level-2 cache.
const BLOCK_BYTES: usize = 256 << 10;
/// How many rows of a packed panel the kernels prefetch into the level-1 cache.
pub(super) const ROWS_AHEAD: usize = 8;
/// Rows of a packed left operand are this much longer than needed, to spread them over cache sets.
const ROW_PADDING: usize = 16;
/// The most columns in a panel of any instruction set.
const WIDEST_PANEL: usize = 64;

/// The size of equal blocks, at most `most` and a multiple of `unit`, that cover `length`.
pub(crate) fn even_block(length: usize, most: usize, unit: usize) -> usize {
    let length = length.max(1);
    length.div_ceil(length.div_ceil(most / unit * unit)).next_multiple_of(unit)
}

/// Room for one block of the right operand.
pub(crate) struct PackedRight<T: Real, S: 'static = T> {
    kernels: &'static Kernels<T, S>,
    room: Scratch<T>,
    /// The most columns in a block.
    pub(crate) block_columns: usize,
}

impl<T: Real, S> PackedRight<T, S> {
    /// For blocks of up to `depth <= BLOCK_DEPTH` rows, cut from `columns` columns.
    pub(crate) fn new(kernels: &'static Kernels<T, S>, depth: usize, columns: usize) -> Self {
        let most = BLOCK_BYTES / size_of::<T>() / depth.max(BLOCK_DEPTH / 4);
        let block_columns = even_block(columns, most, kernels.panel);
        Self { kernels, room: Scratch::new(depth * block_columns), block_columns }
    }

    /// Packs a block whose rows are `lines`.
    ///
    /// # Safety
    /// Each line must have `columns` readable elements.
    pub(crate) unsafe fn pack_lines(&mut self, lines: &[*const S], columns: usize) -> Panels<T> {
        let panels = self.panels(lines.len(), columns);
        // SAFETY: the caller's promise, and `panels` checked the room.
        unsafe { (self.kernels.copy)(lines, columns, panels.start.cast_mut()) };
        panels
    }

    /// Packs the first `depth` rows and `columns` columns of `from`.
    ///
    /// # Safety
    /// They must be readable.
    pub(crate) unsafe fn pack(
        &mut self,
        from: Strided<S>,
        depth: usize,
        columns: usize,
    ) -> Panels<T> {
        if from.column_stride == 1 {
            // SAFETY: the caller's promise.
            return unsafe {
                self.pack_lines(&row_starts::<S, BLOCK_DEPTH>(from)[..depth], columns)
            };
        }
        let (panels, width) = (self.panels(depth, columns), self.kernels.panel);
        for first in (0..columns).step_by(width) {
            let from = from.from(0, first).transposed();
            let to = panels.start.cast_mut().wrapping_add(first * depth);
            let count = width.min(columns - first);
            // SAFETY: the caller's promise, and `panels` checked the room.
            unsafe { transpose::<T, S, WIDEST_PANEL>(self.kernels, from, count, depth, to, width) };
        }
        panels
    }

    fn panels(&mut self, depth: usize, columns: usize) -> Panels<T> {
        let width = self.kernels.panel;
        assert!(depth * columns.next_multiple_of(width) <= self.room.len());
        let (start, ahead) = (self.room.as_mut_ptr().cast_const(), ROWS_AHEAD * width);
        Panels { start, depth, columns, row_stride: width, panel_stride: depth * width, ahead }
    }
}

/// Room for a block of the left operand that is narrow, or whose rows are not contiguous.
pub(crate) struct PackedLeft<T: Real, S: 'static = T> {
    kernels: &'static Kernels<T, S>,
    room: Scratch<T>,
    stride: usize,
}

impl<T: Real, S> PackedLeft<T, S> {
    /// The most rows worth packing at once.
    pub(crate) const BLOCK_ROWS: usize = 16 * STRIP_ROWS;

    pub(crate) fn new(kernels: &'static Kernels<T, S>, rows: usize, depth: usize) -> Self {
        let stride = depth.next_multiple_of(ROW_PADDING) + ROW_PADDING;
        Self { kernels, room: Scratch::new(rows * stride), stride }
    }

    /// Packs a block whose columns are `lines`.
    ///
    /// # Safety
    /// Each line must have `rows` readable elements.
    pub(crate) unsafe fn pack_lines(&mut self, lines: &[*const S], rows: usize) -> Strided<T> {
        let packed = self.block(rows, lines.len());
        // SAFETY: the caller's promise, and `block` checked the room.
        unsafe { (self.kernels.transpose)(lines, rows, packed.start, self.stride) };
        packed
    }

    /// Packs the first `rows` rows and `depth` columns of `from`.
    ///
    /// # Safety
    /// They must be readable.
    pub(super) unsafe fn pack(
        &mut self,
        from: Strided<S>,
        rows: usize,
        depth: usize,
    ) -> Strided<T> {
        let packed = self.block(rows, depth);
        if from.column_stride == 1 {
            for row in 0..rows {
                // SAFETY: the caller's promise, and the room's rows are padded.
                unsafe { (self.kernels.widen)(from.at(row, 0), depth, packed.at(row, 0)) };
            }
            return packed;
        }
        for first in (0..depth).step_by(BLOCK_DEPTH) {
            let (from, to) = (from.from(0, first).transposed(), packed.at(0, first));
            let count = BLOCK_DEPTH.min(depth - first);
            // SAFETY: the caller's promise, and `block` checked the room.
            unsafe {
                transpose::<T, S, BLOCK_DEPTH>(self.kernels, from, count, rows, to, self.stride)
            };
        }
        packed
    }

    fn block(&mut self, rows: usize, depth: usize) -> Strided<T> {
        assert!(depth <= self.stride && rows * self.stride <= self.room.len());
        Strided::new(self.room.as_mut_ptr(), self.stride, 1)
    }
}

fn row_starts<T, const COUNT: usize>(matrix: Strided<T>) -> [*const T; COUNT] {
    std::array::from_fn(|row| matrix.at(row, 0).cast_const())
}

/// Sets `to[j * stride + i]` to `from[i, j]`, for up to `MOST` rows `i`.
unsafe fn transpose<T: Real, S, const MOST: usize>(
    kernels: &Kernels<T, S>,
    from: Strided<S>,
    rows: usize,
    columns: usize,
    to: *mut T,
    stride: usize,
) {
    // SAFETY: the caller provides both blocks.
    unsafe {
        if from.column_stride == 1 {
            return (kernels.transpose)(&row_starts::<S, MOST>(from)[..rows], columns, to, stride);
        }
        for column in 0..columns {
            for row in 0..rows {
                let element = [from.at(row, column).cast_const()];
                (kernels.transpose)(&element, 1, to.add(column * stride + row), stride);
            }
        }
    }
}

impl<T: Real, S: Copy> Kernels<T, S> {
    /// For each pair of `rows`, updates the second with the product of the first and `rhs`.
    ///
    /// # Safety
    /// The first of a pair must have the depth of `rhs` and the second its columns. Nothing else
    /// may use the second, and the memory behind `rhs` must be alive.
    #[inline]
    pub(crate) unsafe fn multiply_rows(
        &self,
        mut rows: impl ExactSizeIterator<Item = (*const T, *mut T)>,
        rhs: Panels<S>,
        update: Update,
    ) {
        let (lhs, out) = ([ptr::null(); STRIP_ROWS], [ptr::null_mut(); STRIP_ROWS]);
        let mut strip = Strip { lhs, out, rhs, update };
        let mut left = rows.len();
        while left > 0 {
            // A strip of one or two rows would wait on its sums, so the last two strips share.
            let count = if left >= 2 * STRIP_ROWS || left <= STRIP_ROWS {
                left.min(STRIP_ROWS)
            } else {
                left / 2
            };
            for (index, pair) in rows.by_ref().take(count).enumerate() {
                (strip.lhs[index], strip.out[index]) = pair;
            }
            // SAFETY: the caller's promise.
            unsafe { self.strip[count - 1](&strip) };
            left -= count;
        }
    }

    /// [`Self::multiply_rows`] for the first `rows` rows of two matrices with contiguous rows.
    pub(crate) unsafe fn multiply_block(
        &self,
        rows: usize,
        lhs: Strided<T>,
        rhs: Panels<S>,
        out: Strided<T>,
        update: Update,
    ) {
        let rows = (0..rows).map(|row| (lhs.at(row, 0).cast_const(), out.at(row, 0)));
        // SAFETY: the caller's promise.
        unsafe { self.multiply_rows(rows, rhs, update) }
    }
}
