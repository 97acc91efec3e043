//! Recognises the groups of lane operations that processors have one instruction for.

use fusee_kernel::lane::{Binary, Expr, Reg, Unary};

use super::{Processor, Selector};
use crate::code::Value;

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    pub(super) fn definition(&self, reg: Reg) -> Option<Expr> {
        self.known[reg.index()].expr
    }

    /// The definition of `reg`, if it is in the current block, where its operands are at hand.
    pub fn local_definition(&self, reg: Reg) -> Option<Expr> {
        self.definition(reg).filter(|_| self.known[reg.index()].block == self.block)
    }

    /// The other operand and the constant, if `reg` is defined as `binary` with a constant.
    pub(super) fn with_constant(&self, reg: Reg, binary: Binary) -> Option<(Reg, u64)> {
        match self.definition(reg)? {
            Expr::Binary(found, a, b) if found == binary => Some((a, self.function.constant(b)?)),
            _ => None,
        }
    }

    /// What `reg` is the bitwise complement of.
    pub(super) fn complemented(&self, reg: Reg) -> Option<Reg> {
        let (original, bits) = self.with_constant(reg, Binary::Xor)?;
        (bits == self.kind(reg).ones()).then_some(original)
    }

    /// The operand that is complemented, and the other, if this is an `and` with a complement.
    pub fn and_not(&self, binary: Binary, a: Reg, b: Reg) -> Option<(Reg, Reg)> {
        let orders = (binary == Binary::And).then_some([(a, b), (b, a)])?;
        orders.into_iter().find_map(|(a, b)| Some((self.complemented(a)?, b)))
    }

    /// The operand and the leftward distance, if `binary` on `a` and `b` is a rotation.
    pub fn rotation(&self, binary: Binary, a: Reg, b: Reg) -> Option<(Reg, i32)> {
        if binary != Binary::Or {
            return None;
        }
        [(a, b), (b, a)].into_iter().find_map(|(high, low)| {
            let (x, left) = self.with_constant(high, Binary::ShiftLeft)?;
            let (y, right) = self.with_constant(low, Binary::ShiftRightUnsigned)?;
            let bits = u64::from(self.kind(x).bits());
            (x == y && left < bits && right == bits - left).then_some((x, left as i32))
        })
    }

    /// The parts of a float, or of what it is the negation of, and whether it is one.
    pub fn without_sign(&mut self, reg: Reg) -> ([Value; N], bool) {
        match self.definition(reg) {
            Some(Expr::Unary(Unary::Neg, original)) => (self.parts(original), true),
            _ => (self.parts(reg), false),
        }
    }
}
