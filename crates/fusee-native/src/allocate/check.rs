//! In debug builds, every allocation is checked symbolically, even if this processor cannot run it.
//!
//! The code and its allocation are walked along the same pseudo-random paths. Each run of an
//! instruction gives a new symbol, and both walks must feed the same symbols to every instruction.

use rustc_hash::FxHashMap;

use super::{Allocation, NO_REGISTER, Place, Step};
use crate::code::{Code, Condition, Node, Operation, Register, Value, members};

/// Symbols below the number of values are those that constants and parameters start with.
type Symbol = usize;

const JUNK: Symbol = usize::MAX;
const PATHS: u64 = 3;
/// A walk ends after this many times the code's length, since each level of loops doubles it.
const LONGEST_WALK: usize = 32;

/// The position of each instruction that ran, with the symbols that it read.
type Trace = Vec<(usize, Vec<Symbol>)>;

/// Tosses the coin of `path` for the next test of the flags.
fn holds(path: &mut u64, condition: Condition) -> bool {
    *path = path.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
    (*path >> 63) as u8 != condition.0 & 1
}

/// Panics if `allocation` gives an instruction of `code` a wrong input.
pub(super) fn check<Op: Operation>(code: &Code<Op>, allocation: &Allocation) {
    let straight = code.loops.is_empty() && code.branches.is_empty();
    for path in 1..=if straight { 1 } else { PATHS } {
        let registers = [JUNK; 64];
        let mut machine = Machine { code, allocation, registers, stack: FxHashMap::default() };
        let (meant, found) = (walk(code, path), machine.walk(path));
        assert_eq!(meant.len(), found.len(), "the walks took different paths");
        meant.iter().zip(&found).for_each(|(meant, found)| assert_eq!(meant, found));
    }
}

fn walk<Op>(code: &Code<Op>, mut path: u64) -> Trace {
    let mut symbols: Vec<Symbol> = (0..code.values.len()).collect();
    let (mut trace, mut position) = (Trace::new(), 0);
    while let Some(node) = code.nodes.get(position)
        && trace.len() < LONGEST_WALK * code.nodes.len()
    {
        let mut read = Vec::new();
        code.reads(position, |value| read.push(symbols[value.index()]));
        let defined: Vec<Value> = match *node {
            Node::Inst(ref inst) => {
                trace.push((position, std::mem::take(&mut read)));
                read.extend(inst.result.exists().then_some(symbols.len() + trace.len()));
                vec![inst.result]
            }
            Node::Repeat(id) if !holds(&mut path, code.loops[id].condition) => {
                code.loops[id].carried.iter().map(|carried| carried.result).collect()
            }
            Node::Loop(id) | Node::Repeat(id) => {
                position = code.loops[id].start as usize;
                code.loops[id].carried.iter().map(|carried| carried.current).collect()
            }
            Node::Branch(id) if holds(&mut path, code.branches[id].condition) => {
                position = code.branches[id].middle as usize;
                Vec::new()
            }
            Node::SecondArm(id) | Node::Join(id) => {
                position = code.branches[id].end as usize;
                code.branches[id].merges.iter().map(|merge| merge.result).collect()
            }
            Node::Branch(_) | Node::Removed => Vec::new(),
        };
        defined.iter().zip(read).for_each(|(value, symbol)| symbols[value.index()] = symbol);
        position += 1;
    }
    trace
}

struct Machine<'a, Op> {
    code: &'a Code<Op>,
    allocation: &'a Allocation,
    registers: [Symbol; 64],
    /// The symbol in each eight bytes of the frame.
    stack: FxHashMap<u32, Symbol>,
}

impl<Op: Operation> Machine<'_, Op> {
    fn walk(&mut self, mut path: u64) -> Trace {
        let (code, steps) = (self.code, &self.allocation.steps);
        let mut labels = vec![0; self.allocation.labels as usize];
        for (index, step) in steps.iter().enumerate() {
            if let Step::Label { label, .. } = *step {
                labels[label as usize] = index;
            }
        }
        for &(value, register) in &code.parameters {
            self.registers[usize::from(register)] = value.index();
        }
        let (mut trace, mut index) = (Trace::new(), 0);
        while let Some(&step) = steps.get(index)
            && trace.len() < LONGEST_WALK * code.nodes.len()
        {
            match step {
                Step::Inst { position, result, inputs } => {
                    let Node::Inst(inst) = &code.nodes[position as usize] else {
                        panic!("{step:?}")
                    };
                    let slots = || (0..inputs.len()).filter(|&slot| inst.inputs[slot].exists());
                    let in_memory = slots().filter(|&slot| inputs[slot] == NO_REGISTER);
                    let in_memory: u8 = in_memory.map(|slot| 1 << slot).sum();
                    assert!(in_memory.count_ones() <= 1 && in_memory & !inst.memory == 0);
                    let mut tied = members(inst.tied.into());
                    assert!(inst.tied == 0 || tied.any(|slot| inputs[usize::from(slot)] == result));
                    members(inst.op.clobbers()).for_each(|r| self.registers[usize::from(r)] = JUNK);
                    let read = slots().map(|slot| match (inputs[slot], inst.inputs[slot]) {
                        (NO_REGISTER, value) => self.read(Place::Home(value), self.bytes(value)),
                        (register, _) => self.registers[usize::from(register)],
                    });
                    trace.push((position as usize, read.collect()));
                    if inst.result.exists() {
                        self.registers[usize::from(result)] = code.values.len() + trace.len();
                        self.define(inst.result, result);
                    }
                }
                Step::Move { to, from, bytes } => self.write(to, self.read(from, bytes), bytes),
                Step::Define(value, register) => self.define(value, register),
                Step::Jump(test, label) if test.is_none_or(|test| holds(&mut path, test)) => {
                    index = labels[label as usize];
                }
                Step::Jump(..) | Step::Label { .. } => {}
            }
            index += 1;
        }
        trace
    }

    fn bytes(&self, value: Value) -> u8 {
        self.code.values[value.index()].bytes
    }

    fn define(&mut self, value: Value, register: Register) {
        if self.allocation.stored[value.index()] {
            self.write(
                Place::Home(value),
                self.registers[usize::from(register)],
                self.bytes(value),
            );
        }
    }

    fn words(&self, home: Value, bytes: u8) -> impl Iterator<Item = u32> + use<Op> {
        let slot = self.allocation.slots[home.index()];
        assert!(slot + u32::from(bytes) <= self.allocation.frame);
        (slot..slot + u32::from(bytes)).step_by(8)
    }

    fn read(&self, place: Place, bytes: u8) -> Symbol {
        match place {
            Place::Register(register) => self.registers[usize::from(register)],
            Place::Home(value) if self.code.words(value).is_some() => value.index(),
            Place::Home(value) => {
                let words = self.words(value, bytes).map(|word| self.stack.get(&word).copied());
                words.reduce(|a, b| a.filter(|_| a == b)).flatten().unwrap_or(JUNK)
            }
        }
    }

    fn write(&mut self, place: Place, symbol: Symbol, bytes: u8) {
        match place {
            Place::Register(register) => {
                assert!(self.allocation.used >> register & 1 != 0);
                self.registers[usize::from(register)] = symbol;
            }
            Place::Home(value) => self.stack.extend(self.words(value, bytes).map(|w| (w, symbol))),
        }
    }
}
