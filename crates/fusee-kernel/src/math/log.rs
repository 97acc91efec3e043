//! Logarithms.

use std::f64::consts::FRAC_1_SQRT_2;

use super::coefficients::{double, single, wide};
use super::pair::{LN_2, LOG2_E, THIRD};
use super::{Pair, Value, rounder, two_to};
use crate::lane::Kind;

/// A number as `2^n (1 + r)`.
#[derive(Clone, Copy)]
struct Split<'a> {
    r: Value<'a>,
    /// `n / unit(r)`.
    steps: Value<'a>,
}

/// What one of [`Split::steps`] is worth. It is negative, so that no steps make a negative zero,
/// which keeps the sign of what it is added to.
fn unit(x: Value) -> f64 {
    x.by_kind(-two_to(-23), -1.0)
}

/// The least `1 + r` that suits [`tail`].
fn least(x: Value) -> f64 {
    x.by_kind(2.0 / 3.0, FRAC_1_SQRT_2)
}

/// What to add to the bits of a positive normal `x` to bring it into `[least, 2 least)`.
fn shift_into(x: Value, least: f64) -> Value {
    let mantissa = (1 << x.mantissa_bits()) - 1;
    (x.like(least).bits() + mantissa - x.bits()) & !mantissa
}

/// A shift of the exponent field as [`Split::steps`].
fn steps(shift: Value) -> Value {
    if shift.kind() == Kind::I32 {
        return shift.to(Kind::F32);
    }
    // Not every processor converts 64-bit integers, or shifts them with their sign.
    let rounder = shift.float(Kind::F64, rounder(shift));
    let biased = (shift ^ i64::MIN) >> 52;
    (biased | rounder.bits()).as_float() - (rounder + 2048.0)
}

/// Splits a positive normal number. For any other, `r` is still in range.
fn split_normal(x: Value, least: f64) -> Split {
    let shift = shift_into(x, least);
    Split { r: (x.bits() + shift).as_float() - 1.0, steps: steps(shift) }
}

/// Splits a positive finite number.
fn split_finite(x: Value, least: f64) -> Split {
    let tiny = x.lt(two_to(1 - x.bias()));
    let Split { r, steps } = split_normal(x.unless(tiny, x * two_to(64)), least);
    Split { r, steps: steps.unless(tiny, steps - 64.0 / unit(x)) }
}

/// `value` where `x` is positive and finite, and `sign * log(x)` elsewhere.
fn with_specials<'a>(x: Value<'a>, value: Value<'a>, sign: f64) -> Value<'a> {
    let infinity = sign * f64::INFINITY;
    let value = value.unless(x.eq(f64::INFINITY), infinity).unless(x.eq(0.0), -infinity);
    value.provided(x.ge(0.0), f64::NAN)
}

/// `general()`, which is `usual` wherever `x` is a positive normal number. A CPU's inner loop
/// skips the difference with a branch; a GPU's selects cost less than a vote.
fn guarded<'a, const N: usize>(
    x: Value<'a>,
    usual: [Value<'a>; N],
    general: impl FnOnce() -> [Value<'a>; N],
) -> [Value<'a>; N] {
    if x.machine().estimates || !x.is_hot() {
        return general();
    }
    // One more in the exponent field makes infinities and NaNs negative or tiny.
    let step = 1 << x.mantissa_bits();
    (x.bits() + step).lt(2 * step).rarely(usual, general)
}

/// Splits any number: one whose logarithm is not finite has that logarithm as its `n`.
fn split(x: Value) -> Split {
    let usual = split_normal(x, least(x));
    let [r, steps] = guarded(x, [usual.r, usual.steps], || {
        let Split { r, steps } = split_finite(x, least(x));
        [r, with_specials(x, steps, -1.0)]
    });
    Split { r, steps }
}

/// Two factors whose product is `log(1 + r) - r`.
fn tail(r: Value) -> (Value, Value) {
    if r.kind() == Kind::F32 {
        return (r.polynomial(single::LOG) * r, r);
    }
    // `log(1 + r) = 2 atanh(s)`, and `2 s = r - r s`.
    let s = r / (r + 2.0);
    let z = s * s;
    (z.polynomial(double::ATANH).fma(z + z, -r), s)
}

/// The logarithm of `2^n (1 + r)`.
fn natural(Split { r, steps }: Split) -> Value {
    let (a, b) = tail(r);
    if r.kind() == Kind::F32 {
        return steps.fma(LN_2.0 * unit(r), a.fma(b, r));
    }
    steps.fma(-LN_2.0, a.fma(b, steps * -LN_2.1) + r)
}

/// As [`natural`] for an `F32`, with `low` added to `r`. The two largest terms are summed exactly.
fn natural_by_pair<'a>(Split { r, steps }: Split<'a>, low: Value<'a>) -> Value<'a> {
    let (most, least) = LN_2.parts(r);
    let high = steps.fma(most * unit(r), r);
    let rest = steps.fma(most * unit(r), -high) + r + steps.fma(least * unit(r), low);
    let slope = r.polynomial(&single::LOG[1..]).fma(r * r, r * single::LOG[0]);
    high + slope.fma(r, rest)
}

/// The natural logarithm: within 1 ULP for `F32`, and 0.52 for `F64`.
pub fn log(x: Value) -> Value {
    if x.has_estimates() {
        return with_specials(x, natural_by_pair(split_finite(x, least(x)), x.like(-0.0)), 1.0);
    }
    if x.kind() == Kind::F32 {
        return natural(split(x));
    }
    with_specials(x, by_atanh(x, |s| s.odd_series(double::ATANH)).rounded(), 1.0)
}

/// The binary logarithm, within 1.5 ULPs. It is exact at powers of two.
pub fn log2(x: Value) -> Value {
    let Split { r, steps } = split(x);
    let ((a, b), (high, low)) = (tail(r), LOG2_E.parts(x));
    steps.fma(unit(x), r.fma(high, (a * b).fma(high, r * low)))
}

/// `log(1 + x)`, within 1.6 ULPs, or 1 for `F32` on a GPU.
pub fn log1p(x: Value) -> Value {
    // The rounded sum only chooses `n`: `r = x / 2^n - (1 - 1 / 2^n)` is formed from `x` itself.
    // Four times the power of two is a normal number for every `n`.
    let sum = x + 1.0;
    let shift = shift_into(sum, least(x));
    let [scaled, power] = [x, x.like(4.0)].map(|value| (value.bits() + shift).as_float());
    let offset = power.fma(-0.25, 1.0);
    let split @ Split { r, .. } = Split { r: scaled - offset, steps: steps(shift) };
    let usual = if x.has_estimates() {
        let lost = scaled - (r + offset);
        natural_by_pair(split, (-lost).fma(r, lost)).unless(x.eq(0.0), x)
    } else {
        natural(split)
    };
    let [result] = guarded(sum, [usual], || [with_specials(sum, usual, 1.0)]);
    result
}

/// The logarithm of a positive finite `F32`, as an `F64` with a relative error of `2^-37`.
pub(super) fn log_wide(x: Value) -> Value {
    let Split { r, steps } = split_finite(x, FRAC_1_SQRT_2);
    let r = r.to(Kind::F64);
    let twice_s = r / r.fma(0.5, 1.0);
    let z = twice_s * twice_s * 0.25;
    let small = (twice_s * z).fma(z.polynomial(wide::ATANH), twice_s);
    steps.to(Kind::F64).fma(LN_2.0 * unit(x), small)
}

/// The logarithm of a positive finite number, with the precision that a large exponent needs.
pub(super) fn log_as_pair(x: Value) -> Pair {
    by_atanh(x, |s| {
        let z = s * s;
        let rest = z * z.polynomial(x.by_kind(single::ATANH_TAIL, double::ATANH_TAIL));
        s.plus_smaller(s * z * THIRD.pair(x).plus_smaller(rest))
    })
}

/// The logarithm of a positive finite number, as `n ln 2 + 2 atanh(r / (2 + r))`.
fn by_atanh<'a>(x: Value<'a>, atanh: impl FnOnce(Pair<'a>) -> Pair<'a>) -> Pair<'a> {
    let Split { r, steps } = split_finite(x, FRAC_1_SQRT_2);
    let s = Pair::from(r).over(Pair::ordered_sum(x.like(2.0), r));
    LN_2.pair(x).times(steps * unit(x)).plus_smaller(atanh(s).map(|part| part * 2.0))
}
