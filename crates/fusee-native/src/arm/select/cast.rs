//! Changes of kind.

use fusee_kernel::lane::Kind::{F32, F64, I32, I64};
use fusee_kernel::lane::{Cast, Kind};

use super::build::op;
use super::{Neon, Parts, Selector, WORDS, is_wide, varying};
use crate::arm::N;
use crate::arm::table::*;
use crate::code::Value;
use crate::select::Processor;

impl Selector<'_> {
    pub(super) fn vector_cast(&mut self, cast: Cast, from: Kind, to: Kind, a: Parts) -> Parts {
        let ty = varying(to);
        match (cast, from, to) {
            (Cast::Bits, ..) => a,
            (Cast::FromHalf, ..) => self.each(ty, |s, i| {
                let packed = s.pack(a[i], 2);
                s.put(op(&FCVTL_H, false).n(packed))
            }),
            (Cast::ToHalf, ..) => self.each(ty, |s, i| {
                let packed = s.put(op(&FCVTN_H, false).n(a[i]));
                s.unpack(packed, 2)
            }),
            (Cast::ZeroExtend, ..) => self.widen([&USHLL, &USHLL2], a),
            (Cast::Value, I32, I64) => self.widen([&SSHLL, &SSHLL2], a),
            (Cast::Value, F32, F64) => self.widen([&FCVTL, &FCVTL2], a),
            (Cast::Value, I64, I32) => {
                self.each(ty, |s, i| s.put(op(&UZP1, false).both(a[2 * i], a[2 * i + 1])))
            }
            (Cast::Value, F64, F32) => self.each(ty, |s, i| {
                let low = s.put(op(&FCVTN, false).n(a[2 * i]));
                s.put(op(&FCVTN2, false).n(a[2 * i + 1]).d(low))
            }),
            (Cast::Value, I32, F32) | (Cast::Value, I64, F64) => {
                self.each(ty, |s, i| s.put(op(&SCVTF_V, is_wide(to)).n(a[i])))
            }
            (Cast::Value, F32, I32) | (Cast::Value, F64, I64) => {
                self.each(ty, |s, i| s.put(op(&FCVTZS_V, is_wide(to)).n(a[i])))
            }
            // The way through `F64` would round twice.
            (Cast::Value, I64, F32) => self.each(ty, |s, i| {
                s.collect(to, |s, lane| {
                    let value = s.lane_of(&a, from, i * WORDS + lane);
                    s.scalar_cast(cast, from, to, value)
                })
            }),
            (Cast::Value, I32, F64) | (Cast::Value, F64, I32) | (Cast::Value, F32, I64) => {
                let between = if from == F32 { F64 } else { I64 };
                let a = self.vector_cast(cast, from, between, a);
                self.vector_cast(cast, between, to, a)
            }
            _ => unreachable!("the machine has no {cast:?} from {from:?} to {to:?}"),
        }
    }

    pub(super) fn scalar_cast(&mut self, cast: Cast, from: Kind, to: Kind, a: Value) -> Value {
        let draft = match (cast, from, to) {
            (Cast::Bits, _, F32 | F64) => op(&FMOV_IN, is_wide(to)).n(a),
            (Cast::Bits, ..) => op(&FMOV_OUT, is_wide(to)).n(a),
            (Cast::FromHalf, ..) => op(&FCVT_HS, false).n(self.put(op(&FMOV_IN, false).n(a))),
            (Cast::ToHalf, ..) => op(&FMOV_OUT, false).n(self.put(op(&FCVT_SH, false).n(a))),
            (Cast::ZeroExtend, ..) => op(&UBFM, true).n(a).bitfield(0, 31),
            (Cast::Value, I64, I32) => return a,
            (Cast::Value, I32, I64) => return Neon::sign_extend(self, a),
            (Cast::Value, I32 | I64, F32) => op(&SCVTF_S, is_wide(from)).n(a),
            (Cast::Value, I32 | I64, F64) => op(&SCVTF_D, is_wide(from)).n(a),
            (Cast::Value, F32, F64) => op(&FCVT_SD, false).n(a),
            (Cast::Value, F64, F32) => op(&FCVT_DS, false).n(a),
            (Cast::Value, F32, _) => op(&FCVTZS_S, is_wide(to)).n(a),
            (Cast::Value, F64, _) => op(&FCVTZS_D, is_wide(to)).n(a),
            _ => unreachable!("the machine has no {cast:?} from {from:?} to {to:?}"),
        };
        self.put(draft)
    }

    /// The `rows` that double the size of the low and the high elements, on each register.
    pub(super) fn widen(&mut self, rows: [&'static Row; 2], a: Parts) -> Parts {
        std::array::from_fn(|part| self.put(op(rows[part % 2], false).n(a[part / 2])))
    }

    /// A word for each of the first elements of `size` bytes in `packed`.
    pub(super) fn unpack(&mut self, packed: Value, size: usize) -> Value {
        match size {
            // An index that is out of range gives zero.
            1 => self.shuffle_bytes(packed, |byte| if byte % 4 == 0 { byte / 4 } else { 16 }),
            2 => self.put(op(&USHLL_H, false).n(packed)),
            _ => packed,
        }
    }

    /// The low `size` bytes of each word, side by side.
    pub(super) fn pack(&mut self, value: Value, size: usize) -> Value {
        match (size, self.code.definition(value)) {
            (1, _) => self.shuffle_bytes(value, |byte| 4 * byte),
            (2, Some(inst)) if std::ptr::eq(inst.op.row, &USHLL_H) => inst.inputs[N],
            (2, _) => self.put(op(&XTN, false).n(value)),
            _ => value,
        }
    }
}
