//! What each lane-wise expression computes, for constant folding and for the interpreter.

use half::{bf16, f16};

use super::{Binary, Cast, Expr, Kind, Relation, Unary};

/// The bits that `expr` gives in one lane, given the bits of its operands there and the `kind` of
/// the last of them. `None` if it looks beyond that lane, or divides an integer by zero.
pub fn evaluate(expr: Expr, kind: Kind, operands: &[u64]) -> Option<u64> {
    let float = |bits: u64| match kind {
        Kind::F32 => f64::from(f32::from_bits(bits as u32)),
        _ => f64::from_bits(bits),
    };
    // Binary64 has over twice the precision of binary32, so rounding through it is harmless for
    // the basic operations.
    let round = |value: f64| float_bits(kind, value);
    let signed = |bits: u64| (bits << (64 - kind.bits())) as i64 >> (64 - kind.bits());
    let sign = 1 << (kind.bits() - 1);
    Some(match (expr, operands) {
        (Expr::Splat(_), &[a]) => a,
        (Expr::CountOnes(_), &[a]) => a.count_ones().into(),
        (Expr::Unary(Unary::Neg, _), &[a]) => a ^ sign,
        (Expr::Unary(Unary::Abs, _), &[a]) => a & !sign,
        (Expr::Unary(op, _), &[a]) => round(unary(op, float(a))),
        (Expr::Binary(op, ..), &[a, b]) if kind.is_float() => {
            round(binary(op, float(a), float(b))?)
        }
        (Expr::Binary(op, ..), &[a, b]) => {
            let (x, y, amount) = (signed(a), signed(b), b % u64::from(kind.bits()));
            kind.ones()
                & match op {
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::MulHighUnsigned => {
                        ((u128::from(a) * u128::from(b)) >> kind.bits()) as u64
                    }
                    Binary::Div if a == sign && y == -1 => return None,
                    Binary::Div => x.checked_div(y)? as u64,
                    Binary::DivUnsigned => a.checked_div(b)?,
                    Binary::Min => x.min(y) as u64,
                    Binary::Max => x.max(y) as u64,
                    Binary::MinUnsigned => a.min(b),
                    Binary::MaxUnsigned => a.max(b),
                    Binary::And => a & b,
                    Binary::Or => a | b,
                    Binary::Xor => a ^ b,
                    Binary::ShiftLeft => a << amount,
                    Binary::ShiftRight => (x >> amount) as u64,
                    Binary::ShiftRightUnsigned => a >> amount,
                }
        }
        (Expr::Fma(..), &[a, b, c]) if kind == Kind::F32 => {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }
        (Expr::Fma(..), &[a, b, c]) => float(a).mul_add(float(b), float(c)).to_bits(),
        (Expr::Compare(relation, ..), &[a, b]) => {
            let order = match relation {
                _ if kind.is_float() => float(a).partial_cmp(&float(b)),
                Relation::LtUnsigned | Relation::LeUnsigned => Some(a.cmp(&b)),
                _ => Some(signed(a).cmp(&signed(b))),
            };
            u64::from(order.map_or(relation == Relation::Ne, |order| match relation {
                Relation::Eq => order.is_eq(),
                Relation::Ne => order.is_ne(),
                Relation::Lt | Relation::LtUnsigned => order.is_lt(),
                Relation::Le | Relation::LeUnsigned => order.is_le(),
            }))
        }
        (Expr::Select(..), &[condition, a, b]) => {
            if condition != 0 {
                a
            } else {
                b
            }
        }
        (Expr::Cast(cast, _, to), &[a]) => match (cast, kind.is_float(), to) {
            (Cast::Bits | Cast::ZeroExtend, ..) => a,
            (Cast::FromHalf, ..) => f16::from_bits(a as u16).to_f32().to_bits().into(),
            (Cast::ToHalf, ..) => f16::from_f32(f32::from_bits(a as u32)).to_bits().into(),
            (Cast::ToBfloat, ..) => bf16::from_f32(f32::from_bits(a as u32)).to_bits().into(),
            (Cast::Value, true, Kind::F32 | Kind::F64) => float_bits(to, float(a)),
            (Cast::Value, true, _) => float(a) as i64 as u64 & to.ones(),
            (Cast::Value, false, Kind::F32) => (signed(a) as f32).to_bits().into(),
            (Cast::Value, false, Kind::F64) => (signed(a) as f64).to_bits(),
            (Cast::Value, false, _) => signed(a) as u64 & to.ones(),
        },
        _ => return None,
    })
}

/// The bits of the float of `kind` nearest to `value`.
pub(super) fn float_bits(kind: Kind, value: f64) -> u64 {
    if kind == Kind::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

fn unary(op: Unary, x: f64) -> f64 {
    let flush = |x: f64| if x.abs() < f64::from(f32::MIN_POSITIVE) { 0f64.copysign(x) } else { x };
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::RoundEven => x.round_ties_even(),
        Unary::Exp2Estimate => flush(flush(x).exp2()),
        Unary::Log2Estimate => flush(x).log2(),
        Unary::ReciprocalEstimate => flush(flush(x).recip()),
        Unary::RsqrtEstimate => flush(x).sqrt().recip(),
    }
}

fn binary(op: Binary, x: f64, y: f64) -> Option<f64> {
    Some(match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Min | Binary::Max if x.is_nan() || y.is_nan() => f64::NAN,
        Binary::Min => std::cmp::min_by(x, y, f64::total_cmp),
        Binary::Max => std::cmp::max_by(x, y, f64::total_cmp),
        _ => return None,
    })
}
