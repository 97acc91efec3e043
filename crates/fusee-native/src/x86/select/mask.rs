//! Varying booleans, and selects.
//!
//! A mask is a vector of words that are all ones or all zeros, or with AVX-512 a mask register.

use fusee_kernel::lane::{Binary, Expr, Kind, Reg, Relation, Ty};

use super::build::op;
use super::scalar::length_of;
use super::{Parts, Selector, one, varying};
use crate::code::Value;
use crate::x86::Length;
use crate::x86::table::*;

impl Selector<'_> {
    /// Defines `result` as a comparison of varying values.
    pub(super) fn compare(&mut self, result: Reg, relation: Relation, a: Reg, b: Reg) -> Parts {
        let ty = self.function.ty(a);
        self.compare_parts(result, [a, b], |s, a, b| match ty.kind.is_float() {
            true => s.float_compare(relation, ty, a, b),
            false => s.integer_compare(relation, ty.kind, a, b),
        })
    }

    /// Defines `result` as `binary` on two masks.
    pub(super) fn logic(&mut self, result: Reg, binary: Binary, a: Reg, b: Reg) -> Parts {
        let and_not = self.and_not(binary, a, b);
        let (a, b) = and_not.unwrap_or((a, b));
        let rows = match binary {
            Binary::And if and_not.is_some() => [&VANDNPS, &KANDNW],
            Binary::And => [&VANDPS, &KANDW],
            Binary::Or => [&VORPS, &KORW],
            Binary::Xor => [&VXORPS, &KXORW],
            _ => unreachable!("{binary:?} is not for booleans"),
        };
        // Mask instructions with two sources set the same length bit as 32-byte vectors do.
        let draft = op(rows[usize::from(self.evex())], Length::Ymm);
        self.combine_masks(result, [a, b], |s, a, b| s.put(draft.both(a, b)))
    }

    /// A bit for each word of a mask of this length, in a general register.
    pub(super) fn mask_bits(&mut self, mask: Value, length: Length) -> Value {
        let draft = if self.evex() { op(&KMOVW_TO, Length::Xmm) } else { op(&VMOVMSKPS, length) };
        self.put(draft.second(mask))
    }

    /// A uniform boolean as a mask of this length.
    fn spread_boolean(&mut self, value: Value, length: Length) -> Value {
        let ones = self.put(op(&NEG, Length::Dword).second(value));
        if self.evex() {
            return self.put(op(&KMOVW_FROM, Length::Xmm).second(ones));
        }
        let word = self.put(op(&VMOVD, Length::Dword).second(ones));
        self.put(op(&VBROADCASTSS, length).second(word))
    }

    pub(super) fn splat(&mut self, reg: Reg) -> Parts {
        let (kind, mut value) = (self.kind(reg), self.value(reg));
        match kind {
            Kind::Bool => return one(self.spread_boolean(value, self.full())),
            Kind::I32 | Kind::I64 => value = self.put(op(&VMOVD, length_of(kind)).second(value)),
            Kind::F32 | Kind::F64 => {}
        }
        let row = if kind.bits() == 64 { &VBROADCASTSD } else { &VBROADCASTSS };
        let all = self.put(op(row, self.full()).second(value));
        self.each(varying(kind), |_, _| all)
    }

    pub(super) fn select(&mut self, ty: Ty, condition: Reg, a: Reg, b: Reg) -> Parts {
        let (a, b) = (self.parts(a), self.parts(b));
        if !ty.varying && !ty.kind.is_float() {
            let condition = self.flags(condition);
            return one(self.choose(condition, length_of(ty.kind), a[0], b[0]));
        }
        let masks = match self.local_definition(condition) {
            _ if ty.varying => self.masks_for(ty.kind, condition),
            Some(Expr::Compare(relation, x, y)) if self.kind(x) == ty.kind => {
                let (x, y) = (self.value(x), self.value(y));
                one(self.float_compare(relation, ty, x, y))
            }
            _ => {
                let condition = self.value(condition);
                one(self.spread_boolean(condition, Length::Xmm))
            }
        };
        self.each(ty, |s, i| s.blend(ty, masks[i], a[i], b[i]))
    }

    /// A choice between two vector registers.
    pub(super) fn blend(&mut self, ty: Ty, mask: Value, if_true: Value, if_false: Value) -> Value {
        let (length, wide) = (self.length(ty), usize::from(ty.kind.bits() == 64));
        self.put(match () {
            () if self.evex() => {
                op([&VBLENDMPS, &VBLENDMPD][wide], length).both(if_false, if_true).mask(mask)
            }
            () if self.is_zero(if_false) => op(&VANDPS, length).both(mask, if_true),
            () if self.is_zero(if_true) => op(&VANDNPS, length).both(mask, if_false),
            () => op([&VBLENDVPS, &VBLENDVPD][wide], length).both(if_false, if_true).mask(mask),
        })
    }
}
