//! Operations on contiguous columns.

use std::cell::Cell;

use num_traits::{Float, One, Zero};

use crate::number::{Real, Scalar, vectorised};

const LANES: usize = 16;

/// `y -= factor * x`.
#[inline]
pub(super) fn subtract_multiple<T: Scalar>(y: &[Cell<T>], factor: T, x: &[Cell<T>]) {
    vectorised(
        y.len(),
        #[inline(always)]
        || y.iter().zip(x).for_each(|(y, x)| y.set(y.get() - factor * x.get())),
    );
}

/// The inner product, with `x` conjugated.
#[inline]
pub(super) fn dot<T: Scalar>(x: &[Cell<T>], y: &[Cell<T>]) -> T {
    let term = |x: &Cell<T>, y: &Cell<T>| x.get().conjugate() * y.get();
    let ((x_chunks, x_rest), (y_chunks, y_rest)) =
        (x.as_chunks::<LANES>(), y[..x.len()].as_chunks::<LANES>());
    let rest = x_rest.iter().zip(y_rest).fold(T::zero(), |sum, (x, y)| sum + term(x, y));
    if x_chunks.is_empty() {
        return rest;
    }
    let sums = vectorised(
        x.len(),
        #[inline(always)]
        || {
            let mut sums = [T::zero(); LANES];
            for (x, y) in x_chunks.iter().zip(y_chunks) {
                (0..LANES).for_each(|lane| sums[lane] += term(&x[lane], &y[lane]));
            }
            sums
        },
    );
    sums.into_iter().fold(rest, |total, sum| total + sum)
}

/// The Euclidean norm, with no overflow or underflow on the way.
pub(super) fn norm<T: Scalar>(x: &[Cell<T>]) -> T::Real {
    let squares = dot(x, x).re();
    if squares.is_nan() || (squares.is_finite() && squares > safe_minimum()) {
        return squares.sqrt();
    }
    let largest = x
        .iter()
        .fold(T::Real::zero(), |most, x| most.max(x.get().re().abs()).max(x.get().im().abs()));
    if largest.is_zero() || largest.is_infinite() {
        return largest;
    }
    let scaled = |x: &Cell<T>| T::from_parts(x.get().re() / largest, x.get().im() / largest);
    x.iter().fold(T::Real::zero(), |sum, x| sum + scaled(x).modulus_squared()).sqrt() * largest
}

/// `x /= divisor`, by one reciprocal unless that would overflow.
pub(super) fn divide<T: Scalar>(x: &[Cell<T>], divisor: T) {
    if divisor.size() >= T::Real::min_positive_value() {
        let reciprocal = T::real(T::Real::one()).over(divisor);
        x.iter().for_each(|x| x.set(x.get() * reciprocal));
    } else {
        x.iter().for_each(|x| x.set(x.get().over(divisor)));
    }
}

/// The position of the first of the greatest `sizes`. Later NaNs are passed over.
pub(super) fn first_greatest<R: Real>(sizes: impl Iterator<Item = R>) -> usize {
    sizes
        .enumerate()
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
        .map_or(0, |best| best.0)
}

/// The size below which a number's rounding error is itself subnormal.
pub(super) fn safe_minimum<R: Real>() -> R {
    R::min_positive_value() / R::epsilon()
}

pub(super) fn cells<T>(values: &mut [T]) -> &[Cell<T>] {
    Cell::from_mut(values).as_slice_of_cells()
}
