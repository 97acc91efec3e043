//! Uniform integers and booleans, and the conditions that branches and selects test.
//!
//! A boolean is 0 or 1. The high half of the register of an `I32` or a boolean is undefined.

use fusee_kernel::lane::{Binary, Expr, Kind, Reg, Relation};

use super::build::op;
use super::{Selector, is_wide};
use crate::arm::encode::{bitmask, sum};
use crate::arm::table::*;
use crate::arm::*;
use crate::code::{Condition, Value};

impl Selector<'_> {
    pub(super) fn scalar(&mut self, binary: Binary, kind: Kind, a: Reg, b: Reg) -> Value {
        if let Some((x, left @ 1..)) = self.rotation(binary, a, b) {
            let (x, right) = (self.value(x), kind.bits() as i32 - left);
            return self.put(op(&EXTR, is_wide(kind)).both(x, x).immediate(right.into()));
        }
        let (a, b) = (self.value(a), self.value(b));
        self.scalar_binary(binary, is_wide(kind), a, b)
    }

    pub(super) fn scalar_binary(
        &mut self,
        binary: Binary,
        wide: bool,
        a: Value,
        b: Value,
    ) -> Value {
        use Binary::*;
        let (constant, last) = (self.signed(wide, b), if wide { 63 } else { 31 });
        let on = |row| op(row, wide).n(a);
        let is_bitmask = |constant: i64| bitmask(constant as u64, wide).is_some();
        let draft = match (binary, constant) {
            (Add, Some(c)) if sum(c).is_some() => on(&ADD_IMM).immediate(c),
            (Add, Some(c)) if sum(c.wrapping_neg()).is_some() => on(&SUB_IMM).immediate(-c),
            (Sub, Some(c)) if sum(c).is_some() => on(&SUB_IMM).immediate(c),
            (And, Some(c)) if is_bitmask(c) => on(&AND_IMM).immediate(c),
            (Or, Some(c)) if is_bitmask(c) => on(&ORR_IMM).immediate(c),
            (Xor, Some(c)) if is_bitmask(c) => on(&EOR_IMM).immediate(c),
            (ShiftLeft, Some(c)) => on(&UBFM).bitfield(c.wrapping_neg() & last, !c & last),
            (ShiftRight, Some(c)) => on(&SBFM).bitfield(c & last, last),
            (ShiftRightUnsigned, Some(c)) => on(&UBFM).bitfield(c & last, last),
            (MulHighUnsigned, _) if !wide => {
                op(&UBFM, true).n(self.put(op(&UMADDL, false).both(a, b))).bitfield(32, 63)
            }
            (Min | Max | MinUnsigned | MaxUnsigned, _) => {
                let is_signed = matches!(binary, Min | Max);
                let relation = if is_signed { Relation::Lt } else { Relation::LtUnsigned };
                let less = self.integer_flags(relation, wide, a, b);
                let take_a =
                    if matches!(binary, Min | MinUnsigned) { less } else { less.inverse() };
                return self.choose(take_a, a, b);
            }
            (Add, _) => on(&ADD).both(a, b),
            (Sub, _) => on(&SUB).both(a, b),
            (Mul, _) => on(&MADD).both(a, b),
            (MulHighUnsigned, _) => on(&UMULH).both(a, b),
            (Div, _) => on(&SDIV).both(a, b),
            (DivUnsigned, _) => on(&UDIV).both(a, b),
            (And, _) => on(&AND).both(a, b),
            (Or, _) => on(&ORR).both(a, b),
            (Xor, _) => on(&EOR).both(a, b),
            (ShiftLeft, _) => on(&LSLV).both(a, b),
            (ShiftRight, _) => on(&ASRV).both(a, b),
            (ShiftRightUnsigned, _) => on(&LSRV).both(a, b),
        };
        self.put(draft)
    }

    /// `if_true` if the flags, which were just set, meet `condition`.
    pub(super) fn choose(
        &mut self,
        condition: Condition,
        if_true: Value,
        if_false: Value,
    ) -> Value {
        self.put(op(&CSEL, true).both(if_true, if_false).immediate(condition.0.into()))
    }

    /// Sets the flags, if `expr` is one that does, and gives the condition that means true.
    pub(super) fn flags_of(&mut self, expr: Expr) -> Option<Condition> {
        match expr {
            Expr::Compare(relation, a, b) => {
                let (kind, a, b) = (self.kind(a), self.value(a), self.value(b));
                if !kind.is_float() {
                    return Some(self.integer_flags(relation, is_wide(kind), a, b));
                }
                // Unordered floats meet none of these but `NOT_EQUAL`.
                self.put(op(&FCMP, is_wide(kind)).both(a, b));
                Some(match relation {
                    Relation::Eq => EQUAL,
                    Relation::Ne => NOT_EQUAL,
                    Relation::Lt | Relation::LtUnsigned => NEGATIVE,
                    Relation::Le | Relation::LeUnsigned => NOT_ABOVE,
                })
            }
            Expr::Any(mask) => Some(self.any(mask)),
            _ => None,
        }
    }

    pub(super) fn compare_scalars(&mut self, wide: bool, a: Value, b: Value) {
        self.put(match self.signed(wide, b).filter(|&constant| sum(constant).is_some()) {
            Some(constant) => op(&SUBS_IMM, wide).n(a).immediate(constant),
            None => op(&SUBS, wide).both(a, b),
        });
    }

    /// The signed value of a constant.
    fn signed(&self, wide: bool, value: Value) -> Option<i64> {
        self.bits(value).map(|bits| if wide { bits as i64 } else { (bits as i32).into() })
    }
}
