//! Copies part of a graph, in time proportional to that part.

use fusee_graph::{Builder, Graph, Region, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether a copy includes the graph's effects, whatever its outputs depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effects {
    Kept,
    Dropped,
}

/// Adds to `b` the nodes of `graph` between `inputs` and `outputs`, with `twins` standing for the
/// inputs, and gives the outputs' twins.
pub(crate) fn copy(
    b: &mut Builder,
    graph: &Graph,
    inputs: &[Value],
    twins: &[Value],
    outputs: &[Value],
    effects: Effects,
) -> Values {
    let mut mapped: FxHashMap<Value, Value> =
        inputs.iter().copied().zip(twins.iter().copied()).collect();
    let defining = |value: &Value| (!mapped.contains_key(value)).then(|| graph.node_index(*value));
    let mut pending: Vec<usize> = outputs.iter().filter_map(defining).collect();
    if effects == Effects::Kept && graph.has_effects() {
        pending.extend(
            (0..graph.nodes().len()).filter(|&index| graph.nodes()[index].op.has_effects()),
        );
    }
    let mut seen = FxHashSet::default();
    while let Some(index) = pending.pop() {
        if seen.insert(index) {
            pending.extend(graph.nodes()[index].args.iter().filter_map(defining));
        }
    }
    let mut order: Vec<usize> = seen.into_iter().collect();
    order.sort_unstable();

    let outer = b.location.clone();
    for node in order.into_iter().map(|index| &graph.nodes()[index]) {
        let args: Values = node.args.iter().map(|arg| mapped[arg]).collect();
        b.location.clone_from(&node.location);
        for (old, new) in node.results().zip(b.add_multi(node.op.clone(), &args)) {
            mapped.entry(old).or_insert(new);
        }
    }
    b.location = outer;
    outputs.iter().map(|output| mapped[output]).collect()
}

/// The part of `graph` between `inputs` and `outputs`, as a graph of its own.
pub(crate) fn extract(
    graph: &Graph,
    inputs: &[Value],
    outputs: &[Value],
    effects: Effects,
) -> Region {
    let mut b = Builder::new();
    let parameters = b.parameters_like(graph, inputs);
    let results = copy(&mut b, graph, inputs, &parameters, outputs, effects);
    b.finish(&results)
}
