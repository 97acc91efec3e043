//! Arithmetic on varying integers and booleans.

use fusee_kernel::lane::{Binary, Kind, Reg, Relation};

use super::build::op;
use super::{Parts, Selector, is_wide, varying};
use crate::arm::table::*;
use crate::code::Value;

/// The instruction for an operation, if it has one.
fn row(binary: Binary, wide: bool) -> Option<&'static Row> {
    Some(match binary {
        Binary::Add => &ADD_V,
        Binary::Sub => &SUB_V,
        Binary::And => &AND_V,
        Binary::Or => &ORR_V,
        Binary::Xor => &EOR_V,
        Binary::ShiftLeft => &USHL,
        Binary::Mul if !wide => &MUL,
        Binary::Min if !wide => &SMIN,
        Binary::Max if !wide => &SMAX,
        Binary::MinUnsigned if !wide => &UMIN,
        Binary::MaxUnsigned if !wide => &UMAX,
        _ => return None,
    })
}

impl Selector<'_> {
    /// Defines `result` as `binary` on `a` and `b`.
    pub(super) fn integer_binary(&mut self, result: Reg, binary: Binary, a: Reg, b: Reg) -> Parts {
        let ty = self.function.ty(result);
        let (kind, wide) = (ty.kind, is_wide(ty.kind));
        if let Some((x, left @ 1..)) = self.rotation(binary, a, b) {
            let (x, right) = (self.parts(x), kind.bits() as i32 - left);
            return self.each(ty, |s, i| {
                let high = s.put(op(&SHL, wide).n(x[i]).immediate(left.into()));
                s.put(op(&SRI, wide).n(x[i]).d(high).immediate(right.into()))
            });
        }
        let (and_not, constant) = (self.and_not(binary, a, b), self.function.constant(b));
        let (b, a) = and_not.unwrap_or((b, a));
        let apply = |s: &mut Self, a, b| match and_not {
            Some(_) => s.put(op(&BIC, wide).both(a, b)),
            None => s.vector_binary(binary, kind, a, b, constant),
        };
        if kind == Kind::Bool {
            return self.combine_masks(result, [a, b], apply);
        }
        let (a, b) = (self.parts(a), self.parts(b));
        self.each(ty, |s, i| apply(s, a[i], b[i]))
    }

    /// `binary` on one register of each operand, of which `b` may be a `constant`.
    fn vector_binary(
        &mut self,
        binary: Binary,
        kind: Kind,
        a: Value,
        b: Value,
        constant: Option<u64>,
    ) -> Value {
        use Binary::*;
        let wide = is_wide(kind);
        let amount = constant.map(|bits| (bits % u64::from(kind.bits())) as i64);
        let draft = match (binary, amount, row(binary, wide)) {
            (ShiftLeft | ShiftRight | ShiftRightUnsigned, Some(0), _) => return a,
            (ShiftLeft, Some(amount), _) => op(&SHL, wide).n(a).immediate(amount),
            (ShiftRight, Some(amount), _) => op(&SSHR, wide).n(a).immediate(amount),
            (ShiftRightUnsigned, Some(amount), _) => op(&USHR, wide).n(a).immediate(amount),
            (.., Some(row)) => op(row, wide).both(a, b),
            (ShiftRight | ShiftRightUnsigned, ..) => {
                let left = self.put(op(&NEG, wide).n(b));
                op(if binary == ShiftRight { &SSHL } else { &USHL }, wide).both(a, left)
            }
            (MulHighUnsigned, ..) if !wide => {
                let [low, high] = [&UMULL, &UMULL2].map(|row| self.put(op(row, false).both(a, b)));
                op(&UZP2, false).both(low, high)
            }
            (Min | Max | MinUnsigned | MaxUnsigned, ..) => {
                let is_signed = matches!(binary, Min | Max);
                let relation = if is_signed { Relation::Lt } else { Relation::LtUnsigned };
                let less = self.compare(relation, varying(kind), a, b);
                let (if_less, if_not) =
                    if matches!(binary, Min | MinUnsigned) { (a, b) } else { (b, a) };
                return self.blend(less, if_less, if_not);
            }
            _ => {
                return self.collect(kind, |s, lane| {
                    let a = s.lane_of(&[a], kind, lane);
                    let b = match constant {
                        Some(bits) => s.integer(bits),
                        None => s.lane_of(&[b], kind, lane),
                    };
                    s.scalar_binary(binary, wide, a, b)
                });
            }
        };
        self.put(draft)
    }
}
