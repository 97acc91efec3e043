//! Reductions to Hessenberg and tridiagonal form by reflectors. Matrices are column-major.

use std::cell::Cell;

use super::householder::{product, reflect, reflector};
use super::matrix::{Matrix, Owned, View};
use super::vectors::{cells, dot, subtract_multiple};
use crate::number::{Real, Scalar, vectorised};
use crate::scratch::Scratch;
use crate::workers::Workers;

/// Replaces `a` by its upper Hessenberg form and, below that, the reflectors.
pub(super) fn hessenberg<T: Scalar>(a: Matrix<'_, T>, tau: &mut [T]) {
    let mut image = Scratch::<T>::new(a.rows());
    for (step, tau) in tau.iter_mut().enumerate() {
        let (v, right) = (&a.column(step)[step + 1..], a.block(.., step + 1..));
        *tau = reflector(v);
        if tau.is_zero() {
            continue;
        }
        let beta = v[0].replace(T::one());
        image.fill(T::zero());
        let image = cells(&mut image);
        for (column, v) in v.iter().enumerate() {
            subtract_multiple(image, -v.get(), right.column(column));
        }
        for column in 0..v.len() {
            subtract_multiple(right.column(column), *tau * v[column].get().conjugate(), image);
            reflect(v, tau.conjugate(), right.block(step + 1.., column..=column));
        }
        v[0].set(beta);
    }
}

/// The unitary matrix of the reduction to Hessenberg form.
pub(super) fn basis<T: Scalar>(
    packed: Matrix<'_, T>,
    tau: &[T],
    workers: &dyn Workers,
) -> Owned<T> {
    let mut basis = Owned::new(packed.rows(), packed.rows());
    basis.matrix().set_identity();
    let mut rest = product(packed.block(1.., ..), tau, tau.len(), workers);
    basis.matrix().block(1.., 1..).copy_from(rest.matrix().view());
    basis
}

/// Reduces the Hermitian matrix that has the `lower` or upper triangle of `a`.
pub(super) fn tridiagonal<T: Scalar>(
    a: View<'_, T>,
    lower: bool,
    packed: Matrix<'_, T>,
    [diagonal, beside]: [&mut [T::Real]; 2],
    tau: &mut [T],
) {
    // The upper triangle is reduced from its far corner, which is the lower one's way reversed.
    let copy = |to: Matrix<'_, T>, from: View<'_, T>| {
        if lower { to.copy_from(from) } else { to.copy_reversed(from) }
    };
    let mut room = Owned::new(a.rows(), a.rows());
    copy(room.matrix(), a);
    reduce_lower(room.matrix(), tau);
    copy(packed, room.matrix().view());
    if !lower {
        tau.reverse();
    }
    let band = packed.transposed_if(!lower);
    diagonal.iter_mut().enumerate().for_each(|(index, value)| *value = band.get(index, index).re());
    beside
        .iter_mut()
        .enumerate()
        .for_each(|(index, value)| *value = band.get(index + 1, index).re());
}

/// Replaces the lower triangle of Hermitian `a` by its real tridiagonal form and the reflectors.
///
/// With `w = tau A v - (tau / 2) (tau A v)* v v`, a reflector turns `A` into `A - v w* - w v*`. That
/// update is put off until the next reflector's `A v`, so that each step is one pass over the matrix.
pub(super) fn reduce_lower<T: Scalar>(a: Matrix<'_, T>, tau: &mut [T]) {
    let order = a.rows();
    let mut room = Owned::new(order, 4);
    let vectors = room.matrix();
    vectors.fill(|_, _| T::zero());
    let [mut old_v, mut old_w, mut v, mut w] = std::array::from_fn(|index| vectors.column(index));
    let update_diagonal = |index: usize, v: &[Cell<T>], w: &[Cell<T>]| {
        let change = (v[index].get() * w[index].get().conjugate()).re();
        a.set(index, index, T::real(a.get(index, index).re() - change - change));
    };
    for (step, tau) in tau.iter_mut().enumerate() {
        let (next, column) = (step + 1, &a.column(step)[step + 1..]);
        update_diagonal(step, old_v, old_w);
        subtract_multiple(column, old_w[step].get().conjugate(), &old_v[next..]);
        subtract_multiple(column, old_v[step].get().conjugate(), &old_w[next..]);
        *tau = reflector(column);
        for (index, value) in (next..).zip(column) {
            v[index].set(if index == next { T::one() } else { value.get() });
            w[index].set(T::zero());
        }
        vectorised(
            order - next,
            #[inline(always)]
            || {
                for index in next..order {
                    update_diagonal(index, old_v, old_w);
                    let factors = [
                        old_w[index].get().conjugate(),
                        old_v[index].get().conjugate(),
                        v[index].get(),
                    ];
                    let below = update_and_multiply(
                        [a.column(index), old_v, old_w, v, w].map(|x| &x[index + 1..]),
                        factors,
                    );
                    w[index].set(w[index].get() + a.get(index, index) * v[index].get() + below);
                }
            },
        );
        w[next..].iter().for_each(|w| w.set(*tau * w.get()));
        let correction = (*tau * dot(&w[next..], &v[next..])).times(T::Real::of(0.5));
        subtract_multiple(&w[next..], correction, &v[next..]);
        [old_v, old_w, v, w] = [v, w, old_v, old_w];
    }
    update_diagonal(order - 1, old_v, old_w);
}

/// Subtracts the first two `factors` times `old_v` and `old_w` from `column`, adds the third times
/// the new column to `w`, and gives the new column's inner product with `v`.
#[inline(always)]
fn update_and_multiply<T: Scalar>(lines: [&[Cell<T>]; 5], factors: [T; 3]) -> T {
    const LANES: usize = 8;
    #[inline(always)]
    fn piece<T: Scalar, const N: usize>(
        lines: [&[Cell<T>]; 5],
        at: usize,
        factors: [T; 3],
        sums: &mut [T; N],
    ) {
        // Reading all before writing any lets the compiler use vectors, though cells may overlap.
        let read = |line: usize| -> [T; N] {
            let cells = &lines[line][at..at + N];
            std::array::from_fn(|lane| cells[lane].get())
        };
        let (mut column, old_v, old_w, v, mut w) = (read(0), read(1), read(2), read(3), read(4));
        for lane in 0..N {
            column[lane] -= factors[0] * old_v[lane] + factors[1] * old_w[lane];
            w[lane] += factors[2] * column[lane];
            sums[lane] += column[lane].conjugate() * v[lane];
        }
        for (line, values) in [(lines[0], column), (lines[4], w)] {
            line[at..at + N].iter().zip(values).for_each(|(cell, value)| cell.set(value));
        }
    }
    let (length, mut sums, mut rest) = (lines[0].len(), [T::zero(); LANES], [T::zero()]);
    for at in (0..length / LANES).map(|index| index * LANES) {
        piece(lines, at, factors, &mut sums);
    }
    for at in length / LANES * LANES..length {
        piece(lines, at, factors, &mut rest);
    }
    sums.into_iter().fold(rest[0], |total, sum| total + sum)
}
