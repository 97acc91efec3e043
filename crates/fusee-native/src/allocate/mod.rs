//! Register allocation in one forward pass, for any processor.
//!
//! When registers run out, the value whose next use is furthest away loses its own. That costs no
//! code at the spot: a value that is ever read back from its *home* on the stack is stored there
//! once, right after its definition, and a constant's home is the constant pool. So no store of a
//! value lands in a loop that does not define it.

mod check;
mod control;
mod frame;
mod liveness;
mod moves;

use crate::code::{
    Class, Code, Condition, INPUTS, Inst, Node, Operation, Register, RegisterSet, Value, members,
};
use control::{OpenBranch, OpenLoop};
use liveness::{Liveness, NEVER};

/// Marks an operand that is absent, or read from its home.
pub const NO_REGISTER: Register = u8::MAX;

/// Where a value can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register(Register),
    /// The stack slot or the constant of this value.
    Home(Value),
}

/// One piece of the allocated function.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The instruction at `position`, with the registers of its operands.
    Inst { position: u32, result: Register, inputs: [Register; INPUTS] },
    /// Copies `bytes`, to or from a register, and leaves the flags alone.
    Move { to: Place, from: Place, bytes: u8 },
    /// A value that no instruction defines is now in this register.
    Define(Value, Register),
    /// A target of jumps, which is `hot` at the top of an innermost loop.
    Label { label: u32, hot: bool },
    /// Jumps, always or on a condition.
    Jump(Option<Condition>, u32),
}

/// A function with registers and stack slots.
pub struct Allocation {
    pub steps: Vec<Step>,
    /// For each value, whether it must be stored when it is defined.
    pub stored: Vec<bool>,
    /// The offset of each value's home, if that is on the stack and in use.
    pub slots: Vec<u32>,
    /// The bytes that slots take; a multiple of 64.
    pub frame: u32,
    pub labels: u32,
    /// Every register that is written.
    pub used: RegisterSet,
}

/// The registers that may be allocated.
#[derive(Clone, Copy)]
pub struct Files {
    /// Those of each class. Lower numbers are preferred.
    pub sets: [RegisterSet; 3],
    /// The size of one of each class.
    pub bytes: [u8; 3],
}

/// Which value each register holds.
#[derive(Clone)]
struct Holdings {
    values: [Value; 64],
    occupied: RegisterSet,
}

impl Holdings {
    const EMPTY: Holdings = Holdings { values: [Value::NONE; 64], occupied: 0 };

    fn get(&self, register: Register) -> Value {
        self.values[usize::from(register)]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.values[usize::from(register)] = value;
        self.occupied = self.occupied & !(1 << register) | u64::from(value.exists()) << register;
    }
}

/// What the allocator has decided about a value so far.
#[derive(Clone, Copy)]
struct State {
    /// Where it is now.
    register: Register,
    /// Where a carried or merged value is defined.
    assigned: Register,
    /// Whether its home holds it.
    stored: bool,
    /// The value whose stack slot it shares, or itself.
    home: Value,
    /// A tally, kept at zero between uses.
    weight: u32,
}

struct Allocator<'a, Op> {
    code: &'a Code<Op>,
    files: Files,
    liveness: Liveness,
    states: Vec<State>,
    held: Holdings,
    position: u32,
    loops: Vec<OpenLoop>,
    branches: Vec<OpenBranch>,
    /// Two homes for what a parallel move must put aside.
    temporaries: [Value; 2],
    steps: Vec<Step>,
    labels: u32,
    used: RegisterSet,
}

/// Gives every value of `code` its places.
pub fn allocate<Op: Operation>(code: &mut Code<Op>, files: Files) -> Allocation {
    let temporaries = [(); 2].map(|()| code.value(Class::Vector, 64));
    temporaries.iter().for_each(|value| code.values[value.index()].position = 0);
    let states = code.values.iter().enumerate().map(|(index, info)| State {
        register: NO_REGISTER,
        assigned: NO_REGISTER,
        stored: info.constant.is_some(),
        home: Value::new(index),
        weight: 0,
    });
    let mut allocator = Allocator {
        code,
        files,
        liveness: Liveness::new(code),
        states: states.collect(),
        held: Holdings::EMPTY,
        position: 0,
        loops: Vec::new(),
        branches: Vec::new(),
        temporaries,
        steps: Vec::with_capacity(code.nodes.len() + code.nodes.len() / 2),
        labels: 0,
        used: 0,
    };
    allocator.run();
    let (slots, frame) = allocator.assign_slots();
    let Allocator { steps, states, labels, used, .. } = allocator;
    let stored = states.iter().map(|state| state.stored).collect();
    let allocation = Allocation { steps, stored, slots, frame, labels, used };
    if cfg!(any(test, debug_assertions)) {
        check::check(code, &allocation);
    }
    allocation
}

impl<Op: Operation> Allocator<'_, Op> {
    fn run(&mut self) {
        for &(value, register) in &self.code.parameters {
            self.hold(register, value);
            self.steps.push(Step::Define(value, register));
        }
        self.release_dead();
        for (position, node) in self.code.nodes.iter().enumerate() {
            self.position = position as u32;
            match *node {
                Node::Inst(ref inst) => self.instruction(inst),
                Node::Loop(id) => self.enter_loop(id),
                Node::Repeat(id) => self.leave_loop(id),
                Node::Branch(id) => self.enter_branch(id),
                Node::SecondArm(id) => self.enter_second_arm(id),
                Node::Join(id) => self.join(id),
                Node::Removed => {}
            }
        }
    }

    fn instruction(&mut self, inst: &Inst<Op>) {
        let clobbers = inst.op.clobbers();
        self.vacate(clobbers);
        let (mut pinned, mut missing, mut present) = (clobbers, 0, 0);
        let mut inputs = [NO_REGISTER; INPUTS];
        for (slot, input) in inst.inputs.into_iter().enumerate().filter(|(_, v)| v.exists()) {
            present |= 1 << slot;
            inputs[slot] = self.states[input.index()].register;
            match inputs[slot] {
                NO_REGISTER => missing |= 1 << slot,
                register => pinned |= 1 << register,
            }
        }
        let slots = |set: u8| members(set.into()).map(usize::from);
        let mut tied = inst.tied;
        if let Some(slot) = slots(missing & inst.memory).filter(|&slot| tied != 1 << slot).last() {
            self.home(inst.inputs[slot]);
            missing &= !(1 << slot);
            tied &= !(1 << slot);
        }
        for slot in slots(missing) {
            let overwritten = if tied == 1 << slot { inst.result } else { inst.inputs[slot] };
            inputs[slot] = self.fetch(inst.inputs[slot], overwritten, pinned);
            pinned |= 1 << inputs[slot];
        }

        let mut result = NO_REGISTER;
        if tied != 0 {
            // Overwriting an input that was only just fetched is no dearer than copying it.
            let preferred = self.preferred(inst.result);
            let merit = |slot: usize| match self.is_dead(inst.inputs[slot]) {
                true => 2 + u8::from(inputs[slot] == preferred),
                false => missing >> slot & 1,
            };
            let slot = slots(tied).max_by_key(|&slot| merit(slot)).expect("an input is tied");
            result = inputs[slot];
            if merit(slot) == 0 {
                let (from, bytes) = (Place::Register(result), self.bytes(inst.inputs[slot]));
                result = self.choose(inst.result, pinned);
                self.steps.push(Step::Move { to: Place::Register(result), from, bytes });
                inputs[slot] = result;
            }
        }
        for slot in slots(present) {
            self.release_if_idle(inst.inputs[slot]);
        }
        if inst.result.exists() {
            if tied == 0 {
                result = self.choose(inst.result, 0);
            }
            self.hold(result, inst.result);
        }
        self.steps.push(Step::Inst { position: self.position, result, inputs });
    }

    /// Empties `registers`, into others while there are any.
    fn vacate(&mut self, registers: RegisterSet) {
        for register in members(registers & self.held.occupied) {
            let value = self.held.get(register);
            self.release(register);
            if let Some(other) = members(self.file(value) & !self.held.occupied & !registers).next()
            {
                let (to, from) = (Place::Register(other), Place::Register(register));
                self.steps.push(Step::Move { to, from, bytes: self.bytes(value) });
                self.hold(other, value);
            }
        }
    }

    /// Brings `value` into a register that suits `heir`, and is not `pinned`.
    fn fetch(&mut self, value: Value, heir: Value, pinned: RegisterSet) -> Register {
        if self.states[value.index()].register == NO_REGISTER {
            let (register, from) = (self.choose(heir, pinned), self.home(value));
            let (to, bytes) = (Place::Register(register), self.bytes(value));
            self.steps.push(Step::Move { to, from, bytes });
            self.hold(register, value);
        }
        self.states[value.index()].register
    }

    /// The best register for `value` that is not `pinned`. It may still hold another.
    fn choose(&mut self, value: Value, pinned: RegisterSet) -> Register {
        let allowed = self.file(value) & !pinned;
        if let Some(free) = self.choose_free(value, allowed & !self.held.occupied) {
            return free;
        }
        members(allowed).max_by_key(|&register| self.distance(register)).expect("a register")
    }

    /// The best of the registers `free` for `value`.
    fn choose_free(&self, value: Value, free: RegisterSet) -> Option<Register> {
        let preferred = self.preferred(value);
        if preferred != NO_REGISTER && free >> preferred & 1 != 0 {
            return Some(preferred);
        }
        let reserved = self.loops.last().map_or(0, |open| open.carrying);
        members(free & !reserved).next().or(members(free).next())
    }

    /// The register of the carried or merged value that `value` flows into, if that is known.
    fn preferred(&self, value: Value) -> Register {
        let hint = |value: &Value| Some(self.liveness.hint(*value)).filter(|hint| hint.exists());
        let hints = std::iter::successors(hint(&value), hint).take(4);
        let mut registers = hints.map(|hint| self.states[hint.index()].assigned);
        registers.find(|&register| register != NO_REGISTER).unwrap_or(NO_REGISTER)
    }

    /// How little it would cost to take `register` from its value.
    fn distance(&mut self, register: Register) -> u64 {
        let value = self.held.get(register);
        let mut next = self.liveness.next_use(value, self.position);
        if let Some(open) = self.loops.last().filter(|open| open.keeps(register, value)) {
            next = next.min(open.end);
        }
        // A value that is stored already costs a load; another costs a store as well.
        u64::from(next - self.position) << u8::from(self.states[value.index()].stored)
    }

    /// Frees the register of a value that is dead, or stored and of no more use to this loop.
    fn release_if_idle(&mut self, value: Value) {
        let State { register, stored, .. } = self.states[value.index()];
        if register == NO_REGISTER {
            return;
        }
        let idle = self.is_dead(value)
            || stored
                && self.loops.last().is_some_and(|open| {
                    !open.keeps(register, value)
                        && self.liveness.next_use(value, self.position) > open.end
                });
        if idle {
            self.release(register);
        }
    }

    fn release_dead(&mut self) {
        for register in members(self.held.occupied) {
            if self.is_dead(self.held.get(register)) {
                self.release(register);
            }
        }
    }

    fn release(&mut self, register: Register) {
        let value = self.held.get(register);
        if value.exists() {
            self.states[value.index()].register = NO_REGISTER;
            self.held.set(register, Value::NONE);
        }
    }

    fn hold(&mut self, register: Register, value: Value) {
        self.release(register);
        self.held.set(register, value);
        self.states[value.index()].register = register;
        self.used |= 1 << register;
    }

    /// The home of `value`, which from now on is known to hold it.
    fn home(&mut self, value: Value) -> Place {
        let state = &mut self.states[value.index()];
        state.stored = true;
        Place::Home(state.home)
    }

    /// Whether nothing after the current node needs `value`.
    fn is_dead(&self, value: Value) -> bool {
        self.liveness.end(value) <= self.position
    }

    fn class(&self, value: Value) -> Class {
        self.code.values[value.index()].class
    }

    fn file(&self, value: Value) -> RegisterSet {
        self.files.sets[self.class(value) as usize]
    }

    fn bytes(&self, value: Value) -> u8 {
        self.code.values[value.index()].bytes
    }
}
