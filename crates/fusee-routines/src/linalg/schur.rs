//! The QR iteration that takes an upper Hessenberg matrix to Schur form. Matrices are column-major.

use std::ops::RangeInclusive;

use num_complex::Complex;
use num_traits::{Float, One, Zero};

use super::Failure;
use super::householder::reflector;
use super::matrix::Matrix;
use super::vectors::{cells, safe_minimum};
use crate::number::{Real, Scalar};

/// After this many sweeps with no progress, a made-up shift breaks the cycle.
const STALL: usize = 10;

/// Makes `h` upper triangular by unitary similarity, and multiplies `z` (which may have no rows)
/// by the same transformations. A real `h` keeps a 2 by 2 block for each complex pair, with equal
/// diagonal elements.
pub(super) fn iterate<T: Scalar>(h: Matrix<'_, T>, z: Matrix<'_, T>) -> Result<(), Failure> {
    let (mut end, mut sweeps) = (h.rows(), 0);
    while end > 1 {
        let last = end - 1;
        let first = (1..end).rev().find(|&row| is_negligible(h, row)).unwrap_or(0);
        if first > 0 {
            h.set(first, first - 1, T::zero());
        }
        if first == last || (first + 1 == last && !T::COMPLEX) {
            if first < last {
                standardise(h, z, first);
            }
            (end, sweeps) = (first, 0);
            continue;
        }
        sweeps += 1;
        if sweeps > 30 * h.rows().max(10) {
            return Err(Failure);
        }
        let shift = shift(h, first, last, sweeps);
        if T::COMPLEX {
            let start =
                [h.get(first, first) - T::from_parts(shift.re, shift.im), h.get(first + 1, first)];
            sweep(h, z, first..=last, start);
        } else {
            sweep(h, z, first..=last, double_shift_start(h.block(first.., first..), shift));
        }
    }
    Ok(())
}

/// The eigenvalue at `index` of a Schur form. Of a pair, the one above the real axis comes first.
pub(super) fn eigenvalue<T: Scalar>(t: Matrix<'_, T>, index: usize) -> Complex<T::Real> {
    let coupling =
        |row: usize| t.get(row, row - 1).size().sqrt() * t.get(row - 1, row).size().sqrt();
    let above = if index + 1 < t.rows() { coupling(index + 1) } else { Zero::zero() };
    let below = if index > 0 { coupling(index) } else { Zero::zero() };
    Complex::new(t.get(index, index).re(), t.get(index, index).im() + above - below)
}

/// Whether the element left of the diagonal in `row` may be taken as zero, by the test of Ahues
/// and Tisseur, which spares small eigenvalues.
fn is_negligible<T: Scalar>(h: Matrix<'_, T>, row: usize) -> bool {
    let (epsilon, tiny) = (T::Real::epsilon(), safe_minimum::<T::Real>());
    let (below, above) = (h.get(row, row - 1).size(), h.get(row - 1, row).size());
    let (previous, current) = (h.get(row - 1, row - 1), h.get(row, row));
    let mut neighbours = previous.size() + current.size();
    if neighbours.is_zero() {
        let around = [row - 1, row + 1].into_iter().filter(|row| (1..h.rows()).contains(row));
        around.for_each(|row| neighbours += h.get(row, row - 1).size());
    }
    if below <= tiny || below > epsilon * neighbours {
        return below <= tiny;
    }
    let (size, gap) = (current.size(), (previous - current).size());
    let scale = below.max(above) + size.max(gap);
    below.min(above) * (below.max(above) / scale)
        <= tiny.max(epsilon * size.min(gap) * (size.max(gap) / scale))
}

/// The eigenvalue of the block's last two rows that is nearer to its last element.
fn shift<T: Scalar>(
    h: Matrix<'_, T>,
    first: usize,
    last: usize,
    sweeps: usize,
) -> Complex<T::Real> {
    let at = |row, column| Complex::new(h.get(row, column).re(), h.get(row, column).im());
    if sweeps.is_multiple_of(STALL) {
        let (corner, row) =
            if sweeps.is_multiple_of(2 * STALL) { (last, last) } else { (first, first + 1) };
        let size = h.get(row, row - 1).size();
        return at(corner, corner) + Complex::new(T::Real::of(0.75), T::Real::of(0.66)).scale(size);
    }
    let (b, c, d) = (at(last - 1, last), at(last, last - 1), at(last, last));
    let gap = (at(last - 1, last - 1) - d).scale(T::Real::of(0.5));
    let scale = gap.norm() + b.norm().sqrt() * c.norm().sqrt();
    if scale.is_zero() {
        return d;
    }
    let (gap, product) = (gap.unscale(scale), b.unscale(scale) * c.unscale(scale));
    let root = (gap * gap + product).sqrt();
    let far = if (gap.conj() * root).re < Zero::zero() { gap - root } else { gap + root };
    d - (product / far).scale(scale)
}

/// A multiple of the first column of `(h - shift) (h - conjugate shift)`, for real `h`.
fn double_shift_start<T: Scalar>(h: Matrix<'_, T>, shift: Complex<T::Real>) -> [T; 3] {
    let at = |row, column| h.get(row, column).re();
    let gap = at(0, 0) - shift.re;
    let scale = gap.abs() + shift.im.abs() + at(1, 0).abs();
    let below = at(1, 0) / scale;
    let top = below * at(0, 1) + gap * (gap / scale) + shift.im * (shift.im / scale);
    [top, below * (gap + at(1, 1) - shift.re), below * at(2, 1)].map(T::real)
}

/// Reflects `start` onto the first axis of the block, and chases the bulge off its end.
fn sweep<T: Scalar, const N: usize>(
    h: Matrix<'_, T>,
    z: Matrix<'_, T>,
    block: RangeInclusive<usize>,
    start: [T; N],
) {
    let (first, last) = block.into_inner();
    for step in first..last {
        let size = N.min(last + 1 - step);
        let mut v = start;
        if step > first {
            (0..size).for_each(|index| v[index] = h.get(step + index, step - 1));
        }
        let tau = reflector(cells(&mut v[..size]));
        if step > first {
            (0..size).for_each(|index| {
                h.set(step + index, step - 1, if index == 0 { v[0] } else { T::zero() })
            });
        }
        v[0] = T::one();
        let (rows, columns) = (h.block(step.., step..), h.block(..=last.min(step + N), step..));
        if size == N {
            reflect_both_sides(v, tau, rows, [columns, z.block(.., step..)]);
        } else {
            reflect_both_sides([v[0], v[1]], tau, rows, [columns, z.block(.., step..)]);
        }
    }
}

/// Applies a short reflector's adjoint to the first `N` of `rows`, and itself to those of `columns`.
fn reflect_both_sides<T: Scalar, const N: usize>(
    v: [T; N],
    tau: T,
    rows: Matrix<'_, T>,
    columns: [Matrix<'_, T>; 2],
) {
    for column in 0..rows.columns() {
        let x = &rows.column(column)[..N];
        let weight =
            tau.conjugate() * (1..N).fold(x[0].get(), |sum, i| sum + v[i].conjugate() * x[i].get());
        (0..N).for_each(|i| x[i].set(x[i].get() - v[i] * weight));
    }
    for matrix in columns {
        let x: [_; N] = std::array::from_fn(|i| &matrix.column(i)[..matrix.rows()]);
        for row in 0..matrix.rows() {
            let values = x.map(|x| x[row].get());
            let weight = tau * (1..N).fold(values[0], |sum, i| sum + values[i] * v[i]);
            (0..N).for_each(|i| x[i][row].set(values[i] - weight * v[i].conjugate()));
        }
    }
}

/// Changes basis in the plane of axes `at` and `at + 1`, so that the first new axis is the unit
/// vector `(c, s)`.
pub(super) fn rotate<T: Scalar>(h: Matrix<'_, T>, z: Matrix<'_, T>, at: usize, c: T, s: T) {
    let mix = |matrix: Matrix<'_, T>, c: T, s: T| {
        for row in 0..matrix.rows() {
            let (x, y) = (matrix.get(row, at), matrix.get(row, at + 1));
            matrix.set(row, at, x * c + y * s);
            matrix.set(row, at + 1, y * c.conjugate() - x * s.conjugate());
        }
    };
    mix(h.block(.., at..).transposed(), c.conjugate(), s.conjugate());
    mix(h.block(..at + 2, ..), c, s);
    mix(z, c, s);
}

/// Makes the real 2 by 2 block at `at` triangular, or else equalises its diagonal.
fn standardise<T: Scalar>(h: Matrix<'_, T>, z: Matrix<'_, T>, at: usize) {
    let (zero, half) = (T::Real::zero(), T::Real::of(0.5));
    let read =
        || [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| h.get(at + row, at + column).re());
    let write = |values: [T::Real; 4]| {
        h.block(at..at + 2, at..at + 2).fill(|row, column| T::real(values[2 * row + column]))
    };
    let turn =
        |x: T::Real, y: T::Real| rotate(h, z, at, T::real(x / x.hypot(y)), T::real(y / x.hypot(y)));
    // The sign of the discriminant tells whether the eigenvalues are real.
    let discriminant = |[a, b, c, d]: [T::Real; 4]| {
        let gap = half * (a - d);
        let scale = gap.abs() + b.abs().sqrt() * c.abs().sqrt();
        let square = (gap / scale).powi(2) + (b / scale) * (c / scale);
        if scale.is_zero() {
            (gap, zero)
        } else {
            (gap, square.abs().sqrt().copysign(square) * scale)
        }
    };

    let [a, b, c, d] = read();
    let (gap, root) = discriminant([a, b, c, d]);
    if root < zero && !gap.is_zero() {
        let (sum, length) = (b + c, (b + c).hypot(a - d));
        turn(T::Real::one() + sum.abs() / length, -(a - d) / length * sum.signum());
        let [_, b, c, _] = read();
        write([half * (a + d), b, c, half * (a + d)]);
    }
    // Rounding in that turn may have made the pair real.
    let [a, b, c, d] = read();
    let (gap, root) = discriminant([a, b, c, d]);
    if root >= zero && !c.is_zero() {
        let far = gap + root.copysign(gap);
        turn(far, c);
        write([d + far, b - c, zero, if far.is_zero() { a } else { d - b / far * c }]);
    }
}
