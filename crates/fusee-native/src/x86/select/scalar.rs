//! Uniform integers and booleans, and the conditions that branches and selects test.
//!
//! A boolean is 0 or 1. The high half of the register of an `I32` or a boolean is undefined.

use fusee_kernel::lane::{Binary, Expr, Kind, Reg, Relation, Ty};

use super::Selector;
use super::build::op;
use crate::code::{Condition, Value};
use crate::select::Address;
use crate::x86::table::*;
use crate::x86::*;

/// The length of instructions on a general register that holds `kind`.
pub(super) fn length_of(kind: Kind) -> Length {
    if kind.bits() == 64 { Length::Qword } else { Length::Dword }
}

impl Selector<'_> {
    pub(super) fn scalar(&mut self, binary: Binary, kind: Kind, a: Reg, b: Reg) -> Value {
        if let Some((x, left)) = self.rotation(binary, a, b) {
            let (x, right) = (self.value(x), kind.bits() as i32 - left);
            return self.put(op(&RORX, length_of(kind)).second(x).immediate(right));
        }
        let (a, b) = (self.value(a), self.value(b));
        self.scalar_binary(binary, length_of(kind), a, b)
    }

    pub(super) fn scalar_binary(&mut self, binary: Binary, l: Length, a: Value, b: Value) -> Value {
        use Binary::*;
        let constant = self.immediate(l, b);
        let by = |row, constant| op(row, l).second(a).immediate(constant);
        let amount = |constant: i32| constant & (8 * l as i32 - 1);
        let draft = match (binary, constant) {
            (Add, Some(c)) => op(&LEA, l).at(Address::new(a).plus(c.into())),
            (Add, None) => op(&LEA, l).at(Address { index: b, ..Address::new(a) }),
            (Sub, _) => op(&SUB, l).both(a, b),
            (Mul, Some(c @ (3 | 5 | 9))) => {
                op(&LEA, l).at(Address { index: a, scale: c as u8 - 1, ..Address::new(a) })
            }
            (Mul, Some(c)) => by(&IMUL_IMM, c),
            (Mul, None) => op(&IMUL, l).both(a, b),
            (MulHighUnsigned, _) => op(&MUL, l).both(a, b),
            (Div, _) => op(&IDIV, l).both(a, b),
            (DivUnsigned, _) => op(&DIV, l).both(a, b),
            (And, Some(c)) => by(&AND_IMM, c),
            (And, None) => op(&AND, l).both(a, b),
            (Or, Some(c)) => by(&OR_IMM, c),
            (Or, None) => op(&OR, l).both(a, b),
            (Xor, Some(c)) => by(&XOR_IMM, c),
            (Xor, None) => op(&XOR, l).both(a, b),
            (ShiftLeft, Some(1)) => op(&LEA, l).at(Address { index: a, ..Address::new(a) }),
            (ShiftLeft, Some(c)) => by(&SHL, amount(c)),
            (ShiftLeft, None) => op(&SHLX, l).both(b, a),
            (ShiftRight, Some(c)) => by(&SAR, amount(c)),
            (ShiftRight, None) => op(&SARX, l).both(b, a),
            (ShiftRightUnsigned, Some(c)) => by(&SHR, amount(c)),
            (ShiftRightUnsigned, None) => op(&SHRX, l).both(b, a),
            (Min | Max | MinUnsigned | MaxUnsigned, _) => {
                self.compare_scalars(l, a, b);
                let take_b = match binary {
                    Min => GREATER,
                    Max => LESS,
                    MinUnsigned => ABOVE,
                    _ => BELOW,
                };
                return self.choose(take_b, l, b, a);
            }
        };
        self.put(draft)
    }

    /// `if_true` if the flags, which were just set, meet `condition`.
    pub(super) fn choose(
        &mut self,
        condition: Condition,
        length: Length,
        if_true: Value,
        if_false: Value,
    ) -> Value {
        self.put(op(&CMOV, length).both(if_false, if_true).immediate(condition.0.into()))
    }

    /// Sets the flags from one bit, and gives the condition that means it is set.
    pub(super) fn test_bit(&mut self, value: Value, bit: usize) -> Condition {
        self.put(op(&TEST_IMM, Length::Dword).second(value).immediate(1 << bit));
        NOT_EQUAL
    }

    /// Sets the flags, if `expr` is one that does, and gives the condition that means true.
    pub(super) fn flags_of(&mut self, expr: Expr) -> Option<Condition> {
        match expr {
            Expr::Compare(relation, a, b) => {
                let (kind, a, b) = (self.kind(a), self.value(a), self.value(b));
                Some(match kind.is_float() {
                    true => self.float_flags(relation, kind, a, b),
                    false => self.integer_flags(relation, kind.bits() == 64, a, b),
                })
            }
            Expr::Any(mask) => {
                let mask = self.value(mask);
                let test = if self.evex() {
                    op(&KORTESTW, Length::Xmm)
                } else {
                    op(&VTESTPS, self.full())
                };
                self.put(test.both(mask, mask));
                Some(NOT_EQUAL)
            }
            _ => None,
        }
    }

    fn float_flags(&mut self, relation: Relation, kind: Kind, a: Value, b: Value) -> Condition {
        if let Relation::Eq | Relation::Ne = relation {
            // The flags would need two tests to tell equal from unordered.
            let mask = self.float_compare(relation, Ty { kind, varying: false }, a, b);
            let bits = self.mask_bits(mask, Length::Xmm);
            return self.test_bit(bits, 0);
        }
        let row = if kind == Kind::F32 { &VUCOMISS } else { &VUCOMISD };
        self.put(op(row, Length::Xmm).both(b, a));
        if relation == Relation::Lt { ABOVE } else { NOT_BELOW }
    }

    pub(super) fn compare_scalars(&mut self, length: Length, a: Value, b: Value) {
        self.put(match self.immediate(length, b) {
            Some(constant) => op(&CMP_IMM, length).second(a).immediate(constant),
            None => op(&CMP, length).both(a, b),
        });
    }

    /// A constant as an instruction of this length can hold it.
    fn immediate(&self, length: Length, value: Value) -> Option<i32> {
        let bits = self.bits(value)?;
        if length == Length::Dword { Some(bits as i32) } else { (bits as i64).try_into().ok() }
    }
}
