//! The one way to make a graph. It infers types, and merges equal nodes as they are added.

mod collective;
mod shorthand;

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::infer::infer;
use crate::{Graph, Location, Node, Op, Region, Result, Type, Value, Values};

/// A graph under construction, which can be read as a [`Graph`] meanwhile.
///
/// Readers of outside programs use [`Builder::try_add`]. The other methods are for code whose
/// operands suit by construction, and panic if they do not.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    /// The latest node with each hash of operation and operands.
    known: FxHashMap<u64, u32>,
    /// The location that new nodes get.
    pub location: Location,
}

impl Deref for Builder {
    type Target = Graph;

    #[inline]
    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Makes room for this many more nodes.
    pub fn reserve(&mut self, nodes: usize) {
        self.graph.nodes.reserve(nodes);
        self.graph.values.reserve(nodes);
        self.known.reserve(nodes);
    }

    /// Adds the next parameter.
    pub fn try_parameter(&mut self, ty: Type) -> Result<Value> {
        let value = self.try_add(Op::Parameter(self.graph.parameters.len(), ty), &[])?[0];
        self.graph.parameters.push(value);
        Ok(value)
    }

    /// Adds the next parameter, of a type that some graph already holds.
    pub fn parameter(&mut self, ty: Type) -> Value {
        well_typed(self.try_parameter(ty))
    }

    /// Adds a parameter for each of these values of another graph.
    pub fn parameters_like(&mut self, graph: &Graph, values: &[Value]) -> Values {
        self.reserve(values.len());
        values.iter().map(|&value| self.parameter(graph.ty(value).clone())).collect()
    }

    /// Applies `op` to `args`, or says why they do not suit it.
    pub fn try_add(&mut self, op: Op, args: &[Value]) -> Result<Values> {
        let has_effects = op.has_effects();
        // Two barriers on one value stay two, or they could not keep a recomputation apart.
        let hash = (!has_effects && op != Op::Barrier).then(|| FxBuildHasher.hash_one((&op, args)));
        if let Some(&index) = hash.and_then(|hash| self.known.get(&hash)) {
            let node = &self.graph.nodes[index as usize];
            if node.op == op && node.args[..] == *args {
                return Ok(values(&node.results));
            }
        }
        let arg_types: SmallVec<[&Type; 4]> = args.iter().map(|&arg| self.ty(arg)).collect();
        let types = infer(&op, &arg_types).map_err(|error| error.at(&self.location))?;
        drop(arg_types);

        let graph = &mut self.graph;
        let (index, first) = (graph.nodes.len() as u32, graph.values.len() as u32);
        if let Some(hash) = hash {
            self.known.insert(hash, index);
        }
        graph.has_effects |= has_effects;
        match types.into_inner() {
            Ok([ty]) => graph.values.push((ty, index)),
            Err(types) => graph.values.extend(types.into_iter().map(|ty| (ty, index))),
        }
        let results = first..graph.values.len() as u32;
        let (args, location) = (Values::from_slice(args), self.location.clone());
        graph.nodes.push(Node { op, args, location, results: results.clone() });
        Ok(values(&results))
    }

    /// Applies `op` to `args`, which must suit it.
    #[track_caller]
    pub fn add_multi(&mut self, op: Op, args: &[Value]) -> Values {
        well_typed(self.try_add(op, args))
    }

    /// Applies an `op` of one result to `args`, which must suit it.
    #[track_caller]
    pub fn add(&mut self, op: Op, args: &[Value]) -> Value {
        self.add_multi(op, args)[0]
    }

    /// Adds the nodes of `graph` with `args` for its parameters, and gives its results. `add` adds
    /// each node, so that a pass can rewrite it on the way.
    pub fn replay<E>(
        &mut self,
        graph: &Graph,
        args: &[Value],
        mut add: impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Values, E>,
    ) -> Result<Values, E> {
        let outer = self.location.clone();
        let mut mapped: Vec<Value> = Vec::with_capacity(graph.value_count());
        let mut operands = Vec::new();
        self.reserve(graph.nodes().len());
        for node in graph.nodes() {
            if let Op::Parameter(position, _) = node.op {
                mapped.push(args[position]);
                continue;
            }
            operands.clear();
            operands.extend(node.args.iter().map(|arg| mapped[arg.index()]));
            self.location.clone_from(if node.location.as_str().is_some() {
                &node.location
            } else {
                &outer
            });
            let results = add(self, node, &operands)?;
            debug_assert!(
                results.iter().map(|&v| self.ty(v)).eq(node.results().map(|v| graph.ty(v))),
                "a rewrite changed the type of {}",
                node.op.name()
            );
            mapped.extend_from_slice(&results);
        }
        self.location = outer;
        Ok(graph.results().iter().map(|result| mapped[result.index()]).collect())
    }

    /// Adds a copy of `graph` applied to `args`, and gives its results.
    pub fn inline(&mut self, graph: &Graph, args: &[Value]) -> Values {
        well_typed(self.replay(graph, args, |b, node, args| b.try_add(node.op.clone(), args)))
    }

    /// Ends the graph with these results. Nodes that no result or effect needs are dropped.
    pub fn finish(self, results: &[Value]) -> Region {
        let mut live = self.graph.live_nodes(results);
        let mut graph = self.graph;
        graph.parameters.iter().for_each(|&value| live[graph.node_index(value)] = true);
        graph.results = results.to_vec();
        if live.contains(&false) {
            retain(&mut graph, &live);
        }
        let mut hasher = FxHasher::default();
        graph.nodes.iter().for_each(|node| (&node.op, &node.args).hash(&mut hasher));
        graph.results.hash(&mut hasher);
        graph.fingerprint = hasher.finish();
        Arc::new(graph)
    }
}

fn values(numbers: &Range<u32>) -> Values {
    match numbers.len() {
        1 => Values::from_buf_and_len([Value(numbers.start); 4], 1),
        _ => numbers.clone().map(Value).collect(),
    }
}

#[track_caller]
fn well_typed<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the compiler built an ill-typed operation: {error}"),
    }
}

/// Drops the nodes that are not `live`, and renumbers what is left.
fn retain(graph: &mut Graph, live: &[bool]) {
    let mut renamed = vec![Value(0); graph.values.len()];
    let (mut seen, mut nodes, mut values) = (0, 0, 0);
    graph.nodes.retain_mut(|node| {
        seen += 1;
        if !live[seen - 1] {
            return false;
        }
        node.args.iter_mut().for_each(|arg| *arg = renamed[arg.index()]);
        let first = values;
        for old in node.results() {
            graph.values.swap(values as usize, old.index());
            graph.values[values as usize].1 = nodes;
            renamed[old.index()] = Value(values);
            values += 1;
        }
        node.results = first..values;
        nodes += 1;
        true
    });
    graph.values.truncate(values as usize);
    for value in graph.parameters.iter_mut().chain(&mut graph.results) {
        *value = renamed[value.index()];
    }
}
