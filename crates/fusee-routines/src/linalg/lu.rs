//! The LU factorisation with partial pivoting.

use std::ops::Range;

use super::matrix::{Matrix, Owned};
use super::small::ORDER;
use super::triangular::{Triangle, half, solve};
use super::vectors::{divide, first_greatest, subtract_multiple};
use crate::number::Scalar;
use crate::product::Update;
use crate::workers::Workers;

/// Factors `a` in place. Row `i` was exchanged with row `pivots[i] - 1`. Gives 0, or the place of
/// the first zero on the diagonal, counted from 1.
pub(super) fn factor<T: Scalar>(
    a: Matrix<'_, T>,
    pivots: &mut [i32],
    workers: &dyn Workers,
) -> usize {
    let order = pivots.len();
    factor_columns(a, 0..order, pivots, workers);
    if a.columns() > order {
        solve(unit_lower(a.block(.., ..order)), a.block(.., order..), workers);
    }
    (0..order).position(|index| a.get(index, index).is_zero()).map_or(0, |index| index + 1)
}

fn unit_lower<T: Scalar>(a: Matrix<'_, T>) -> Triangle<'_, T> {
    Triangle { unit_diagonal: true, ..Triangle::lower(a.view()) }
}

/// Factors the given columns from their diagonal down. Rows are exchanged across all of `a`.
fn factor_columns<T: Scalar>(
    a: Matrix<'_, T>,
    columns: Range<usize>,
    pivots: &mut [i32],
    workers: &dyn Workers,
) {
    let Range { start, end } = columns;
    if columns.len() > ORDER {
        let cut = start + half(columns.len());
        factor_columns(a, start..cut, pivots, workers);
        let (upper, lower) = (a.block(start..cut, cut..end), a.block(cut.., start..cut));
        solve(unit_lower(a.block(start..cut, start..cut)), upper, workers);
        a.block(cut.., cut..end).multiply(Update::Subtract, lower.view(), upper.view(), workers);
        return factor_columns(a, cut..end, pivots, workers);
    }
    let mut copy = Owned::copy_of(a.block(start.., columns.clone()).view());
    let panel = copy.matrix();
    for step in 0..columns.len() {
        let column = &panel.column(step)[step..];
        let pivot = step + first_greatest(column.iter().map(|value| value.get().size()));
        pivots[start + step] = (start + pivot + 1) as i32;
        panel.swap_rows(step, pivot);
        a.swap_rows(start + step, start + pivot);
        if !column[0].get().is_zero() {
            divide(&column[1..], column[0].get());
        }
        for later in step + 1..columns.len() {
            subtract_multiple(
                &panel.column(later)[step + 1..],
                panel.get(step, later),
                &column[1..],
            );
        }
    }
    a.block(start.., columns).copy_from(panel.view());
}
