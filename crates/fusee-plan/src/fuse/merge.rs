//! Joins units that can run in one pass over memory: a producer with a consumer that walks it in
//! order, and siblings that read the same tensor.

use fusee_graph::{Graph, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::units::{Domain, Unit};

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
    size: usize,
    loops: usize,
    /// The stored values that members read or make.
    operands: Vec<Value>,
    /// Units of other groups that this one follows, and whether it may join them.
    follows: Vec<(usize, bool)>,
    /// Units that follow this group.
    followers: Vec<usize>,
    /// Groups can run in increasing order of rank.
    rank: usize,
}

/// The groups that `units` form. Unrelated ones of at most `launch_bound` points are joined too, if
/// they run `in_loop` or have inner loops alike.
pub(super) fn merge(
    graph: &Graph,
    units: &[Unit],
    launch_bound: usize,
    in_loop: bool,
) -> Vec<Merged> {
    let mut merger = Merger { graph, groups: Vec::new(), leader: Vec::new(), ranks: 0 };
    let mut readers: Vec<Vec<usize>> = vec![Vec::new(); graph.value_count()];
    let mut alike: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, unit) in units.iter().enumerate() {
        merger.add(unit);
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
            .filter(|read| inner || read.aligned && graph.ty(read.value).count() == points);
        for read in shared {
            let earlier = &mut readers[read.value.index()];
            candidates.extend(earlier.iter().rev().take(SIBLINGS));
            earlier.push(index);
        }
        if points <= launch_bound && (in_loop || inner) {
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

fn points(domain: Domain) -> Option<usize> {
    if let Domain::Inner { count, .. } = domain { Some(count) } else { domain.streamed() }
}

struct Merger<'a> {
    graph: &'a Graph,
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
        self.ranks += 1;
        self.leader.push(index);
        self.groups.push(Merged {
            members: vec![index],
            domain: unit.domain,
            size: unit.size,
            loops: usize::from(!matches!(unit.domain, Domain::Map(_))),
            operands,
            follows: unit.follows.clone(),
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
        let Some(domain) = self.common_domain(early.domain, late.domain) else { return false };
        if early.size + late.size > MAX_SIZE
            || early.loops + late.loops > MAX_LOOPS
            || late.follows.iter().any(|&(unit, in_line)| !in_line && self.leader[unit] == first)
        {
            return false;
        }
        let mut operands = [&early.operands[..], &late.operands].concat();
        operands.sort_unstable();
        operands.dedup();
        let Some(rank) =
            (operands.len() <= MAX_OPERANDS).then(|| self.make_adjacent(first, second)).flatten()
        else {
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
        joined.size += size;
        joined.loops += loops;
        joined.members.extend(members);
        joined.follows.extend(follows);
        joined.follows.retain(|&(unit, _)| leader[unit] != first);
        joined.followers.extend(followers);
        joined.followers.retain(|&unit| leader[unit] != first);
        true
    }

    fn common_domain(&self, a: Domain, b: Domain) -> Option<Domain> {
        match (a, b) {
            (Domain::Map(points), other) | (other, Domain::Map(points)) => match other {
                Domain::Rows { rows, .. } if rows == points => Some(other),
                _ => (self::points(other) == Some(points)).then_some(other),
            },
            (Domain::Rows { .. }, Domain::Rows { .. }) => (a == b).then_some(a),
            (Domain::Inner { node: x, .. }, Domain::Inner { node: y, .. }) => {
                let (x, y) = (&self.graph.nodes()[x], &self.graph.nodes()[y]);
                let same_loops = match (&x.op, &y.op) {
                    (Op::Reduce(left, _), Op::Reduce(right, _)) => left == right,
                    (Op::ReduceWindow(left, _), Op::ReduceWindow(right, _)) => left == right,
                    _ => false,
                };
                (same_loops && self.graph.ty(x.args[0]).shape == self.graph.ty(y.args[0]).shape)
                    .then_some(a)
            }
            _ => None,
        }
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
