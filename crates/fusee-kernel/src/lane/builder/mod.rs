//! Builds a function, folding, merging and hoisting each expression as it is added.
//!
//! Operands may mix uniform and varying registers, and a result is varying only if it must be.
//! Nothing below the builder repairs poor code, so this is the whole optimiser of the lane IR.

mod control;
mod effects;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::eval::{evaluate, float_bits};
use super::{
    Access, Binary, Cast, Expr, Function, Kind, Reg, RegInfo, Relation, Shuffle, Stmt, Ty, Unary,
    uses,
};

/// Tables start with room for a kernel of this size, so that they seldom grow.
const TYPICAL_REGS: usize = 384;

/// A short list of registers.
pub type Regs = SmallVec<[Reg; 4]>;

/// What the lane IR may assume of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// Lanes in a warp: 4, 8, 16 or 32.
    pub width: u32,
    /// Whether it has the estimates among [`Unary`].
    pub estimates: bool,
    /// Whether it has [`Cast::ToBfloat`].
    pub bfloat: bool,
}

/// A block that is still being built.
#[derive(Default)]
struct Frame {
    body: Vec<Stmt>,
    /// The outermost frame that an expression built here may be hoisted to.
    floor: usize,
    /// Tells this frame from earlier ones at the same depth.
    serial: u32,
}

/// Where a register was defined.
#[derive(Clone, Copy, Default)]
struct Origin {
    depth: u32,
    serial: u32,
    expr: Option<Expr>,
}

/// A function under construction.
pub struct Builder {
    machine: Machine,
    regs: Vec<RegInfo>,
    origins: Vec<Origin>,
    frames: Vec<Frame>,
    serials: u32,
    constants: FxHashMap<(Ty, u64), Reg>,
    exprs: FxHashMap<Expr, Reg>,
    loads: FxHashMap<(Access, Kind, usize), Regs>,
    arguments: u32,
    scratch: u32,
    peak_scratch: u32,
}

impl Builder {
    /// An empty function for `machine`.
    pub fn new(machine: Machine) -> Builder {
        Builder {
            machine,
            regs: Vec::with_capacity(TYPICAL_REGS),
            origins: Vec::with_capacity(TYPICAL_REGS),
            frames: vec![Frame::default()],
            serials: 0,
            constants: FxHashMap::with_capacity_and_hasher(TYPICAL_REGS / 8, FxBuildHasher),
            exprs: FxHashMap::with_capacity_and_hasher(TYPICAL_REGS / 2, FxBuildHasher),
            loads: FxHashMap::default(),
            arguments: 0,
            scratch: 0,
            peak_scratch: 0,
        }
    }

    /// Ends the function, which takes at least this many `arguments`.
    pub fn finish(mut self, arguments: u32, tasks: u64, warps: u32) -> Function {
        let mut body = self.leave();
        uses::drop_unneeded(&mut body, &mut vec![false; self.regs.len()]);
        let (arguments, width) = (arguments.max(self.arguments), self.machine.width);
        Function {
            arguments,
            width,
            warps,
            tasks,
            scratch: self.peak_scratch,
            length: None,
            body,
            regs: self.regs,
        }
    }

    /// The processor that the function is for.
    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// The kind of a register.
    pub fn kind(&self, reg: Reg) -> Kind {
        self.regs[reg.index()].ty.kind
    }

    /// Whether a register's lanes may differ.
    pub fn is_varying(&self, reg: Reg) -> bool {
        self.regs[reg.index()].ty.varying
    }

    /// The zero-extended bits of a register that is a constant.
    pub fn constant(&self, reg: Reg) -> Option<u64> {
        self.regs[reg.index()].constant
    }

    /// The expression that defines a register, if one does.
    pub fn definition(&self, reg: Reg) -> Option<Expr> {
        self.origins[reg.index()].expr
    }

    /// Whether a register can be used here.
    fn is_visible(&self, reg: Reg) -> bool {
        let Origin { depth, serial, .. } = self.origins[reg.index()];
        self.frames.get(depth as usize).is_some_and(|frame| frame.serial == serial)
    }

    /// Whether `reg` keeps its value through the innermost loop, so that work on it is hoisted.
    pub fn is_invariant(&self, reg: Reg) -> bool {
        self.depth_for([reg]) + 1 < self.frames.len()
    }

    /// The uniform constant with the low bits of `bits`.
    pub fn bits(&mut self, kind: Kind, bits: u64) -> Reg {
        self.intern(Ty { kind, varying: false }, bits & kind.ones())
    }

    /// An integer constant, wrapped to `kind`.
    pub fn int(&mut self, kind: Kind, value: i64) -> Reg {
        self.bits(kind, value as u64)
    }

    /// The float constant nearest to `value`.
    pub fn float(&mut self, kind: Kind, value: f64) -> Reg {
        self.bits(kind, float_bits(kind, value))
    }

    /// A boolean constant.
    pub fn bool(&mut self, value: bool) -> Reg {
        self.bits(Kind::Bool, value.into())
    }

    /// The function's argument at this position.
    pub fn argument(&mut self, position: u32) -> Reg {
        self.arguments = self.arguments.max(position + 1);
        self.expr(Expr::Argument(position))
    }

    /// `reg` as a varying register.
    pub fn splat(&mut self, reg: Reg) -> Reg {
        let ty = Ty { kind: self.kind(reg), varying: true };
        match self.constant(reg) {
            _ if self.is_varying(reg) => reg,
            Some(bits) => self.intern(ty, bits),
            None => self.place(Expr::Splat(reg), ty),
        }
    }

    /// The value of an expression, which is uniform if its operands hold one value in all lanes.
    pub fn expr(&mut self, mut expr: Expr) -> Reg {
        expr.operands_mut().for_each(|reg| *reg = self.unsplat(*reg));
        if let Expr::Binary(op, a, b) = &mut expr
            && commutes(*op)
            && (self.constant(*a).is_some(), *a) > (self.constant(*b).is_some(), *b)
        {
            std::mem::swap(a, b);
        }
        let operands = expr.operands();
        let last = operands.last().map_or(Kind::I64, |&reg| self.kind(reg));
        let varying = operands.iter().any(|&reg| self.is_varying(reg));
        let (kind, varying) = match expr {
            Expr::Splat(reg) => return self.splat(reg),
            Expr::Warp | Expr::Ballot(_) => (Kind::I32, false),
            Expr::Lane => (Kind::I32, true),
            Expr::Compare(..) => (Kind::Bool, varying),
            Expr::Cast(_, _, to) => (to, varying),
            Expr::Extract(..) | Expr::Any(_) => (last, false),
            _ => (last, varying),
        };
        let alike = &operands[usize::from(matches!(expr, Expr::Select(..)))..];
        debug_assert!(alike.iter().all(|&reg| self.kind(reg) == last), "{expr:?} mixes kinds");

        // Only the processor knows the last bits of its estimates.
        if operands.iter().all(|&reg| self.constant(reg).is_some())
            && !matches!(expr, Expr::Unary(op, _) if op.is_estimate())
        {
            let known: SmallVec<[u64; 3]> =
                operands.iter().filter_map(|&reg| self.constant(reg)).collect();
            if let Some(bits) = evaluate(expr, last, &known) {
                return self.bits(kind, bits);
            }
        }
        if let Some(simpler) = self.simplify(expr) {
            return simpler;
        }
        if varying {
            expr.operands_mut().for_each(|reg| *reg = self.splat(*reg));
        }
        self.place(expr, Ty { kind, varying })
    }

    /// See [`Expr::Unary`].
    pub fn unary(&mut self, op: Unary, a: Reg) -> Reg {
        self.expr(Expr::Unary(op, a))
    }

    /// See [`Expr::Binary`].
    pub fn binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        self.expr(Expr::Binary(op, a, b))
    }

    /// An operation whose second operand is an integer constant.
    pub fn binary_int(&mut self, op: Binary, a: Reg, b: i64) -> Reg {
        let b = self.int(self.kind(a), b);
        self.binary(op, a, b)
    }

    /// `a + b`.
    pub fn add(&mut self, a: Reg, b: Reg) -> Reg {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`.
    pub fn sub(&mut self, a: Reg, b: Reg) -> Reg {
        self.binary(Binary::Sub, a, b)
    }

    /// `a * b`.
    pub fn mul(&mut self, a: Reg, b: Reg) -> Reg {
        self.binary(Binary::Mul, a, b)
    }

    /// `a & b`.
    pub fn and(&mut self, a: Reg, b: Reg) -> Reg {
        self.binary(Binary::And, a, b)
    }

    /// `a | b`.
    pub fn or(&mut self, a: Reg, b: Reg) -> Reg {
        self.binary(Binary::Or, a, b)
    }

    /// Every bit of an integer or boolean flipped.
    pub fn not(&mut self, a: Reg) -> Reg {
        self.binary_int(Binary::Xor, a, -1)
    }

    /// See [`Expr::Fma`].
    pub fn fma(&mut self, a: Reg, b: Reg, c: Reg) -> Reg {
        self.expr(Expr::Fma(a, b, c))
    }

    /// See [`Expr::Compare`].
    pub fn compare(&mut self, relation: Relation, a: Reg, b: Reg) -> Reg {
        self.expr(Expr::Compare(relation, a, b))
    }

    /// A comparison whose second operand is an integer constant.
    pub fn compare_int(&mut self, relation: Relation, a: Reg, b: i64) -> Reg {
        let b = self.int(self.kind(a), b);
        self.compare(relation, a, b)
    }

    /// A choice between registers of any one kind.
    pub fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Reg {
        self.expr(Expr::Select(condition, if_true, if_false))
    }

    /// See [`Expr::Cast`].
    pub fn cast(&mut self, cast: Cast, a: Reg, to: Kind) -> Reg {
        self.expr(Expr::Cast(cast, a, to))
    }

    /// Moves a register of any kind between lanes.
    pub fn shuffle(&mut self, pattern: Shuffle, a: Reg) -> Reg {
        self.as_number(a, |b, a| b.expr(Expr::Shuffle(pattern, a)))
    }

    /// One lane of a register of any kind.
    pub fn extract(&mut self, a: Reg, lane: u32) -> Reg {
        self.as_number(a, |b, a| b.expr(Expr::Extract(a, lane)))
    }

    fn leave(&mut self) -> Vec<Stmt> {
        self.frames.pop().map(|frame| frame.body).unwrap_or_default()
    }

    fn push(&mut self, stmt: Stmt) {
        let depth = self.frames.len() - 1;
        self.frames[depth].body.push(stmt);
    }

    fn fresh(&mut self, ty: Ty, depth: usize, expr: Option<Expr>) -> Reg {
        let serial = self.frames.get(depth).map_or(u32::MAX, |frame| frame.serial);
        self.regs.push(RegInfo { ty, constant: None });
        self.origins.push(Origin { depth: depth as u32, serial, expr });
        Reg(self.regs.len() as u32 - 1)
    }

    fn intern(&mut self, ty: Ty, bits: u64) -> Reg {
        *self.constants.entry((ty, bits)).or_insert_with(|| {
            self.regs.push(RegInfo { ty, constant: Some(bits) });
            self.origins.push(Origin::default());
            Reg(self.regs.len() as u32 - 1)
        })
    }

    /// The uniform register that a varying one repeats, if there is one.
    fn unsplat(&mut self, reg: Reg) -> Reg {
        match (self.regs[reg.index()], self.definition(reg)) {
            (RegInfo { ty: Ty { kind, varying: true }, constant: Some(bits) }, _) => {
                self.bits(kind, bits)
            }
            (_, Some(Expr::Splat(uniform))) => uniform,
            _ => reg,
        }
    }

    fn conform(&mut self, reg: Reg, varying: bool) -> Reg {
        let reg = if varying { self.splat(reg) } else { self.unsplat(reg) };
        assert!(
            self.is_varying(reg) == varying,
            "a varying value stands where one must be uniform"
        );
        reg
    }

    /// The outermost frame in which a computation on `operands` may stand.
    fn depth_for(&self, operands: impl IntoIterator<Item = Reg>) -> usize {
        let floor = self.frames[self.frames.len() - 1].floor;
        operands.into_iter().fold(floor, |depth, reg| {
            debug_assert!(self.is_visible(reg), "{reg:?} is used outside its block");
            depth.max(self.origins[reg.index()].depth as usize)
        })
    }

    fn place(&mut self, expr: Expr, ty: Ty) -> Reg {
        let depth = self.depth_for(expr.operands());
        if let Some(&known) = self.exprs.get(&expr).filter(|&&known| self.is_visible(known)) {
            return known;
        }
        let reg = self.fresh(ty, depth, Some(expr));
        self.frames[depth].body.push(Stmt::Let(reg, expr));
        self.exprs.insert(expr, reg);
        reg
    }

    /// Applies a move between lanes, which booleans make as integers.
    fn as_number(&mut self, a: Reg, moved: impl FnOnce(&mut Self, Reg) -> Reg) -> Reg {
        if self.kind(a) != Kind::Bool {
            return moved(self, a);
        }
        let (one, zero) = (self.int(Kind::I32, 1), self.int(Kind::I32, 0));
        let number = self.select(a, one, zero);
        let number = moved(self, number);
        self.compare(Relation::Ne, number, zero)
    }
}

fn commutes(op: Binary) -> bool {
    use Binary::*;
    matches!(
        op,
        Add | Mul | MulHighUnsigned | Min | Max | MinUnsigned | MaxUnsigned | And | Or | Xor
    )
}
