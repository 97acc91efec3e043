//! Instruction selection: lane IR to x86 instructions over virtual registers.

mod access;
mod block;
mod build;
mod cast;
mod float;
mod integer;
mod lanewise;
mod mask;
mod permute;
mod scalar;

use fusee_kernel::lane::{Access, Expr, Kind, Reg, Ty};

use super::table::*;
use super::{ABOVE, BELOW, EQUAL, GREATER, LESS, Length, Op, RDI, RDX, RSI};
use crate::code::{Class, Condition, Register, Value};
use crate::select::{Address, Conditions, Processor, Registers, one, varying};
use build::op;

/// An x86 processor.
pub(super) struct X86 {
    /// Whether AVX-512 may be used.
    pub evex: bool,
}

type Selector<'a> = crate::select::Selector<'a, X86, 2>;

/// The registers of one lane IR value. Only a varying 64-bit one has a second, for its high lanes.
type Parts = [Value; 2];

impl X86 {
    /// The length of a whole vector.
    fn full(&self) -> Length {
        if self.evex { Length::Zmm } else { Length::Ymm }
    }
}

impl Selector<'_> {
    fn evex(&self) -> bool {
        self.processor.evex
    }

    fn full(&self) -> Length {
        self.processor.full()
    }
}

impl Processor<2> for X86 {
    type Op = Op;
    const PARAMETERS: [Register; 3] = [RDI, RSI, RDX];
    const CONDITIONS: Conditions =
        Conditions { equal: EQUAL, less: LESS, greater: GREATER, below: BELOW, above: ABOVE };

    fn layout(&self, ty: Ty) -> (Class, u8) {
        match ty {
            Ty { kind: Kind::Bool, varying: true } if self.evex => (Class::Mask, 8),
            Ty { varying: true, .. } => (Class::Vector, self.full() as u8),
            Ty { kind: Kind::F32 | Kind::F64, .. } => (Class::Vector, 16),
            _ => (Class::General, 8),
        }
    }

    fn expression(s: &mut Selector, reg: Reg, expr: Expr) -> Parts {
        let ty = s.function.ty(reg);
        match expr {
            Expr::Argument(position) => {
                one(s.put(op(&MOV, Length::Qword).at(s.argument(position))))
            }
            Expr::Task => one(s.task),
            Expr::Warp => one(s.integer(0)),
            Expr::Lane => one(s.table(|lane| lane as u32)),
            Expr::Splat(a) => s.splat(a),
            Expr::Unary(unary, a) => s.float_unary(unary, ty, a),
            Expr::Binary(binary, a, b) if ty.kind.is_float() => s.float_binary(binary, ty, a, b),
            Expr::Binary(binary, a, b) if !ty.varying => one(s.scalar(binary, ty.kind, a, b)),
            Expr::Binary(binary, a, b) if ty.kind == Kind::Bool => s.logic(reg, binary, a, b),
            Expr::Binary(binary, a, b) => s.integer_binary(binary, ty.kind, a, b),
            Expr::Fma(a, b, c) => s.fma(ty, [a, b, c]),
            Expr::Compare(relation, a, b) if ty.varying => s.compare(reg, relation, a, b),
            Expr::Compare(..) | Expr::Any(_) => {
                let condition = s.flags_of(expr).expect("these set the flags");
                let byte = s.put(op(&SET, Length::Dword).immediate(condition.0.into()));
                one(s.put(op(&MOVZX_8, Length::Dword).second(byte)))
            }
            Expr::Select(condition, a, b) => s.select(ty, condition, a, b),
            Expr::Cast(cast, a, to) => s.cast(cast, a, to),
            Expr::Ballot(_) | Expr::CountOnes(_) => panic!("the function is for a GPU"),
            Expr::Shuffle(pattern, a) => s.shuffle(pattern, a),
            Expr::Extract(a, lane) => one(s.extract(a, lane as usize)),
        }
    }

    fn load(s: &mut Selector, ty: Ty, parts: usize, access: &Access) -> Registers {
        s.load(ty, s.shape(access, parts), access)
    }

    fn store(s: &mut Selector, ty: Ty, parts: usize, access: &Access, from: &[Value]) {
        s.store(ty, s.shape(access, parts), access, from);
    }

    fn call(s: &mut Selector, number: u32) {
        s.put(op(&CALL, Length::Qword).second(s.host).immediate(number as i32));
    }

    fn compare(s: &mut Selector, wide: bool, a: Value, b: Value) {
        s.compare_scalars(if wide { Length::Qword } else { Length::Dword }, a, b);
    }

    fn flags_of(s: &mut Selector, expr: Expr) -> Option<Condition> {
        s.flags_of(expr)
    }

    fn test(s: &mut Selector, boolean: Value) -> Condition {
        s.test_bit(boolean, 0)
    }

    fn sign_extend(s: &mut Selector, value: Value) -> Value {
        s.put(op(&MOVSXD, Length::Qword).second(value))
    }

    fn indexed(s: &mut Selector, address: Address, mut index: Value, scale: u32) -> Address {
        if scale == 16 {
            index = s.address_of(Address { index, ..Address::new(index) });
        }
        Address { index, scale: scale.min(8) as u8, ..address }
    }

    fn permute(s: &mut Selector, from: &[Value], pick: impl Fn(usize) -> Option<usize>) -> Value {
        s.permute(from, pick)
    }

    fn widen_mask(s: &mut Selector, [mask, _]: Parts) -> Parts {
        match s.evex() {
            true => [mask, s.put(op(&KSHIFTRW, Length::Xmm).second(mask).immediate(8))],
            false => s.widen(&VPMOVSXDQ, mask),
        }
    }

    fn narrow_mask(s: &mut Selector, wide: Parts) -> Parts {
        one(match s.evex() {
            true => s.put(op(&KUNPCKBW, Length::Ymm).both(wide[1], wide[0])),
            false => s.permute(&wide, |word| Some(2 * word)),
        })
    }
}
