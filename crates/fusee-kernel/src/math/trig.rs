//! Sine, cosine and tangent.

use super::coefficients::{TWO_OVER_PI, double, single, wide};
use super::pair::HALF_PI;
use super::pow::may_widen;
use super::{Pair, Value, rounder, two_to};
use crate::lane::{Kind, Unary};

/// What is left of `pi / 2` after the two parts of [`HALF_PI`].
const HALF_PI_TAIL: f64 = -1.4973849048591698e-33;

/// Marks at the angles `(n - phase) * quarters * pi / 2`, for integers `n`.
#[derive(Clone, Copy)]
struct Grid {
    quarters: f64,
    phase: f64,
}

const QUARTER_TURNS: Grid = Grid { quarters: 1.0, phase: 0.0 };

/// An angle as its distance `r` from the nearest mark. The two low bits of `n` number that mark.
#[derive(Clone, Copy)]
struct Reduced<'a> {
    n: Value<'a>,
    r: Pair<'a>,
}

/// Reduces `x`, working in `F64` where that is allowed. `r` has a low part only if `x` is `F64`.
fn reduce(x: Value, grid: Grid) -> Reduced {
    let precise = x.kind() == Kind::F64;
    let huge = x.abs().gt(two_to(if x.has_estimates() { 16 } else { 30 }));
    let y = if may_widen(x) { x.to(Kind::F64) } else { x };
    let (per_mark, rounder) = (1.0 / (HALF_PI.0 * grid.quarters), rounder(y));
    let sum = if grid.phase == 0.0 {
        y.fma(per_mark, rounder)
    } else {
        y.fma(per_mark, grid.phase) + rounder
    };
    let marks = sum - rounder - grid.phase;
    let (high, low) = HALF_PI.parts(y);
    let first = marks.fma(-high * grid.quarters, y);
    let r = if precise {
        let second = Pair::product(marks, y.like(-low));
        Pair::sum(first, second.high).plus(marks.fma(-HALF_PI_TAIL, second.low))
    } else if x.has_estimates() {
        marks.fma(f64::from(low as f32) - low, marks.fma(-low, first)).into()
    } else {
        marks.fma(-low * grid.quarters, first).into()
    };

    let repaired = || {
        let (n, exact) = reduce_huge(x, grid);
        let exact = exact.map(|part| part.to(y.kind()));
        (sum.unless(huge, n.to(y.kind()) + rounder), r.unless(huge, exact))
    };
    if precise {
        let [sum, high, low] = huge.rarely([sum, r.high, r.low], || {
            let (sum, r) = repaired();
            [sum, r.high, r.low]
        });
        return Reduced { n: sum.bits(), r: Pair { high, low } };
    }
    let [sum, r] = huge.rarely([sum, r.high], || {
        let (sum, r) = repaired();
        [sum, r.high]
    });
    Reduced { n: sum.bits(), r: r.into() }
}

/// A small integer that is `n` modulo four, and `r`, for any `x` beyond `2^16`; both in `F64`.
///
/// This multiplies by `2 / pi` term by term, exactly, and drops whole turns from each product.
fn reduce_huge(x: Value, grid: Grid) -> (Value, Pair) {
    let terms = &TWO_OVER_PI[..x.by_kind(4, TWO_OVER_PI.len())];
    let y = x.to(Kind::F64) * (two_to(-200) / grid.quarters);
    let [zero, phase] = [0.0, grid.phase].map(|start| y.like(start).varying_as(y));
    let inits = [x.int(Kind::I32, 0), zero, phase, zero];
    let [_, n, high, low] = Value::iterate(inits, |[trip, mut n, high, low]| {
        let numbered = terms.iter().zip(0..).skip(1);
        let term =
            numbered.fold(y.like(terms[0]), |term, (&next, i)| term.unless(trip.eq(i), next));
        let (product, mut rest) = (Pair::product(y, term), Pair { high, low });
        for part in [product.high, product.low] {
            let part = (part * 0.25).unary(Unary::RoundEven).fma(-4.0, part);
            let sum = Pair::sum(rest.high, part).plus(rest.low);
            let whole = sum.high.unary(Unary::RoundEven);
            (n, rest) = (n + whole, Pair::sum(sum.high - whole, sum.low));
        }
        ([trip + 1, n, rest.high, rest.low], (trip + 1).lt(terms.len() as i64))
    });
    let spacing = HALF_PI.pair(y).map(|part| part * grid.quarters);
    (n, (Pair { high, low } * spacing).normalised())
}

/// The sine and cosine of the distance from a quarter turn, in the precision that `x` needs.
fn near_zero<'a>(x: Value<'a>, r: Pair<'a>) -> [Pair<'a>; 2] {
    if x.kind() == Kind::F32 {
        let (r, z) = (r.high, r.high * r.high);
        let sine = (r * z).fma(z.polynomial(single::SIN), r);
        return [sine.into(), z.polynomial(single::COS).fma(z, -0.5).fma(z, 1.0).into()];
    }
    near_zero_as_pairs(r)
}

fn near_zero_as_pairs(r: Pair) -> [Pair; 2] {
    let [sine, cosine] = r.high.by_kind([single::SIN, single::COS], [double::SIN, double::COS]);
    let z = r * r;
    let parabola = Pair::from(r.high.like(1.0)).plus_smaller(z.map(|part| part * -0.5));
    [r.odd_series(sine), parabola.plus_smaller(z * z * z.polynomial(cosine))]
}

/// The sine and the cosine, with the errors of [`sin`] and [`cos`].
pub fn sin_cos(x: Value) -> (Value, Value) {
    let Reduced { n, r } = reduce(x, QUARTER_TURNS);
    let [sine, cosine] = near_zero(x, r).map(Pair::rounded);
    let [sine, cosine] = [n, n + 1].map(|n| {
        sine.provided((n & 1).eq(0), cosine).times_sign(n << (n.top_bit() - 1)).to(x.kind())
    });
    (sine.unless(x.eq(0.0), x), cosine)
}

/// `sin(x + phase * pi)` of an `F32`. In `F64`, one polynomial covers half a turn.
fn sine_wide(x: Value, phase: f64) -> Value {
    let Reduced { n, r: Pair { high: r, .. } } = reduce(x, Grid { quarters: 2.0, phase });
    let z = r * r;
    let sine = r * z.polynomial(wide::SIN).fma(z, 1.0);
    (sine.bits() ^ (n << 63)).as_float().to(Kind::F32)
}

/// The sine: within 0.51 ULPs, or 2 for `F32` on a GPU.
pub fn sin(x: Value) -> Value {
    if may_widen(x) { sine_wide(x, 0.0) } else { sin_cos(x).0 }
}

/// The cosine, with the errors of [`sin`].
pub fn cos(x: Value) -> Value {
    if may_widen(x) { sine_wide(x, 0.5) } else { sin_cos(x).1 }
}

/// The tangent: within 0.6 ULPs, or 2.5 for `F32` on a GPU.
pub fn tan(x: Value) -> Value {
    let Reduced { n, r } = reduce(x, QUARTER_TURNS);
    let [sine, cosine] =
        if may_widen(x) { near_zero(x, r) } else { near_zero_as_pairs(r).map(Pair::normalised) };
    let even = (n & 1).eq(0);
    let (above, below) = (cosine.unless(even, sine), sine.map(|part| -part).unless(even, cosine));
    let ratio = if may_widen(x) { above.high / below.high } else { above.over(below).rounded() };
    ratio.to(x.kind()).unless(x.eq(0.0), x)
}
