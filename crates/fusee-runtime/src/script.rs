//! Steps in the form that a device records: with addresses, and with only the order that they need.

use std::ops::Range;

use crate::Address;

/// One piece of a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// What it does.
    pub work: Work,
    /// The earlier nodes of its list that must end before it starts. None implies another.
    pub after: Vec<usize>,
}

/// What a [`Node`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// As [`Code::kernel`](crate::Code::kernel).
    Kernel {
        /// The entry of the plan's kernels.
        kernel: usize,
        /// Its arguments.
        args: Vec<Address>,
    },
    /// As [`Code::routine`](crate::Code::routine). No two run at once, so they may share workspace.
    Routine {
        /// The entry of the plan's routines.
        routine: usize,
        /// Where its operands are.
        operands: Vec<Address>,
        /// Where its results go.
        results: Vec<Address>,
    },
    /// At most [`Move::MOST`] copies, which may be made in any order.
    Copies(Vec<Move>),
    /// Runs `body` for as long as the byte at `predicate` is not zero, and the call is not stopped.
    While {
        /// One byte.
        predicate: Address,
        /// One trip.
        body: Vec<Node>,
    },
    /// Runs `body` this many times, unless the call is stopped.
    Repeat {
        /// How often.
        trips: u64,
        /// One trip.
        body: Vec<Node>,
    },
    /// Runs the branch that the `u32` at `index` names; the last, if it is out of range.
    Case {
        /// Four bytes.
        index: Address,
        /// At least one.
        branches: Vec<Vec<Node>>,
    },
}

/// A copy between addresses that are multiples of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// The source.
    pub from: Address,
    /// The destination.
    pub to: Address,
    /// The length.
    pub bytes: usize,
}

impl Move {
    /// The most copies in one node.
    pub const MOST: usize = 32;
}

/// The memory that a node reads and writes.
#[derive(Default)]
pub(crate) struct Footprint {
    pub reads: Vec<Range<Address>>,
    pub writes: Vec<Range<Address>>,
}

impl Footprint {
    /// That of a node which must keep its place among all others.
    pub fn everything() -> Self {
        Footprint { reads: Vec::new(), writes: Vec::from([0..Address::MAX; 1]) }
    }

    fn conflicts_with(&self, other: &Footprint) -> bool {
        let overlap = |these: &[Range<Address>], those: &[Range<Address>]| {
            these.iter().any(|a| those.iter().any(|b| a.start < b.end && b.start < a.end))
        };
        overlap(&self.writes, &other.writes)
            || overlap(&self.writes, &other.reads)
            || overlap(&self.reads, &other.writes)
    }
}

/// A node may overtake this many of those before it, which bounds the time spent on ordering it.
const WINDOW: usize = u64::BITS as usize;

/// A list of nodes in the making.
#[derive(Default)]
pub(crate) struct Script {
    pieces: Vec<(Work, Footprint)>,
}

impl Script {
    pub fn push(&mut self, work: Work, footprint: Footprint) {
        self.pieces.push((work, footprint));
    }

    /// Adds a copy, which joins the latest others if nothing since concerns it.
    pub fn copy(&mut self, copy: Move) {
        let range = |start: Address| Vec::from([start..start + copy.bytes; 1]);
        let own = Footprint { reads: range(copy.from), writes: range(copy.to) };
        let recent = self.pieces.iter_mut().rev().take(WINDOW);
        for (work, footprint) in recent.take_while(|(_, other)| !other.conflicts_with(&own)) {
            if let Work::Copies(copies) = work
                && copies.len() < Move::MOST
            {
                copies.push(copy);
                footprint.reads.extend_from_slice(&own.reads);
                footprint.writes.extend_from_slice(&own.writes);
                return;
            }
        }
        self.push(Work::Copies(vec![copy]), own);
    }

    /// The nodes, each after those whose memory conflicts with its own.
    pub fn finish(self) -> Vec<Node> {
        let (works, footprints): (Vec<Work>, Vec<Footprint>) = self.pieces.into_iter().unzip();
        let is_routine = |index: usize| matches!(works[index], Work::Routine { .. });
        let mut orders = Vec::with_capacity(works.len());
        // Bit `n` tells whether a node comes after the one `n` places before it. Each follows all
        // that are further back, by following one that has just left its window.
        let mut ancestors: Vec<u64> = Vec::with_capacity(works.len());
        for (index, own) in footprints.iter().enumerate() {
            let (mut after, mut known) = (Vec::new(), 1u64);
            for back in 1..WINDOW.min(index + 1) {
                let earlier = index - back;
                let must_follow = || {
                    back >= WINDOW / 2
                        || is_routine(index) && is_routine(earlier)
                        || footprints[earlier].conflicts_with(own)
                };
                if known >> back & 1 == 0 && must_follow() {
                    after.push(earlier);
                    known |= ancestors[earlier] << back;
                }
            }
            ancestors.push(known);
            orders.push(after);
        }
        works.into_iter().zip(orders).map(|(work, after)| Node { work, after }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(script: &mut Script, reads: &[Address], writes: &[Address]) {
        let [reads, writes] =
            [reads, writes].map(|cells| cells.iter().map(|&at| at..at + 16).collect());
        script.push(Work::Kernel { kernel: 0, args: Vec::new() }, Footprint { reads, writes });
    }

    fn orders(script: Script) -> Vec<Vec<usize>> {
        script.finish().into_iter().map(|node| node.after).collect()
    }

    #[test]
    fn only_conflicts_order_nodes() {
        let mut script = Script::default();
        kernel(&mut script, &[], &[0]);
        kernel(&mut script, &[0], &[16]);
        kernel(&mut script, &[0], &[32]);
        kernel(&mut script, &[16], &[0]);
        kernel(&mut script, &[], &[48]);
        assert_eq!(orders(script), [vec![], vec![0], vec![0], vec![2, 1], vec![]]);
    }

    #[test]
    fn a_reader_follows_its_writer_however_far_apart_they_are() {
        for distance in 1..200 {
            let mut script = Script::default();
            (0..distance).for_each(|cell| kernel(&mut script, &[], &[16 * cell]));
            kernel(&mut script, &[0], &[]);
            let mut follows_first = vec![true];
            for after in &orders(script)[1..] {
                follows_first.push(after.iter().any(|&earlier| follows_first[earlier]));
            }
            assert!(follows_first[distance], "{distance}");
        }
    }

    #[test]
    fn copies_share_a_node_unless_one_feeds_another() {
        let mut script = Script::default();
        let copy = |from, to| Move { from, to, bytes: 16 };
        script.copy(copy(0, 16));
        kernel(&mut script, &[16], &[32]);
        script.copy(copy(0, 48));
        script.copy(copy(48, 64));
        let nodes = script.finish();
        assert_eq!(nodes[0].work, Work::Copies(vec![copy(0, 16), copy(0, 48)]));
        assert_eq!(nodes[2], Node { work: Work::Copies(vec![copy(48, 64)]), after: vec![0] });
    }
}
