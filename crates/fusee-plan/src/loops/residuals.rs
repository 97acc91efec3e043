//! Keeps a loop from stacking what a later loop can cheaply compute from its other stacks.
//!
//! The gradient of a scan stacks both `s` and `s * (1 - s)`. The second is first computed after its
//! loop, from the whole stack of `s`, and then row by row in the loop that reads it. The arithmetic
//! only moves, and is never repeated.

use fusee_graph::{Binary, Builder, Elementwise, Graph, Node, Op, Region, Value, Values};

use super::{Counter, Site, rewrite_loops};
use crate::cost::node_work;
use crate::fuse::storage;
use crate::passes::is_control_flow;

/// The most work for each element that moves. More would cost more than the load that it saves.
const MAX_WORK: u32 = 8;

/// `graph` without such stacks; `None` if it has none.
pub(crate) fn drop_residuals(graph: &Graph) -> Option<Region> {
    if !has_derived_stack(graph) {
        return None;
    }
    let after = rewrite_loops(graph, false, &compute_after)?;
    rewrite_loops(&after, false, &compute_within).or(Some(after))
}

fn has_derived_stack(graph: &Graph) -> bool {
    graph.nodes().iter().filter(|node| is_control_flow(&node.op)).any(|node| {
        Stacks::of(graph, node).is_some_and(|stacks| stacks.derived().next().is_some())
            || node.op.regions().iter().any(|region| has_derived_stack(region))
    })
}

/// Cheap elementwise operations, each with one use, from some leaves and constants to a root.
struct Formula<'a> {
    graph: &'a Graph,
    root: Value,
    leaves: Values,
}

impl<'a> Formula<'a> {
    /// All that `root` alone needs, which may be nothing: it is then its own leaf.
    fn of(graph: &'a Graph, uses: &[u32], root: Value) -> Self {
        let (mut pending, mut leaves, mut work) = (vec![root], Values::new(), 0);
        while let Some(value) = pending.pop() {
            let node = graph.node(value);
            let can_move = matches!(node.op, Op::Elementwise(_) | Op::Reshape(_))
                && uses[value.index()] == 1
                && work + node_work(graph, node) <= MAX_WORK;
            if graph.splat(value).is_some() {
                continue;
            } else if can_move {
                work += node_work(graph, node);
                pending.extend(node.args.iter().copied());
            } else if !leaves.contains(&value) {
                leaves.push(value);
            }
        }
        Formula { graph, root, leaves }
    }

    /// The formula on `twins` of its leaves, which have this `shape`.
    fn apply(&self, b: &mut Builder, twins: &[Value], shape: &[usize]) -> Value {
        self.value(b, self.root, twins, shape)
    }

    fn value(&self, b: &mut Builder, value: Value, twins: &[Value], shape: &[usize]) -> Value {
        if let Some(leaf) = self.leaves.iter().position(|&leaf| leaf == value) {
            return twins[leaf];
        }
        if let Some(scalar) = self.graph.splat(value) {
            return b.full(shape, scalar);
        }
        let node = self.graph.node(value);
        let args: Values = node.args.iter().map(|&arg| self.value(b, arg, twins, shape)).collect();
        b.location.clone_from(&node.location);
        if let Op::Reshape(_) = node.op { args[0] } else { b.add(node.op.clone(), &args) }
    }
}

/// A carried value that no trip reads, and of which each row is written by one trip.
struct Stack {
    position: usize,
    row: Value,
    /// Which row a trip writes.
    index: Value,
}

/// The stacks of one loop.
struct Stacks<'a> {
    body: &'a Graph,
    uses: Vec<u32>,
    all: Vec<Stack>,
}

impl<'a> Stacks<'a> {
    fn of(outer: &Graph, node: &'a Node) -> Option<Self> {
        let Op::While([condition, body]) = &node.op else { return None };
        let is_update = |&&result: &&Value| body.node(result).op == Op::DynamicUpdateSlice;
        body.results().iter().filter(is_update).nth(1)?;
        let (counter, uses) = (Counter::of(outer, condition, body, &node.args)?, body.use_counts());
        let stack = |position: usize| {
            let (table, result) = (body.parameters()[position], body.results()[position]);
            let update = body.node(result);
            let &[updated, row, index, ..] = &update.args[..] else { return None };
            let (whole, part) = (&body.ty(table).shape, &body.ty(row).shape);
            let is_stack = update.op == Op::DynamicUpdateSlice
                && updated == table
                && uses[table.index()] == 1
                && whole[0] as u64 == counter.trips
                && part[0] == 1
                && part[1..] == whole[1..]
                && counts_trips(body, counter, index);
            is_stack.then_some(Stack { position, row, index })
        };
        let all = (0..body.results().len()).filter_map(stack).collect();
        Some(Stacks { body, uses, all })
    }

    /// Each stack that follows from others: its position, its formula, and the positions of those.
    fn derived(&self) -> impl Iterator<Item = (usize, Formula<'a>, Vec<usize>)> {
        let shape = |stack: &Stack| &self.body.ty(self.body.parameters()[stack.position]).shape;
        self.all.iter().filter_map(move |stack| {
            let formula = Formula::of(self.body, &self.uses, stack.row);
            let source = |&leaf: &Value| {
                let holds_leaf = |other: &&Stack| {
                    storage(self.body, other.row) == storage(self.body, leaf)
                        && (other.index, shape(other)) == (stack.index, shape(stack))
                };
                let first = self.all.iter().find(holds_leaf)?;
                (first.position != stack.position).then_some(first.position)
            };
            let sources = formula.leaves.iter().map(source).collect::<Option<_>>()?;
            Some((stack.position, formula, sources))
        })
    }
}

/// Whether `index` is the number of the trip, counted from the first or from the last.
fn counts_trips(body: &Graph, counter: Counter, mut index: Value) -> bool {
    // The index is `sign * value + offset`. Wrapping on the way cannot change one that fits.
    let (mut sign, mut offset) = (1, 0);
    let greatest = body.ty(index).dtype.integer_range().map_or(0, |range| range.1);
    let constant = |value: Value| body.splat(value)?.to_int();
    while index != body.parameters()[counter.position] {
        let node = body.node(index);
        let second = match node.op {
            Op::Elementwise(Elementwise::Binary(Binary::Add)) => 1,
            Op::Elementwise(Elementwise::Binary(Binary::Sub)) => -1,
            _ => return false,
        };
        (index, offset, sign) = match (constant(node.args[0]), constant(node.args[1])) {
            (_, Some(term)) => (node.args[0], offset + sign * second * term, sign),
            (Some(term), _) => (node.args[1], offset + sign * term, sign * second),
            _ => return false,
        };
    }
    let (first, last) = (sign * counter.start + offset, counter.trips as i128 - 1);
    last <= greatest && [(0, 1), (last, -1)].contains(&(first, sign * counter.step))
}

/// The loop at `site`, with its derived stacks computed from its results.
fn compute_after(b: &mut Builder, site: &Site, args: &[Value]) -> Option<Values> {
    let stacks = Stacks::of(site.graph, site.node)?;
    stacks.derived().next()?;
    let stacked = b.add_multi(site.node.op.clone(), args);
    let mut results = stacked.clone();
    for (position, formula, sources) in stacks.derived() {
        let twins: Values = sources.iter().map(|&source| stacked[source]).collect();
        results[position] = formula.apply(b, &twins, &b.shape(stacked[position]));
    }
    Some(results)
}

/// The loop at `site`, computing the slices of those invariants that are formulas of the others.
fn compute_within(b: &mut Builder, site: &Site, args: &[Value]) -> Option<Values> {
    let Op::While([condition, body]) = &site.node.op else { return None };
    let trips = Counter::of(b, condition, body, args)?.trips;
    let (outer, carried, uses) = (site.graph, body.results().len(), body.use_counts());
    // A product of a plain row can leave the loop, and must find it plain.
    let mut is_arithmetic_only = vec![true; body.value_count()];
    for node in body.nodes() {
        let is_arithmetic = match node.op {
            Op::Elementwise(op) => !matches!(op, Elementwise::Convert(_)),
            Op::Reshape(_) => true,
            _ => false,
        };
        let read = node.args.iter().map(|&arg| storage(body, arg));
        read.for_each(|value| is_arithmetic_only[value.index()] &= is_arithmetic);
    }
    let operand = |leaf: &Value| (carried..args.len()).find(|&at| site.node.args[at] == *leaf);
    let formula = |slice: &Node| {
        let (Op::DynamicSlice(_), &[table, ..]) = (&slice.op, &slice.args[..]) else { return None };
        let Op::Parameter(position, ref ty) = body.node(table).op else { return None };
        let (root, part) = (site.node.args[position], slice.result(0));
        let formula = Formula::of(outer, site.uses, root);
        let is_source = |leaf: &Value| *leaf != root && outer.ty(*leaf).shape == ty.shape;
        let sources = formula.leaves.iter().map(operand).collect::<Option<Vec<_>>>()?;
        let pays = position >= carried
            && uses[table.index()] == 1
            && is_arithmetic_only[part.index()]
            && trips.saturating_mul(body.ty(part).count() as u64) <= ty.count() as u64
            && formula.leaves.iter().all(is_source);
        pays.then_some((formula, sources))
    };
    body.nodes().iter().find_map(formula)?;

    let mut inner = Builder::new();
    let parameters = inner.parameters_like(body, body.parameters());
    let results = inner.replay(body, &parameters, |b, node, args| {
        let Some((formula, sources)) = formula(node) else {
            return b.try_add(node.op.clone(), args);
        };
        let slice = |&at: &usize| b.add(node.op.clone(), &[&[parameters[at]], &args[1..]].concat());
        let twins: Values = sources.iter().map(slice).collect();
        Ok([formula.apply(b, &twins, &body.ty(node.result(0)).shape)][..].into())
    });
    let body = inner.finish(&results.ok()?);
    Some(b.add_multi(Op::While([condition.clone(), body]), args))
}
