//! Writes an allocated function: its frame, instructions, jumps and constant pool.
//!
//! From the stack pointer up, which is aligned to 64 bytes, the frame holds the slots, the
//! function's own memory, the saved registers, and the record that the frame pointer points to.

use super::encode::{self, Operands, encode};
use super::table::*;
use super::{
    A, ABOVE, CALLEE_SAVED, FIRST_VECTOR, FRAME_POINTER, HALF_SAVED, LINK, M, MEMORY, N, NOT_EQUAL,
    Op, SP, SPARE, ZERO, number,
};
use crate::allocate::{Allocation, NO_REGISTER, Place};
use crate::code::{Code, Condition, INPUTS, Inst, Register, Value, members};
use crate::write::{Pool, Writer};

/// The smallest page, and so the smallest guard of a stack.
const PAGE: i64 = 4096;
/// How far a conditional jump and a load from the pool reach. Tests pass it with small functions.
const REACH: usize = if cfg!(test) { 1 << 14 } else { 1 << 20 };

/// What an instruction holds its distance to.
#[derive(Clone, Copy)]
enum Target {
    Label(u32),
    Pool(u32),
}

struct Emitter<'a> {
    code: &'a Code<Op>,
    allocation: &'a Allocation,
    /// Whether the function is longer than [`REACH`].
    long: bool,
    words: Vec<u32>,
    pool: Pool,
    /// The word of each label. The last two are the probe's and the exit's.
    labels: Vec<usize>,
    /// The words that are written last, each with its row and its field `D`.
    links: Vec<(usize, &'static Row, Option<u8>, Target)>,
}

/// The machine code of a function that has `memory` bytes of its own in the frame.
pub(super) fn emit(code: &Code<Op>, allocation: &Allocation, memory: u32) -> Vec<u8> {
    let write = |long| {
        let mut emitter = Emitter {
            code,
            allocation,
            long,
            words: Vec::with_capacity(allocation.steps.len() * 5 / 4 + 32),
            pool: Pool::new(code),
            labels: vec![0; allocation.labels as usize + 2],
            links: Vec::new(),
        };
        emitter.function(memory);
        emitter
    };
    let short = write(false);
    if short.pool_start() + short.pool.bytes.len() < REACH { short } else { write(true) }.finish()
}

impl Emitter<'_> {
    fn function(&mut self, memory: u32) {
        // Registers are saved in pairs, which keeps the stack aligned.
        let firsts = members(CALLEE_SAVED | HALF_SAVED).step_by(2);
        let saved: Vec<Register> =
            firsts.filter(|&first| self.allocation.used >> first & 3 != 0).collect();
        self.push_or_pop([&STP, &STP_D], FRAME_POINTER);
        self.add(FRAME_POINTER, SP, 0);
        saved.iter().for_each(|&first| self.push_or_pop([&STP, &STP_D], first));
        let frame = i64::from(self.allocation.frame) + i64::from(memory);
        if frame > 0 {
            self.enter(frame);
        }
        if memory > 0 {
            self.add(MEMORY, SP, self.allocation.frame.into());
        }
        self.body(self.code, self.allocation);
        self.label(self.allocation.labels + 1, false);
        if frame > 0 {
            self.add(SP, FRAME_POINTER, -16 * saved.len() as i64);
        }
        for &first in saved.iter().rev().chain(&[FRAME_POINTER]) {
            self.push_or_pop([&LDP, &LDP_D], first);
        }
        self.put(Op::new(&RET, false, 0), [Some(LINK), None, None, None]);
    }

    /// Makes the frame, touching each of its pages in turn so that none leaps the stack's guard.
    fn enter(&mut self, frame: i64) {
        let [bottom, probe] = SPARE;
        self.add(bottom, SP, -frame);
        if frame + 128 > PAGE {
            self.label(self.allocation.labels, false);
            self.add(SP, SP, -PAGE);
            self.access(Op::new(&LDR_X, false, 0), probe, SP);
            self.add(probe, SP, 0);
            self.put(Op::new(&SUBS, true, 0), [Some(probe), Some(bottom), None, None]);
            self.jump(Some(ABOVE), self.allocation.labels);
        }
        self.unary(Op::new(&AND_IMM, true, -64), SP, bottom);
    }

    fn pool_start(&self) -> usize {
        (4 * self.words.len()).next_multiple_of(16)
    }

    fn finish(mut self) -> Vec<u8> {
        let pool = self.pool_start();
        for &(word, row, d, target) in &self.links {
            let place = match target {
                Target::Label(label) => 4 * self.labels[label as usize],
                Target::Pool(offset) => pool + offset as usize,
            };
            let op = Op::new(row, false, place as i64 - 4 * word as i64);
            self.words[word] = encode(op, [None, None, None, d]);
        }
        let mut bytes = Vec::with_capacity(pool + self.pool.bytes.len());
        self.words.iter().for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes.resize(pool, 0);
        bytes.extend(self.pool.bytes);
        bytes
    }

    fn call(&mut self, host: u8, number: i64) {
        self.add(0, host, 0);
        self.set(1, number);
        self.access(Op::new(&LDR_X, false, 0), SPARE[0], 0);
        self.put(Op::new(&BLR, false, 0), [Some(SPARE[0]), None, None, None]);
        self.put(Op::new(&SUBS_IMM, false, 0), [Some(0), None, None, None]);
        self.jump(Some(NOT_EQUAL), self.allocation.labels + 1);
    }

    /// Loads or stores `data`, at any offset from `base`.
    fn access(&mut self, op: Op, data: u8, mut base: u8) {
        let mut index = None;
        match op.row.field {
            Field::Offset(size) if encode::offset(op.immediate, size).is_none() => {
                self.set(*index.insert(SPARE[0]), op.immediate);
            }
            Field::Element(_) if op.immediate != 0 => {
                self.add(SPARE[0], base, op.immediate);
                base = SPARE[0];
            }
            _ => {}
        }
        self.put(op, [Some(base), index, None, Some(data)]);
    }

    /// Adds any constant. `to` may be the stack pointer only if the constant fits an instruction.
    fn add(&mut self, to: u8, mut from: u8, constant: i64) {
        let (row, size) = (if constant < 0 { &SUB_IMM } else { &ADD_IMM }, constant.wrapping_abs());
        if encode::sum(size).is_some() {
            return self.unary(Op::new(row, true, size), to, from);
        }
        // To an addition of registers, the stack pointer's number means zero.
        if from == SP {
            self.add(to, SP, 0);
            from = to;
        }
        self.set(SPARE[1], constant);
        self.put(Op::new(&ADD, true, 0), [Some(from), Some(SPARE[1]), None, Some(to)]);
    }

    /// Makes a constant sixteen bits at a time, starting from zeros or from ones.
    fn set(&mut self, to: u8, constant: i64) {
        let quarter = |bits: i64, lane: u8| bits >> (16 * lane) & 0xFFFF;
        let lanes = |bits: i64| (0..4).filter(move |&lane| quarter(bits, lane) != 0);
        let inverted = lanes(!constant).count() < lanes(constant).count();
        let (row, bits) = if inverted { (&MOVN, !constant) } else { (&MOVZ, constant) };
        let mut lanes = lanes(bits);
        let first = (row, bits, lanes.next().unwrap_or(0));
        for (row, bits, lane) in [first].into_iter().chain(lanes.map(|at| (&MOVK, constant, at))) {
            let op = Op { lane, ..Op::new(row, true, quarter(bits, lane)) };
            self.put(op, [None, None, None, Some(to)]);
        }
    }

    /// Loads `value` from its slot, or makes it if it is a constant.
    fn fetch(&mut self, register: Register, value: Value) {
        let (to, is_vector) = (number(register), register >= FIRST_VECTOR);
        let Some(words) = self.code.words(value) else {
            let slot = self.allocation.slots[value.index()].into();
            return self.access(
                Op::new(if is_vector { &LDR_Q } else { &LDR_X }, false, slot),
                to,
                SP,
            );
        };
        let halves = [0, 2].map(|word| i64::from(words[word + 1]) << 32 | i64::from(words[word]));
        if !is_vector {
            self.set(to, halves[0]);
        } else if halves == [0; 2] {
            self.put(Op::new(&MOVI_ZERO, false, 0), [None, None, None, Some(to)]);
        } else if self.long {
            self.set(SPARE[0], halves[0]);
            self.unary(Op::new(&DUP_IN, true, 0), to, SPARE[0]);
            if halves[1] != halves[0] {
                self.set(SPARE[0], halves[1]);
                self.unary(Op { lane: 1, ..Op::new(&INS_IN, true, 0) }, to, SPARE[0]);
            }
        } else {
            let offset = self.pool.offset(self.code, value).expect("it is a constant");
            self.link(&LDR_POOL, Some(to), Target::Pool(offset));
        }
    }

    /// Moves `first` and the register after it, with the row for general ones or for vectors.
    fn push_or_pop(&mut self, rows: [&'static Row; 2], first: Register) {
        let row = rows[usize::from(first >= FIRST_VECTOR)];
        self.put(
            Op::new(row, false, 0),
            [None, None, Some(number(first + 1)), Some(number(first))],
        );
    }

    fn link(&mut self, row: &'static Row, d: Option<u8>, target: Target) {
        self.links.push((self.words.len(), row, d, target));
        self.words.push(0);
    }

    fn unary(&mut self, op: Op, to: u8, from: u8) {
        self.put(op, [Some(from), None, None, Some(to)]);
    }

    fn put(&mut self, op: Op, operands: Operands) {
        self.words.push(encode(op, operands));
    }
}

impl Writer<Op> for Emitter<'_> {
    fn instruction(&mut self, inst: &Inst<Op>, result: Register, inputs: &[Register; INPUTS]) {
        let present = |register: Register| (register != NO_REGISTER).then(|| number(register));
        let [n, m, a, d] = std::array::from_fn(|slot| present(inputs[slot]));
        let (op, d) = (inst.op, present(result).or(d));
        match (op.row.form, op.row.field, n, d) {
            (Form::Call, _, Some(host), _) => self.call(host, op.immediate),
            (_, Field::Offset(_) | Field::Element(_), Some(base), Some(data)) => {
                self.access(op, data, base);
            }
            // The mask is at `A`, and chooses `N` over `M`.
            (Form::Select, ..) => {
                let (row, n, m) = match [A, M, N].map(|slot| inputs[slot] == result) {
                    [true, ..] => (&BSL, n, m),
                    [_, true, _] => (&BIT, n, a),
                    _ => (&BIF, m, a),
                };
                self.put(Op { row, ..op }, [n, m, None, d]);
            }
            _ => self.put(op, [n, m, a, d]),
        }
    }

    fn copy(&mut self, to: Place, from: Place, _: u8) {
        match (to, from) {
            (Place::Register(to), Place::Register(from)) => {
                let (from, is_vector) = (Some(number(from)), to >= FIRST_VECTOR);
                let (row, other) = if is_vector { (&ORR_V, from) } else { (&ORR, Some(ZERO)) };
                self.put(Op::new(row, true, 0), [other, from, None, Some(number(to))]);
            }
            (Place::Register(to), Place::Home(value)) => self.fetch(to, value),
            (Place::Home(value), Place::Register(from)) => {
                let row = if from >= FIRST_VECTOR { &STR_Q } else { &STR_X };
                let slot = self.allocation.slots[value.index()].into();
                self.access(Op::new(row, false, slot), number(from), SP);
            }
            _ => unreachable!("a move has a register"),
        }
    }

    fn label(&mut self, label: u32, _: bool) {
        self.labels[label as usize] = self.words.len();
    }

    fn jump(&mut self, condition: Option<Condition>, label: u32) {
        match condition {
            Some(test) if !self.long => return self.link(&BCC, Some(test.0), Target::Label(label)),
            Some(test) => {
                self.put(Op::new(&BCC, false, 8), [None, None, None, Some(test.inverse().0)]);
            }
            None => {}
        }
        self.link(&B, None, Target::Label(label));
    }
}
