//! Picks the anchors: the values that are computed once, instead of within each of their users.

use fusee_graph::{Elementwise, Graph, Node, Op, Value};

use super::{is_generated, storage, table_count};
use crate::cost::node_work;

/// A value with several users is recomputed by each if that takes at most this much work and this
/// many operations.
const MAX_DUPLICATED: [u32; 2] = [5, 16];
/// The same for one of at least `STREAMED_BYTES`, which costs more to store than a math function.
const MAX_STREAMED: [u32; 2] = [40, 40];
const STREAMED_BYTES: usize = 1 << 22;
/// The most work that is done again each time a user reads the same element.
const MAX_REPEATED_WORK: u32 = 3;
/// The most operations, and the most tensors read, in the expression of one anchor.
const MAX_SIZE: u32 = 256;
const MAX_LEAVES: u32 = 48;

/// What it costs to compute a value from the anchors beneath it.
#[derive(Clone, Copy, Default)]
struct Tree {
    size: u32,
    leaves: u32,
    /// For each element.
    work: u32,
    /// Read from memory, in all.
    bytes: usize,
}

/// For each node, whether it is an anchor. Nodes that are not generated are not.
pub(super) fn choose(graph: &Graph) -> Vec<bool> {
    let mut chooser = Chooser {
        graph,
        anchors: vec![false; graph.nodes().len()],
        trees: Vec::with_capacity(graph.nodes().len()),
    };
    graph.results().iter().for_each(|&result| chooser.store(result));
    for node in graph.nodes() {
        let stored = if is_generated(&node.op) {
            table_count(&node.op, node.args.len())
        } else {
            node.args.len()
        };
        node.args[..stored].iter().for_each(|&arg| chooser.store(arg));
    }
    let uses = graph.use_counts();
    for node in graph.nodes() {
        let tree = if is_generated(&node.op) { chooser.visit(node) } else { Tree::default() };
        chooser.trees.push(tree);
        let Some(value) = node.results().next().filter(|_| is_generated(&node.op)) else {
            continue;
        };
        let streamed = graph.ty(value).bytes() >= STREAMED_BYTES && uses[value.index()] <= 3;
        let [work, size] = if streamed { MAX_STREAMED } else { MAX_DUPLICATED };
        let cheap = tree.work <= work
            && tree.size <= size
            && tree.bytes <= graph.ty(value).bytes() * 5 / 4 + 64;
        if is_loop(&node.op) || uses[value.index()] > 1 && !cheap {
            chooser.store_source(value);
        }
    }
    chooser.anchors
}

/// Whether `op` needs a loop, or a place, of its own.
fn is_loop(op: &Op) -> bool {
    matches!(
        op,
        Op::Reduce(..)
            | Op::ReduceWindow(..)
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Scan { .. }
            | Op::DynamicUpdateSlice
            | Op::Scatter(_)
    )
}

/// Whether `value` is a broadcast or a widening, which costs less to redo than to store.
fn is_enlargement(graph: &Graph, value: Value) -> bool {
    let node = graph.node(value);
    match node.op {
        Op::Broadcast { .. } => true,
        Op::Elementwise(Elementwise::Convert(to)) => {
            to.size() > graph.ty(node.args[0]).dtype.size()
        }
        _ => false,
    }
}

struct Chooser<'a> {
    graph: &'a Graph,
    anchors: Vec<bool>,
    trees: Vec<Tree>,
}

impl Chooser<'_> {
    /// Makes `value` an anchor. Constants need none: they are made wherever they are needed.
    fn store(&mut self, value: Value) {
        let value = storage(self.graph, value);
        if is_generated(&self.graph.node(value).op) && self.graph.splat(value).is_none() {
            self.anchors[self.graph.node_index(value)] = true;
        }
    }

    /// Makes an anchor of `value` or, if it is an enlargement, of the value that it comes from.
    fn store_source(&mut self, value: Value) {
        let graph = self.graph;
        let mut source = storage(graph, value);
        while is_enlargement(graph, source) && !self.anchors[graph.node_index(source)] {
            source = storage(graph, graph.node(source).args[0]);
        }
        self.store(source);
    }

    fn tree(&self, value: Value) -> Tree {
        let value = storage(self.graph, value);
        let (index, node) = (self.graph.node_index(value), self.graph.node(value));
        match node.op {
            _ if self.anchors[index] || !is_generated(&node.op) => {
                Tree { size: 1, leaves: 1, work: 0, bytes: self.graph.ty(value).bytes() }
            }
            _ if is_enlargement(self.graph, value) => self.tree(node.args[0]),
            _ => self.trees[index],
        }
    }

    fn visit(&mut self, node: &Node) -> Tree {
        let graph = self.graph;
        let tables = &node.args[..table_count(&node.op, node.args.len())];
        for (position, &arg) in node.args.iter().enumerate().skip(tables.len()) {
            let repeated =
                repeats(graph, node, position) && self.tree(arg).work > MAX_REPEATED_WORK;
            // An update runs in place, so whatever reads its table must be finished before it.
            if repeated || tables.iter().any(|&table| self.reads(arg, storage(graph, table))) {
                self.store(arg);
            }
        }
        let mut tree = self.combine(node);
        if tree.size > MAX_SIZE || tree.leaves > MAX_LEAVES {
            node.args.iter().for_each(|&arg| self.store_source(arg));
            tree = self.combine(node);
        }
        tree
    }

    fn combine(&self, node: &Node) -> Tree {
        let count = node.results().next().map_or(0, |value| self.graph.ty(value).count());
        let mut sum = Tree { size: 1, ..Tree::default() };
        for (position, &arg) in node.args.iter().enumerate() {
            let tree = self.tree(arg);
            // A cheap operand that is named twice is still read once.
            if position > 0 && node.args[position - 1] == arg {
                continue;
            }
            sum.size += tree.size;
            sum.leaves += tree.leaves;
            sum.work = if let Op::Concat(_) = node.op {
                sum.work.max(tree.work)
            } else {
                sum.work + tree.work
            };
            sum.bytes = sum
                .bytes
                .saturating_add(tree.bytes / (self.graph.ty(arg).count() / count.max(1)).max(1));
        }
        sum.work += node_work(self.graph, node);
        sum
    }

    /// Whether computing `value` from the anchors beneath it reads `table`.
    fn reads(&self, value: Value, table: Value) -> bool {
        let node = self.graph.node(value);
        let inlined = is_generated(&node.op) && !self.anchors[self.graph.node_index(value)];
        let distinct =
            node.args.iter().enumerate().filter(|&(at, arg)| at == 0 || node.args[at - 1] != *arg);
        value == table || inlined && distinct.into_iter().any(|(_, &arg)| self.reads(arg, table))
    }
}

/// Whether `node` reads elements of this operand more than once each.
fn repeats(graph: &Graph, node: &Node, position: usize) -> bool {
    let (operand, result) =
        (graph.ty(node.args[position]).count(), graph.ty(node.result(0)).count());
    match &node.op {
        Op::Dot(dot) => {
            let other = graph.ty(node.args[1 - position]);
            dot.free(1 - position, other.rank()).iter().any(|&dim| other.shape[dim] > 1)
        }
        Op::Conv(_) => true,
        Op::ReduceWindow(windows, _) => {
            operand == 1 || windows.iter().any(|window| window.size > window.stride)
        }
        Op::DynamicUpdateSlice => operand < graph.ty(node.args[1]).count(),
        Op::Scatter(_) => operand < graph.ty(node.args[node.args.len() - 1]).count(),
        Op::Concat(_) => false,
        Op::Pad(_) => position == 1,
        _ => operand < result,
    }
}
