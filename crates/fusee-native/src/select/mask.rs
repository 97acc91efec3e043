//! Varying booleans, and moves between lanes.
//!
//! 64-bit values need a mask's *wide* form: a mask for each of their registers.

use fusee_kernel::lane::{Expr, Kind, Reg, Shuffle};

use super::{Processor, Selector, varying};
use crate::code::Value;

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    /// Defines `result` as the masks that `compare` gives for each pair of parts of `a` and `b`.
    pub fn compare_parts(
        &mut self,
        result: Reg,
        [a, b]: [Reg; 2],
        mut compare: impl FnMut(&mut Self, Value, Value) -> Value,
    ) -> [Value; N] {
        let (ty, a, b) = (self.function.ty(a), self.parts(a), self.parts(b));
        let masks = self.each(ty, |s, i| compare(s, a[i], b[i]));
        if ty.kind.bits() == 64 { self.narrow(result, masks) } else { masks }
    }

    /// Defines `result` as `combine` on two masks, in their wide forms if both have one.
    pub fn combine_masks(
        &mut self,
        result: Reg,
        [a, b]: [Reg; 2],
        mut combine: impl FnMut(&mut Self, Value, Value) -> Value,
    ) -> [Value; N] {
        let is_wide = |reg| self.known_wide(reg).is_some() || self.function.constant(reg).is_some();
        let kind = if is_wide(a) && is_wide(b) { Kind::I64 } else { Kind::I32 };
        let (a, b) = (self.masks_for(kind, a), self.masks_for(kind, b));
        let masks = self.each(varying(kind), |s, i| combine(s, a[i], b[i]));
        if kind == Kind::I64 { self.narrow(result, masks) } else { masks }
    }

    /// The masks that `condition` gives for the registers of a varying value of `kind`.
    pub fn masks_for(&mut self, kind: Kind, condition: Reg) -> [Value; N] {
        let mask = self.parts(condition);
        if kind.bits() != 64 {
            return mask;
        }
        if let Some(wide) = self.known_wide(condition) {
            return wide;
        }
        let is_splat = matches!(self.definition(condition), Some(Expr::Splat(_)));
        if is_splat || self.function.constant(condition).is_some() {
            return [mask[0]; N];
        }
        let wide = P::widen_mask(self, mask);
        self.remember_wide(condition, wide)
    }

    /// Defines `result` from its wide form.
    fn narrow(&mut self, result: Reg, wide: [Value; N]) -> [Value; N] {
        self.remember_wide(result, wide);
        P::narrow_mask(self, wide)
    }

    pub fn shuffle(&mut self, pattern: Shuffle, a: Reg) -> [Value; N] {
        let (ty, a) = (self.function.ty(a), self.parts(a));
        let (words, each) = (ty.kind.bits() as usize / 32, self.vector_words());
        let source = |lane: usize| match pattern {
            Shuffle::Xor(distance) => lane ^ distance as usize,
            Shuffle::Up(distance) => lane.checked_sub(distance as usize).unwrap_or(lane),
        };
        self.each(ty, |s, i| {
            P::permute(s, &a, |word| Some(source((i * each + word) / words) * words + word % words))
        })
    }
}
