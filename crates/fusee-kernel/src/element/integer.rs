//! Operations on integers and booleans.

use fusee_graph::{Binary, Class, DType, Unary};

use super::{Typed, undefined};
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

pub fn unary(op: Unary, a: Typed) -> Typed {
    let (dtype, x) = (a.dtype, a.value);
    match (op, dtype.class()) {
        (Unary::Abs, Class::Unsigned) => a,
        (Unary::Abs, _) => wrap(dtype, x.max(-x)),
        (Unary::Neg, _) => wrap(dtype, -x),
        (Unary::Sign, Class::Unsigned) => Typed::new(dtype, x.min_unsigned(1)),
        (Unary::Sign, _) => Typed::new(dtype, x.max(-1).min(1)),
        (Unary::Not, Class::Unsigned) => wrap(dtype, !x),
        (Unary::Not, _) => Typed::new(dtype, !x),
        (Unary::PopCount, _) => wrap(dtype, count_ones(a.bits())),
        (Unary::LeadingZeros, _) => {
            let spans = (0..dtype.bits().ilog2()).map(|step| 1 << step);
            let filled = spans.fold(a.bits(), |bits, span: i64| bits | (bits >> span));
            wrap(dtype, x.like(i64::from(dtype.bits())) - count_ones(filled))
        }
        _ => undefined(op.name(), dtype),
    }
}

pub fn binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    let (dtype, x, y) = (a.dtype, a.value, b.value);
    let width = i64::from(dtype.bits());
    let in_range = |value| Typed::new(dtype, value);
    match (op, dtype) {
        (Binary::And, _) | (Binary::Mul | Binary::Min, DType::Bool) => in_range(x & y),
        (Binary::Or, _) | (Binary::Add | Binary::Max, DType::Bool) => in_range(x | y),
        (Binary::Xor, _) => in_range(x ^ y),
        (Binary::Max, _) if fills_unsigned(dtype) => in_range(x.max_unsigned(y)),
        (Binary::Min, _) if fills_unsigned(dtype) => in_range(x.min_unsigned(y)),
        (Binary::Max, _) => in_range(x.max(y)),
        (Binary::Min, _) => in_range(x.min(y)),
        (Binary::Add, _) => wrap(dtype, x + y),
        (Binary::Sub, _) => wrap(dtype, x - y),
        (Binary::Mul, _) => wrap(dtype, x * y),
        (Binary::Div, _) => wrap(dtype, quotient(dtype, x, y).unless(y.eq(0), -1)),
        (Binary::Rem, _) => in_range(remainder(dtype, x, y)),
        (Binary::Pow, _) => wrap(dtype, power(dtype, x, y)),
        (Binary::ShiftLeft, _) => wrap(dtype, (x << y).provided(y.below(width), 0)),
        (Binary::ShiftRightLogical, _) => {
            Typed::from_bits(dtype, (a.bits() >> y).provided(y.below(width), 0))
        }
        (Binary::ShiftRightArithmetic, _) => {
            let signed = if dtype.is_signed() { x } else { sign_extended(dtype, x) };
            let shifted = signed.shr_signed(y.min_unsigned(width - 1));
            if dtype.is_signed() { in_range(shifted) } else { wrap(dtype, shifted) }
        }
        _ => undefined(op.name(), dtype),
    }
}

/// Sums neighbouring fields of 1, 2 and 4 bits, then all the bytes at once by a product.
fn count_ones(x: Value) -> Value {
    let repeated = |byte: u8| i64::from_le_bytes([byte; 8]);
    let pairs = x - ((x >> 1) & repeated(0x55));
    let nibbles = (pairs & repeated(0x33)) + ((pairs >> 2) & repeated(0x33));
    let bytes = (nibbles + (nibbles >> 4)) & repeated(0x0f);
    (bytes * repeated(1)) >> (x.top_bit() - 7)
}

/// The truncated quotient. Where it is undefined, the divisor is taken as one.
fn quotient<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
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

fn remainder<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    match y.constant() {
        Some(bits) if bits.is_power_of_two() && !dtype.is_signed() => x & (y - 1),
        _ => x - quotient(dtype, x, y) * y,
    }
}

/// The wrapped power. A negative exponent gives zero, unless the base is 1 or -1.
fn power<'a>(dtype: DType, x: Value<'a>, y: Value<'a>) -> Value<'a> {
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
