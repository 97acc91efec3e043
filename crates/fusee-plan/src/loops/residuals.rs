//! Keeps a loop from stacking what a later loop can cheaply compute from its other stacks.
//!
//! The gradient of a scan stacks both `s` and `s * (1 - s)`. The second is first computed after its
//! loop, from the whole stack of `s`, and then row by row in the loop that reads it. The arithmetic
//! only moves, and is never repeated.

use fusee_graph::{Builder, Elementwise, Graph, Node, Op, Region, Value, Values};
use rustc_hash::FxHashMap;

use super::filled::{Stack, Stacks};
use super::{Counter, Site, rewrite_loops};
use crate::cost::node_work;
use crate::fuse::storage;
use crate::passes::is_control_flow;

/// The most work for each element that moves. More would cost more than the load that it saves.
const MAX_WORK: u32 = 8;

/// `graph` without such stacks; `None` if it has none.
pub(crate) fn drop_residuals(graph: &Graph) -> Option<Region> {
    let mut found = Survey::default();
    survey(graph, &mut found);
    if found.is_empty() {
        return None;
    }
    let after = rewrite_loops(graph, false, &|b, site, args| {
        Some(compute_after(b, &site.node.op, found.get(&std::ptr::from_ref(site.node))?, args))
    })?;
    rewrite_loops(&after, false, &compute_within).or(Some(after))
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

/// A stack that follows from others of its loop.
struct Derived<'a> {
    position: usize,
    formula: Formula<'a>,
    /// The position of the stack that holds each leaf.
    sources: Vec<usize>,
}

/// The derived stacks of each loop that has some, by the address of its node.
type Survey<'a> = FxHashMap<*const Node, Vec<Derived<'a>>>;

fn survey<'a>(graph: &'a Graph, found: &mut Survey<'a>) {
    for node in graph.nodes().iter().filter(|node| is_control_flow(&node.op)) {
        match derived_stacks(graph, node) {
            Some(derived) => _ = found.insert(node, derived),
            None => node.op.regions().iter().for_each(|region| survey(region, found)),
        }
    }
}

fn derived_stacks<'a>(outer: &Graph, node: &'a Node) -> Option<Vec<Derived<'a>>> {
    let body = node.op.regions().last()?;
    let is_update = |&&result: &&Value| body.node(result).op == Op::DynamicUpdateSlice;
    body.results().iter().filter(is_update).nth(1)?;
    let Stacks { body, uses, all } = Stacks::of(outer, node)?;
    let shape = |stack: &Stack| &body.ty(body.parameters()[stack.position]).shape;
    let derive = |stack: &Stack| {
        let formula = Formula::of(body, &uses, stack.row);
        let source = |&leaf: &Value| {
            let holds_leaf = |other: &&Stack| {
                storage(body, other.row) == storage(body, leaf)
                    && (other.index, shape(other)) == (stack.index, shape(stack))
            };
            let first = all.iter().find(holds_leaf)?;
            (first.position != stack.position).then_some(first.position)
        };
        let sources = formula.leaves.iter().map(source).collect::<Option<_>>()?;
        Some(Derived { position: stack.position, formula, sources })
    };
    Some(Vec::from_iter(all.iter().filter_map(derive))).filter(|derived| !derived.is_empty())
}

/// The loop `op`, with its `derived` stacks computed from its results.
fn compute_after(b: &mut Builder, op: &Op, derived: &[Derived], args: &[Value]) -> Values {
    let stacked = b.add_multi(op.clone(), args);
    let mut results = stacked.clone();
    for Derived { position, formula, sources } in derived {
        let twins: Values = sources.iter().map(|&source| stacked[source]).collect();
        results[*position] = formula.apply(b, &twins, &b.shape(stacked[*position]));
    }
    results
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
