//! Exact identities, applied as expressions are built.

use super::{Binary, Builder, Cast, Expr, Kind, Reg, Unary};

impl Builder {
    /// A cheaper register with the value of `expr`, if an identity gives one. A constant operand of
    /// a commutative operation is already on the right.
    pub(super) fn simplify(&mut self, expr: Expr) -> Option<Reg> {
        match expr {
            Expr::Binary(op, a, b) if self.kind(a).is_float() => self.simplify_float(op, a, b),
            Expr::Binary(op, a, b) => self.simplify_integer(op, a, b),
            Expr::Select(condition, a, b) => match self.constant(condition) {
                _ if a == b => Some(a),
                Some(bits) => Some(if bits != 0 { a } else { b }),
                None if self.kind(a) == Kind::Bool => {
                    let inverse = self.not(condition);
                    let (a, b) = (self.and(condition, a), self.and(inverse, b));
                    Some(self.or(a, b))
                }
                None => match self.definition(condition)? {
                    Expr::Binary(Binary::Xor, inverse, ones) if self.constant(ones) == Some(1) => {
                        Some(self.select(inverse, b, a))
                    }
                    _ => None,
                },
            },
            Expr::Fma(a, b, c) => self.choose_last(a, b, c),
            Expr::Unary(Unary::Neg, a) => match self.definition(a)? {
                Expr::Unary(Unary::Neg, original) => Some(original),
                _ => None,
            },
            Expr::Cast(Cast::Value | Cast::Bits | Cast::ZeroExtend, a, to)
                if self.kind(a) == to =>
            {
                Some(a)
            }
            Expr::Cast(cast, a, to) => match (cast, self.definition(a)?) {
                (Cast::Bits, Expr::Cast(Cast::Bits, original, _)) => Some(original),
                (Cast::Value, Expr::Cast(Cast::Value | Cast::ZeroExtend, original, Kind::I64))
                    if to == Kind::I32 && self.kind(original) == to =>
                {
                    Some(original)
                }
                _ => None,
            },
            Expr::Ballot(a) if !self.is_varying(a) => {
                let all = (1 << self.machine().width) - 1;
                let [all, none] = [all, 0].map(|lanes| self.int(Kind::I32, lanes));
                Some(self.select(a, all, none))
            }
            Expr::Shuffle(_, a) | Expr::Extract(a, _) | Expr::Any(a) if !self.is_varying(a) => {
                Some(a)
            }
            _ => None,
        }
    }

    /// A step of one of two polynomials, whose coefficient is chosen as its other operands are, as
    /// a step of each. Along a chain of them only the last choice is left.
    fn choose_last(&mut self, a: Reg, b: Reg, coefficient: Reg) -> Option<Reg> {
        let Expr::Select(condition, c, d) = self.definition(coefficient)? else { return None };
        self.constant(c).and(self.constant(d))?;
        let arms = |reg| match self.definition(reg)? {
            Expr::Select(other, if_true, if_false) if other == condition => {
                Some((if_true, if_false))
            }
            _ => None,
        };
        let (a, b) = arms(a).zip(arms(b))?;
        let (if_true, if_false) = (self.fma(a.0, b.0, c), self.fma(a.1, b.1, d));
        Some(self.select(condition, if_true, if_false))
    }

    fn simplify_float(&mut self, op: Binary, a: Reg, b: Reg) -> Option<Reg> {
        let (kind, bits) = (self.kind(a), self.constant(b)?);
        let value = if kind == Kind::F32 {
            f32::from_bits(bits as u32).into()
        } else {
            f64::from_bits(bits)
        };

        match op {
            Binary::Add if value == 0.0 && value.is_sign_negative() => Some(a),
            Binary::Sub if bits == 0 => Some(a),
            Binary::Mul if value == 1.0 => Some(a),
            Binary::Max if value == f64::NEG_INFINITY => Some(a),
            Binary::Min if value == f64::INFINITY => Some(a),
            Binary::Div if has_exact_reciprocal(value) => {
                let reciprocal = self.float(kind, value.recip());
                Some(self.mul(a, reciprocal))
            }
            _ => None,
        }
    }

    fn simplify_integer(&mut self, op: Binary, a: Reg, b: Reg) -> Option<Reg> {
        use Binary::*;
        if a == b && matches!(op, And | Or | Min | Max | MinUnsigned | MaxUnsigned) {
            return Some(a);
        }
        let (kind, bits) = (self.kind(a), self.constant(b)?);
        let by =
            |builder: &mut Builder, op, bits: u64| Some(builder.binary_int(op, a, bits as i64));
        match op {
            Add | Or | Xor | ShiftLeft | ShiftRight | ShiftRightUnsigned if bits == 0 => Some(a),
            Mul | And if bits == 0 => Some(b),
            And if bits == kind.ones() => Some(a),
            Or if bits == kind.ones() => Some(b),
            Div if bits == 1 => Some(a),
            Sub => by(self, Add, bits.wrapping_neg()),
            Mul if bits.is_power_of_two() => by(self, ShiftLeft, bits.trailing_zeros().into()),
            DivUnsigned if bits.is_power_of_two() => {
                by(self, ShiftRightUnsigned, bits.trailing_zeros().into())
            }
            DivUnsigned if bits != 0 => Some(self.divide_by_constant(a, bits)),
            Add | Xor | And => match self.definition(a)? {
                Expr::Binary(inner, x, c) if inner == op && self.constant(c).is_some() => {
                    let merged = self.binary(op, c, b);
                    Some(self.binary(op, x, merged))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Unsigned division by multiplication, exact for every dividend (Granlund and Montgomery).
    fn divide_by_constant(&mut self, a: Reg, divisor: u64) -> Reg {
        let shift = 64 - (divisor - 1).leading_zeros();
        let excess = (1u128 << shift) - u128::from(divisor);
        let magic = (excess << self.kind(a).bits()) / u128::from(divisor) + 1;
        let high = self.binary_int(Binary::MulHighUnsigned, a, magic as i64);
        let rest = self.sub(a, high);
        let half = self.binary_int(Binary::ShiftRightUnsigned, rest, 1);
        let sum = self.add(half, high);
        self.binary_int(Binary::ShiftRightUnsigned, sum, i64::from(shift) - 1)
    }
}

/// Whether `divisor` is a moderate power of two, so that a division by it is a multiplication.
pub(crate) fn has_exact_reciprocal(divisor: f64) -> bool {
    divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs())
}
