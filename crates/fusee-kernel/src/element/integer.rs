//! Integers of any width in registers of 32 or 64 bits: wrapping, division, powers and counts.

use fusee_graph::DType;

use super::Typed;
use crate::lane;
use crate::math::{Value, power_by_squaring};

/// Whether `dtype` is unsigned and uses the top bit of its register. For the narrower ones, the
/// signed instructions are right too, and cheaper.
pub fn fills_unsigned(dtype: DType) -> bool {
    matches!(dtype, DType::U32 | DType::U64)
}

/// The bits of the register that `dtype` leaves unused.
fn spare_bits(dtype: DType, x: Value) -> i64 {
    i64::from(x.kind().bits() - dtype.bits())
}

/// The low bits of `x`, as many as `dtype` has, with copies of the highest above them.
pub fn sign_extended(dtype: DType, x: Value) -> Value {
    (x << spare_bits(dtype, x)).shr_signed(spare_bits(dtype, x))
}

/// The low bits of `x`, as many as `dtype` has, with zeros above them.
pub fn zero_extended(dtype: DType, x: Value) -> Value {
    x & (u64::MAX >> (64 - dtype.bits())) as i64
}

/// The element that the low bits of `x` make.
pub fn wrap(dtype: DType, x: Value) -> Typed {
    let wrapped = Typed::from_bits(dtype, zero_extended(dtype, x));
    if dtype.is_signed() { Typed { value: sign_extended(dtype, x), ..wrapped } } else { wrapped }
}

/// Sums neighbouring fields of 1, 2 and 4 bits, then all the bytes at once by a product.
pub fn count_ones(x: Value) -> Value {
    let repeated = |byte: u8| i64::from_le_bytes([byte; 8]);
    let pairs = x - ((x >> 1) & repeated(0x55));
    let nibbles = (pairs & repeated(0x33)) + ((pairs >> 2) & repeated(0x33));
    let bytes = (nibbles + (nibbles >> 4)) & repeated(0x0f);
    (bytes * repeated(1)) >> (x.top_bit() - 7)
}

/// The truncated quotient. Where it is undefined, the divisor is taken as one.
pub fn quotient<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if !dtype.is_signed() {
        return x.binary(lane::Binary::DivUnsigned, y.max_unsigned(1));
    }
    if let Some(bits) = y.constant() {
        let divisor = y.by_kind((bits as i32).into(), bits as i64);
        let magnitude = quotient_by_constant(x, divisor.unsigned_abs().max(1));
        return if divisor < 0 { -magnitude } else { magnitude };
    }
    let overflows = x.eq(1 << x.top_bit()) & y.eq(-1);
    x.binary(lane::Binary::Div, y.unless(y.eq(0) | overflows, 1))
}

/// Signed division by multiplication, exact for every dividend (Granlund and Montgomery).
fn quotient_by_constant(x: Value, divisor: u64) -> Value {
    let (negative, shift) =
        (x.shr_signed(x.top_bit()), i64::from(divisor.next_power_of_two().ilog2()));
    if divisor.is_power_of_two() {
        return (x + (negative & (divisor - 1) as i64)).shr_signed(shift);
    }
    let magic = ((1u128 << (x.top_bit() + shift)) / u128::from(divisor) + 1) as i64;
    let high = x.binary(lane::Binary::MulHighUnsigned, magic) - (negative & magic);
    high.shr_signed(shift - 1) - negative
}

pub fn remainder<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    match y.constant() {
        Some(bits) if bits.is_power_of_two() && !dtype.is_signed() => x & (y - 1),
        _ => x - quotient(dtype, x, y) * y,
    }
}

/// The wrapped power. A negative exponent gives zero, unless the base is 1 or -1.
pub fn power<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let one = x.like(1);
    let natural = if dtype.is_signed() { y.unless(y.lt(0), y & 1) } else { y };
    let power = if let Some(exponent) = natural.constant() {
        power_by_squaring(x, one, exponent)
    } else {
        let base = x.varying_as(y);
        let [power, ..] =
            Value::iterate([one.varying_as(base), base, natural], |[power, base, rest]| {
                let power = power.provided((rest & 1).eq(0), power * base);
                ([power, base * base, rest >> 1], (rest >> 1).ne(0))
            });
        power
    };
    if dtype.is_signed() { power.unless(y.lt(0) & x.ne(1) & x.ne(-1), 0) } else { power }
}
