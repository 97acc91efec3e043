//! What instruction selection does alike on every processor: it walks the lane IR, gives each value
//! its registers, and leaves the choice of instructions to a [`Processor`].
//!
//! Selection is eager. Where a user can do better by looking at an operand's definition it does
//! that work again in the better form, and the sweep drops whichever form went unused.

mod access;
mod block;
mod compare;
mod constants;
mod control;
mod idioms;
mod mask;

use fusee_kernel::lane::{Access, Expr, Function, Kind, Reg, Stmt, Ty};

use crate::code::{Class, Code, Condition, Register, Value};
pub use access::{Address, Registers, Shape};
pub use block::{Block, pieces};
pub use compare::Conditions;

/// The instructions of a processor on which a varying 64-bit value takes `N` registers, and any
/// other varying value half as many. Such *parts* hold the lanes in order.
pub trait Processor<const N: usize>: Sized {
    /// An instruction, apart from its registers.
    type Op;
    /// Where the arguments, the task's number and the host arrive.
    const PARAMETERS: [Register; 3];
    /// What the flags can say after [`Processor::compare`].
    const CONDITIONS: Conditions;

    /// The class and the size of each register of a value.
    fn layout(&self, ty: Ty) -> (Class, u8);

    /// The parts of `reg`, which `expr` defines.
    fn expression(s: &mut Selector<Self, N>, reg: Reg, expr: Expr) -> [Value; N];

    /// The registers of an access that loads this many `parts` of `ty`.
    fn load(s: &mut Selector<Self, N>, ty: Ty, parts: usize, access: &Access) -> Registers;

    /// The reverse.
    fn store(s: &mut Selector<Self, N>, ty: Ty, parts: usize, access: &Access, from: &[Value]);

    /// Calls the host, and leaves the function unless it answers zero.
    fn call(s: &mut Selector<Self, N>, number: u32);

    /// Sets the flags from two uniform integers, of 64 bits if `wide`. `b` may be a constant.
    fn compare(s: &mut Selector<Self, N>, wide: bool, a: Value, b: Value);

    /// Sets the flags, if `expr` is one that does, and gives the condition that means true.
    fn flags_of(s: &mut Selector<Self, N>, expr: Expr) -> Option<Condition>;

    /// Sets the flags from a uniform boolean, and gives the condition that means true.
    fn test(s: &mut Selector<Self, N>, boolean: Value) -> Condition;

    /// A uniform `I32` as an `I64`.
    fn sign_extend(s: &mut Selector<Self, N>, value: Value) -> Value;

    /// `address + index * scale`.
    fn indexed(s: &mut Selector<Self, N>, address: Address, index: Value, scale: u32) -> Address;

    /// A vector whose words are those that `pick` names, counting through `sources`. It names none
    /// for a word that does not matter.
    fn permute(
        s: &mut Selector<Self, N>,
        sources: &[Value],
        pick: impl Fn(usize) -> Option<usize>,
    ) -> Value;

    /// The masks for the parts of a 64-bit value, from those for a 32-bit one.
    fn widen_mask(s: &mut Selector<Self, N>, mask: [Value; N]) -> [Value; N];

    /// The reverse.
    fn narrow_mask(s: &mut Selector<Self, N>, wide: [Value; N]) -> [Value; N];
}

/// The parts of a value that has only one.
pub fn one<const N: usize>(value: Value) -> [Value; N] {
    std::array::from_fn(|part| if part == 0 { value } else { Value::NONE })
}

/// The varying type of `kind`.
pub fn varying(kind: Kind) -> Ty {
    Ty { kind, varying: true }
}

/// What selection knows of a lane IR register.
#[derive(Clone, Copy)]
struct Known<const N: usize> {
    parts: [Value; N],
    expr: Option<Expr>,
    block: u32,
    /// Its 64-bit form, if an index or a mask, and the block that made that.
    wide: Option<([Value; N], u32)>,
}

/// A function whose instructions are being selected.
pub struct Selector<'a, P: Processor<N>, const N: usize> {
    pub processor: P,
    pub function: &'a Function,
    pub code: Code<P::Op>,
    /// The number of lanes.
    pub width: usize,
    pub arguments: Value,
    pub task: Value,
    pub host: Value,
    /// The number of the current block.
    pub block: u32,
    /// For each block, whether what it defines is still visible.
    pub open: Vec<bool>,
    known: Vec<Known<N>>,
    /// The end of the frame's memory that is in use, and the furthest that has been.
    staged: u32,
    memory: u32,
}

/// The instructions of `function`, and the bytes of memory that they need in the frame.
pub fn select<P: Processor<N>, const N: usize>(
    function: &Function,
    processor: impl FnOnce(&mut Code<P::Op>) -> P,
) -> (Code<P::Op>, u32) {
    let mut code = Code::new(function.reg_count() * 3 * N / 4 + 16);
    let [arguments, task, host] = P::PARAMETERS.map(|register| code.parameter(register));
    let unknown = Known { parts: [Value::NONE; N], expr: None, block: 0, wide: None };
    let mut selector = Selector {
        processor: processor(&mut code),
        function,
        code,
        width: function.width as usize,
        arguments,
        task,
        host,
        block: 0,
        open: vec![true],
        known: vec![unknown; function.reg_count()],
        staged: 0,
        memory: function.scratch,
    };
    selector.statements(&function.body);
    (selector.code, selector.memory)
}

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    fn statements(&mut self, body: &[Stmt]) {
        for stmt in body {
            self.staged = self.function.scratch.next_multiple_of(64);
            match stmt {
                &Stmt::Let(reg, expr) => {
                    let parts = P::expression(self, reg, expr);
                    let known = &mut self.known[reg.index()];
                    (known.parts, known.expr, known.block) = (parts, Some(expr), self.block);
                }
                Stmt::Load(regs, access) => {
                    let ty = self.function.ty(regs[0]);
                    let registers = P::load(self, ty, regs.len(), access);
                    for (reg, parts) in regs.iter().zip(registers.chunks(Self::part_count(ty))) {
                        self.known[reg.index()].parts[..parts.len()].copy_from_slice(parts);
                    }
                }
                Stmt::Store(regs, access) => {
                    let registers = self.flatten(regs.iter().copied());
                    P::store(self, self.function.ty(regs[0]), regs.len(), access, &registers);
                }
                Stmt::Loop(repeated) => self.repeat(repeated),
                Stmt::If(branch) => self.branch(branch),
                Stmt::Barrier | Stmt::WarpBarrier => {}
                Stmt::Multiply(_)
                | Stmt::MultiplyInWarp(_)
                | Stmt::Increment(_)
                | Stmt::Ticket(..)
                | Stmt::Fetch(_)
                | Stmt::Arrive => {
                    panic!("the function is for a GPU")
                }
                &Stmt::Call(number) => P::call(self, number),
            }
        }
    }

    /// The registers of `reg`.
    pub fn parts(&mut self, reg: Reg) -> [Value; N] {
        if !self.known[reg.index()].parts[0].exists() {
            let bits = self.function.constant(reg).expect("a register is defined before its use");
            self.known[reg.index()].parts = self.constant(self.function.ty(reg), bits);
        }
        self.known[reg.index()].parts
    }

    /// The register of `reg`, which has only one.
    pub fn value(&mut self, reg: Reg) -> Value {
        self.parts(reg)[0]
    }

    fn flatten(&mut self, regs: impl Iterator<Item = Reg>) -> Registers {
        regs.flat_map(|reg| self.parts(reg)).filter(|value| value.exists()).collect()
    }

    /// The number of registers that a value of `ty` takes.
    pub fn part_count(ty: Ty) -> usize {
        match ty {
            Ty { varying: false, .. } => 1,
            Ty { kind: Kind::I64 | Kind::F64, .. } => N,
            _ => N / 2,
        }
    }

    /// The number of words in a vector register.
    pub fn vector_words(&self) -> usize {
        2 * self.width / N
    }

    /// A value of `ty` whose registers are made one by one.
    pub fn each(&mut self, ty: Ty, mut make: impl FnMut(&mut Self, usize) -> Value) -> [Value; N] {
        let count = Self::part_count(ty);
        std::array::from_fn(|part| if part < count { make(self, part) } else { Value::NONE })
    }

    pub fn kind(&self, reg: Reg) -> Kind {
        self.function.ty(reg).kind
    }

    /// The 64-bit form of `reg`, if that has been made and is visible here.
    fn known_wide(&self, reg: Reg) -> Option<[Value; N]> {
        let (parts, block) = self.known[reg.index()].wide?;
        self.open[block as usize].then_some(parts)
    }

    fn remember_wide(&mut self, reg: Reg, parts: [Value; N]) -> [Value; N] {
        self.known[reg.index()].wide = Some((parts, self.block));
        parts
    }
}
