//! Cholesky factorisations and triangular solves of whole runs of matrices, small ones side by side.

use super::matrix::{Matrix, Stack, View};
use super::small::{BATCHED_ORDER, LANES, Triangles};
use super::triangular::{self, Triangle};
use crate::number::{Scalar, vectorised};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks};

/// Whether the matrices of a batch go side by side. This changes the rounding of those that would
/// otherwise be halved, so it depends on the whole batch, not on a thread's share.
pub(super) fn side_by_side(batch: usize, order: usize) -> bool {
    batch >= LANES / 2 && order <= BATCHED_ORDER
}

/// Factors each matrix of `order` in `a`, reading and writing its `lower` or upper triangle.
pub(super) fn cholesky<T: Scalar>(
    [lower, together]: [bool; 2],
    order: usize,
    a: &[T],
    factors: &mut [T],
    infos: &mut [i32],
    workers: &dyn Workers,
) {
    let size = order * order;
    // The transpose of an upper factor is the lower factor of the transpose.
    let source = |index: usize| View::of(&a[index * size..], order, order).transposed_if(!lower);
    let all = Matrix::new(factors, infos.len() * order, order);
    let factor =
        |index: usize| all.block(index * order..(index + 1) * order, ..).transposed_if(!lower);
    if !together {
        all.copy_from(View::of(a, infos.len() * order, order));
        for (index, info) in infos.iter_mut().enumerate() {
            *info = triangular::cholesky(factor(index), workers).err().unwrap_or(0) as i32;
        }
        return;
    }
    vectorised(
        LANES * order,
        #[inline(always)]
        || {
            for (group, infos) in infos.chunks_mut(LANES).enumerate() {
                let (first, count) = (group * LANES, infos.len());
                let mut triangles = Triangles::<T, LANES>::load(count, |lane| {
                    Triangle::lower(source(first + lane))
                });
                let failures = triangles.factor();
                triangles.store(&Stack::new(count, |lane| factor(first + lane)));
                infos.iter_mut().zip(failures).for_each(|(info, failure)| *info = failure as i32);
            }
        },
    );
}

/// Solves `triangle(i) x = b` for each of the `count` matrices in `b`. With `transposed`, `b` and
/// `x` hold the transposes.
pub(super) fn solve<'a, T: Scalar>(
    [transposed, together]: [bool; 2],
    count: usize,
    triangle: impl Fn(usize) -> Triangle<'a, T>,
    b: &[T],
    x: &mut [T],
    workers: &dyn Workers,
) {
    x.copy_from_slice(b);
    let order = triangle(0).matrix.rows();
    let width = b.len() / (count * order);
    let (rows, columns) = if transposed { (width, order) } else { (order, width) };
    let all = Matrix::new(x, count * rows, columns);
    let x =
        |index: usize| all.block(index * rows..(index + 1) * rows, ..).transposed_if(transposed);
    if !together || width > 2 * LANES {
        return (0..count).for_each(|index| triangular::solve(triangle(index), x(index), workers));
    }
    let mut room = Scratch::new(LANES * order);
    vectorised(
        LANES * order,
        #[inline(always)]
        || {
            for group in blocks(0..count, LANES) {
                let triangles =
                    Triangles::<T, LANES>::load(group.len(), |lane| triangle(group.start + lane));
                let sides = Stack::new(group.len(), |lane| x(group.start + lane));
                for column in 0..width {
                    triangles.solve(&sides, column, &mut room);
                }
            }
        },
    );
}
