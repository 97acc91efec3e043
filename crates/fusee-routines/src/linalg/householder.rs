//! Householder reflectors, and the QR factorisations made of them. Matrices are column-major.
//!
//! A reflector is `I - tau v v*`, where `v` starts with a 1 that is not stored.

use std::cell::Cell;

use num_traits::{Float, One, Zero};

use super::matrix::{Matrix, Owned, View};
use super::triangular::{Triangle, solve};
use super::vectors::{divide, dot, first_greatest, norm, safe_minimum, subtract_multiple};
use crate::number::Scalar;
use crate::product::Update;
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks};

/// How many reflectors are applied as one block, through matrix products.
const BLOCK: usize = 32;

/// Finds the reflector whose adjoint takes `x` to a real multiple of the first axis. Leaves that
/// multiple and the rest of `v` in `x`, and gives `tau`.
pub(super) fn reflector<T: Scalar>(x: &[Cell<T>]) -> T {
    let (alpha, tail) = (x[0].get(), norm(&x[1..]));
    if tail.is_zero() && alpha.im().is_zero() {
        return T::zero();
    }
    let beta = -alpha.modulus().hypot(tail).copysign(alpha.re());
    let least = safe_minimum::<T::Real>();
    if beta.abs() < least {
        // Subnormal numbers have too few digits to make an orthogonal reflector.
        x.iter().for_each(|x| x.set(x.get().times(least.recip())));
        let tau = reflector(x);
        x[0].set(x[0].get().times(least));
        return tau;
    }
    divide(&x[1..], alpha - T::real(beta));
    x[0].set(T::real(beta));
    T::from_parts((beta - alpha.re()) / beta, -alpha.im() / beta)
}

/// Multiplies `c` from the left by one reflector. The first element of `v` is ignored.
pub(super) fn reflect<T: Scalar>(v: &[Cell<T>], tau: T, c: Matrix<'_, T>) {
    for index in 0..if tau.is_zero() { 0 } else { c.columns() } {
        let column = c.column(index);
        let weight = tau * (column[0].get() + dot(&v[1..], &column[1..]));
        column[0].set(column[0].get() - weight);
        subtract_multiple(&column[1..], weight, &v[1..]);
    }
}

/// Multiplies `c` from the left by the product of the reflectors in `packed`, or by its adjoint.
pub(super) fn apply<T: Scalar>(
    packed: Matrix<'_, T>,
    tau: &[T],
    adjoint: bool,
    c: Matrix<'_, T>,
    workers: &dyn Workers,
) {
    let count = tau.len().div_ceil(BLOCK);
    for block in 0..count {
        let start = BLOCK * if adjoint { block } else { count - 1 - block };
        let tau = &tau[start..tau.len().min(start + BLOCK)];
        apply_block(packed.block(start.., start..), tau, adjoint, c.block(start.., ..), workers);
    }
}

fn apply_block<T: Scalar>(
    packed: Matrix<'_, T>,
    tau: &[T],
    adjoint: bool,
    c: Matrix<'_, T>,
    workers: &dyn Workers,
) {
    let count = tau.len();
    let tau = |index: usize| if adjoint { tau[index].conjugate() } else { tau[index] };
    if c.columns() < 8 || count < 8 || c.rows() < 2 * BLOCK {
        for step in 0..count {
            let index = if adjoint { step } else { count - 1 - step };
            reflect(&packed.column(index)[index..], tau(index), c.block(index.., ..));
        }
        return;
    }
    let mut rooms = [(c.rows(), count), (count, count), (count, c.columns())]
        .map(|(rows, columns)| Owned::new(rows, columns));
    let [v, gram, weights] = rooms.each_mut().map(Owned::matrix);
    v.transposed().fill(|column, row| match row.cmp(&column) {
        std::cmp::Ordering::Less => T::zero(),
        std::cmp::Ordering::Equal => T::one(),
        std::cmp::Ordering::Greater => packed.get(row, column),
    });
    // Reflector `i` subtracts `v_i w_i`, where `w_i = tau_i (v_i* c - sum of v_i* v_j w_j)` over the
    // reflectors `j` that came before it. That is a triangular system for the weights `w`.
    for (product, right) in [(gram, v), (weights, c)] {
        product.multiply(Update::Replace, v.adjoint(), right.view(), workers);
        product.fill(|row, column| tau(row) * product.get(row, column));
    }
    solve(Triangle { matrix: gram.view(), lower: adjoint, unit_diagonal: true }, weights, workers);
    c.multiply(Update::Subtract, v.view(), weights.view(), workers);
}

/// The leading `columns` of the product of the reflectors in `packed`.
pub(super) fn product<T: Scalar>(
    packed: Matrix<'_, T>,
    tau: &[T],
    columns: usize,
    workers: &dyn Workers,
) -> Owned<T> {
    let mut result = Owned::new(packed.rows(), columns);
    let q = result.matrix();
    q.set_identity();
    // Working backwards, the columns to the left of a block are still zero in its rows.
    for (block, tau) in tau.chunks(BLOCK).enumerate().rev() {
        let start = block * BLOCK;
        apply_block(packed.block(start.., start..), tau, false, q.block(start.., start..), workers);
    }
    result
}

/// Multiplies `c` by the reflectors' product or its adjoint, from either side, into `out`.
pub(super) fn multiply<T: Scalar>(
    packed: View<'_, T>,
    tau: &[T],
    [left, adjoint]: [bool; 2],
    c: View<'_, T>,
    out: Matrix<'_, T>,
    workers: &dyn Workers,
) {
    // `c q` is the adjoint of `q* c*`.
    let mut copy = Owned::copy_of(if left { c } else { c.adjoint() });
    apply(Owned::copy_of(packed).matrix(), tau, adjoint == left, copy.matrix(), workers);
    out.copy_from(if left { copy.matrix().view() } else { copy.matrix().adjoint() });
}

/// Clears column `step` below the diagonal, and reflects the later columns to match.
fn eliminate<T: Scalar>(a: Matrix<'_, T>, step: usize) -> T {
    let v = &a.column(step)[step..];
    let tau = reflector(v);
    reflect(v, tau.conjugate(), a.block(step.., step + 1..));
    tau
}

/// Replaces `a` by `R` and the reflectors.
pub(super) fn qr<T: Scalar>(a: Matrix<'_, T>, tau: &mut [T], workers: &dyn Workers) {
    for steps in blocks(0..tau.len(), BLOCK) {
        let (start, end) = (steps.start, steps.end);
        steps.for_each(|step| tau[step] = eliminate(a.block(.., ..end), step));
        apply_block(
            a.block(start.., start..end),
            &tau[start..end],
            true,
            a.block(start.., end..),
            workers,
        );
    }
}

/// As [`qr`], bringing the longest remaining column forward at each step. Columns for which
/// `fixed` is not zero come first and stay there. `order` receives their old places, from 1.
pub(super) fn pivoted_qr<T: Scalar>(
    a: Matrix<'_, T>,
    fixed: &[i32],
    order: &mut [i32],
    tau: &mut [T],
) {
    order.iter_mut().zip(1..).for_each(|(place, column)| *place = column);
    let mut leading = 0;
    for column in (0..a.columns()).filter(|&column| fixed[column] != 0) {
        a.transposed().swap_rows(leading, column);
        order.swap(leading, column);
        leading += 1;
    }
    // For each column, the length of what remains of it, and that length when last measured.
    let mut lengths = Scratch::<[T::Real; 2]>::new(a.columns());
    lengths
        .iter_mut()
        .enumerate()
        .for_each(|(column, length)| *length = [norm(a.column(column)); 2]);
    for (step, tau) in tau.iter_mut().enumerate() {
        if step >= leading {
            let longest = step + first_greatest(lengths[step..].iter().map(|length| length[0]));
            a.transposed().swap_rows(step, longest);
            order.swap(step, longest);
            lengths.swap(step, longest);
        }
        *tau = eliminate(a, step);
        for column in step + 1..a.columns() {
            let [length, measured] = lengths[column];
            let kept = (T::Real::one() - (a.get(step, column).modulus() / length).powi(2))
                .max(Zero::zero());
            // Subtracting squares loses digits, so a column that has shrunk much is measured anew.
            lengths[column] = if kept * (length / measured).powi(2) > T::Real::epsilon().sqrt() {
                [length * kept.sqrt(), measured]
            } else {
                [norm(&a.column(column)[step + 1..]); 2]
            };
        }
    }
}
