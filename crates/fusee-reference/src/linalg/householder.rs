//! Factorisations by reflectors `I - tau v v^H`, whose `v` is stored below a leading 1.

use num_complex::Complex64;

use super::matrix::Matrix;
use super::{counts, first_greatest};
use crate::complex::divide;

/// Reflects `column` of `a`, from `row` down, onto a real multiple of its first axis. Leaves that
/// multiple and `v` there, applies the reflector's adjoint to the later columns, and gives `tau`.
fn eliminate(a: &mut Matrix, row: usize, column: usize) -> Complex64 {
    let alpha = a[(row, column)];
    if a.column_norm(column, row + 1) == 0.0 && alpha.im == 0.0 {
        return Complex64::ZERO;
    }
    let beta = -a.column_norm(column, row).copysign(alpha.re);
    let tau = (beta - alpha) / beta;
    (row + 1..a.rows).for_each(|i| a[(i, column)] = divide(a[(i, column)], alpha - beta));
    a[(row, column)] = beta.into();
    reflect(a, &vector(a, row, column), tau.conj(), column + 1);
    tau
}

/// The `v` that is stored in `column` below `row`.
fn vector(packed: &Matrix, row: usize, column: usize) -> Vec<Complex64> {
    let entry = |i| if i > row { packed[(i, column)] } else { f64::from(i == row).into() };
    (0..packed.rows).map(entry).collect()
}

/// Multiplies the columns of `a` from `first` on by `I - tau v v^H`.
fn reflect(a: &mut Matrix, v: &[Complex64], tau: Complex64, first: usize) {
    for j in first..a.columns {
        let along: Complex64 = (0..a.rows).map(|i| v[i].conj() * a[(i, j)]).sum();
        (0..a.rows).for_each(|i| a[(i, j)] -= tau * v[i] * along);
    }
}

/// The packed factors and `tau`. `prepare` may exchange columns before each is eliminated.
pub(super) fn qr(mut a: Matrix, mut prepare: impl FnMut(&mut Matrix, usize)) -> [Matrix; 2] {
    let tau = Matrix::list((0..a.rows.min(a.columns)).map(|j| {
        prepare(&mut a, j);
        eliminate(&mut a, j, j)
    }));
    [a, tau]
}

/// Columns with a nonzero entry in `marks` come first; the others are taken longest first.
pub(super) fn pivoted_qr(a: &Matrix, marks: &Matrix) -> Vec<Matrix> {
    let (mut order, mut fixed) = (Vec::from_iter(0..a.columns), 0);
    for j in (0..a.columns).filter(|&j| marks.entries[j].re != 0.0) {
        order.swap(fixed, j);
        fixed += 1;
    }
    let [packed, tau] = qr(a.columns_at(&order), |a, j| {
        if j >= fixed {
            let longest = first_greatest(j..a.columns, |column| a.column_norm(column, j));
            (0..a.rows).for_each(|i| a.swap((i, j), (i, longest)));
            order.swap(j, longest);
        }
    });
    vec![packed, counts(order.iter().map(|column| column + 1)), tau]
}

/// The square product of the reflectors.
pub(super) fn product(packed: &Matrix, tau: &Matrix) -> Matrix {
    let mut q = Matrix::identity(packed.rows);
    for (j, &tau) in tau.entries.iter().enumerate().rev() {
        reflect(&mut q, &vector(packed, j, j), tau, 0);
    }
    q
}

pub(super) fn hessenberg(mut a: Matrix) -> [Matrix; 2] {
    let tau = Matrix::list((1..a.rows).map(|row| {
        let tau = eliminate(&mut a, row, row - 1);
        let mut adjoint = a.adjoint();
        reflect(&mut adjoint, &vector(&a, row, row - 1), tau.conj(), 0);
        a = adjoint.adjoint();
        tau
    }));
    [a, tau]
}

/// A Hermitian matrix's Hessenberg form is tridiagonal. The upper variant works from the far
/// corner, which is the lower one with every order reversed.
pub(super) fn tridiagonal(a: &Matrix, lower: bool) -> Vec<Matrix> {
    let orient = |mut matrix: Matrix| {
        if !lower {
            matrix.entries.reverse();
        }
        matrix
    };
    let a = orient(a.clone());
    let [form, tau] = hessenberg(a.hermitian(true));
    let packed =
        Matrix::from_fn(a.rows, a.rows, |i, j| if i >= j { form[(i, j)] } else { a[(i, j)] });
    let diagonal = Matrix::list((0..a.rows).map(|i| form[(i, i)]));
    let subdiagonal = Matrix::list((1..a.rows).map(|i| form[(i, i - 1)]));
    [packed, diagonal, subdiagonal, tau].map(orient).into()
}
