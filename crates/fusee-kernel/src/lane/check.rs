//! Checks that a function keeps the rules of the lane IR.

use super::{Access, Base, Binary, Cast, Expr, Fault, Function, Kind, Mask, Reg, Relation};
use super::{Shuffle, Stmt, Ty};

const CONDITION: Ty = Ty { kind: Kind::Bool, varying: false };

/// Finds the first statement that is ill-typed, or that reads a register it cannot see.
pub fn check(function: &Function) -> Result<(), Fault> {
    let states = vec![State::Undefined; function.reg_count()];
    Checker { function, states }.block(&function.body, &[])
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    Gone,
}

struct Checker<'a> {
    function: &'a Function,
    states: Vec<State>,
}

impl Checker<'_> {
    /// Checks a block, at whose end `exits` are read.
    fn block(&mut self, body: &[Stmt], exits: &[Reg]) -> Result<(), Fault> {
        let mut defined = Vec::new();
        for stmt in body {
            self.stmt(stmt, &mut defined)?;
        }
        self.read(exits.iter().copied())?;
        defined.iter().for_each(|reg| self.states[reg.index()] = State::Gone);
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt, defined: &mut Vec<Reg>) -> Result<(), Fault> {
        let function = self.function;
        let ty = |reg| function.ty(reg);
        let well_typed = match stmt {
            Stmt::Let(reg, expr) => {
                self.read(expr.operands())?;
                self.define([*reg], defined)?;
                self.type_of(*expr) == Some(ty(*reg))
            }
            Stmt::Load(parts, access) => {
                self.read(access.operands())?;
                self.define(parts.iter().copied(), defined)?;
                self.access_suits(parts, access)
            }
            Stmt::Store(parts, access) => {
                self.read(access.operands().chain(parts.iter().copied()))?;
                self.access_suits(parts, access) && !access.read_only
            }
            Stmt::Ticket(reg, access) => {
                self.read(access.operands())?;
                self.define([*reg], defined)?;
                self.access_suits(&[*reg], access) && access.relaxed && access.mask == Mask::All
            }
            Stmt::Loop(repeated) => {
                let carried = || repeated.carried.iter();
                self.read(carried().map(|value| value.init))?;
                self.define(carried().map(|value| value.current), defined)?;
                let exits: Vec<_> = carried().map(|c| c.next).chain([repeated.repeat]).collect();
                self.block(&repeated.body, &exits)?;
                ty(repeated.repeat) == CONDITION
                    && carried().all(|c| ty(c.init) == ty(c.current) && ty(c.next) == ty(c.current))
            }
            Stmt::If(branch) => {
                let arms = [&branch.then, &branch.otherwise];
                self.read([branch.condition])?;
                arms.iter().try_for_each(|arm| self.block(&arm.body, &arm.yields))?;
                self.define(branch.results.iter().copied(), defined)?;
                let results = || branch.results.iter().copied().map(ty);
                ty(branch.condition) == CONDITION
                    && arms.iter().all(|arm| arm.yields.iter().copied().map(ty).eq(results()))
            }
            Stmt::Multiply(product) => {
                self.read(product.operands())?;
                self.define(product.results.iter().copied(), defined)?;
                let is_wide = product.factors == super::Factors::TensorFloat;
                let is_matrix = |regs: &[Reg], kind| {
                    regs.len().is_multiple_of(8)
                        && regs.iter().all(|&reg| ty(reg) == Ty { kind, varying: true })
                };
                is_matrix(product.lhs.registers(), if is_wide { Kind::F32 } else { Kind::I32 })
                    && is_matrix(&product.sums, Kind::F32)
                    && product.results.len() == product.sums.len()
                    && function.warps.is_multiple_of(4)
            }
            Stmt::MultiplyInWarp(product) => {
                self.read(product.operands())?;
                self.define(product.results, defined)?;
                product.factors != super::Factors::TensorFloat
            }
            Stmt::Fetch(accesses) => {
                self.read(accesses.iter().flat_map(Access::operands))?;
                accesses[0].base == Base::Scratch && accesses[1].base != Base::Scratch
            }
            Stmt::Increment(access) => {
                self.read(access.operands())?;
                let gathers = access.index.is_some_and(|index| ty(index).varying);
                access.base == Base::Scratch && access.size == 4 && gathers
            }
            Stmt::WarpBarrier => true,
            Stmt::Arrive | Stmt::Barrier | Stmt::Call(_) => true,
        };
        if well_typed { Ok(()) } else { Err(Fault::IllTyped(Box::new(stmt.clone()))) }
    }

    fn read(&self, regs: impl IntoIterator<Item = Reg>) -> Result<(), Fault> {
        let hidden = |&reg: &Reg| {
            self.function.constant(reg).is_none() && self.states[reg.index()] != State::Visible
        };
        regs.into_iter().find(hidden).map_or(Ok(()), |reg| Err(Fault::Invisible(reg)))
    }

    fn define(
        &mut self,
        regs: impl IntoIterator<Item = Reg>,
        defined: &mut Vec<Reg>,
    ) -> Result<(), Fault> {
        for reg in regs {
            let before = std::mem::replace(&mut self.states[reg.index()], State::Visible);
            if before != State::Undefined || self.function.constant(reg).is_some() {
                return Err(Fault::Redefined(reg));
            }
            defined.push(reg);
        }
        Ok(())
    }

    fn type_of(&self, expr: Expr) -> Option<Ty> {
        use Kind::{Bool, F32, I32, I64};
        let (function, operands) = (self.function, expr.operands());
        let last = operands.last().map(|&reg| function.ty(reg));
        let ty @ Ty { kind, varying } = last.unwrap_or(Ty { kind: I64, varying: false });
        let agree = operands.iter().enumerate().all(|(position, &reg)| {
            let kind = if position == 0 && matches!(expr, Expr::Select(..)) { Bool } else { kind };
            function.ty(reg) == Ty { kind, varying }
        });
        let (number, float) = (kind != Bool, kind.is_float());
        let integer = number && !float;
        let (allowed, result) = match expr {
            Expr::Argument(position) => (position < function.arguments, ty),
            Expr::Task => (true, ty),
            Expr::Warp => (true, Ty { kind: I32, varying: false }),
            Expr::Lane => (true, Ty { kind: I32, varying: true }),
            Expr::Splat(_) => (!varying, Ty { kind, varying: true }),
            Expr::Unary(op, _) if op.is_estimate() => (kind == F32, ty),
            Expr::Unary(..) | Expr::Fma(..) => (float, ty),
            Expr::Binary(Binary::And | Binary::Or | Binary::Xor, ..) => (!float, ty),
            Expr::Binary(
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Min | Binary::Max,
                ..,
            )
            | Expr::Select(..) => (number, ty),
            Expr::Binary(..) => (integer, ty),
            Expr::Compare(relation, ..) => {
                let unsigned = matches!(relation, Relation::LtUnsigned | Relation::LeUnsigned);
                (if unsigned { integer } else { number }, Ty { kind: Bool, varying })
            }
            Expr::Cast(cast, _, to) => {
                let allowed = match cast {
                    Cast::Value => number && to != Bool,
                    Cast::Bits => kind != to && kind.bits() == to.bits(),
                    Cast::ZeroExtend => (kind, to) == (I32, I64),
                    Cast::FromHalf => (kind, to) == (I32, F32),
                    Cast::ToHalf | Cast::ToBfloat => (kind, to) == (F32, I32),
                };
                (allowed, Ty { kind: to, varying })
            }
            Expr::Shuffle(Shuffle::Xor(n), _) => (number && varying && n < function.width, ty),
            Expr::Shuffle(..) => (number && varying, ty),
            Expr::Extract(_, lane) => {
                (number && varying && lane < function.width, Ty { kind, varying: false })
            }
            Expr::Any(_) => (!number && varying, CONDITION),
            Expr::Ballot(_) => (!number && varying, Ty { kind: I32, varying: false }),
            Expr::CountOnes(_) => (kind == I32, ty),
        };
        (agree && allowed).then_some(result)
    }

    fn access_suits(&self, parts: &[Reg], access: &Access) -> bool {
        let ty = |reg| self.function.ty(reg);
        let Some(&first) = parts.first() else { return false };
        let (kind, index) = (ty(first).kind, access.index.map(ty));
        let gathers = index.is_some_and(|index| index.varying);
        let varying = gathers || access.stride != 0;
        let base = match access.base {
            Base::Global(base) => ty(base) == Ty { kind: Kind::I64, varying: false },
            Base::Scratch => true,
        };
        let mask = match access.mask {
            Mask::All => true,
            Mask::First(count) => varying && (1..self.function.width).contains(&count),
            Mask::Where(mask) => ty(mask) == Ty { kind: Kind::Bool, varying },
        };
        base && mask
            && matches!(parts.len(), 1 | 2 | 4 | 8 | 16)
            && parts.iter().all(|&part| ty(part) == Ty { kind, varying })
            && index.is_none_or(|index| matches!(index.kind, Kind::I32 | Kind::I64))
            && matches!(access.scale, 1 | 2 | 4 | 8 | 16)
            && !(gathers && access.stride != 0)
            && (access.size * 8 == kind.bits() || kind == Kind::I32 && matches!(access.size, 1 | 2))
            && (!access.relaxed || parts.len() == 1 && !access.read_only)
            && access.align.is_power_of_two()
            && access.align >= access.size
    }
}
