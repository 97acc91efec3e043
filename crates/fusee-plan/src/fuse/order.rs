//! Puts groups in the order in which they run.
//!
//! The program's own order is kept where it can be, but a group that reads only parameters waits
//! until it is needed, so that its results do not take up memory meanwhile. A group whose result is to take over a
//! parameter's memory waits, while anything else can run, for the other readers of that parameter.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fusee_graph::{Graph, Value};

use super::merge::Merged;
use super::storage;
use super::units::Unit;

/// The positions of `groups`, in order. `home` gives the group that makes a value.
pub(super) fn order(
    graph: &Graph,
    units: &[Unit],
    groups: &[Merged],
    group_of: &[usize],
    replaces: &[(Value, Value)],
    home: impl Fn(Value) -> Option<usize>,
) -> Vec<usize> {
    let mut successor = vec![None; graph.value_count()];
    for &(parameter, result) in replaces {
        successor[parameter.index()] = home(storage(graph, result));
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
    let key = |group: usize, [required, preferred]: [usize; 2]| {
        (required == 0).then(|| Reverse((preferred > 0, turns[group], group)))
    };
    let mut ready: BinaryHeap<_> =
        (0..groups.len()).filter_map(|group| key(group, waits[group])).collect();
    let (mut order, mut done) = (Vec::with_capacity(groups.len()), vec![false; groups.len()]);
    while let Some(Reverse((_, _, group))) = ready.pop() {
        if std::mem::replace(&mut done[group], true) {
            continue;
        }
        order.push(group);
        for &(later, kind) in &followers[group] {
            waits[later][kind] -= 1;
            ready.extend(key(later, waits[later]).filter(|_| waits[later][kind] == 0));
        }
    }
    order
}
