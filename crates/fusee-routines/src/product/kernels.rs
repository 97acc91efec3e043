//! The innermost loops of real products: register tiles, dot products and packing.
//!
//! Rows of the left operand and of the result are given by pointers, one each. So a convolution
//! multiplies pixels where they lie, with the same kernels as a matrix product.

// Unrolled loops over register arrays read best with indices.
#![allow(clippy::needless_range_loop)]

use num_traits::{One, Zero};

use super::Update;
use super::arch::prefetch;
use super::vector::{Load, LoadHalves, Transpose, Vector};

/// The rows of a register tile.
pub(crate) const STRIP_ROWS: usize = 6;
/// The rows and columns of a tile of dot products.
pub(super) const DOT_ROWS: usize = 3;
pub(super) const DOT_COLUMNS: usize = 4;
const CACHE_LINE: usize = 64;

/// A right operand whose rows are contiguous within each panel of [`Kernels::panel`] columns.
#[derive(Clone, Copy)]
pub(crate) struct Panels<T> {
    pub(super) start: *const T,
    pub(super) depth: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) panel_stride: usize,
    /// How many elements ahead of each load to prefetch.
    pub(super) ahead: usize,
}

/// Up to [`STRIP_ROWS`] contiguous rows, times all of `rhs`.
pub(super) struct Strip<T, S> {
    pub(super) lhs: [*const T; STRIP_ROWS],
    pub(super) out: [*mut T; STRIP_ROWS],
    pub(super) rhs: Panels<S>,
    pub(super) update: Update,
}

pub(super) type Sums<T> = [[T; DOT_COLUMNS]; DOT_ROWS];
type DotKernel<T, S> = unsafe fn(&Dots<T, S>) -> Sums<T>;

/// The dot products of up to [`DOT_ROWS`] contiguous lines with [`DOT_COLUMNS`] others.
pub(super) struct Dots<T, S> {
    pub(super) lhs: [*const T; DOT_ROWS],
    pub(super) rhs: [*const S; DOT_COLUMNS],
    pub(super) depth: usize,
    /// How many elements ahead of each load from `rhs` to prefetch.
    pub(super) ahead: usize,
}

/// The kernels for one element type and instruction set. They widen right operands, and whatever
/// they pack, from `S` as they load it.
pub(crate) struct Kernels<T, S = T> {
    /// The columns of a register tile.
    pub(crate) panel: usize,
    /// By number of rows, less one.
    pub(super) strip: [unsafe fn(&Strip<T, S>); STRIP_ROWS],
    /// By number of rows, less one.
    pub(super) dots: [DotKernel<T, S>; DOT_ROWS],
    /// `(lines, length, to)`: makes the lines the rows of consecutive dense panels.
    pub(super) copy: unsafe fn(&[*const S], usize, *mut T),
    /// `(lines, length, to, stride)`: makes the lines the columns of a matrix.
    pub(super) transpose: unsafe fn(&[*const S], usize, *mut T, usize),
    /// `(line, length, to)`: copies one line, and may write zeros up to the end of a vector.
    pub(super) widen: unsafe fn(*const S, usize, *mut T),
    /// `(out, a, b, length)`: adds the elementwise product of `a` and `b` to `out`.
    pub(crate) add_products: unsafe fn(*mut T, *const T, *const T, usize),
}

/// Defines the [`Kernels`] whose tiles are `$vectors` wide, and which transpose in `$narrow`.
macro_rules! kernels {
    ($name:ident, $features:literal, $element:ty, $stored:ty, $vector:ty, $narrow:ty, $vectors:literal) => {
        // Each function only compiles its generic twin for an instruction set.
        #[allow(unsafe_op_in_unsafe_fn)]
        static $name: Kernels<$element, $stored> = {
            use $crate::product::kernels::*;
            use $crate::product::vector::Vector;
            type T = $element;
            type S = $stored;
            #[target_feature(enable = $features)]
            unsafe fn s<const ROWS: usize>(job: &Strip<T, S>) {
                strip::<$vector, S, ROWS, $vectors>(job)
            }
            #[target_feature(enable = $features)]
            unsafe fn d<const ROWS: usize>(job: &Dots<T, S>) -> Sums<T> {
                dots::<$vector, S, ROWS>(job)
            }
            #[target_feature(enable = $features)]
            unsafe fn copy(lines: &[*const S], length: usize, to: *mut T) {
                copy_to_panels::<$vector, S, $vectors>(lines, length, to)
            }
            #[target_feature(enable = $features)]
            unsafe fn transpose(lines: &[*const S], length: usize, to: *mut T, stride: usize) {
                transpose_lines::<$narrow, S>(lines, length, to, stride)
            }
            #[target_feature(enable = $features)]
            unsafe fn widen(line: *const S, length: usize, to: *mut T) {
                widen_line::<$vector, S>(line, length, to)
            }
            #[target_feature(enable = $features)]
            unsafe fn add_products(out: *mut T, a: *const T, b: *const T, length: usize) {
                add_elementwise_products::<$vector>(out, a, b, length)
            }
            Kernels {
                panel: $vectors * <$vector>::LANES,
                strip: [s::<1>, s::<2>, s::<3>, s::<4>, s::<5>, s::<6>],
                dots: [d::<1>, d::<2>, d::<3>],
                copy,
                transpose,
                widen,
                add_products,
            }
        };
    };
}
pub(super) use kernels;

#[inline(always)]
pub(super) unsafe fn strip<V: Vector, S: Load<V>, const ROWS: usize, const VECTORS: usize>(
    job: &Strip<V::Element, S>,
) {
    let (mut rhs, mut column) = (job.rhs.start, 0);
    // SAFETY: the tiles cover the job's columns and no more.
    unsafe {
        while column + VECTORS * V::LANES <= job.rhs.columns {
            tile::<V, S, ROWS, VECTORS, false>(job, rhs, column);
            rhs = rhs.wrapping_add(job.rhs.panel_stride);
            column += VECTORS * V::LANES;
        }
        match (job.rhs.columns - column).div_ceil(V::LANES) {
            1 => tile::<V, S, ROWS, 1, true>(job, rhs, column),
            2 => tile::<V, S, ROWS, 2, true>(job, rhs, column),
            3 if VECTORS > 2 => tile::<V, S, ROWS, 3, true>(job, rhs, column),
            4 if VECTORS > 2 => tile::<V, S, ROWS, 4, true>(job, rhs, column),
            _ => {}
        }
    }
}

/// One register tile. In the `LAST` of a strip, the last vector may be partly outside it.
#[inline(always)]
unsafe fn tile<V: Vector, S: Load<V>, const ROWS: usize, const VECTORS: usize, const LAST: bool>(
    job: &Strip<V::Element, S>,
    mut rhs: *const S,
    column: usize,
) {
    let per_line = CACHE_LINE / size_of::<V>();
    // SAFETY: every access lies in the job's rows and, by the mask, in its columns.
    unsafe {
        let last_lanes = (job.rhs.columns - column - (VECTORS - 1) * V::LANES).min(V::LANES);
        let mask = V::mask(last_lanes);
        for row in 0..ROWS {
            for vector in (0..VECTORS).step_by(per_line) {
                prefetch(job.out[row].add(column + vector * V::LANES));
            }
        }
        let zero = V::splat(Zero::zero());
        let mut sums = [[zero; VECTORS]; ROWS];
        // It is a macro because a closure would not have the caller's instruction set.
        macro_rules! add_terms {
            ($step:expr) => {
                let mut right = [zero; VECTORS];
                for vector in 0..VECTORS {
                    let from = rhs.add(vector * V::LANES);
                    if (vector * V::LANES * size_of::<S>()).is_multiple_of(CACHE_LINE) {
                        prefetch(from.wrapping_add(job.rhs.ahead));
                    }
                    let masked = LAST && vector == VECTORS - 1;
                    right[vector] =
                        if masked { S::load_first(from, last_lanes, mask) } else { S::load(from) };
                }
                for row in 0..ROWS {
                    let left = V::splat(*job.lhs[row].add($step));
                    for vector in 0..VECTORS {
                        sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                    }
                }
                rhs = rhs.wrapping_add(job.rhs.row_stride);
            };
        }
        // Unrolling leaves more of the core's issue slots to the thread that may share it.
        let unrolled = if LAST { 0 } else { job.rhs.depth / 4 };
        for step in 0..unrolled {
            add_terms!(4 * step);
            add_terms!(4 * step + 1);
            add_terms!(4 * step + 2);
            add_terms!(4 * step + 3);
        }
        for step in 4 * unrolled..job.rhs.depth {
            add_terms!(step);
        }
        let one = V::Element::one();
        let sign = V::splat(if job.update == Update::Subtract { -one } else { one });
        let replace = job.update == Update::Replace;
        for row in 0..ROWS {
            let out = job.out[row].add(column);
            for vector in 0..VECTORS {
                let (to, sum) = (out.add(vector * V::LANES), sums[row][vector]);
                if LAST && vector == VECTORS - 1 {
                    let new =
                        if replace { sum } else { sum.mul_add(sign, V::load_masked(to, mask)) };
                    new.store_masked(to, mask);
                } else {
                    if replace { sum } else { sum.mul_add(sign, V::load(to)) }.store(to);
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dots<V: Vector, S: Load<V>, const ROWS: usize>(
    job: &Dots<V::Element, S>,
) -> Sums<V::Element> {
    let mut totals = [[Zero::zero(); DOT_COLUMNS]; DOT_ROWS];
    let whole = job.depth / V::LANES * V::LANES;
    // SAFETY: whole vectors, then a masked one, cover the depth of each line and no more.
    unsafe {
        let zero = V::splat(Zero::zero());
        let (mut sums, mut left) = ([[zero; DOT_COLUMNS]; ROWS], [zero; ROWS]);
        for at in (0..whole).step_by(V::LANES) {
            for row in 0..ROWS {
                left[row] = V::load(job.lhs[row].add(at));
            }
            for column in 0..DOT_COLUMNS {
                let from = job.rhs[column].add(at);
                if ROWS < DOT_ROWS || size_of::<V>() == CACHE_LINE {
                    prefetch(from.wrapping_add(job.ahead));
                }
                let right = S::load(from);
                for row in 0..ROWS {
                    sums[row][column] = left[row].mul_add(right, sums[row][column]);
                }
            }
        }
        if whole < job.depth {
            let mask = V::mask(job.depth - whole);
            for row in 0..ROWS {
                let left = V::load_masked(job.lhs[row].add(whole), mask);
                for column in 0..DOT_COLUMNS {
                    let right = S::load_first(job.rhs[column].add(whole), job.depth - whole, mask);
                    sums[row][column] = left.mul_add(right, sums[row][column]);
                }
            }
        }
        for row in 0..ROWS {
            for column in 0..DOT_COLUMNS {
                totals[row][column] = sums[row][column].sum();
            }
        }
    }
    totals
}

/// How many lines the packing loops take together. They prefetch as many again.
const LINES_AT_ONCE: usize = 8;

#[inline(always)]
pub(super) unsafe fn copy_to_panels<V: Vector, S: Load<V>, const VECTORS: usize>(
    lines: &[*const S],
    length: usize,
    to: *mut V::Element,
) {
    let panel = VECTORS * V::LANES;
    let whole = length / panel * panel;
    // SAFETY: reads `length` elements of each line, and writes whole vectors within the panels.
    unsafe {
        // Panels lie a large power of two apart, so each is given a run of lines in turn.
        for first in (0..lines.len()).step_by(LINES_AT_ONCE) {
            let group = first..lines.len().min(first + LINES_AT_ONCE);
            for column in (0..whole).step_by(panel) {
                for index in group.clone() {
                    let from = lines[index].add(column);
                    let next = lines[(index + LINES_AT_ONCE).min(lines.len() - 1)].add(column);
                    let to = to.add(column * lines.len() + index * panel);
                    for vector in 0..VECTORS {
                        if (vector * V::LANES * size_of::<S>()).is_multiple_of(CACHE_LINE) {
                            prefetch(next.add(vector * V::LANES));
                        }
                        S::load(from.add(vector * V::LANES)).store(to.add(vector * V::LANES));
                    }
                }
            }
        }
        for column in (whole..length).step_by(V::LANES) {
            let count = (length - column).min(V::LANES);
            let to = to.add(whole * lines.len() + column - whole);
            for (index, line) in lines.iter().enumerate() {
                S::load_first(line.add(column), count, V::mask(count)).store(to.add(index * panel));
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn widen_line<V: Vector, S: Load<V>>(
    line: *const S,
    length: usize,
    to: *mut V::Element,
) {
    let whole = length / V::LANES * V::LANES;
    // SAFETY: reads `length` elements, and writes as many rounded up to whole vectors.
    unsafe {
        for at in (0..whole).step_by(V::LANES) {
            S::load(line.add(at)).store(to.add(at));
        }
        if let count @ 1.. = length - whole {
            S::load_first(line.add(whole), count, V::mask(count)).store(to.add(whole));
        }
    }
}

#[inline(always)]
pub(super) unsafe fn transpose_lines<V: Transpose, S: LoadHalves<V>>(
    lines: &[*const S],
    length: usize,
    to: *mut V::Element,
    stride: usize,
) {
    let step = V::LANES / 2;
    // SAFETY: reads `length` elements of each line, and writes as many rows of `lines.len()`.
    unsafe {
        for (index, group) in lines.chunks(V::LANES).enumerate() {
            let to = to.add(index * V::LANES);
            let mut at = 0;
            if group.len() == V::LANES {
                let next =
                    lines.get((index + 1) * V::LANES..(index + 2) * V::LANES).unwrap_or(group);
                while at + step <= length {
                    // Four steps cross one cache line of each line, and each fetches a quarter.
                    let quarter = at / step % 4 * V::LANES / 4;
                    for line in 0..V::LANES / 4 {
                        prefetch(next[quarter + line].add(at));
                    }
                    V::transpose(group, at, to.add(at * stride), stride);
                    at += step;
                }
            }
            for at in at..length {
                for (offset, line) in group.iter().enumerate() {
                    *to.add(at * stride + offset) = S::load_one(line.add(at));
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn add_elementwise_products<V: Vector>(
    out: *mut V::Element,
    a: *const V::Element,
    b: *const V::Element,
    length: usize,
) {
    let whole = length / V::LANES * V::LANES;
    // SAFETY: stays within `length` elements of each.
    unsafe {
        for at in (0..whole).step_by(V::LANES) {
            V::load(a.add(at)).mul_add(V::load(b.add(at)), V::load(out.add(at))).store(out.add(at));
        }
        for at in whole..length {
            *out.add(at) = num_traits::Float::mul_add(*a.add(at), *b.add(at), *out.add(at));
        }
    }
}
