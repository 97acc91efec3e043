//! Describes each anchor, and each operation that is not generated: its loops and what it reads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fusee_graph::{Graph, Op, Padding, Value, inverse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::updates::overwritten;
use super::{Columns, is_generated, storage, table_count};

/// The loops that a unit or a group runs, over the row-major positions of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Domain {
    /// Not generated.
    Opaque,
    /// A scatter, which shares its loops only with a scan that makes its updates.
    Scatter,
    /// One point for each of this many elements.
    Map(usize),
    /// `rows` rows of `count / rows` points; values have an element for each row, or each point.
    Rows { rows: usize, count: usize },
    /// Each of `count` points runs an inner loop like that of the node at this position.
    Inner { count: usize, node: usize },
    /// A scan over this many points.
    Scan(usize),
    /// Sums of columns, with values that have an element for each point or, `by_rows`, each row.
    Tally { shape: Columns, by_rows: bool },
}

impl Domain {
    /// The number of points, if each is visited by one lane only.
    pub fn streamed(self) -> Option<usize> {
        match self {
            Domain::Map(count) | Domain::Rows { count, .. } | Domain::Scan(count) => Some(count),
            Domain::Tally { shape, .. } => Some(shape.points()),
            Domain::Opaque | Domain::Scatter | Domain::Inner { .. } => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub value: Value,
    walk: Walk,
}

/// How the domain walks a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Walk {
    /// In row-major order, dwelling equally on each element.
    InOrder,
    /// As the leading corner of this padded value, which it walks in order.
    Within(Value),
    /// As the operand of this transposed value, which it walks in order.
    Across(Value),
    /// In order again, but for what padding replaces: one view has undone another.
    Restored,
    Otherwise,
}

impl Read {
    /// Whether the domain walks the whole value in order, so that it could compute it on the way.
    pub fn is_aligned(self) -> bool {
        self.walk == Walk::InOrder
    }

    /// Whether each element is read only when a walk in order would reach it.
    pub fn is_in_step(self) -> bool {
        matches!(self.walk, Walk::InOrder | Walk::Restored)
    }
}

/// An anchor with the expression that it inlines, or an operation that is not generated.
pub(super) struct Unit {
    pub node: usize,
    pub domain: Domain,
    /// Its form, if it is a sum of columns.
    pub columns: Option<Columns>,
    /// The stored values that it reads, its tables first.
    pub reads: Vec<Read>,
    /// The number of operations inlined.
    pub size: usize,
    /// The earlier units that it must follow, each with whether the two may share a kernel.
    pub follows: Vec<(usize, bool)>,
}

/// The units in an order in which they can run, and the unit of each node that has one.
pub(super) fn collect(graph: &Graph, anchors: &[bool]) -> (Vec<Unit>, Vec<Option<usize>>) {
    let mut units = Vec::new();
    let mut unit_of = vec![None; graph.nodes().len()];
    let (mut seen, mut last_effect) = (FxHashSet::default(), None);
    for (index, node) in graph.nodes().iter().enumerate() {
        let is_task =
            !is_generated(&node.op) && !matches!(node.op, Op::Parameter(..) | Op::Constant(_));
        if !anchors[index] && !is_task {
            continue;
        }
        seen.clear();
        let mut unit = describe(graph, anchors, index, &mut seen);
        for read in &unit.reads {
            let source = graph.node(read.value);
            let in_line = read.is_aligned() && table_count(&source.op, source.args.len()) == 0;
            unit.follows
                .extend(unit_of[graph.node_index(read.value)].map(|earlier| (earlier, in_line)));
        }
        if node.op.has_effects() {
            unit.follows.extend(last_effect.replace(units.len()).map(|earlier| (earlier, false)));
        }
        unit_of[index] = Some(units.len());
        units.push(unit);
    }
    if read_before_updating(graph, &mut units) {
        units = sorted(units, &mut unit_of);
    }
    (units, unit_of)
}

fn describe(graph: &Graph, anchors: &[bool], index: usize, seen: &mut FxHashSet<Read>) -> Unit {
    let node = &graph.nodes()[index];
    let count = |value: Value| graph.ty(value).count();
    let domain = match &node.op {
        op if !is_generated(op) => Domain::Opaque,
        Op::Scatter(_) => Domain::Scatter,
        Op::DynamicUpdateSlice => Domain::Map(count(node.args[1])),
        Op::Scan { .. } => Domain::Scan(count(node.args[0])),
        Op::Reduce(..) if keeps_order(graph, index, 0) => {
            Domain::Rows { rows: count(node.result(0)), count: count(node.args[0]) }
        }
        Op::Reduce(..) | Op::ReduceWindow(..) | Op::Dot(_) | Op::Conv(_) => {
            Domain::Inner { count: count(node.result(0)), node: index }
        }
        _ => Domain::Map(count(node.result(0))),
    };
    let columns = Columns::of(graph, node);
    let whole = if domain == Domain::Opaque {
        node.args.len()
    } else {
        table_count(&node.op, node.args.len())
    };
    let mut reads: Vec<Read> = node.args[..whole]
        .iter()
        .map(|&arg| Read { value: storage(graph, arg), walk: Walk::Otherwise })
        .collect();

    // Within a tally, a sum of columns walks its operand in order too.
    let sums = |at: usize, position| at == index && position == 0 && columns.is_some();
    let operands = |index: usize, walk: Walk| {
        let args = graph.nodes()[index].args.iter().enumerate().rev();
        args.map(move |(position, &value)| match sums(index, position) {
            true => Read { value, walk },
            false => Read { value, walk: operand_walk(graph, index, position, walk) },
        })
    };
    let mut pending: Vec<Read> =
        operands(index, Walk::InOrder).take(node.args.len() - whole).collect();
    while let Some(read) = pending.pop() {
        let source = graph.node_index(read.value);
        if !seen.insert(read) {
            continue;
        }
        if anchors[source] || !is_generated(&graph.nodes()[source].op) {
            reads.push(read);
        } else {
            pending.extend(operands(source, read.walk));
        }
    }
    Unit { node: index, domain, columns, reads, size: seen.len() + 1, follows: Vec::new() }
}

/// How this operand of a node is walked, given the `walk` of the node.
fn operand_walk(graph: &Graph, index: usize, position: usize, walk: Walk) -> Walk {
    let node = &graph.nodes()[index];
    let appends = |pad: &Padding| pad.low == 0 && pad.interior == 0;
    match (walk, &node.op) {
        (_, Op::Elementwise(_)) | (Walk::Restored, Op::Reshape(_)) => walk,
        (Walk::InOrder, Op::Pad(padding)) if position == 0 && padding.iter().all(appends) => {
            Walk::Within(node.result(0))
        }
        (Walk::InOrder, _) if keeps_order(graph, index, position) => walk,
        (Walk::Within(padded), Op::Slice(ranges))
            if ranges.iter().all(|range| range.start == 0 && range.stride == 1)
                && graph.ty(node.args[0]).shape == graph.ty(padded).shape =>
        {
            Walk::Restored
        }
        (Walk::InOrder, Op::Transpose(_)) => Walk::Across(node.result(0)),
        (Walk::Across(transposed), Op::Transpose(order))
            if graph.node(transposed).op == Op::Transpose(inverse(order)) =>
        {
            Walk::Restored
        }
        _ => Walk::Otherwise,
    }
}

/// Whether walking a node in row-major order walks this operand in row-major order too.
fn keeps_order(graph: &Graph, index: usize, position: usize) -> bool {
    let node = &graph.nodes()[index];
    let from = &graph.ty(node.args[position]).shape;
    let proper = |shape: &[usize], dim: usize| shape[dim] != 1;
    match &node.op {
        Op::Elementwise(_) | Op::Reshape(_) => true,
        Op::Broadcast { shape, dims } => {
            let kept = (0..dims.len()).filter(|&dim| proper(from, dim)).map(|dim| dims[dim]);
            kept.zip((0..shape.len()).filter(|&dim| proper(shape, dim)))
                .all(|(kept, leading)| kept == leading)
        }
        Op::Reduce(dims, _) if position < node.args.len() / 2 => (0..from.len())
            .filter(|&dim| proper(from, dim))
            .map(|dim| dims.contains(&dim))
            .is_sorted(),
        Op::Scan { .. } => position < node.args.len() / 2,
        Op::DynamicUpdateSlice => position == 1,
        Op::Scatter(scatter) => scatter.unique && position > node.args.len() / 2,
        _ => false,
    }
}

/// Makes each update follow the other readers of its table wherever it can, so that it need not
/// copy the table. Says whether some unit now follows a later one.
fn read_before_updating(graph: &Graph, units: &mut [Unit]) -> bool {
    let tables = |(index, unit): (usize, &Unit)| {
        overwritten(graph, &graph.nodes()[unit.node]).map(move |table| (index, table))
    };
    let updates: Vec<(usize, Value)> = units.iter().enumerate().flat_map(tables).collect();
    let mut readers: FxHashMap<Value, Vec<usize>> =
        updates.iter().map(|&(_, table)| (table, Vec::new())).collect();
    let is_update: FxHashSet<(usize, Value)> = updates.iter().copied().collect();
    for (index, unit) in units.iter().enumerate() {
        for read in unit.reads.iter().filter(|read| !is_update.contains(&(index, read.value))) {
            readers.entry(read.value).and_modify(|readers| readers.push(index));
        }
    }
    // A unit below `floor` cannot lead to the update in hand, since no chain of edges to later
    // units spans the gap. `reach` is the last unit that such an edge leads to.
    let (mut floor, mut reach) = (0, None);
    for (update, table) in updates {
        if reach < Some(update) {
            floor = update;
        }
        for reader in readers.remove(&table).unwrap_or_default() {
            if !may_follow(units, reader, update, floor) {
                units[update].follows.push((reader, false));
                reach = reach.max((reader > update).then_some(reader));
            }
        }
    }
    reach.is_some()
}

/// Whether `unit` is or follows `earlier`, or finding out would take too long.
fn may_follow(units: &[Unit], unit: usize, earlier: usize, floor: usize) -> bool {
    const BUDGET: usize = 4096;
    let (mut pending, mut seen) = (vec![unit], FxHashSet::default());
    while let Some(next) = pending.pop() {
        if next == earlier || seen.len() > BUDGET {
            return true;
        }
        if next >= floor && seen.insert(next) {
            pending.extend(units[next].follows.iter().map(|&(before, _)| before));
        }
    }
    false
}

/// `units` in the order nearest to the present one in which each follows only earlier ones.
fn sorted(units: Vec<Unit>, unit_of: &mut [Option<usize>]) -> Vec<Unit> {
    let mut waiting: Vec<usize> = units.iter().map(|unit| unit.follows.len()).collect();
    let mut followers = vec![Vec::new(); units.len()];
    for (index, unit) in units.iter().enumerate() {
        unit.follows.iter().for_each(|&(before, _)| followers[before].push(index));
    }
    let mut ready: BinaryHeap<_> =
        (0..units.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let (mut rank, mut next) = (vec![0; units.len()], 0);
    while let Some(Reverse(index)) = ready.pop() {
        (rank[index], next) = (next, next + 1);
        for &follower in &followers[index] {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then_some(Reverse(follower)));
        }
    }
    let mut units = units;
    for (index, unit) in units.iter_mut().enumerate() {
        unit.follows.iter_mut().for_each(|(before, _)| *before = rank[*before]);
        unit_of[unit.node] = Some(rank[index]);
    }
    units.sort_by_key(|unit| unit_of[unit.node]);
    units
}
