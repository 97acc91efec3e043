//! The gamma function's logarithm and its derivatives, as formulas on `f64`.

use std::f64::consts::{PI, TAU};

use super::formula::Term;

/// The Bernoulli numbers B2, B4, ... B18.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// How far an argument is moved up before the asymptotic series take over.
const SHIFT: u32 = 10;

/// The Taylor series of `lgamma(2 + z) / z`: 1 - γ, then `(-1)^k (ζ(k) - 1) / k` from k = 2.
#[rustfmt::skip]
const AROUND_TWO: [f64; 26] = [
    0.42278433509846713, 0.3224670334241132, -0.0673523010531981, 0.020580808427784546,
    -0.007385551028673986, 0.002890510330741523, -0.001192753911703261, 0.0005096695247430425,
    -0.00022315475845357939, 9.945751278180853e-5, -4.492623673813314e-5, 2.050721277567069e-5,
    -9.439488275268397e-6, 4.374866789907488e-6, -2.039215753801366e-6, 9.55141213040742e-7,
    -4.492469198764566e-7, 2.1207184805554667e-7, -1.0043224823968102e-7, 4.76981016936398e-8,
    -2.2711094608943164e-8, 1.0838659214896953e-8, -5.183475041970047e-9, 2.4836745438024785e-9,
    -1.1921401405860912e-9, 5.731367241678861e-10,
];

/// The series in `1 / x^2` whose term of each order `k` = 2, 4, ... is `B_k / divisor(k)`.
fn bernoulli_series<'f, 'b>(x: Term<'f, 'b>, divisor: fn(f64) -> f64) -> Term<'f, 'b> {
    let coefficient = |index: usize| BERNOULLI[index] / divisor(2.0 * (index + 1) as f64);
    (1.0 / (x * x)).polynomial(&std::array::from_fn::<_, 9, _>(coefficient))
}

pub(super) fn lgamma<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let size = x.abs();
    let nearest = size.round();
    let z = size - nearest;

    // Small arguments step to the series around 2, which keeps the zeros at 1 and 2 accurate.
    let steps = (2..SHIFT - 1).map(f64::from).map(|j| (z + j).unless(nearest.le(j), 1.0));
    let rising = steps.fold(z.constant(1.0), |product, factor| product * factor);
    let series = z * z.polynomial(&AROUND_TWO);
    let small = series + rising.log() - z.unless(nearest.gt(1.0), 0.0).log1p();

    let log = size.log();
    let stirling = (size - 0.5) * (log - 1.0) + (TAU.ln() - 1.0) / 2.0;
    let large = stirling + bernoulli_series(size, |k| k * (k - 1.0)) / size;
    let positive =
        small.unless(nearest.eq(0.0), small - log).unless(nearest.ge(f64::from(SHIFT)), large);

    let reflected = -((z * PI).sin().abs() / PI).log() - log - positive;
    let tiny = size.lt(1e-100);
    positive.unless(x.lt(0.0) & !tiny, reflected).unless(size.eq(f64::INFINITY), f64::INFINITY)
}

pub(super) fn digamma<'f, 'b>(x: Term<'f, 'b>) -> Term<'f, 'b> {
    let negative = x.lt(0.0);
    let y = x.unless(negative, 1.0 - x);
    let far = y + f64::from(SHIFT);
    let asymptotic = far.log() - 0.5 / far - bernoulli_series(far, |k| k) / (far * far);
    let positive = (0..SHIFT).rev().fold(asymptotic, |sum, i| sum - 1.0 / (y + f64::from(i)));

    let z = x - x.round();
    let reflected = (positive - PI / (z * PI).tan()).unless(z.eq(0.0), f64::NAN);
    positive.unless(negative, reflected).unless(x.eq(0.0), f64::NAN)
}

/// Hurwitz's zeta function, the sum of `(q + i)^-s`, by the Euler-Maclaurin formula.
pub(super) fn zeta<'f, 'b>(s: Term<'f, 'b>, q: Term<'f, 'b>) -> Term<'f, 'b> {
    let far = q + f64::from(SHIFT);
    let mut tail = far / (s - 1.0) + 0.5;
    let mut term = s / (2.0 * far);
    for (index, bernoulli) in BERNOULLI.into_iter().enumerate() {
        let k = 2.0 * (index + 1) as f64;
        tail = tail + term * bernoulli;
        term = term * (s + (k - 1.0)) * (s + k) / (far * far * ((k + 1.0) * (k + 2.0)));
    }
    let first = far.pow(-s);
    let tail = (first * tail).unless(first.eq(0.0), 0.0);
    let sum = (0..SHIFT).rev().fold(tail, |sum, i| sum + (q + f64::from(i)).pow(-s));

    let pole = q.le(0.0) & q.eq(q.floor());
    let even = (s / 2.0).eq((s / 2.0).floor());
    let at_pole = s.constant(f64::NAN).unless(even, f64::INFINITY);
    sum.unless(pole, at_pole).unless(s.lt(1.0), f64::NAN).unless(s.eq(1.0), f64::INFINITY)
}

/// The `n`th derivative of digamma.
pub(super) fn polygamma<'f, 'b>(n: Term<'f, 'b>, x: Term<'f, 'b>) -> Term<'f, 'b> {
    let size = lgamma(n + 1.0).exp() * zeta(n + 1.0, x);
    let even = (n / 2.0).eq((n / 2.0).floor());
    size.unless(even, -size)
        .unless(n.eq(0.0), digamma(x))
        .unless(n.lt(0.0) | n.ne(n.floor()), f64::NAN)
}
