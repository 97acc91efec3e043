//! Prints a lane function as a PTX entry: registers and control flow.
//!
//! The assembler's time is proportional to the number of instructions, and is nearly all of the
//! time that compiling for a GPU takes. So whatever can be an immediate or another name for a
//! register is one. A uniform value is simply computed by every lane.

/// Appends one instruction.
macro_rules! emit {
    ($printer:expr, $($format:tt)*) => {
        $printer.line(format_args!($($format)*))
    };
}

mod bfloat;
mod debug;
mod expr;
mod matrix;
mod memory;
mod narrow;
mod operand;
mod panels;

use std::fmt::{self, Write};
use std::ops::Range;

use fusee_kernel::lane::{Arm, Function, If, Kind, Loop, Reg, Stmt};
use fusee_plan::POLL;
use rustc_hash::FxHashMap;

use crate::arch::{Arch, WIDTH};
use bfloat::Bfloats;
use debug::Debugging;
pub use debug::PrintFrom;
use memory::{Addresses, Touches};
use narrow::Half;
use operand::{Class, Operand};

/// What a module for `arch` starts with. Any number of [entries](entry) follow it.
pub fn module_header(arch: Arch) -> String {
    // Version 8.1 is the first to allow over 4 KiB of parameters.
    // Only that one generation has `wgmma`, and its target's name says so.
    let own = if arch == Arch::SM_90 { "a" } else { "" };
    format!(".version 8.1\n.target {}{own}\n.address_size 64\n", arch.dialect())
}

/// The kernel `name`, which runs each task of `function` as one block of a one-dimensional grid.
///
/// # Panics
///
/// If the function was not built for [`Arch::machine`], or calls the host.
pub fn entry(function: &Function, name: &str, arch: Arch) -> String {
    printing_entry(function, name, arch, None)
}

/// As [`entry`], and the threads in `print` also print each value that they store.
pub fn printing_entry(
    function: &Function,
    name: &str,
    arch: Arch,
    print: Option<PrintFrom>,
) -> String {
    assert_eq!(function.width, WIDTH, "the function is for another machine");
    let mut printer = Printer::new(function, arch);
    printer.debugging = print.map(|from| Debugging::new(from, name));
    printer.block(&function.body);

    let parameters: Vec<_> = (0..function.arguments).map(|i| format!(".param .u64 a{i}")).collect();
    let (parameters, threads) = (parameters.join(", "), function.warps * WIDTH);
    let mut text = format!("\n.visible .entry {name}({parameters})\n.reqntid {threads}\n{{\n");
    for (class, count) in Class::ALL.into_iter().zip(printer.counts) {
        if count > 0 {
            text += &format!("\t.reg .{} %{}<{count}>;\n", class.bits(), class.prefix());
        }
    }
    if let Some(debugging) = &printer.debugging {
        text = [debug::DECLARATION, &text, &debugging.variables()].concat();
    }
    let align = printer.scratch_alignment;
    if function.scratch > crate::STATIC_SHARED {
        text =
            format!("\n.extern .shared .align 1024 .b8 scratch[]; // {}{text}", function.scratch);
    } else if function.scratch > 0 {
        text += &format!("\t.shared .align {align} .b8 scratch[{}];\n", function.scratch);
    }
    text + arch.kernel_start() + &printer.preamble + &printer.needed_text() + "\tret;\n}\n"
}

/// Values that the entry makes once, at its start, if anything uses them.
#[derive(Clone, Copy)]
enum Fixed {
    Thread,
    Lane,
    Scratch,
    /// Whether this is the first lane of its warp.
    Leader,
}

struct Printer<'a> {
    function: &'a Function,
    arch: Arch,
    preamble: String,
    text: String,
    /// Where each register of the function lives, once it is defined.
    homes: Vec<Option<Operand>>,
    /// Whether an instruction reads each register of the function.
    read: Vec<bool>,
    /// The stretches of `text` that only define a register which may go unread, in order.
    optional: Vec<(Reg, Range<usize>)>,
    halves: FxHashMap<Reg, Half>,
    bfloats: Bfloats,
    /// How many registers of each class are in use.
    counts: [u32; Class::ALL.len()],
    labels: u32,
    scratch_alignment: usize,
    fixed: [Option<Operand>; 4],
    addresses: Addresses,
    /// The accesses since the lanes of the warp last met.
    unordered: Touches,
    /// The accesses in the innermost loop so far.
    in_loop: Touches,
    debugging: Option<Debugging>,
}

impl<'a> Printer<'a> {
    fn new(function: &'a Function, arch: Arch) -> Self {
        Printer {
            function,
            arch,
            preamble: String::new(),
            text: String::new(),
            homes: vec![None; function.reg_count()],
            read: vec![false; function.reg_count()],
            optional: Vec::new(),
            halves: FxHashMap::default(),
            bfloats: Bfloats::default(),
            counts: Default::default(),
            labels: 0,
            scratch_alignment: 64,
            fixed: Default::default(),
            addresses: Addresses::default(),
            unordered: Touches::default(),
            in_loop: Touches::default(),
            debugging: None,
        }
    }

    fn line(&mut self, instruction: fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "\t{instruction};");
    }

    fn new_label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn place_label(&mut self, label: &str) {
        self.text.extend([label, ":\n"]);
    }

    fn kind(&self, reg: Reg) -> Kind {
        self.function.ty(reg).kind
    }

    fn fresh(&mut self, class: Class) -> Operand {
        self.counts[class as usize] += 1;
        Operand::Register(class, self.counts[class as usize] - 1)
    }

    /// Gives `reg` a register of its own.
    fn define(&mut self, reg: Reg) -> Operand {
        let home = self.fresh(self.kind(reg).into());
        *self.homes[reg.index()].insert(home)
    }

    fn operand(&mut self, reg: Reg) -> Operand {
        self.read[reg.index()] = true;
        match self.function.constant(reg) {
            Some(bits) => Operand::Immediate(self.kind(reg), bits),
            None => self.homes[reg.index()].expect("a register is used before it is defined"),
        }
    }

    /// `reg` where the syntax allows no immediate.
    fn register(&mut self, reg: Reg) -> Operand {
        match self.operand(reg) {
            immediate @ Operand::Immediate(..) => self.copy(immediate),
            register => register,
        }
    }

    fn assign(&mut self, to: Operand, from: Operand) {
        if to != from {
            emit!(self, "mov.{} {to}, {}", to.class().bits(), from.untyped());
        }
    }

    fn copy(&mut self, from: Operand) -> Operand {
        let to = self.fresh(from.class());
        self.assign(to, from);
        to
    }

    /// A new register that holds the result of one instruction.
    fn compute(&mut self, class: Class, opcode: impl fmt::Display, from: &[Operand]) -> Operand {
        let result = self.fresh(class);
        emit!(self, "{opcode} {result}, {}", operand::List(from));
        result
    }

    fn fixed(&mut self, which: Fixed) -> Operand {
        if let Some(known) = self.fixed[which as usize] {
            return known;
        }
        let (class, opcode, sources) = match which {
            Fixed::Thread => (Class::Word, "mov.u32", "%tid.x".to_owned()),
            Fixed::Lane if self.function.warps == 1 => return self.fixed(Fixed::Thread),
            Fixed::Lane => (Class::Word, "and.b32", format!("{}, 31", self.fixed(Fixed::Thread))),
            Fixed::Scratch => (Class::Word, "mov.u32", "scratch".to_owned()),
            Fixed::Leader => {
                (Class::Flag, "setp.eq.s32", format!("{}, 0", self.fixed(Fixed::Lane)))
            }
        };
        let register = self.fresh(class);
        self.preamble += &format!("\t{opcode} {register}, {sources};\n");
        *self.fixed[which as usize].insert(register)
    }

    fn block(&mut self, body: &[Stmt]) {
        let outer = self.addresses.mark();
        for run in body.chunk_by(|a, b| matches!((a, b), (Stmt::Multiply(_), Stmt::Multiply(_)))) {
            match &run[0] {
                Stmt::Multiply(_) => self.multiply_all(run),
                Stmt::Fetch(accesses) => self.fetch(&accesses[0], &accesses[1]),
                Stmt::MultiplyInWarp(product) => self.multiply_registers(product),
                Stmt::Arrive => self.arrive(),
                Stmt::Increment(access) => self.increment(access),
                Stmt::WarpBarrier => self.meet(),
                Stmt::Let(reg, expr) => self.bind(*reg, *expr),
                Stmt::Load(parts, access) => self.load(parts, access),
                Stmt::Store(parts, access) => self.store(parts, access),
                Stmt::Ticket(reg, access) => self.ticket(*reg, access),
                Stmt::Loop(repeated) => self.repeat(repeated),
                Stmt::If(branch) => self.branch(branch),
                Stmt::Barrier if self.function.warps == 1 => self.meet(),
                Stmt::Barrier => {
                    emit!(self, "bar.sync 0");
                    self.unordered = Touches::default();
                }
                Stmt::Call(POLL) => self.poll(),
                Stmt::Call(_) => panic!("a GPU kernel cannot call the host"),
            }
        }
        self.addresses.forget_since(outer);
    }

    /// Ends the warp if the word that the last argument points to is not zero. The others of its
    /// block then pass their barriers without it, until they end too.
    fn poll(&mut self) {
        let (address, word) = (self.fresh(Class::Wide), self.fresh(Class::Word));
        emit!(self, "ld.param.u64 {address}, [a{}]", self.function.arguments - 1);
        emit!(self, "ld.volatile.global.b32 {word}, [{address}]");
        let goes_on = self.compute(Class::Flag, "setp.eq.s32", &[word, Operand::word(0)]);
        let skip = self.new_label();
        emit!(self, "@{goes_on} bra.uni {skip}");
        emit!(self, "ret");
        self.place_label(&skip);
    }

    /// Orders the memory accesses of the warp's lanes.
    fn meet(&mut self) {
        emit!(self, "bar.warp.sync -1");
        self.unordered = Touches::default();
    }

    fn repeat(&mut self, repeated: &Loop) {
        let mut currents = Vec::new();
        for carried in &repeated.carried {
            let current = self.define(carried.current);
            let init = self.operand(carried.init);
            self.assign(current, init);
            currents.push(current);
        }
        self.accumulate_in_place(repeated);
        let top = self.new_label();
        self.place_label(&top);
        let outer = std::mem::take(&mut self.in_loop);
        self.block(&repeated.body);
        if self.unordered.conflicts_with(self.in_loop) {
            self.meet();
        }
        self.in_loop |= outer;

        // All carried values change at once, so one that is still to be read is set aside first.
        let spare = |source: Operand, target: Option<Operand>, printer: &mut Self| {
            let overwritten = Some(source) != target && currents.contains(&source);
            if overwritten { printer.copy(source) } else { source }
        };
        let again = spare(self.register(repeated.repeat), None, self);
        let nexts: Vec<_> = (repeated.carried.iter().zip(&currents))
            .map(|(carried, &current)| spare(self.operand(carried.next), Some(current), self))
            .collect();
        for (&current, next) in currents.iter().zip(nexts) {
            self.assign(current, next);
        }
        emit!(self, "@{again} bra.uni {top}");
    }

    fn branch(&mut self, branch: &If) {
        let results: Vec<_> = branch.results.iter().map(|&reg| self.define(reg)).collect();
        let (condition, skip) = (self.register(branch.condition), self.new_label());
        let before = self.unordered;
        // An arm that only yields needs no code of its own: the other overwrites its values.
        let one_armed = branch.otherwise.body.is_empty();
        if one_armed {
            self.arm(&branch.otherwise, &results);
        }
        emit!(self, "@!{condition} bra.uni {skip}");
        self.arm(&branch.then, &results);
        let after_then = std::mem::replace(&mut self.unordered, before);
        if one_armed {
            self.place_label(&skip);
        } else {
            let end = self.new_label();
            emit!(self, "bra.uni {end}");
            self.place_label(&skip);
            self.arm(&branch.otherwise, &results);
            self.place_label(&end);
        }
        self.unordered |= after_then;
    }

    fn arm(&mut self, arm: &Arm, results: &[Operand]) {
        self.block(&arm.body);
        for (&result, &given) in results.iter().zip(&arm.yields) {
            let given = self.operand(given);
            self.assign(result, given);
        }
    }
}
