//! Eigenvalues and singular values by Jacobi's rotations.

use num_complex::Complex64;

use super::householder;
use super::matrix::Matrix;

/// Convergence is quadratic, so this is ample; it only stops a matrix that holds NaN.
const MOST_SWEEPS: usize = 60;

/// Rotates pairs of columns of `a` until they are orthogonal, and gives the product of the
/// rotations.
fn orthogonalise(a: &mut Matrix) -> Matrix {
    let n = a.columns;
    let mut v = Matrix::identity(n);
    for _ in 0..MOST_SWEEPS {
        let mut settled = true;
        for (p, q) in (0..n).flat_map(|p| (p + 1..n).map(move |q| (p, q))) {
            let (first, second) = (a.column_norm(p, 0), a.column_norm(q, 0));
            let overlap: Complex64 = (0..a.rows).map(|i| a[(i, p)].conj() * a[(i, q)]).sum();
            if overlap.norm() > f64::EPSILON * first * second {
                settled = false;
                let angle = (2.0 * overlap.norm() / (second * second - first * first)).atan() / 2.0;
                let (cos, sin) = (angle.cos(), overlap / overlap.norm() * angle.sin());
                for m in [&mut *a, &mut v] {
                    for i in 0..m.rows {
                        let (x, y) = (m[(i, p)], m[(i, q)]);
                        (m[(i, p)], m[(i, q)]) = (cos * x - sin.conj() * y, sin * x + cos * y);
                    }
                }
            }
        }
        if settled {
            break;
        }
    }
    v
}

fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}

/// The eigenvectors and eigenvalues of a Hermitian matrix. Shifted to be positive definite, its
/// singular vectors are its eigenvectors.
pub(super) fn eigh(a: Matrix) -> [Matrix; 2] {
    let n = a.rows;
    let shift = 2.0 * (0..n).fold(0.0, |norm: f64, j| norm.hypot(a.column_norm(j, 0)));
    let v = orthogonalise(&mut Matrix::from_fn(n, n, |i, j| a[(i, j)] + shift * f64::from(i == j)));
    let diagonal = v.adjoint().times(&a).times(&v);
    let values: Vec<f64> = (0..n).map(|i| diagonal[(i, i)].re).collect();
    let order = ascending(&values);
    [v.columns_at(&order), Matrix::list(order.iter().map(|&i| values[i]))]
}

/// The singular values, and the square `u` and `v`.
pub(super) fn svd(a: &Matrix) -> [Matrix; 3] {
    if a.rows < a.columns {
        let [values, v, u] = svd(&a.adjoint());
        return [values, u, v];
    }
    let mut scaled = a.clone();
    let v = orthogonalise(&mut scaled);
    let lengths: Vec<f64> = (0..a.columns).map(|j| scaled.column_norm(j, 0)).collect();
    let order: Vec<usize> = ascending(&lengths).into_iter().rev().collect();
    // QR normalises the columns, up to sign, and completes the basis.
    let [packed, tau] = householder::qr(scaled.columns_at(&order), |_, _| ());
    let q = householder::product(&packed, &tau);
    let sign = |j| if j < a.columns { packed[(j, j)].re.signum() } else { 1.0 };
    let u = Matrix::from_fn(a.rows, a.rows, |i, j| q[(i, j)] * sign(j));
    [Matrix::list(order.iter().map(|&j| lengths[j])), u, v.columns_at(&order)]
}
