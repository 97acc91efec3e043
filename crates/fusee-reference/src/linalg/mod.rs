//! Textbook factorisations, all in complex `f64`, with LAPACK's conventions.

mod householder;
mod jacobi;
mod matrix;

use fusee_graph::{Linalg, Literal, MatrixOp, SingularVectors, Type};
use num_complex::Complex64;

use self::matrix::Matrix;
use crate::complex::divide;
use crate::element::{nearest, number};

/// The results, or `None` for a factorisation that is not implemented here.
pub(crate) fn linalg(
    kind: Linalg,
    column_major: bool,
    args: &[Literal],
    types: &[Type],
) -> Option<Vec<Literal>> {
    let batch_rank = args[0].ty().rank() - 2;
    let mut results = vec![Vec::new(); types.len()];
    for item in 0..args[0].ty().shape[..batch_rank].iter().product() {
        let read = |x: &Literal| {
            let shape = &x.ty().shape[batch_rank..];
            let (count, columns) = (shape.iter().product::<usize>(), shape[shape.len() - 1]);
            let rows = if shape.len() == 2 { shape[0] } else { 1 };
            let entry = |i, j| number(x.get(item * count + i * columns + j));
            let matrix = Matrix::from_fn(rows, columns, entry);
            if column_major && shape.len() == 2 { matrix.transposed() } else { matrix }
        };
        let operands: Vec<Matrix> = args.iter().map(read).collect();
        for (entries, matrix) in results.iter_mut().zip(one(kind, &operands)?) {
            entries.extend(if column_major { matrix.transposed() } else { matrix }.entries);
        }
    }
    let literal = |(ty, entries): (&Type, Vec<Complex64>)| {
        Literal::from_fn(ty.clone(), |position| nearest(ty.dtype, entries[position]))
    };
    Some(types.iter().zip(results).map(literal).collect())
}

/// The results for one matrix. Vectors and numbers are matrices of one row.
fn one(kind: Linalg, args: &[Matrix]) -> Option<Vec<Matrix>> {
    let a = &args[0];
    let converged = Matrix::list([f64::from(!a.entries.iter().all(|x| x.is_finite()))]);
    Some(match kind {
        Linalg::Cholesky { lower } => {
            let (factor, info) = cholesky(&a.hermitian(lower));
            vec![if lower { factor } else { factor.adjoint() }, counts([info])]
        }
        Linalg::TriangularSolve { left, lower, unit_diagonal, op } => {
            let (a, lower) = match op {
                MatrixOp::Identity => (a.clone(), lower),
                MatrixOp::Transpose => (a.transposed(), !lower),
                MatrixOp::Adjoint => (a.adjoint(), !lower),
            };
            vec![match left {
                true => substitute(&a, lower, unit_diagonal, args[1].clone()),
                false => substitute(&a.transposed(), !lower, unit_diagonal, args[1].transposed())
                    .transposed(),
            }]
        }
        Linalg::Lu => lu(a.clone()),
        Linalg::Qr => householder::qr(a.clone(), |_, _| ()).into(),
        Linalg::PivotedQr => householder::pivoted_qr(a, &args[1]),
        Linalg::HouseholderProduct => {
            vec![householder::product(a, &args[1]).columns_at(&Vec::from_iter(0..a.columns))]
        }
        Linalg::HouseholderMultiply { left, adjoint } => {
            let q = householder::product(a, &args[1]);
            let q = if adjoint { q.adjoint() } else { q };
            vec![if left { q.times(&args[2]) } else { args[2].times(&q) }]
        }
        Linalg::Hessenberg => householder::hessenberg(a.clone()).into(),
        Linalg::Tridiagonal { lower } => householder::tridiagonal(a, lower),
        Linalg::Eigh { lower } => {
            let [vectors, values] = jacobi::eigh(a.hermitian(lower));
            vec![vectors, values, converged]
        }
        Linalg::Svd(vectors) => {
            let [values, u, v] = jacobi::svd(a);
            let thin = Vec::from_iter(0..values.columns);
            match vectors {
                SingularVectors::None => vec![values, converged],
                SingularVectors::Thin => {
                    vec![values, u.columns_at(&thin), v.columns_at(&thin).adjoint(), converged]
                }
                SingularVectors::Full => vec![values, u, v.adjoint(), converged],
            }
        }
        Linalg::Eig { .. } | Linalg::Schur => return None,
    })
}

fn counts(items: impl IntoIterator<Item = usize>) -> Matrix {
    Matrix::list(items.into_iter().map(|count| count as f64))
}

/// The first of `candidates` with the greatest `size`.
fn first_greatest(candidates: std::ops::Range<usize>, size: impl Fn(usize) -> f64) -> usize {
    let first = candidates.start;
    candidates.fold(first, |best, i| if size(i) > size(best) { i } else { best })
}

fn cholesky(a: &Matrix) -> (Matrix, usize) {
    let mut l = Matrix::identity(a.rows);
    for j in 0..a.rows {
        for i in j..a.rows {
            let rest = a[(i, j)] - (0..j).map(|k| l[(i, k)] * l[(j, k)].conj()).sum::<Complex64>();
            l[(i, j)] = match i == j {
                true if rest.re > 0.0 => rest.re.sqrt().into(),
                true => return (l, j + 1),
                false => rest / l[(j, j)].re,
            };
        }
    }
    (l, 0)
}

fn substitute(a: &Matrix, lower: bool, unit_diagonal: bool, mut x: Matrix) -> Matrix {
    let n = a.rows;
    for column in 0..x.columns {
        for i in (0..n).map(|step| if lower { step } else { n - 1 - step }) {
            let solved = if lower { 0..i } else { i + 1..n };
            let rest =
                x[(i, column)] - solved.map(|k| a[(i, k)] * x[(k, column)]).sum::<Complex64>();
            x[(i, column)] = if unit_diagonal { rest } else { divide(rest, a[(i, i)]) };
        }
    }
    x
}

fn lu(mut a: Matrix) -> Vec<Matrix> {
    let (mut pivots, mut singular) = (Vec::new(), None);
    for j in 0..a.rows.min(a.columns) {
        let pivot = first_greatest(j..a.rows, |i| a[(i, j)].l1_norm());
        pivots.push(pivot + 1);
        (0..a.columns).for_each(|k| a.swap((j, k), (pivot, k)));
        if a[(j, j)] == Complex64::ZERO {
            singular.get_or_insert(j + 1);
            continue;
        }
        for i in j + 1..a.rows {
            a[(i, j)] = divide(a[(i, j)], a[(j, j)]);
            for k in j + 1..a.columns {
                a[(i, k)] = a[(i, k)] - a[(i, j)] * a[(j, k)];
            }
        }
    }
    vec![a, counts(pivots), counts([singular.unwrap_or(0)])]
}
