//! Brings factorisations to a library's types and layout, and unrolls the tiny ones.
//!
//! An unrolled factorisation treats each entry of the matrix as a tensor over the batch, so it
//! fuses with its neighbours and its vectors run across the batch.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Linalg, MatrixOp, Routine, Scalar, Unary, Value,
    Values,
};
use smallvec::smallvec;

use super::{by_parts, call};
use crate::Target;

pub(super) fn expand(
    b: &mut Builder,
    kind: Linalg,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let ty = b.ty(args[0]);
    if ty.dtype.is_narrow_float() {
        return Some(through_f32(b, kind, args));
    }
    let tiny = ty.shape[ty.rank() - 2..].iter().all(|&n| n <= target.unrolled_linalg);
    match kind {
        Linalg::Cholesky { lower } if tiny => Some(cholesky(b, args[0], lower)),
        Linalg::Lu if tiny => Some(lu(b, args[0])),
        Linalg::TriangularSolve { left, lower, unit_diagonal, op } if tiny => {
            let transposed = (op == MatrixOp::Identity) != left;
            let a = Matrix::split(b, args[0], transposed, op == MatrixOp::Adjoint);
            Some(smallvec![substitute(b, &a, args[1], left, lower != transposed, unit_diagonal)])
        }
        _ => target.column_major.then(|| column_major(b, kind, args)),
    }
}

fn through_f32(b: &mut Builder, kind: Linalg, args: &[Value]) -> Values {
    let narrow = b.dtype(args[0]);
    let convert = |b: &mut Builder, values: &[Value], from, to| -> Values {
        values.iter().map(|&x| if b.dtype(x) == from { b.convert(x, to) } else { x }).collect()
    };
    let args = convert(b, args, narrow, DType::F32);
    let results = call(b, Routine::Linalg { kind, column_major: false }, &args);
    convert(b, &results, DType::F32, narrow)
}

fn column_major(b: &mut Builder, kind: Linalg, args: &[Value]) -> Values {
    let rank = b.ty(args[0]).rank();
    let exchange: Dims = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let flip = |b: &mut Builder, mut values: Values, matrices: &[usize]| {
        matrices.iter().for_each(|&i| values[i] = b.transpose(values[i], &exchange));
        values
    };
    let [operands, results] = kind.matrices();
    let args = flip(b, args.into(), operands);
    let flipped = call(b, Routine::Linalg { kind, column_major: true }, &args);
    flip(b, flipped, results)
}

/// A batch of matrices, as one tensor of shape `[batch..., 1]` for each entry.
struct Matrix {
    batch: Dims,
    rows: Vec<Vec<Value>>,
}

impl Matrix {
    fn split(b: &mut Builder, a: Value, transposed: bool, conjugated: bool) -> Matrix {
        let shape = b.shape(a);
        let (batch, m, n) =
            (&shape[..shape.len() - 2], shape[shape.len() - 2], shape[shape.len() - 1]);
        let a = if conjugated { conjugate(b, a) } else { a };
        let flat = b.reshape(a, &[batch, &[m * n]].concat());
        let mut entry = |i, j| {
            let position = if transposed { j * n + i } else { i * n + j };
            b.slice_dim(flat, batch.len(), position, position + 1)
        };
        let rows = (0..m).map(|i| (0..n).map(|j| entry(i, j)).collect()).collect();
        Matrix { batch: batch.into(), rows }
    }

    /// `entries` as one tensor that has this shape for each matrix.
    fn join(&self, b: &mut Builder, entries: &[Value], shape: &[usize]) -> Value {
        let flat = b.concat(entries, self.batch.len());
        b.reshape(flat, &[&self.batch, shape].concat())
    }

    fn int(&self, b: &mut Builder, value: usize) -> Value {
        b.full(&b.shape(self.rows[0][0]), Scalar::from_int(DType::I32, value as i128))
    }

    /// LAPACK's `info`: the first step, counted from 1, that was not `sound`; otherwise 0.
    fn info(&self, b: &mut Builder, sound: &[Value]) -> Value {
        let mut info = self.int(b, 0);
        for (step, &sound) in sound.iter().enumerate().rev() {
            let here = self.int(b, step + 1);
            info = b.select(sound, info, here);
        }
        self.join(b, &[info], &[])
    }
}

fn conjugate(b: &mut Builder, x: Value) -> Value {
    by_parts(b, x, |b, which, x| if which == Unary::Imag { b.unary(Unary::Neg, x) } else { x })
}

/// `from - x * y`.
fn less_product(b: &mut Builder, from: Value, x: Value, y: Value) -> Value {
    let product = b.binary(Binary::Mul, x, y);
    b.binary(Binary::Sub, from, product)
}

/// The upper factor of a matrix is the transposed lower factor of its transpose.
fn cholesky(b: &mut Builder, a: Value, lower: bool) -> Values {
    let dtype = b.dtype(a);
    let mut l = Matrix::split(b, a, !lower, false);
    let n = l.rows.len();
    let mut positive = Vec::new();
    for j in 0..n {
        let square = b.convert(l.rows[j][j], dtype.real());
        positive.push(b.compare_int(Direction::Gt, square, 0));
        let root = b.unary(Unary::Sqrt, square);
        l.rows[j][j] = b.convert(root, dtype);
        for i in j + 1..n {
            l.rows[i][j] = by_parts(b, l.rows[i][j], |b, _, x| b.binary(Binary::Div, x, root));
            for k in j + 1..=i {
                let mirrored = conjugate(b, l.rows[k][j]);
                l.rows[i][k] = less_product(b, l.rows[i][k], l.rows[i][j], mirrored);
            }
        }
    }
    let zero = b.int_like(l.rows[0][0], 0);
    let entry = |position: usize| {
        let (i, j) =
            if lower { (position / n, position % n) } else { (position % n, position / n) };
        if j <= i { l.rows[i][j] } else { zero }
    };
    let entries: Vec<Value> = (0..n * n).map(entry).collect();
    smallvec![l.join(b, &entries, &[n, n]), l.info(b, &positive)]
}

/// Solves `a x = rhs` for the rows of `x`, or for its columns unless `left`.
fn substitute(
    b: &mut Builder,
    a: &Matrix,
    rhs: Value,
    left: bool,
    lower: bool,
    unit_diagonal: bool,
) -> Value {
    let (n, dim) = (a.rows.len(), a.batch.len() + usize::from(!left));
    let mut x: Values = (0..n).map(|i| b.slice_dim(rhs, dim, i, i + 1)).collect();
    let (shape, dims) = (b.shape(x[0]), (0..=a.batch.len()).collect::<Dims>());
    let order: Dims = if lower { (0..n).collect() } else { (0..n).rev().collect() };
    for (solved, &i) in order.iter().enumerate() {
        for &j in &order[..solved] {
            let coefficient = b.broadcast(a.rows[i][j], &shape, &dims);
            x[i] = less_product(b, x[i], coefficient, x[j]);
        }
        if !unit_diagonal {
            let diagonal = b.broadcast(a.rows[i][i], &shape, &dims);
            x[i] = b.binary(Binary::Div, x[i], diagonal);
        }
    }
    b.concat(&x, dim)
}

fn lu(b: &mut Builder, a: Value) -> Values {
    let mut a = Matrix::split(b, a, false, false);
    let (m, n) = (a.rows.len(), a.rows[0].len());
    let (mut pivots, mut regular) = (Vec::new(), Vec::new());
    for j in 0..m.min(n) {
        pivots.push(pivot(b, &mut a, j));
        let diagonal = a.rows[j][j];
        let nonzero = b.compare_int(Direction::Ne, diagonal, 0);
        regular.push(nonzero);
        for i in j + 1..m {
            let quotient = b.binary(Binary::Div, a.rows[i][j], diagonal);
            a.rows[i][j] = b.select(nonzero, quotient, a.rows[i][j]);
            for k in j + 1..n {
                a.rows[i][k] = less_product(b, a.rows[i][k], a.rows[i][j], a.rows[j][k]);
            }
        }
    }
    let packed = a.join(b, &a.rows.concat(), &[m, n]);
    smallvec![packed, a.join(b, &pivots, &[pivots.len()]), a.info(b, &regular)]
}

/// Exchanges row `j` with the first row from there on whose entry in column `j` is greatest, and
/// gives that row's number, counted from 1.
fn pivot(b: &mut Builder, a: &mut Matrix, j: usize) -> Value {
    let (mut greatest, mut pivot) = (magnitude(b, a.rows[j][j]), a.int(b, j + 1));
    for i in j + 1..a.rows.len() {
        let (size, number) = (magnitude(b, a.rows[i][j]), a.int(b, i + 1));
        let greater = b.compare(Direction::Gt, size, greatest);
        (greatest, pivot) = (b.select(greater, size, greatest), b.select(greater, number, pivot));
    }
    for i in j + 1..a.rows.len() {
        let chosen = b.compare_int(Direction::Eq, pivot, i as i128 + 1);
        for k in 0..a.rows[i].len() {
            let (upper, lower) = (a.rows[j][k], a.rows[i][k]);
            a.rows[j][k] = b.select(chosen, lower, upper);
            a.rows[i][k] = b.select(chosen, upper, lower);
        }
    }
    pivot
}

/// The size by which LAPACK chooses pivots: the sum of the parts' absolute values.
fn magnitude(b: &mut Builder, x: Value) -> Value {
    if !b.dtype(x).is_complex() {
        return b.unary(Unary::Abs, x);
    }
    let [real, imaginary] = [Unary::Real, Unary::Imag].map(|which| {
        let part = b.unary(which, x);
        b.unary(Unary::Abs, part)
    });
    b.binary(Binary::Add, real, imaginary)
}
