//! Runs a chain of operations on a block of rows at a time, so that its temporaries stay small.
//!
//! A library stores its whole result, even if only a few sums of each row are wanted. Where rows do
//! not mix between the call and those sums, a loop makes and consumes the result block by block.
//! Every value in the loop is *cut*: divided equally along its first dimension that is not 1.

use std::collections::{BTreeMap, BTreeSet};

use fusee_graph::{
    Builder, DType, Graph, Node, Op, Padding, Region, Routine, Scalar, Value, Values,
};
use rustc_hash::FxHashMap;

use super::batch::narrowed;
use super::counted;
use crate::Target;
use crate::passes::is_control_flow;
use crate::switches::Optional;

/// A result of fewer blocks than this is stored whole.
const LEAST_BLOCKS: usize = 4;
/// More trips than this save little memory, so blocks grow instead, by up to `MOST_GROWTH` times.
const ENOUGH_BLOCKS: usize = 8;
const MOST_GROWTH: usize = 16;
/// A block may be this many times the size of a matrix that each trip reads again.
const BLOCK_PER_MATRIX: usize = 4;
/// A value belongs in the loop if it has at least this part of the size of the call's result.
const LARGE_PART: usize = 4;
/// How many nodes after the call are looked at.
const REACH: usize = 1024;

/// `graph` with such chains in loops; `None` if it has none.
pub(crate) fn in_blocks(graph: &Graph, target: &Target) -> Option<Region> {
    let (mut chains, mut regions) = (Vec::<Chain>::new(), FxHashMap::default());
    let mut uses = None;
    for (index, node) in graph.nodes().iter().enumerate() {
        let floor = chains.last().map_or(0, |chain| chain.last() + 1);
        if is_control_flow(&node.op) {
            let changed =
                |(at, region): (usize, &Region)| Some(((index, at), in_blocks(region, target)?));
            regions.extend(node.op.regions().iter().enumerate().filter_map(changed));
        } else if index >= floor && is_large_call(graph, node, target) {
            let uses = uses.get_or_insert_with(|| graph.use_counts());
            let chain = Chain::from_call(graph, uses, floor..index, target);
            chains.extend(chain.filter(|_| Optional::Loops.may_change(&node.op, &node.location)));
        }
    }
    if chains.is_empty() && regions.is_empty() {
        return None;
    }

    let (mut b, mut twins) = (Builder::new(), FxHashMap::<Value, Value>::default());
    twins.extend(
        graph.parameters().iter().copied().zip(b.parameters_like(graph, graph.parameters())),
    );
    let mut copy = |b: &mut Builder, twins: &mut FxHashMap<Value, Value>, index: usize| {
        let (node, mut op) = (&graph.nodes()[index], graph.nodes()[index].op.clone());
        for (at, region) in op.regions_mut().iter_mut().enumerate() {
            *region = regions.remove(&(index, at)).unwrap_or_else(|| region.clone());
        }
        if !matches!(op, Op::Parameter(..)) {
            let args: Values = node.args.iter().map(|arg| twins[arg]).collect();
            b.location.clone_from(&node.location);
            twins.extend(node.results().zip(b.add_multi(op, &args)));
        }
    };
    // The members are copied too. Those that only the loop needs are dropped as dead.
    let mut next = 0;
    for chain in &chains {
        let (waiting, ready): (Vec<usize>, Vec<usize>) =
            (next..=chain.last()).partition(|index| chain.followers.contains(index));
        ready.into_iter().for_each(|index| copy(&mut b, &mut twins, index));
        let results = chain.emit(&mut b, &twins);
        twins.extend(chain.outputs.iter().copied().zip(results));
        waiting.into_iter().for_each(|index| copy(&mut b, &mut twins, index));
        next = chain.last() + 1;
    }
    (next..graph.nodes().len()).for_each(|index| copy(&mut b, &mut twins, index));
    Some(b.finish(&graph.results().iter().map(|result| twins[result]).collect::<Values>()))
}

fn is_call(op: &Op) -> bool {
    matches!(op, Op::Dot(_) | Op::Routine(_))
}

/// Whether a library will compute `node`, and store a result of several blocks.
fn is_large_call(graph: &Graph, node: &Node, target: &Target) -> bool {
    let shape = |position: usize| &graph.ty(node.args[position]).shape;
    let is_called = || match &node.op {
        Op::Dot(dot) => {
            let [_, m, n, k] = dot.extents(shape(0), shape(1));
            m.min(n).min(k) > 1 && (m * n).saturating_mul(k) > target.generated_product
        }
        Op::Routine(routine) => {
            !matches!(**routine, Routine::Linalg { .. })
                || shape(0).last() > Some(&target.unrolled_linalg)
        }
        _ => false,
    };
    is_call(&node.op)
        && graph.ty(node.result(0)).bytes() / LEAST_BLOCKS >= target.block_bytes
        && is_called()
}

/// The dimension along which `value` would be cut.
fn cut_dim(graph: &Graph, value: Value) -> Option<usize> {
    graph.ty(value).shape.iter().position(|&extent| extent != 1)
}

/// The operands of a node, each with whether a block of the results needs only its block.
type Operands = Vec<(Value, bool)>;

/// The operands of `node`, if each block of its results can be computed alone.
fn operands(graph: &Graph, node: &Node) -> Option<Operands> {
    let dim = cut_dim(graph, node.results().next()?)?;
    let shape = |position: usize| &graph.ty(node.args[position]).shape[..];
    let leading = |count: usize, dim: usize| vec![Some(dim); count];
    // The dimension of each of the first operands that runs along `dim`, if it has one.
    let dims: Vec<Option<usize>> = match &node.op {
        Op::Elementwise(_) => leading(node.args.len(), dim),
        Op::Reshape(_) => vec![cut_dim(graph, node.args[0])],
        Op::Iota(along, _) if *along != dim => Vec::new(),
        Op::Broadcast { dims, .. } => {
            vec![dims.iter().position(|&to| to == dim).filter(|&from| shape(0)[from] != 1)]
        }
        Op::Transpose(order) => leading(1, order[dim]),
        Op::Reverse(dims) if !dims.contains(&dim) => leading(1, dim),
        Op::Slice(_) if graph.ty(node.result(0)).shape[dim] == shape(0)[dim] => leading(1, dim),
        Op::Pad(padding) if padding[dim] == Padding::default() => leading(1, dim),
        Op::Concat(along) if *along != dim => leading(node.args.len(), dim),
        Op::Scan { dim: along, .. } if *along != dim => leading(node.args.len() / 2, dim),
        Op::Reduce(dims, _) => {
            let mut kept = (0..shape(0).len()).filter(|dim| !dims.contains(dim));
            leading(node.args.len() / 2, kept.nth(dim)?)
        }
        Op::Dot(dot) => match dim.checked_sub(dot.batch[0].len()) {
            None => vec![Some(dot.batch[0][dim]), Some(dot.batch[1][dim])],
            Some(free) => leading(1, *dot.free(0, shape(0).len()).get(free)?),
        },
        Op::Routine(routine) => {
            let mixed = match &**routine {
                Routine::Fft(fft) => fft.lengths.len(),
                Routine::Linalg { .. } => 2,
                _ => return None,
            };
            (dim + mixed < shape(0).len()).then(|| leading(node.args.len(), dim))?
        }
        Op::Gather(indexing, sizes) => match indexing.window_dims.binary_search(&dim) {
            Ok(window) => {
                let along = indexing.table_window_dims(shape(0).len())[window];
                let is_whole = sizes[along] == shape(0)[along];
                (is_whole && !indexing.indexed_dims.contains(&along)).then(|| leading(1, along))?
            }
            Err(windows_before) => {
                let along = indexing.position_dims(shape(1).len())[dim - windows_before];
                let batch = indexing.index_batch_dims.iter().position(|&dim| dim == along);
                vec![batch.map(|batch| indexing.table_batch_dims[batch]), Some(along)]
            }
        },
        _ => return None,
    };
    let operand = |(position, &value): (usize, &Value)| match dims.get(position) {
        Some(&along @ Some(_)) => (along == cut_dim(graph, value)).then_some((value, true)),
        _ => Some((value, false)),
    };
    node.args.iter().enumerate().map(operand).collect()
}

/// Operations that run in one loop.
struct Chain<'g> {
    graph: &'g Graph,
    /// By the positions of their nodes.
    members: BTreeMap<usize, Operands>,
    /// The other nodes that depend on the call, as far as they were looked at.
    followers: BTreeSet<usize>,
    /// The members' values that something else reads.
    outputs: Values,
    trips: usize,
}

impl<'g> Chain<'g> {
    /// The chain around the call that comes after the `free` nodes, if it saves most of its memory.
    fn from_call(
        graph: &'g Graph,
        uses: &[u32],
        free: std::ops::Range<usize>,
        target: &Target,
    ) -> Option<Self> {
        let call = &graph.nodes()[free.end];
        let bytes = graph.ty(call.result(0)).bytes();
        let is_large = |value: Value| graph.ty(value).bytes() >= bytes / LARGE_PART;
        let members = BTreeMap::from([(free.end, operands(graph, call)?)]);
        let mut chain =
            Chain { graph, members, followers: BTreeSet::new(), outputs: Values::new(), trips: 0 };
        chain.take_readers(free.end, &is_large);

        let mut reads = FxHashMap::<Value, u32>::default();
        let own = chain.members.values().flatten();
        own.for_each(|&(value, _)| *reads.entry(value).or_default() += 1);
        let made = chain.members.keys().flat_map(|&index| graph.nodes()[index].results());
        chain.outputs =
            made.filter(|value| reads.get(value).unwrap_or(&0) < &uses[value.index()]).collect();
        let stored = chain.outputs.iter().map(|&value| graph.ty(value).bytes());
        if stored.fold(0, usize::saturating_add) > bytes / 2 {
            return None;
        }
        chain.take_sources(free.start, &|value, reads| {
            is_large(value) && reads == uses[value.index()]
        });
        chain.trips = chain.count_trips(bytes, target)?;
        Some(chain)
    }

    fn last(&self) -> usize {
        self.members.last_key_value().map_or(0, |(&index, _)| index)
    }

    /// Takes in what follows from the `call`, but for other calls that touch no large value.
    fn take_readers(&mut self, call: usize, is_large: &dyn Fn(Value) -> bool) {
        let graph = self.graph;
        let later = graph.nodes().iter().enumerate().skip(call + 1).take(REACH);
        // Effects keep their order, so nothing moves across one.
        for (index, node) in later.take_while(|(_, node)| !node.op.has_effects()) {
            let is_made = |&value: &Value| self.members.contains_key(&graph.node_index(value));
            let follows = |&value: &Value| self.followers.contains(&graph.node_index(value));
            let is_ready =
                |(value, is_cut): &(Value, bool)| !follows(value) && (*is_cut || !is_made(value));
            if node.args.iter().any(|arg| is_made(arg) || follows(arg)) {
                let suits = |operands: &Operands| {
                    let cut = operands.iter().filter(|read| read.1).map(|read| read.0);
                    operands.iter().all(is_ready)
                        && (!is_call(&node.op) || cut.chain(node.results()).any(is_large))
                };
                match operands(graph, node).filter(suits) {
                    Some(operands) => _ = self.members.insert(index, operands),
                    None => _ = self.followers.insert(index),
                }
            }
        }
    }

    /// Takes in what makes the cut operands: broadcasts, and those nodes from `floor` on whose
    /// values `are_private` when the members read them so often.
    fn take_sources(&mut self, floor: usize, are_private: &dyn Fn(Value, u32) -> bool) {
        let (graph, mut reads) = (self.graph, BTreeMap::<Value, u32>::new());
        let note = |reads: &mut BTreeMap<Value, u32>, operands: &Operands| {
            let cut = operands.iter().filter(|read| read.1);
            cut.for_each(|&(value, _)| *reads.entry(value).or_default() += 1);
        };
        self.members.values().for_each(|operands| note(&mut reads, operands));
        while let Some((value, count)) = reads.pop_last() {
            let (index, node) = (graph.node_index(value), graph.node(value));
            let is_private =
                index >= floor && node.results().len() == 1 && are_private(value, count);
            if (is_private || matches!(node.op, Op::Broadcast { .. } | Op::Iota(..)))
                && !self.members.contains_key(&index)
                && let Some(operands) = operands(graph, node)
            {
                note(&mut reads, &operands);
                self.members.insert(index, operands);
            }
        }
    }

    /// A number of blocks that divides every cut value, and suits a result of this many `bytes`.
    fn count_trips(&self, bytes: usize, target: &Target) -> Option<usize> {
        let (graph, mut extents, mut block) = (self.graph, BTreeSet::new(), target.block_bytes);
        for (&index, operands) in &self.members {
            let node = &graph.nodes()[index];
            let cut = operands.iter().filter(|read| read.1).map(|read| read.0);
            for value in cut.chain(node.results()) {
                extents.insert(graph.ty(value).shape[cut_dim(graph, value)?]);
            }
            if let (Op::Dot(_), &[_, (matrix, false)]) = (&node.op, &operands[..]) {
                block = block.max(graph.ty(matrix).bytes().saturating_mul(BLOCK_PER_MATRIX));
            }
        }
        let enough = ENOUGH_BLOCKS.max(bytes / MOST_GROWTH / block);
        let wanted = (bytes / block).min(enough);
        let divides = |trips: &usize| extents.iter().all(|extent| extent.is_multiple_of(*trips));
        (wanted..2 * wanted).chain((0..wanted).rev()).filter(|&trips| trips > 1).find(divides)
    }

    /// Adds the loop, which finds its operands among `twins`, and gives the outputs.
    fn emit(&self, b: &mut Builder, twins: &FxHashMap<Value, Value>) -> Values {
        let (graph, trips) = (self.graph, self.trips);
        let block = |value: Value| {
            let mut shape = graph.ty(value).shape.clone();
            cut_dim(graph, value).inspect(|&dim| shape[dim] /= trips);
            shape
        };
        let stacked = |value: Value| [&[trips], &block(value)[..]].concat();
        let is_given = |&(value, is_cut): &(Value, bool)| {
            !is_cut || !self.members.contains_key(&graph.node_index(value))
        };
        let given: BTreeSet<_> =
            self.members.values().flatten().copied().filter(is_given).collect();
        // A library reads a transposed matrix in place, if it sees the transposition.
        let transposition = |value: Value| {
            Some(graph.node(value)).filter(|node| matches!(node.op, Op::Transpose(_)))
        };
        let operand = |&(value, is_cut): &(Value, bool)| match is_cut {
            true => b.reshape(twins[&value], &stacked(value)),
            false => twins[&transposition(value).map_or(value, |node| node.args[0])],
        };
        let invariant: Values = given.iter().map(operand).collect();
        let blank = |&value: &Value| {
            b.full(&stacked(value), Scalar { dtype: graph.ty(value).dtype, bits: 0 })
        };
        let stacks: Values = self.outputs.iter().map(blank).collect();

        let filled = counted(b, trips, &stacks, &invariant, |b, trip, state| {
            let (stacks, invariant) = state.split_at(stacks.len());
            let mut blocks = FxHashMap::default();
            for (&(value, is_cut), &whole) in given.iter().zip(invariant) {
                let part = match transposition(value) {
                    _ if is_cut => b.row(whole, trip),
                    Some(node) => b.add(node.op.clone(), &[whole]),
                    None => whole,
                };
                blocks.insert((value, is_cut), part);
            }
            for (&index, operands) in &self.members {
                let node = &graph.nodes()[index];
                let first = operands.first().filter(|read| read.1).map(|read| read.0);
                let along = first.and_then(|x| cut_dim(graph, x).map(|dim| (dim, block(x)[dim])));
                let op = narrowed(&node.op, || block(node.result(0)), along);
                let args: Values = operands.iter().map(|read| blocks[read]).collect();
                b.location.clone_from(&node.location);
                blocks
                    .extend(node.results().map(|value| (value, true)).zip(b.add_multi(op, &args)));
            }
            let zero = b.scalar(Scalar::from_int(DType::I32, 0));
            let store = |(&value, &stack): (&Value, &Value)| {
                let row = b.reshape(blocks[&(value, true)], &[&[1], &block(value)[..]].concat());
                let starts = [&[trip][..], &vec![zero; graph.ty(value).rank()]].concat();
                b.add(Op::DynamicUpdateSlice, &[&[stack, row][..], &starts].concat())
            };
            self.outputs.iter().zip(stacks).map(store).collect()
        });
        let whole = |(&value, stack): (&Value, Value)| b.reshape(stack, &graph.ty(value).shape);
        self.outputs.iter().zip(filled).map(whole).collect()
    }
}
