//! The Schur decomposition and the eigenvectors of general matrices.

use std::ops::Range;

use num_complex::Complex;
use num_traits::{Float, One, Zero};

use super::Failure;
use super::matrix::{Matrix, Owned, View};
use super::reductions::{basis, hessenberg};
use super::schur::{eigenvalue, iterate, rotate};
use super::spectral::scale_to_unit;
use super::vectors::{divide, first_greatest, norm, safe_minimum, subtract_multiple};
use crate::number::{Real, Scalar};
use crate::product::Update;
use crate::scratch::Scratch;
use crate::workers::Workers;

/// `scale * a = P D z t z* D^-1 P^T`, for a permutation `P` and a diagonal `D`.
struct Decomposition<T: Scalar> {
    t: Owned<T>,
    z: Owned<T>,
    scale: T::Real,
    /// For each row of `z`, the row of `a` that it stands for.
    places: Vec<usize>,
    /// The diagonal of `D`.
    weights: Vec<T::Real>,
}

impl<T: Scalar> Decomposition<T> {
    /// `D` is the identity unless `balanced`, and `z` has no rows unless `with_vectors`.
    fn of(
        a: View<'_, T>,
        balanced: bool,
        with_vectors: bool,
        workers: &dyn Workers,
    ) -> Result<Self, Failure> {
        let order = a.rows();
        let mut t = Owned::copy_of(a);
        let scale = scale_to_unit(&mut t)?;
        let h = t.matrix();

        let (mut places, mut weights) =
            ((0..order).collect::<Vec<_>>(), vec![T::Real::one(); order]);
        let coupled = isolate(h, &mut places);
        if balanced {
            balance(h, coupled, &mut weights);
        }
        let mut tau = Scratch::new(order - 1);
        hessenberg(h, &mut tau);
        let mut z = if with_vectors { basis(h, &tau, workers) } else { Owned::new(0, order) };
        h.fill(|row, column| if row > column + 1 { T::zero() } else { h.get(row, column) });
        iterate(h, z.matrix())?;
        Ok(Self { t, z, scale, places, weights })
    }

    fn write_eigenvalues(&mut self, values: &mut [Complex<T::Real>]) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = eigenvalue(self.t.matrix(), index).unscale(self.scale);
        }
    }
}

/// Permutes rows and columns alike, to expose the eigenvalues that can be read off the diagonal.
/// Gives the rows that remain coupled.
fn isolate<T: Scalar>(a: Matrix<'_, T>, places: &mut [usize]) -> Range<usize> {
    let mut coupled = 0..a.rows();
    let find_alone = |a: Matrix<'_, T>, coupled: &Range<usize>| {
        let alone = |&row: &usize| {
            coupled.clone().all(|column| column == row || a.get(row, column).is_zero())
        };
        coupled.clone().rev().find(alone)
    };
    let mut exchange = |first: usize, second: usize| {
        a.swap_rows(first, second);
        a.transposed().swap_rows(first, second);
        places.swap(first, second);
    };
    while let Some(row) = find_alone(a, &coupled) {
        coupled.end -= 1;
        exchange(row, coupled.end);
    }
    while let Some(column) = find_alone(a.transposed(), &coupled) {
        exchange(column, coupled.start);
        coupled.start += 1;
    }
    coupled
}

/// Scales rows and columns by powers of two until each row is about as long as its column, which
/// shrinks the norm, and with it the rounding errors.
fn balance<T: Scalar>(a: Matrix<'_, T>, coupled: Range<usize>, weights: &mut [T::Real]) {
    let (two, limit) = (T::Real::of(2.0), safe_minimum::<T::Real>().sqrt());
    let length = |a: Matrix<'_, T>, row| {
        coupled.clone().fold(T::Real::zero(), |sum, column| sum.hypot(a.get(row, column).size()))
    };
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for index in coupled.clone() {
            let (row, column) = (length(a, index), length(a.transposed(), index));
            let factor = two.powf(((row / column).log2() / two).round());
            let weight = weights[index] * factor;
            let helps = column * factor + row / factor < T::Real::of(0.95) * (row + column);
            if helps && weight > limit && weight < limit.recip() {
                (weights[index], changed) = (weight, true);
                for other in (0..a.rows()).filter(|&other| other != index) {
                    a.set(index, other, a.get(index, other).times(factor.recip()));
                    a.set(other, index, a.get(other, index).times(factor));
                }
            }
        }
    }
}

/// Writes the Schur form, the Schur vectors and the eigenvalues.
pub(super) fn schur<T: Scalar>(
    a: View<'_, T>,
    [form, vectors]: [Matrix<'_, T>; 2],
    values: &mut [Complex<T::Real>],
    workers: &dyn Workers,
) -> Result<(), Failure> {
    let mut parts = Decomposition::of(a, false, true, workers)?;
    parts.write_eigenvalues(values);
    let (t, z) = (parts.t.matrix(), parts.z.matrix());
    form.fill(|row, column| t.get(row, column).times(parts.scale.recip()));
    for (row, &place) in parts.places.iter().enumerate() {
        vectors.block(place..=place, ..).copy_from(z.block(row..=row, ..).view());
    }
    Ok(())
}

/// Writes the eigenvalues, and those of the left and right eigenvectors that are given room.
pub(super) fn eig<T: Scalar>(
    a: View<'_, T>,
    values: &mut [Complex<T::Real>],
    [left, right]: [Option<Matrix<'_, Complex<T::Real>>>; 2],
    workers: &dyn Workers,
) -> Result<(), Failure>
where
    Complex<T::Real>: Scalar<Real = T::Real>,
{
    let (order, with_vectors) = (a.rows(), left.is_some() || right.is_some());
    let mut parts = Decomposition::of(a, true, with_vectors, workers)?;
    parts.write_eigenvalues(values);
    if !with_vectors {
        return Ok(());
    }

    // In complex numbers, one turn makes each 2 by 2 block triangular.
    let mut rooms = [(); 4].map(|()| Owned::<Complex<T::Real>>::new(order, order));
    let [t, z, solutions, vectors] = rooms.each_mut().map(Owned::matrix);
    let form = parts.t.matrix();
    for (to, from) in [(t, form), (z, parts.z.matrix())] {
        to.fill(|row, column| Complex::new(from.get(row, column).re(), from.get(row, column).im()));
    }
    let starts_pair = |index: usize| index + 1 < order && !form.get(index + 1, index).is_zero();
    for at in (0..order).filter(|&at| starts_pair(at)) {
        let (x, y) = (Complex::new(Zero::zero(), eigenvalue(form, at).im), t.get(at + 1, at));
        let length = x.im.hypot(y.re);
        rotate(t, z, at, x.unscale(length), y.unscale(length));
    }

    for (out, is_left) in [(right, false), (left, true)] {
        let Some(out) = out else { continue };
        if is_left {
            // Left vectors are the right ones of the adjoint, which is upper when reversed.
            t.copy_reversed(Owned::copy_of(t.view()).matrix().adjoint());
        }
        triangular_eigenvectors(t, solutions);
        if is_left {
            solutions.copy_reversed(Owned::copy_of(solutions.view()).matrix().view());
        }
        vectors.multiply(Update::Replace, z.view(), solutions.view(), workers);
        for (index, value) in values.iter().enumerate() {
            let vector = vectors.column(index);
            for (x, &weight) in vector.iter().zip(&parts.weights) {
                x.set(x.get().scale(if is_left { weight.recip() } else { weight }));
            }
            normalise(vector, !T::COMPLEX && value.im.is_zero());
            let mirrored = index > 0 && starts_pair(index - 1);
            for (row, &place) in parts.places.iter().enumerate() {
                out.set(
                    place,
                    index,
                    if mirrored { vectors.get(row, index - 1).conj() } else { vector[row].get() },
                );
            }
        }
    }
    Ok(())
}

/// Makes the columns of `x` right eigenvectors of upper triangular `t`, by back substitution.
fn triangular_eigenvectors<T: Scalar>(t: Matrix<'_, T>, x: Matrix<'_, T>) {
    let large = T::Real::epsilon().recip();
    x.set_identity();
    for index in 0..t.rows() {
        let (value, x) = (t.get(index, index), &x.column(index)[..=index]);
        // Equal eigenvalues are parted by a rounding error.
        let least = (T::Real::epsilon() * value.size()).max(safe_minimum::<T::Real>().sqrt());
        subtract_multiple(&x[..index], T::one(), t.column(index));
        for row in (0..index).rev() {
            let gap = t.get(row, row) - value;
            x[row].set(x[row].get().over(if gap.size() < least { T::real(least) } else { gap }));
            if x[row].get().size() > large {
                divide(x, T::real(x[row].get().size()));
            }
            subtract_multiple(&x[..row], x[row].get(), t.column(row));
        }
    }
}

/// Gives a vector length 1, and makes its largest element real.
fn normalise<T: Scalar>(vector: &[std::cell::Cell<T>], is_real: bool) {
    divide(vector, T::real(norm(vector)));
    let largest = &vector[first_greatest(vector.iter().map(|x| x.get().modulus_squared()))];
    if !largest.get().im().is_zero() {
        let phase = largest.get().times(largest.get().modulus().recip());
        divide(vector, if phase.re() < Zero::zero() { -phase } else { phase });
    }
    largest.set(T::real(largest.get().re()));
    if is_real {
        vector.iter().for_each(|x| x.set(T::real(x.get().re())));
    }
}
