//! The bounds of elementwise operations.

use std::f64::consts::PI;
use std::sync::Arc;

use fusee_graph::{Binary, DType, Direction, Elementwise, Literal, Scalar, Specials, Unary};
use fusee_reference::elementwise;

use super::{Bounded, EXACT, SAME_VALUE, UNKNOWN, accumulator, is_whole, norm, parts, ulp};

/// How far a real function may be off, in units in the last place.
const FUNCTION_ULPS: f64 = 8.0;
/// No smaller tensor holds the scores of fused attention.
const FEWEST_SCORES: usize = 1 << 12;
const MOST_OPERANDS: usize = 3;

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
    if !is_complex && !working.is_float() && args.iter().all(Bounded::is_exact) {
        return Bounded::exact(result);
    }
    Bounded::computed(result, |position, y| {
        let (mut x, mut bounds) = ([y; MOST_OPERANDS], [EXACT; MOST_OPERANDS]);
        for (which, arg) in args.iter().enumerate() {
            (x[which], bounds[which]) = (arg.value.get(position), arg.bound(position));
        }
        let (x, bounds) = (&x[..args.len()], &bounds[..args.len()]);
        if bounds.contains(&UNKNOWN) {
            return UNKNOWN;
        }
        if is_complex {
            return complex(op, x, bounds, y);
        }
        let exact = bounds.iter().all(|&bound| bound == EXACT);
        let bound = own(op, x, y, working) + if exact { EXACT } else { spread(op, x, bounds, y) };
        // Without a NaN of its own, a type gives a zero of either sign for one.
        if lacks_nan && norm(y) == 0.0 { bound.max(SAME_VALUE) } else { bound }
    })
}

/// `result`, allowing that the rounding of `op` and of its operands is skipped. An epilogue does
/// that, and adds its terms in any order. A sweep also moves divisions and conversions.
pub(super) fn after_product(op: Elementwise, args: &[Bounded], result: Bounded) -> Bounded {
    let (is_sum, coarsest) = match op {
        Elementwise::Binary(Binary::Add | Binary::Sub) => (true, result.value.ty().dtype),
        Elementwise::Binary(Binary::Mul) => (false, result.value.ty().dtype),
        Elementwise::Binary(Binary::Div) | Elementwise::Convert(_)
            if result.value.ty().count() >= FEWEST_SCORES && !args[0].is_exact() =>
        {
            let dtypes = [&args[0], &result].map(|x| x.value.ty().dtype);
            (false, std::cmp::min_by_key(dtypes[0], dtypes[1], |dtype| dtype.bits()))
        }
        _ => return result,
    };
    let operands = [&args[0], &args[args.len() - 1]];
    let size = |x: &Bounded, position| norm(x.value.get(position));
    // Terms that have cancelled may yet be added after this one.
    let sizes = |position: usize| -> f64 {
        let own = |x: &&Bounded| x.terms.get(position).copied().unwrap_or(size(x, position));
        operands.iter().map(own).sum()
    };
    let terms: Arc<[f64]> =
        (0..if is_sum { result.value.ty().count() } else { 0 }).map(sizes).collect();
    let widened = Bounded::computed(result.value.clone(), |position, y| {
        let [a, b] = operands.map(|x| size(x, position));
        let rounding = ulp(coarsest, if is_sum { terms[position] } else { norm(y) });
        let is_exact = rounding < 1.0 && [a, b, norm(y)].into_iter().all(is_whole);
        result.bound(position) + if is_exact { EXACT } else { 2.0 * rounding }
    });
    Bounded { terms, ..widened }
}

/// What a real operation on exact operands may be off by.
fn own(op: Elementwise, x: &[Scalar], y: Scalar, working: DType) -> f64 {
    use Binary::{Add, Div, Max, Min, Mul, Rem, Sub};
    use Unary::{Abs, Ceil, Floor, Imag, Neg, Real, RoundAway, RoundEven, Sign, Sqrt};
    let value = parts(y)[0];
    match op {
        _ if !y.dtype.is_float() => EXACT,
        // Contraction skips the rounding of a product.
        Elementwise::Binary(Mul) if y.dtype == working => {
            let (a, b) = (parts(x[0])[0], parts(x[1])[0]);
            // The error of a tiny product is itself too small for an `f64`.
            let shows_error = value.abs() * f64::EPSILON > 2.0 * f64::MIN_POSITIVE;
            let is_exact = [a, b].iter().any(|x| *x == 0.0 || !x.is_finite())
                || shows_error && a.mul_add(b, -value) == 0.0;
            if is_exact { EXACT } else { ulp(y.dtype, value.abs()) }
        }
        _ if !value.is_finite() => EXACT,
        Elementwise::Fma if y.dtype != working => ulp(y.dtype, value.abs()),
        Elementwise::Binary(Add | Sub | Mul | Div | Rem | Max | Min)
        | Elementwise::Unary(
            Abs | Neg | Sign | Ceil | Floor | RoundEven | RoundAway | Real | Imag | Sqrt,
        ) => EXACT,
        Elementwise::Binary(_) | Elementwise::Unary(_) => {
            FUNCTION_ULPS * ulp(working, value.abs()) + ulp(y.dtype, value.abs())
        }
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
    // The ends of each operand's range, and a bit for each operand whose ends differ.
    let (mut ends, mut ranging) = ([[y; 2]; MOST_OPERANDS], 0);
    for (which, (&x, &bound)) in x.iter().zip(bounds).enumerate() {
        let moved = |step: f64| Scalar::from_f64(x.dtype, parts(x)[0] + step);
        ends[which] = if bound == EXACT { [x; 2] } else { [moved(bound), moved(-bound)] };
        ranging |= usize::from(ends[which][0] != ends[which][1]) << which;
    }
    let distance = |corner: usize| {
        let moved: [_; MOST_OPERANDS] = std::array::from_fn(|at| ends[at][corner >> at & 1]);
        let other = elementwise(op, &moved[..x.len()]);
        match parts(other)[0] {
            _ if other == y => EXACT,
            _ if !y.dtype.is_float() => UNKNOWN,
            other if other.is_finite() && value.is_finite() => 2.0 * (other - value).abs(),
            other if other.is_nan() && value.is_nan() => EXACT,
            _ => UNKNOWN,
        }
    };
    let least = if y.dtype.is_float() && value == 0.0 { SAME_VALUE } else { EXACT };
    (0..=ranging).filter(|corner| corner & !ranging == 0).map(distance).fold(least, f64::max)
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
        // A negative number has a power at each whole exponent, and none between.
        Elementwise::Binary(Binary::Pow) if parts(x[0])[0].is_sign_negative() => {
            clear_of_zero(0) && bounds[1] <= SAME_VALUE
        }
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
        _ => {
            let sensitivity: f64 = x.iter().map(|&x| 1.0 + norm(x)).product();
            let bound = 32.0 * ulp(y.dtype, (1.0 + norm(y)) * sensitivity);
            if op == Elementwise::Binary(Binary::Atan2) {
                complex_atan2(x, y, bound)
            } else {
                bound
            }
        }
    }
}

/// `atan2(z, w)` is `-i log((w + i z) / sqrt(z^2 + w^2))`. The operands of that root and that
/// logarithm are rounded, so near either's cut rounding chooses the side, wherever `z` and `w` lie.
fn complex_atan2(x: &[Scalar], y: Scalar, usual: f64) -> f64 {
    let ([a, b], [c, d]) = (parts(x[0]), parts(x[1]));
    let [re, im] = [a * a - b * b + c * c - d * d, 2.0 * (a * b + c * d)];
    let rounding = 4.0 * ulp(y.dtype, a * a + b * b + c * c + d * d);
    // The squares cancel near the poles.
    let bound = usual + rounding / (re.hypot(im) - rounding).max(0.0);
    let on_root_cut = re <= rounding && im.abs() <= rounding;
    let on_logarithm_cut = parts(y)[0].abs() + bound >= PI;
    if on_root_cut || on_logarithm_cut { UNKNOWN } else { bound }
}
