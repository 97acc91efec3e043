//! The graph: operations in SSA form, in flat tables.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::{Location, Op, Region, Scalar, Sharding, Type};

/// A tensor that one node of a graph gives. Values are numbered in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The position in tables that have an entry for each value.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A short list of values.
pub type Values = SmallVec<[Value; 4]>;

/// One operation applied to operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// The operands.
    pub args: Values,
    /// Where the user wrote it.
    pub location: Location,
    pub(crate) results: std::ops::Range<u32>,
}

impl Node {
    /// The values that the node gives.
    #[inline]
    pub fn results(&self) -> impl ExactSizeIterator<Item = Value> + Clone + use<> {
        self.results.clone().map(Value)
    }

    /// The value at this position among the results.
    #[inline]
    pub fn result(&self, position: usize) -> Value {
        debug_assert!(position < self.results.len());
        Value(self.results.start + position as u32)
    }

    /// The position of `value` among the results.
    pub fn position(&self, value: Value) -> usize {
        (value.0 - self.results.start) as usize
    }
}

/// A function from parameters to results. Every node comes after its operands.
///
/// A graph never changes: a pass builds a new one. Equality is by structure and ignores locations.
#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// The type and the defining node of each value.
    pub(crate) values: Vec<(Type, u32)>,
    pub(crate) parameters: Vec<Value>,
    pub(crate) results: Vec<Value>,
    pub(crate) fingerprint: u64,
    pub(crate) has_effects: bool,
}

impl Graph {
    /// The nodes, in an order in which they can run.
    #[inline]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The parameters, in order.
    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    /// The results, in order.
    #[inline]
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// The type of a value.
    #[inline]
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].0
    }

    /// The types of some values.
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The position in [`Graph::nodes`] of the node that gives a value.
    #[inline]
    pub fn node_index(&self, value: Value) -> usize {
        self.values[value.index()].1 as usize
    }

    /// The node that gives a value.
    #[inline]
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[self.node_index(value)]
    }

    /// The constant that every element of `value` is, if it is a scalar or a broadcast one.
    #[inline]
    pub fn splat(&self, mut value: Value) -> Option<Scalar> {
        loop {
            let node = self.node(value);
            match node.op {
                Op::Scalar(scalar) => return Some(scalar),
                Op::Broadcast { .. } => value = node.args[0],
                _ => return None,
            }
        }
    }

    /// How many elements are written to make `value`: those of the update, if it replaces a block.
    pub fn written(&self, value: Value) -> usize {
        let node = self.node(value);
        self.ty(if node.op == Op::DynamicUpdateSlice { node.args[1] } else { value }).count()
    }

    /// Whether running the graph does more than give its results.
    #[inline]
    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// How many operands and results each value is.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        for value in self.nodes.iter().flat_map(|node| &node.args).chain(&self.results) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// For each node, whether `roots` or an effect depends on it.
    pub fn live_nodes(&self, roots: &[Value]) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        for &root in roots {
            live[self.node_index(root)] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            live[index] |= node.op.has_effects();
            if live[index] {
                node.args.iter().for_each(|&arg| live[self.node_index(arg)] = true);
            }
        }
        live
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Graph) -> bool {
        self.fingerprint == other.fingerprint
            && self.results == other.results
            && self.nodes.len() == other.nodes.len()
            && self.nodes.iter().zip(&other.nodes).all(|(a, b)| a.args == b.args && a.op == b.op)
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

/// What the caller allows to become of a parameter's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Donation {
    /// The caller keeps it.
    #[default]
    Kept,
    /// The caller gives it up, for any result of its size.
    Donated,
    /// The caller gives it up, for the result at this position.
    AliasedTo(usize),
}

/// A graph with what its caller needs to know.
#[derive(Clone, Debug)]
pub struct Program {
    /// The name that the user gave it.
    pub name: String,
    /// The computation.
    pub graph: Region,
    /// One for each parameter.
    pub donations: Vec<Donation>,
    /// For each result, the kind of memory that was asked for, if any.
    pub result_memory_kinds: Vec<Option<String>>,
    /// For each parameter that is not row-major, its dimensions from the outermost in storage.
    /// The graph already transposes such a tensor, which it types by its logical shape.
    pub parameter_orders: Vec<Option<crate::Dims>>,
    /// The same for each result.
    pub result_orders: Vec<Option<crate::Dims>>,
    /// How many devices the program is written for. With more than one, it must be partitioned.
    pub devices: usize,
    /// For each parameter, how it lies across the devices, if the program says.
    pub parameter_shardings: Vec<Option<Sharding>>,
    /// The same for each result.
    pub result_shardings: Vec<Option<Sharding>>,
}

impl Program {
    /// A program for one device that donates nothing and asks for no kind of memory.
    pub fn new(name: impl Into<String>, graph: Region) -> Program {
        Program {
            name: name.into(),
            donations: vec![Donation::Kept; graph.parameters().len()],
            result_memory_kinds: vec![None; graph.results().len()],
            parameter_orders: vec![None; graph.parameters().len()],
            result_orders: vec![None; graph.results().len()],
            devices: 1,
            parameter_shardings: vec![None; graph.parameters().len()],
            result_shardings: vec![None; graph.results().len()],
            graph,
        }
    }
}
