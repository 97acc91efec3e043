//! Instruction selection: lane IR to x86 instructions over virtual registers.
//!
//! Selection is eager. Where a user can do better by looking at an operand's definition it does
//! that work again in the better form, and the sweep drops whichever form went unused.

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

use fusee_kernel::lane::{self, Binary, Expr, Function, Kind, Reg, Stmt, Ty};

use super::table::*;
use super::{Length, Op, RDI, RDX, RSI};
use crate::Isa;
use crate::code::{Branch, Carried, Class, Code, Loop, Merge, Node, Value};
use build::{Address, op};

/// The registers of one lane IR value. Only a varying 64-bit one has a second, for its high lanes.
type Parts = [Value; 2];

fn one(value: Value) -> Parts {
    [value, Value::NONE]
}

/// What selection knows of a lane IR register.
#[derive(Clone, Copy)]
struct Known {
    parts: Parts,
    expr: Option<Expr>,
    block: u32,
    /// Its 64-bit form, if an index or a mask, and the block that made that.
    wide: Option<(Parts, u32)>,
}

struct Selector<'a> {
    function: &'a Function,
    code: Code<Op>,
    /// Whether AVX-512 may be used.
    evex: bool,
    /// The length of a whole vector, and the number of words and of lanes in it.
    full: Length,
    width: usize,
    known: Vec<Known>,
    block: u32,
    /// For each block, whether what it defines is still visible.
    open: Vec<bool>,
    arguments: Value,
    task: Value,
    host: Value,
    /// The end of the frame's memory that is in use, and the furthest that has been.
    staged: u32,
    memory: u32,
}

/// The instructions of `function`, and the bytes of memory that they need in the frame.
pub(super) fn select(function: &Function, isa: Isa) -> (Code<Op>, u32) {
    let width = isa.machine().width as usize;
    assert!(function.width as usize == width && function.warps == 1, "a function for {isa:?}");
    let mut code = Code::new(function.reg_count() * 3 / 2 + 16);
    let [arguments, task, host] = [RDI, RSI, RDX].map(|register| code.parameter(register));
    let unknown = Known { parts: [Value::NONE; 2], expr: None, block: 0, wide: None };
    let mut selector = Selector {
        function,
        code,
        evex: isa == Isa::Avx512,
        full: Length::holding(4 * width),
        width,
        known: vec![unknown; function.reg_count()],
        block: 0,
        open: vec![true],
        arguments,
        task,
        host,
        staged: 0,
        memory: function.scratch,
    };
    function.body.iter().for_each(|stmt| selector.statement(stmt));
    (selector.code, selector.memory)
}

impl Selector<'_> {
    fn statement(&mut self, stmt: &Stmt) {
        self.staged = self.function.scratch.next_multiple_of(64);
        match stmt {
            &Stmt::Let(reg, expr) => {
                let parts = self.expression(reg, expr);
                let known = &mut self.known[reg.index()];
                (known.parts, known.expr, known.block) = (parts, Some(expr), self.block);
            }
            Stmt::Load(regs, access) => self.load(regs, access),
            Stmt::Store(regs, access) => self.store(regs, access),
            Stmt::Loop(repeated) => self.repeat(repeated),
            Stmt::If(branch) => self.branch(branch),
            Stmt::Barrier => {}
            Stmt::Multiply(_) | Stmt::MultiplyInWarp(_) | Stmt::Fetch(_) | Stmt::Arrive => {
                panic!("the function is for a GPU")
            }
            &Stmt::Call(number) => {
                self.put(op(&CALL, Length::Qword).second(self.host).immediate(number as i32));
            }
        }
    }

    fn expression(&mut self, reg: Reg, expr: Expr) -> Parts {
        let ty = self.function.ty(reg);
        match expr {
            Expr::Argument(position) => {
                let address = Address { read_only: true, ..Address::new(self.arguments) };
                one(self.put(op(&MOV, Length::Qword).at(address.plus(8 * i64::from(position)))))
            }
            Expr::Task => one(self.task),
            Expr::Warp => one(self.integer(0)),
            Expr::Lane => one(self.table(|lane| lane as u32)),
            Expr::Splat(a) => self.splat(a),
            Expr::Unary(unary, a) => self.float_unary(unary, ty, a),
            Expr::Binary(binary, a, b) if ty.kind.is_float() => self.float_binary(binary, ty, a, b),
            Expr::Binary(binary, a, b) if !ty.varying => one(self.scalar(binary, ty.kind, a, b)),
            Expr::Binary(binary, a, b) if ty.kind == Kind::Bool => self.logic(reg, binary, a, b),
            Expr::Binary(binary, a, b) => self.integer_binary(binary, ty.kind, a, b),
            Expr::Fma(a, b, c) => self.fma(ty, [a, b, c]),
            Expr::Compare(relation, a, b) if ty.varying => self.compare(reg, relation, a, b),
            Expr::Compare(..) | Expr::Any(_) => {
                let condition = self.flags_of(expr).expect("these set the flags");
                let byte = self.put(op(&SET, Length::Dword).immediate(condition.0.into()));
                one(self.put(op(&MOVZX_8, Length::Dword).second(byte)))
            }
            Expr::Select(condition, a, b) => self.select(ty, condition, a, b),
            Expr::Cast(cast, a, to) => self.cast(cast, a, to),
            Expr::Shuffle(pattern, a) => self.shuffle(pattern, a),
            Expr::Extract(a, lane) => one(self.extract(a, lane as usize)),
        }
    }

    fn repeat(&mut self, repeated: &lane::Loop) {
        let (id, start) = (self.code.loops.len(), self.code.position());
        let mut carried = Vec::with_capacity(repeated.carried.len());
        for value in &repeated.carried {
            let pairs = self.parts(value.init).into_iter().zip(self.fresh(value.current));
            carried.extend(pairs.filter(|(init, _)| init.exists()).map(|(init, current)| {
                Carried { init, current, next: Value::NONE, result: Value::NONE }
            }));
        }
        self.code.loops.push(Loop::default());
        self.code.nodes.push(Node::Loop(id));
        let (condition, next) = self.nested(&repeated.body, |selector| {
            let next = selector.flatten(repeated.carried.iter().map(|value| value.next));
            (selector.flags(repeated.repeat), next)
        });
        let results = repeated.carried.iter().flat_map(|value| self.fresh(value.current));
        for ((carried, result), next) in
            carried.iter_mut().zip(results.filter(|result| result.exists())).zip(next)
        {
            (carried.next, carried.result) = (next, result);
        }
        self.code.loops[id] = Loop { start, end: self.code.position(), condition, carried };
        self.code.nodes.push(Node::Repeat(id));
    }

    fn branch(&mut self, branch: &lane::If) {
        let (id, condition) = (self.code.branches.len(), self.flags(branch.condition));
        self.code.branches.push(Branch::default());
        // The arm for a false condition goes first: it is most often the empty one.
        let arms = [(Node::Branch(id), &branch.otherwise), (Node::SecondArm(id), &branch.then)];
        let [(_, first), (middle, second)] = arms.map(|(marker, arm)| {
            let position = self.code.position();
            self.code.nodes.push(marker);
            (position, self.nested(&arm.body, |s| s.flatten(arm.yields.iter().copied())))
        });
        let results = branch.results.iter().flat_map(|&result| self.fresh(result));
        let merges = results.filter(|result| result.exists()).enumerate();
        let merges = merges.map(|(i, result)| Merge { from: [first[i], second[i]], result });
        let merges = merges.collect();
        self.code.branches[id] = Branch { middle, end: self.code.position(), condition, merges };
        self.code.nodes.push(Node::Join(id));
    }

    /// Selects `body` as a block of its own, and then runs `finish` inside that.
    fn nested<T>(&mut self, body: &[Stmt], finish: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.block, self.open.len() as u32);
        self.open.push(true);
        body.iter().for_each(|stmt| self.statement(stmt));
        let result = finish(self);
        self.open[self.block as usize] = false;
        self.block = outer;
        result
    }

    /// The registers of `reg`.
    fn parts(&mut self, reg: Reg) -> Parts {
        if !self.known[reg.index()].parts[0].exists() {
            let bits = self.function.constant(reg).expect("a register is defined before its use");
            self.known[reg.index()].parts = self.constant(self.function.ty(reg), bits);
        }
        self.known[reg.index()].parts
    }

    /// The register of `reg`, which has only one.
    fn value(&mut self, reg: Reg) -> Value {
        self.parts(reg)[0]
    }

    fn flatten(&mut self, regs: impl Iterator<Item = Reg>) -> Vec<Value> {
        regs.flat_map(|reg| self.parts(reg)).filter(|value| value.exists()).collect()
    }

    /// Gives `reg` new registers, which the next node defines.
    fn fresh(&mut self, reg: Reg) -> Parts {
        let ty = self.function.ty(reg);
        let (class, bytes) = self.layout(ty);
        let parts = self.each(ty, |selector, _| selector.code.value(class, bytes));
        self.known[reg.index()].parts = parts;
        parts
    }

    /// The class and the size of each register of a value.
    fn layout(&self, ty: Ty) -> (Class, u8) {
        match ty {
            Ty { kind: Kind::Bool, varying: true } if self.evex => (Class::Mask, 8),
            Ty { varying: true, .. } => (Class::Vector, self.full as u8),
            Ty { kind: Kind::F32 | Kind::F64, .. } => (Class::Vector, 16),
            _ => (Class::General, 8),
        }
    }

    /// A value of `ty` whose registers are made one by one.
    fn each(&mut self, ty: Ty, mut make: impl FnMut(&mut Self, usize) -> Value) -> Parts {
        let low = make(self, 0);
        [low, if ty.varying && ty.kind.bits() == 64 { make(self, 1) } else { Value::NONE }]
    }

    fn kind(&self, reg: Reg) -> Kind {
        self.function.ty(reg).kind
    }

    fn definition(&self, reg: Reg) -> Option<Expr> {
        self.known[reg.index()].expr
    }

    /// The other operand and the constant, if `reg` is defined as `binary` with a constant.
    fn with_constant(&self, reg: Reg, binary: Binary) -> Option<(Reg, u64)> {
        match self.definition(reg)? {
            Expr::Binary(found, a, b) if found == binary => Some((a, self.function.constant(b)?)),
            _ => None,
        }
    }

    /// What `reg` is the bitwise complement of.
    fn complemented(&self, reg: Reg) -> Option<Reg> {
        let (original, bits) = self.with_constant(reg, Binary::Xor)?;
        (bits == self.kind(reg).ones()).then_some(original)
    }

    /// The operand and the leftward distance, if `binary` on `a` and `b` is a rotation.
    fn rotation(&self, binary: Binary, a: Reg, b: Reg) -> Option<(Reg, i32)> {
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

    /// The 64-bit form of `reg`, if that has been made and is visible here.
    fn known_wide(&self, reg: Reg) -> Option<Parts> {
        let (parts, block) = self.known[reg.index()].wide?;
        self.open[block as usize].then_some(parts)
    }

    fn remember_wide(&mut self, reg: Reg, parts: Parts) -> Parts {
        self.known[reg.index()].wide = Some((parts, self.block));
        parts
    }
}

/// The varying type of `kind`.
fn varying(kind: Kind) -> Ty {
    Ty { kind, varying: true }
}
