//! The slots of a plan, and the steps that only move data between them.

use fusee_graph::{Builder, DType, Literal, Location, Scalar, Type};
use rustc_hash::FxHashMap;

use crate::table::Table;
use crate::{Base, Fused, Kernel, Place, Step};

/// Tensors of equal elements up to this size are kept as constants instead of being filled in.
const MAX_CONSTANT_FILL: usize = 1024;
/// The count of reads that keeps a slot from ever being written.
const READ_ONLY: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(usize);

struct State {
    base: Base,
    bytes: usize,
    /// Reads still to come.
    holds: u32,
    /// Whether some value must end up here, so that no other should move in unasked.
    reserved: bool,
}

#[derive(Default)]
pub(super) struct Slots {
    states: Vec<State>,
    pub constants: Table<Literal>,
    pub kernels: Table<Kernel>,
}

impl Slots {
    pub fn count(&self) -> usize {
        self.states.len()
    }

    pub fn pinned(&mut self, base: Base, bytes: usize) -> Slot {
        let holds =
            if matches!(base, Base::Parameter(_) | Base::Constant(_)) { READ_ONLY } else { 0 };
        self.states.push(State { base, bytes, holds, reserved: base != Base::Arena });
        Slot(self.states.len() - 1)
    }

    pub fn fresh(&mut self, bytes: usize) -> Slot {
        self.pinned(Base::Arena, bytes)
    }

    pub fn constant(&mut self, literal: Literal) -> Slot {
        let bytes = literal.bytes().len();
        if bytes == 0 {
            return self.fresh(0);
        }
        let position = self.constants.insert(literal);
        self.pinned(Base::Constant(position), bytes)
    }

    pub fn bytes(&self, slot: Slot) -> usize {
        self.states[slot.0].bytes
    }

    pub fn holds(&self, slot: Slot) -> u32 {
        self.states[slot.0].holds
    }

    pub fn hold(&mut self, slot: Slot, reads: u32) {
        self.states[slot.0].holds += reads;
    }

    pub fn release(&mut self, slot: Slot) {
        self.states[slot.0].holds -= 1;
    }

    pub fn is_reserved(&self, slot: Slot) -> bool {
        self.states[slot.0].reserved
    }

    /// Says whether the slot was reserved before.
    pub fn set_reserved(&mut self, slot: Slot, reserved: bool) -> bool {
        std::mem::replace(&mut self.states[slot.0].reserved, reserved)
    }

    /// The place of a slot. Until the arena is laid out, the offset of one within it is its number.
    pub fn place(&self, slot: Slot) -> Place {
        let State { base, bytes, .. } = self.states[slot.0];
        Place { base, offset: if base == Base::Arena { slot.0 } else { 0 }, bytes }
    }

    pub fn launch(&mut self, fused: Fused, args: &[Slot], location: &Location) -> Step {
        let args = args.iter().map(|&slot| self.place(slot)).collect();
        Step::Kernel {
            kernel: self.kernels.insert(Kernel::Fused(fused)),
            args,
            calls: Vec::new(),
            location: location.clone(),
        }
    }

    pub fn copy(&self, from: Slot, to: Slot, steps: &mut Vec<Step>) {
        if from != to && self.bytes(from) > 0 {
            steps.push(Step::Copy { from: self.place(from), to: self.place(to) });
        }
    }

    /// Starts the use of a slot with whatever it holds. Until [`drop_claims`], a copy to itself
    /// tells the arena's layout and the checker so.
    pub fn claim(&self, slot: Slot, steps: &mut Vec<Step>) {
        steps.push(Step::Copy { from: self.place(slot), to: self.place(slot) });
    }

    /// Makes all the copies `(from, to)` as if at the same time. No slot is written twice.
    pub fn copy_at_once(&mut self, mut moves: Vec<(Slot, Slot)>, steps: &mut Vec<Step>) {
        moves.retain(|(from, to)| from != to);
        let mut readers: FxHashMap<Slot, usize> = FxHashMap::default();
        moves.iter().for_each(|&(from, _)| *readers.entry(from).or_default() += 1);
        let mut sources: FxHashMap<Slot, Slot> =
            moves.iter().map(|&(from, to)| (to, from)).collect();

        // Each copy may free its source to be written next.
        for &(_, mut to) in &moves {
            while readers.get(&to).is_none_or(|&readers| readers == 0)
                && let Some(from) = sources.remove(&to)
            {
                self.copy(from, to, steps);
                readers.entry(from).and_modify(|readers| *readers -= 1);
                to = from;
            }
        }
        // Only cycles are left.
        for &(_, first) in &moves {
            if !sources.contains_key(&first) {
                continue;
            }
            let (saved, mut to) = (self.fresh(self.bytes(first)), first);
            self.copy(first, saved, steps);
            while let Some(from) = sources.remove(&to) {
                self.copy(if from == first { saved } else { from }, to, steps);
                to = from;
            }
        }
    }

    /// A slot, not to be written, that holds a tensor of equal elements.
    pub fn filled(&mut self, ty: &Type, scalar: Scalar, steps: &mut Vec<Step>) -> Slot {
        if ty.bytes() <= MAX_CONSTANT_FILL {
            return self.constant(Literal::from_fn(ty.clone(), |_| scalar));
        }
        let slot = self.fresh(ty.bytes());
        self.fill(slot, scalar, steps);
        slot
    }

    /// A new slot of whole words, which are zero.
    pub fn zeroed(&mut self, bytes: usize, steps: &mut Vec<Step>) -> Slot {
        let slot = self.fresh(bytes);
        self.fill(slot, Scalar::from_int(DType::U32, 0), steps);
        slot
    }

    /// Sets every element of a slot.
    pub fn fill(&mut self, slot: Slot, scalar: Scalar, steps: &mut Vec<Step>) {
        let shape = [self.bytes(slot) / scalar.dtype.size().max(1)];
        if self.bytes(slot) <= MAX_CONSTANT_FILL {
            let from = self.filled(&Type::new(scalar.dtype, &shape), scalar, steps);
            return self.copy(from, slot, steps);
        }
        let graph = Builder::region(&[], |b, _| [b.full(&shape, scalar)].into_iter().collect());
        steps.push(self.launch(Fused::new(graph), &[slot], &Location::default()));
    }
}

/// Removes the steps that [`Slots::claim`] made.
pub(super) fn drop_claims(steps: &mut Vec<Step>) {
    steps.retain(|step| !matches!(step, Step::Copy { from, to } if from == to));
    steps.iter_mut().flat_map(Step::blocks_mut).for_each(drop_claims);
}
