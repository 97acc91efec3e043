//! Functions of complex numbers. The sign of a zero chooses the side of a branch cut, and no
//! intermediate overflows where the result does not.

use std::f64::consts::LN_2;
use std::ops;

use crate::math::{self, Pair, Value, two_to};

/// Beyond this, `e^-x` no longer shows beside `e^x`, in either precision.
const ONE_SIDED: f64 = 20.0;

#[derive(Clone, Copy)]
pub struct Complex<'a> {
    pub re: Value<'a>,
    pub im: Value<'a>,
}

impl<'a> Complex<'a> {
    pub fn like(self, re: f64, im: f64) -> Self {
        Complex { re: self.re.like(re), im: self.re.like(im) }
    }

    pub fn map(self, function: impl Fn(Value<'a>) -> Value<'a>) -> Self {
        Complex { re: function(self.re), im: function(self.im) }
    }

    fn unless(self, condition: Value<'a>, other: Self) -> Self {
        Complex { re: self.re.unless(condition, other.re), im: self.im.unless(condition, other.im) }
    }

    pub fn swapped(self) -> Self {
        Complex { re: self.im, im: self.re }
    }

    fn conjugate(self) -> Self {
        Complex { im: -self.im, ..self }
    }

    pub fn plus_one(self) -> Self {
        Complex { re: self.re + 1.0, ..self }
    }

    fn equals(self, re: f64) -> Value<'a> {
        self.re.eq(re) & self.im.eq(0.0)
    }

    pub fn is_nan(self) -> Value<'a> {
        self.re.is_nan() | self.im.is_nan()
    }

    fn is_infinite(self) -> Value<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn is_finite(self) -> Value<'a> {
        self.re.is_finite() & self.im.is_finite()
    }

    /// `measure(k)`, where `self * 2^k` has a squared modulus that neither overflows nor
    /// underflows. `k` is even, and zero unless the modulus is extreme.
    fn by_scale(self, measure: impl Fn(i64) -> f64) -> Value<'a> {
        let (size, eighth) = (self.re.abs() + self.im.abs(), (self.re.bias() + 1) / 8);
        size.like(measure(0))
            .unless(size.gt(two_to(3 * eighth)), measure(-5 * eighth))
            .unless(size.lt(two_to(-3 * eighth)), measure(6 * eighth))
    }

    /// `self * 2^k`, for the `k` of [`Complex::by_scale`].
    fn scaled(self) -> Self {
        self.map(|part| part * self.by_scale(two_to))
    }

    /// The modulus of [`Complex::scaled`].
    fn scaled_abs(self) -> Value<'a> {
        let Complex { re, im } = self.scaled();
        math::sqrt(re.fma(re, im * im)).unless(self.is_infinite(), f64::INFINITY)
    }

    pub fn abs(self) -> Value<'a> {
        self.scaled_abs() * self.by_scale(|k| two_to(-k))
    }

    fn angle(self) -> Value<'a> {
        math::atan2(self.im, self.re)
    }

    /// `modulus * e^(i angle)`. Where the modulus has overflowed, its `root` is used twice.
    pub fn polar(modulus: Value<'a>, root: Value<'a>, angle: Value<'a>) -> Self {
        let (im, re) = math::sin_cos(angle);
        let overflowed = modulus.eq(f64::INFINITY);
        let z =
            Complex { re, im }.map(|unit| (unit * modulus).unless(overflowed, unit * root * root));
        Complex { im: z.im.unless(angle.eq(0.0), angle), ..z }
    }

    pub fn sign(self) -> Self {
        self.scaled().map(|part| part / self.scaled_abs()).unless(self.equals(0.0), self)
    }

    pub fn sqrt(self) -> Self {
        let scaled_root = math::sqrt((self.scaled().re.abs() + self.scaled_abs()) * 0.5);
        let larger = scaled_root * self.by_scale(|k| two_to(-k / 2));
        let smaller = (self.im.abs() / (larger + larger)).unless(self.equals(0.0), 0.0);
        let root = Complex { re: larger, im: smaller };
        let root = root.unless(self.re.lt(0.0), root.swapped());
        let root = root.unless(self.im.is_infinite(), self.like(f64::INFINITY, f64::INFINITY));
        Complex { im: root.im.times_sign(self.im), ..root }
    }

    pub fn rsqrt(self) -> Self {
        let (root, scale) = (self.sqrt().conjugate(), self.by_scale(|k| two_to(k / 2)));
        root.map(|part| part * scale / self.scaled_abs() * scale)
            .unless(self.is_infinite(), root.map(|part| part.like(0.0).times_sign(part)))
            .unless(self.equals(0.0), self.like(f64::INFINITY, f64::NAN))
    }

    pub fn cbrt(self) -> Self {
        let modulus = math::cbrt(self.scaled_abs()) * self.by_scale(|k| two_to(-k).cbrt());
        Complex::polar(modulus, modulus, self.angle() / 3.0)
    }

    pub fn exp(self) -> Self {
        let z = Complex::polar(math::exp(self.re), math::exp(self.re * 0.5), self.im);
        z.unless(self.re.eq(f64::NEG_INFINITY) & !self.im.is_finite(), self.like(0.0, 0.0))
    }

    pub fn expm1(self) -> Self {
        let (whole, (sine, cosine)) = (self.exp(), math::sin_cos(self.im));
        let versine = (1.0 - cosine).unless(cosine.gt(0.0), sine * sine / (cosine + 1.0));
        let near = math::expm1(self.re).fma(cosine, -versine);
        Complex { re: near.unless(self.re.abs().gt(ONE_SIDED), whole.re - 1.0), ..whole }
    }

    pub fn log(self) -> Self {
        // The low part of the squared modulus is what is left of the logarithm on the unit circle.
        let Complex { re, im } = self.scaled();
        let square = (Pair::product(re, re) + Pair::product(im, im)).normalised();
        let correction = (square.low / square.high).unless(self.equals(0.0), 0.0);
        let scaled = math::log(square.high) + correction;
        let modulus = scaled.fma(0.5, self.by_scale(|k| -k as f64 * LN_2));
        Complex { re: modulus.unless(self.is_infinite(), f64::INFINITY), im: self.angle() }
    }

    pub fn log1p(self) -> Self {
        // Near zero, `|1 + z|^2 - 1` is summed without forming `1 + z`.
        let (Complex { re, im }, far) = (self, self.plus_one().log());
        let excess = Pair::product(im, im) + Pair::from(re + re) + Pair::product(re, re);
        let near = re.gt(-0.5) & re.lt(1.0) & im.abs().lt(2.0);
        Complex { re: far.re.unless(near, math::log1p(excess.rounded()) * 0.5), ..far }
    }

    pub fn sin_cos(self) -> (Self, Self) {
        let ((sine, cosine), height) = (math::sin_cos(self.re), self.im.abs());
        let (root, [sinh, cosh]) = (math::exp(height * 0.5), hyperbolic(height));
        // A product with an exact zero is zero, however large or undefined the other factor.
        let times = |circular: Value<'a>, hyperbolic: Value<'a>| {
            (circular * hyperbolic)
                .unless(height.gt(ONE_SIDED), circular * 0.5 * root * root)
                .unless(circular.eq(0.0), circular)
                .unless(hyperbolic.eq(0.0), hyperbolic.times_sign(circular))
        };
        let sin = Complex { re: times(sine, cosh), im: times(cosine, sinh).times_sign(self.im) };
        (sin, Complex { re: times(cosine, cosh), im: times(-sine, sinh).times_sign(self.im) })
    }

    pub fn tanh(self) -> Self {
        let ((sine, cosine), width) = (math::sin_cos(self.im), self.re.abs());
        let [sinh, cosh] = hyperbolic(width);
        let denominator = sinh.fma(sinh, cosine * cosine);
        let near = Complex { re: sinh * cosh, im: sine * cosine }.map(|part| part / denominator);
        let decay = math::exp(-width) * 2.0;
        let far = Complex { re: width.like(1.0), im: sine * cosine * decay * decay };
        let z = near
            .unless(width.gt(ONE_SIDED) & self.im.is_finite(), far)
            .unless(width.is_infinite() & !self.im.is_finite(), self.like(1.0, 0.0));
        Complex { re: z.re.times_sign(self.re), im: z.im.unless(self.im.eq(0.0), self.im) }
    }

    pub fn pow(self, w: Self) -> Self {
        let log = self.log();
        let (size, [grown, turned]) = (self.abs(), [w.re * log.re, -w.im * log.im]);
        let root = math::exp((grown + turned) * 0.5);
        // The two factors are the more accurate, unless one leaves the range that the other returns to.
        let reach = (size.bias() - 1) as f64 * LN_2;
        let cancels = (grown * turned).lt(0.0) & (grown.abs().gt(reach) | turned.abs().gt(reach));
        let strays = (cancels | size.is_infinite()) & (grown + turned).is_finite();
        let modulus = (math::pow(size, w.re) * math::exp(turned)).unless(strays, root * root);
        let positive_infinity = self.equals(f64::INFINITY) & w.im.eq(0.0);
        let vanishes = (self.equals(0.0) & w.re.gt(0.0)) | (positive_infinity & w.re.lt(0.0));
        Complex::polar(modulus, root, w.re.fma(log.im, w.im * log.re))
            .unless(positive_infinity & w.re.gt(0.0), self.like(f64::INFINITY, 0.0))
            .unless(vanishes, self.like(0.0, 0.0))
            .unless(w.equals(0.0) | self.equals(1.0), self.like(1.0, 0.0))
    }
}

/// The hyperbolic sine and cosine of an `x` between zero and [`ONE_SIDED`].
fn hyperbolic(x: Value) -> [Value; 2] {
    let growth = math::expm1(x);
    let decay = growth / (growth + 1.0);
    [(growth + decay) * 0.5, (growth * decay).fma(0.5, 1.0)]
}

impl ops::Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl ops::Add for Complex<'_> {
    type Output = Self;

    fn add(self, w: Self) -> Self {
        Complex { re: self.re + w.re, im: self.im + w.im }
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;

    /// Nothing is fused, so the product commutes, and a number times its conjugate is real.
    fn mul(self, w: Self) -> Self {
        Complex { re: self.re * w.re - self.im * w.im, im: self.re * w.im + self.im * w.re }
    }
}

impl<'a> ops::Div for Complex<'a> {
    type Output = Self;

    /// Smith's method, and then the limits that C gives where that finds NaN in both parts.
    fn div(self, w: Self) -> Self {
        let steep = w.re.abs().lt(w.im.abs());
        let turn = |z: Self| z.unless(steep, z.swapped().conjugate());
        // Only huge operands are halved, so that the sums below stay finite.
        let half = |z: Self| {
            let huge = (z.re.abs() + z.im.abs()).gt(two_to(z.re.bias()));
            z.re.like(1.0).unless(huge, 0.5)
        };
        let [a, b] = [self, w].map(|z| turn(z).map(|part| part * half(z)));
        let (ratio, undo) = (b.im / b.re, half(w) * half(self).fma(-2.0, 3.0));
        let sums = Complex { re: a.im.fma(ratio, a.re), im: (-a.re).fma(ratio, a.im) };
        let quotient = sums.map(|part| part / b.im.fma(ratio, b.re) * undo);

        let infinity = w.re.like(f64::INFINITY);
        let direction =
            |z: Self| z.map(|part| part.like(0.0).unless(part.is_infinite(), 1.0).times_sign(part));
        let by_zero = self.map(|part| part * infinity.times_sign(w.re));
        let of_infinity = (direction(self) * w.conjugate()).map(|part| part * infinity);
        let by_infinity =
            (self * direction(w).conjugate()).map(|part| part.like(0.0).times_sign(part));
        let limit = quotient
            .unless(self.is_finite() & w.is_infinite(), by_infinity)
            .unless(self.is_infinite() & w.is_finite(), of_infinity)
            .unless(w.equals(0.0), by_zero);
        quotient.unless(quotient.re.is_nan() & quotient.im.is_nan(), limit)
    }
}
