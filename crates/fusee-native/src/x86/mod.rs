//! The x86-64 back end: selection, folding of loads, interleaving, allocation and encoding.

#[cfg(test)]
mod decode;
mod emit;
mod encode;
mod fold;
mod select;
mod table;

use fusee_kernel::lane::Function;

use crate::Isa;
use crate::allocate::{Files, allocate};
use crate::code::{Condition, Operation, Register, RegisterSet};
use crate::interleave::interleave;
use select::X86;
use table::{Extent, Form, Row};

/// Machine code for `function`.
pub fn assemble(function: &Function, isa: Isa) -> Vec<u8> {
    let (mut code, memory) = crate::select::select(function, |_| X86 { evex: isa == Isa::Avx512 });
    let mut uses = code.sweep();
    fold::fold_loads(&mut code, &uses, isa);
    interleave(&mut code, &mut uses);
    let allocation = allocate(&mut code, files(isa));
    emit::emit(&code, &allocation, memory)
}

// The places of an instruction's inputs. Each `Form` says what it does with the first three.
const FIRST: usize = 0;
const SECOND: usize = 1;
const THIRD: usize = 2;
const BASE: usize = 3;
const INDEX: usize = 4;
const MASK: usize = 5;

// General registers are numbered from 0, masks from 16 and vectors from 32, so that the low bits
// of a number are its encoding.
const RAX: Register = 0;
const RDX: Register = 2;
const RSP: Register = 4;
const RSI: Register = 6;
const RDI: Register = 7;
const R11: Register = 11;
const FIRST_MASK: Register = 16;
const FIRST_VECTOR: Register = 32;

/// `rbx`, `rbp` and `r12` to `r15`.
const CALLEE_SAVED: RegisterSet = 0xF028;

const BELOW: Condition = Condition(0x2);
const NOT_BELOW: Condition = Condition(0x3);
const EQUAL: Condition = Condition(0x4);
const NOT_EQUAL: Condition = Condition(0x5);
const ABOVE: Condition = Condition(0x7);
const LESS: Condition = Condition(0xC);
const GREATER: Condition = Condition(0xF);

fn files(isa: Isa) -> Files {
    let general = 0xFFFF & !(1 << RSP);
    if isa == Isa::Avx2 {
        return Files { sets: [general, 0xFFFF << FIRST_VECTOR, 0], bytes: [8, 32, 8] };
    }
    // `k0` cannot mask an instruction.
    Files { sets: [general, 0xFFFF_FFFF << FIRST_VECTOR, 0xFE << FIRST_MASK], bytes: [8, 64, 8] }
}

/// The size of an instruction's operands, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Length {
    Dword = 4,
    Qword = 8,
    Xmm = 16,
    Ymm = 32,
    Zmm = 64,
}

impl Length {
    /// The shortest length that holds `bytes`.
    fn holding(bytes: usize) -> Length {
        match bytes {
            0..=4 => Length::Dword,
            5..=8 => Length::Qword,
            9..=16 => Length::Xmm,
            17..=32 => Length::Ymm,
            _ => Length::Zmm,
        }
    }

    /// The bytes of memory that `row` touches at this length.
    fn extent(self, row: &Row) -> u8 {
        match row.extent {
            Extent::Full | Extent::Whole => self as u8,
            Extent::Half => self as u8 / 2,
            Extent::Quarter => self as u8 / 4,
            Extent::Bytes(bytes) => bytes,
            Extent::Never => 0,
        }
    }
}

/// The memory operand at an instruction's `BASE` and `INDEX`. With no base, it is in the frame.
#[derive(Clone, Copy)]
struct Memory {
    displacement: i32,
    /// The input that it stands for.
    slot: u8,
    scale: u8,
    /// Whether one element is read for all lanes.
    broadcast: bool,
    read_only: bool,
}

/// An instruction, apart from its registers.
#[derive(Clone, Copy)]
struct Op {
    row: &'static Row,
    length: Length,
    immediate: i32,
    memory: Option<Memory>,
}

impl Operation for Op {
    fn clobbers(&self) -> RegisterSet {
        match self.row.form {
            Form::Accumulator(_) => 1 << RAX | 1 << RDX,
            Form::Call => !CALLEE_SAVED,
            _ => 0,
        }
    }

    fn reads_mutable_memory(&self) -> bool {
        self.memory.is_some_and(|memory| !memory.read_only)
    }
}
