//! Says why each kernel stores what it does, and does not take in the work that reads it.
//!
//! Fusion keeps no record of what it turned down. This groups the graph once more and reads the
//! reasons off the outcome, so an ordinary compilation pays nothing for them.

use fusee_graph::{Location, Op, Region, Result, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::merge::common_domain;
use super::units::Domain;
use super::{Grouping, Task, storage, table_count};
use crate::Target;

/// The most groups that are searched for one that must run between two others.
const MAX_SEARCHED: usize = 1 << 12;

/// What is known of a kernel, over all the places where it runs.
#[derive(Default)]
pub struct Account {
    /// The user's lines that it computes.
    pub lines: Vec<Location>,
    /// Why fusion ends at it.
    pub stops: Vec<Stop>,
}

/// One reason why a kernel stores a value.
#[derive(PartialEq, Eq)]
pub struct Stop {
    /// The operation that gives the value, and the value's type.
    pub value: (&'static str, Type),
    /// The reason, as the rest of a sentence about the value.
    pub reason: String,
    /// The user's line of what reads it.
    pub reader: Location,
}

/// An account of each fused group in the plan of `graph`, by the group's own graph.
pub fn accounts(graph: &Region, target: &Target) -> Result<FxHashMap<Region, Account>> {
    let mut accounts = FxHashMap::<Region, Account>::default();
    let optimised = crate::optimise(graph, target)?;
    let mut pending = vec![(optimised, [false; 2], "a result of the program")];
    let (mut seen, within_task) = (FxHashSet::default(), target.within_task());
    while let Some((graph, [in_loop, in_task], results_are)) = pending.pop() {
        let target = if in_task { &within_task } else { target };
        let grouping = Grouping::of(&graph, in_loop, target);
        let reasons = Reasons::of(&grouping);
        for task in (0..grouping.groups.len()).map(|group| grouping.task(group)) {
            let Task::Fused(group) = task else { continue };
            let account = accounts.entry(group.graph.clone()).or_default();
            let computed = group.graph.nodes().iter().filter(|node| !node.args.is_empty());
            let known = computed.map(|node| &node.location).filter(|at| at.as_str().is_some());
            known.for_each(|line| include(&mut account.lines, line.clone()));
            let stops = group.outputs.iter().flat_map(|x| reasons.stops(x.value, results_are));
            stops.for_each(|stop| include(&mut account.stops, stop));
        }
        for node in graph.nodes() {
            let inner = node.op.regions().iter().enumerate().filter_map(|(position, region)| {
                let (setting, results_are) = match (&node.op, position) {
                    (Op::While(_), 0) => ([true, in_task], "the condition of a loop"),
                    (Op::While(_), _) => ([true, in_task], "carried to the next trip of a loop"),
                    (Op::Case(_), _) => ([in_loop, in_task], "a result of a branch"),
                    (Op::Spread(_), _) => ([false, true], "a result of a batched loop"),
                    _ => return None,
                };
                Some((region.clone(), setting, results_are))
            });
            pending.extend(inner.filter(|entry| seen.insert(entry.clone())));
        }
    }
    Ok(accounts)
}

fn include<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// Reads reasons off the groups of one graph.
struct Reasons<'g> {
    grouping: &'g Grouping<'g>,
    /// The units that read each stored value.
    readers: FxHashMap<Value, Vec<usize>>,
}

impl<'g> Reasons<'g> {
    fn of(grouping: &'g Grouping) -> Self {
        let mut readers = FxHashMap::<Value, Vec<usize>>::default();
        for (index, unit) in grouping.units.iter().enumerate() {
            unit.reads.iter().for_each(|read| readers.entry(read.value).or_default().push(index));
        }
        Self { grouping, readers }
    }

    fn stops(&self, value: Value, results_are: &str) -> Vec<Stop> {
        let Grouping { graph, units, unit_of, group_of, .. } = self.grouping;
        let Some(maker) = unit_of[graph.node_index(value)] else { return Vec::new() };
        let stop = |reason, reader| Stop {
            value: (graph.node(value).op.name(), graph.ty(value).clone()),
            reason,
            reader,
        };
        let readers = self.readers.get(&value).into_iter().flatten();
        let apart = readers.filter(|&&reader| group_of[reader] != group_of[maker]);
        let mut stops: Vec<_> = apart
            .map(|&reader| {
                let line = graph.nodes()[units[reader].node].location.clone();
                stop(self.reason(value, maker, reader), line)
            })
            .collect();
        if self.grouping.is_result[value.index()] {
            stops.push(stop(format!("is {results_are}"), Location::default()));
        }
        stops
    }

    /// Why the unit that makes `value` and one that reads it are in different groups.
    fn reason(&self, value: Value, maker: usize, reader: usize) -> String {
        let Grouping { graph, units, groups, group_of, .. } = self.grouping;
        let [made_by, read_by] = [maker, reader].map(|unit| &graph.nodes()[units[unit].node]);
        let [first, second] = [maker, reader].map(|unit| group_of[unit]);
        let [made_in, read_in] = [first, second].map(|group| groups[group].domain);
        let name = read_by.op.name();
        let tables = &read_by.args[..table_count(&read_by.op, read_by.args.len())];
        let mut reads = units[reader].reads.iter().filter(|read| read.value == value);
        match &read_by.op {
            Op::Routine(_) => format!("is an operand of {name}, which a library does"),
            Op::While(_) | Op::Spread(_) => "goes into a loop".into(),
            Op::Case(_) => "goes into a branch".into(),
            Op::Barrier => "meets an optimization barrier".into(),
            Op::CustomCall(call) => format!("is an operand of the call {}", call.target),
            Op::Exchange(_) => format!("goes to other devices by {name}"),
            _ if read_in == Domain::Opaque => format!("is an operand of {name}, which runs alone"),
            _ if tables.iter().any(|&table| storage(graph, table) == value) => {
                format!("is then updated in place by {name}")
            }
            _ if table_count(&made_by.op, made_by.args.len()) > 0 => {
                "is updated in place, and must be whole before it is read".into()
            }
            _ if reads.any(|read| !read.is_aligned()) => {
                let order = format!("is read in another order, or more than once, for {name}");
                match units[maker].domain {
                    Domain::Map(_) => format!("{order}, and costs too much to compute again there"),
                    _ => format!("{order}, and must be complete first"),
                }
            }
            _ if common_domain(graph, made_in, read_in).is_none() => {
                format!("is made by {}, and read for {name} by {}", loops(made_in), loops(read_in))
            }
            _ if self.is_parted(first, second) => {
                format!(
                    "is read for {name}, which also waits for other work that needs this kernel"
                )
            }
            _ => format!("is read for {name}, and joining the two would pass a limit on size"),
        }
    }

    /// Whether some third group follows `first`, and is followed by `second`.
    fn is_parted(&self, first: usize, second: usize) -> bool {
        let (mut pending, mut seen) = (vec![second], FxHashSet::default());
        while let Some(group) = pending.pop().filter(|_| seen.len() < MAX_SEARCHED) {
            for member in self.grouping.members(group) {
                for &(unit, may_share) in &member.follows {
                    let earlier = self.grouping.group_of[unit];
                    if earlier == first && (group != second || !may_share) {
                        return true;
                    }
                    if earlier != first && earlier != second && seen.insert(earlier) {
                        pending.push(earlier);
                    }
                }
            }
        }
        false
    }
}

/// A group's loops, in words.
fn loops(domain: Domain) -> String {
    match domain {
        Domain::Map(count) => format!("a loop over {count} elements"),
        Domain::Rows { rows, count } => {
            format!("a loop over {rows} rows of {}", count / rows.max(1))
        }
        Domain::Inner { count, .. } => format!("an inner loop for each of {count} elements"),
        Domain::Scan(count) => format!("a scan over {count} elements"),
        Domain::Scatter => "a scatter".into(),
        _ => "a pass that sums columns".into(),
    }
}
