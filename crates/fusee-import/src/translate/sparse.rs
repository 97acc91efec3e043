//! Builds the calls of `jax.experimental.sparse` from gathers and scatters.

use fusee_graph::{
    Binary, Builder, DType, Direction, Error, Linalg, MatrixOp, Op, Result, Scalar, Type, Unary,
    Value, Values, ensure,
};
use smallvec::smallvec;

use super::formula::{filled, formula};
use super::linalg::routine;
use super::lookup::{read, sum_into};
use super::step::{Step, bad_attribute};

/// A system of more unknowns is too large to solve as a dense one.
const MOST_UNKNOWNS: usize = 1 << 14;

/// How a matrix says which row each entry is in.
#[derive(Clone, Copy)]
enum Format {
    /// By a list of rows.
    Coordinates,
    /// By where each row starts.
    Compressed,
}

/// The entries of a matrix, as three lists.
struct Entries {
    values: Value,
    rows: Value,
    columns: Value,
}

/// Translates a custom call, if its target is one for sparse matrices.
pub(super) fn call(b: &mut Builder, target: &str, step: &Step) -> Result<Option<Values>> {
    let name = target.trim_end_matches("_v2").trim_end_matches("_ffi");
    let (format, action) = match name.strip_prefix("cusparse_").and_then(|n| n.split_once('_')) {
        Some(("coo", action)) => (Format::Coordinates, action),
        Some(("csr", action)) => (Format::Compressed, action),
        _ if name == "cusolver_csrlsvqr" => return solve(b, step),
        _ if name == "cpu_csr_sparse_dense" => {
            let [values, starts, columns, dense] = step.operands()?;
            let entries = Entries::new(b, Format::Compressed, [values, columns, starts])?;
            return Ok(Some(smallvec![entries.times(b, dense, &step.result()?)?]));
        }
        _ => return Ok(None),
    };
    let result = step.results.first().ok_or_else(|| bad_attribute("results"))?;
    let mut results = match action {
        "fromdense" => from_dense(b, format, step)?,
        "todense" => smallvec![Entries::new(b, format, step.operands()?)?.to_dense(b, result)?],
        "matvec" | "matmat" => {
            let [values, first, second, dense] = step.operands()?;
            let mut entries = Entries::new(b, format, [values, first, second])?;
            if is_transposed(step) {
                std::mem::swap(&mut entries.rows, &mut entries.columns);
            }
            smallvec![entries.times(b, dense, result)?]
        }
        _ => return Ok(None),
    };
    // A further result is a workspace.
    results.extend(step.results.iter().skip(results.len()).map(|ty| filled(b, ty, 0.0)));
    Ok(Some(results))
}

/// Older calls carry a structure of C, which ends with the operation to apply to the matrix.
fn is_transposed(step: &Step) -> bool {
    match step.bytes("opaque") {
        Some(structure) => !structure.ends_with(&[0; 4]),
        None => step.flag("transpose").unwrap_or(false),
    }
}

impl Entries {
    /// From the values, and then the rows and the columns, or the columns and the rows' starts.
    fn new(b: &mut Builder, format: Format, [values, first, second]: [Value; 3]) -> Result<Self> {
        let [ty, index, other] = [values, first, second].map(|x| b.ty(x).clone());
        let paired = match format {
            Format::Coordinates => other == index,
            Format::Compressed => other.dtype == index.dtype && other.rank() == 1,
        };
        let lists = ty.rank() == 1 && index.shape == ty.shape && index.dtype.is_integer();
        ensure!(lists && paired && ty.dtype != DType::Token, "its lists of entries do not suit");
        let Format::Compressed = format else {
            return Ok(Self { values, rows: first, columns: second });
        };
        // An entry's row is the number of rows that end at or before it.
        ensure!(other.count() > 0, "its rows have no end");
        let ends = b.slice_dim(second, 0, 1, other.count());
        let ones = b.int_like(ends, 1);
        let endings = sum_into(b, &ty.shape, &[(0, ends)], ones, false);
        Ok(Self { values, rows: running_sum(b, endings), columns: first })
    }

    fn to_dense(&self, b: &mut Builder, ty: &Type) -> Result<Value> {
        ensure!(ty.rank() == 2 && ty.dtype == b.dtype(self.values), "its entries cannot give {ty}");
        Ok(sum_into(b, &ty.shape, &[(0, self.rows), (1, self.columns)], self.values, false))
    }

    /// The product with a dense vector or matrix. Entries that lie outside are left out.
    fn times(&self, b: &mut Builder, dense: Value, ty: &Type) -> Result<Value> {
        let given = b.ty(dense).clone();
        let suits = ty.rank() > 0 && given.rank() > 0 && given.shape[1..] == ty.shape[1..];
        let numbers = ty.dtype != DType::Token && given.dtype != DType::Token;
        ensure!(suits && numbers, "a product with {given} cannot be {ty}");
        if given.count() == 0 {
            return Ok(filled(b, ty, 0.0));
        }
        let factors = read(b, dense, &[(0, self.columns)]);
        let values = b.broadcast(self.values, &b.shape(factors), &[0]);
        let [values, factors] = [values, factors].map(|x| b.convert(x, ty.dtype));
        let terms = b.binary(Binary::Mul, values, factors);

        let unsigned = b.convert(self.columns, DType::U64);
        let inside = b.compare_int(Direction::Lt, unsigned, given.shape[0] as i128);
        let nowhere = b.int_like(self.rows, -1);
        let rows = b.select(inside, self.rows, nowhere);
        Ok(sum_into(b, &ty.shape, &[(0, rows)], terms, false))
    }
}

fn running_sum(b: &mut Builder, list: Value) -> Value {
    let dtype = b.dtype(list);
    let (zero, combiner) =
        (b.scalar(Scalar::from_int(dtype, 0)), Builder::combiner(Binary::Add, dtype));
    b.add(Op::Scan { dim: 0, reverse: false, combiner }, &[list, zero])
}

/// The first entries that are not zero, in row-major order. Zeros fill the rest of the lists.
fn from_dense(b: &mut Builder, format: Format, step: &Step) -> Result<Values> {
    let [dense] = step.operands()?;
    let ty = b.ty(dense).clone();
    let (&[_, columns], Some(list)) = (&ty.shape[..], step.results.get(1)) else {
        return Err(Error::invalid("it needs a matrix, and gives three lists"));
    };
    let suits = list.rank() == 1 && list.dtype.is_integer() && ty.dtype != DType::Token;
    ensure!(suits, "its positions cannot be {list}");
    let wide = if i32::try_from(ty.count()).is_ok() { DType::I32 } else { DType::I64 };

    let flat = b.reshape(dense, &[ty.count()]);
    let counts = b.compare_int(Direction::Ne, flat, 0);
    let ones = b.convert(counts, wide);
    let so_far = running_sum(b, ones);
    let slots = formula(b, [so_far, counts], |[n, counts]| (n.unless(!counts, 0) - 1).value);
    let positions = b.iota(wide, &[ty.count()], 0);
    let [values, positions] =
        [flat, positions].map(|x| sum_into(b, &list.shape, &[(0, slots)], x, true));
    let [row, column] =
        [Binary::Div, Binary::Rem].map(|op| b.binary_int(op, positions, columns.max(1) as i128));
    let indices = match format {
        Format::Coordinates => [row, column],
        Format::Compressed => {
            let (ones, zero) = (b.reshape(ones, &ty.shape), b.scalar(Scalar::from_int(wide, 0)));
            let lengths = b.reduce(Binary::Add, ones, zero, &[1]);
            let lengths = b.pad_dim(lengths, zero, 0, 1, 0);
            let starts = running_sum(b, lengths);
            [column, b.binary_int(Binary::Min, starts, list.count() as i128)]
        }
    };
    Ok([values].into_iter().chain(indices.map(|x| b.convert(x, list.dtype))).collect())
}

/// Solves a square system by a dense QR factorisation, if it is small enough. A matrix that is
/// singular within the call's tolerance gives NaNs.
fn solve(b: &mut Builder, step: &Step) -> Result<Option<Values>> {
    let [values, columns, starts, rhs] = step.operands()?;
    let ty = b.ty(rhs).clone();
    ensure!(ty.rank() == 1, "its right-hand side cannot be {ty}");
    let n = ty.count();
    if n > MOST_UNKNOWNS {
        return Ok(None);
    }
    let entries = Entries::new(b, Format::Compressed, [values, columns, starts])?;
    let matrix = entries.to_dense(b, &Type::new(ty.dtype, &[n, n]))?;
    let factors = routine(b, Linalg::Qr, &[matrix])?;
    let column = b.reshape(rhs, &[n, 1]);
    let rotate = Linalg::HouseholderMultiply { left: true, adjoint: true };
    let rotated = routine(b, rotate, &[factors[0], factors[1], column])?[0];
    let op = MatrixOp::Identity;
    let substitute = Linalg::TriangularSolve { left: true, lower: false, unit_diagonal: false, op };
    let solution = routine(b, substitute, &[factors[0], rotated])?[0];
    let solution = b.reshape(solution, &[n]);
    if n == 0 {
        return Ok(Some(smallvec![solution]));
    }

    let along = b.iota(DType::I32, &[n], 0);
    let diagonal = read(b, factors[0], &[(0, along), (1, along)]);
    let sizes = b.unary(Unary::Abs, diagonal);
    let tolerance = b.float_like(sizes, step.float("tol")?);
    let vanishes = b.compare(Direction::Le, sizes, tolerance);
    let never = b.scalar(Scalar::from_int(DType::Bool, 0));
    let singular = b.reduce(Binary::Or, vanishes, never, &[0]);
    let (singular, nan) = (b.broadcast(singular, &[n], &[]), b.float_like(solution, f64::NAN));
    Ok(Some(smallvec![b.select(singular, nan, solution)]))
}
