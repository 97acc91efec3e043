//! What the registers hold where paths meet: at the top of a loop, and after a branch.

use std::cmp::Reverse;

use super::{Allocator, Holdings, NO_REGISTER, Step};
use crate::code::{Carried, Class, Loop, Node, Operation, Register, RegisterSet, Value, members};

/// A loop that is being allocated.
pub struct OpenLoop {
    pub end: u32,
    /// The registers of carried values.
    pub carrying: RegisterSet,
    /// The registers of values from outside that the loop uses.
    invariant: RegisterSet,
    header: Holdings,
    label: u32,
}

impl OpenLoop {
    /// Whether the next trip expects to find `value` in `register`, and uses it.
    pub fn keeps(&self, register: Register, value: Value) -> bool {
        self.invariant >> register & 1 != 0 && self.header.get(register) == value
    }
}

/// A branch that is being allocated.
pub struct OpenBranch {
    entry: Holdings,
    exit: Holdings,
    /// The step that jumps over the first arm.
    jump: usize,
    /// The label of the second arm. That of the join is one more.
    label: u32,
}

impl<Op: Operation> Allocator<'_, Op> {
    pub(super) fn enter_loop(&mut self, id: usize) {
        let this = &self.code.loops[id];
        let mut outsiders = self.outsiders(this);
        let mut carried = this.carried.clone();
        carried.sort_by_cached_key(|c| self.liveness.next_use(c.current, this.start));
        for class in Class::ALL {
            self.ration(id, class, &mut carried, &mut outsiders);
        }

        // First place what can stay where it is, and then the rest.
        let mut header = Holdings::EMPTY;
        let entering = || {
            let outsiders = outsiders.iter().map(|&(value, _)| (value, value));
            outsiders.chain(carried.iter().map(|c| (c.current, c.init)))
        };
        let mut rest = Vec::new();
        for (value, source) in entering() {
            match self.states[source.index()].register {
                register if register != NO_REGISTER && !header.get(register).exists() => {
                    header.set(register, value)
                }
                _ => rest.push(value),
            }
        }
        for value in rest.into_iter().rev() {
            let free = self.choose_free(value, self.file(value) & !header.occupied);
            header.set(free.expect("registers were rationed"), value);
        }

        let (mut carrying, mut invariant) = (0, 0);
        for register in members(header.occupied) {
            let value = header.get(register);
            if self.code.values[value.index()].position == this.start {
                self.states[value.index()].assigned = register;
                carrying |= 1 << register;
            } else if self.liveness.next_use(value, this.start) <= this.end {
                invariant |= 1 << register;
            }
        }
        this.carried.iter().for_each(|carried| self.share_home(this, carried));
        self.conform(&header, carrying, this.carried.iter().map(|c| (c.current, c.init)));
        let (label, hot) = (self.labels, !self.liveness.demands[id].has_inner_loop);
        self.labels += 1;
        self.steps.push(Step::Label { label, hot });
        self.define(carrying);
        self.loops.push(OpenLoop { end: this.end, carrying, invariant, header, label });
    }

    /// The values from outside a loop that could stay in registers through it, the most deserving
    /// first, each with whether the loop's own instructions use it.
    fn outsiders(&mut self, this: &Loop) -> Vec<(Value, bool)> {
        let mut found = Vec::new();
        let (mut position, mut arms) = (this.start + 1, 0);
        while position < this.end {
            match self.code.nodes[position as usize] {
                Node::Inst(ref inst) => {
                    for (slot, input) in inst.inputs.into_iter().enumerate() {
                        if input.exists() && self.code.values[input.index()].position < this.start {
                            let weight = &mut self.states[input.index()].weight;
                            if *weight == 0 {
                                found.push(input);
                            }
                            let cost = if inst.memory >> slot & 1 != 0 { 1 } else { 3 };
                            *weight += if arms == 0 { 8 * cost } else { cost };
                        }
                    }
                }
                Node::Loop(inner) => position = self.code.loops[inner].end,
                Node::Branch(_) => arms += 1,
                Node::Join(_) => arms -= 1,
                _ => {}
            }
            position += 1;
        }
        let held = members(self.held.occupied).map(|register| self.held.get(register));
        found.extend(held.filter(|&v| self.states[v.index()].weight == 0 && !self.is_dead(v)));
        found.sort_by_cached_key(|&value| {
            (Reverse(self.states[value.index()].weight), self.liveness.next_use(value, this.start))
        });
        let used =
            |value: Value| (value, std::mem::take(&mut self.states[value.index()].weight) > 0);
        found.into_iter().map(used).collect()
    }

    /// Drops from both lists the values of `class` that the loop has no register for.
    fn ration(
        &self,
        id: usize,
        class: Class,
        carried: &mut Vec<Carried>,
        outsiders: &mut Vec<(Value, bool)>,
    ) {
        let size = self.files.sets[class as usize].count_ones() as usize;
        let is_ours = |value: Value| self.class(value) == class;
        let count = carried.iter().filter(|c| is_ours(c.current)).count();
        let pressure = count.max(self.liveness.demands[id].pressure[class as usize] as usize);
        let wanted = outsiders.iter().filter(|&&(value, used)| used && is_ours(value)).count();
        // What is left in memory needs a register to pass through, and an address needs two.
        let passing = if class == Class::General { 2 } else { 1 };
        let room = if pressure + wanted <= size { size } else { size - passing };
        let keep = |mut quota: usize| {
            move |value: Value| {
                let kept = !is_ours(value) || quota > 0;
                quota = quota.saturating_sub(is_ours(value).into());
                kept
            }
        };
        let mut keep_carried = keep(room.saturating_sub(pressure - count).max(size / 4));
        carried.retain(|carried| keep_carried(carried.current));
        let mut keep_outsider = keep(room.saturating_sub(pressure));
        outsiders.retain(|&(value, _)| keep_outsider(value));
    }

    /// Lets a carried value's successor be stored over it, if it is dead by then.
    fn share_home(&mut self, this: &Loop, &Carried { current, next, .. }: &Carried) {
        let defined = self.code.values[next.index()].position;
        if defined > this.start
            && defined >= self.liveness.end(current)
            && self.states[next.index()].home == next
            && self.bytes(next) == self.bytes(current)
        {
            self.states[next.index()].home = current;
        }
    }

    pub(super) fn leave_loop(&mut self, id: usize) {
        let this = &self.code.loops[id];
        let OpenLoop { mut header, carrying, invariant, label, .. } =
            self.loops.pop().expect("loops nest");
        // A value that only passes through the loop is not worth fetching again.
        for register in members(header.occupied & !carrying & !invariant) {
            if self.states[header.get(register).index()].register == NO_REGISTER {
                header.set(register, Value::NONE);
            }
        }
        self.conform(&header, carrying, this.carried.iter().map(|c| (c.current, c.next)));
        self.steps.push(Step::Jump(Some(this.condition), label));
        for &Carried { current, result, .. } in &this.carried {
            match self.states[current.index()].assigned {
                NO_REGISTER => {
                    self.states[result.index()].home = current;
                    self.states[result.index()].stored = true;
                }
                register => self.hold(register, result),
            }
        }
        self.define(carrying);
    }

    pub(super) fn enter_branch(&mut self, id: usize) {
        let this = &self.code.branches[id];
        let (entry, jump, label) = (self.held.clone(), self.steps.len(), self.labels);
        self.labels += 2;
        self.steps.push(Step::Jump(Some(this.condition), label));
        self.branches.push(OpenBranch { entry, exit: Holdings::EMPTY, jump, label });
        for register in members(self.held.occupied) {
            let value = self.held.get(register);
            let unused_here = self.liveness.next_use(value, self.position) > this.middle;
            if unused_here && self.liveness.end(value) <= this.end {
                self.release(register);
            }
        }
    }

    /// Ends the first arm, whose registers decide those of the join.
    pub(super) fn enter_second_arm(&mut self, id: usize) {
        let this = &self.code.branches[id];
        let mut exit = self.held.clone();
        for register in members(exit.occupied) {
            if self.liveness.end(exit.get(register)) <= this.end {
                exit.set(register, Value::NONE);
            }
        }
        let mut merging = 0;
        for in_place in [true, false] {
            for merge in &this.merges {
                let free = self.file(merge.result) & !exit.occupied;
                let source = self.states[merge.from[0].index()].register;
                let register = match in_place {
                    _ if self.states[merge.result.index()].assigned != NO_REGISTER => None,
                    true => members(free).find(|&register| register == source),
                    false => self.choose_free(merge.result, free),
                };
                if let Some(register) = register {
                    exit.set(register, merge.result);
                    self.states[merge.result.index()].assigned = register;
                    merging |= 1 << register;
                }
            }
        }
        self.conform(&exit, merging, this.merges.iter().map(|m| (m.result, m.from[0])));

        let mut open = self.branches.pop().expect("branches nest");
        if self.steps.len() == open.jump + 1 {
            self.steps[open.jump] = Step::Jump(Some(this.condition.inverse()), open.label + 1);
        } else {
            self.steps.push(Step::Jump(None, open.label + 1));
            self.steps.push(Step::Label { label: open.label, hot: false });
        }
        self.adopt(&open.entry);
        self.release_dead();
        open.exit = exit;
        self.branches.push(open);
    }

    pub(super) fn join(&mut self, id: usize) {
        let this = &self.code.branches[id];
        let OpenBranch { entry, mut exit, label, .. } = self.branches.pop().expect("branches nest");
        let mut merging = 0;
        for register in members(exit.occupied) {
            let value = exit.get(register);
            if self.code.values[value.index()].position == this.end {
                merging |= 1 << register;
            } else if self.states[value.index()].register == NO_REGISTER
                && entry.get(register) != value
            {
                // Only the first arm had a use for it.
                exit.set(register, Value::NONE);
            }
        }
        self.conform(&exit, merging, this.merges.iter().map(|m| (m.result, m.from[1])));
        self.steps.push(Step::Label { label: label + 1, hot: false });
        self.define(merging);
    }

    /// Announces the new values in `registers`, and frees those of dead values.
    fn define(&mut self, registers: RegisterSet) {
        for register in members(registers) {
            self.steps.push(Step::Define(self.held.get(register), register));
        }
        self.release_dead();
    }
}
