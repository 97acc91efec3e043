//! Division, roots, remainders and rounding.

use std::ops;

use super::value::Operand;
use super::{Value, two_to};
use crate::lane::{Binary, Unary, has_exact_reciprocal};

/// `1 / x` within 1 ULP, where both are normal numbers.
pub(super) fn reciprocal_estimate(x: Value) -> Value {
    if x.has_estimates() { x.unary(Unary::ReciprocalEstimate) } else { x.like(1.0) / x }
}

/// `a / b` within 2 ULPs, where `b` and its reciprocal are normal numbers.
pub(super) fn quotient_estimate<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    if a.has_estimates() { a * reciprocal_estimate(b) } else { a / b }
}

/// Division of floats: correctly rounded, but for `F32` on a machine with estimates. There it is
/// within 0.501 ULPs from `2^-120` up to the last place before overflow, and within 2 elsewhere.
impl<'a, T: Operand<'a>> ops::Div<T> for Value<'a> {
    type Output = Self;

    fn div(self, divisor: T) -> Self {
        let divisor = divisor.beside(self);

        if self.has_estimates() && !divisor.float_constant().is_some_and(has_exact_reciprocal) {
            divide_by_estimate(self, divisor)
        } else {
            self.binary(Binary::Div, divisor)
        }
    }
}

fn divide_by_estimate<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    // A small divisor is scaled into [0.5, 1), where the residual does not underflow and the
    // dividend overflows only if the quotient does. A huge one would have a subnormal reciprocal.
    let exponent = b.bits() & b.like(f64::INFINITY).bits();
    let up = (b.like(two_to(126)).bits() - exponent).max(b.like(1.0).bits()).as_float();
    let scale = up.unless(b.abs().gt(two_to(126)), 0.25);
    let (a, b) = (a * scale, b * scale);
    let inverse = b.unary(Unary::ReciprocalEstimate);
    let first = a * inverse;
    let corrected = first.fma(-b, a).fma(inverse, first);
    // The correction turns an infinity into NaN, and loses the sign of a zero.
    corrected.provided(corrected.abs().gt(0.0), first)
}

/// `x` times a factor that lifts it clear of the subnormals, and that factor to the given `power`.
fn lifted(x: Value, power: f64) -> (Value, Value) {
    let (tiny, one) = (x.lt(two_to(-100)), x.like(1.0));
    (x * one.unless(tiny, two_to(64)), one.unless(tiny, two_to(64).powf(power)))
}

/// The square root: correctly rounded, or within 0.501 ULPs with estimates.
pub fn sqrt(x: Value) -> Value {
    if !x.has_estimates() {
        return x.unary(Unary::Sqrt);
    }
    let (scaled, undo) = lifted(x, -0.5);
    let inverse = scaled.unary(Unary::RsqrtEstimate);
    let first = scaled * inverse;
    let root = (-first).fma(first, scaled).fma(inverse * 0.5, first) * undo;

    root.unless(x.eq(0.0) | x.eq(f64::INFINITY), x)
}

/// `1 / sqrt(x)`: within 0.51 ULPs, or 2 with estimates.
pub fn rsqrt(x: Value) -> Value {
    if !x.has_estimates() {
        // One Newton step on `1 - x y^2`, taken exactly, removes the two roundings before it.
        let y = x.like(1.0) / sqrt(x);
        let root = x * y;
        let shortfall = (-x.fma(y, -root)).fma(y, (-root).fma(y, 1.0));
        return (y * 0.5).fma(shortfall, y).unless(shortfall.is_nan(), y);
    }
    let (scaled, undo) = lifted(x, 0.5);
    scaled.unary(Unary::RsqrtEstimate) * undo
}

/// The nearest integer, with ties away from zero.
pub fn round_away(x: Value) -> Value {
    let almost_half = x.like(0.5 - two_to(-2 - x.mantissa_bits()));
    (x + almost_half.times_sign(x)).unary(Unary::Trunc)
}

/// C's `fmod`, which is exact. It takes one trip for each mantissa's worth of quotient.
pub fn remainder<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let (divisor, leap) = (b.abs(), a.bias() - 20);
    let [rest] = Value::iterate([a.abs().varying_as(b)], |[rest]| {
        // A multiple of the divisor stands in for it where the quotient would overflow.
        let far = rest.abs() * two_to(-leap);
        let multiple = (0..2).fold(divisor, |d, _| d.unless(far.gt(d), d * two_to(leap)));
        // What a rounded quotient leaves is always representable, though it may be negative.
        let quotient = (rest / multiple).unary(Unary::Trunc);
        let next = quotient.fma(-multiple, rest).unless(rest.abs().lt(divisor), rest);
        ([next], next.abs().ge(divisor))
    });
    rest.unless(rest.lt(0.0), rest + divisor).times_sign(a)
}
