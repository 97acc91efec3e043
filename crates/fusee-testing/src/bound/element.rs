//! The bounds of elementwise operations.

use fusee_graph::{Binary, DType, Direction, Elementwise, Literal, Scalar, Specials, Unary};
use fusee_reference::elementwise;
use smallvec::SmallVec;

use super::{Bounded, EXACT, SAME_VALUE, UNKNOWN, accumulator, norm, parts, ulp};

/// How far a real function may be off, in units in the last place.
const FUNCTION_ULPS: f64 = 8.0;

type List<T> = SmallVec<[T; 3]>;

pub(super) fn bound(op: Elementwise, args: &[Bounded], result: Literal) -> Bounded {
    if op == Elementwise::Select {
        return Bounded::new(result, |i, _| {
            args[0].bound(i) + args[if args[0].value.get(i).bits != 0 { 1 } else { 2 }].bound(i)
        });
    }
    let working = accumulator(result.ty());
    let is_complex = working.is_complex() || args[0].value.ty().dtype.is_complex();
    let lacks_nan =
        result.ty().dtype.float_format().is_some_and(|f| f.specials == Specials::Finite);
    Bounded::computed(result, |position, y| {
        let x: List<Scalar> = args.iter().map(|arg| arg.value.get(position)).collect();
        let bounds: List<f64> = args.iter().map(|arg| arg.bound(position)).collect();
        if bounds.contains(&UNKNOWN) {
            return UNKNOWN;
        }
        if is_complex {
            return complex(op, &x, &bounds, y);
        }
        let exact = bounds.iter().all(|&bound| bound == EXACT);
        let bound =
            own(op, &x, y, working) + if exact { EXACT } else { spread(op, &x, &bounds, y) };
        // Without a NaN of its own, a type gives a zero of either sign for one.
        if lacks_nan && norm(y) == 0.0 { bound.max(SAME_VALUE) } else { bound }
    })
}

/// `result`, allowing that an epilogue skips the rounding of `op` and adds its terms in any order.
pub(super) fn in_epilogue(op: Elementwise, args: &[Bounded], result: &Bounded) -> Bounded {
    if !matches!(op, Elementwise::Binary(Binary::Add | Binary::Sub | Binary::Mul)) {
        return result.clone();
    }
    Bounded::computed(result.value.clone(), |position, y| {
        let sizes = [norm(args[0].value.get(position)), norm(args[1].value.get(position)), norm(y)];
        let is_product = op == Elementwise::Binary(Binary::Mul);
        let rounding = ulp(y.dtype, if is_product { sizes[2] } else { sizes[0] + sizes[1] });
        let is_exact = rounding < 1.0 && sizes.iter().all(|size| size.fract() == 0.0);
        result.bound(position) + if is_exact { EXACT } else { 2.0 * rounding }
    })
}

/// What a real operation on exact operands may be off by.
fn own(op: Elementwise, x: &[Scalar], y: Scalar, working: DType) -> f64 {
    use Unary::{
        Cbrt, Cos, Erf, Exp, Exp2, Expm1, Log, Log1p, Log2, Logistic, Rsqrt, Sin, Tan, Tanh,
    };
    let value = parts(y)[0];
    match op {
        _ if !y.dtype.is_float() => EXACT,
        // Contraction skips the rounding of a product.
        Elementwise::Binary(Binary::Mul) if y.dtype == working => {
            let (a, b) = (parts(x[0])[0], parts(x[1])[0]);
            let is_exact = !a.is_finite() || !b.is_finite() || a.mul_add(b, -value) == 0.0;
            if is_exact { EXACT } else { ulp(y.dtype, value.abs()) }
        }
        _ if !value.is_finite() => EXACT,
        Elementwise::Fma if y.dtype != working => ulp(y.dtype, value.abs()),
        Elementwise::Binary(Binary::Pow | Binary::Atan2)
        | Elementwise::Unary(
            Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic | Sin | Cos | Tan
            | Tanh | Erf,
        ) => FUNCTION_ULPS * ulp(working, value.abs()) + ulp(y.dtype, value.abs()),
        _ => EXACT,
    }
}

/// How far the result of a real operation moves as its operands range over their bounds. The
/// extremes lie at the corners, unless the range holds a jump or a pole.
fn spread(op: Elementwise, x: &[Scalar], bounds: &[f64], y: Scalar) -> f64 {
    if !smooth(op, x, bounds) {
        return UNKNOWN;
    }
    let value = parts(y)[0];
    let distance = |corner: usize| {
        let moved = x.iter().zip(bounds).enumerate().map(|(which, (&x, &bound))| {
            let step = if corner >> which & 1 == 0 { bound } else { -bound };
            if bound == EXACT { x } else { Scalar::from_f64(x.dtype, parts(x)[0] + step) }
        });
        let other = elementwise(op, &moved.collect::<List<Scalar>>());
        match parts(other)[0] {
            _ if other == y => EXACT,
            _ if !y.dtype.is_float() => UNKNOWN,
            other if other.is_finite() && value.is_finite() => 2.0 * (other - value).abs(),
            other if other.is_nan() && value.is_nan() => EXACT,
            _ => UNKNOWN,
        }
    };
    let least = if y.dtype.is_float() && value == 0.0 { SAME_VALUE } else { EXACT };
    (0..1 << x.len()).map(distance).fold(least, f64::max)
}

fn smooth(op: Elementwise, x: &[Scalar], bounds: &[f64]) -> bool {
    let clear_of_zero = |i: usize| bounds[i] == EXACT || norm(x[i]) > 4.0 * bounds[i];
    let same_values = bounds.iter().all(|&bound| bound <= SAME_VALUE);
    let apart = || (parts(x[0])[0] - parts(x[1])[0]).abs() > bounds[0] + bounds[1];
    match op {
        Elementwise::Bitcast(_) => false,
        Elementwise::TotalCompare(_) => apart(),
        Elementwise::Compare(Direction::Eq | Direction::Ne) => same_values || apart(),
        Elementwise::Binary(Binary::Rem) | Elementwise::Unary(Unary::Tan) => same_values,
        Elementwise::Unary(Unary::Sin | Unary::Cos) => bounds[0] < 0.1,
        Elementwise::Binary(Binary::Div) => clear_of_zero(1),
        Elementwise::Binary(Binary::Pow | Binary::Atan2) => clear_of_zero(0) && clear_of_zero(1),
        Elementwise::Convert(DType::Bool) => same_values || clear_of_zero(0),
        _ => true,
    }
}

/// The bound of an operation from or to complex numbers.
fn complex(op: Elementwise, x: &[Scalar], bounds: &[f64], y: Scalar) -> f64 {
    let given: f64 = bounds.iter().sum();
    let finite = x.iter().chain([&y]).all(|&x| norm(x).is_finite());
    let by_parts = matches!(
        op,
        Elementwise::Unary(Unary::Neg | Unary::Real | Unary::Imag)
            | Elementwise::Binary(Binary::Add | Binary::Sub | Binary::Complex)
            | Elementwise::Convert(_)
    );
    let decides = matches!(op, Elementwise::Compare(_));
    let chooses = matches!(op, Elementwise::Binary(Binary::Max | Binary::Min));
    match op {
        _ if given == EXACT && (by_parts || (decides && finite)) => EXACT,
        _ if !finite || y.dtype.bits() < 32 || !y.dtype.real().is_float() => UNKNOWN,
        _ if by_parts => given + ulp(y.dtype, norm(y) + given),
        _ if chooses && given == EXACT => SAME_VALUE,
        Elementwise::Unary(Unary::Abs) => 2.0 * given + 4.0 * ulp(y.dtype, norm(y)),
        Elementwise::Binary(Binary::Mul) => {
            let [a, b] = [0, 1].map(|i| norm(x[i]) + 2.0 * bounds[i]);
            a * bounds[1] + b * bounds[0] + 4.0 * ulp(y.dtype, a * b)
        }
        // Sizes far from 1 amplify rounding, and the axes hold the branch cuts.
        _ if given > EXACT || x.iter().any(|&x| !(1e-3..30.0).contains(&norm(x))) => UNKNOWN,
        Elementwise::Binary(Binary::Atan2) if x.iter().any(|&x| parts(x).contains(&0.0)) => UNKNOWN,
        _ => {
            let sensitivity: f64 = x.iter().map(|&x| 1.0 + norm(x)).product();
            32.0 * ulp(y.dtype, (1.0 + norm(y)) * sensitivity)
        }
    }
}
