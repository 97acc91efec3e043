//! Arithmetic on `bf16`, which Hopper does in one instruction where the IR has two.
//!
//! The IR computes in `f32` and then rounds. That gives the correctly rounded sum, difference or
//! product of two `bf16`, as the card's instructions on pairs do. A `bf16` that is held as an `f32`
//! is such a pair already, with a zero in its low half, and so is the result.

use fusee_kernel::lane::{Binary, Cast, Expr, Kind, Reg, Unary};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;
use super::operand::{Class, Operand};
use crate::arch::Arch;

/// What is known of the registers that have been defined.
#[derive(Default)]
pub(super) struct Bfloats {
    /// Those of 32 bits whose low half is zero.
    raised: FxHashSet<Reg>,
    /// The results of arithmetic on two of these.
    results: FxHashMap<Reg, (&'static str, [Reg; 2])>,
}

impl Printer<'_> {
    fn is_raised(&self, reg: Reg) -> bool {
        let has_no_low_half = |bits| self.kind(reg).bits() == 32 && bits & 0xffff == 0;
        self.bfloats.raised.contains(&reg)
            || self.function.constant(reg).is_some_and(has_no_low_half)
    }

    /// Notes that `reg` is `expr`, and says whether [`Printer::rounded_at_once`] can do without it.
    pub(super) fn note_bfloat(&mut self, reg: Reg, expr: Expr) -> bool {
        if self.arch < Arch::SM_90 || self.kind(reg).bits() != 32 {
            return false;
        }
        let is_raised = match expr {
            Expr::Binary(Binary::ShiftLeft, _, by) => self.function.constant(by) == Some(16),
            Expr::Binary(Binary::And, a, b) => self.is_raised(a) || self.is_raised(b),
            Expr::Cast(Cast::Bits, a, _) | Expr::Unary(Unary::Neg | Unary::Abs, a) => {
                self.is_raised(a)
            }
            Expr::Splat(a) => self.is_raised(a),
            Expr::Select(_, a, b) => self.is_raised(a) && self.is_raised(b),
            _ => false,
        };
        self.bfloats.raised.extend(is_raised.then_some(reg));
        let (opcode, a, b) = match expr {
            Expr::Binary(Binary::Add, a, b) => ("add.rn.bf16x2", a, b),
            Expr::Binary(Binary::Sub, a, b) => ("sub.rn.bf16x2", a, b),
            Expr::Binary(Binary::Mul, a, b) => ("mul.rn.bf16x2", a, b),
            _ => return false,
        };
        let suits = self.kind(reg) == Kind::F32 && self.is_raised(a) && self.is_raised(b);
        self.bfloats.results.extend(suits.then_some((reg, (opcode, [a, b]))));
        suits
    }

    /// `value` rounded to `bf16` and held as an `f32`, if one instruction makes that of its operands.
    pub(super) fn rounded_at_once(&mut self, value: Reg) -> Option<Operand> {
        let &(opcode, operands) = self.bfloats.results.get(&value)?;
        let operands = operands.map(|reg| self.register(reg));
        Some(self.compute(Class::Word, opcode, &operands))
    }
}
