//! Finds the slot in which each value had best be made.

use fusee_graph::{Graph, Node, Op, Value};

use super::slots::Slot;
use crate::fuse::{Task, storage, updated_operand};

/// The operand of a library's call whose slot its first result may take.
pub(super) fn shared_operand(node: &Node) -> Option<usize> {
    if let Op::Routine(routine) = &node.op { routine.shared_operand() } else { None }
}

/// For each value, the slot among `wanted` (one for each result) that it could pass on in place.
pub(super) fn propagate(graph: &Graph, tasks: &[Task], wanted: &[Slot]) -> Vec<Option<Slot>> {
    let mut wishes = vec![None; graph.value_count()];
    let mut read_later = vec![false; graph.value_count()];
    for (&result, &slot) in graph.results().iter().zip(wanted) {
        wishes[storage(graph, result).index()].get_or_insert(slot);
        read_later[storage(graph, result).index()] = true;
    }
    for task in tasks.iter().rev() {
        let mut pass_back = |result: Value, sources: &mut dyn Iterator<Item = Value>| {
            let Some(slot) = wishes[result.index()] else { return };
            let suits = |source: &Value| {
                !read_later[source.index()]
                    && wishes[source.index()].is_none()
                    && !matches!(graph.node(*source).op, Op::Parameter(..))
                    && graph.ty(*source).bytes() == graph.ty(result).bytes()
            };
            if let Some(source) = sources.map(|source| storage(graph, source)).find(suits) {
                wishes[source.index()] = Some(slot);
            }
        };
        match task {
            Task::Fused(group) => {
                for output in &group.outputs {
                    let dense = group.inputs.iter().filter(|input| input.dense && output.dense);
                    pass_back(
                        output.value,
                        &mut output.table.into_iter().chain(dense.map(|input| input.value)),
                    );
                }
            }
            Task::Opaque(index) => {
                let node = &graph.nodes()[*index];
                for result in node.results() {
                    let source = updated_operand(node, node.position(result))
                        .or_else(|| shared_operand(node).filter(|_| node.position(result) == 0))
                        .map(|operand| node.args[operand]);
                    pass_back(result, &mut source.into_iter());
                }
            }
        }
        task.operands(graph)
            .into_iter()
            .for_each(|value| read_later[storage(graph, value).index()] = true);
    }
    wishes
}
