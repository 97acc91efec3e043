//! Powers and cube roots.

use super::arithmetic::quotient_estimate;
use super::exp::{exp_of_pair, exp_wide};
use super::log::{log_as_pair, log_wide};
use super::{Pair, Value, exp2, log2, sqrt, two_to};
use crate::lane::{Kind, Unary};

/// Whether `F32` work on `x` may be done in `F64`, which most GPUs are slow at.
pub(super) fn may_widen(x: Value) -> bool {
    x.kind() == Kind::F32 && !x.machine().estimates
}

/// `x^y`, within 1 ULP, and 0.51 for `F32` on a CPU. A constant exponent of 3 is two products, as
/// in XLA, and within 1.3.
pub fn pow<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if let Some(simple) = y.float_constant().and_then(|y| constant_power(x, y)) {
        return simple;
    }
    let a = x.abs();
    // Beyond this bound every base but one overflows or underflows.
    let bound = two_to(x.mantissa_bits() + 16);
    let bounded = y.clamp(-bound, bound);
    let finite = if may_widen(x) {
        exp_wide(log_wide(a) * bounded.to(Kind::F64)).to(Kind::F32)
    } else {
        exp_of_pair(log_as_pair(a).times(bounded).normalised())
    };
    // Zero, infinity and NaN are their own positive powers, and their reciprocals' negative ones.
    let inverse = a.unless(a.eq(0.0), f64::INFINITY).unless(a.eq(f64::INFINITY), 0.0);
    let extreme = a.unless(y.lt(0.0), inverse).unless(y.is_nan(), y);
    let ordinary = a.gt(0.0) & a.lt(f64::INFINITY);
    let magnitude = finite.provided(ordinary, extreme);

    let is_integer = |value: Value<'a>| value.unary(Unary::Trunc).eq(value);
    let odd = is_integer(y) & !is_integer(y * 0.5);
    let result = magnitude.unless(odd, magnitude.times_sign(x));
    let result = result.unless(x.lt(0.0) & ordinary & !is_integer(y), f64::NAN);
    result.unless(y.eq(0.0) | x.eq(1.0), 1.0)
}

fn constant_power(x: Value, y: f64) -> Option<Value> {
    let whole = y.fract() == 0.0 && y.abs() <= 16.0;
    Some(match y {
        0.5 => sqrt(x).abs().unless(x.eq(f64::NEG_INFINITY), f64::INFINITY),
        -1.0 => x.like(1.0) / x,
        0.0 | 1.0 | 2.0 | 3.0 => power_by_squaring(x, x.like(1.0), y as u64),
        _ if whole && may_widen(x) => {
            let one = x.float(Kind::F64, 1.0);
            let power = power_by_squaring(x.to(Kind::F64), one, y.abs() as u64);
            (if y < 0.0 { one / power } else { power }).to(Kind::F32)
        }
        _ => return None,
    })
}

/// `x^exponent` by multiplication, of floats or integers.
pub fn power_by_squaring<'a>(x: Value<'a>, one: Value<'a>, exponent: u64) -> Value<'a> {
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(one, |power, bit| {
        if exponent >> bit & 1 == 1 { power * power * x } else { power * power }
    })
}

/// The cube root, within 0.51 ULPs.
pub fn cbrt(x: Value) -> Value {
    // Scaling toward one keeps the cube and its residual among the normal numbers.
    let small = x.abs().lt(1.0);
    let toward_one = |exponent: i64| x.like(two_to(-exponent)).unless(small, two_to(exponent));
    let a = x.abs() * toward_one(x.by_kind(60, 180));
    let guess = if x.has_estimates() {
        (a.unary(Unary::Log2Estimate) * (1.0 / 3.0)).unary(Unary::Exp2Estimate)
    } else {
        exp2(log2(a) * (1.0 / 3.0))
    };
    let square = Pair::product(guess, guess);
    let residual = (-guess).fma(square.low, (-guess).fma(square.high, a));
    let root =
        (guess + quotient_estimate(residual, square.high * 3.0)) * toward_one(x.by_kind(-20, -60));
    root.times_sign(x).provided(a.gt(0.0) & a.lt(f64::INFINITY), x)
}
