//! Finds the axes of a loop along which nothing mixes, so that each member could loop on its own.
//!
//! Every dimension of every value starts as an axis of its own. An operation *ties* the dimensions
//! that it maps one to one, and *pins* those along which it moves or combines elements. So a value
//! that lacks an unpinned axis does not depend on any value that has it.

use fusee_graph::{
    Binary, Builder, Dims, Elementwise, Graph, Indexing, Node, Op, Routine, Value, other_dims,
};

use super::classes::{Classes, Fact, crossings};

/// A class of dimensions that are tied.
pub(super) type Axis = usize;

/// The dimensions of one graph's values.
pub(super) struct Scope {
    /// For each value, the number of its first dimension.
    first: Vec<usize>,
    /// For each node, the scopes of its regions if it is a loop or a branch.
    pub inner: Vec<Vec<Scope>>,
}

/// Whether some operation moves or combines elements along an axis.
#[derive(Clone, Copy, Default)]
struct Pinned(bool);

impl Fact for Pinned {
    fn and(self, other: Pinned) -> Pinned {
        Pinned(self.0 || other.0)
    }
}

/// The axes of a graph and its regions.
pub(super) struct Axes {
    /// For each dimension: its axis, and whether that is pinned.
    axes: Vec<Axis>,
    pinned: Vec<bool>,
    ragged: Vec<Axis>,
}

impl Axes {
    /// The axes within `graph`; `None` if it holds an operation that no task could run alone.
    pub fn of(graph: &Graph) -> Option<(Axes, Scope)> {
        let mut search = Search::default();
        let scope = search.scope(graph, None)?;
        let Search { mut dims, ragged } = search;
        let axes = Axes {
            axes: dims.members().map(|dim| dims.find(dim)).collect(),
            pinned: dims.members().map(|dim| dims.fact(dim).0).collect(),
            ragged: ragged.into_iter().map(|dim| dims.find(dim)).collect(),
        };
        Some((axes, scope))
    }

    /// The axis of each dimension of `value`.
    pub fn along<'a>(&'a self, graph: &Graph, scope: &Scope, value: Value) -> &'a [Axis] {
        &self.axes[scope.first[value.index()]..][..graph.ty(value).rank()]
    }

    pub fn is_pinned(&self, axis: Axis) -> bool {
        self.pinned[axis]
    }

    /// Whether the members along `axis` may make different numbers of trips.
    pub fn is_ragged(&self, axis: Axis) -> bool {
        self.ragged.contains(&axis)
    }
}

#[derive(Default)]
struct Search {
    dims: Classes<Pinned>,
    /// A dimension from each loop that runs while any member along it does.
    ragged: Vec<usize>,
}

impl Search {
    /// `spared` is a node that pins nothing.
    fn scope(&mut self, graph: &Graph, spared: Option<usize>) -> Option<Scope> {
        let mut scope = Scope { first: Vec::new(), inner: Vec::new() };
        for (index, node) in graph.nodes().iter().enumerate() {
            scope.first.extend(node.results().map(|value| self.dims.add(graph.ty(value).rank())));
            let inner = match &node.op {
                Op::While(_) | Op::Case(_) => self.control(graph, &scope, node)?,
                _ if spared == Some(index) => Vec::new(),
                _ => self.operation(graph, &scope, node).map(|()| Vec::new())?,
            };
            scope.inner.push(inner);
        }
        Some(scope)
    }

    fn control(&mut self, graph: &Graph, scope: &Scope, node: &Node) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        for (position, region) in node.op.regions().iter().enumerate() {
            let any = match &node.op {
                Op::While([condition, body]) if position == 0 => active_members(condition, body),
                _ => None,
            };
            let inner = self.scope(region, any.map(|_| region.node_index(region.results()[0])))?;
            self.ragged.extend(any.map(|active| inner.first[active.index()]));
            for (outside, inside) in crossings(node, position) {
                let (outer, within) = (scope.first[outside.index()], inner.first[inside.index()]);
                (0..graph.ty(outside).rank())
                    .for_each(|dim| self.dims.join(outer + dim, within + dim));
            }
            scopes.push(inner);
        }
        Some(scopes)
    }

    /// Ties the dimensions that `node` maps one to one, and pins all others of its operands and
    /// results, but for those that it only repeats along.
    fn operation(&mut self, graph: &Graph, scope: &Scope, node: &Node) -> Option<()> {
        let (ties, repeats) = ties(graph, node)?;
        let number = |(value, dim): Dim| scope.first[value.index()] + dim;
        ties.iter().for_each(|&(a, b)| self.dims.join(number(a), number(b)));
        if repeats {
            return Some(());
        }
        let values = || node.args.iter().copied().chain(node.results());
        // One value may be two operands, and be combined along a dimension as only one of them.
        let is_mixed = |(value, dim): Dim| match &node.op {
            Op::Dot(dot) => {
                (0..2).any(|side| node.args[side] == value && dot.contracted[side].contains(&dim))
            }
            Op::Gather(..) | Op::Scatter(_) => values().filter(|&other| other == value).count() > 1,
            _ => false,
        };
        let is_tied = |dim: Dim| ties.iter().any(|&(a, b)| a == dim || b == dim);
        let dims = |value: Value| (0..graph.ty(value).rank()).map(move |dim| (value, dim));
        for dim in values().flat_map(dims).filter(|&dim| !is_tied(dim) || is_mixed(dim)) {
            self.dims.note(number(dim), Pinned(true));
        }
        Some(())
    }
}

/// One dimension of a value.
type Dim = (Value, usize);

/// The pairs of dimensions that `node` maps one to one, and whether it only repeats along the rest.
fn ties(graph: &Graph, node: &Node) -> Option<(Vec<(Dim, Dim)>, bool)> {
    let (args, result) = (&node.args[..], node.results().next()?);
    let shape = |value: Value| &graph.ty(value).shape;
    let mut ties = Vec::new();
    // Dimensions of different extents are cut or padded.
    let mut tie = |a: Dim, b: Dim| {
        if shape(a.0)[a.1] == shape(b.0)[b.1] {
            ties.push((a, b));
        }
    };
    let mut alike = |values: &[Value], keeps: &dyn Fn(usize) -> bool| {
        for value in values.iter().copied().chain(node.results()) {
            let rank = shape(value).len().min(shape(result).len());
            (0..rank).filter(|&dim| keeps(dim)).for_each(|dim| tie((value, dim), (result, dim)));
        }
    };
    match &node.op {
        Op::Parameter(..) | Op::Scalar(_) => return Some((ties, true)),
        Op::Constant(_) => {}
        Op::Iota(along, _) => alike(&[], &|dim| dim != *along),
        Op::Elementwise(_) => alike(args, &|_| true),
        Op::Reverse(dims) => alike(args, &|dim| !dims.contains(&dim)),
        Op::Concat(along) | Op::Scan { dim: along, .. } => alike(args, &|dim| dim != *along),
        Op::Pad(padding) => alike(args, &|dim| padding[dim] == Default::default()),
        Op::Slice(_) | Op::DynamicSlice(_) => {
            alike(args, &|dim| shape(args[0])[dim] == shape(result)[dim])
        }
        Op::DynamicUpdateSlice => alike(args, &|dim| shape(args[1])[dim] == shape(result)[dim]),
        Op::Routine(routine) if matches!(**routine, Routine::Linalg { .. }) => {
            alike(args, &|dim| dim + 2 < shape(args[0]).len())
        }
        Op::Barrier => {
            for (&arg, result) in args.iter().zip(node.results()) {
                (0..shape(arg).len()).for_each(|dim| tie((arg, dim), (result, dim)));
            }
        }
        Op::Broadcast { dims, .. } => {
            dims.iter().enumerate().for_each(|(from, &to)| tie((args[0], from), (result, to)));
            return Some((ties, true));
        }
        Op::Transpose(order) => {
            order.iter().enumerate().for_each(|(to, &from)| tie((args[0], from), (result, to)))
        }
        Op::Reshape(to) => {
            let (from, before) = (shape(args[0]), |dims: &[usize]| dims.iter().product::<usize>());
            for a in 0..from.len() {
                let partners = (0..to.len()).filter(|&b| before(&from[..a]) == before(&to[..b]));
                partners.for_each(|b| tie((args[0], a), (result, b)));
            }
        }
        Op::Reduce(dims, _) => {
            for (to, &from) in other_dims(shape(args[0]).len(), &[dims]).iter().enumerate() {
                args[..args.len() / 2].iter().for_each(|&arg| tie((arg, from), (result, to)));
                node.results().for_each(|other| tie((other, to), (result, to)));
            }
        }
        Op::Dot(dot) => {
            let mut next = dot.batch[0].len();
            for (side, &arg) in args.iter().enumerate() {
                let batch = dot.batch[side].iter().enumerate();
                batch.for_each(|(to, &from)| tie((arg, from), (result, to)));
                for from in dot.free(side, shape(arg).len()) {
                    tie((arg, from), (result, next));
                    next += 1;
                }
            }
        }
        Op::Gather(indexing, _) => {
            indexed(graph, indexing, [args[0], args[1], result], true, &mut tie)
        }
        Op::Scatter(scatter) if args.len() == 3 => {
            let mut whole = Dims::new();
            indexed(graph, &scatter.indexing, [args[0], args[1], args[2]], false, &mut |a, b| {
                if a.0 == args[0] && shape(a.0)[a.1] == shape(b.0)[b.1] {
                    whole.push(a.1);
                }
                tie(a, b);
            });
            whole.into_iter().for_each(|dim| tie((args[0], dim), (result, dim)));
        }
        _ => return None,
    }
    Some((ties, false))
}

/// Ties the dimensions of a gather's or scatter's operands. Those of the table come first in pairs.
fn indexed(
    graph: &Graph,
    indexing: &Indexing,
    [table, indices, blocks]: [Value; 3],
    only_reads: bool,
    tie: &mut dyn FnMut(Dim, Dim),
) {
    let rank = |value: Value| graph.ty(value).rank();
    let windows = indexing.table_window_dims(rank(table));
    windows.iter().zip(&indexing.window_dims).for_each(|(&a, &b)| tie((table, a), (blocks, b)));
    let positions = other_dims(rank(blocks), &[&indexing.window_dims]);
    for (source, position) in indexing.position_dims(rank(indices)).into_iter().zip(positions) {
        let batch = indexing.index_batch_dims.iter().position(|&dim| dim == source);
        if let Some(batch) = batch {
            tie((table, indexing.table_batch_dims[batch]), (indices, source));
        }
        if batch.is_some() || only_reads {
            tie((indices, source), (blocks, position));
        }
    }
}

/// If a loop runs while any member is active and leaves the state of the others as it is, which is
/// what `vmap` makes of a loop: the flags of the members, in the `condition`.
pub(super) fn active_members(condition: &Graph, body: &Graph) -> Option<Value> {
    let any = condition.node(condition.results()[0]);
    let Op::Reduce(_, combiner) = &any.op else { return None };
    let &[active, start] = &any.args[..] else { return None };
    let is_any = *combiner == Builder::combiner(Binary::Or, condition.ty(active).dtype)
        && condition.splat(start)?.bits == 0
        && condition.ty(active).rank() == 1;
    if !is_any {
        return None;
    }

    // The builder merges equal nodes, so the two graphs' flags are one value if they are equal.
    let mut b = Builder::new();
    let state = b.parameters_like(body, body.parameters());
    let any = b.inline(condition, &state)[0];
    let flags = b.node(any).args[0];
    let next = b.inline(body, &state);
    let is_kept = |(&next, &old): (&Value, &Value)| {
        let choice = b.node(next);
        if choice.op != Op::Elementwise(Elementwise::Select) || choice.args[2] != old {
            return false;
        }
        let mut mask = choice.args[0];
        while mask != flags && matches!(b.node(mask).op, Op::Broadcast { .. } | Op::Reshape(_)) {
            mask = b.node(mask).args[0];
        }
        mask == flags
    };
    next.iter().zip(&state).all(is_kept).then_some(active)
}
