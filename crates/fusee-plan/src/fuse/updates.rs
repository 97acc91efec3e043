//! Finds the operands that operations overwrite, which are copied first if they are read afterwards.

use fusee_graph::{Graph, Node, Op, Region, Value};

use super::{is_generated, storage};

/// Control flow may copy a value below this size: avoiding that would cost more in lost fusion.
const MIN_SPARED: usize = 1024;

/// The stored values whose memory `node` would take over, and that are worth not copying.
pub(super) fn overwritten(graph: &Graph, node: &Node) -> impl Iterator<Item = Value> {
    let writes = !matches!(node.op, Op::Reshape(_) | Op::Barrier);
    (0..if writes { node.results().len() } else { 0 })
        .filter_map(|result| Some(storage(graph, node.args[updated_operand(node, result)?])))
        .filter(|&table| graph.splat(table).is_none())
        .filter(|&table| is_generated(&node.op) || graph.ty(table).bytes() >= MIN_SPARED)
}

/// The position of the operand that this result of `node` is, or is made from by updates in place.
pub(crate) fn updated_operand(node: &Node, result: usize) -> Option<usize> {
    match &node.op {
        Op::Reshape(_) | Op::DynamicUpdateSlice | Op::Scatter(_) | Op::While(_) | Op::Barrier => {
            Some(result)
        }
        Op::Spread(spread) => (result < spread.updated).then_some(result),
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
