//! Batched dense factorisations and solves of row-major matrices, with LAPACK's conventions.

mod batched;
mod eigen;
mod householder;
mod lu;
mod matrix;
mod reductions;
mod schur;
mod small;
mod spectral;
mod triangular;
mod vectors;

use std::array;

use num_complex::Complex;

use self::matrix::{Matrix, Owned, View};
use self::triangular::Triangle;
use crate::number::{Number, Scalar, elements, elements_mut, with_scalar};
use crate::workers::{Serial, Shared, Workers, for_batch, for_runs};

/// What is applied to a matrix before it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixOp {
    /// Nothing.
    Identity,
    /// Transposition.
    Transpose,
    /// Transposition and conjugation.
    Adjoint,
}

/// Which singular vectors are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingularVectors {
    /// None.
    None,
    /// As many on each side as there are singular values.
    Thin,
    /// A whole basis on each side.
    Full,
}

/// An operation on one matrix `a`, with its operands and results. Pivots are `i32`, counted from 1.
/// `info` is an `i32` that is 0 on success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factorisation {
    /// `(a)` to `(factor, info)`, as `potrf`. The factor's other triangle is unspecified.
    Cholesky {
        /// Which triangle is read and written.
        lower: bool,
    },
    /// `(a, b)` to `(x)`, as `trsm`.
    TriangularSolve {
        /// Whether `op(a) x = b` rather than `x op(a) = b`.
        left: bool,
        /// Which triangle is read.
        lower: bool,
        /// Whether the diagonal is taken as ones.
        unit_diagonal: bool,
        /// What is applied to `a`.
        op: MatrixOp,
    },
    /// `(a)` to `(packed, pivots, info)`, as `getrf`.
    Lu,
    /// `(a)` to `(packed, tau)`, as `geqrf`.
    Qr,
    /// `(a, pivots)` to `(packed, pivots, tau)`, as `geqp3`.
    PivotedQr,
    /// `(packed, tau)` to `(q)`, as `orgqr`.
    HouseholderProduct,
    /// `(packed, tau, c)` to `(product)`, as `ormqr`.
    HouseholderMultiply {
        /// Whether `q` stands on the left.
        left: bool,
        /// Whether its adjoint is used.
        adjoint: bool,
    },
    /// `(a)` to `(vectors, values, info)`, as `syevd`.
    Eigh {
        /// Which triangle is read.
        lower: bool,
    },
    /// `(a)` to `(s, u, vh, info)` or `(s, info)`, as `gesdd`.
    Svd(SingularVectors),
    /// `(a)` to `(values, left vectors, right vectors, info)`, as `geev` but always complex.
    Eig {
        /// Whether left eigenvectors are written.
        left: bool,
        /// Whether right eigenvectors are written.
        right: bool,
    },
    /// `(a)` to `(form, vectors, complex values, info)`, as `gees`.
    Schur,
    /// `(a)` to `(packed, tau)`, as `gehrd`.
    Hessenberg,
    /// `(a)` to `(packed, d, e, tau)`, as `sytrd`.
    Tridiagonal {
        /// Which triangle is read and written.
        lower: bool,
    },
}

/// One operation on each matrix of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Linalg {
    /// Which operation.
    pub kind: Factorisation,
    /// The matrices' element type.
    pub number: Number,
    /// The number of matrices: at least 1.
    pub batch: usize,
    /// The rows of the first operand: at least 1.
    pub rows: usize,
    /// The columns of the first operand: at least 1.
    pub columns: usize,
}

/// The input was not finite, or an iteration did not converge.
struct Failure;

/// The operands and results for a run of matrices. Those that an operation lacks are empty.
type Operands<'a> = [&'a [u8]; 3];
type Results<'a> = [&'a mut [u8]; 4];

impl Linalg {
    /// Runs the operation. Other extents follow from the lengths of the buffers.
    pub fn run(&self, operands: &[&[u8]], results: &mut [&mut [u8]], workers: &dyn Workers) {
        let Self { batch, rows, columns, .. } = *self;
        let operands: Operands<'_> =
            array::from_fn(|index| operands.get(index).copied().unwrap_or_default());
        let mut results = results.iter_mut();
        let results: Results<'_> =
            array::from_fn(|_| results.next().map(|result| &mut **result).unwrap_or_default());
        let run_all = with_scalar!(self.number, T => Self::run_all::<T>);
        if batch == 1 {
            return run_all(self, 1, operands, results, workers);
        }
        let operand_sizes = operands.map(|operand| operand.len() / batch);
        let results = results.map(|result| (result.len() / batch, Shared::new(result)));
        let effort = match self.kind {
            Factorisation::Cholesky { .. } | Factorisation::TriangularSolve { .. } => 1,
            Factorisation::Eigh { .. }
            | Factorisation::Svd(_)
            | Factorisation::Eig { .. }
            | Factorisation::Schur => 100,
            _ => 4,
        };
        let elements = operand_sizes.iter().sum::<usize>() / 4;
        let cycles = effort * (20 + elements * (2 + rows.min(columns) / 32));
        let run = |run: std::ops::Range<usize>, workers: &dyn Workers| {
            let operands = array::from_fn(|index| {
                &operands[index][run.start * operand_sizes[index]..run.end * operand_sizes[index]]
            });
            // SAFETY: runs are disjoint.
            let results = results
                .each_ref()
                .map(|(size, result)| unsafe { result.slice(run.start * size, run.len() * size) });
            run_all(self, run.len(), operands, results, workers);
        };
        if effort < 100 {
            for_batch(workers, batch, cycles, &run);
        } else {
            // The iterations are serial, so only the batch can be shared out.
            for_runs(workers, batch, cycles, &|items| run(items, &Serial::within(workers)));
        }
    }

    fn run_all<T: Scalar>(
        &self,
        count: usize,
        operands: Operands<'_>,
        mut results: Results<'_>,
        workers: &dyn Workers,
    ) where
        Complex<T::Real>: Scalar<Real = T::Real>,
    {
        let (order, a) = (self.rows, elements::<T>(operands[0]));
        let together = batched::side_by_side(self.batch, order);
        match self.kind {
            Factorisation::Cholesky { lower } => {
                let [factors, infos, ..] = results;
                batched::cholesky(
                    [lower, together],
                    order,
                    a,
                    elements_mut(factors),
                    elements_mut(infos),
                    workers,
                );
            }
            Factorisation::TriangularSolve { left, lower, unit_diagonal, op } => {
                let triangle = |index: usize| {
                    let matrix = View::of(&a[index * order * order..], order, order);
                    let matrix = if op == MatrixOp::Adjoint { matrix.conjugated() } else { matrix };
                    // `x a = b` is solved as its transpose.
                    let transposed = (op == MatrixOp::Identity) != left;
                    Triangle {
                        matrix: matrix.transposed_if(transposed),
                        lower: lower != transposed,
                        unit_diagonal,
                    }
                };
                let (b, x) = (elements(operands[1]), elements_mut(results[0]));
                batched::solve([!left, together], count, triangle, b, x, workers);
            }
            _ => {
                let operand_sizes = operands.map(|operand| operand.len() / count);
                let result_sizes = results.each_ref().map(|result| result.len() / count);
                for index in 0..count {
                    let part = |size: usize| index * size..(index + 1) * size;
                    let mut sizes = result_sizes.into_iter();
                    let results = results
                        .each_mut()
                        .map(|result| &mut result[part(sizes.next().unwrap_or(0))]);
                    self.run_one::<T>(
                        array::from_fn(|at| &operands[at][part(operand_sizes[at])]),
                        results,
                        workers,
                    );
                }
            }
        }
    }

    fn run_one<T: Scalar>(
        &self,
        operands: Operands<'_>,
        results: Results<'_>,
        workers: &dyn Workers,
    ) where
        Complex<T::Real>: Scalar<Real = T::Real>,
    {
        let Self { rows, columns, .. } = *self;
        let a = View::of(elements::<T>(operands[0]), rows, columns);
        let [first, second, third, fourth] = results;
        let like_a = |bytes| Matrix::<T>::new(elements_mut(bytes), rows, columns);
        let report = |info: &mut [u8], outcome: Result<(), Failure>| {
            elements_mut(info)[0] = i32::from(outcome.is_err())
        };
        // Reflectors work on columns, so they get a column-major copy.
        let by_columns = |out: Matrix<'_, T>, work: &mut dyn FnMut(Matrix<'_, T>)| {
            let mut copy = Owned::copy_of(a);
            work(copy.matrix());
            out.copy_from(copy.matrix().view());
        };
        match self.kind {
            Factorisation::Cholesky { .. } | Factorisation::TriangularSolve { .. } => {
                unreachable!("these run in groups")
            }
            Factorisation::Lu => {
                first.copy_from_slice(operands[0]);
                elements_mut(third)[0] =
                    lu::factor(like_a(first), elements_mut(second), workers) as i32;
            }
            Factorisation::Qr => by_columns(like_a(first), &mut |a| {
                householder::qr(a, elements_mut(second), workers)
            }),
            Factorisation::PivotedQr => by_columns(like_a(first), &mut |a| {
                householder::pivoted_qr(
                    a,
                    elements(operands[1]),
                    elements_mut(second),
                    elements_mut(third),
                );
            }),
            Factorisation::HouseholderProduct => {
                let mut q = householder::product(
                    Owned::copy_of(a).matrix(),
                    elements(operands[1]),
                    columns,
                    workers,
                );
                like_a(first).copy_from(q.matrix().view());
            }
            Factorisation::HouseholderMultiply { left, adjoint } => {
                let c = elements::<T>(operands[2]);
                let (height, width) =
                    if left { (rows, c.len() / rows) } else { (c.len() / rows, rows) };
                let (c, out) =
                    (View::of(c, height, width), Matrix::new(elements_mut(first), height, width));
                householder::multiply(a, elements(operands[1]), [left, adjoint], c, out, workers);
            }
            Factorisation::Eigh { lower } => {
                let a = if lower { a } else { a.adjoint() };
                report(third, spectral::eigh(a, like_a(first), elements_mut(second), workers));
            }
            Factorisation::Svd(wanted @ SingularVectors::None) => {
                report(second, spectral::svd(a, wanted, elements_mut(first), [&mut [], &mut []]));
            }
            Factorisation::Svd(wanted) => {
                report(
                    fourth,
                    spectral::svd(
                        a,
                        wanted,
                        elements_mut(first),
                        [second, third].map(elements_mut),
                    ),
                );
            }
            Factorisation::Eig { left, right } => {
                let vectors = [(left, second), (right, third)].map(|(wanted, bytes)| {
                    wanted.then_some(Matrix::new(elements_mut(bytes), rows, rows))
                });
                report(fourth, eigen::eig(a, elements_mut(first), vectors, workers));
            }
            Factorisation::Schur => {
                report(
                    fourth,
                    eigen::schur(a, [like_a(first), like_a(second)], elements_mut(third), workers),
                );
            }
            Factorisation::Hessenberg => {
                by_columns(like_a(first), &mut |a| reductions::hessenberg(a, elements_mut(second)))
            }
            Factorisation::Tridiagonal { lower } => {
                let diagonals = [second, third].map(elements_mut);
                reductions::tridiagonal(a, lower, like_a(first), diagonals, elements_mut(fourth));
            }
        }
    }
}
