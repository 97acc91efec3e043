//! Puts groups in the order in which they run.
//!
//! The program's own order is kept where it can be, with three exceptions that save memory. A group
//! that reads only parameters waits until it is needed. A group that frees more than it stores runs
//! as soon as it can. A group whose result is to take over a parameter's memory waits, while anything
//! else can run, for the other readers of that parameter.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fusee_graph::{Graph, Op, Value};
use smallvec::SmallVec;

use super::{Grouping, storage};

/// The fewest bytes for whose sake a group runs ahead of its turn.
const LEAST_FREED: usize = 64 << 10;

/// The positions of the groups, in order.
pub(super) fn order(grouping: &Grouping, replaces: &[(Value, Value)]) -> Vec<usize> {
    let Grouping { graph, units, groups, group_of, .. } = grouping;
    let mut successor = vec![None; graph.value_count()];
    for &(parameter, result) in replaces {
        successor[parameter.index()] = grouping.home(storage(graph, result));
    }

    // For each group, how many others it must wait for, and how many it would rather wait for.
    let mut waits = vec![[0usize; 2]; groups.len()];
    let mut followers: Vec<Vec<(usize, usize)>> = vec![Vec::new(); groups.len()];
    for (index, unit) in units.iter().enumerate() {
        let group = group_of[index];
        let required = unit.follows.iter().map(|&(earlier, _)| (group_of[earlier], group, 0));
        let preferred =
            unit.reads.iter().filter_map(|read| Some((group, successor[read.value.index()]?, 1)));
        for (earlier, later, kind) in required.chain(preferred).filter(|(a, b, _)| a != b) {
            waits[later][kind] += 1;
            followers[earlier].push((later, kind));
        }
    }

    let mut turns: Vec<Option<usize>> =
        groups.iter().map(|group| group.members.last().copied()).collect();
    for group in (0..groups.len()).filter(|&group| waits[group][0] == 0) {
        let first_use =
            followers[group].iter().filter(|edge| edge.1 == 0).map(|edge| turns[edge.0]).min();
        turns[group] = first_use.unwrap_or(turns[group]);
    }
    let mut memory = Memory::new(grouping);
    let key = |group: usize, [required, preferred]: [usize; 2], memory: &Memory| {
        let rank = (preferred > 0, !memory.shrinks_with(group), turns[group]);
        (required == 0).then_some(Reverse((rank, group)))
    };
    let mut ready: BinaryHeap<_> =
        (0..groups.len()).filter_map(|group| key(group, waits[group], &memory)).collect();
    let (mut order, mut done) = (Vec::with_capacity(groups.len()), vec![false; groups.len()]);
    while let Some(Reverse((_, group))) = ready.pop() {
        if std::mem::replace(&mut done[group], true) {
            continue;
        }
        order.push(group);
        for last in memory.run(graph, group) {
            ready.extend(key(last, waits[last], &memory));
        }
        for &(later, kind) in &followers[group] {
            waits[later][kind] -= 1;
            ready.extend(key(later, waits[later], &memory).filter(|_| waits[later][kind] == 0));
        }
    }
    order
}

/// What each group would do to the memory in use, were it to run next.
struct Memory {
    /// For each group, the large temporary values of other groups that it reads.
    reads: Vec<SmallVec<[Value; 2]>>,
    /// For each value, how many groups have yet to read it, and the sum of their positions.
    readers: Vec<(usize, usize)>,
    stored: Vec<usize>,
    freed: Vec<usize>,
}

impl Memory {
    fn new(grouping: &Grouping) -> Self {
        let Grouping { graph, groups, is_result, escapes, .. } = grouping;
        let is_temporary = |value: Value| {
            graph.ty(value).bytes() >= LEAST_FREED
                && !is_result[value.index()]
                // What passes a barrier stays where it was.
                && !matches!(graph.node(value).op, Op::Parameter(..) | Op::Constant(_) | Op::Barrier)
        };
        let mut readers = vec![(0usize, 0usize); is_result.len()];
        let (mut reads, mut stored) = (Vec::new(), Vec::new());
        for position in 0..groups.len() {
            let members = || grouping.members(position);
            let read = members().flat_map(|unit| &unit.reads).map(|read| read.value);
            let mut read: SmallVec<[Value; 2]> = read
                .filter(|&value| is_temporary(value) && grouping.home(value) != Some(position))
                .collect();
            read.sort_unstable();
            read.dedup();
            for value in &read {
                let (count, sum) = &mut readers[value.index()];
                (*count, *sum) = (*count + 1, *sum + position);
            }
            reads.push(read);
            let made = members().flat_map(|unit| graph.nodes()[unit.node].results());
            let kept = made.filter(|value| escapes[value.index()]);
            stored.push(kept.map(|value| graph.ty(value).bytes()).fold(0, usize::saturating_add));
        }
        let is_last = |value: &&Value| readers[value.index()].0 == 1;
        let bytes = |value: &Value| graph.ty(*value).bytes();
        let freed = reads.iter().map(|read| read.iter().filter(is_last).map(bytes));
        let freed = freed.map(|bytes| bytes.fold(0, usize::saturating_add)).collect();
        Memory { reads, readers, stored, freed }
    }

    fn shrinks_with(&self, group: usize) -> bool {
        self.freed[group].saturating_sub(self.stored[group]) >= LEAST_FREED
    }

    /// Notes that `group` has run, and gives the groups that this leaves as a value's last reader.
    fn run(&mut self, graph: &Graph, group: usize) -> SmallVec<[usize; 2]> {
        let mut last_readers = SmallVec::new();
        for &value in &self.reads[group] {
            let (count, sum) = &mut self.readers[value.index()];
            (*count, *sum) = (*count - 1, *sum - group);
            if *count == 1 {
                self.freed[*sum] = self.freed[*sum].saturating_add(graph.ty(value).bytes());
                last_readers.push(*sum);
            }
        }
        last_readers
    }
}
