//! Recipes for products, convolutions, transforms and factorisations.

use fusee_graph::{
    Activation, Binary, Conv, DType, Dims, Dot, Fft, FftKind, Linalg, Literal, MatrixOp, Op,
    Precision, Routine, Scalar, Type, Unary, Value, Values, Window, inverse, pick,
};

use super::combining::window;
use super::{Generator, data, one};

/// How many multiplications a product may take, for each element that a tensor may have.
const WORK_PER_ELEMENT: usize = 40;

fn result_dtype(g: &mut Generator, operands: DType) -> DType {
    match g.random.one_in(3) {
        true if operands.is_narrow_float() => DType::F32,
        true if operands.is_integer() && operands.bits() < 32 => DType::I32,
        true if operands == DType::F32 && g.random.one_in(3) => {
            g.random.pick(&[DType::BF16, DType::F64])
        }
        _ => operands,
    }
}

pub(super) fn dot(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let ty = g.b.ty(x).clone();
    let order = g.random.permutation(ty.rank());
    let summed = g.random.pick(&[0, 1, 1, 1, 1, 1, 2]).min(ty.rank());
    let shared = (summed + g.random.pick(&[0, 0, 1, 2])).min(ty.rank());
    let mut extents = pick(&ty.shape, &order[..shared]);
    extents.extend((0..g.random.pick(&[0, 1, 1, 1, 2])).map(|_| g.extent()));
    let work = ty.count() * extents[shared..].iter().product::<usize>();
    (g.fits(&extents) && work <= WORK_PER_ELEMENT * g.most_elements()).then_some(())?;

    let places = g.random.permutation(extents.len());
    let y = g.operand(&Type::new(ty.dtype, &pick(&extents, &inverse(&places))));
    let mut dot = Dot {
        batch: [order[summed..shared].into(), places[summed..shared].into()],
        contracted: [order[..summed].into(), places[..summed].into()],
        dtype: result_dtype(g, ty.dtype),
        precision: Precision::Highest,
    };
    let mut args = [x, y];
    if g.random.one_in(2) {
        args.reverse();
        dot.batch.reverse();
        dot.contracted.reverse();
    }
    let (batch, left) = (dot.batch[0].len(), dot.free(0, g.b.ty(args[0]).rank()).len());
    let product = g.add(Op::Dot(Box::new(dot)), &args)?[0];
    // A gradient is often a product with its two sides swapped.
    let mut order: Dims = (0..g.b.ty(product).rank()).collect();
    order[batch..].rotate_left(if g.random.one_in(4) { left } else { 0 });
    one(g.b.transpose(product, &order))
}

/// A product or a convolution, and then some of what a library can do with the sums.
pub(super) fn layer(g: &mut Generator) -> Option<Values> {
    let mut x = if g.random.one_in(3) { convolution(g)?[0] } else { dense(g)? };
    let ty = g.b.ty(x).clone();
    (ty.dtype.is_float() && Scalar::zero(ty.dtype).is_some() && ty.rank() > 0).then_some(())?;
    let times = |g: &mut Generator, x: Value, factor: f64| {
        let factor = g.b.float_like(x, factor);
        g.b.binary(Binary::Mul, x, factor)
    };
    for step in g.random.permutation(3).into_iter().take(g.random.within(0..=3)) {
        let factor = g.random.pick(&[0.25, 3.0, -2.0]);
        let term = match step {
            0 => {
                x = times(g, x, factor);
                continue;
            }
            1 => {
                let dim = ty.rank() - 1;
                let bias = g.operand(&Type::new(ty.dtype, &ty.shape[dim..]));
                g.b.broadcast(bias, &ty.shape, &[dim])
            }
            _ => {
                let addend = g.operand(&ty);
                if g.random.one_in(3) { times(g, addend, factor) } else { addend }
            }
        };
        let [first, second] = if g.random.one_in(2) { [x, term] } else { [term, x] };
        x = g.b.binary(g.random.pick(&[Binary::Add, Binary::Add, Binary::Sub]), first, second);
    }
    let [zero, unit] = [0.0, 1.0].map(|value| g.b.float_like(x, value));
    one(match g.random.below(3) {
        0 => g.b.binary(Binary::Max, x, zero),
        1 => {
            let square = g.b.binary(Binary::Mul, x, x);
            let cube = g.b.binary(Binary::Mul, square, x);
            let cubic = times(g, cube, Activation::GELU_CUBIC);
            let sum = g.b.binary(Binary::Add, x, cubic);
            let argument = times(g, sum, Activation::GELU_SLOPE);
            let tangent = g.b.unary(Unary::Tanh, argument);
            let gate = g.b.binary(Binary::Add, unit, tangent);
            let [whole, halved] = if g.random.one_in(2) { [x, gate] } else { [gate, x] };
            let halved = times(g, halved, 0.5);
            g.b.binary(Binary::Mul, whole, halved)
        }
        _ => x,
    })
}

/// A product with a matrix of weights, whose rows are long enough for a library's epilogue.
fn dense(g: &mut Generator) -> Option<Value> {
    let (x, dim) = g.any_with_dim()?;
    let (ty, columns) = (g.b.ty(x).clone(), g.extent().max(8));
    let mut shape = [ty.shape[dim], columns];
    (g.fits(&shape) && ty.count() * columns <= WORK_PER_ELEMENT * g.most_elements())
        .then_some(())?;
    let summed = g.random.below(2);
    shape.swap(0, summed);
    let weights = g.operand(&Type::new(ty.dtype, &shape));
    let dot = Dot {
        batch: Default::default(),
        contracted: [dim, summed].map(|dim| Dims::from_elem(dim, 1)),
        dtype: result_dtype(g, ty.dtype),
        precision: g.random.pick(&[Precision::Default, Precision::Highest]),
    };
    Some(g.add(Op::Dot(Box::new(dot)), &[x, weights])?[0])
}

pub(super) fn convolution(g: &mut Generator) -> Option<Values> {
    let (dtype, spatial) = (g.dtype(), g.random.pick(&[0, 1, 1, 2, 2, 2, 2, 3]));
    let (plain, unit_stride) = (g.random.one_in(3), g.random.one_in(2));
    let mut windows: Vec<Window> = (0..spatial).map(|_| window(g, plain)).collect();
    windows.iter_mut().filter(|_| unit_stride).for_each(|window| window.stride = 1);
    let groups = g.random.pick(&[1, 1, 1, 2, 3]);
    let (feature_groups, batch_groups) = if g.random.one_in(3) { (1, groups) } else { (groups, 1) };
    let [batch, channels, features] = [(); 3]
        .map(|()| if g.random.one_in(2) { g.extent().min(40) } else { g.random.within(1..=3) });

    let mut input: Dims = Dims::from_slice(&[batch * batch_groups, channels * feature_groups]);
    input.extend((0..spatial).map(|_| g.extent()));
    let mut filter = Dims::from_slice(&[features * groups, channels]);
    filter.extend(windows.iter().map(|window| window.size));
    (g.fits(&input) && g.fits(&filter)).then_some(())?;
    let counts = windows.iter().zip(&input[2..]).map(|(window, &n)| window.count(n));
    let work = batch * counts.product::<usize>() * filter.iter().product::<usize>();
    (work <= WORK_PER_ELEMENT * g.most_elements() / 4).then_some(())?;

    let [input_dims, filter_dims, output_dims] = [(); 3].map(|()| match g.random.one_in(2) {
        true => [0, spatial + 1].into_iter().chain(1..=spatial).collect(),
        false => g.random.permutation(spatial + 2),
    });
    let input = g.operand(&Type::new(dtype, &pick(&input, &inverse(&input_dims))));
    let mut filter = g.operand(&Type::new(dtype, &pick(&filter, &inverse(&filter_dims))));
    if g.random.one_in(3) {
        filter = g.b.reverse(filter, &filter_dims[g.random.pick(&[1, 2, 2])..]);
    }
    let conv = Conv {
        input_dims,
        filter_dims,
        output_dims,
        windows,
        feature_groups,
        batch_groups,
        dtype: result_dtype(g, dtype),
        precision: Precision::Highest,
    };
    g.add(Op::Conv(Box::new(conv)), &[input, filter])
}

pub(super) fn fft(g: &mut Generator) -> Option<Values> {
    use FftKind::{Forward, Inverse, RealForward, RealInverse};
    let (x, first) = g.any_with_dim()?;
    let kind = g.random.pick(&[Forward, Inverse, RealForward, RealInverse]);
    let complex = g.b.dtype(x).complex()?;
    let mut lengths: Dims = g.b.ty(x).shape[first..].into();
    let work = g.b.ty(x).count() * lengths.iter().sum::<usize>();
    (work > 0 && work <= WORK_PER_ELEMENT * g.most_elements()).then_some(())?;
    if kind == RealInverse {
        let last = lengths.last_mut()?;
        *last = (2 * (*last - 1) + g.random.below(2)).max(1);
    }
    let x = g.b.convert(x, if kind == RealForward { complex.real() } else { complex });
    let normalised = matches!(kind, Inverse | RealInverse);
    g.add(
        Op::Routine(Box::new(Routine::Fft(Fft { kind, lengths, normalised, padded: false }))),
        &[x],
    )
}

/// Well-conditioned matrices: each column has one real entry, at the row that `rows` names, that
/// outweighs the rest.
fn dominant(g: &mut Generator, ty: Type, rows: &[usize]) -> Literal {
    let (m, n) = (rows.len(), ty.shape[ty.rank() - 1]);
    Literal::from_fn(ty.clone(), |position| {
        let noise = [(); 2].map(|()| g.random.fraction() / (2 * m.max(n)) as f64);
        let strong = rows.get(position % n) == Some(&(position / n % m));
        let parts = if strong { [2.0 + noise[0], 0.0] } else { noise };
        data::complex(ty.dtype, parts.map(|part| Scalar::from_f64(ty.dtype.real(), part)))
    })
}

pub(super) fn linalg(g: &mut Generator) -> Option<Values> {
    let dtype = Some(g.dtype()).filter(|dtype| dtype.real().is_float() && dtype.bits() >= 16)?;
    let [left, lower, unit_diagonal] = [(); 3].map(|()| g.random.one_in(2));
    let op = g.random.pick(&[MatrixOp::Identity, MatrixOp::Transpose, MatrixOp::Adjoint]);
    let solve = Linalg::TriangularSolve { left, lower, unit_diagonal, op };
    let kind = g.random.pick(&[Linalg::Cholesky { lower }, solve, solve, Linalg::Lu, Linalg::Qr]);
    let [m, other] = [(); 2].map(|()| g.random.within(1..=6));
    let n = if matches!(kind, Linalg::Lu | Linalg::Qr) { other } else { m };
    let batch: Dims = (0..g.random.below(3)).map(|_| g.extent()).collect();
    let each = |rows, columns| Type::new(dtype, &[&batch[..], &[rows, columns]].concat());
    g.fits(&each(m.max(other), m.max(other)).shape).then_some(())?;

    let rows = if kind == Linalg::Lu { g.random.permutation(m) } else { (0..m).collect() };
    let a = dominant(g, each(m, n), &rows);
    let mut args = vec![g.given(a)];
    if kind == solve {
        args.push(g.operand(&if left { each(m, other) } else { each(other, m) }));
    }
    g.add(Op::Routine(Box::new(Routine::Linalg { kind, column_major: false })), &args)
}
