//! The lane IR: what back ends compile.
//!
//! A [`Function`] runs as `tasks` tasks (GPU blocks; CPU work items). A task is `warps`
//! groups of `width` lanes that move in step. A *uniform* value is one value for a whole warp, and
//! a *varying* one has a value in each lane. Control flow is structured and depends only on uniform
//! values, so lanes never diverge: they differ through masks and selects.
//!
//! Registers are in SSA form. One defined in a block is not visible after it.

mod access;
mod builder;
mod check;
mod eval;
mod interpret;
mod matrix;
mod pieces;
mod print;
mod simplify;
mod uses;

pub use access::{Access, Base, Mask};
pub use builder::{Builder, Machine, Regs};
pub use check::check;
pub use eval::evaluate;
pub use interpret::{Fault, address, interpret};
pub use matrix::{Factors, Left, Multiply, PANEL_BYTES, Panels, WarpProduct};

pub(crate) use simplify::has_exact_reciprocal;
use smallvec::SmallVec;

/// The type of one lane of a register. Signedness belongs to operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// True (1) or false (0).
    Bool,
    /// A 32-bit integer.
    I32,
    /// A 64-bit integer or an address.
    I64,
    /// IEEE binary32.
    F32,
    /// IEEE binary64.
    F64,
}

impl Kind {
    /// The width in bits.
    pub const fn bits(self) -> u32 {
        match self {
            Kind::Bool => 1,
            Kind::I32 | Kind::F32 => 32,
            Kind::I64 | Kind::F64 => 64,
        }
    }

    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Kind::F32 | Kind::F64)
    }

    /// The integer kind of the same width.
    pub const fn integer(self) -> Kind {
        match self {
            Kind::F32 => Kind::I32,
            Kind::F64 => Kind::I64,
            other => other,
        }
    }

    /// The pattern with every bit of the kind set.
    pub const fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}

/// The type of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    /// The type of each lane.
    pub kind: Kind,
    /// Whether lanes may differ.
    pub varying: bool,
}

/// A virtual register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(u32);

impl Reg {
    /// The position in tables that have an entry for each register.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Operations on one operand, whose kind the result has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Flips a float's sign bit.
    Neg,
    /// Clears a float's sign bit.
    Abs,
    /// The square root, correctly rounded.
    Sqrt,
    /// Rounds toward negative infinity.
    Floor,
    /// Rounds toward positive infinity.
    Ceil,
    /// Rounds toward zero.
    Trunc,
    /// Rounds to the nearest integer, ties to even.
    RoundEven,
    /// `2^x` within 2 ULPs. Like the other estimates it is for `F32` on a machine with
    /// [`Machine::estimates`], and flushes subnormal operands and results to zero.
    Exp2Estimate,
    /// `log2(x)` within `2^-22` absolutely in `(0.5, 2)` and relatively elsewhere.
    Log2Estimate,
    /// `1 / x` within 1 ULP.
    ReciprocalEstimate,
    /// `1 / sqrt(x)` within 2 ULPs.
    RsqrtEstimate,
}

impl Unary {
    /// Whether this is one of the estimates, whose last bits differ between processors.
    pub const fn is_estimate(self) -> bool {
        use Unary::*;
        matches!(self, Exp2Estimate | Log2Estimate | ReciprocalEstimate | RsqrtEstimate)
    }
}

/// Operations on two operands of one kind, which the result has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Wraps on integers. Floats round to nearest; back ends never contract.
    Add,
    /// As `Add`.
    Sub,
    /// As `Add`.
    Mul,
    /// The high half of the unsigned product.
    MulHighUnsigned,
    /// Correctly rounded on floats. On integers it is signed and truncates, and no lane may divide
    /// by zero or overflow.
    Div,
    /// No lane may divide by zero.
    DivUnsigned,
    /// Signed on integers. On floats a NaN propagates and -0 is below +0.
    Min,
    /// As `Min`.
    Max,
    /// Of integers.
    MinUnsigned,
    /// Of integers.
    MaxUnsigned,
    /// Of integers or booleans.
    And,
    /// Of integers or booleans.
    Or,
    /// Of integers or booleans.
    Xor,
    /// A shift by the width or more gives an unspecified value.
    ShiftLeft,
    /// Fills with the sign.
    ShiftRight,
    /// Fills with zeros.
    ShiftRightUnsigned,
}

/// Comparisons of integers or floats. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// Equal.
    Eq,
    /// Not equal.
    Ne,
    /// Less; signed on integers.
    Lt,
    /// Less or equal; signed on integers.
    Le,
    /// Less, of unsigned integers.
    LtUnsigned,
    /// Less or equal, of unsigned integers.
    LeUnsigned,
}

/// Changes of kind. None involves `Bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// The nearest value, with integers taken as signed. Integers narrow by wrapping. Floats become
    /// integers by truncation, and an unspecified one if out of range.
    Value,
    /// `I32` to `I64`, unsigned.
    ZeroExtend,
    /// The same bits, between an integer and a float of one width.
    Bits,
    /// The `f16` in the low half of an `I32`, whose high half is zero, to `F32`.
    FromHalf,
    /// `F32` to the nearest `f16`, in the low half of an `I32` whose high half is zero.
    ToHalf,
    /// As `ToHalf`, for `bf16`, on a machine with [`Machine::bfloat`].
    ToBfloat,
}

/// Which lane each lane reads from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    /// Lane `i ^ n`, for `n` below the width.
    Xor(u32),
    /// Lane `i - n`; the first `n` lanes keep their own value.
    Up(u32),
}

/// A computation with no effect. Operands are all uniform or all varying, as the result is, unless
/// stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The function's argument at this position: a uniform `I64`.
    Argument(u32),
    /// The number of this task: a uniform `I64`.
    Task,
    /// The number of this warp in its task: a uniform `I32`.
    Warp,
    /// The number of each lane in its warp: a varying `I32`.
    Lane,
    /// A uniform value in every lane.
    Splat(Reg),
    /// See [`Unary`].
    Unary(Unary, Reg),
    /// See [`Binary`].
    Binary(Binary, Reg, Reg),
    /// `a * b + c` on floats, rounded once.
    Fma(Reg, Reg, Reg),
    /// Gives a `Bool`.
    Compare(Relation, Reg, Reg),
    /// `(condition, if_true, if_false)`, on any kind but `Bool`.
    Select(Reg, Reg, Reg),
    /// To the given kind.
    Cast(Cast, Reg, Kind),
    /// Moves a varying value, of any kind but `Bool`, between lanes.
    Shuffle(Shuffle, Reg),
    /// One lane of a varying value, of any kind but `Bool`, as a uniform value.
    Extract(Reg, u32),
    /// Whether any lane of a varying `Bool` is true, as a uniform value.
    Any(Reg),
    /// On a GPU: the lanes in which a varying `Bool` is true, as the bits of a uniform `I32`.
    Ballot(Reg),
    /// On a GPU: how many bits of an `I32` are set.
    CountOnes(Reg),
}

impl Expr {
    /// The operands, to be replaced.
    #[inline]
    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Reg> {
        let operands = match self {
            Expr::Argument(_) | Expr::Task | Expr::Warp | Expr::Lane => [None, None, None],
            Expr::Splat(a)
            | Expr::Unary(_, a)
            | Expr::Cast(_, a, _)
            | Expr::Shuffle(_, a)
            | Expr::Extract(a, _)
            | Expr::Any(a)
            | Expr::Ballot(a)
            | Expr::CountOnes(a) => [Some(a), None, None],
            Expr::Binary(_, a, b) | Expr::Compare(_, a, b) => [Some(a), Some(b), None],
            Expr::Fma(a, b, c) | Expr::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten()
    }

    /// The operands, in order.
    #[inline]
    pub fn operands(mut self) -> SmallVec<[Reg; 3]> {
        let (mut regs, mut count) = ([Reg(0); 3], 0);
        self.operands_mut().for_each(|reg| (regs[count], count) = (*reg, count + 1));
        SmallVec::from_buf_and_len(regs, count)
    }
}

/// A value that changes from trip to trip of a [`Loop`]. All three registers have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    /// Holds `init` on the first trip and the previous trip's `next` on later ones. After the loop
    /// it stays visible, and holds the last trip's `next`.
    pub current: Reg,
    /// Defined before the loop.
    pub init: Reg,
    /// Visible at the end of the body. All carried values change at once.
    pub next: Reg,
}

/// Runs its body at least once, and again for as long as `repeat` holds at its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The values that change.
    pub carried: Vec<Carried>,
    /// One trip.
    pub body: Vec<Stmt>,
    /// A uniform `Bool`, visible at the end of the body and read before carried values change.
    pub repeat: Reg,
}

/// One side of an [`If`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arm {
    /// What it runs.
    pub body: Vec<Stmt>,
    /// What it gives for each result, of that result's type.
    pub yields: Vec<Reg>,
}

/// Runs one of two arms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    /// A uniform `Bool`.
    pub condition: Reg,
    /// Runs if it is true.
    pub then: Arm,
    /// Runs if it is false.
    pub otherwise: Arm,
    /// Defined after the statement.
    pub results: Vec<Reg>,
}

/// One step of a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    /// Defines a register.
    Let(Reg, Expr),
    /// Defines one register for each part: 1, 2, 4, 8 or 16, of one type that is not `Bool`.
    Load(Regs, Access),
    /// Writes one register to each part. They are varying exactly when the access is. No two lanes
    /// write different values to one address.
    Store(Regs, Access),
    /// On a GPU: see [`Multiply`].
    Multiply(Box<Multiply>),
    /// On a GPU: see [`WarpProduct`].
    MultiplyInWarp(Box<WarpProduct>),
    /// On a GPU: `[to, from]` starts to copy 16 aligned bytes for each lane into scratch memory. A
    /// lane that `from` masks writes zeros.
    Fetch(Box<[Access; 2]>),
    /// On a GPU: waits for this lane's fetches. They count as its writes from here on.
    Arrive,
    /// On a GPU: each lane adds one to an `I32` in scratch memory. Any lanes of the task may do so
    /// to one address at once, but they see the sum only as they would see each other's writes.
    Increment(Access),
    /// On a GPU: makes the writes of this warp's lanes visible to each other.
    WarpBarrier,
    /// On a GPU: adds one to the `I32` at a uniform, relaxed access with no mask, and defines a
    /// register with what it held. No two warps get the same number.
    Ticket(Reg, Access),
    /// See [`Loop`].
    Loop(Box<Loop>),
    /// See [`If`].
    If(Box<If>),
    /// Waits for every warp of the task, and makes their writes visible to each other. Without one,
    /// a lane sees only its own writes.
    Barrier,
    /// On a CPU: calls the host with this number. If it answers other than zero, the function
    /// returns at once. A GPU takes only [`fusee_plan::POLL`], which [`fusee_plan::Base::Stop`]
    /// answers.
    Call(u32),
}

/// What is known of one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RegInfo {
    ty: Ty,
    constant: Option<u64>,
}

/// A kernel, ready for a back end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The number of 64-bit arguments.
    pub arguments: u32,
    /// Lanes in a warp: 4, 8, 16 or 32.
    pub width: u32,
    /// Warps in a task; 1 on a CPU.
    pub warps: u32,
    /// The number of tasks, below `2^31`. They run in any order, or at once, and one that has
    /// started goes on whatever the others do.
    pub tasks: u64,
    /// Bytes of scratch memory for each task.
    pub scratch: u32,
    /// The value of the last argument, if that is a length and not one of the plan's places.
    pub length: Option<u64>,
    /// What each warp runs.
    pub body: Vec<Stmt>,
    regs: Vec<RegInfo>,
}

impl Function {
    /// The number of registers. Some may be unused.
    pub fn reg_count(&self) -> usize {
        self.regs.len()
    }

    /// The type of a register.
    pub fn ty(&self, reg: Reg) -> Ty {
        self.regs[reg.index()].ty
    }

    /// The zero-extended bits that a constant holds in every lane.
    ///
    /// No statement defines a constant: it is visible everywhere, and a back end makes it wherever
    /// it likes.
    pub fn constant(&self, reg: Reg) -> Option<u64> {
        self.regs[reg.index()].constant
    }
}
