//! Writes an allocated function: its frame, instructions, jumps and constant pool.
//!
//! From the stack pointer up, which is aligned to 64 bytes, the frame holds the slots, the
//! function's own memory, and the stack pointer to go back to.

use super::encode::{Encoder, Fields, Operand};
use super::table::*;
use super::{
    ABOVE, BASE, CALLEE_SAVED, FIRST, FIRST_MASK, FIRST_VECTOR, INDEX, Length, MASK, NOT_EQUAL, Op,
    R11, RAX, RDI, RDX, RSI, RSP, SECOND, THIRD,
};
use crate::allocate::{Allocation, NO_REGISTER, Place};
use crate::code::{Code, Condition, INPUTS, Inst, Node, Register, Value, members};
use crate::write::{Pool, Writer};

const PAGE: i32 = 4096;
const VZEROUPPER: [u8; 3] = [0xC5, 0xF8, 0x77];

struct Emitter<'a> {
    code: &'a Code<Op>,
    allocation: &'a Allocation,
    out: Encoder,
    pool: Pool,
    /// The offset of each label that has been passed. The last two are the probe's and the exit's.
    labels: Vec<Option<usize>>,
    /// The displacements of forward jumps, with their labels.
    jumps: Vec<(usize, u32)>,
}

/// The machine code of a function that has `memory` bytes of its own in the frame.
pub(super) fn emit(code: &Code<Op>, allocation: &Allocation, memory: u32) -> Vec<u8> {
    let mut emitter = Emitter {
        code,
        allocation,
        out: Encoder::default(),
        pool: Pool::new(code),
        labels: vec![None; allocation.labels as usize + 2],
        jumps: Vec::new(),
    };
    emitter.out.bytes.reserve(8 * allocation.steps.len() + 64 * code.constants.len() + 128);
    emitter.function((allocation.frame + memory.next_multiple_of(64)) as i32);
    emitter.finish()
}

/// The number of a register within its file.
fn number(register: Register) -> u8 {
    if register < FIRST_VECTOR { register & 15 } else { register & 31 }
}

impl Emitter<'_> {
    fn function(&mut self, frame: i32) {
        let saved: Vec<Register> = members(self.allocation.used & CALLEE_SAVED).collect();
        saved.iter().for_each(|&register| self.push_or_pop(0x50, register));
        // With no frame, a call finds the stack aligned only after an odd number of pushes.
        let calls = |node: &Node<Op>| matches!(node, Node::Inst(i) if i.op.row.form == Form::Call);
        let framed =
            frame > 0 || saved.len().is_multiple_of(2) && self.code.nodes.iter().any(calls);
        if framed {
            self.enter(frame);
        }
        self.body(self.code, self.allocation);
        self.label(self.allocation.labels + 1, false);
        if framed {
            self.put(&MOV, Length::Qword, RSP, Operand::at(RSP, frame));
        }
        saved.iter().rev().for_each(|&register| self.push_or_pop(0x58, register));
        self.out.bytes.extend(VZEROUPPER);
        self.out.bytes.push(0xC3);
    }

    /// Makes the frame, touching each of its pages in turn so that none leaps the stack's guard.
    fn enter(&mut self, frame: i32) {
        self.put(&MOV, Length::Qword, RAX, Operand::Register(RSP));
        self.put(&LEA, Length::Qword, R11, Operand::at(RSP, -frame - 8));
        self.put_immediate(&AND_IMM, Length::Qword, Operand::Register(R11), -64);
        if frame + 128 > PAGE {
            self.label(self.allocation.labels, false);
            self.put(&LEA, Length::Qword, RSP, Operand::at(RSP, -PAGE));
            self.put_immediate(&CMP_IMM, Length::Dword, Operand::at(RSP, 0), 0);
            self.put(&CMP, Length::Qword, RSP, Operand::Register(R11));
            self.jump(Some(ABOVE), self.allocation.labels);
        }
        self.put(&MOV, Length::Qword, RSP, Operand::Register(R11));
        self.put(&MOV_OUT, Length::Qword, RAX, Operand::at(RSP, frame));
    }

    fn finish(mut self) -> Vec<u8> {
        for &(place, label) in &self.jumps {
            self.out.link(place, self.labels[label as usize].expect("every label is placed"));
        }
        if !self.pool.bytes.is_empty() {
            let start = self.out.bytes.len().next_multiple_of(64);
            for place in std::mem::take(&mut self.out.pool_references) {
                self.out.link(place, start);
            }
            self.out.bytes.resize(start, 0xCC);
            self.out.bytes.extend(self.pool.bytes);
        }
        self.out.bytes
    }

    /// A widening product or a quotient, which work in `rdx:rax`.
    fn accumulate(&mut self, fields: Fields, first: Register, result: Register) {
        let (row, length) = (fields.row, fields.length);
        self.put(&MOV, length, RAX, Operand::Register(first));
        if std::ptr::eq(row, &IDIV) {
            // `cdq` or `cqo`.
            self.out.bytes.extend(if length == Length::Qword {
                &[0x48, 0x99][..]
            } else {
                &[0x99]
            });
        } else if std::ptr::eq(row, &DIV) {
            self.put(&XOR, Length::Dword, RDX, Operand::Register(RDX));
        }
        self.out.instruction(&fields);
        let answer = if std::ptr::eq(row, &MUL) { RDX } else { RAX };
        if result != answer {
            self.put(&MOV, length, result, Operand::Register(answer));
        }
    }

    fn call(&mut self, host: Operand, number: i32) {
        self.put(&MOV, Length::Qword, RDI, host);
        self.put_immediate(&MOV_IMM, Length::Dword, Operand::Register(RSI), number);
        self.out.bytes.extend(VZEROUPPER);
        self.put(&CALL, Length::Qword, 2, Operand::at(RDI, 0));
        self.put_immediate(&CMP_IMM, Length::Dword, Operand::Register(RAX), 0);
        self.jump(Some(NOT_EQUAL), self.allocation.labels + 1);
    }

    /// Puts a constant in `register` without reading memory, if it is one that allows that.
    fn make_constant(&mut self, register: Register, value: Value) -> bool {
        let Some(words) = self.code.words(value) else { return false };
        let itself = Operand::Register(number(register));
        match register {
            ..FIRST_MASK if words[1] == 0 => {
                self.put_immediate(&MOV_IMM, Length::Dword, itself, words[0] as i32);
            }
            ..FIRST_MASK if words[1] as i32 == words[0] as i32 >> 31 => {
                self.put_immediate(&MOV_IMM, Length::Qword, itself, words[0] as i32);
            }
            FIRST_VECTOR.. if *words == [0; 16] => {
                let fields = Fields::new(&VXORPS_ZERO, Length::Xmm, number(register), itself);
                self.out.instruction(&Fields { vvvv: Some(fields.reg), ..fields });
            }
            _ => return false,
        }
        true
    }

    /// The stack slot or the constant of `value`.
    fn home(&mut self, value: Value) -> Operand {
        match self.pool.offset(self.code, value) {
            Some(offset) => Operand::Pool(offset),
            None => Operand::at(RSP, self.allocation.slots[value.index()] as i32),
        }
    }

    fn push_or_pop(&mut self, opcode: u8, register: Register) {
        self.out.bytes.extend((register >= 8).then_some(0x41));
        self.out.bytes.push(opcode | register & 7);
    }

    fn put(&mut self, row: &'static Row, length: Length, reg: u8, rm: Operand) {
        self.out.instruction(&Fields::new(row, length, reg, rm));
    }

    fn put_immediate(&mut self, row: &'static Row, length: Length, rm: Operand, immediate: i32) {
        let Form::Digit(digit) = row.form else { unreachable!("the row has no register field") };
        self.out.instruction(&Fields { immediate, ..Fields::new(row, length, digit, rm) });
    }
}

impl Writer<Op> for Emitter<'_> {
    fn instruction(&mut self, inst: &Inst<Op>, result: Register, inputs: &[Register; INPUTS]) {
        let Op { row, length, immediate, memory } = inst.op;
        let register = |slot: usize| (inputs[slot] != NO_REGISTER).then(|| number(inputs[slot]));
        let in_memory = |slot: usize| match memory {
            Some(memory) => usize::from(memory.slot) == slot,
            None => inputs[slot] == NO_REGISTER && inst.inputs[slot].exists(),
        };
        let mut fields =
            Fields::new(row, length, number(result), Operand::Register(number(result)));
        fields.immediate = immediate;
        fields.broadcast = memory.is_some_and(|memory| memory.broadcast);
        if row.has(CONDITIONAL) {
            fields.opcode += immediate as u8;
        }

        // The inputs that go in `vvvv` and in `r/m`.
        let (mut first, mut second) = (FIRST, SECOND);
        let legacy = row.scheme == Scheme::Legacy;
        if row.form == Form::Fused {
            let order;
            (order, first, second) = match [THIRD, FIRST].map(|slot| inputs[slot] == result) {
                [true, _] if in_memory(FIRST) => (0x20, SECOND, FIRST),
                [true, _] => (0x20, FIRST, SECOND),
                [_, true] if in_memory(THIRD) => (0x10, SECOND, THIRD),
                [_, true] => (0x00, THIRD, SECOND),
                _ if in_memory(THIRD) => (0x10, FIRST, THIRD),
                _ => (0x00, THIRD, FIRST),
            };
            fields.opcode += order + immediate as u8;
        } else if row.has(COMMUTES) && (in_memory(FIRST) || legacy && inputs[FIRST] != result) {
            (first, second) = (SECOND, FIRST);
        }
        match (register(second), memory) {
            (Some(register), _) => fields.rm = Operand::Register(register),
            (None, Some(memory)) => {
                let frame = if inst.inputs[BASE].exists() { 0 } else { self.allocation.frame };
                fields.rm = Operand::Memory {
                    base: register(BASE).unwrap_or(RSP),
                    index: register(INDEX),
                    scale: memory.scale,
                    displacement: memory.displacement + frame as i32,
                };
            }
            (None, None) if in_memory(second) => fields.rm = self.home(inst.inputs[second]),
            (None, None) => {}
        }
        match (register(first), row.form) {
            (_, Form::Idiom) => fields.vvvv = Some(fields.reg),
            (_, Form::Out) => fields.reg = number(inputs[THIRD]),
            (_, Form::Digit(digit)) => {
                fields.vvvv = (!legacy).then_some(fields.reg);
                fields.reg = digit;
            }
            (Some(first), Form::Accumulator(digit)) => {
                return self.accumulate(Fields { reg: digit, ..fields }, first, result);
            }
            (_, Form::Call) => return self.call(fields.rm, immediate),
            (Some(first), _) if row.output == Output::Flags => fields.reg = first,
            (first, _) if !legacy => fields.vvvv = first,
            _ => {}
        }
        match register(MASK) {
            Some(mask) if inputs[MASK] < FIRST_VECTOR => fields.mask = mask,
            Some(mask) if row.form == Form::Blend => fields.immediate = i32::from(mask) << 4,
            Some(mask) => fields.vvvv = Some(mask),
            None => {}
        }
        self.out.instruction(&fields);
    }

    fn copy(&mut self, to: Place, from: Place, bytes: u8) {
        let (register, other, direction) = match (to, from) {
            (Place::Register(to), Place::Register(_)) => (to, from, 0),
            (Place::Register(to), _) => (to, from, 1),
            (_, Place::Register(from)) => (from, to, 2),
            _ => unreachable!("a move has a register"),
        };
        let (rows, length) = match register {
            ..FIRST_MASK => ([&MOV, &MOV, &MOV_OUT], Length::Qword),
            FIRST_MASK..FIRST_VECTOR => ([&KMOVQ, &KMOVQ, &KMOVQ_OUT], Length::Qword),
            _ => ([&VMOVAPS, &VMOVUPS, &VMOVUPS_OUT], Length::holding(bytes.into())),
        };
        let operand = match other {
            Place::Register(other) => Operand::Register(number(other)),
            Place::Home(value) if self.make_constant(register, value) => return,
            Place::Home(value) => self.home(value),
        };
        self.put(rows[direction], length, number(register), operand);
    }

    fn label(&mut self, label: u32, hot: bool) {
        if hot {
            self.out.align(32);
        }
        self.labels[label as usize] = Some(self.out.bytes.len());
    }

    fn jump(&mut self, condition: Option<Condition>, label: u32) {
        let bytes = &mut self.out.bytes;
        let target = self.labels[label as usize];
        if let Some(Ok(near)) = target.map(|to| i8::try_from(to as i64 - bytes.len() as i64 - 2)) {
            return bytes.extend([condition.map_or(0xEB, |test| 0x70 | test.0), near as u8]);
        }
        match condition {
            Some(test) => bytes.extend([0x0F, 0x80 | test.0]),
            None => bytes.push(0xE9),
        }
        self.jumps.push((bytes.len(), label));
        bytes.extend([0; 4]);
    }
}
