//! Translates factorisations and solves, from StableHLO's operations and from the calls of LAPACK
//! and cuSOLVER that JAX emits. Their layouts are ignored: the graph's routines take logical matrices.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Dot, Elementwise, Linalg, MatrixOp, Op, Precision,
    Result, Routine, Scalar, SingularVectors, Type, Unary, Value, Values, ensure,
};
use smallvec::smallvec;

use super::formula::{filled, formula};
use super::loops;
use super::stablehlo::convert;
use super::step::{Step, bad_attribute};

/// Applies a routine, in `f32` if the matrices are narrower.
pub(super) fn routine(b: &mut Builder, kind: Linalg, args: &[Value]) -> Result<Values> {
    let narrow = args.first().map(|&a| b.dtype(a)).filter(|dtype| dtype.is_narrow_float());
    let recast = |b: &mut Builder, values: &[Value], from, to| -> Values {
        let pair = narrow.and(Option::zip(from, to));
        let recast =
            |&x: &Value| pair.filter(|p| b.dtype(x) == p.0).map_or(x, |p| b.convert(x, p.1));
        values.iter().map(recast).collect()
    };
    let args = recast(b, args, narrow, Some(DType::F32));
    let results =
        b.try_add(Op::Routine(Box::new(Routine::Linalg { kind, column_major: false })), &args)?;
    Ok(recast(b, &results, Some(DType::F32), narrow))
}

/// As in XLA, the other triangle is zero, and a matrix that is not positive definite gives NaNs.
pub(super) fn cholesky(b: &mut Builder, step: &Step) -> Result<Value> {
    let lower = step.flag("lower")?;
    let results = routine(b, Linalg::Cholesky { lower }, &step.args)?;
    let shape = b.shape(results[0]);
    let rows = shape.len() - 2;
    let info = b.broadcast(results[1], &shape, &(0..rows).collect::<Dims>());
    let [row, column] = [rows, rows + 1].map(|dim| b.iota(DType::I32, &shape, dim));
    let outside = b.compare(if lower { Direction::Lt } else { Direction::Gt }, row, column);
    Ok(formula(b, [results[0], info, outside], |[factor, info, outside]| {
        factor.unless(outside, 0.0).unless(info.ne(0), f64::NAN).value
    }))
}

pub(super) fn triangular_solve(b: &mut Builder, step: &Step) -> Result<Values> {
    use MatrixOp::{Adjoint, Identity, Transpose};
    let ops = [("NO_TRANSPOSE", Identity), ("TRANSPOSE", Transpose), ("ADJOINT", Adjoint)];
    let kind = Linalg::TriangularSolve {
        left: step.flag("left_side")?,
        lower: step.flag("lower")?,
        unit_diagonal: step.flag("unit_diagonal")?,
        op: step.choice("transpose_a", &ops)?,
    };
    routine(b, kind, &step.args)
}

/// Where a result of a library's call comes from.
#[derive(Clone, Copy)]
enum Output {
    /// This result of the routine.
    Same(usize),
    /// The real or the imaginary part of this result.
    Part(Unary, usize),
    /// The adjoint of this result.
    Adjoint(usize),
    /// These eigenvectors, as the real matrix that LAPACK packs conjugate pairs into.
    Packed(usize),
    /// Zeros: scratch space, or a status that cannot be a failure.
    Zero,
}

/// The name of a call's routine, without its library, its element type or `_ffi`.
fn routine_name(target: &str) -> Option<&str> {
    match target.split_once('_') {
        Some(("lapack", name)) => name.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi"),
        Some(("cusolver", name)) => name.strip_suffix("_ffi"),
        Some(("cuhybrid", name)) => Some(name),
        _ => matches!(target, "Qr" | "ProductOfElementaryHouseholderReflectors").then_some(target),
    }
}

/// Whether an option is on. LAPACK gives it as a letter, and cuSOLVER as a flag of another name.
fn option(step: &Step, lettered: &str, letter: u8, flag: &str) -> Result<bool> {
    match step.attribute(lettered) {
        Some(_) => Ok(step.natural(lettered)? == usize::from(letter)),
        None => step.flag(flag),
    }
}

/// The routine that serves a call, and how its results become the call's.
fn describe(name: &str, step: &Step, real: bool) -> Result<Option<(Linalg, &'static [Output])>> {
    use Output::{Adjoint, Packed, Part, Same, Zero};
    use Unary::{Imag, Real};
    let lower = option(step, "uplo", b'L', "lower")?;
    Ok(Some(match name {
        "potrf" => (Linalg::Cholesky { lower }, &[Same(0), Same(1)]),
        "getrf" => (Linalg::Lu, &[Same(0), Same(1), Same(2)]),
        "geqrf" | "Qr" => (Linalg::Qr, &[Same(0), Same(1)]),
        "geqp3" => (Linalg::PivotedQr, &[Same(0), Same(1), Same(2)]),
        "orgqr" | "ungqr" | "ProductOfElementaryHouseholderReflectors" => {
            (Linalg::HouseholderProduct, &[Same(0)])
        }
        "ormqr" | "unmqr" => {
            let (left, adjoint) = (step.flag("left")?, step.flag("transpose")?);
            (Linalg::HouseholderMultiply { left, adjoint }, &[Same(0)])
        }
        "syevd" | "heevd" => (Linalg::Eigh { lower }, &[Same(0), Same(1), Same(2)]),
        "gehrd" => (Linalg::Hessenberg, &[Same(0), Same(1), Zero]),
        "sytrd" | "hetrd" => {
            (Linalg::Tridiagonal { lower }, &[Same(0), Same(1), Same(2), Same(3), Zero])
        }
        "gees" if real => {
            (Linalg::Schur, &[Same(0), Same(1), Part(Real, 2), Part(Imag, 2), Zero, Same(3)])
        }
        "gees" => (Linalg::Schur, &[Same(0), Same(1), Same(2), Zero, Same(3)]),
        "trsm" => {
            let op = match u8::try_from(step.natural("trans_x")?) {
                Ok(b'N') => MatrixOp::Identity,
                Ok(b'T') => MatrixOp::Transpose,
                Ok(b'C') => MatrixOp::Adjoint,
                _ => return Err(bad_attribute("trans_x")),
            };
            let left = step.natural("side")? == usize::from(b'L');
            let unit_diagonal = step.natural("diag")? == usize::from(b'U');
            (Linalg::TriangularSolve { left, lower, unit_diagonal, op }, &[Same(0)])
        }
        "geev" | "eig_real" | "eig_comp" => {
            let left = option(step, "compute_left", b'V', "left")?;
            let right = option(step, "compute_right", b'V', "right")?;
            let cusolver = name == "geev" && step.attribute("left").is_some();
            let outputs: &[_] = match (cusolver, real) {
                (true, true) => &[Zero, Same(0), Packed(1), Packed(2), Same(3)],
                (true, false) => &[Zero, Same(0), Same(1), Same(2), Same(3)],
                (false, true) => &[Part(Real, 0), Part(Imag, 0), Same(1), Same(2), Same(3)],
                (false, false) => &[Same(0), Same(1), Same(2), Same(3)],
            };
            (Linalg::Eig { left, right }, outputs)
        }
        "gesdd" | "gesvd" | "gesvdj" | "gesvdp" => {
            let full = option(step, "mode", b'A', "full_matrices")?;
            let any = full && step.attribute("mode").is_some()
                || option(step, "mode", b'S', "compute_uv")?;
            let vectors = if full { SingularVectors::Full } else { SingularVectors::Thin };
            match name {
                _ if !any => {
                    (Linalg::Svd(SingularVectors::None), &[Zero, Same(0), Zero, Zero, Same(1)])
                }
                "gesvdj" | "gesvdp" => {
                    (Linalg::Svd(vectors), &[Zero, Same(0), Same(1), Adjoint(2), Same(3)])
                }
                _ if step.flag("transposed")? => {
                    (Linalg::Svd(vectors), &[Zero, Same(0), Same(2), Same(1), Same(3)])
                }
                _ => (Linalg::Svd(vectors), &[Zero, Same(0), Same(1), Same(2), Same(3)]),
            }
        }
        _ => return Ok(None),
    }))
}

/// Translates a custom call, if its target is a library's routine that is known.
pub(super) fn library_call(b: &mut Builder, target: &str, step: &Step) -> Result<Option<Values>> {
    let (Some(name), Some(&a)) = (routine_name(target), step.args.first()) else { return Ok(None) };
    match name {
        "syrk" => return Ok(Some(smallvec![symmetric_product(b, step)?])),
        "gtsv" => {
            let [solution, info] = loops::solve_tridiagonal(b, step.operands()?, false)?;
            return Ok(Some([&step.args[..3], &[solution, info]].concat().into()));
        }
        _ => {}
    }
    let Some((kind, outputs)) = describe(name, step, !b.dtype(a).is_complex())? else {
        return Ok(None);
    };
    let made = routine(b, kind, &step.args)?;
    let results = outputs.iter().zip(&step.results).map(|(&output, ty)| match output {
        Output::Same(position) => made[position],
        Output::Part(part, position) => b.unary(part, made[position]),
        Output::Adjoint(position) => adjoint(b, made[position]),
        Output::Packed(position) => pack_conjugate_pairs(b, made[0], made[position]),
        Output::Zero => filled(b, ty, 0.0),
    });
    Ok(Some(results.collect()))
}

fn adjoint(b: &mut Builder, matrices: Value) -> Value {
    let rank = b.ty(matrices).rank();
    let order: Dims = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let transposed = b.transpose(matrices, &order);
    formula(b, [transposed], |[x]| x.conjugate().value)
}

/// The two columns of a conjugate pair become the first one's real and imaginary parts.
fn pack_conjugate_pairs(b: &mut Builder, values: Value, vectors: Value) -> Value {
    let shape = b.shape(vectors);
    let columns: Dims = (0..shape.len() - 2).chain([shape.len() - 1]).collect();
    let values = b.broadcast(values, &shape, &columns);
    formula(b, [values, vectors], |[w, v]| v.real().unless(w.imag().lt(0.0), -v.imag()).value)
}

/// `alpha * a * transpose(a) + beta * c`
fn symmetric_product(b: &mut Builder, step: &Step) -> Result<Value> {
    let [a, c, alpha, beta] = step.operands()?;
    let Type { dtype, shape } = b.ty(a).clone();
    ensure!(shape.len() >= 2, "it needs matrices");
    let batch: Dims = (0..shape.len() - 2).collect();
    let summed: Dims = smallvec![shape.len() - 1 - usize::from(step.flag("transpose")?)];
    let (batch, contracted) = ([batch.clone(), batch], [summed.clone(), summed]);
    let dot = Dot { batch, contracted, dtype, precision: Precision::Highest };
    let product = b.try_add(Op::Dot(Box::new(dot)), &[a, a])?[0];
    let mut sum = b.full(&b.shape(product), Scalar::from_int(dtype, 0));
    for (matrix, factor) in [(product, alpha), (c, beta)] {
        let factor = convert(b, factor, dtype)?;
        let factor =
            b.try_add(Op::Broadcast { shape: b.shape(sum), dims: Dims::new() }, &[factor])?[0];
        let term =
            b.try_add(Op::Elementwise(Elementwise::Binary(Binary::Mul)), &[factor, matrix])?[0];
        sum = b.binary(Binary::Add, sum, term);
    }
    Ok(sum)
}
