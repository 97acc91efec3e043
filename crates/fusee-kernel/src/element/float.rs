//! Operations on real floats. The narrow ones compute in `f32` and round after each operation.

use fusee_graph::{Binary, DType, Specials, Unary};

use super::complex::Complex;
use super::narrow::{exact, round, round_arithmetic, round_bits};
use super::{Typed, undefined};
use crate::lane;
use crate::math::{self, Value, two_to};

pub fn unary(op: Unary, a: Typed) -> Typed {
    let (dtype, x) = (a.dtype, a.value);
    let function: fn(Value) -> Value = match op {
        Unary::Real => return a,
        Unary::Imag => return exact(dtype, x.like(0.0)),
        Unary::IsFinite => return Typed::new(DType::Bool, x.is_finite()),
        Unary::Abs => return exact(dtype, x.abs()),
        Unary::Neg => return exact(dtype, -x),
        Unary::Sign => return exact(dtype, x.unless(x.abs().gt(0.0), x.like(1.0).times_sign(x))),
        Unary::Ceil => return exact(dtype, x.unary(lane::Unary::Ceil)),
        Unary::Floor => return exact(dtype, x.unary(lane::Unary::Floor)),
        Unary::RoundEven => return exact(dtype, x.unary(lane::Unary::RoundEven)),
        Unary::RoundAway => return exact(dtype, math::round_away(x)),
        Unary::Sqrt => return round_arithmetic(dtype, math::sqrt(x)),
        Unary::Rsqrt => math::rsqrt,
        Unary::Cbrt => math::cbrt,
        Unary::Exp => math::exp,
        Unary::Exp2 => math::exp2,
        Unary::Expm1 => math::expm1,
        Unary::Log => math::log,
        Unary::Log2 => math::log2,
        Unary::Log1p => math::log1p,
        Unary::Logistic => math::logistic,
        Unary::Sin => math::sin,
        Unary::Cos => math::cos,
        Unary::Tan => math::tan,
        Unary::Tanh => math::tanh,
        Unary::Erf => math::erf,
        Unary::Not | Unary::PopCount | Unary::LeadingZeros => undefined(op.name(), dtype),
    };
    round(dtype, function(x))
}

pub fn binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    let (dtype, x, y) = (a.dtype, a.value, b.value);
    match op {
        Binary::Add => round_arithmetic(dtype, x + y),
        Binary::Sub => round_arithmetic(dtype, x - y),
        Binary::Mul => round_arithmetic(dtype, x * y),
        Binary::Div => round_arithmetic(dtype, x / y),
        Binary::Max => exact(dtype, x.max(y)),
        Binary::Min => exact(dtype, x.min(y)),
        Binary::Rem => exact(dtype, math::remainder(x, y)),
        Binary::Pow => round(dtype, math::pow(x, y)),
        Binary::Atan2 => round(dtype, math::atan2(x, y)),
        Binary::Complex => Complex { re: x, im: y }.into(),
        _ => undefined(op.name(), dtype),
    }
}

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
