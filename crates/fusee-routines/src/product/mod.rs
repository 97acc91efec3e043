//! Batched matrix products with strided operands.

#[cfg_attr(target_arch = "aarch64", path = "neon.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86/mod.rs")]
mod arch;
mod call;
mod epilogue;
mod kernels;
mod packing;
mod real;
mod stored;
mod vector;

use std::ops::Range;

pub(crate) use self::arch::{f32_kernels, f64_kernels};
pub use self::call::{Addend, Layout, Narrow, Operands, Product};
pub use self::epilogue::{Activation, Epilogue};
pub(crate) use self::kernels::{Kernels, STRIP_ROWS};
pub(crate) use self::packing::{BLOCK_DEPTH, PackedLeft, PackedRight, even_block};
pub(crate) use self::real::{grid, multiply_real};
use crate::libraries::before_gemm;
use crate::number::Scalar;
use crate::scratch::Scratch;
use crate::workers::{Shared, TASK_CYCLES, Workers, blocks, for_runs, part};

/// Where the elements of a matrix lie. Its extents are kept by whoever uses it.
pub(crate) struct Strided<T> {
    pub(crate) start: *mut T,
    pub(crate) row_stride: usize,
    pub(crate) column_stride: usize,
    /// Whether an operand is read conjugated.
    pub(crate) conjugate: bool,
}

impl<T> Clone for Strided<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Strided<T> {}

// SAFETY: it only computes addresses. Whoever reads or writes them answers for races.
unsafe impl<T> Sync for Strided<T> {}

impl<T> Strided<T> {
    pub(crate) fn new(start: *mut T, row_stride: usize, column_stride: usize) -> Self {
        Self { start, row_stride, column_stride, conjugate: false }
    }

    #[inline]
    pub(crate) fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    /// The matrix whose first element is this one's at `(row, column)`.
    #[inline]
    pub(crate) fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// What a product does to the values already in its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Update {
    Replace,
    Add,
    Subtract,
}

impl Update {
    /// The update for further terms, after `terms` have been applied.
    pub(crate) fn after(self, terms: usize) -> Self {
        if self == Self::Replace && terms > 0 { Self::Add } else { self }
    }

    #[inline]
    unsafe fn apply<T: Scalar>(self, to: *mut T, value: T) {
        // SAFETY: the caller owns `to`.
        unsafe {
            match self {
                Self::Replace => *to = value,
                Self::Add => *to += value,
                Self::Subtract => *to -= value,
            }
        }
    }
}

/// One matrix product, of operands that are stored as `S`.
///
/// Running it is safe if the operands are readable, and the result is writable, has a unit stride,
/// overlaps neither operand, and is used by nothing else.
#[derive(Clone, Copy)]
pub(crate) struct Problem<T, S = T> {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) depth: usize,
    /// How many like it share the threads.
    pub(crate) batch: usize,
    pub(crate) lhs: Strided<S>,
    pub(crate) rhs: Strided<S>,
    pub(crate) out: Strided<T>,
    pub(crate) update: Update,
}

impl<T: Scalar> Problem<T> {
    /// # Safety
    /// See the type.
    pub(crate) unsafe fn run(&self, workers: &dyn Workers) {
        let mut problem = self.with_unit_strides();
        if problem.out.column_stride != 1 {
            problem = problem.transposed();
            assert!(problem.out.column_stride == 1, "a product's result must have a unit stride");
        }
        let Self { rows, columns, depth, out, update, .. } = problem;
        // SAFETY: the caller's promise.
        unsafe {
            if rows * columns * depth > 0 {
                T::multiply(&problem, workers);
            } else if update == Update::Replace {
                (0..rows).for_each(|row| out.at(row, 0).write_bytes(0, columns));
            }
        }
    }
}

impl<T: Scalar, S: Copy> Problem<T, S> {
    /// A rough cost: the arithmetic, and one pass over each array.
    fn cycles(&self) -> usize {
        let Self { rows, columns, depth, .. } = *self;
        let terms = rows * columns * depth * if T::COMPLEX { 2 } else { 1 };
        100 + (terms / 16 + (rows * columns + (rows + columns) * depth) / 4) * size_of::<T>() / 4
    }

    fn transposed(&self) -> Self {
        let (lhs, rhs, out) = (self.rhs.transposed(), self.lhs.transposed(), self.out.transposed());
        Self { rows: self.columns, columns: self.rows, lhs, rhs, out, ..*self }
    }

    /// The stride along an axis of one element is arbitrary, so it becomes the one that kernels like.
    fn with_unit_strides(&self) -> Self {
        let mut problem = *self;
        if self.columns == 1 {
            (problem.rhs.column_stride, problem.out.column_stride) = (1, 1);
        }
        if self.depth == 1 {
            problem.lhs.column_stride = 1;
        }
        problem
    }

    fn tile(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            lhs: self.lhs.from(rows.start, 0),
            rhs: self.rhs.from(0, columns.start),
            out: self.out.from(rows.start, columns.start),
            rows: rows.len(),
            columns: columns.len(),
            ..*self
        }
    }
}

/// Into how many parts, at most `most`, to cut a sum whose result has too few `tiles` to occupy a
/// large machine. The real number of threads plays no part, because the cut changes the rounding.
pub(crate) fn useful_parts(tiles: usize, most: usize, cycles: usize) -> usize {
    const THREADS: usize = 16;
    let parts = THREADS.div_ceil(tiles.max(1)).min(most).min(cycles / (tiles.max(1) * TASK_CYCLES));
    1 << parts.max(1).ilog2()
}

/// Cuts the depth into `parts`, calls `run` on each of the `tiles` of each, and adds them in order.
unsafe fn split_depth<T: Scalar, S: Copy>(
    problem: &Problem<T, S>,
    parts: usize,
    tiles: usize,
    workers: &dyn Workers,
    run: &(dyn Fn(&Problem<T, S>, usize) + Sync),
) {
    if parts == 1 {
        return workers.run(tiles, &|tile| run(problem, tile));
    }
    let Problem { rows, columns, depth, lhs, rhs, out, update, .. } = *problem;
    let mut partials = Scratch::<T>::new(parts * rows * columns);
    let partial = Strided::new(partials.as_mut_ptr(), columns, 1);
    workers.run(parts * tiles, &|task| {
        let range = part(depth, 8, parts, task / tiles);
        let (lhs, rhs) = (lhs.from(0, range.start), rhs.from(range.start, 0));
        let out = partial.from(task / tiles * rows, 0);
        let update = Update::Replace;
        run(&Problem { depth: range.len(), lhs, rhs, out, update, ..*problem }, task % tiles);
    });
    let total = add_partials(&mut partials, parts, workers);
    for (row, total) in total.chunks_exact(columns).enumerate() {
        for (column, &total) in total.iter().enumerate() {
            // SAFETY: within the caller's result.
            unsafe { update.apply(out.at(row, column), total) };
        }
    }
}

/// Adds the `parts` equal parts of `partials`, in order, into the first, and returns that.
pub(crate) fn add_partials<'a, T: Scalar>(
    partials: &'a mut [T],
    parts: usize,
    workers: &dyn Workers,
) -> &'a [T] {
    let length = partials.len() / parts;
    let (total, rest) = partials.split_at_mut(length);
    let shared = Shared::new(total);
    for_runs(workers, length, parts / 2, &|run| {
        // SAFETY: runs are disjoint.
        let total = unsafe { shared.slice(run.start, run.len()) };
        for partial in rest.chunks_exact(length) {
            total.iter_mut().zip(&partial[run.clone()]).for_each(|(total, &more)| *total += more);
        }
    });
    total
}

/// Multiplies through `gemm`. Its rounding may follow the shape that it is given, so tiles are fixed.
///
/// # Safety
/// See [`Problem`].
pub(crate) unsafe fn multiply_complex<T: Scalar>(problem: &Problem<T>, workers: &dyn Workers) {
    const TILE: usize = 128;
    let row_tiles = problem.rows.div_ceil(TILE);
    let tiles = row_tiles * problem.columns.div_ceil(TILE);
    let parts = useful_parts(problem.batch * tiles, problem.depth / 512, problem.cycles());
    let run = |problem: &Problem<T>, tile: usize| {
        let range = |extent, index| blocks(0..extent, TILE).nth(index).unwrap_or_default();
        let tile = problem
            .tile(range(problem.rows, tile % row_tiles), range(problem.columns, tile / row_tiles));
        let Problem { rows, columns, depth, lhs, rhs, out, update, .. } = tile;
        let sign = if update == Update::Subtract { -T::one() } else { T::one() };
        before_gemm::<T>(rows, columns, depth);
        // SAFETY: a tile is part of the caller's problem, and no two share any of the result.
        unsafe {
            gemm::gemm(
                rows,
                columns,
                depth,
                out.start,
                out.column_stride as isize,
                out.row_stride as isize,
                update != Update::Replace,
                lhs.start,
                lhs.column_stride as isize,
                lhs.row_stride as isize,
                rhs.start,
                rhs.column_stride as isize,
                rhs.row_stride as isize,
                T::one(),
                sign,
                false,
                lhs.conjugate,
                rhs.conjugate,
                gemm::Parallelism::None,
            );
        }
    };
    // SAFETY: the caller's promise.
    unsafe { split_depth(problem, parts, tiles, workers, &run) }
}
