//! Instruction selection: lane IR to AArch64 instructions over virtual registers.

mod access;
mod build;
mod cast;
mod float;
mod integer;
mod lanewise;
mod mask;
mod permute;
mod scalar;

use fusee_kernel::lane::{Access, Cast, Expr, Kind, Reg, Ty};
use rustc_hash::FxHashMap;

use super::table::*;
use super::{ABOVE, BELOW, EQUAL, GREATER, LESS, MEMORY, NOT_EQUAL, Op};
use crate::code::{Class, Code, Condition, Register, Value};
use crate::select::{Address, Conditions, Processor, Registers, one, varying};
use build::op;

/// An AArch64 processor, and what selection keeps for it.
pub(super) struct Neon {
    /// The address of the function's part of the frame.
    memory: Value,
    /// The sum of each base and scaled index so far, and the block that made it. An access with an
    /// offset takes no index, so those that differ only in their offsets share one sum.
    sums: FxHashMap<(Value, Value, u32), (Value, u32)>,
}

type Selector<'a> = crate::select::Selector<'a, Neon, 4>;

/// The registers of one lane IR value: one if it is uniform, and otherwise two, or four of 64 bits.
type Parts = [Value; 4];

/// The words in a vector register.
const WORDS: usize = 4;

fn is_wide(kind: Kind) -> bool {
    kind.bits() == 64
}

impl Neon {
    pub fn new(code: &mut Code<Op>) -> Neon {
        Neon { memory: code.parameter(MEMORY), sums: FxHashMap::default() }
    }

    fn base(&self, address: Address) -> Value {
        if address.base.exists() { address.base } else { self.memory }
    }
}

impl Processor<4> for Neon {
    type Op = Op;
    const PARAMETERS: [Register; 3] = [0, 1, 2];
    const CONDITIONS: Conditions =
        Conditions { equal: EQUAL, less: LESS, greater: GREATER, below: BELOW, above: ABOVE };

    fn layout(&self, ty: Ty) -> (Class, u8) {
        if ty.varying || ty.kind.is_float() { (Class::Vector, 16) } else { (Class::General, 8) }
    }

    fn expression(s: &mut Selector, reg: Reg, expr: Expr) -> Parts {
        let ty = s.function.ty(reg);
        match expr {
            Expr::Argument(position) => one(s.access(op(&LDR_X, false), s.argument(position))),
            Expr::Task => one(s.task),
            Expr::Warp => one(s.integer(0)),
            Expr::Lane => s.each(ty, |s, i| s.table(|word| (i * WORDS + word) as u32)),
            Expr::Splat(a) => s.splat(a),
            Expr::Unary(unary, a) => s.float_unary(unary, ty, a),
            Expr::Binary(binary, a, b) if ty.kind.is_float() => s.float_binary(binary, ty, a, b),
            Expr::Binary(binary, a, b) if !ty.varying => one(s.scalar(binary, ty.kind, a, b)),
            Expr::Binary(binary, a, b) => s.integer_binary(reg, binary, a, b),
            Expr::Fma(a, b, c) if ty.varying => s.vector_fma(ty, a, b, c),
            Expr::Fma(a, b, c) => one(s.scalar_fma(ty.kind, [a, b, c])),
            Expr::Compare(relation, a, b) if ty.varying => {
                let ty = s.function.ty(a);
                s.compare_parts(reg, [a, b], |s, a, b| s.compare(relation, ty, a, b))
            }
            Expr::Compare(..) | Expr::Any(_) => {
                let condition = s.flags_of(expr).expect("these set the flags");
                one(s.put(op(&CSINC, false).immediate(condition.inverse().0.into())))
            }
            Expr::Select(condition, a, b) => s.select(ty, condition, a, b),
            Expr::Cast(cast, a, to) => {
                let (from, a) = (s.kind(a), s.parts(a));
                match ty.varying {
                    true => s.vector_cast(cast, from, to, a),
                    false => one(s.scalar_cast(cast, from, to, a[0])),
                }
            }
            Expr::Ballot(_) | Expr::CountOnes(_) => panic!("the function is for a GPU"),
            Expr::Shuffle(pattern, a) => s.shuffle(pattern, a),
            Expr::Extract(a, lane) => {
                let a = s.parts(a);
                one(s.lane_of(&a, ty.kind, lane as usize))
            }
        }
    }

    fn load(s: &mut Selector, ty: Ty, parts: usize, access: &Access) -> Registers {
        s.transfer(ty, s.shape(access, parts), access, None)
    }

    fn store(s: &mut Selector, ty: Ty, parts: usize, access: &Access, from: &[Value]) {
        s.transfer(ty, s.shape(access, parts), access, Some(from));
    }

    fn call(s: &mut Selector, number: u32) {
        s.put(op(&BLR, false).n(s.host).immediate(number.into()));
    }

    fn compare(s: &mut Selector, wide: bool, a: Value, b: Value) {
        s.compare_scalars(wide, a, b);
    }

    fn flags_of(s: &mut Selector, expr: Expr) -> Option<Condition> {
        s.flags_of(expr)
    }

    fn test(s: &mut Selector, boolean: Value) -> Condition {
        s.put(op(&ANDS_IMM, false).n(boolean).immediate(1));
        NOT_EQUAL
    }

    fn sign_extend(s: &mut Selector, value: Value) -> Value {
        s.put(op(&SBFM, true).n(value).bitfield(0, 31))
    }

    fn indexed(s: &mut Selector, address: Address, index: Value, scale: u32) -> Address {
        let key @ (base, ..) = (s.processor.base(address), index, scale);
        let known = s.processor.sums.get(&key).filter(|&&(_, block)| s.open[block as usize]);
        let sum = known.map(|&(sum, _)| sum).unwrap_or_else(|| {
            let sum = s.put(op(&ADD, true).both(base, index).immediate(scale.ilog2().into()));
            s.processor.sums.insert(key, (sum, s.block));
            sum
        });
        Address { base: sum, ..address }
    }

    fn permute(s: &mut Selector, from: &[Value], pick: impl Fn(usize) -> Option<usize>) -> Value {
        s.permute(std::array::from_fn(|word| pick(word).map(|at| (from[at / WORDS], at % WORDS))))
    }

    fn widen_mask(s: &mut Selector, mask: Parts) -> Parts {
        s.widen([&SSHLL, &SSHLL2], mask)
    }

    fn narrow_mask(s: &mut Selector, wide: Parts) -> Parts {
        s.vector_cast(Cast::Value, Kind::I64, Kind::I32, wide)
    }
}
