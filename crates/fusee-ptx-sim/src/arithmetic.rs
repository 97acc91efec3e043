//! What each instruction that stays within its lane computes, as the PTX specification has it.
//!
//! Approximate instructions give the rounded exact value, which is within their stated error.

use half::{bf16, f16};

use crate::{Lanes, WIDTH};

/// Computes every lane from up to three operands. `None` if an integer division has no answer.
pub type Arithmetic = fn([&Lanes; 3]) -> Option<Lanes>;

/// A type that an instruction reads from the low end of a register.
trait Read {
    fn read(bits: u64) -> Self;
}

/// A result, to be zero-extended into a register.
trait Written {
    fn written(self) -> Option<u64>;
}

macro_rules! representations {
    ($($ty:ty: |$bits:ident| $read:expr, |$value:ident| $written:expr;)*) => {$(
        impl Read for $ty {
            fn read($bits: u64) -> Self {
                $read
            }
        }
        impl Written for $ty {
            fn written(self) -> Option<u64> {
                let $value = self;
                Some($written)
            }
        }
    )*};
}

// A card gives one NaN for all arithmetic narrower than binary64.
representations! {
    bool: |bits| bits & 1 != 0, |value| value.into();
    u32: |bits| bits as u32, |value| value.into();
    i32: |bits| bits as i32, |value| (value as u32).into();
    u64: |bits| bits, |value| value;
    i64: |bits| bits as i64, |value| value as u64;
    f32: |bits| f32::from_bits(bits as u32),
        |value| if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() };
    f64: |bits| f64::from_bits(bits), |value| value.to_bits();
    f16: |bits| f16::from_bits(bits as u16),
        |value| if value.is_nan() { 0x7fff } else { value.to_bits().into() };
    bf16: |bits| bf16::from_bits(bits as u16),
        |value| if value.is_nan() { 0x7fff } else { value.to_bits().into() };
}

impl<T: Written> Written for Option<T> {
    fn written(self) -> Option<u64> {
        self?.written()
    }
}

/// Two 16-bit results: the high half, then the low.
impl<T: Written> Written for [T; 2] {
    fn written(self) -> Option<u64> {
        let [high, low] = self;
        Some(high.written()? << 16 | low.written()?)
    }
}

/// Finds the row with an opcode and a number of operands.
macro_rules! table {
    ($opcode:expr, $count:expr; $($name:pat => |$($operand:ident: $ty:ty),+| $result:expr,)*) => {
        match $opcode {
            $($name if $count == [$(stringify!($operand)),+].len() => {
                let operation: Arithmetic = |[$($operand,)+ ..]| {
                    let mut lanes = [0; WIDTH];
                    for (lane, bits) in lanes.iter_mut().enumerate() {
                        $(let $operand = <$ty as Read>::read($operand[lane]);)+
                        *bits = $result.written()?;
                    }
                    Some(lanes)
                };
                Some(operation)
            })*
            _ => None,
        }
    };
}

/// The instructions on integers of one width, given the opcode's stem and the letter of its type.
macro_rules! integers {
    ($key:expr, $count:expr, $signed:ty, $unsigned:ty) => {
        table! { $key, $count;
            ("mov", _) => |a: $unsigned| a,
            ("selp", _) => |a: $unsigned, b: $unsigned, c: bool| if c { a } else { b },
            ("and", "b") => |a: $unsigned, b: $unsigned| a & b,
            ("or", "b") => |a: $unsigned, b: $unsigned| a | b,
            ("xor", "b") => |a: $unsigned, b: $unsigned| a ^ b,
            ("shl", "b") => |a: $unsigned, b: u32| a.checked_shl(b).unwrap_or(0),
            ("shr", "u") => |a: $unsigned, b: u32| a.checked_shr(b).unwrap_or(0),
            ("shr", "s") => |a: $signed, b: u32| a >> b.min(<$signed>::BITS - 1),
            ("add", "s") => |a: $signed, b: $signed| a.wrapping_add(b),
            ("sub", "s") => |a: $signed, b: $signed| a.wrapping_sub(b),
            ("mul.lo", "s") => |a: $signed, b: $signed| a.wrapping_mul(b),
            ("mad.lo", "s") => |a: $signed, b: $signed, c: $signed| a.wrapping_mul(b).wrapping_add(c),
            ("mul.hi", "u") => |a: $unsigned, b: $unsigned|
                ((u128::from(a) * u128::from(b)) >> <$unsigned>::BITS) as $unsigned,
            ("div", "s") => |a: $signed, b: $signed| a.checked_div(b),
            ("div", "u") => |a: $unsigned, b: $unsigned| a.checked_div(b),
            ("min", "s") => |a: $signed, b: $signed| a.min(b),
            ("max", "s") => |a: $signed, b: $signed| a.max(b),
            ("min", "u") => |a: $unsigned, b: $unsigned| a.min(b),
            ("max", "u") => |a: $unsigned, b: $unsigned| a.max(b),
            ("setp.eq", _) => |a: $unsigned, b: $unsigned| a == b,
            ("setp.ne", _) => |a: $unsigned, b: $unsigned| a != b,
            ("setp.lt", "s") => |a: $signed, b: $signed| a < b,
            ("setp.le", "s") => |a: $signed, b: $signed| a <= b,
            ("setp.lt", "u") => |a: $unsigned, b: $unsigned| a < b,
            ("setp.le", "u") => |a: $unsigned, b: $unsigned| a <= b,
            ("cvt.rn.f32", "s") => |a: $signed| a as f32,
            ("cvt.rn.f64", "s") => |a: $signed| a as f64,
        }
    };
}

/// The instructions on floats of one width, given the opcode's stem.
macro_rules! floats {
    ($stem:expr, $count:expr, $float:ty) => {
        table! { $stem, $count;
            "add.rn" => |a: $float, b: $float| a + b,
            "sub.rn" => |a: $float, b: $float| a - b,
            "mul.rn" => |a: $float, b: $float| a * b,
            "div.rn" => |a: $float, b: $float| a / b,
            "fma.rn" => |a: $float, b: $float, c: $float| a.mul_add(b, c),
            "sqrt.rn" => |a: $float| a.sqrt(),
            // These ignore a NaN, and put -0 below +0.
            "min" => |a: $float, b: $float| if a == b && a.is_sign_negative() || a < b || b.is_nan() { a } else { b },
            "max" => |a: $float, b: $float| if a == b && a.is_sign_positive() || a > b || b.is_nan() { a } else { b },
            "setp.eq" => |a: $float, b: $float| a == b,
            "setp.neu" => |a: $float, b: $float| a != b,
            "setp.lt" => |a: $float, b: $float| a < b,
            "setp.le" => |a: $float, b: $float| a <= b,
            "setp.nan" => |a: $float, b: $float| a.is_nan() || b.is_nan(),
            "cvt.rzi.s64" => |a: $float| if a.is_nan() { i64::MIN } else { a as i64 },
        }
    };
}

/// The instruction `opcode` with `count` source operands.
pub fn named(opcode: &str, count: usize) -> Option<Arithmetic> {
    let (stem, ty) = opcode.rsplit_once('.')?;
    let regular = match ty.split_at_checked(1)? {
        ("f", "32") => floats!(stem, count, f32),
        ("f", "64") => floats!(stem, count, f64),
        (letter @ ("b" | "s" | "u"), "32") => integers!((stem, letter), count, i32, u32),
        (letter @ ("b" | "s" | "u"), "64") => integers!((stem, letter), count, i64, u64),
        _ => None,
    };
    regular.or_else(|| irregular(opcode, count))
}

fn irregular(opcode: &str, count: usize) -> Option<Arithmetic> {
    table! { opcode, count;
        "mov.pred" => |a: bool| a,
        "not.pred" => |a: bool| !a,
        "and.pred" => |a: bool, b: bool| a & b,
        "or.pred" => |a: bool, b: bool| a | b,
        "xor.pred" => |a: bool, b: bool| a ^ b,
        "mov.b64" => |low: u32, high: u32| u64::from(high) << 32 | u64::from(low),
        "mad.wide.s32" => |a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c),
        "bfe.u32" => |a: u32, start: u32, length: u32| {
            let field = a.checked_shr(start & 0xff).unwrap_or(0);
            field & !u32::MAX.checked_shl(length & 0xff).unwrap_or(0)
        },
        "popc.b32" => |a: u32| a.count_ones(),
        "prmt.b32" => |a: u32, b: u32, picks: u32| permute(a, b, picks),
        "min.NaN.f32" => |a: f32, b: f32| if a == b && a.is_sign_negative() || a < b || a.is_nan() { a } else { b },
        "max.NaN.f32" => |a: f32, b: f32| if a == b && a.is_sign_positive() || a > b || a.is_nan() { a } else { b },
        "ex2.approx.ftz.f32" => |a: f32| flushing(a, f64::exp2),
        "lg2.approx.ftz.f32" => |a: f32| flushing(a, f64::log2),
        "rcp.approx.ftz.f32" => |a: f32| flushing(a, f64::recip),
        "rsqrt.approx.ftz.f32" => |a: f32| flushing(a, |a| a.sqrt().recip()),
        "cvt.rmi.f32.f32" => |a: f32| a.floor(),
        "cvt.rmi.f64.f64" => |a: f64| a.floor(),
        "cvt.rpi.f32.f32" => |a: f32| a.ceil(),
        "cvt.rpi.f64.f64" => |a: f64| a.ceil(),
        "cvt.rzi.f32.f32" => |a: f32| a.trunc(),
        "cvt.rzi.f64.f64" => |a: f64| a.trunc(),
        "cvt.rni.f32.f32" => |a: f32| a.round_ties_even(),
        "cvt.rni.f64.f64" => |a: f64| a.round_ties_even(),
        "cvt.rzi.s32.f32" => |a: f32| a as i32,
        "cvt.rzi.s32.f64" => |a: f64| if a.is_nan() { i32::MIN } else { a as i32 },
        "cvt.rna.tf32.f32" => |a: f32| if a.is_nan() { u32::MAX >> 1 } else { (a.to_bits() + 0x1000) & !0x1fff },
        "cvt.u32.u64" => |a: u64| a as u32,
        "cvt.u64.u32" => |a: u32| u64::from(a),
        "cvt.s64.s32" => |a: i32| i64::from(a),
        "cvt.f64.f32" => |a: f32| f64::from(a),
        "cvt.rn.f32.f64" => |a: f64| a as f32,
        "cvt.f32.f16" => |a: f16| a.to_f32(),
        "cvt.rn.f16.f32" => |a: f32| f16::from_f32(a),
        "cvt.rn.f16x2.f32" => |high: f32, low: f32| [high, low].map(f16::from_f32),
        "cvt.rn.bf16x2.f32" => |high: f32, low: f32| [high, low].map(bf16::from_f32),
        "add.rn.bf16x2" => |a: u32, b: u32| pairwise(a, b, |a, b| a + b),
        "sub.rn.bf16x2" => |a: u32, b: u32| pairwise(a, b, |a, b| a - b),
        "mul.rn.bf16x2" => |a: u32, b: u32| pairwise(a, b, |a, b| a * b),
    }
}

/// `operation` on the high halves, and on the low.
fn pairwise(a: u32, b: u32, operation: fn(bf16, bf16) -> bf16) -> [bf16; 2] {
    let half = |word: u32, shift: u32| bf16::from_bits((word >> shift) as u16);
    [16, 0].map(|shift| operation(half(a, shift), half(b, shift)))
}

/// Each digit of `picks` chooses a byte of `a` and `b`, or with its top bit that byte's sign.
fn permute(a: u32, b: u32, picks: u32) -> u32 {
    let bytes = (u64::from(b) << 32 | u64::from(a)).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
        let pick = picks >> shift;
        let byte = bytes[pick as usize & 7];
        if pick & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    }))
}

/// `function`, with subnormal operands and results taken as zero.
fn flushing(a: f32, function: fn(f64) -> f64) -> f32 {
    let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
    flush(function(flush(a).into()) as f32)
}
