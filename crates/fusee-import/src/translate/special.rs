//! Inverse trigonometric, hyperbolic, error and Bessel functions, as formulas on `f64` and `c128`.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI, TAU};

use super::formula::Term;

/// Past this, `x * x + 1` is `x * x` in double precision.
const HUGE: f64 = 1e9;

/// `sqrt(1 - x^2)`, without the cancellation.
fn complement<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub(super) fn asin<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    x.atan2(complement(x))
}

pub(super) fn acos<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    complement(x).atan2(x)
}

pub(super) fn atan<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    x.atan2(1.0)
}

pub(super) fn asinh<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let a = x.abs();
    let moderate = (a + a * a / (1.0 + (a * a + 1.0).sqrt())).log1p();
    moderate.unless(a.gt(HUGE), a.log() + LN_2).signed_as(x)
}

pub(super) fn acosh<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let t = x - 1.0;
    (t + t.sqrt() * (x + 1.0).sqrt()).log1p().unless(x.gt(HUGE), x.log() + LN_2)
}

pub(super) fn atanh<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    (x.log1p() - (-x).log1p()) * 0.5
}

pub(super) fn sinh<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let e = x.abs().expm1();
    ((e + e / (e + 1.0)) * 0.5).unless(x.abs().gt(40.0), cosh(x)).signed_as(x)
}

/// Squaring a root puts off the overflow to where the result itself overflows.
pub(super) fn cosh<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let (e, root) = (x.abs().exp(), (x.abs() * 0.5).exp());
    ((e + 1.0 / e) * 0.5).unless(x.abs().gt(700.0), root * 0.5 * root)
}

pub(super) fn complex_sinh<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    (sinh(z.real()) * z.imag().cos()).complex(cosh(z.real()) * z.imag().sin())
}

pub(super) fn complex_cosh<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    (cosh(z.real()) * z.imag().cos()).complex(sinh(z.real()) * z.imag().sin())
}

// The complex inverses follow Kahan, "Branch cuts for complex elementary functions" (1987).

/// The real and imaginary parts of `sqrt(sign * z + offset)`, keeping the sign of a zero part.
fn shifted_root<'f, 'b>(z: Term<'f, 'b>, sign: f64, offset: f64) -> [Term<'f, 'b>; 2] {
    let root = (z.real() * sign + offset).complex(z.imag() * sign).sqrt();
    [root.real(), root.imag()]
}

/// `function(i z) / i`, which turns a function into its hyperbolic counterpart, and back.
fn rotated<'f, 'b>(z: Term<'f, 'b>, function: fn(Term<'f, 'b>) -> Term<'f, 'b>) -> Term<'f, 'b> {
    let w = function((-z.imag()).complex(z.real()));
    w.imag().complex(-w.real())
}

pub(super) fn complex_asin<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    let ([a, b], [c, d]) = (shifted_root(z, -1.0, 1.0), shifted_root(z, 1.0, 1.0));
    z.real().atan2(a * c - b * d).complex(asinh(a * d - b * c))
}

pub(super) fn complex_acos<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    let ([a, b], [c, d]) = (shifted_root(z, -1.0, 1.0), shifted_root(z, 1.0, 1.0));
    (a.atan2(c) * 2.0).complex(asinh(c * b - d * a))
}

pub(super) fn complex_acosh<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    let ([a, b], [c, d]) = (shifted_root(z, 1.0, -1.0), shifted_root(z, 1.0, 1.0));
    asinh(a * c + b * d).complex(b.atan2(c) * 2.0)
}

pub(super) fn complex_atanh<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    let (x, y) = (z.real().abs(), z.imag());
    let real = (4.0 * x / ((1.0 - x) * (1.0 - x) + y * y)).log1p() * 0.25;
    let imaginary = (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y) * 0.5;
    real.signed_as(z.real()).complex(imaginary)
}

pub(super) fn complex_asinh<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    rotated(z, complex_asin)
}

pub(super) fn complex_atan<'f, 'b>(z: Term<'f, 'b>) -> Term<'f, 'b> {
    rotated(z, complex_atanh)
}

/// `exp(-x^2)`. The square of the leading bits is exact, so its rounding is not magnified.
fn gaussian<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let head = (x * 65536.0).floor() / 65536.0;
    (-(head * head)).exp() * ((head - x) * (head + x)).exp()
}

pub(super) fn erfc<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    // From 1 up, Laplace's continued fraction, in the form that takes two steps at a time.
    let a = x.abs().min(30.0);
    let square = 2.0 * a * a;
    let fraction = (1..=100).rev().map(f64::from).fold(square + 401.0, |below, k| {
        square + (4.0 * k - 3.0) - (2.0 * k - 1.0) * 2.0 * k / below
    });
    (1.0 - x.erf()).unless(x.gt(1.0), gaussian(a) * a * FRAC_2_SQRT_PI / fraction)
}

pub(super) fn erf_inv<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    // Winitzki's approximation is good to 0.2%, and each of Halley's steps triples the digits.
    const SHAPE: f64 = 0.147;
    let a = x.abs();
    let log = (-a).log1p() + a.log1p();
    let middle = log * 0.5 + 2.0 / (PI * SHAPE);
    let guess = ((middle * middle - log / SHAPE).sqrt() - middle).sqrt();
    let mut y = guess.unless(a.lt(0.01), a / FRAC_2_SQRT_PI);
    for _ in 0..3 {
        let error = (y.erf() - a).unless(a.gt(0.5), (1.0 - a) - erfc(y));
        let step = error / (gaussian(y) * FRAC_2_SQRT_PI);
        y = y - step / (1.0 + y * step);
    }
    y.unless(a.eq(1.0), f64::INFINITY).signed_as(x)
}

/// `exp(-|x|) I1(x)`, from the power series below 20 and the asymptotic one above.
pub(super) fn bessel_i1e<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let terms = |count: u32, ratio: fn(f64) -> f64| -> Vec<f64> {
        let later = (1..count).scan(1.0, |term, k| {
            *term *= ratio(k.into());
            Some(*term)
        });
        [1.0].into_iter().chain(later).collect()
    };
    let a = x.abs();
    let near =
        (a * a * 0.25).polynomial(&terms(38, |k| 1.0 / (k * (k + 1.0)))) * a * 0.5 * (-a).exp();
    let far = (1.0 / a).polynomial(&terms(24, |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k)));
    near.unless(a.ge(20.0), far * a.rsqrt() / TAU.sqrt()).signed_as(x)
}
