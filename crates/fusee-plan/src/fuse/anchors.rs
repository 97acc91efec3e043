//! Picks the anchors: the values that are computed once, instead of within each of their users.

use std::cmp::Reverse;

use fusee_graph::{Elementwise, Graph, Node, Op, Value, Values};

use super::updates::overwritten;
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
    /// The one stored value that all those bytes are, if only elementwise operations lead from it.
    sole: Option<Value>,
    /// The earliest among the values read.
    deadline: Option<Reverse<Deadline>>,
}

/// When a stored value is overwritten.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    /// The position of the first node that does so.
    node: usize,
    /// What must be copied if the value is read after that.
    bytes: usize,
}

/// For each node, whether it is an anchor. Nodes that are not generated are not.
pub(super) fn choose(graph: &Graph) -> Vec<bool> {
    let mut chooser = Chooser {
        graph,
        anchors: vec![false; graph.nodes().len()],
        trees: Vec::with_capacity(graph.nodes().len()),
        deadlines: vec![None; graph.value_count()],
        follows: Vec::with_capacity(graph.nodes().len()),
    };
    (0..graph.nodes().len()).for_each(|index| chooser.note_updates(index));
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
    /// For each value.
    deadlines: Vec<Option<Deadline>>,
    /// For each node, the last that overwrites something among it and those that it depends on.
    follows: Vec<usize>,
}

impl Chooser<'_> {
    fn note_updates(&mut self, index: usize) {
        let (graph, node) = (self.graph, &self.graph.nodes()[index]);
        let mut last = node.args.iter().map(|&arg| self.follows[graph.node_index(arg)]).max();
        for table in overwritten(graph, node) {
            let deadline = Deadline { node: index, bytes: graph.ty(table).bytes() };
            self.deadlines[table.index()].get_or_insert(deadline);
            last = Some(index);
        }
        self.follows.push(last.unwrap_or(0));
    }

    /// Makes `value` an anchor. Constants need none: they are made wherever they are needed.
    fn store(&mut self, value: Value) {
        let value = storage(self.graph, value);
        if is_generated(&self.graph.node(value).op) && self.graph.splat(value).is_none() {
            self.anchors[self.graph.node_index(value)] = true;
        }
    }

    /// Makes an anchor of `value` or, if it is an enlargement, of the value that it comes from.
    fn store_source(&mut self, value: Value) {
        self.store(self.source(value));
    }

    fn source(&self, value: Value) -> Value {
        let graph = self.graph;
        let mut source = storage(graph, value);
        while is_enlargement(graph, source) && !self.anchors[graph.node_index(source)] {
            source = storage(graph, graph.node(source).args[0]);
        }
        source
    }

    fn tree(&self, value: Value) -> Tree {
        let value = storage(self.graph, value);
        let (index, node) = (self.graph.node_index(value), self.graph.node(value));
        match node.op {
            _ if self.anchors[index] || !is_generated(&node.op) => {
                let (bytes, deadline) =
                    (self.graph.ty(value).bytes(), self.deadlines[value.index()].map(Reverse));
                Tree { size: 1, leaves: 1, work: 0, bytes, sole: Some(value), deadline }
            }
            _ if is_enlargement(self.graph, value) => self.tree(node.args[0]),
            _ => self.trees[index],
        }
    }

    fn visit(&mut self, node: &Node) -> Tree {
        let graph = self.graph;
        let tables = table_count(&node.op, node.args.len());
        for (position, &arg) in node.args.iter().enumerate().skip(tables) {
            if repeats(graph, node, position) && self.tree(arg).work > MAX_REPEATED_WORK {
                self.store(arg);
            } else if self.is_overdue(arg) || self.reads_own_table(arg, &node.args[..tables]) {
                self.store_source(arg);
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
        let is_elementwise = matches!(node.op, Op::Elementwise(_));
        let mut sum = Tree { size: 1, ..Tree::default() };
        for arg in traced_operands(node) {
            let tree = self.tree(arg);
            sum.size += tree.size;
            sum.leaves += tree.leaves;
            sum.deadline = sum.deadline.max(tree.deadline);
            sum.work = if let Op::Concat(_) = node.op {
                sum.work.max(tree.work)
            } else {
                sum.work + tree.work
            };
            // Equal loads are made once.
            if tree.bytes > 0 && (tree.sole.is_none() || tree.sole != sum.sole) {
                sum.sole = tree.sole.filter(|_| is_elementwise && sum.bytes == 0);
                let read = tree.bytes / (self.graph.ty(arg).count() / count.max(1)).max(1);
                sum.bytes = sum.bytes.saturating_add(read);
            }
        }
        sum.work += node_work(self.graph, node);
        sum
    }

    /// Whether `value` is computed from one of the `tables` that the node in hand overwrites, and is
    /// cheaper to store beforehand than that is to copy.
    fn reads_own_table(&self, value: Value, tables: &[Value]) -> bool {
        let graph = self.graph;
        let bytes = graph.ty(self.source(value)).bytes();
        tables.iter().filter(|&&table| graph.ty(table).bytes() > bytes).any(|&table| {
            let mut pending = Values::from_elem(value, 1);
            (0..MAX_SIZE)
                .map_while(|_| {
                    let value = storage(graph, pending.pop()?);
                    let node = graph.node(value);
                    if is_generated(&node.op) && !self.anchors[graph.node_index(value)] {
                        pending.extend_from_slice(&node.args);
                    }
                    Some(value)
                })
                .any(|read| read == storage(graph, table))
        })
    }

    /// Whether `value`, if it were computed within the node in hand, might read a table after that
    /// is overwritten, and is cheaper to store beforehand than the table is to copy.
    fn is_overdue(&self, value: Value) -> bool {
        let Some(Reverse(Deadline { node, bytes })) = self.tree(value).deadline else {
            return false;
        };
        let (value, in_hand) = (self.source(value), self.trees.len());
        (self.follows[self.graph.node_index(value)] + 1..=self.follows[in_hand]).contains(&node)
            && self.graph.ty(value).bytes() < bytes
    }
}

/// The operands of `node`, each as often as a kernel computes it: the two of a square are one, but
/// the parts of a concatenation lie at different positions even if they are equal.
fn traced_operands(node: &Node) -> impl Iterator<Item = Value> {
    let same = |a: &Value, b: &Value| a == b && !matches!(node.op, Op::Concat(_) | Op::Gather(..));
    node.args.chunk_by(same).map(|run| run[0])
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
