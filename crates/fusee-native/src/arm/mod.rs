//! The AArch64 back end: selection, interleaving, allocation and encoding. It needs only Armv8.0.

#[cfg(test)]
mod decode;
mod emit;
mod encode;
mod select;
mod table;

use fusee_kernel::lane::Function;

use crate::allocate::{Files, allocate};
use crate::code::{Condition, Operation, Register, RegisterSet};
use crate::interleave::interleave;
use table::{Field, Form, Row};

/// Machine code for `function`.
pub fn assemble(function: &Function) -> Vec<u8> {
    let (mut code, memory) = crate::select::select(function, select::Neon::new);
    let mut uses = code.sweep();
    interleave(&mut code, &mut uses);
    let allocation = allocate(&mut code, FILES);
    emit::emit(&code, &allocation, memory)
}

// The places of an instruction's inputs, named after the fields that hold them. The input at `D`
// is stored, or else overwritten by the result.
const N: usize = 0;
const M: usize = 1;
const A: usize = 2;
const D: usize = 3;

// General registers are numbered from 0, and vectors from 32.
/// Holds the address of the function's part of the frame, when its body starts.
const MEMORY: Register = 3;
/// These two serve within one step, and are never allocated.
const SPARE: [Register; 2] = [16, 17];
const FRAME_POINTER: Register = 29;
const LINK: Register = 30;
/// Which of the two it is depends on the instruction.
const SP: Register = 31;
const ZERO: Register = 31;
const FIRST_VECTOR: Register = 32;

/// `x19` to `x28`.
const CALLEE_SAVED: RegisterSet = 0x3FF << 19;
/// `v8` to `v15`, of which a callee saves only the low halves.
const HALF_SAVED: RegisterSet = 0xFF << 56;

/// `x18` belongs to the platform.
const FILES: Files =
    Files { sets: [0xFFFF | CALLEE_SAVED, 0xFFFF_FFFF << FIRST_VECTOR, 0], bytes: [8, 16, 8] };

/// The number that encodes a register. Vectors start at `v16`, so that those which must be saved
/// are the last to be allocated.
fn number(register: Register) -> u8 {
    if register < FIRST_VECTOR { register } else { (register + 16) % 32 }
}

const EQUAL: Condition = Condition(0x0);
const NOT_EQUAL: Condition = Condition(0x1);
const BELOW: Condition = Condition(0x3);
const NEGATIVE: Condition = Condition(0x4);
const ABOVE: Condition = Condition(0x8);
const NOT_ABOVE: Condition = Condition(0x9);
const LESS: Condition = Condition(0xB);
const GREATER: Condition = Condition(0xC);

/// An instruction, apart from its registers.
#[derive(Clone, Copy, Debug)]
struct Op {
    row: &'static Row,
    /// Whether its registers, or their elements, have 64 bits.
    wide: bool,
    /// The element that it concerns.
    lane: u8,
    /// For an access, the offset from its base, which may be of any size.
    immediate: i64,
    read_only: bool,
}

impl Op {
    fn new(row: &'static Row, wide: bool, immediate: i64) -> Op {
        Op { row, wide, lane: 0, immediate, read_only: false }
    }
}

impl Operation for Op {
    fn clobbers(&self) -> RegisterSet {
        if self.row.form == Form::Call { !CALLEE_SAVED } else { 0 }
    }

    fn reads_mutable_memory(&self) -> bool {
        let accesses = matches!(self.row.field, Field::Offset(_) | Field::Element(_));
        accesses && self.row.form != Form::Effect && !self.read_only
    }
}
