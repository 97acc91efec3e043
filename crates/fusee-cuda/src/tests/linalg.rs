//! Factorisations, each checked by multiplying its factors back together.

use fusee_graph::DType::{C64, C128, F32, F64};
use fusee_graph::{DType, Linalg, MatrixOp, Routine, SingularVectors};

use super::for_each_case;
use super::tensor::{Number, Tensor, tolerance};
use crate::Cuda;

/// The element type, and the number of matrices with their rows and columns.
type Case = (DType, [usize; 3]);

/// These reach our own kernels, the batched routines and the loops.
const SQUARE: [[usize; 3]; 6] =
    [[1, 1, 1], [19, 5, 5], [7, 16, 16], [1, 32, 32], [1, 40, 40], [2, 36, 36]];
const TALL: [[usize; 3]; 3] = [[3, 9, 4], [1, 9, 4], [2, 38, 6]];
const WIDE: [[usize; 3]; 3] = [[3, 4, 9], [1, 4, 9], [2, 6, 38]];

fn cases(shapes: &[&[[usize; 3]]]) -> Vec<Case> {
    [F32, F64, C64, C128]
        .iter()
        .flat_map(|&t| shapes.concat().into_iter().map(move |s| (t, s)))
        .collect()
}

/// Methods for a batch of matrices, of the shape `[batch, rows, columns]`.
impl Tensor {
    fn extents(&self) -> [usize; 3] {
        self.ty.shape[..].try_into().unwrap()
    }

    fn build(
        &self,
        rows: usize,
        columns: usize,
        f: impl Fn(usize, usize, usize) -> Number,
    ) -> Self {
        Self::from_fn(self.ty.dtype, &[self.ty.shape[0], rows, columns], |i| f(i[0], i[1], i[2]))
    }

    fn transposed(&self) -> Self {
        let [_, rows, columns] = self.extents();
        self.build(columns, rows, |b, i, j| self.at(&[b, j, i]))
    }

    fn adjoint(&self) -> Self {
        Self {
            values: self.transposed().values.iter().map(Number::conj).collect(),
            ..self.transposed()
        }
    }

    fn times(&self, other: &Self) -> Self {
        let ([_, m, k], [_, _, n]) = (self.extents(), other.extents());
        let (left, right) = (&self.values, &other.values);
        self.build(m, n, |b, i, j| {
            (0..k).map(|l| left[(b * m + i) * k + l] * right[(b * k + l) * n + j]).sum()
        })
    }

    /// One triangle of the leading `rows` and `columns`, perhaps with ones on the diagonal.
    fn triangle(&self, [rows, columns]: [usize; 2], lower: bool, unit: bool) -> Self {
        self.build(rows, columns, |b, i, j| match i == j {
            true if unit => Number::ONE,
            _ if i == j || (i > j) == lower => self.at(&[b, i, j]),
            _ => Number::ZERO,
        })
    }

    /// Matrices with these rows of values on their diagonals.
    fn diagonal(&self, rows: usize, columns: usize) -> Self {
        self.build(rows, columns, |b, i, j| if i == j { self.at(&[b, i]) } else { Number::ZERO })
    }

    #[track_caller]
    fn assert_close(&self, expected: &Self) {
        self.assert_near(expected, 10.0 * tolerance(expected.ty.dtype));
    }

    #[track_caller]
    fn assert_zero(&self) {
        assert!(self.values.iter().all(|&info| info == Number::ZERO), "{:?}", self.values);
    }

    #[track_caller]
    fn assert_orthonormal_columns(&self) {
        let n = self.extents()[2];
        let identity = self.build(n, n, |_, i, j| f64::from(i == j).into());
        self.adjoint().times(self).assert_close(&identity);
    }
}

/// Runs a routine on row-major matrices.
fn run(cuda: &Cuda, kind: Linalg, operands: &[&Tensor]) -> Vec<Tensor> {
    let flip = |x: &Tensor| if x.ty.rank() == 3 { x.transposed() } else { x.clone() };
    let operands: Vec<Tensor> = operands.iter().map(|x| flip(x)).collect();
    let routine = Routine::Linalg { kind, column_major: true };
    super::run(cuda, routine, &Vec::from_iter(&operands)).iter().map(flip).collect()
}

/// Well-conditioned, positive-definite matrices.
fn hermitian(&(dtype, shape @ [_, n, _]): &Case) -> Tensor {
    let noise = Tensor::random(dtype, &shape, 1);
    noise.build(n, n, |b, i, j| {
        (noise.at(&[b, i, j]) + noise.at(&[b, j, i]).conj()) / (4 * n) as f64 + f64::from(i == j)
    })
}

#[test]
fn cholesky_factors_one_triangle_and_reports_failure() {
    for_each_case(cases(&[&SQUARE]), |cuda, case @ &(_, [_, n, _])| {
        let a = hermitian(case);
        for lower in [true, false] {
            let mut half = a.triangle([n, n], lower, false);
            let got = run(cuda, Linalg::Cholesky { lower }, &[&half]);
            let factor = got[0].triangle([n, n], lower, false);
            let l = if lower { factor } else { factor.adjoint() };
            l.times(&l.adjoint()).assert_close(&a);
            got[1].assert_zero();

            *half.values.last_mut().unwrap() = -Number::ONE;
            let mut info = run(cuda, Linalg::Cholesky { lower }, &[&half]).remove(1);
            assert_ne!(info.values.pop(), Some(Number::ZERO));
            info.assert_zero();
        }
    });
}

#[test]
fn triangular_solves_are_right_in_every_form() {
    for_each_case(cases(&[&SQUARE, &[[2, 100, 100]]]), |cuda, case @ &(dtype, [batch, n, _])| {
        let a = hermitian(case);
        let a = a.build(n, n, |b, i, j| a.at(&[b, i, j]) * (1.5 + i as f64 / n as f64));
        for form in (0..24).step_by(if n > 16 { 5 } else { 1 }) {
            let [left, lower, unit_diagonal] = [1, 2, 4].map(|bit| form & bit != 0);
            let read = a.triangle([n, n], lower, unit_diagonal);
            let (op, applied) = match form / 8 {
                0 => (MatrixOp::Identity, read),
                1 => (MatrixOp::Transpose, read.transposed()),
                _ => (MatrixOp::Adjoint, read.adjoint()),
            };
            let b = Tensor::random(dtype, &if left { [batch, n, 3] } else { [batch, 3, n] }, 2);
            let kind = Linalg::TriangularSolve { left, lower, unit_diagonal, op };
            let x = &run(cuda, kind, &[&a, &b])[0];
            if left { applied.times(x) } else { x.times(&applied) }.assert_close(&b);
        }
    });
}

#[test]
fn lu_factors_the_permuted_rows() {
    for_each_case(cases(&[&SQUARE, &TALL, &WIDE]), |cuda, &(dtype, shape @ [_, m, n])| {
        let (a, k) = (Tensor::random(dtype, &shape, 1), m.min(n));
        let got = run(cuda, Linalg::Lu, &[&a]);
        let permuted = a.build(m, n, |b, row, j| {
            let undo = |row, i| match got[1].at(&[b, i]).re as usize - 1 {
                pivot if row == i => pivot,
                pivot if row == pivot => i,
                _ => row,
            };
            a.at(&[b, (0..k).rev().fold(row, undo), j])
        });
        let (l, u) = (got[0].triangle([m, k], true, true), got[0].triangle([k, n], false, false));
        l.times(&u).assert_close(&permuted);
        got[2].assert_zero();
    });
}

#[test]
fn qr_and_its_reflectors_are_right() {
    for_each_case(cases(&[&SQUARE, &TALL, &WIDE]), |cuda, &(dtype, shape @ [_, m, n])| {
        let (a, k) = (Tensor::random(dtype, &shape, 1), m.min(n));
        let got = run(cuda, Linalg::Qr, &[&a]);
        let (reflectors, tau) = (got[0].triangle([m, k], true, false), &got[1]);
        let q = &run(cuda, Linalg::HouseholderProduct, &[&reflectors, tau])[0];
        q.assert_orthonormal_columns();
        q.times(&got[0].triangle([k, n], false, false)).assert_close(&a);

        let r = got[0].triangle([m, n], false, false);
        for (left, adjoint, c, expected) in [
            (true, false, &r, &a),
            (true, true, &a, &r),
            (false, true, &r.adjoint(), &a.adjoint()),
            (false, false, &a.adjoint(), &r.adjoint()),
        ] {
            let kind = Linalg::HouseholderMultiply { left, adjoint };
            run(cuda, kind, &[&got[0], tau, c])[0].assert_close(expected);
        }
    });
}

#[test]
fn hermitian_matrices_keep_their_ascending_eigenvalues_when_reduced() {
    for_each_case(cases(&[&SQUARE]), |cuda, case @ &(_, [_, n, _])| {
        let a = hermitian(case);
        for lower in [true, false] {
            let half = a.triangle([n, n], lower, false);
            let [v, w, info] = &run(cuda, Linalg::Eigh { lower }, &[&half])[..] else { panic!() };
            v.assert_orthonormal_columns();
            v.times(&w.diagonal(n, n)).times(&v.adjoint()).assert_close(&a);
            assert!(w.values.chunks(n).all(|row| row.is_sorted_by_key(|x| x.re)));
            info.assert_zero();
            if n > 1 {
                let got = run(cuda, Linalg::Tridiagonal { lower }, &[&half]);
                let reduced = a.build(n, n, |b, i, j| match i.abs_diff(j) {
                    band @ ..2 => got[1 + band].at(&[b, i.min(j)]),
                    _ => Number::ZERO,
                });
                run(cuda, Linalg::Eigh { lower }, &[&reduced])[1].assert_close(w);
            }
        }
    });
}

#[test]
fn singular_values_descend_and_their_vectors_rebuild_the_matrix() {
    for_each_case(cases(&[&SQUARE, &TALL, &WIDE]), |cuda, &(dtype, shape @ [_, m, n])| {
        let a = Tensor::random(dtype, &shape, 1);
        let alone = run(cuda, Linalg::Svd(SingularVectors::None), &[&a]);
        assert!(alone[0].values.chunks(m.min(n)).all(|row| row.is_sorted_by_key(|x| -x.re)));
        alone[1].assert_zero();
        for vectors in [SingularVectors::Thin, SingularVectors::Full] {
            let [s, u, vh, info] = &run(cuda, Linalg::Svd(vectors), &[&a])[..] else { panic!() };
            s.assert_close(&alone[0]);
            u.assert_orthonormal_columns();
            vh.adjoint().assert_orthonormal_columns();
            u.times(&s.diagonal(u.extents()[2], vh.extents()[1])).times(vh).assert_close(&a);
            info.assert_zero();
        }
    });
}

#[test]
fn the_host_serves_general_eigenvectors_and_pivoted_qr() {
    for_each_case(cases(&[&[[2, 6, 6]], &TALL[..1]]), |cuda, &(dtype, shape @ [batch, m, n])| {
        let a = Tensor::random(dtype, &shape, 1);
        let free = Tensor::from_fn(DType::I32, &[batch, n], |_| Number::ZERO);
        let [packed, pivots, tau] = &run(cuda, Linalg::PivotedQr, &[&a, &free])[..] else {
            panic!()
        };
        let q = &run(cuda, Linalg::HouseholderProduct, &[packed, tau])[0];
        let permuted = a.build(m, n, |b, i, j| a.at(&[b, i, pivots.at(&[b, j]).re as usize - 1]));
        q.times(&packed.triangle([n, n], false, false)).assert_close(&permuted);
        if m == n {
            let got = run(cuda, Linalg::Eig { left: false, right: true }, &[&a]);
            got[2].times(&got[0].diagonal(n, n)).assert_close(&a.times(&got[2]));
            assert!(got[2].values.iter().any(|x| x.norm() > 0.4));
            got[3].assert_zero();
        }
    });
}
