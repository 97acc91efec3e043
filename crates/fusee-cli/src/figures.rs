//! How much memory kernels move, and such quantities in words.

use fusee_graph::{Graph, Op};

/// `value` to three digits, with the greatest of `units`, each a thousand of the last, that fits.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"])
}

pub fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, &["ns", "µs", "ms", "s"])
}

/// `count` of `noun`, which takes an `s`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The bytes that a kernel must read and write. Of a tensor that it only slices, gathers from or
/// updates, just that part counts.
pub fn traffic(graph: &Graph) -> usize {
    let size = |value| graph.ty(value).bytes();
    let updated = |node: &fusee_graph::Node, position: usize| match node.op {
        Op::DynamicUpdateSlice => Some(size(node.args[1])),
        Op::Scatter(_) => Some(2 * size(node.args[node.args.len() / 2 + 1 + position])),
        _ => None,
    };
    let mut needed = vec![0_usize; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        for (position, &arg) in node.args.iter().enumerate() {
            let read = match node.op {
                Op::Slice(_) | Op::DynamicSlice(_) | Op::Gather(..) if position == 0 => {
                    size(node.result(0))
                }
                Op::Reshape(_) if !graph.results().contains(&node.result(0)) => {
                    needed[node.result(0).index()]
                }
                Op::DynamicUpdateSlice | Op::Scatter(_) if position < node.results().len() => 0,
                _ => size(arg),
            };
            needed[arg.index()] = needed[arg.index()].saturating_add(read).min(size(arg));
        }
    }
    let reads = graph.parameters().iter().map(|parameter| needed[parameter.index()]);
    let writes = graph.results().iter().map(|&result| {
        let node = graph.node(result);
        updated(node, node.position(result)).unwrap_or(size(result))
    });
    reads.chain(writes).fold(0, usize::saturating_add)
}
