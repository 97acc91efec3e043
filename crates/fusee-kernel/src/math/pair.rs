//! Arithmetic of twice the precision, on unevaluated sums of two floats.

use std::ops;

use super::Value;
use super::arithmetic::reciprocal_estimate;

/// A real number, as the nearest `f64` and the nearest to what is left.
#[derive(Clone, Copy)]
pub struct Constant(pub f64, pub f64);

pub const LN_2: Constant = Constant(std::f64::consts::LN_2, 2.3190468138462996e-17);
pub const LOG2_E: Constant = Constant(std::f64::consts::LOG2_E, 2.0355273740931033e-17);
pub const HALF_PI: Constant = Constant(std::f64::consts::FRAC_PI_2, 6.123233995736766e-17);
pub const THIRD: Constant = Constant(1.0 / 3.0, 1.850371707708594e-17);

impl Constant {
    /// The two parts in the precision of `x`.
    pub fn parts(self, x: Value) -> (f64, f64) {
        let high = x.by_kind(f64::from(self.0 as f32), self.0);
        (high, self.0 - high + self.1)
    }

    /// The pair in the precision of `x`.
    pub fn pair(self, x: Value) -> Pair {
        let (high, low) = self.parts(x);
        Pair { high: x.like(high), low: x.like(low) }
    }
}

/// `high + low`, where `low` is much the smaller.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Value<'a>,
    pub low: Value<'a>,
}

impl<'a> Pair<'a> {
    /// `a + b` exactly.
    pub fn sum(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Pair { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// `a + b` exactly, if `a` is zero or at least as large as `b`.
    pub fn ordered_sum(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a + b;
        Pair { high, low: (a - high) + b }
    }

    /// `a * b` exactly.
    pub fn product(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a * b;
        Pair { high, low: a.fma(b, -high) }
    }

    /// This pair with a `small` term added to its low part.
    pub fn plus(self, small: Value<'a>) -> Self {
        Pair { low: self.low + small, ..self }
    }

    /// The sum with a pair that is no larger, unless this one is zero.
    pub fn plus_smaller(self, other: Self) -> Self {
        Pair::ordered_sum(self.high, other.high).plus(self.low + other.low)
    }

    /// The product with one float.
    pub fn times(self, factor: Value<'a>) -> Self {
        let Pair { high, low } = Pair::product(self.high, factor);
        Pair { high, low: self.low.fma(factor, low) }
    }

    /// A polynomial whose constant term is the largest by far, and alone gets the extra precision.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let x = self.rounded();
        Pair::ordered_sum(x.like(coefficients[0]), x.polynomial(&coefficients[1..]) * x)
    }

    /// `x + x z P(z)`, where `z` is the square of this small `x`.
    pub fn odd_series(self, coefficients: &[f64]) -> Self {
        let z = self * self;
        self.plus_smaller(self * z * z.polynomial(coefficients))
    }

    /// The same number with the nearest float as its high part.
    pub fn normalised(self) -> Self {
        Pair::ordered_sum(self.high, self.low)
    }

    /// The nearest float.
    pub fn rounded(self) -> Value<'a> {
        self.high + self.low
    }

    /// `self / divisor`, for a normalised divisor whose reciprocal is a normal number.
    pub fn over(self, divisor: Self) -> Self {
        let inverse = reciprocal_estimate(divisor.high);
        let high = self.high * inverse;
        let residual = (-high).fma(divisor.low, (-high).fma(divisor.high, self.high) + self.low);
        Pair { high, low: residual * inverse }
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn unless(self, condition: Value<'a>, other: Self) -> Self {
        let high = self.high.unless(condition, other.high);
        Pair { high, low: self.low.unless(condition, other.low) }
    }

    /// Applies an exact linear operation, such as a change of sign.
    pub fn map(self, linear: impl Fn(Value<'a>) -> Value<'a>) -> Self {
        Pair { high: linear(self.high), low: linear(self.low) }
    }
}

impl<'a> From<Value<'a>> for Pair<'a> {
    fn from(high: Value<'a>) -> Self {
        // The builder drops an addition of negative zero.
        Pair { high, low: high.like(-0.0) }
    }
}

impl ops::Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Pair::sum(self.high, other.high).plus(self.low + other.low)
    }
}

impl ops::Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Pair { high, low } = self.times(other.high);
        Pair { high, low: self.high.fma(other.low, low) }
    }
}
