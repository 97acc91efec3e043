//! Builds the sequential algorithms that JAX calls libraries for, as loops of the graph.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Op, Result, Scalar, Type, Unary, Value, Values,
    ensure, other_dims, pick,
};
use smallvec::smallvec;

use super::formula::{filled, formula};
use super::step::Step;

/// Runs `body` for each `i32` position below `trips`, or down from it if `reverse`. The body takes
/// the position, the carried values and the fixed ones, and gives the next carried values.
pub(super) fn counted(
    b: &mut Builder,
    (trips, reverse): (usize, bool),
    carried: &[Value],
    fixed: &[Value],
    body: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Values,
) -> Values {
    if trips == 0 {
        return carried.into();
    }
    let dtype = if i32::try_from(trips).is_ok() { DType::I32 } else { DType::I64 };
    let args = [&[b.scalar(Scalar::from_int(dtype, 0))], carried, fixed].concat();
    let types = b.types(&args);
    let condition = Builder::region(&types, |b, args| {
        smallvec![b.compare_int(Direction::Lt, args[0], trips as i128)]
    });
    let body = Builder::region(&types, |b, args| {
        let last = b.int_like(args[0], trips as i128 - 1);
        let position = if reverse { b.binary(Binary::Sub, last, args[0]) } else { args[0] };
        let (carried, fixed) = args[1..].split_at(carried.len());
        let mut next = body(b, position, carried, fixed);
        next.insert(0, b.binary_int(Binary::Add, args[0], 1));
        next
    });
    b.add_multi(Op::While([condition, body]), &args)[1..].into()
}

/// The shape of one slice of `x` along `dim`, and the operands that give its start.
fn slice_at(b: &mut Builder, x: Value, dim: usize, position: Value) -> (Dims, Values) {
    let mut shape = b.shape(x);
    shape[dim] = 1;
    let mut starts: Values = smallvec![b.int_like(position, 0); shape.len()];
    starts[dim] = position;
    (shape, starts)
}

/// `x` at `position` along `dim`, without that dimension.
pub(super) fn take(b: &mut Builder, x: Value, dim: usize, position: Value) -> Value {
    let (shape, starts) = slice_at(b, x, dim, position);
    let kept = pick(&shape, &other_dims(shape.len(), &[&[dim]]));
    let slice = b.add(Op::DynamicSlice(shape), &[&[x], &starts[..]].concat());
    b.reshape(slice, &kept)
}

/// `x` with `slice` at `position` along `dim`.
pub(super) fn put(b: &mut Builder, x: Value, dim: usize, position: Value, slice: Value) -> Value {
    let (shape, starts) = slice_at(b, x, dim, position);
    let slice = b.reshape(slice, &shape);
    b.add(Op::DynamicUpdateSlice, &[&[x, slice], &starts[..]].concat())
}

/// `x` repeated along the further, inner dimensions of `like`.
fn widen(b: &mut Builder, x: Value, like: Value) -> Value {
    b.broadcast(x, &b.shape(like), &(0..b.ty(x).rank()).collect::<Dims>())
}

/// The order of rows after LU's swaps. Each position follows its own row back through the swaps,
/// so a step needs no gather.
pub(super) fn pivots_to_permutation(b: &mut Builder, step: &Step) -> Result<Value> {
    let ([pivots], result) = (step.operands()?, step.result()?);
    let (ty, last) = (b.ty(pivots).clone(), result.rank().saturating_sub(1));
    let suits = ty.dtype == DType::I32 && ty.rank() == last + 1 && result.rank() == ty.rank();
    ensure!(suits && ty.shape[..last] == result.shape[..last], "{ty} cannot give {result}");
    let identity = b.iota(DType::I32, &result.shape, last);
    let rows = counted(b, (ty.shape[last], true), &[identity], &[pivots], |b, i, rows, pivots| {
        let pivot = take(b, pivots[0], last, i);
        let i = b.convert(i, DType::I32);
        let [i, pivot] = [i, pivot].map(|x| widen(b, x, rows[0]));
        formula(b, [rows[0], i, pivot], |[row, i, pivot]| {
            smallvec![row.unless(row.eq(i), pivot).unless(row.eq(pivot), i).value]
        })
    });
    Ok(rows[0])
}

/// The upper Cholesky factor after a vector's outer product is added, by a rotation for each row.
pub(super) fn cholesky_update(b: &mut Builder, step: &Step) -> Result<Values> {
    let [factor, vector] = step.operands()?;
    let Type { dtype, shape } = b.ty(vector).clone();
    let square = Type::new(dtype, &[&shape[..], &shape[shape.len().saturating_sub(1)..]].concat());
    ensure!(
        dtype.is_float() && !shape.is_empty() && *b.ty(factor) == square,
        "its operands do not suit"
    );
    let last = shape.len() - 1;
    Ok(counted(b, (shape[last], false), &[factor, vector], &[], |b, k, state, _| {
        let row = take(b, state[0], last, k);
        let [x, y] = [row, state[1]].map(|whole| {
            let element = take(b, whole, last, k);
            widen(b, element, row)
        });
        let [row, vector] = formula(b, [row, state[1], x, y], |[row, vector, x, y]| {
            let scale = x.abs().max(y.abs());
            let [u, v] = [x / scale, y / scale];
            let inverse_length = (u * u + v * v).rsqrt();
            let cos = (u * inverse_length).unless(y.eq(0.0), 1.0);
            let sin = (v * inverse_length).unless(y.eq(0.0), 0.0);
            [(cos * row + sin * vector).value, (cos * vector - sin * row).value]
        });
        smallvec![put(b, state[0], last, k, row), vector]
    }))
}

/// Solves tridiagonal systems by elimination with partial pivoting, as LAPACK's `gtsv` does.
/// Gives the solutions, and for each system 1 if it is singular or else 0. If `perturb`, a pivot
/// that vanishes is replaced by a small one.
pub(super) fn solve_tridiagonal(
    b: &mut Builder,
    operands @ [below, diagonal, above, rhs]: [Value; 4],
    perturb: bool,
) -> Result<[Value; 2]> {
    let ty = b.ty(diagonal).clone();
    let (dtype, rhs_type) = (ty.dtype, b.ty(rhs));
    let alike = *b.ty(below) == ty && *b.ty(above) == ty && rhs_type.dtype == dtype;
    let stacked =
        ty.rank() > 0 && rhs_type.rank() == ty.rank() + 1 && rhs_type.shape.starts_with(&ty.shape);
    let format = dtype.real().float_format().filter(|_| alike && stacked);
    let Some(format) = format else {
        return Err(fusee_graph::Error::invalid("its operands do not suit"));
    };
    let dim = ty.rank() - 1;
    if ty.shape[dim] == 0 {
        return Ok([rhs, filled(b, &Type::new(DType::I32, &ty.shape[..dim]), 0.0)]);
    }

    let [mut pivots, first, second, reduced] = eliminate(b, operands, dim);
    let sizes = b.unary(Unary::Abs, pivots);
    let zero = b.scalar(Scalar::from_int(dtype.real(), 0));
    let vanishes = b.compare_int(Direction::Eq, sizes, 0);
    if perturb {
        let largest = b.reduce(Binary::Max, sizes, zero, &[dim]);
        let largest = widen(b, largest, pivots);
        let epsilon = 0.5_f64.powi(format.mantissa_bits as i32);
        pivots = formula(b, [pivots, largest, vanishes], |[pivot, largest, vanishes]| {
            pivot.unless(vanishes, (largest.unless(largest.eq(0.0), 1.0) * epsilon).to(dtype)).value
        });
    }
    let never = b.scalar(Scalar::from_int(DType::Bool, 0));
    let singular = b.reduce(Binary::Or, vanishes, never, &[dim]);

    // Carries the solution, and its last two rows.
    let row_shape = pick(&b.shape(rhs), &other_dims(dim + 2, &[&[dim]]));
    let none = filled(b, &Type::new(dtype, &row_shape), 0.0);
    let trips = (ty.shape[dim], true);
    let solved = counted(
        b,
        trips,
        &[reduced, none, none],
        &[pivots, first, second],
        |b, i, state, upper| {
            let [pivot, first, second] = [0, 1, 2].map(|band| {
                let entry = take(b, upper[band], dim, i);
                widen(b, entry, state[1])
            });
            let terms = [take(b, state[0], dim, i), state[1], state[2], pivot, first, second];
            let x =
                formula(b, terms, |[y, x1, x2, u0, u1, u2]| ((y - u1 * x1 - u2 * x2) / u0).value);
            smallvec![put(b, state[0], dim, i, x), x, state[1]]
        },
    );
    Ok([solved[0], b.convert(singular, DType::I32)])
}

/// The three bands of the upper triangular factor, and the right-hand sides that go with it.
fn eliminate(b: &mut Builder, [below, diagonal, above, rhs]: [Value; 4], dim: usize) -> [Value; 4] {
    let n = b.ty(diagonal).shape[dim];
    // The last entry above the diagonal lies outside the matrix, and may hold anything.
    let zero = b.scalar(Scalar::from_int(b.dtype(above), 0));
    let above = b.slice_dim(above, dim, 0, n - 1);
    let above = b.pad_dim(above, zero, dim, 0, 1);
    let [start, end] = [0, n - 1].map(|i| b.scalar(Scalar::from_int(DType::I64, i as i128)));

    // Carries the four results, then the one row that is left over: two entries and its right side.
    let (band, sides) = (b.int_like(diagonal, 0), b.int_like(rhs, 0));
    let [p, q, r] = [diagonal, above, rhs].map(|x| take(b, x, dim, start));
    let (carried, fixed) = ([band, band, band, sides, p, q, r], [below, diagonal, above, rhs]);
    let state = counted(b, (n - 1, false), &carried, &fixed, |b, i, state, matrix| {
        let next = b.binary_int(Binary::Add, i, 1);
        let [l, d, u, y] = [0, 1, 2, 3].map(|part| take(b, matrix[part], dim, next));
        let terms = [state[4], state[5], state[6], l, d, u, y];
        let rows = formula(b, terms, |[p, q, r, l, d, u, y]| {
            let swap = l.abs().gt(p.abs());
            let [swap_wide, zero] = [swap.with(|b, x| widen(b, x, r.value)), p.constant(0.0)];
            let top = [
                p.unless(swap, l),
                q.unless(swap, d),
                zero.unless(swap, u),
                r.unless(swap_wide, y),
            ];
            let bottom = [
                l.unless(swap, p),
                d.unless(swap, q),
                u.unless(swap, zero),
                y.unless(swap_wide, r),
            ];
            let factor = (bottom[0] / top[0]).unless(top[0].eq(0.0), 0.0);
            let factors = [factor, factor, factor.with(|b, x| widen(b, x, r.value))];
            let left = [1, 2, 3].map(|k| (bottom[k] - factors[k - 1] * top[k]).value);
            (top.map(|x| x.value), left)
        });
        let stored = (0..4).map(|part| put(b, state[part], dim, i, rows.0[part]));
        stored.chain(rows.1).collect()
    });
    [put(b, state[0], dim, end, state[4]), state[1], state[2], put(b, state[3], dim, end, state[6])]
}
