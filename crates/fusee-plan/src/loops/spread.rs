//! Moves a batch axis out of a loop, so that each task runs the whole loop for a few members.
//!
//! The tasks need no launches and never wait for each other, their state stays on the chip, and a
//! member that needs few trips makes few.

use fusee_graph::{Builder, Dims, Graph, Op, Range, Region, Spread, Type, Value, Values};

use super::axes::{Axes, Axis, Scope, active_members};
use super::{Site, nodes_within, trip_count};
use crate::cost::work_of;
use crate::passes::is_control_flow;
use crate::{Target, optimise};

/// The most operations in a loop that becomes one kernel, which one thread must assemble.
const MAX_SIZE: usize = 2400;
/// A task takes members until its values have this many elements...
const TASK_POINTS: usize = 1024;
/// ...or only this many if that would leave processors idle, or make members wait for others.
const LEAST_POINTS: usize = 32;

/// One task serves a loop whose trips are all alike, and under this part of a small kernel's work.
const TINY_PART: u64 = 8;
/// A kernel holds about this many operations.
const KERNEL_SIZE: u64 = 16;
/// A product's launch counts as this many operations more.
const LAUNCHED_PRODUCT: u64 = 32;
/// A task's products read both operands for each multiplication; the library's share them.
const PRODUCT_IN_TASK: u64 = 4;
const PRODUCTS_PER_LIBRARY_OPERATION: u64 = 4;
/// The longest of many ragged loops makes about this many times the trips of the mean.
const RAGGEDNESS: u64 = 2;

/// The work of copying an element, and the trips that a loop is taken to make if they are not known.
const COPY_WORK: u64 = 16;
const GUESSED_TRIPS: u64 = 16;

/// The loop at `site` as tasks, if it has a batch axis and that is faster.
pub(super) fn spread(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    (target.processors > 0 && nodes_within(&site.node.op, MAX_SIZE)).then_some(())?;
    let whole = alone(b, &site.node.op, args);
    let (axes, scope) = Axes::of(&whole)?;
    let dims = whole
        .results()
        .iter()
        .flat_map(|&result| axes.along(&whole, &scope, result).iter().zip(&whole.ty(result).shape));
    let (&axis, &members) = dims
        .filter(|&(&axis, _)| !axes.is_pinned(axis))
        .max_by_key(|&(&axis, &members)| (axes.is_ragged(axis), members))?;

    let mut batch = Batch { axes: &axes, axis, chunk: 1 };
    let width = batch.width(&whole, &scope)?;
    let few = LEAST_POINTS.div_ceil(width).next_power_of_two();
    let many = (TASK_POINTS / width).min(members / (2 * target.processors) + 1).max(1);
    batch.chunk = if axes.is_ragged(axis) { few } else { few.max(1 << many.ilog2()) };
    let count = members.div_ceil(batch.chunk);
    (count > 1).then_some(())?;
    let part = batch.shrink(&whole, &scope, false);

    let ([size, work, products], [_, task_work, task_products]) = (totals(&whole), totals(&part));
    let is_tiny = work + products < target.resident_work as u64 / TINY_PART;
    (!is_tiny || axes.is_ragged(axis)).then_some(())?;
    // A small loop within a native function has no launches to save, and would gain one.
    let is_in_line = site.in_loop
        && target.resident_calls
        && work <= size * target.launch_work / KERNEL_SIZE * target.processors as u64;
    (!is_in_line).then_some(())?;
    let processors = target.processors as u64;
    let launched = size * target.launch_work / KERNEL_SIZE
        + (work + products / PRODUCTS_PER_LIBRARY_OPERATION) / processors;
    let resident = (task_work + task_products * PRODUCT_IN_TASK)
        .saturating_mul((count as u64).div_ceil(processors));
    (resident <= launched * if axes.is_ragged(axis) { RAGGEDNESS } else { 1 }).then_some(())?;

    let dim_of = |value: &Value| batch.dim(&whole, &scope, *value);
    let given: Vec<Option<usize>> = whole.parameters().iter().map(dim_of).collect();
    let cut = Cut { members, chunk: batch.chunk, count };

    // Dealing out an operand may take a copy. That must pay, and a buffer that the loop updates a
    // little at a time must stay where it is.
    let copied = |at: usize| match given[at] {
        Some(dim) if b.splat(args[at]).is_none() && cut.copies(&b.ty(args[at]).shape, dim) => {
            b.ty(args[at]).count() as u64
        }
        _ => 0,
    };
    let [condition, body] = site.node.op.regions() else { return None };
    let trips = trip_count(b, condition, body, args).unwrap_or(GUESSED_TRIPS);
    let all: u64 = (0..args.len()).map(copied).sum();
    let stays = (0..body.results().len()).all(|at| copied(at) <= work + products);
    (stays && all * COPY_WORK / processors <= launched.saturating_mul(trips)).then_some(())?;
    tasks(b, site, args, &part, &given, cut, target)
}

/// A graph of just the loop `op`, on parameters like `args`.
fn alone(b: &Builder, op: &Op, args: &[Value]) -> Region {
    Builder::region(&b.types(args), |b, args| b.add_multi(op.clone(), args))
}

/// The operations, the work and the multiplications of products within `graph`, each counted once.
fn totals(graph: &Graph) -> [u64; 3] {
    let mut sums = [graph.nodes().len() as u64, 0, 0];
    let mut add =
        |position: usize, more: u64| sums[position] = (sums[position] + more).min(1 << 56);
    for node in graph.nodes() {
        let work = work_of(graph, node).min(1 << 56);
        match node.op {
            Op::Dot(_) => {
                [(0, LAUNCHED_PRODUCT), (2, work)].into_iter().for_each(|(at, n)| add(at, n))
            }
            _ => add(1, work),
        }
        for region in node.op.regions().iter().filter(|_| is_control_flow(&node.op)) {
            totals(region).into_iter().enumerate().for_each(|(position, more)| add(position, more));
        }
    }
    sums
}

/// Replaces the loop by tasks that each run `part`, whose operands have the batch at `dims`.
fn tasks(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    part: &Graph,
    dims: &[Option<usize>],
    cut: Cut,
    target: &Target,
) -> Option<Values> {
    // Tensors of equal elements are made where they are needed. Other state is updated in place.
    let is_updated = |at: &usize| site.is_used(*at) && dims[*at].is_some();
    let mut operands: Vec<usize> =
        (0..args.len()).filter(|&at| b.splat(args[at]).is_none()).collect();
    operands.sort_by_key(|at| (!is_updated(at), dims[*at].is_none()));
    let updated = operands.iter().take_while(|at| is_updated(at)).count();
    let stacked = operands.iter().take_while(|&&at| dims[at].is_some()).count();
    let mut results = operands[..updated].to_vec();
    results.extend(
        (0..args.len()).filter(|at| site.is_used(*at) && !operands[..updated].contains(at)),
    );

    let part_type = |at: usize| part.ty(part.parameters()[at]).clone();
    let types: Vec<Type> = operands.iter().map(|&at| part_type(at)).collect();
    let body = Builder::region(&types, |inner, parameters| {
        let operand = |at: usize| match operands.iter().position(|&other| other == at) {
            Some(position) => Some(parameters[position]),
            None => b.splat(args[at]).map(|scalar| inner.full(&part_type(at).shape, scalar)),
        };
        let state: Values = (0..args.len()).filter_map(operand).collect();
        let last = inner.inline(part, &state);
        results.iter().map(|&at| last[at]).collect()
    });
    let body = optimise(&body, &target.within_task()).ok().filter(|body| is_closed(body))?;

    let stack = |&at: &usize| dims[at].map_or(args[at], |dim| cut.stack(b, args[at], dim));
    let operands: Values = operands.iter().map(stack).collect();
    let spread = Spread { count: cut.count, updated, stacked: 0..stacked, body };
    let mut state = Values::from_slice(&args[..site.node.results().len()]);
    for (at, stacked) in results.into_iter().zip(b.add_multi(Op::Spread(spread.into()), &operands))
    {
        state[at] = match dims[at] {
            Some(dim) => cut.unstack(b, stacked, dim),
            None => {
                let first = b.slice_dim(stacked, 0, 0, 1);
                b.reshape(first, &b.shape(args[at]))
            }
        };
    }
    Some(state)
}

/// Whether `graph` calls no library.
fn is_closed(graph: &Graph) -> bool {
    graph.nodes().iter().all(|node| match &node.op {
        Op::Routine(_) => false,
        op => !is_control_flow(op) || op.regions().iter().all(|region| is_closed(region)),
    })
}

/// Whether `value` is a product with so many and so long sums that several lanes share each. They
/// would all repeat whatever was fused after it.
fn has_shared_rows(graph: &Graph, value: Value) -> bool {
    let (node, sums) = (graph.node(value), graph.ty(value).count());
    matches!(node.op, Op::Dot(_)) && sums >= TASK_POINTS && work_of(graph, node) >= 32 * sums as u64
}

/// How the members are dealt to tasks.
#[derive(Clone, Copy)]
struct Cut {
    members: usize,
    chunk: usize,
    count: usize,
}

impl Cut {
    /// Whether [`Cut::stack`] moves the elements of a tensor of `shape`.
    fn copies(self, shape: &[usize], dim: usize) -> bool {
        self.count * self.chunk > self.members || shape[..dim].iter().any(|&extent| extent > 1)
    }

    /// Each task's part of `x` along `dim`. The last is filled up with copies of the first members,
    /// whose loops end if those do.
    fn stack(self, b: &mut Builder, mut x: Value, dim: usize) -> Value {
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

    fn unstack(self, b: &mut Builder, x: Value, dim: usize) -> Value {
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
struct Batch<'a> {
    axes: &'a Axes,
    axis: Axis,
    chunk: usize,
}

impl Batch<'_> {
    fn dim(&self, graph: &Graph, scope: &Scope, value: Value) -> Option<usize> {
        self.axes.along(graph, scope, value).iter().position(|&axis| axis == self.axis)
    }

    /// The most elements that an operation computes for one member; `None` if some value has the
    /// axis twice, and so pairs up members.
    fn width(&self, graph: &Graph, scope: &Scope) -> Option<usize> {
        let mut most = 1;
        for (node, inner) in graph.nodes().iter().zip(&scope.inner) {
            for value in node.results() {
                let Some(dim) = self.dim(graph, scope, value) else { continue };
                (!self.axes.along(graph, scope, value)[dim + 1..].contains(&self.axis))
                    .then_some(())?;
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
    fn shrink(&self, graph: &Graph, scope: &Scope, is_active: bool) -> Region {
        let shape = |value: Value| {
            let mut shape = graph.ty(value).shape.clone();
            self.dim(graph, scope, value).inspect(|&dim| shape[dim] = self.chunk);
            shape
        };
        let (mut b, mut mapped) = (Builder::new(), Vec::with_capacity(graph.value_count()));
        for (node, inner) in graph.nodes().iter().zip(&scope.inner) {
            let mut op = node.op.clone();
            let batched = node.args.first().and_then(|&first| self.dim(graph, scope, first));
            let runs_alone = self.runs_alone(&op, inner);
            match &mut op {
                Op::Parameter(_, ty) => {
                    mapped.push(b.parameter(Type::new(ty.dtype, &shape(node.result(0)))));
                    continue;
                }
                Op::Iota(_, Type { shape: dims, .. })
                | Op::Broadcast { shape: dims, .. }
                | Op::Reshape(dims)
                | Op::DynamicSlice(dims) => *dims = shape(node.result(0)),
                Op::Slice(ranges) => {
                    batched.inspect(|&dim| ranges[dim] = Range::new(0, self.chunk));
                }
                Op::Gather(_, sizes) => {
                    batched.inspect(|&dim| sizes[dim] = sizes[dim].min(self.chunk));
                }
                op => {
                    for (at, (region, scope)) in op.regions_mut().iter_mut().zip(inner).enumerate()
                    {
                        *region = self.shrink(region, scope, runs_alone && at == 1);
                    }
                }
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
