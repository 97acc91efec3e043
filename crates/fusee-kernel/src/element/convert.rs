//! Conversions between element types.

use fusee_graph::{Class, DType};

use super::complex::Complex;
use super::{Typed, integer, narrow, storage};
use crate::lane::{Cast, Kind};
use crate::math::{Value, two_to};

/// The nearest element of another type.
pub fn convert(a: Typed, to: DType) -> Typed {
    let (from, x) = (a.dtype.real(), a.value);
    match (from.class(), to.class()) {
        (_, Class::Complex) => {
            let re = convert(Typed::new(from, x), to.real()).value;
            Complex { re, im: a.imaginary.map_or(re.like(0.0), |im| im.to(re.kind())) }.into()
        }
        (Class::Bool, Class::Float) => {
            let [no, yes] = [0.0, 1.0].map(|n| narrow::round(to, x.float(float_kind(to), n)));
            super::select(x, yes, no)
        }
        (Class::Bool, _) => Typed::new(to, x.int(storage(to).kind, 0).unless(x, 1)),
        (Class::Float, Class::Bool) => Typed::new(to, x.ne(0.0)),
        (_, Class::Bool) => Typed::new(to, x.ne(0)),
        (Class::Float, Class::Float) => float_to_float(from, x, to),
        (Class::Float, _) => Typed::new(to, float_to_integer(x, to)),
        (_, Class::Float) => integer_to_float(from, x, to),
        _ => integer_to_integer(from, x, to),
    }
}

fn float_kind(dtype: DType) -> Kind {
    if dtype == DType::F64 { Kind::F64 } else { Kind::F32 }
}

fn float_to_float(from: DType, x: Value, to: DType) -> Typed {
    match from {
        DType::F64 if to.is_narrow_float() => narrow::round(to, narrow::round_to_odd(x)),
        _ if from.bits() <= 8 && from != DType::F8E8M0FNU => {
            narrow::exact(to, x.to(float_kind(to)))
        }
        _ => narrow::round(to, x.to(float_kind(to))),
    }
}

fn integer_to_integer(from: DType, x: Value, to: DType) -> Typed {
    let kind = storage(to).kind;
    let widens = kind.bits() > x.kind().bits() && !from.is_signed();
    let x = if widens { x.cast(Cast::ZeroExtend, kind) } else { x.to(kind) };
    let fits = from.bits() < to.bits() && (to.is_signed() || !from.is_signed());
    if fits { Typed::new(to, x) } else { integer::wrap(to, x) }
}

fn integer_to_float(from: DType, x: Value, to: DType) -> Typed {
    if from.bits() <= 8 {
        return narrow::exact(to, x.to(float_kind(to)));
    }
    // The other narrow formats have overflowed long before `f32` starts to round.
    if from.bits() <= 16 || !matches!(to, DType::BF16 | DType::F8E8M0FNU) {
        return narrow::round(to, nearest_float(from, x, float_kind(to)));
    }
    let exact = if from.bits() == 32 {
        x
    } else {
        // The bits that `f64` would round away are gathered into the last one that it keeps.
        let sticky = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
        let small =
            if from.is_signed() { (x + (1 << 53)).below(1 << 54) } else { x.below(1 << 53) };
        sticky.unless(small, x)
    };
    narrow::round(to, narrow::round_to_odd(nearest_float(from, exact, Kind::F64)))
}

fn nearest_float(from: DType, x: Value, kind: Kind) -> Value {
    match (from, kind) {
        (DType::U32, Kind::F64) => (x ^ (1 << 31)).to(kind) + two_to(31),
        (DType::U32, _) => (x >> 16).to(kind).fma(65536.0, (x & 0xffff).to(kind)),
        (DType::U64, _) => {
            // Halving with a sticky last bit brings it into the signed range, and rounds the same.
            let large = x.lt(0);
            let signed = x.unless(large, (x >> 1) | (x & 1)).to(kind);
            signed.unless(large, signed + signed)
        }
        _ => x.to(kind),
    }
}

fn float_to_integer(x: Value, to: DType) -> Value {
    let kind = storage(to).kind;
    let (least, greatest) = to.integer_range().unwrap_or_default();
    let raised = if to.is_signed() {
        x.max(least as f64).unless(x.is_nan(), 0.0)
    } else {
        x.provided(x.gt(0.0), 0.0)
    };
    let truncated = if integer::fills_unsigned(to) {
        let top = i64::from(to.bits()) - 1;
        let large = x.ge(two_to(top));
        let low = raised.unless(large, x - two_to(top)).to(kind);
        low.unless(large, low ^ (1 << top))
    } else {
        raised.to(kind)
    };
    truncated.unless(x.ge((greatest + 1) as f64), greatest as i64)
}
