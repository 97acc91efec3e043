//! What each unary and binary operation computes, on each class of element types.
//!
//! Narrow floats compute in `f32`, and round after each operation.

use std::f64::consts::{LN_2, LOG2_E};

use fusee_graph::{Binary, Class, DType, Direction, Unary};

use super::complex::Complex;
use super::integer::{count_ones, fills_unsigned, power, quotient, remainder, sign_extended, wrap};
use super::narrow::{exact, round, round_arithmetic};
use super::{Typed, compare, select, undefined};
use crate::lane;
use crate::math::{self, Value};

pub fn unary(op: Unary, a: Typed) -> Typed {
    match a.dtype.class() {
        Class::Float => float_unary(op, a),
        Class::Complex => complex_unary(op, a),
        _ => integer_unary(op, a),
    }
}

pub fn binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    match a.dtype.class() {
        Class::Float => float_binary(op, a, b),
        Class::Complex => complex_binary(op, a, b),
        _ => integer_binary(op, a, b),
    }
}

fn float_unary(op: Unary, a: Typed) -> Typed {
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

fn float_binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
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

fn complex_unary(op: Unary, a: Typed) -> Typed {
    let z = a.complex();
    let result = match op {
        Unary::Real => return Typed::new(a.dtype.real(), z.re),
        Unary::Imag => return Typed::new(a.dtype.real(), z.im),
        Unary::Abs => return Typed::new(a.dtype.real(), z.abs()),
        Unary::Neg => -z,
        Unary::Sign => z.sign(),
        Unary::Sqrt => z.sqrt(),
        Unary::Rsqrt => z.rsqrt(),
        Unary::Cbrt => z.cbrt(),
        Unary::Exp => z.exp(),
        Unary::Exp2 => Complex::polar(math::exp2(z.re), math::exp2(z.re * 0.5), z.im * LN_2),
        Unary::Expm1 => z.expm1(),
        Unary::Log => z.log(),
        Unary::Log2 => z.log().map(|part| part * LOG2_E),
        Unary::Log1p => z.log1p(),
        Unary::Logistic => z.like(1.0, 0.0) / (-z).exp().plus_one(),
        Unary::Sin => z.sin_cos().0,
        Unary::Cos => z.sin_cos().1,
        Unary::Tan => z.swapped().tanh().swapped(),
        Unary::Tanh => z.tanh(),
        _ => undefined(op.name(), a.dtype),
    };
    result.into()
}

fn complex_binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    let (z, w) = (a.complex(), b.complex());
    let result = match op {
        Binary::Max => return select(compare(Direction::Ge, a, b).value | z.is_nan(), a, b),
        Binary::Min => return select(compare(Direction::Le, a, b).value | z.is_nan(), a, b),
        Binary::Add => z + w,
        Binary::Sub => z + -w,
        Binary::Mul => z * w,
        Binary::Div => z / w,
        Binary::Pow => z.pow(w),
        Binary::Atan2 => {
            let turn = ((w + Complex { re: -z.im, im: z.re }) / (w * w + z * z).sqrt()).log();
            Complex { re: turn.im, im: -turn.re }
        }
        _ => undefined(op.name(), a.dtype),
    };
    result.into()
}

fn integer_unary(op: Unary, a: Typed) -> Typed {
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

fn integer_binary<'a>(op: Binary, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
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
