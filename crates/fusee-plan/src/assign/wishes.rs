//! Finds the slot in which each value had best be made.

use fusee_graph::{Graph, Node, Op, Region, Value};

use super::slots::Slot;
use crate::fuse::{Task, storage};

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

/// The position of the operand that this result of `node` is, or is made from by updates in place.
pub(super) fn updated_operand(node: &Node, result: usize) -> Option<usize> {
    match &node.op {
        Op::Reshape(_) | Op::DynamicUpdateSlice | Op::Scatter(_) | Op::While(_) | Op::Barrier => {
            Some(result)
        }
        Op::CustomCall(call) => {
            call.aliases.iter().find(|alias| alias.1 == result).map(|alias| alias.0)
        }
        Op::Case(branches) => {
            branches.iter().find_map(|branch| updated_parameter(branch, result)).map(|at| at + 1)
        }
        _ => None,
    }
}

fn updated_parameter(branch: &Region, result: usize) -> Option<usize> {
    let mut value = branch.results()[result];
    loop {
        let node = branch.node(value);
        if let Op::Parameter(position, _) = node.op {
            return Some(position);
        }
        value = node.args[updated_operand(node, node.position(value))?];
    }
}
