//! Chooses a loop's batch axis, deals its members to tasks, and makes the loop of one task.

use fusee_graph::{Builder, Dims, Graph, Op, Range, Region, Type, Value, Values};

use super::axes::{Axes, Axis, Scope, active_members};
use crate::Target;
use crate::cost::work_of;

/// A task takes members until its values have this many elements...
const TASK_POINTS: usize = 1024;
/// ...or only this many if that would leave processors idle, or make members wait for others.
const LEAST_POINTS: usize = 32;

/// How the members are dealt to tasks.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    members: usize,
    chunk: usize,
    pub count: usize,
}

impl Cut {
    /// Whether [`Cut::stack`] moves the elements of a tensor of `shape`.
    pub fn copies(self, shape: &[usize], dim: usize) -> bool {
        self.count * self.chunk > self.members || shape[..dim].iter().any(|&extent| extent > 1)
    }

    /// Each task's part of `x` along `dim`. The last is filled up with copies of the first members,
    /// whose loops end if those do.
    pub fn stack(self, b: &mut Builder, mut x: Value, dim: usize) -> Value {
        if let missing @ 1.. = self.count * self.chunk - self.members {
            let copies = b.slice_dim(x, dim, 0, missing);
            x = b.concat(&[x, copies], dim);
        }
        let mut shape = b.shape(x);
        shape[dim] = self.chunk;
        shape.insert(dim, self.count);
        let order: Dims = [dim].into_iter().chain((0..shape.len()).filter(|&d| d != dim)).collect();
        let x = b.reshape(x, &shape);
        b.transpose(x, &order)
    }

    pub fn unstack(self, b: &mut Builder, x: Value, dim: usize) -> Value {
        let mut shape = Dims::from_slice(&b.ty(x).shape[1..]);
        let mut order: Dims = (1..=shape.len()).collect();
        order.insert(dim, 0);
        shape[dim] *= self.count;
        let x = b.transpose(x, &order);
        let x = b.reshape(x, &shape);
        b.slice_dim(x, dim, 0, self.members)
    }
}

/// The axis that is moved out, and the members that each task takes.
pub(super) struct Batch<'a> {
    axes: &'a Axes,
    pub axis: Axis,
    chunk: usize,
}

impl<'a> Batch<'a> {
    /// The best axis among the results of the loop `whole`, if it is enough for several tasks.
    pub fn choose(
        whole: &Graph,
        axes: &'a Axes,
        scope: &Scope,
        target: &Target,
    ) -> Option<(Self, Cut)> {
        let dims =
            |&result: &Value| axes.along(whole, scope, result).iter().zip(&whole.ty(result).shape);
        let free =
            whole.results().iter().flat_map(dims).filter(|&(&axis, _)| !axes.is_pinned(axis));
        let (&axis, &members) =
            free.max_by_key(|&(&axis, &members)| (axes.is_ragged(axis), members))?;

        let width = Batch { axes, axis, chunk: 1 }.width(whole, scope)?;
        let few = LEAST_POINTS.div_ceil(width).next_power_of_two();
        let many = (TASK_POINTS / width).min(members / (2 * target.processors) + 1).max(1);
        let chunk = if axes.is_ragged(axis) { few } else { few.max(1 << many.ilog2()) };
        let cut = Cut { members, chunk, count: members.div_ceil(chunk) };
        (cut.count > 1).then_some((Batch { axes, axis, chunk }, cut))
    }

    pub fn dim(&self, graph: &Graph, scope: &Scope, value: Value) -> Option<usize> {
        self.axes.along(graph, scope, value).iter().position(|&axis| axis == self.axis)
    }

    /// The most elements that an operation computes for one member; `None` if some value has the
    /// axis twice, and so pairs up members.
    fn width(&self, graph: &Graph, scope: &Scope) -> Option<usize> {
        let mut most = 1;
        for (node, inner) in graph.nodes().iter().zip(&scope.inner) {
            for value in node.results() {
                let Some(dim) = self.dim(graph, scope, value) else { continue };
                if self.axes.along(graph, scope, value)[dim + 1..].contains(&self.axis) {
                    return None;
                }
                if matches!(node.op, Op::Elementwise(_) | Op::Dot(_)) {
                    most = most.max(graph.ty(value).count() / graph.ty(value).shape[dim].max(1));
                }
            }
            for (region, scope) in node.op.regions().iter().zip(inner) {
                most = most.max(self.width(region, scope)?);
            }
        }
        Some(most)
    }

    /// `graph` for one task's members. If it is the body of a loop that runs only while its one
    /// member `is_active`, it need not keep the old state.
    pub fn shrink(&self, graph: &Graph, scope: &Scope, is_active: bool) -> Region {
        let shape = |value: Value| {
            let mut shape = graph.ty(value).shape.clone();
            self.dim(graph, scope, value).inspect(|&dim| shape[dim] = self.chunk);
            shape
        };
        let (mut b, mut mapped) = (Builder::new(), Vec::with_capacity(graph.value_count()));
        for (node, inner) in graph.nodes().iter().zip(&scope.inner) {
            if let Op::Parameter(_, ty) = &node.op {
                mapped.push(b.parameter(Type::new(ty.dtype, &shape(node.result(0)))));
                continue;
            }
            let batched = node.args.first().and_then(|&first| self.dim(graph, scope, first));
            let along = batched.map(|dim| (dim, self.chunk));
            let mut op = narrowed(&node.op, || shape(node.result(0)), along);
            let runs_alone = self.runs_alone(&op, inner);
            for (at, (region, scope)) in op.regions_mut().iter_mut().zip(inner).enumerate() {
                *region = self.shrink(region, scope, runs_alone && at == 1);
            }
            let args: Values = node.args.iter().map(|arg| mapped[arg.index()]).collect();
            b.location.clone_from(&node.location);
            let mut results = b.add_multi(op, &args);
            if results.first().is_some_and(|&first| has_shared_rows(&b, first)) {
                results = b.add_multi(Op::Barrier, &results);
            }
            mapped.extend(results);
        }
        let result = |&value: &Value| {
            mapped[if is_active { graph.node(value).args[1] } else { value }.index()]
        };
        b.finish(&graph.results().iter().map(result).collect::<Values>())
    }

    /// Whether `op` is a ragged loop, and a task has only one member of it.
    fn runs_alone(&self, op: &Op, inner: &[Scope]) -> bool {
        let Op::While([condition, body]) = op else { return false };
        let is_batch = |active| self.dim(condition, &inner[0], active).is_some();
        self.chunk == 1 && active_members(condition, body).is_some_and(is_batch)
    }
}

/// `op` for part of a batch: its result has this `shape`, and its first operand has only so many
/// members `along` a dimension, if it has the batch at all.
pub(super) fn narrowed(op: &Op, shape: impl FnOnce() -> Dims, along: Option<(usize, usize)>) -> Op {
    let mut op = op.clone();
    match (&mut op, along) {
        (
            Op::Iota(_, Type { shape: dims, .. })
            | Op::Broadcast { shape: dims, .. }
            | Op::Reshape(dims)
            | Op::DynamicSlice(dims),
            _,
        ) => *dims = shape(),
        (Op::Slice(ranges), Some((dim, members))) => ranges[dim] = Range::new(0, members),
        (Op::Gather(_, sizes), Some((dim, members))) => sizes[dim] = sizes[dim].min(members),
        _ => {}
    }
    op
}

/// Whether `value` is a product with so many and so long sums that several lanes share each. They
/// would all repeat whatever was fused after it.
fn has_shared_rows(graph: &Graph, value: Value) -> bool {
    let (node, sums) = (graph.node(value), graph.ty(value).count());
    matches!(node.op, Op::Dot(_)) && sums >= TASK_POINTS && work_of(graph, node) >= 32 * sums as u64
}
