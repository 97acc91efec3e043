//! Comparisons and selects. A mask is a vector of elements that are all ones or all zeros.

use fusee_kernel::lane::{Expr, Kind, Reg, Relation, Ty};

use super::build::op;
use super::float::member;
use super::{Neon, Parts, Selector, is_wide, one, varying};
use crate::arm::table::*;
use crate::code::{Condition, Value};
use crate::select::Processor;

impl Selector<'_> {
    /// The mask of the elements in which `relation` holds. Only floats may be uniform.
    pub(super) fn compare(&mut self, relation: Relation, ty: Ty, a: Value, b: Value) -> Value {
        let rows = match (relation, ty.kind.is_float()) {
            (Relation::Eq | Relation::Ne, true) => [&FCMEQ, &FCMEQ_V],
            (Relation::Lt, true) => [&FCMGT, &FCMGT_V],
            (Relation::Le, true) => [&FCMGE, &FCMGE_V],
            (Relation::Eq | Relation::Ne, false) => [&CMEQ; 2],
            (Relation::Lt, false) => [&CMGT; 2],
            (Relation::Le, false) => [&CMGE; 2],
            (Relation::LtUnsigned, _) => [&CMHI; 2],
            (Relation::LeUnsigned, _) => [&CMHS; 2],
        };
        let mask = self.put(member(rows, ty).both(b, a));
        if relation == Relation::Ne { self.put(op(&NOT, false).n(mask)) } else { mask }
    }

    /// Sets the flags, and gives the condition that means some lane of `mask` is true.
    pub(super) fn any(&mut self, mask: Reg) -> Condition {
        self.fold_mask([&ORR_V, &UMAXV], mask)
    }

    /// The same, for every lane.
    pub(super) fn all(&mut self, mask: Reg) -> Condition {
        self.fold_mask([&AND_V, &UMINV], mask)
    }

    fn fold_mask(&mut self, [halves, lanes]: [&'static Row; 2], mask: Reg) -> Condition {
        let [low, high, ..] = self.parts(mask);
        let half = self.put(op(halves, false).both(low, high));
        let folded = self.put(op(lanes, false).n(half));
        let bits = self.put(op(&FMOV_OUT, false).n(folded));
        Neon::test(self, bits)
    }

    /// A uniform boolean as a mask.
    fn spread_boolean(&mut self, value: Value) -> Value {
        let ones = self.put(op(&SBFM, false).n(value).bitfield(0, 0));
        self.put(op(&DUP_IN, false).n(ones))
    }

    pub(super) fn splat(&mut self, reg: Reg) -> Parts {
        let (kind, value) = (self.kind(reg), self.value(reg));
        let all = match kind {
            Kind::Bool => self.spread_boolean(value),
            Kind::I32 | Kind::I64 => self.put(op(&DUP_IN, is_wide(kind)).n(value)),
            Kind::F32 | Kind::F64 => self.put(op(&DUP, is_wide(kind)).n(value)),
        };
        self.each(varying(kind), |_, _| all)
    }

    pub(super) fn select(&mut self, ty: Ty, condition: Reg, a: Reg, b: Reg) -> Parts {
        let (a, b) = (self.parts(a), self.parts(b));
        if !ty.varying && !ty.kind.is_float() {
            let condition = self.flags(condition);
            return one(self.choose(condition, a[0], b[0]));
        }
        // Even one float is chosen by a mask: interleaving would part an `fcsel` from its flags.
        let masks = match self.local_definition(condition) {
            _ if ty.varying => self.masks_for(ty.kind, condition),
            Some(Expr::Compare(relation, x, y)) if self.kind(x) == ty.kind => {
                let (x, y) = (self.value(x), self.value(y));
                one(self.compare(relation, ty, x, y))
            }
            _ => {
                let condition = self.value(condition);
                one(self.spread_boolean(condition))
            }
        };
        self.each(ty, |s, i| s.blend(masks[i], a[i], b[i]))
    }

    /// A choice between two vector registers.
    pub(super) fn blend(&mut self, mask: Value, if_true: Value, if_false: Value) -> Value {
        self.put(match () {
            () if self.is_zero(if_false) => op(&AND_V, false).both(if_true, mask),
            () if self.is_zero(if_true) => op(&BIC, false).both(if_false, mask),
            () => op(&BSL, false).both(if_true, if_false).a(mask),
        })
    }
}
