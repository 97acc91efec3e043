//! The moves that take one assignment of registers to another.

use rustc_hash::FxHashMap;

use super::{Allocator, Holdings, NO_REGISTER, Place, Step};
use crate::code::{Operation, RegisterSet, Value, members};

/// One of several copies that happen at once.
#[derive(Clone, Copy)]
struct Copy {
    to: Place,
    from: Place,
    value: Value,
}

/// A number for each place.
fn key(place: Place) -> usize {
    match place {
        Place::Register(register) => register.into(),
        Place::Home(value) => 64 + value.index(),
    }
}

impl<Op: Operation> Allocator<'_, Op> {
    /// Makes the registers hold `target`. Each pair of `definitions` is a new value and its source;
    /// those that have registers have the ones in `defined`.
    pub(super) fn conform(
        &mut self,
        target: &Holdings,
        defined: RegisterSet,
        definitions: impl Iterator<Item = (Value, Value)>,
    ) {
        let mut copies = Vec::new();
        for register in members(target.occupied & !defined) {
            self.request(&mut copies, Place::Register(register), target.get(register));
        }
        for (value, source) in definitions {
            let to = match self.states[value.index()].assigned {
                NO_REGISTER => self.home(value),
                register => Place::Register(register),
            };
            if to == Place::Home(self.states[source.index()].home) {
                self.home(source);
            } else {
                self.request(&mut copies, to, source);
            }
        }
        if !copies.is_empty() {
            self.sequence(&mut copies, !(self.held.occupied | target.occupied));
        }
        self.adopt(target);
    }

    /// Takes the registers to hold `target`, with no code.
    pub(super) fn adopt(&mut self, target: &Holdings) {
        let differs = |register: &u8| self.held.get(*register) != target.get(*register);
        let changed = members(self.held.occupied | target.occupied).filter(differs);
        let changed = changed.fold(0, |set, register| set | 1 << register);
        members(changed).for_each(|register| self.release(register));
        members(changed & target.occupied).for_each(|r| self.hold(r, target.get(r)));
    }

    fn request(&mut self, copies: &mut Vec<Copy>, to: Place, value: Value) {
        let from = match self.states[value.index()].register {
            NO_REGISTER => self.home(value),
            register => Place::Register(register),
        };
        if from != to {
            copies.push(Copy { to, from, value });
        }
    }

    /// Orders `copies` so that nothing is overwritten before it is read, using `spare` registers.
    fn sequence(&mut self, copies: &mut [Copy], spare: RegisterSet) {
        // For each destination: the copy that writes it, and how many have yet to read it.
        let mut waiting: FxHashMap<usize, (usize, u32)> =
            copies.iter().enumerate().map(|(index, copy)| (key(copy.to), (index, 0))).collect();
        for copy in copies.iter() {
            waiting.entry(key(copy.from)).and_modify(|(_, readers)| *readers += 1);
        }
        for start in 0..copies.len() {
            let mut next = waiting.get(&key(copies[start].to)).copied();
            while let Some((index, 0)) = next {
                let copy = copies[index];
                self.copy(copy, spare);
                waiting.remove(&key(copy.to));
                next = waiting.get_mut(&key(copy.from)).map(|entry| {
                    entry.1 -= 1;
                    *entry
                });
            }
        }
        // What is left is cycles. Each is opened by putting one source aside.
        for start in 0..copies.len() {
            let first = copies[start];
            if waiting.remove(&key(first.to)).is_none() {
                continue;
            }
            let (aside, spare) = match members(spare & self.file(first.value)).next() {
                Some(register) => (Place::Register(register), spare & !(1 << register)),
                None => (self.home(self.temporaries[0]), spare),
            };
            self.copy(Copy { to: aside, ..first }, spare);
            let mut freed = first.from;
            while let Some((index, _)) = waiting.remove(&key(freed)) {
                self.copy(copies[index], spare);
                freed = copies[index].from;
            }
            self.copy(Copy { from: aside, ..first }, spare);
        }
    }

    fn copy(&mut self, Copy { to, from, value }: Copy, spare: RegisterSet) {
        let whole = self.files.bytes[self.class(value) as usize];
        match (to, from) {
            (Place::Home(_), Place::Home(_)) => {
                let free = members(spare & self.file(value)).next();
                let through = free.or(members(self.file(value)).next()).expect("a register");
                let through = Place::Register(through);
                let saved = free.is_none().then(|| self.home(self.temporaries[1]));
                self.steps.extend(saved.map(|to| Step::Move { to, from: through, bytes: whole }));
                self.copy(Copy { to: through, from, value }, 0);
                self.copy(Copy { to, from: through, value }, 0);
                self.steps.extend(saved.map(|from| Step::Move { to: through, from, bytes: whole }));
            }
            (Place::Home(home), Place::Register(_)) => {
                self.steps.push(Step::Move { to, from, bytes: self.bytes(home).min(whole) });
            }
            (Place::Register(register), _) => {
                self.used |= 1 << register;
                self.steps.push(Step::Move { to, from, bytes: self.bytes(value) });
            }
        }
    }
}
