//! Triangular solves and the Cholesky factorisation, by halving until the blocks are small.

use super::matrix::{Matrix, Stack, View};
use super::small::{LANES, ORDER, Triangles};
use crate::number::{Scalar, vectorised};
use crate::product::Update;
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks};

/// One triangle of a square matrix.
#[derive(Clone, Copy)]
pub(super) struct Triangle<'a, T> {
    pub(super) matrix: View<'a, T>,
    pub(super) lower: bool,
    /// Whether the diagonal is taken as ones.
    pub(super) unit_diagonal: bool,
}

impl<'a, T: Scalar> Triangle<'a, T> {
    pub(super) fn lower(matrix: View<'a, T>) -> Self {
        Self { matrix, lower: true, unit_diagonal: false }
    }
}

/// Where to cut `order > ORDER` in two, so that the first part is made of whole small blocks.
pub(super) fn half(order: usize) -> usize {
    (order / 2).next_multiple_of(ORDER)
}

/// Replaces `x` by the solution of `triangle * solution = x`.
pub(super) fn solve<T: Scalar>(triangle: Triangle<'_, T>, x: Matrix<'_, T>, workers: &dyn Workers) {
    let order = x.rows();
    if order <= ORDER {
        return if x.columns() < LANES / 2 {
            solve_small::<T, 1>(triangle, x, workers)
        } else {
            solve_small::<T, LANES>(triangle, x, workers)
        };
    }
    let (top, bottom) = (0..half(order), half(order)..order);
    let (first, second) = if triangle.lower { (top, bottom) } else { (bottom, top) };
    let between = triangle.matrix.block(second.clone(), first.clone());
    let [(first, x_first), (second, x_second)] = [first, second].map(|part| {
        (
            Triangle { matrix: triangle.matrix.block(part.clone(), part.clone()), ..triangle },
            x.block(part, ..),
        )
    });
    solve(first, x_first, workers);
    x_second.multiply(Update::Subtract, between, x_first.view(), workers);
    solve(second, x_second, workers);
}

fn solve_small<T: Scalar, const N: usize>(
    triangle: Triangle<'_, T>,
    x: Matrix<'_, T>,
    workers: &dyn Workers,
) {
    let triangles = Triangles::<T, N>::load(1, |_| triangle);
    x.for_column_blocks(N, 6 * x.rows(), workers, &|x| {
        let mut room = Scratch::new(N * x.rows());
        vectorised(
            N * x.rows(),
            #[inline(always)]
            || {
                for columns in blocks(0..x.columns(), N) {
                    let column = |lane| x.block(.., columns.start + lane..=columns.start + lane);
                    triangles.solve(&Stack::new(columns.len(), column), 0, &mut room);
                }
            },
        );
    });
}

/// Replaces the lower triangle by the Cholesky factor, and leaves rubbish above it. The error is
/// the order of the first minor that is not positive.
pub(super) fn cholesky<T: Scalar>(a: Matrix<'_, T>, workers: &dyn Workers) -> Result<(), usize> {
    if a.rows() <= ORDER {
        let mut triangle = Triangles::<T, 1>::load(1, |_| Triangle::lower(a.view()));
        let [failure] = triangle.factor();
        triangle.store(&Stack::new(1, |_| a));
        return if failure == 0 { Ok(()) } else { Err(failure) };
    }
    let cut = half(a.rows());
    let (corner, side, rest) =
        (a.block(..cut, ..cut), a.block(cut.., ..cut), a.block(cut.., cut..));
    cholesky(corner, workers)?;
    solve(Triangle::lower(corner.conjugated()), side.transposed(), workers);
    subtract_gram(rest, side.view(), workers);
    cholesky(rest, workers).map_err(|failure| cut + failure)
}

/// Subtracts `x` times its adjoint from at least the lower triangle of `a`.
fn subtract_gram<T: Scalar>(a: Matrix<'_, T>, x: View<'_, T>, workers: &dyn Workers) {
    if a.rows() <= 6 * ORDER {
        return a.multiply(Update::Subtract, x, x.adjoint(), workers);
    }
    let cut = half(a.rows());
    let (top, bottom) = (x.block(..cut, ..), x.block(cut.., ..));
    subtract_gram(a.block(..cut, ..cut), top, workers);
    a.block(cut.., ..cut).multiply(Update::Subtract, bottom, top.adjoint(), workers);
    subtract_gram(a.block(cut.., cut..), bottom, workers);
}
