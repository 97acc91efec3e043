//! Copies part of a graph, in time proportional to that part.

use fusee_graph::{Builder, Graph, Region, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether a copy includes the graph's effects, whatever its outputs depend on, and keeps its order.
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
    let mut pending: Vec<(usize, bool)> =
        outputs.iter().rev().filter_map(defining).map(|index| (index, false)).collect();
    if effects == Effects::Kept && graph.has_effects() {
        let all = 0..graph.nodes().len();
        pending.extend(
            all.filter(|&index| graph.nodes()[index].op.has_effects()).map(|index| (index, false)),
        );
    }
    // Depth first, so that equal expressions are copied in equal order wherever they stood.
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some((index, operands_done)) = pending.pop() {
        if operands_done {
            order.push(index);
        } else if seen.insert(index) {
            pending.push((index, true));
            pending.extend(
                graph.nodes()[index]
                    .args
                    .iter()
                    .rev()
                    .filter_map(defining)
                    .map(|index| (index, false)),
            );
        }
    }
    if effects == Effects::Kept {
        order.sort_unstable();
    }

    let outer = b.location.clone();
    b.reserve(order.len());
    mapped.reserve(order.len());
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
