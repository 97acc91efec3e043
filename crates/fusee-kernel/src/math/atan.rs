//! The angle of a point.

use std::f64::consts::SQRT_2;

use super::coefficients::{double, single};
use super::pair::HALF_PI;
use super::{Pair, Value, two_to};

/// The angle from the positive x axis to `(x, y)`, within 0.55 ULPs; with estimates, 1 if tiny.
pub fn atan2<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let steep = y.abs().gt(x.abs());
    let (short, long) = (y.abs().unless(steep, x.abs()), x.abs().unless(steep, y.abs()));
    // Scaling keeps the sum below from overflowing and the quotient's residual from underflowing.
    let middle = two_to(x.bias() / 2 - 1);
    let scale = x.like(middle).unless(long.gt(middle), 1.0 / 16.0);
    let infinite = long.eq(f64::INFINITY);
    let short = (short * scale).unless(infinite, x.like(0.0).unless(short.eq(long), 1.0));
    let long = (long * scale).unless(infinite | long.eq(0.0), 1.0);

    // The angle is measured from the axis or from the diagonal, whichever is nearer.
    let diagonal = short.gt(long * (SQRT_2 - 1.0));
    let above = Pair::ordered_sum(-long.provided(diagonal, 0.0), short);
    let below = Pair::ordered_sum(long, short.provided(diagonal, 0.0));
    let angle = above.over(below).odd_series(x.by_kind(single::ATAN, double::ATAN));

    // The result is a number of quarter turns, plus or minus that angle.
    let leftward = x.bits().lt(0);
    let quarters = x.like(0.0).unless(diagonal, 0.5);
    let quarters = quarters.unless(steep, 1.0 - quarters);
    let quarters = quarters.unless(leftward, 2.0 - quarters);
    let sign = x.like(1.0).unless(steep ^ leftward, -1.0);
    let total = HALF_PI.pair(x).times(quarters).plus_smaller(angle.map(|part| part * sign));
    let mut size = total.rounded();
    if !x.has_estimates() {
        // Near the subnormals the low part is rounded too, and the angle is just the quotient.
        size = size.unless(size.lt(two_to(-100)), short / long);
    }
    size.times_sign(y).unless(x.is_nan() | y.is_nan(), f64::NAN)
}
