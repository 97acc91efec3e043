//! Stack slots, which homes share when their lives do not overlap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Allocator, NEVER};
use crate::code::{Node, Operation, Value};

impl<Op: Operation> Allocator<'_, Op> {
    /// The slot of each value that is stored, and the size of them all.
    pub(super) fn assign_slots(&self) -> (Vec<u32>, u32) {
        let count = self.states.len();
        let stored = |&index: &usize| {
            self.states[index].stored && self.code.values[index].constant.is_none()
        };
        let stored: Vec<usize> = (0..count).filter(stored).collect();
        let mut spans: Vec<(usize, u32, u32)> = stored
            .iter()
            .map(|&index| {
                let home = self.states[index].home;
                let (start, end) = self.span(home);
                (home.index(), start, end.max(self.liveness.end(Value::new(index))))
            })
            .collect();
        spans.sort_unstable_by_key(|&(home, start, end)| (start, home, Reverse(end)));
        spans.dedup_by_key(|&mut (home, ..)| home);

        let mut offsets = vec![0; count];
        let mut taken = BinaryHeap::new();
        let mut free: [Vec<u32>; 4] = Default::default();
        let mut frame = 0;
        for (home, start, end) in spans {
            while let Some(&Reverse((ended, size, offset))) = taken.peek()
                && ended < start
            {
                Vec::push(&mut free[size], offset);
                taken.pop();
            }
            let bytes = self.code.values[home].bytes;
            let size = bytes.ilog2() as usize - 3;
            if free[size].is_empty() {
                free[size].extend((frame..frame + 64).step_by(bytes.into()).rev());
                frame += 64;
            }
            offsets[home] = free[size].pop().expect("a line was just divided");
            taken.push(Reverse((end, size, offsets[home])));
        }
        for index in stored {
            offsets[index] = offsets[self.states[index].home.index()];
        }
        (offsets, frame)
    }

    /// The positions between which the slot of `home` is written.
    fn span(&self, home: Value) -> (u32, u32) {
        let position = self.code.values[home.index()].position;
        match self.code.nodes[position as usize] {
            _ if self.temporaries.contains(&home) => (0, NEVER),
            Node::Loop(id) => (position, self.code.loops[id].end),
            Node::Join(id) => (self.code.branches[id].middle, position),
            _ => (position, position),
        }
    }
}
