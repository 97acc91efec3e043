//! The bit patterns of floats, and rounding to the formats that are narrower than `f32`.

use fusee_graph::{DType, FloatFormat, Specials};

use super::Typed;
use crate::lane::{Cast, Kind};
use crate::math::{Value, two_to};

/// The format of a type that has no instructions of its own: those of 8 bits and fewer.
fn tiny_format(dtype: DType) -> Option<FloatFormat> {
    dtype.float_format().filter(|_| dtype.bits() <= 8)
}

/// The working form of a pattern.
pub fn decode(dtype: DType, bits: Value) -> Value {
    match (dtype, tiny_format(dtype)) {
        (_, Some(format)) => decode_tiny(format, bits),
        (DType::F16, _) => bits.cast(Cast::FromHalf, Kind::F32),
        (DType::BF16, _) => (bits << 16).as_float(),
        _ => bits.as_float(),
    }
}

/// The pattern of a value that `dtype` holds exactly.
pub fn encode_exact(dtype: DType, x: Value) -> Value {
    match (dtype, tiny_format(dtype)) {
        (_, Some(format)) => encode_tiny(format, x),
        (DType::F16, _) => x.cast(Cast::ToHalf, Kind::I32),
        (DType::BF16, _) => x.bits() >> 16,
        _ => x.bits(),
    }
}

/// The element nearest to `x`, which has the kind of the working form.
pub fn round(dtype: DType, x: Value) -> Typed {
    match dtype {
        DType::BF16 if x.machine().bfloat => {
            Typed::from_bits(dtype, x.cast(Cast::ToBfloat, Kind::I32))
        }
        DType::BF16 => high_half(round_bits(x.bits(), 16).unless(x.is_nan(), x.bits() | 0x40_0000)),
        DType::F32 | DType::F64 => Typed::new(dtype, x),
        _ => Typed::from_bits(dtype, encode_exact(dtype, x)),
    }
}

/// As [`round`], for the result of one arithmetic instruction on elements of `dtype`.
pub fn round_arithmetic(dtype: DType, x: Value) -> Typed {
    let machine = x.machine();
    if dtype == DType::BF16 && !machine.bfloat && !machine.estimates {
        // A CPU's NaN is an operand's or the default one. Neither has low bits that could carry.
        return high_half(round_bits(x.bits(), 16));
    }
    round(dtype, x)
}

/// The element for an `x` that needs no rounding in the formats of 16 bits and more.
pub fn exact(dtype: DType, x: Value) -> Typed {
    match dtype {
        // A NaN may have gained low bits, which `round_arithmetic` must not meet.
        DType::BF16 => high_half(x.bits()),
        DType::F16 => Typed::new(dtype, x),
        _ => round(dtype, x),
    }
}

fn high_half(bits: Value) -> Typed {
    Typed { stored: Some(bits >> 16), ..Typed::new(DType::BF16, (bits & !0xffff).as_float()) }
}

/// Adds to `bits` what makes dropping the low `dropped` of them round to nearest, ties to even.
pub fn round_bits(bits: Value, dropped: i64) -> Value {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
}

/// An `F64` as the `F32` next to it whose last bit is odd, unless one equals it. Rounding that to
/// a narrower format is the same as rounding once.
pub fn round_to_odd(x: Value) -> Value {
    let nearest = x.to(Kind::F32);
    let back = nearest.to(Kind::F64);
    let truncated = nearest.bits().unless(back.abs().gt(x.abs()), nearest.bits() - 1);
    truncated.unless(back.ne(x), truncated | 1).as_float()
}

fn decode_tiny(format: FloatFormat, bits: Value) -> Value {
    let (mantissa, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let (sign, max) = (format.sign_bit() as i64, format.max_finite() as i64);
    let magnitude = bits & (sign - 1);
    let normal = ((magnitude << (23 - mantissa)) + ((127 - bias) << 23)).as_float();
    if format.specials == Specials::PowersOfTwo {
        return normal.unless(bits.eq(0), two_to(-bias)).unless(bits.gt(max), f64::NAN);
    }
    let subnormal = magnitude.to(Kind::F32) * two_to(1 - bias - mantissa);
    let finite = normal.unless(magnitude.lt(1 << mantissa), subnormal);
    let value = match format.specials {
        Specials::Ieee => {
            finite.unless(magnitude.gt(max), f64::INFINITY).unless(magnitude.gt(max + 1), f64::NAN)
        }
        Specials::NanAllOnes => finite.unless(magnitude.gt(max), f64::NAN),
        Specials::NanNegativeZero => finite.unless(bits.eq(sign), f64::NAN),
        Specials::Finite | Specials::PowersOfTwo => finite,
    };
    value.times_sign(bits << i64::from(31 - sign.trailing_zeros()))
}

/// The nearest pattern, as [`FloatFormat::encode`] gives it.
fn encode_tiny(format: FloatFormat, x: Value) -> Value {
    let (mantissa, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let (max, nan) = (format.max_finite() as i64, format.nan() as i64);
    if format.specials == Specials::PowersOfTwo {
        let nearest = (x.bits() + (1 << 22)) >> 23;
        return nearest.unless(x.lt(1.5 * two_to(-bias)), 0).provided(x.gt(0.0), nan);
    }
    let (a, dropped) = (x.abs(), 23 - mantissa);
    let normal = (round_bits(a.bits(), dropped) >> dropped) - ((127 - bias) << mantissa);
    // The last place of this number is the least subnormal, so adding it rounds.
    let rounder = a.like(two_to(1 - bias + dropped));
    let magnitude = normal.unless(a.lt(two_to(1 - bias)), (a + rounder).bits() - rounder.bits());
    // What overflow gives is the pattern after the greatest, unless the format saturates.
    let overflow = max + i64::from(format.specials != Specials::Finite);
    let magnitude = magnitude.min(overflow).unless(x.is_nan(), nan);
    let signed = magnitude | (x.sign_bit() >> i64::from(31 - format.sign_bit().trailing_zeros()));
    match format.specials {
        Specials::NanNegativeZero => signed.unless(magnitude.eq(0), 0),
        _ => signed,
    }
}
