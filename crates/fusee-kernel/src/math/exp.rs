//! The exponential, and the functions that are built on it.

use super::arithmetic::{quotient_estimate, reciprocal_estimate};
use super::coefficients::{double, single, wide};
use super::pair::{LN_2, LOG2_E};
use super::{Pair, Value, rounder, two_to};
use crate::lane::Unary;

/// The estimate of `2^r` errs least for a rounded `r` within a half of this.
const ESTIMATE_CENTRE: f64 = 0.4375;

/// An integer `n`, as a float and, with an offset added, in the low bits of an integer.
#[derive(Clone, Copy)]
struct Exponent<'a> {
    n: Value<'a>,
    bits: Value<'a>,
}

impl<'a> Exponent<'a> {
    /// The integer nearest to `x * factor`.
    fn nearest(x: Value<'a>, factor: f64, offset: i64) -> Self {
        let rounder = rounder(x) + offset as f64;
        let sum = x.fma(factor, rounder);
        Exponent { n: sum - rounder, bits: sum.bits() }
    }

    /// The float whose exponent field is `n` plus the offset.
    fn power(self) -> Value<'a> {
        (self.bits << self.n.mantissa_bits()).as_float()
    }

    /// `fraction * 2^n`, for an offset of twice the bias. Two factors reach the subnormals and
    /// infinity, where one would not.
    fn scale(self, fraction: Value<'a>) -> Value<'a> {
        let half = Exponent { bits: self.bits >> 1, ..self }.power();
        fraction * half * (self.power().bits() - half.bits()).as_float()
    }
}

/// `x` kept to where its exponential, in steps of `ln_base`, has long been zero or infinite.
/// At the lower end both scale factors are zero, so masked values avoid the cost of an underflow.
fn saturated(x: Value, ln_base: f64) -> Value {
    let bias = x.bias() as f64 * LN_2.0 / ln_base;
    x.clamp(-2.0 * bias, 1.05 * bias)
}

/// `fraction(x, n) * 2^n`, for an integer `n` near `x * factor`. An estimate is left the rest,
/// which is within a half of `centre`.
fn scaled<'a>(
    x: Value<'a>,
    factor: f64,
    centre: f64,
    fraction: impl Fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Value<'a> {
    if x.has_estimates() {
        // The estimate takes any argument, so it can cover what lies beyond the normal powers.
        let bias = x.bias() as f64;
        let near = x.fma(factor, -centre).clamp(1.0 - bias, bias);
        let exponent = Exponent::nearest(near, 1.0, x.bias());
        return fraction(x, exponent.n) * exponent.power();
    }
    let x = saturated(x, factor * LN_2.0);
    let exponent = Exponent::nearest(x, factor, 2 * x.bias());
    exponent.scale(fraction(x, exponent.n))
}

/// `e^r`, for `|r| <= ln 2 / 2`.
fn exp_near_zero<'a>(r: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    r.polynomial(coefficients).fma(r, 1.0).fma(r, 1.0)
}

/// `e^x / 2^n`.
fn fraction<'a>(x: Value<'a>, n: Value<'a>) -> Value<'a> {
    if x.has_estimates() {
        let (high, low) = LOG2_E.parts(x);
        return x.fma(low, x.fma(high, -n)).unary(Unary::Exp2Estimate);
    }
    let (high, low) = LN_2.parts(x);
    let exact = n.fma(-high, x);
    let r = n.fma(-low, exact);
    if !x.machine().estimates {
        return exp_near_zero(r, x.by_kind(single::EXP, double::EXP));
    }
    // A GPU has instructions to spare for rounding only once.
    let rest = (r * r).fma(r.polynomial(double::EXP), n * -low);
    Pair::from(x.like(1.0)).plus_smaller(Pair { high: exact, low: rest }).rounded()
}

/// `e^x`: within 1 ULP, or 1 beyond the error of the estimate.
pub fn exp(x: Value) -> Value {
    scaled(x, LOG2_E.0, ESTIMATE_CENTRE, fraction)
}

/// `2^x`: within 1.1 ULPs, or the error of the estimate. It is exact at integers.
pub fn exp2(x: Value) -> Value {
    scaled(x, 1.0, 0.0, |x, n| match x - n {
        rest if x.has_estimates() => rest.unary(Unary::Exp2Estimate),
        rest => exp_near_zero(rest * LN_2.0, x.by_kind(single::EXP, double::EXP)),
    })
}

/// `e^x` of an `F64`, with the precision and range that an `F32` result needs.
pub(super) fn exp_wide(x: Value) -> Value {
    let x = x.clamp(-200.0, 200.0);
    let exponent = Exponent::nearest(x, LOG2_E.0, x.bias());
    exp_near_zero(exponent.n.fma(-LN_2.0, x), wide::EXP) * exponent.power()
}

/// `e^x` of a normalised pair, within 0.6 ULPs where it is a normal number.
pub(super) fn exp_of_pair(x: Pair) -> Value {
    let high = saturated(x.high, 1.0);
    let exponent = Exponent::nearest(high, LOG2_E.0, 2 * high.bias());
    let (ln2_high, ln2_low) = LN_2.parts(high);
    let low = x.low.provided(high.eq(x.high), 0.0);
    let r = Pair { high: exponent.n.fma(-ln2_high, high), low: exponent.n.fma(-ln2_low, low) };
    let growth = r.plus_smaller(r * r * r.polynomial(high.by_kind(single::EXP, double::EXPM1)));
    exponent.scale(Pair::from(high.like(1.0)).plus_smaller(growth).rounded())
}

/// `(e^x - 1) / 2`, for an `x` whose exponential does not overflow by much. Only half is computed,
/// because `2^n` itself may overflow.
fn half_expm1(x: Value) -> Pair {
    let exponent = Exponent::nearest(x, LOG2_E.0, x.bias() - 1);
    let ((high, low), half) = (LN_2.parts(x), exponent.power());
    let r = Pair { high: exponent.n.fma(-high, x), low: exponent.n * -low };
    let near = r.rounded();
    let rest = (near * near).fma(near.polynomial(x.by_kind(single::EXPM1, double::EXPM1)), r.low);
    let first = half.fma(r.high, half - 0.5);
    Pair { high: first, low: half.fma(rest, half.fma(r.high, half - 0.5 - first)) }
}

/// `e^x - 1`, within 1.2 ULPs.
pub fn expm1(x: Value) -> Value {
    let bounded = x.clamp(-40.0, (x.bias() + 1) as f64 * LN_2.0 + 0.1);
    (half_expm1(bounded).rounded() * 2.0).unless(x.abs().lt(two_to(-60)), x)
}

/// `1 / (1 + e^-x)`: within 2.5 ULPs, or 2.5 beyond the error of the estimate.
pub fn logistic(x: Value) -> Value {
    // Numerator and denominator are scaled down, so that the denominator is finite for as long as
    // the result is not zero.
    let shift = x.by_kind(48, 128);
    let y = (-x).clamp(-40.0, (x.bias() + shift - 4) as f64 * LN_2.0);
    let exponent = Exponent::nearest(y, LOG2_E.0, x.bias() - shift);
    let one = x.like(two_to(-shift));
    quotient_estimate(one, fraction(y, exponent.n).fma(exponent.power(), one))
}

/// The hyperbolic tangent, within 3.5 ULPs. Its magnitude never passes one.
pub fn tanh(x: Value) -> Value {
    if x.has_estimates() {
        let (a, z) = (x.abs(), x * x);
        let small = (z.polynomial(single::TANH) * z).fma(a, a);
        let growth = (a * (2.0 * LOG2_E.0)).unary(Unary::Exp2Estimate);
        let large = reciprocal_estimate(growth + 1.0).fma(-2.0, 1.0);
        return large.unless(a.lt(0.6), small).times_sign(x);
    }
    if x.machine().estimates {
        let m = half_expm1(x.abs().min(20.0) * 2.0).normalised();
        let sum = Pair::sum(m.high, x.like(1.0)).plus(m.low);
        return m.over(sum).rounded().times_sign(x).provided(x.abs().ge(two_to(-60)), x);
    }
    // This is `m / (m + 2)` with `m = expm1(2x)`. The doubling is folded into the coefficients,
    // and where one part of `ln 2` is too few, the error in `m` no longer shows in the result.
    let x = x.clamp(-20.0, 20.0);
    let exponent = Exponent::nearest(x, 2.0 * LOG2_E.0, x.bias());
    let (r, power) = (exponent.n.fma(-LN_2.0 / 2.0, x), exponent.power());
    let series = [1.0].iter().chain(x.by_kind(single::EXPM1, double::EXPM1));
    let doubled: Vec<f64> = series.zip(1..).map(|(term, k)| term * two_to(k)).collect();
    // Negating the difference, and not reversing it, keeps the sign of a zero.
    let m = (r * power).fma(r.polynomial(&doubled), -(1.0 - power));
    m / (m + 2.0)
}

/// The error function, within 1.5 ULPs. Its magnitude never passes one.
pub fn erf(x: Value) -> Value {
    let a = x.abs().min(x.by_kind(4.0, 6.0));
    let small = (a * a).polynomial(x.by_kind(single::ERF, double::ERF)).fma(a, a);
    let log_rest = (a - 1.0).polynomial(x.by_kind(single::LOG_ERFC, double::LOG_ERFC));
    let exponent = Exponent::nearest(log_rest, LOG2_E.0, x.bias());
    let large = (-fraction(log_rest, exponent.n)).fma(exponent.power(), 1.0);
    large.unless(a.lt(1.0), small).times_sign(x)
}
