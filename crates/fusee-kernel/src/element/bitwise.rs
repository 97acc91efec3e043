//! The operations on floats that work on their bit patterns.

use fusee_graph::{DType, Specials};

use super::Typed;
use super::narrow::{exact, round, round_bits};
use crate::math::two_to;

/// A signed integer that orders as the float does in the total order.
pub fn total_order(a: Typed) -> Typed {
    let bits = a.bits();
    let dtype = bits.by_kind(DType::I32, DType::I64);
    if a.dtype.float_format().is_some_and(|format| format.specials == Specials::PowersOfTwo) {
        return Typed::new(dtype, bits);
    }
    let top = bits << i64::from(dtype.bits() - a.dtype.bits());
    Typed::new(dtype, top ^ (top.shr_signed(top.top_bit()) >> 1))
}

/// Rounds the mantissa to nearest even, then sends what the exponent cannot hold to infinity or
/// zero. A field that is no narrower than the type's own is left alone.
pub fn reduce_precision(a: Typed, exponent_bits: u32, mantissa_bits: u32) -> Typed {
    let Some(format) = a.dtype.float_format().filter(|format| format.specials == Specials::Ieee)
    else {
        let wide = reduce_precision(Typed::new(DType::F32, a.value), exponent_bits, mantissa_bits);
        return round(a.dtype, wide.value);
    };
    let mut reduced = a;
    if mantissa_bits < format.mantissa_bits {
        let dropped = i64::from(format.mantissa_bits - mantissa_bits);
        let rounded = round_bits(a.bits(), dropped) & (-1 << dropped);
        // With no mantissa there is no NaN, and StableHLO's interpreter gives infinity.
        let infinity = rounded.like(format.encode(f64::INFINITY) as i64);
        let nan = if mantissa_bits == 0 { infinity } else { a.bits() };
        reduced = Typed::from_bits(a.dtype, rounded.unless(a.value.is_nan(), nan));
    }
    if exponent_bits < format.exponent_bits {
        let (bias, size) = ((1 << (exponent_bits - 1)) - 1, reduced.value.abs());
        let size = size.unless(size.ge(two_to(bias + 1)), f64::INFINITY);
        reduced =
            exact(a.dtype, size.unless(size.lt(two_to(1 - bias)), 0.0).times_sign(reduced.value));
    }
    reduced
}
