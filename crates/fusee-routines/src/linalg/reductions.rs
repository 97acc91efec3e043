//! Reductions to Hessenberg and tridiagonal form by reflectors. Matrices are column-major.

use super::householder::{product, reflect, reflector};
use super::matrix::{Matrix, Owned, View};
use super::vectors::{cells, dot, subtract_multiple};
use crate::number::{Real, Scalar};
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
fn reduce_lower<T: Scalar>(a: Matrix<'_, T>, tau: &mut [T]) {
    let mut room = Scratch::<T>::new(a.rows());
    (0..a.rows()).for_each(|index| a.set(index, index, T::real(a.get(index, index).re())));
    for (step, tau) in tau.iter_mut().enumerate() {
        let (v, rest) = (&a.column(step)[step + 1..], a.block(step + 1.., step + 1..));
        *tau = reflector(v);
        if tau.is_zero() {
            continue;
        }
        let beta = v[0].replace(T::one());
        room.fill(T::zero());
        // With `w = tau A v - (tau / 2) (tau A v)* v v`, the reflected matrix is `A - v w* - w v*`.
        let w = cells(&mut room[..v.len()]);
        for index in 0..v.len() {
            let column = &rest.column(index)[index..];
            subtract_multiple(&w[index + 1..], -v[index].get(), &column[1..]);
            w[index].set(w[index].get() + dot(column, &v[index..]));
        }
        w.iter().for_each(|w| w.set(*tau * w.get()));
        subtract_multiple(w, (*tau * dot(w, v)).times(T::Real::of(0.5)), v);
        for index in 0..v.len() {
            let column = &rest.column(index)[index..];
            subtract_multiple(column, w[index].get().conjugate(), &v[index..]);
            subtract_multiple(column, v[index].get().conjugate(), &w[index..]);
            column[0].set(T::real(column[0].get().re()));
        }
        v[0].set(beta);
    }
}
