//! Finds *scores*: large tensors that come from short products and end only in sums.

use fusee_graph::{
    Binary, DType, Dims, Dot, Elementwise, Graph, Node, Op, Precision, Unary, Value, other_dims,
};
use rustc_hash::FxHashMap;

use super::axes::{Axes, Groups, Named, Order, join, select};
use crate::target::Attending;

/// The fewest rows and columns, and the fewest of the two multiplied, that are worth a sweep.
pub(super) const MIN_SIDE: usize = 32;
const MIN_AREA: usize = 1 << 12;
/// With longer vectors the products outweigh storing the scores, and the library is quicker at them.
const MAX_LENGTH: usize = 256;
/// The most operations that a sweep repeats for each score.
const MAX_MEMBERS: usize = 256;
/// Positions and their differences stay exact in any type of 32 bits.
pub(super) const MAX_EXTENT: usize = 1 << 22;

pub(super) const EXP: Op = Op::Elementwise(Elementwise::Unary(Unary::Exp));

/// A graph, with what a search for scores needs to know of it.
pub(super) struct Survey<'a> {
    pub graph: &'a Graph,
    pub target: &'a Attending,
    /// For each value, the nodes that use it. A result of the graph has a use that is `None`.
    pub users: Vec<Vec<Option<usize>>>,
    /// For each node, whether it is a short product or follows from one point by point.
    scored: Vec<bool>,
    /// For each node, whether an earlier search has met it.
    seen: Vec<bool>,
}

/// Connected tensors with the same axes, none of which need be stored.
pub(super) struct Scores {
    pub axes: Axes,
    /// The axes of each of the tensors.
    pub frame: Order,
    /// The two that products set against each other. Any others are the batch.
    pub sides: [usize; 2],
    /// The nodes that give the tensors, in order, with the order of each one's axes.
    pub members: Vec<(usize, Order)>,
    pub products: Vec<Product>,
    pub sinks: Vec<Sink>,
}

impl Scores {
    /// Whether the node at this position gives one of the tensors.
    pub fn has_member(&self, node: usize) -> bool {
        self.members.binary_search_by_key(&node, |member| member.0).is_ok()
    }

    /// Whether the reduction `sink` runs along one side, and nothing else.
    pub fn is_by_rows(&self, sink: &Sink) -> bool {
        sink.order.len() + 1 == self.frame.len()
    }
}

/// A tensor whose axis `along` holds vectors.
#[derive(Clone)]
pub(super) struct Operand {
    pub tensor: Named,
    pub along: usize,
}

pub(super) struct Product {
    pub node: usize,
    /// For each side, the operand that lacks the other.
    pub operands: [Operand; 2],
}

/// A reduction of scores, or their product with another tensor.
pub(super) struct Sink {
    pub node: usize,
    pub operand: Value,
    pub kind: SinkKind,
    /// The side that it sums along.
    pub inner: usize,
    /// The order of its result.
    pub order: Order,
}

pub(super) enum SinkKind {
    Max,
    Sum,
    Weighted(Operand),
}

fn is_pointwise(op: &Op) -> bool {
    matches!(op, Op::Elementwise(_) | Op::Reshape(_) | Op::Transpose(_))
}

/// Whether a search should start at `node`.
pub(super) fn is_seed(graph: &Graph, node: &Node) -> bool {
    node.op == EXP && graph.ty(node.result(0)).count() >= MIN_AREA
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph, target: &'a Attending) -> Self {
        let (count, mut users) = (graph.nodes().len(), vec![Vec::new(); graph.value_count()]);
        graph.results().iter().for_each(|result| users[result.index()].push(None));
        let mut survey = Survey { graph, target, users, scored: vec![], seen: vec![false; count] };
        for (index, node) in graph.nodes().iter().enumerate() {
            node.args.iter().for_each(|arg| survey.users[arg.index()].push(Some(index)));
            survey.scored.push(match &node.op {
                Op::Dot(dot) => survey.is_short_product(node, dot),
                op => is_pointwise(op) && node.args.iter().any(|&arg| survey.is_scored(arg)),
            });
        }
        survey
    }

    fn is_scored(&self, value: Value) -> bool {
        self.scored[self.graph.node_index(value)]
    }

    fn is_short_product(&self, node: &Node, dot: &Dot) -> bool {
        let shape = |side: usize| &self.graph.ty(node.args[side]).shape;
        let [m, n] = [0, 1].map(|side| {
            dot.free(side, shape(side).len()).iter().map(|&dim| shape(side)[dim]).max().unwrap_or(1)
        });
        let length = dot.contracted[0].iter().map(|&dim| shape(0)[dim]).product();
        let area = m.max(MIN_SIDE).saturating_mul(n.max(MIN_SIDE));
        m.min(n) >= self.fewest_rows(node)
            && area >= MIN_AREA
            && self.can_multiply(node, dot, length)
    }

    /// The shortest side that the product at `node` may have.
    fn fewest_rows(&self, node: &Node) -> usize {
        let is_narrow = self.graph.ty(node.args[0]).dtype.is_narrow_float();
        if is_narrow && self.target.padded_rows > 1 { 1 } else { MIN_SIDE }
    }

    /// Whether a sweep can do `dot`, with vectors of this length.
    fn can_multiply(&self, node: &Node, dot: &Dot, length: usize) -> bool {
        let (dtype, target) = (self.graph.ty(node.args[0]).dtype, self.target);
        let exact = dtype == DType::F32 && dot.precision == Precision::Highest;
        target.stored_as(dtype).is_some_and(|stored| {
            let bytes = length * stored.size();
            (8..=MAX_LENGTH).contains(&length) && bytes.is_multiple_of(target.chunk)
        }) && (dot.dtype == dtype || dot.dtype == DType::F32 && dtype.is_narrow_float())
            && !(exact && target.rounds_f32)
    }

    /// The scores around the node `seed`, if they are all that scores must be.
    pub fn scores(&mut self, seed: usize) -> Option<Scores> {
        if !self.scored[seed] || self.seen[seed] {
            return None;
        }
        let graph = self.graph;
        let (members, sinks) = self.flood(seed)?;
        let shape = |index: usize| &graph.ty(graph.nodes()[index].result(0)).shape;
        let rank = |&index: &usize| shape(index).iter().filter(|&&extent| extent != 1).count();
        let finest = members.iter().copied().max_by_key(rank)?;
        let mut axes = Axes::default();
        let frame = axes.add(shape(finest));
        if shape(finest).iter().any(|&extent| extent > MAX_EXTENT) {
            return None;
        }
        let mut orders = self.name(&axes, finest, &frame)?;

        let (mut sides, mut products) = (None, Vec::new());
        for &index in &members {
            if let Op::Dot(dot) = &graph.nodes()[index].op {
                products.push(self.product(&mut axes, &mut sides, index, dot, &orders[&index])?);
            }
        }
        let sides = sides?;
        let sink = |&(node, operand): &(usize, Value)| {
            self.sink(&mut axes, sides, node, operand, &orders[&graph.node_index(operand)])
        };
        let sinks = sinks.iter().map(sink).collect::<Option<_>>()?;
        let members = members.into_iter().filter_map(|index| orders.remove_entry(&index)).collect();
        Some(Scores { axes, frame, sides, members, products, sinks })
    }

    /// The nodes that are connected to `seed` point by point, and the uses at which they end.
    #[expect(clippy::type_complexity)]
    fn flood(&mut self, seed: usize) -> Option<(Vec<usize>, Vec<(usize, Value)>)> {
        let graph = self.graph;
        let (mut members, mut sinks, mut pending) = (Vec::new(), Vec::new(), vec![seed]);
        let mut closed = true;
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut self.seen[index], true) {
                continue;
            }
            members.push(index);
            let node = &graph.nodes()[index];
            if is_pointwise(&node.op) {
                let operands = node.args.iter().map(|&arg| graph.node_index(arg));
                pending.extend(operands.filter(|&operand| self.scored[operand]));
            }
            for &user in &self.users[node.result(0).index()] {
                match user.map(|user| (user, &graph.nodes()[user].op)) {
                    Some((user, op)) if is_pointwise(op) => pending.push(user),
                    Some((user, Op::Reduce(..) | Op::Dot(_))) => sinks.push((user, node.result(0))),
                    _ => closed = false,
                }
            }
        }
        members.sort_unstable();
        sinks.sort_unstable();
        let is_member = |index: &usize| members.binary_search(index).is_ok();
        let apart = sinks.is_sorted_by(|a, b| a.0 < b.0) && !sinks.iter().any(|s| is_member(&s.0));
        (closed && apart && members.len() <= MAX_MEMBERS).then_some((members, sinks))
    }

    /// The order of each member, given that of `origin`; `None` if two paths disagree on one.
    fn name(&self, axes: &Axes, origin: usize, frame: &Order) -> Option<FxHashMap<usize, Order>> {
        let graph = self.graph;
        let (mut orders, mut pending) = (FxHashMap::default(), vec![(origin, frame.clone())]);
        while let Some((index, order)) = pending.pop() {
            match orders.insert(index, order.clone()) {
                Some(known) if known == order => continue,
                Some(_) => return None,
                None => {}
            }
            let node = &graph.nodes()[index];
            let (value, shape) = (node.result(0), &graph.ty(node.result(0)).shape);
            for &user in self.users[value.index()].iter().flatten() {
                let op = &graph.nodes()[user].op;
                if is_pointwise(op) {
                    pending.push((user, axes.after(op, shape, &order)?));
                }
            }
            if let Op::Elementwise(_) = node.op {
                let operands = node.args.iter().filter(|&&arg| self.is_scored(arg));
                pending.extend(operands.map(|&arg| (graph.node_index(arg), order.clone())));
            } else if is_pointwise(&node.op) {
                let source = axes.beneath(graph, &Named { value, order })?;
                pending.push((graph.node_index(source.value), source.order));
            }
        }
        Some(orders)
    }

    /// The operands of the product at `index`. The first product settles the `sides`.
    fn product(
        &self,
        axes: &mut Axes,
        sides: &mut Option<[usize; 2]>,
        index: usize,
        dot: &Dot,
        order: &Order,
    ) -> Option<Product> {
        let node = &self.graph.nodes()[index];
        let shape = |side: usize| &self.graph.ty(node.args[side]).shape;
        let groups = axes.split(order, &self.graph.ty(node.result(0)).shape)?;
        let (batch, rest) = groups.split_at(dot.batch[0].len());
        let free: [&[Order]; 2] = rest.split_at(dot.free(0, shape(0).len()).len()).into();
        let free_axes = free.map(join);
        let longest = |own: &Order| {
            let longest = own.iter().copied().max_by_key(|&axis| axes.extent(axis));
            longest.unwrap_or_else(|| axes.add_unit())
        };
        let sides = *sides.get_or_insert_with(|| free_axes.each_ref().map(longest));
        let holds =
            |holders: &[usize; 2]| (0..2).all(|at| axes.spans(&free_axes[holders[at]], sides[at]));
        let holders = [[0, 1], [1, 0]].into_iter().find(holds)?;
        let lengths: Dims = dot.contracted[0].iter().map(|&dim| shape(0)[dim]).collect();
        let [along] = axes.add(&lengths)[..] else { return None };
        let contracted = axes.split(&[along], &lengths)?;

        let operands = holders.map(|side| {
            let order = operand_order(dot, side, [batch, &contracted, free[side]]);
            Operand { tensor: Named { value: node.args[side], order }, along }
        });
        let long = sides.iter().all(|&side| axes.extent(side) >= self.fewest_rows(node));
        long.then_some(Product { node: index, operands })
    }

    fn sink(
        &self,
        axes: &mut Axes,
        sides: [usize; 2],
        index: usize,
        operand: Value,
        order: &Order,
    ) -> Option<Sink> {
        let (graph, node) = (self.graph, &self.graph.nodes()[index]);
        let groups = axes.split(order, &graph.ty(operand).shape)?;
        let sums = |dims: &[usize], side: usize| select(&groups, dims).contains(&sides[side]);
        let (kind, inner, order) = match &node.op {
            Op::Reduce(dims, combiner) => {
                let init = graph.splat(*node.args.get(1)?)?.to_f64()?;
                let kind = match combiner.as_monoid()?.0 {
                    Binary::Max if init == f64::NEG_INFINITY => SinkKind::Max,
                    Binary::Add if init == 0.0 => SinkKind::Sum,
                    _ => return None,
                };
                let inner = [1, 0].into_iter().find(|&side| sums(dims, side))?;
                (kind, inner, select(&groups, &other_dims(groups.len(), &[dims])))
            }
            Op::Dot(dot) => {
                let own = node.args.iter().position(|&arg| arg == operand)?;
                let (other, shape) = (1 - own, &graph.ty(node.args[1 - own]).shape);
                let inner = [0, 1].into_iter().find(|&side| sums(&dot.contracted[own], side))?;
                let kept = select(&groups, &dot.free(own, groups.len()));
                let lengths: Dims =
                    dot.free(other, shape.len()).iter().map(|&d| shape[d]).collect();
                let [along] = axes.add(&lengths)[..] else { return None };
                if !axes.spans(&kept, sides[1 - inner])
                    || !self.can_multiply(node, dot, axes.extent(along))
                {
                    return None;
                }
                let [batch, contracted] = [&dot.batch[own], &dot.contracted[own]]
                    .map(|dims| dims.iter().map(|&dim| groups[dim].clone()).collect::<Groups>());
                let free = axes.split(&[along], &lengths)?;
                let order = operand_order(dot, other, [&batch, &contracted, &free]);
                let vectors = Operand { tensor: Named { value: node.args[other], order }, along };
                let mut parts = [join(&batch), kept, join(&free)];
                parts[1..].rotate_left(own);
                (SinkKind::Weighted(vectors), inner, join(&parts))
            }
            _ => return None,
        };
        Some(Sink { node: index, operand, kind, inner, order })
    }
}

/// The order of one operand of `dot`, from the axes of its batch, contracted and free dimensions.
fn operand_order(dot: &Dot, side: usize, parts: [&[Order]; 3]) -> Order {
    let free = dot.free(side, parts.iter().map(|part| part.len()).sum());
    let dims = dot.batch[side].iter().chain(&dot.contracted[side]).chain(&free);
    let mut placed: Vec<_> = dims.zip(parts.into_iter().flatten()).collect();
    placed.sort_unstable();
    join(placed.into_iter().map(|(_, group)| group))
}
