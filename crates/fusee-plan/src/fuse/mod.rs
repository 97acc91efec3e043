//! Groups the operations of one graph into kernels, and orders them.
//!
//! First [`anchors`] picks the values that may be stored; every other one is recomputed within
//! whatever reads it. Then [`merge`] joins anchors that can share one pass over memory, after which
//! only those that another group reads are stored. Last, [`order`] puts the groups in sequence.

mod anchors;
mod columns;
mod merge;
mod order;
pub(crate) mod reasons;
mod units;
mod updates;

use fusee_graph::{Builder, Graph, Location, Op, Region, Value, Values};

pub use self::columns::Columns;
use self::merge::Merged;
use self::units::{Domain, Unit};
pub(crate) use self::updates::updated_operand;
use crate::Target;
use crate::subgraph::{Effects, copy};

/// One step of a graph, before it has memory.
pub(crate) enum Task {
    /// A generated kernel.
    Fused(Group),
    /// The node at this position, which is not generated.
    Opaque(usize),
}

impl Task {
    /// The values that the task reads, each as often as it names it.
    pub fn operands(&self, graph: &Graph) -> Values {
        match self {
            Task::Fused(group) => {
                let tables = group.outputs.iter().filter_map(|output| output.table);
                group.inputs.iter().map(|input| input.value).chain(tables).collect()
            }
            Task::Opaque(node) => graph.nodes()[*node].args.clone(),
        }
    }
}

/// Operations that run as one kernel.
pub(crate) struct Group {
    /// Its parameters are the `inputs`, then the tables that outputs update.
    pub graph: Region,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub location: Location,
}

pub(crate) struct Input {
    pub value: Value,
    /// Whether each element is read only where the same element of a `dense` output is computed.
    pub dense: bool,
}

pub(crate) struct Output {
    pub value: Value,
    /// Whether it has one element for each point of the kernel's domain, and is written last.
    pub dense: bool,
    /// The tensor that it differs from only where the kernel writes.
    pub table: Option<Value>,
}

/// The value whose memory holds `value`.
pub(crate) fn storage(graph: &Graph, mut value: Value) -> Value {
    while let Op::Reshape(_) = graph.node(value).op {
        value = graph.node(value).args[0];
    }
    value
}

/// Whether generated kernels compute `op`.
fn is_generated(op: &Op) -> bool {
    !matches!(
        op,
        Op::Parameter(..)
            | Op::Constant(_)
            | Op::Routine(_)
            | Op::Sweep(_)
            | Op::While(_)
            | Op::Case(_)
            | Op::Spread(_)
            | Op::Barrier
            | Op::CustomCall(_)
            | Op::Exchange(_)
    )
}

/// The number of leading operands that `op` updates.
fn table_count(op: &Op, operands: usize) -> usize {
    match op {
        Op::DynamicUpdateSlice => 1,
        Op::Scatter(_) => operands / 2,
        _ => 0,
    }
}

/// The tasks of `graph`, in order. Each pair in `replaces` is a parameter and the result that is to
/// take over its memory.
pub(crate) fn fuse(
    graph: &Graph,
    replaces: &[(Value, Value)],
    in_loop: bool,
    target: &Target,
) -> Vec<Task> {
    let grouping = Grouping::of(graph, in_loop, target);
    order::order(&grouping, replaces).into_iter().map(|group| grouping.task(group)).collect()
}

/// The groups of one graph, in no order yet.
struct Grouping<'g> {
    graph: &'g Graph,
    units: Vec<Unit>,
    /// For each node that has one.
    unit_of: Vec<Option<usize>>,
    groups: Vec<Merged>,
    /// For each unit.
    group_of: Vec<usize>,
    /// For each value, whether it is a result.
    is_result: Vec<bool>,
    /// For each value, whether it is a result or another group reads it.
    escapes: Vec<bool>,
}

impl<'g> Grouping<'g> {
    fn of(graph: &'g Graph, in_loop: bool, target: &Target) -> Self {
        let (units, unit_of) = units::collect(graph, &anchors::choose(graph));
        let groups = merge::merge(graph, &units, target, in_loop);
        let mut group_of = vec![0; units.len()];
        for (index, group) in groups.iter().enumerate() {
            group.members.iter().for_each(|&member| group_of[member] = index);
        }
        let mut is_result = vec![false; graph.value_count()];
        graph.results().iter().for_each(|&result| is_result[storage(graph, result).index()] = true);
        let mut escapes = is_result.clone();
        let mut this =
            Grouping { graph, units, unit_of, groups, group_of, is_result, escapes: Vec::new() };
        for (unit, &group) in this.units.iter().zip(&this.group_of) {
            let foreign = unit.reads.iter().filter(|read| this.home(read.value) != Some(group));
            foreign.for_each(|read| escapes[read.value.index()] = true);
        }
        this.escapes = escapes;
        this
    }

    /// The group that makes `value`.
    fn home(&self, value: Value) -> Option<usize> {
        self.unit_of[self.graph.node_index(value)].map(|unit| self.group_of[unit])
    }

    fn members(&self, group: usize) -> impl Iterator<Item = &Unit> {
        self.groups[group].members.iter().map(|&member| &self.units[member])
    }

    fn task(&self, group: usize) -> Task {
        match &self.groups[group] {
            Merged { domain: Domain::Opaque, members, .. } => {
                Task::Opaque(self.units[members[0]].node)
            }
            _ => Task::Fused(self.kernel(group)),
        }
    }

    fn kernel(&self, group: usize) -> Group {
        let (graph, domain) = (self.graph, self.groups[group].domain);
        let is_inside = |value: Value| self.home(value) == Some(group);
        let is_dense = |value: Value| domain.streamed() == Some(graph.ty(value).count());
        let (mut inputs, mut outputs) = (Vec::<Input>::new(), Vec::new());
        let mut location = Location::default();
        for unit in self.members(group) {
            let node = &graph.nodes()[unit.node];
            let tables = &node.args[..table_count(&node.op, node.args.len())];
            for read in unit.reads[tables.len()..].iter().filter(|read| !is_inside(read.value)) {
                let dense = read.is_in_step() && is_dense(read.value);
                match inputs.iter_mut().find(|input| input.value == read.value) {
                    Some(known) => known.dense &= dense,
                    None => inputs.push(Input { value: read.value, dense }),
                }
            }
            for (position, value) in node.results().enumerate() {
                let table = tables.get(position).map(|&table| storage(graph, table));
                if self.escapes[value.index()] || table.is_some() {
                    outputs.push(Output {
                        value,
                        dense: table.is_none() && is_dense(value),
                        table,
                    });
                }
            }
            location.clone_from(&node.location);
        }

        Group { graph: extract(graph, &inputs, &outputs), inputs, outputs, location }
    }
}

/// The part of `graph` between `inputs` and `outputs`, as [`Group::graph`] has it.
fn extract(graph: &Graph, inputs: &[Input], outputs: &[Output]) -> Region {
    let mut b = Builder::new();
    let read: Values = inputs.iter().map(|input| input.value).collect();
    let parameters = b.parameters_like(graph, &read);
    let updated: Values =
        outputs.iter().filter(|output| output.table.is_some()).map(|output| output.value).collect();
    let tables = b.parameters_like(graph, &updated);
    let values: Values = outputs.iter().map(|output| output.value).collect();

    // An update's table is a parameter of its own, even if the same value is read as well.
    let (mut known, mut twins) = (read, parameters);
    for first in
        (0..updated.len()).filter(|&first| graph.node(updated[first]).result(0) == updated[first])
    {
        let node = graph.node(updated[first]);
        let count = node.results().len();
        let rest = copy(&mut b, graph, &known, &twins, &node.args[count..], Effects::Dropped);
        b.location.clone_from(&node.location);
        twins.extend(b.add_multi(node.op.clone(), &[&tables[first..][..count], &rest].concat()));
        known.extend(node.results());
    }
    let results = copy(&mut b, graph, &known, &twins, &values, Effects::Dropped);
    b.finish(&results)
}
