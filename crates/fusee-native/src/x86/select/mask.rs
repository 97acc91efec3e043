//! Varying booleans, and selects.
//!
//! A mask is a vector of words that are all ones or all zeros, or with AVX-512 a mask register.
//! 64-bit values need its *wide* form: a mask for each of their two registers.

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
        let (ty, a, b) = (self.function.ty(a), self.parts(a), self.parts(b));
        let masks = self.each(ty, |s, i| match ty.kind.is_float() {
            true => s.float_compare(relation, ty, a[i], b[i]),
            false => s.integer_compare(relation, ty.kind, a[i], b[i]),
        });
        if ty.kind.bits() == 64 { self.narrow(result, masks) } else { masks }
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
        let draft = op(rows[usize::from(self.evex)], Length::Ymm);
        let is_wide = |reg| self.known_wide(reg).is_some() || self.function.constant(reg).is_some();
        if is_wide(a) && is_wide(b) {
            let (a, b) = (self.wide_mask(a), self.wide_mask(b));
            let masks = [0, 1].map(|i| self.put(draft.both(a[i], b[i])));
            return self.narrow(result, masks);
        }
        let (a, b) = (self.value(a), self.value(b));
        one(self.put(draft.both(a, b)))
    }

    /// Defines `result` from its wide form.
    fn narrow(&mut self, result: Reg, wide: Parts) -> Parts {
        self.remember_wide(result, wide);
        one(match self.evex {
            true => self.put(op(&KUNPCKBW, Length::Ymm).both(wide[1], wide[0])),
            false => self.permute(&wide, |word| Some(2 * word)),
        })
    }

    fn wide_mask(&mut self, reg: Reg) -> Parts {
        let mask = self.value(reg);
        let is_splat = matches!(self.definition(reg), Some(Expr::Splat(_)));
        let wide = match self.known_wide(reg) {
            Some(wide) => return wide,
            None if is_splat || self.function.constant(reg).is_some() => return [mask; 2],
            None if self.evex => {
                [mask, self.put(op(&KSHIFTRW, Length::Xmm).second(mask).immediate(8))]
            }
            None => self.widen(&VPMOVSXDQ, mask),
        };
        self.remember_wide(reg, wide)
    }

    /// The masks that `condition` gives for the registers of a varying value of `kind`.
    pub(super) fn masks_for(&mut self, kind: Kind, condition: Reg) -> Parts {
        if kind.bits() == 64 { self.wide_mask(condition) } else { self.parts(condition) }
    }

    /// A bit for each word of a mask of this length, in a general register.
    pub(super) fn mask_bits(&mut self, mask: Value, length: Length) -> Value {
        let draft = if self.evex { op(&KMOVW_TO, Length::Xmm) } else { op(&VMOVMSKPS, length) };
        self.put(draft.second(mask))
    }

    /// A uniform boolean as a mask of this length.
    fn spread_boolean(&mut self, value: Value, length: Length) -> Value {
        let ones = self.put(op(&NEG, Length::Dword).second(value));
        if self.evex {
            return self.put(op(&KMOVW_FROM, Length::Xmm).second(ones));
        }
        let word = self.put(op(&VMOVD, Length::Dword).second(ones));
        self.put(op(&VBROADCASTSS, length).second(word))
    }

    pub(super) fn splat(&mut self, reg: Reg) -> Parts {
        let (kind, mut value) = (self.kind(reg), self.value(reg));
        match kind {
            Kind::Bool => return one(self.spread_boolean(value, self.full)),
            Kind::I32 | Kind::I64 => value = self.put(op(&VMOVD, length_of(kind)).second(value)),
            Kind::F32 | Kind::F64 => {}
        }
        let row = if kind.bits() == 64 { &VBROADCASTSD } else { &VBROADCASTSS };
        let all = self.put(op(row, self.full).second(value));
        self.each(varying(kind), |_, _| all)
    }

    pub(super) fn select(&mut self, ty: Ty, condition: Reg, a: Reg, b: Reg) -> Parts {
        let (a, b) = (self.parts(a), self.parts(b));
        if !ty.varying && !ty.kind.is_float() {
            let condition = self.flags(condition);
            return one(self.choose(condition, length_of(ty.kind), a[0], b[0]));
        }
        let masks = match self.definition(condition) {
            _ if ty.varying => self.masks_for(ty.kind, condition),
            Some(Expr::Compare(relation, x, y))
                if self.kind(x) == ty.kind && self.known[condition.index()].block == self.block =>
            {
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
        let is_zero = |value| self.code.words(value) == Some(&[0; 16]);
        self.put(match () {
            () if self.evex => {
                op([&VBLENDMPS, &VBLENDMPD][wide], length).both(if_false, if_true).mask(mask)
            }
            () if is_zero(if_false) => op(&VANDPS, length).both(mask, if_true),
            () if is_zero(if_true) => op(&VANDNPS, length).both(mask, if_false),
            () => op([&VBLENDVPS, &VBLENDVPD][wide], length).both(if_false, if_true).mask(mask),
        })
    }
}
