//! Arithmetic on floats. A uniform one is the first element of a register whose rest is undefined.

use fusee_kernel::lane::{Binary, Expr, Kind, Reg, Ty, Unary};

use super::build::{Draft, op};
use super::{Parts, Selector, is_wide};
use crate::arm::table::*;
use crate::code::Value;

/// The one of `rows`, for a uniform and for a varying value, that suits `ty`.
pub(super) fn member(rows: [&'static Row; 2], ty: Ty) -> Draft {
    op(rows[usize::from(ty.varying)], is_wide(ty.kind))
}

impl Selector<'_> {
    pub(super) fn float_unary(&mut self, unary: Unary, ty: Ty, a: Reg) -> Parts {
        let rows = match unary {
            Unary::Neg => [&FNEG, &FNEG_V],
            Unary::Abs => [&FABS, &FABS_V],
            Unary::Sqrt => [&FSQRT, &FSQRT_V],
            Unary::RoundEven => [&FRINTN, &FRINTN_V],
            Unary::Floor => [&FRINTM, &FRINTM_V],
            Unary::Ceil => [&FRINTP, &FRINTP_V],
            Unary::Trunc => [&FRINTZ, &FRINTZ_V],
            _ => unreachable!("the machine has no estimates"),
        };
        let a = self.parts(a);
        self.each(ty, |s, i| s.put(member(rows, ty).n(a[i])))
    }

    pub(super) fn float_binary(&mut self, binary: Binary, ty: Ty, a: Reg, b: Reg) -> Parts {
        let rows = match binary {
            Binary::Add => [&FADD, &FADD_V],
            Binary::Sub => [&FSUB, &FSUB_V],
            Binary::Mul => [&FMUL, &FMUL_V],
            Binary::Div => [&FDIV, &FDIV_V],
            // These keep a NaN, and put -0 below +0.
            Binary::Min => [&FMIN, &FMIN_V],
            Binary::Max => [&FMAX, &FMAX_V],
            _ => unreachable!("{binary:?} is not for floats"),
        };
        let (a, b) = (self.parts(a), self.parts(b));
        self.each(ty, |s, i| s.put(member(rows, ty).both(a[i], b[i])))
    }

    pub(super) fn scalar_fma(&mut self, kind: Kind, operands: [Reg; 3]) -> Value {
        let [(a, minus_a), (b, minus_b), (c, minus_c)] = operands.map(|reg| self.without_sign(reg));
        let rows = if minus_c { [&FNMSUB, &FNMADD] } else { [&FMADD, &FMSUB] };
        self.put(op(rows[usize::from(minus_a != minus_b)], is_wide(kind)).both(a[0], b[0]).a(c[0]))
    }

    pub(super) fn vector_fma(&mut self, ty: Ty, a: Reg, b: Reg, c: Reg) -> Parts {
        // The second factor may be one element, which then need not be copied to every lane.
        let element = |reg| match self.local_definition(reg) {
            Some(Expr::Splat(element)) => Some(element),
            _ => None,
        };
        let (a, b, rows) = match (element(a), element(b)) {
            (_, Some(b)) => (a, b, [&FMLA_ONE, &FMLS_ONE]),
            (Some(a), _) => (b, a, [&FMLA_ONE, &FMLS_ONE]),
            _ => (a, b, [&FMLA, &FMLS]),
        };
        let [(a, minus_a), (b, minus_b)] = [a, b].map(|reg| self.without_sign(reg));
        let (draft, c) =
            (op(rows[usize::from(minus_a != minus_b)], is_wide(ty.kind)), self.parts(c));
        self.each(ty, |s, i| {
            s.put(draft.both(a[i], if b[i].exists() { b[i] } else { b[0] }).d(c[i]))
        })
    }
}
