//! Arithmetic on floats, uniform or varying.

use fusee_kernel::lane::{Binary, Kind, Reg, Relation, Ty, Unary};

use super::build::{Draft, op};
use super::{Parts, Selector};
use crate::code::Value;
use crate::x86::Length;
use crate::x86::table::*;

/// One operation on varying `F32`, varying `F64`, uniform `F32` and uniform `F64`.
type Family = [&'static Row; 4];

static SUM: Family = [&VADDPS, &VADDPD, &VADDSS, &VADDSD];
static DIFFERENCE: Family = [&VSUBPS, &VSUBPD, &VSUBSS, &VSUBSD];
static PRODUCT: Family = [&VMULPS, &VMULPD, &VMULSS, &VMULSD];
static QUOTIENT: Family = [&VDIVPS, &VDIVPD, &VDIVSS, &VDIVSD];
static LESSER: Family = [&VMINPS, &VMINPD, &VMINSS, &VMINSD];
static GREATER: Family = [&VMAXPS, &VMAXPD, &VMAXSS, &VMAXSD];
static ROOT: Family = [&VSQRTPS, &VSQRTPD, &VSQRTSS, &VSQRTSD];
static ROUND: Family = [&VROUNDPS, &VROUNDPD, &VROUNDSS, &VROUNDSD];
static FUSED: Family = [&VFMADDPS, &VFMADDPD, &VFMADDSS, &VFMADDSD];
static COMPARE: Family = [&VCMPPS, &VCMPPD, &VCMPSS, &VCMPSD];
static COMPARE_TO_MASK: Family = [&VCMPPS_K, &VCMPPD_K, &VCMPSS_K, &VCMPSD_K];

/// Keeps rounding from raising the inexact exception.
const QUIETLY: i32 = 8;

impl Selector<'_> {
    /// The length of instructions on a vector register that holds `ty`.
    pub(super) fn length(&self, ty: Ty) -> Length {
        if ty.varying { self.full() } else { Length::Xmm }
    }

    fn member(&self, family: &Family, ty: Ty) -> Draft {
        op(
            family[usize::from(ty.kind == Kind::F64) + 2 * usize::from(!ty.varying)],
            self.length(ty),
        )
    }

    pub(super) fn float_unary(&mut self, unary: Unary, ty: Ty, a: Reg) -> Parts {
        let (a, sign) = (self.parts(a), 1 << (ty.kind.bits() - 1));
        let bitwise =
            |s: &mut Self, row, bits| op(row, s.length(ty)).first(s.constant(ty, bits)[0]);
        let draft = match unary {
            Unary::Neg => bitwise(self, &VXORPS, sign),
            Unary::Abs => bitwise(self, &VANDPS, sign - 1),
            Unary::Sqrt => self.member(&ROOT, ty),
            Unary::RoundEven => self.member(&ROUND, ty).immediate(QUIETLY),
            Unary::Floor => self.member(&ROUND, ty).immediate(QUIETLY | 1),
            Unary::Ceil => self.member(&ROUND, ty).immediate(QUIETLY | 2),
            Unary::Trunc => self.member(&ROUND, ty).immediate(QUIETLY | 3),
            _ => unreachable!("the machine has no estimates"),
        };
        // A scalar instruction copies the rest of its result from `first`, and so waits for that.
        let merges = !ty.varying && !matches!(unary, Unary::Neg | Unary::Abs);
        self.each(ty, |s, i| {
            s.put(if merges { draft.both(a[i], a[i]) } else { draft.second(a[i]) })
        })
    }

    pub(super) fn float_binary(&mut self, binary: Binary, ty: Ty, a: Reg, b: Reg) -> Parts {
        let (constant, a, b) = (self.function.constant(b), self.parts(a), self.parts(b));
        let family = match binary {
            Binary::Add => &SUM,
            Binary::Sub => &DIFFERENCE,
            Binary::Mul => &PRODUCT,
            Binary::Div => &QUOTIENT,
            Binary::Min | Binary::Max => {
                let greater = binary == Binary::Max;
                return self.each(ty, |s, i| s.extreme(greater, ty, a[i], b[i], constant));
            }
            _ => unreachable!("{binary:?} is not for floats"),
        };
        let draft = self.member(family, ty);
        self.each(ty, |s, i| s.put(draft.both(a[i], b[i])))
    }

    /// The lesser or the greater of `a` and `b`, which may be a `constant`.
    ///
    /// The instructions give their second operand for a NaN or a tie. Taken in both orders they
    /// therefore differ only in a NaN or in the sign of a zero, and then one is right.
    fn extreme(
        &mut self,
        greater: bool,
        ty: Ty,
        a: Value,
        b: Value,
        constant: Option<u64>,
    ) -> Value {
        let draft = self.member(if greater { &GREATER } else { &LESSER }, ty);
        let or_a = self.put(draft.both(b, a));
        let constant = constant.map(|bits| match ty.kind {
            Kind::F32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        });
        match constant.filter(|constant| !constant.is_nan()) {
            Some(zero) if zero == 0.0 && zero.is_sign_positive() && greater => {
                return self.put(self.member(&SUM, ty).both(or_a, b));
            }
            Some(zero) if zero == 0.0 && zero.is_sign_negative() && !greater => {}
            Some(_) => return or_a,
            None => {}
        }
        let or_b = self.put(draft.both(a, b));
        if !greater {
            return self.put(op(&VORPS, self.length(ty)).both(or_a, or_b));
        }
        // Adding a sliver of one to the other keeps a NaN, prefers +0, and changes nothing else.
        let sliver = match ty.kind {
            Kind::F32 => (f32::EPSILON * f32::EPSILON).to_bits().into(),
            _ => (f64::EPSILON * f64::EPSILON).to_bits(),
        };
        let sliver = self.constant(ty, sliver)[0];
        self.put(self.member(&FUSED, ty).both(or_b, sliver).third(or_a))
    }

    pub(super) fn fma(&mut self, ty: Ty, operands: [Reg; 3]) -> Parts {
        let [(a, minus_a), (b, minus_b), (c, minus_c)] = operands.map(|reg| self.without_sign(reg));
        // The opcodes run: add, subtract, negate and add, negate and subtract.
        let variant = 4 * i32::from(minus_a != minus_b) + 2 * i32::from(minus_c);
        let draft = self.member(&FUSED, ty).immediate(variant);
        self.each(ty, |s, i| s.put(draft.both(a[i], b[i]).third(c[i])))
    }

    /// The mask of the elements in which `relation` holds.
    pub(super) fn float_compare(
        &mut self,
        relation: Relation,
        ty: Ty,
        a: Value,
        b: Value,
    ) -> Value {
        let (direct, reversed) = match relation {
            Relation::Eq => (0x00, 0x00),
            Relation::Ne => (0x04, 0x04),
            Relation::Lt | Relation::LtUnsigned => (0x11, 0x1E),
            Relation::Le | Relation::LeUnsigned => (0x12, 0x1D),
        };
        let (a, b, predicate) =
            if self.bits(a).is_some() { (b, a, reversed) } else { (a, b, direct) };
        let family = if self.evex() { &COMPARE_TO_MASK } else { &COMPARE };
        self.put(self.member(family, ty).both(a, b).immediate(predicate))
    }
}
