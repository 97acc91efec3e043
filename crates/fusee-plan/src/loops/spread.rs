//! Moves a batch axis out of a loop, so that each task runs the whole loop for a few members.
//!
//! The tasks need no launches and never wait for each other, their state stays on the chip, and a
//! member that needs few trips makes few.

use fusee_graph::{Builder, Graph, Op, Region, Spread, Type, Value, Values, inverse, pick};

use super::axes::Axes;
use super::batch::{Batch, Cut};
use super::stacks::{is_scattered, turn_parameters};
use super::{Site, nodes_within, trip_count};
use crate::cost::work_of;
use crate::passes::is_control_flow;
use crate::{Target, optimise};

/// The most operations in a loop that becomes one kernel, which one thread must assemble.
const MAX_SIZE: usize = 2400;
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

/// The reader of a loop's result is looked for within this many nodes.
const REACH: usize = 64;

/// The loop at `site` as tasks, if it has a batch axis and that is faster.
pub(super) fn spread(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let Op::While([condition, body]) = &site.node.op else { return None };
    if target.processors == 0 || !nodes_within(&site.node.op, MAX_SIZE) {
        return None;
    }
    let whole = alone(b, &site.node.op, args);
    let (axes, scope) = Axes::of(&whole)?;
    let (batch, cut) = Batch::choose(&whole, &axes, &scope, target)?;
    let (part, size) = (batch.shrink(&whole, &scope, false), Size::of(&whole));
    if !is_faster(size, Size::of(&part), cut.count, axes.is_ragged(batch.axis), target)
        || site.in_loop && stays_in_line(size, target)
    {
        return None;
    }

    // Dealing out an operand may take a copy. That must pay, and a buffer that the loop updates a
    // little at a time must stay where it is.
    let dim_of = |value: &Value| batch.dim(&whole, &scope, *value);
    let mut given: Vec<Option<usize>> = whole.parameters().iter().map(dim_of).collect();
    let wanted = batch_first(b, site, args, &part, &given);
    let (part, orders) = match wanted.iter().any(Option::is_some) {
        true => turn_parameters(&part, &wanted),
        false => (part, Vec::new()),
    };
    let mut args = Values::from_slice(args);
    for (at, order) in orders.iter().enumerate().filter(|(_, order)| !order.is_sorted()) {
        given[at] = Some(0);
        args[at] = match b.splat(args[at]) {
            Some(scalar) => b.full(&pick(&b.shape(args[at]), order), scalar),
            None => b.transpose(args[at], order),
        };
    }
    let args = &args[..];
    let copied = |at: usize| match given[at] {
        Some(dim) if b.splat(args[at]).is_none() && cut.copies(&b.ty(args[at]).shape, dim) => {
            b.ty(args[at]).count() as u64
        }
        _ => 0,
    };
    let trips = trip_count(b, condition, body, args).unwrap_or(GUESSED_TRIPS);
    let copying = (0..args.len()).map(copied).sum::<u64>() * COPY_WORK / target.processors as u64;
    let moves_a_buffer = (0..body.results().len()).any(|at| copied(at) > size.work + size.products);
    if moves_a_buffer || copying > size.launched(target).saturating_mul(trips) {
        return None;
    }
    let mut state = tasks(b, site, args, &part, &given, cut, target)?;
    state.iter_mut().zip(&orders).for_each(|(x, order)| *x = b.transpose(*x, &inverse(order)));
    Some(state)
}

/// The batch dimension of each operand that has it first outside the loop, as `vmap` leaves the
/// inputs and outputs of a scan. Tasks that take their slices from that order need no copy.
fn batch_first(
    b: &Builder,
    site: &Site,
    args: &[Value],
    part: &Graph,
    dims: &[Option<usize>],
) -> Vec<Option<usize>> {
    let restores = |result: Value, dim: usize| {
        let mut later = site.graph.nodes()[site.graph.node_index(result)..].iter().take(REACH);
        let reader = later.find(|node| node.args.contains(&result)).map(|node| &node.op);
        matches!(reader, Some(Op::Transpose(order)) if order[0] == dim)
    };
    let wanted = |(at, &dim): (usize, &Option<usize>)| {
        let (dim, ty) = (dim.filter(|&dim| dim > 0)?, part.ty(part.parameters()[at]));
        let was_first = match (&b.node(args[at]).op, site.node.results().nth(at)) {
            (Op::Transpose(order), _) => order[dim] == 0,
            (_, Some(result)) => b.splat(args[at]).is_some() && restores(result, dim),
            _ => false,
        };
        (was_first && !is_scattered(ty.shape[dim], ty.bytes() / ty.shape[0].max(1))).then_some(dim)
    };
    dims.iter().enumerate().map(wanted).collect()
}

/// Whether `count` tasks, each of size `part`, make a trip sooner than kernels over the `whole` do.
fn is_faster(whole: Size, part: Size, count: usize, is_ragged: bool, target: &Target) -> bool {
    let is_tiny = whole.work + whole.products < target.resident_work as u64 / TINY_PART;
    let waves = count.div_ceil(target.processors) as u64;
    let resident = (part.work + part.products * PRODUCT_IN_TASK).saturating_mul(waves);
    if is_ragged {
        resident <= whole.launched(target) * RAGGEDNESS
    } else {
        !is_tiny && resident <= whole.launched(target)
    }
}

/// A small loop within a native function has no launches to save, and would gain one.
fn stays_in_line(size: Size, target: &Target) -> bool {
    target.resident_calls && size.work <= size.launches(target) * target.processors as u64
}

/// A graph of just the loop `op`, on parameters like `args`.
fn alone(b: &Builder, op: &Op, args: &[Value]) -> Region {
    Builder::region(&b.types(args), |b, args| b.add_multi(op.clone(), args))
}

/// What one trip of a loop does, with the trips of inner loops counted once.
#[derive(Clone, Copy, Default)]
struct Size {
    operations: u64,
    /// Of everything but products.
    work: u64,
    /// The multiplications of products.
    products: u64,
}

impl Size {
    /// Sums stop here, so that estimates made from them do not overflow.
    const MAX: u64 = 1 << 56;

    fn of(graph: &Graph) -> Size {
        let mut size = Size { operations: graph.nodes().len() as u64, ..Size::default() };
        for node in graph.nodes() {
            let work = work_of(graph, node).min(Size::MAX);
            size.add(match node.op {
                Op::Dot(_) => Size { operations: LAUNCHED_PRODUCT, work: 0, products: work },
                _ => Size { work, ..Size::default() },
            });
            if is_control_flow(&node.op) {
                node.op.regions().iter().for_each(|region| size.add(Size::of(region)));
            }
        }
        size
    }

    fn add(&mut self, more: Size) {
        self.operations += more.operations;
        self.work = (self.work + more.work).min(Size::MAX);
        self.products = (self.products + more.products).min(Size::MAX);
    }

    /// The time that it takes to start its kernels, as the work of one processor.
    fn launches(self, target: &Target) -> u64 {
        self.operations * target.launch_work / KERNEL_SIZE
    }

    /// The same for starting and running them.
    fn launched(self, target: &Target) -> u64 {
        let work = self.work + self.products / PRODUCTS_PER_LIBRARY_OPERATION;
        self.launches(target) + work / target.processors as u64
    }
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
