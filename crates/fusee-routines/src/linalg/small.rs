//! Cholesky factors and triangular solves of small matrices, several side by side.
//!
//! One small matrix cannot fill a vector register, but the same element of several can. Each lane
//! does the same arithmetic, so a result does not depend on how many lanes were in use.

use std::array;

use num_traits::{Float, Zero};

use super::matrix::Stack;
use super::triangular::Triangle;
use crate::number::Scalar;
use crate::scratch::Scratch;

/// The largest order that is handled here when there are no others to share the work.
pub(super) const ORDER: usize = 16;
/// The largest order that is handled here in a batch.
pub(super) const BATCHED_ORDER: usize = 48;
/// How many matrices or columns go side by side.
pub(super) const LANES: usize = 8;

/// Where row `row` starts in a packed lower triangle.
fn packed(row: usize) -> usize {
    row * (row + 1) / 2
}

/// `start` less the sum of `x[i] * read(y[i])`, in each lane.
#[inline(always)]
fn less_products<T: Scalar, const N: usize>(
    start: [T; N],
    x: &[[T; N]],
    y: &[[T; N]],
    read: impl Fn(T) -> T,
) -> [T; N] {
    x.iter()
        .zip(y)
        .fold(start, |sum, (x, y)| array::from_fn(|lane| sum[lane] - x[lane] * read(y[lane])))
}

/// Lower triangles of one order, packed by rows and interleaved.
pub(super) struct Triangles<T, const N: usize> {
    values: Scratch<T>,
    order: usize,
    /// Whether they were upper triangles, which become lower ones with both indices reversed.
    reversed: bool,
    unit_diagonal: bool,
}

impl<T: Scalar, const N: usize> Triangles<T, N> {
    /// Takes `triangle(0..count)`, which must be all of one form. The last fills the other lanes.
    #[inline(always)]
    pub(super) fn load<'a>(count: usize, triangle: impl Fn(usize) -> Triangle<'a, T>) -> Self {
        let Triangle { lower, unit_diagonal, .. } = triangle(0);
        let matrices = Stack::<T, N, false>::new(count, |lane| triangle(lane).matrix);
        let order = matrices.rows();
        let mut values = Scratch::<T>::new(N * packed(order));
        let lanes = values.as_chunks_mut::<N>().0;
        let index = |index: usize| if lower { index } else { order - 1 - index };
        for row in 0..order {
            for (column, value) in lanes[packed(row)..packed(row + 1)].iter_mut().enumerate() {
                *value = matrices.get(index(row), index(column));
            }
        }
        Self { values, order, reversed: !lower, unit_diagonal }
    }

    /// Replaces each by its Cholesky factor. Gives 0, or the order of the first minor that is not
    /// positive.
    #[inline(always)]
    pub(super) fn factor(&mut self) -> [usize; N] {
        let mut failures = [0; N];
        // By columns, so that neighbouring sums are independent and overlap.
        for column in 0..self.order {
            let (done, below) = self.values.as_chunks_mut::<N>().0.split_at_mut(packed(column + 1));
            let (left, diagonal) = done[packed(column)..].split_at_mut(column);
            let square = less_products(diagonal[0], left, left, T::conjugate).map(T::re);
            for (failure, square) in failures.iter_mut().zip(square) {
                let positive = square > Zero::zero();
                *failure = if *failure == 0 && !positive { column + 1 } else { *failure };
            }
            let root = square.map(Float::sqrt);
            diagonal[0] = root.map(T::real);
            let reciprocal = root.map(Float::recip);
            for row in column + 1..self.order {
                let row = &mut below[packed(row) - packed(column + 1)..];
                let sum = less_products(row[column], &row[..column], left, T::conjugate);
                row[column] = array::from_fn(|lane| sum[lane].times(reciprocal[lane]));
            }
        }
        failures
    }

    #[inline]
    fn row(&self, row: usize) -> &[[T; N]] {
        &self.values.as_chunks().0[packed(row)..packed(row + 1)]
    }

    /// Writes the lower triangles of `to`.
    #[inline(always)]
    pub(super) fn store(&self, to: &Stack<'_, T, N, true>) {
        for row in 0..self.order {
            for (column, &value) in self.row(row).iter().enumerate() {
                to.set(row, column, value);
            }
        }
    }

    /// Replaces one column of each of `sides` by the solution of its lane's system. `room` holds
    /// `N` columns.
    #[inline(always)]
    pub(super) fn solve(&self, sides: &Stack<'_, T, N, true>, column: usize, room: &mut [T]) {
        let x = &mut room.as_chunks_mut::<N>().0[..self.order];
        let index = |index: usize| if self.reversed { self.order - 1 - index } else { index };
        for (row, x) in x.iter_mut().enumerate() {
            *x = sides.get(index(row), column);
        }
        for row in 0..self.order {
            let line = self.row(row);
            let sum = less_products(x[row], &line[..row], x, |x| x);
            x[row] = if self.unit_diagonal {
                sum
            } else {
                array::from_fn(|lane| sum[lane].over(line[row][lane]))
            };
        }
        for (row, &x) in x.iter().enumerate() {
            sides.set(index(row), column, x);
        }
    }
}
