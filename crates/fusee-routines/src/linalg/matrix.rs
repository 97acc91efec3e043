//! Views of matrices that may overlap, as blocked factorisations need.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::number::Scalar;
use crate::product::{Problem, Strided, Update};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks, for_runs};

/// A rectangle of elements. Like a [`Cell`], it can be copied and written through, on one thread.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T, const WRITABLE: bool = true> {
    at: Strided<T>,
    rows: usize,
    columns: usize,
    borrow: PhantomData<&'a Cell<T>>,
}

/// A matrix that can only be read, and so may be read conjugated.
pub(super) type View<'a, T> = Matrix<'a, T, false>;

fn within(range: impl RangeBounds<usize>, extent: usize) -> Range<usize> {
    let start = if let Bound::Included(&start) = range.start_bound() { start } else { 0 };
    let end = match range.end_bound() {
        Bound::Included(&last) => last + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => extent,
    };
    assert!(start <= end && end <= extent);
    start..end
}

impl<'a, T: Scalar, const WRITABLE: bool> Matrix<'a, T, WRITABLE> {
    pub(super) fn rows(self) -> usize {
        self.rows
    }

    pub(super) fn columns(self) -> usize {
        self.columns
    }

    #[inline]
    pub(super) fn get(self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: in bounds.
        let value = unsafe { *self.at.at(row, column) };
        if !WRITABLE && T::COMPLEX && self.at.conjugate { value.conjugate() } else { value }
    }

    #[inline]
    pub(super) fn block(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Self {
        let (rows, columns) = (within(rows, self.rows), within(columns, self.columns));
        Self {
            at: self.at.from(rows.start, columns.start),
            rows: rows.len(),
            columns: columns.len(),
            ..self
        }
    }

    pub(super) fn transposed(self) -> Self {
        Self { at: self.at.transposed(), rows: self.columns, columns: self.rows, ..self }
    }

    #[inline]
    pub(super) fn transposed_if(self, transposed: bool) -> Self {
        if transposed { self.transposed() } else { self }
    }

    pub(super) fn view(self) -> View<'a, T> {
        View { at: self.at, rows: self.rows, columns: self.columns, borrow: PhantomData }
    }

    pub(super) fn conjugated(self) -> View<'a, T> {
        View { at: Strided { conjugate: !self.at.conjugate, ..self.at }, ..self.view() }
    }

    pub(super) fn adjoint(self) -> View<'a, T> {
        self.transposed().conjugated()
    }
}

impl<'a, T: Scalar> View<'a, T> {
    /// Row-major `values`.
    pub(super) fn of(values: &'a [T], rows: usize, columns: usize) -> Self {
        let at = Strided::new(values[..rows * columns].as_ptr().cast_mut(), columns, 1);
        Self { at, rows, columns, borrow: PhantomData }
    }
}

impl<'a, T: Scalar> Matrix<'a, T> {
    /// Row-major `values`.
    pub(super) fn new(values: &'a mut [T], rows: usize, columns: usize) -> Self {
        let at = Strided::new(values[..rows * columns].as_mut_ptr(), columns, 1);
        Self { at, rows, columns, borrow: PhantomData }
    }

    #[inline]
    pub(super) fn set(self, row: usize, column: usize, value: T) {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: in bounds, and only cells and other views on this thread share the element.
        unsafe { *self.at.at(row, column) = value }
    }

    /// A column, which must be contiguous.
    #[inline]
    pub(super) fn column(self, column: usize) -> &'a [Cell<T>] {
        assert!(column < self.columns && (self.at.row_stride == 1 || self.rows <= 1));
        // SAFETY: in bounds, and cells may share their elements with views on this thread.
        unsafe { std::slice::from_raw_parts(self.at.at(0, column).cast(), self.rows) }
    }

    /// Sets each element to `value(row, column)`, by tiles, so that transposing stays in cache.
    #[inline]
    pub(super) fn fill(self, value: impl Fn(usize, usize) -> T) {
        const TILE: usize = 16;
        for rows in blocks(0..self.rows, TILE) {
            for columns in blocks(0..self.columns, TILE) {
                for row in rows.clone() {
                    columns.clone().for_each(|column| self.set(row, column, value(row, column)));
                }
            }
        }
    }

    pub(super) fn copy_from(self, source: View<'_, T>) {
        self.fill(|row, column| source.get(row, column));
    }

    /// Copies `source` with the order of both its rows and its columns reversed.
    pub(super) fn copy_reversed(self, source: View<'_, T>) {
        self.fill(|row, column| source.get(self.rows - 1 - row, self.columns - 1 - column));
    }

    pub(super) fn set_identity(self) {
        self.fill(|row, column| if row == column { T::one() } else { T::zero() });
    }

    pub(super) fn swap_rows(self, first: usize, second: usize) {
        for column in 0..if first == second { 0 } else { self.columns } {
            let value = self.get(first, column);
            self.set(first, column, self.get(second, column));
            self.set(second, column, value);
        }
    }

    /// Replaces this matrix by `lhs * rhs`, or adds or subtracts that. It must overlap neither.
    pub(super) fn multiply(
        self,
        update: Update,
        lhs: View<'_, T>,
        rhs: View<'_, T>,
        workers: &dyn Workers,
    ) {
        let Self { rows, columns, at: out, .. } = self;
        assert!((lhs.rows, lhs.columns, rhs.columns) == (rows, rhs.rows, columns));
        assert!(self.is_apart_from(lhs) && self.is_apart_from(rhs));
        let problem = Problem {
            rows,
            columns,
            depth: lhs.columns,
            batch: 1,
            lhs: lhs.at,
            rhs: rhs.at,
            out,
            update,
        };
        // SAFETY: the shapes agree, the result is apart, and this thread waits for the product.
        unsafe { problem.run(workers) }
    }

    fn is_apart_from(self, other: View<'_, T>) -> bool {
        if self.rows * self.columns == 0 || other.rows * other.columns == 0 {
            return true;
        }
        // Describes a view by its first and last element, and the length and step of its lines.
        let extent = |view: View<'_, T>| {
            let [first, last] = [view.at.start, view.at.at(view.rows - 1, view.columns - 1)];
            let line = if view.at.column_stride == 1 { view.columns } else { view.rows };
            let step = view.at.row_stride.max(view.at.column_stride);
            (first.addr() / size_of::<T>(), last.addr() / size_of::<T>(), line, step)
        };
        let ((first, last, line, step), (other_first, other_last, other_line, other_step)) =
            (extent(self.view()), extent(other));
        let gap = (other_first % step + step - first % step) % step;
        last < other_first
            || other_last < first
            || (step == other_step && gap >= line && gap + other_line <= step)
    }

    /// Calls `body` on disjoint blocks of whole `unit`s of columns. A column takes about `cycles`.
    pub(super) fn for_column_blocks(
        self,
        unit: usize,
        cycles: usize,
        workers: &dyn Workers,
        body: &(dyn Fn(Matrix<'_, T>) + Sync),
    ) {
        let Self { at, rows, columns, .. } = self;
        for_runs(workers, columns.div_ceil(unit), unit * cycles, &move |run| {
            let whole = Matrix { at: { at }, rows, columns, borrow: PhantomData };
            body(whole.block(.., run.start * unit..columns.min(run.end * unit)));
        });
    }
}

/// Matrices of one shape and layout, of which the same element is read or written together.
pub(super) struct Stack<'a, T, const N: usize, const WRITABLE: bool> {
    first: Matrix<'a, T, WRITABLE>,
    starts: [*mut T; N],
}

impl<'a, T: Scalar, const N: usize, const WRITABLE: bool> Stack<'a, T, N, WRITABLE> {
    /// The matrices `member(0..count)`. The last is repeated to make up `N`.
    #[inline(always)]
    pub(super) fn new(count: usize, member: impl Fn(usize) -> Matrix<'a, T, WRITABLE>) -> Self {
        let first = member(0);
        let form = |matrix: Matrix<'a, T, WRITABLE>| {
            (matrix.rows, matrix.columns, matrix.at.row_stride, matrix.at.column_stride)
        };
        let starts = std::array::from_fn(|index| {
            let matrix = member(index.min(count - 1));
            assert!(form(matrix) == form(first));
            matrix.at.start
        });
        Self { first, starts }
    }

    pub(super) fn rows(&self) -> usize {
        self.first.rows
    }

    #[inline(always)]
    fn offset(&self, row: usize, column: usize) -> usize {
        assert!(row < self.first.rows && column < self.first.columns);
        row * self.first.at.row_stride + column * self.first.at.column_stride
    }

    #[inline(always)]
    pub(super) fn get(&self, row: usize, column: usize) -> [T; N] {
        let offset = self.offset(row, column);
        let mut values = [T::zero(); N];
        for (value, start) in values.iter_mut().zip(&self.starts) {
            // SAFETY: in bounds of the first matrix, and so of each.
            *value = unsafe { *start.add(offset) };
        }
        if T::COMPLEX && self.first.at.conjugate { values.map(T::conjugate) } else { values }
    }
}

impl<T: Scalar, const N: usize> Stack<'_, T, N, true> {
    #[inline(always)]
    pub(super) fn set(&self, row: usize, column: usize, values: [T; N]) {
        let offset = self.offset(row, column);
        for (start, value) in self.starts.iter().zip(values) {
            // SAFETY: in bounds, and only cells and other views on this thread share the element.
            unsafe { *start.add(offset) = value };
        }
    }
}

/// A column-major working matrix, at first with arbitrary contents.
pub(super) struct Owned<T> {
    values: Scratch<T>,
    rows: usize,
    columns: usize,
}

impl<T: Scalar> Owned<T> {
    pub(super) fn new(rows: usize, columns: usize) -> Self {
        Self { values: Scratch::new(rows * columns), rows, columns }
    }

    pub(super) fn copy_of(source: View<'_, T>) -> Self {
        let mut copy = Self::new(source.rows, source.columns);
        copy.matrix().copy_from(source);
        copy
    }

    pub(super) fn values(&mut self) -> &mut [T] {
        &mut self.values
    }

    pub(super) fn matrix(&mut self) -> Matrix<'_, T> {
        Matrix::new(&mut self.values, self.columns, self.rows).transposed()
    }
}
