//! Joins units that can run in one pass over memory: a producer with a consumer that walks it in
//! order, and siblings that read the same tensor.

use fusee_graph::{Graph, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::units::{Domain, Unit};
use super::{Columns, storage};
use crate::{Tallying, Target};

/// Bounds on one kernel, which keep code generation quick and register pressure low.
const MAX_SIZE: usize = 640;
const MAX_OPERANDS: usize = 96;
const MAX_LOOPS: usize = 8;
/// The most groups that one merge may reorder, which keeps the pass linear.
const MAX_MOVED: usize = 96;
/// How many earlier readers of a tensor are tried as siblings.
const SIBLINGS: usize = 4;

/// Units that run as one task.
pub(super) struct Merged {
    /// In increasing order.
    pub members: Vec<usize>,
    pub domain: Domain,
    /// The form of its members, if all are sums of columns that are worth a tally.
    columns: Option<Columns>,
    size: usize,
    loops: usize,
    /// The stored values that members read or make.
    operands: Vec<Value>,
    /// Units of other groups that this one follows.
    follows: Vec<(usize, Joinable)>,
    /// Units that follow this group.
    followers: Vec<usize>,
    /// Groups can run in increasing order of rank.
    rank: usize,
}

/// In which kernels a unit may compute what it reads from an earlier one.
#[derive(Clone, Copy)]
struct Joinable {
    in_tally: bool,
    otherwise: bool,
}

/// The groups that `units` form. Unrelated ones of few points are joined too, if they run `in_loop`
/// or have inner loops alike.
pub(super) fn merge(graph: &Graph, units: &[Unit], target: &Target, in_loop: bool) -> Vec<Merged> {
    let (groups, leader) = (Vec::with_capacity(units.len()), Vec::with_capacity(units.len()));
    let mut merger = Merger { graph, units, target, groups, leader, ranks: 0 };
    let private = private_scans(graph, units);
    let mut readers: Vec<Vec<usize>> = vec![Vec::new(); graph.value_count()];
    let mut alike: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, unit) in units.iter().enumerate() {
        merger.add(unit);
        if let Some(&(scan, _)) =
            unit.follows.iter().find(|edge| private.get(&edge.0) == Some(&index))
            && unit.domain == Domain::Scatter
            && merger.groups[merger.leader[scan]].members == [scan]
        {
            merger.join_in(Domain::Scatter, scan, index);
        }
        let Some(points) = points(unit.domain) else { continue };
        let mut candidates: Vec<usize> =
            unit.follows.iter().filter(|edge| edge.1).map(|edge| edge.0).collect();
        // Rows come first: they can take in both the kernels before a reduction and those after.
        candidates.sort_by_key(|&other| {
            !matches!(merger.groups[merger.leader[other]].domain, Domain::Rows { .. })
        });
        let inner = matches!(unit.domain, Domain::Inner { .. });
        let shared = unit
            .reads
            .iter()
            .filter(|read| inner || read.is_aligned() && graph.ty(read.value).count() == points);
        for read in shared {
            let earlier = &mut readers[read.value.index()];
            candidates.extend(earlier.iter().rev().take(SIBLINGS));
            earlier.push(index);
        }
        if points <= target.launch_bound && (in_loop || inner) {
            let earlier = alike.entry(points).or_default();
            candidates.extend(earlier.iter().rev().take(SIBLINGS));
            earlier.push(index);
        }
        // Joining one group can remove what stood between this unit and another.
        loop {
            let before = candidates.len();
            candidates.retain(|&other| !merger.join(other, index));
            if candidates.len() == before {
                break;
            }
        }
    }
    let mut groups = merger.groups;
    groups.retain(|group| !group.members.is_empty());
    groups.iter_mut().for_each(|group| group.members.sort_unstable());
    groups
}

/// The scans that only one scatter reads, as the whole of its updates, each with that scatter.
fn private_scans(graph: &Graph, units: &[Unit]) -> FxHashMap<usize, usize> {
    let edges = || {
        let all = units.iter().enumerate();
        all.flat_map(|(reader, unit)| unit.follows.iter().map(move |edge| (edge.0, reader)))
    };
    let feeds = |&(scan, scatter): &(usize, usize)| {
        let updates = graph.nodes()[units[scatter].node].args.last();
        units[scatter].domain == Domain::Scatter
            && updates.is_some_and(|&x| units[scan].domain == Domain::Scan(graph.ty(x).count()))
    };
    let mut private: FxHashMap<usize, usize> = edges().filter(feeds).collect();
    if !private.is_empty() {
        let stored = graph.results().iter().map(|&result| graph.node_index(storage(graph, result)));
        let stored: FxHashSet<usize> = stored.collect();
        private.retain(|&scan, _| !stored.contains(&units[scan].node));
        for (scan, reader) in edges() {
            if private.get(&scan) != Some(&reader) {
                private.remove(&scan);
            }
        }
    }
    private
}

fn points(domain: Domain) -> Option<usize> {
    if let Domain::Inner { count, .. } = domain { Some(count) } else { domain.streamed() }
}

/// The loops in which groups of these two domains can run as one, if there are any.
pub(super) fn common_domain(graph: &Graph, a: Domain, b: Domain) -> Option<Domain> {
    match (a, b) {
        (Domain::Tally { .. }, _) | (_, Domain::Tally { .. }) => None,
        (Domain::Map(points), other) | (other, Domain::Map(points)) => match other {
            Domain::Rows { rows, .. } if rows == points => Some(other),
            _ => (self::points(other) == Some(points)).then_some(other),
        },
        (Domain::Rows { .. }, Domain::Rows { .. }) => (a == b).then_some(a),
        (Domain::Inner { node: x, .. }, Domain::Inner { node: y, .. }) => {
            let (x, y) = (&graph.nodes()[x], &graph.nodes()[y]);
            let same_loops = match (&x.op, &y.op) {
                (Op::Reduce(left, _), Op::Reduce(right, _)) => left == right,
                (Op::ReduceWindow(left, _), Op::ReduceWindow(right, _)) => left == right,
                _ => false,
            };
            (same_loops && graph.ty(x.args[0]).shape == graph.ty(y.args[0]).shape).then_some(a)
        }
        _ => None,
    }
}

struct Merger<'a> {
    graph: &'a Graph,
    units: &'a [Unit],
    target: &'a Target,
    /// Indexed by leader; the others are left empty.
    groups: Vec<Merged>,
    /// For each unit, the unit under which its group is kept.
    leader: Vec<usize>,
    ranks: usize,
}

impl Merger<'_> {
    fn add(&mut self, unit: &Unit) {
        let index = self.groups.len();
        for &(earlier, _) in &unit.follows {
            self.groups[self.leader[earlier]].followers.push(index);
        }
        let mut operands: Vec<Value> = unit.reads.iter().map(|read| read.value).collect();
        operands.extend(self.graph.nodes()[unit.node].results());
        // A sum of columns reads in order only in a tally, and is complete only after it.
        let link = |&(earlier, in_line): &(usize, bool)| {
            let in_tally = in_line && self.units[earlier].columns.is_none();
            (earlier, Joinable { in_tally, otherwise: in_line && unit.columns.is_none() })
        };
        let follows = unit.follows.iter().map(link).collect();
        let columns = unit.columns.filter(|shape| {
            shape.columns >= self.target.tallying.narrowest
                && shape.points() > self.target.columns.small
        });
        self.ranks += 1;
        self.leader.push(index);
        self.groups.push(Merged {
            members: vec![index],
            domain: unit.domain,
            columns,
            size: unit.size,
            loops: usize::from(!matches!(unit.domain, Domain::Map(_))),
            operands,
            follows,
            followers: Vec::new(),
            rank: self.ranks,
        });
    }

    /// Joins the groups of two units if they can be one, and says whether they now are.
    fn join(&mut self, a: usize, b: usize) -> bool {
        let (mut first, mut second) = (self.leader[a], self.leader[b]);
        if first == second {
            return true;
        }
        if self.groups[first].rank > self.groups[second].rank {
            std::mem::swap(&mut first, &mut second);
        }
        let (early, late) = (&self.groups[first], &self.groups[second]);
        let tallied = || self.tally(early, late).or_else(|| self.tally(late, early));
        let domain = common_domain(self.graph, early.domain, late.domain).or_else(tallied);
        domain.is_some_and(|domain| self.join_in(domain, first, second))
    }

    /// The same for two groups in order of rank, which would have this domain.
    fn join_in(&mut self, domain: Domain, first: usize, second: usize) -> bool {
        let (early, late) = (&self.groups[first], &self.groups[second]);
        let may_join = |link: Joinable| match domain {
            Domain::Tally { .. } => link.in_tally,
            _ => link.otherwise,
        };
        let columns = early.columns.filter(|_| early.columns == late.columns);
        if early.size + late.size > MAX_SIZE
            || early.loops + late.loops > MAX_LOOPS
            || late
                .follows
                .iter()
                .any(|&(unit, link)| !may_join(link) && self.leader[unit] == first)
        {
            return false;
        }
        let mut operands = [&early.operands[..], &late.operands].concat();
        operands.sort_unstable();
        operands.dedup();
        let last = &self.graph.nodes()[self.units[late.members[0]].node];
        let is_allowed = operands.len() <= MAX_OPERANDS
            && crate::switches::Optional::Merging.may_change(&last.op, &last.location);
        let Some(rank) = is_allowed.then(|| self.make_adjacent(first, second)).flatten() else {
            return false;
        };

        let late = &mut self.groups[second];
        let (size, loops) = (late.size, late.loops);
        let (members, follows, followers) = (
            std::mem::take(&mut late.members),
            std::mem::take(&mut late.follows),
            std::mem::take(&mut late.followers),
        );
        members.iter().for_each(|&member| self.leader[member] = first);
        let (joined, leader) = (&mut self.groups[first], &self.leader);
        (joined.domain, joined.operands, joined.rank) = (domain, operands, rank);
        joined.columns = columns;
        joined.size += size;
        joined.loops += loops;
        joined.members.extend(members);
        joined.follows.extend(follows);
        joined.follows.retain(|&(unit, _)| leader[unit] != first);
        joined.followers.extend(followers);
        joined.followers.retain(|&unit| leader[unit] != first);
        true
    }

    /// The tally in which `sums`, which has sums of columns, can take in `other`.
    fn tally(&self, sums: &Merged, other: &Merged) -> Option<Domain> {
        let form = |group: &Merged| match group.domain {
            Domain::Tally { shape, by_rows } => Some((shape, by_rows)),
            _ => group.columns.map(|shape| (shape, false)),
        };
        let (shape, had_rows) = form(sums)?;
        let (rows, count) = (shape.pieces * shape.rows, shape.points());
        let by_rows = match other.domain {
            Domain::Map(points) if points == count || had_rows && points == rows => had_rows,
            domain if domain == (Domain::Rows { rows, count }) => true,
            _ => form(other).filter(|form| form.0 == shape)?.1 || had_rows,
        };
        // Sums alone need no tally.
        let Tallying { widest, pieces, unit, .. } = self.target.tallying;
        let is_busy = shape.pieces * shape.columns.div_ceil(unit) >= pieces;
        let suits = (sums.columns.is_none() || other.columns.is_none())
            && (!by_rows || shape.columns <= widest && is_busy);
        suits.then_some(Domain::Tally { shape, by_rows })
    }

    /// The rank that the two groups can share once what follows them has been moved later; `None`
    /// if some third group must run between them.
    fn make_adjacent(&mut self, first: usize, second: usize) -> Option<usize> {
        let rank = self.groups[first].rank;
        let others = self.groups[second].follows.iter().map(|&(unit, _)| self.leader[unit]);
        if others.filter(|&other| other != first).all(|other| self.groups[other].rank < rank) {
            return Some(rank);
        }
        let mut moved = FxHashSet::default();
        let mut pending = vec![first, second];
        while let Some(group) = pending.pop() {
            for follower in self.groups[group].followers.iter().map(|&unit| self.leader[unit]) {
                if follower == second && group != first || moved.len() > MAX_MOVED {
                    return None;
                }
                if follower != second && moved.insert(follower) {
                    pending.push(follower);
                }
            }
        }
        let mut moved: Vec<usize> = moved.into_iter().collect();
        moved.sort_unstable_by_key(|&group| self.groups[group].rank);
        let rank = self.ranks + 1;
        self.ranks += 1 + moved.len();
        for (later, group) in moved.into_iter().enumerate() {
            self.groups[group].rank = rank + 1 + later;
        }
        Some(rank)
    }
}
