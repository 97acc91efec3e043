//! Restructures loops, and finds how often a counted one runs.

mod axes;
mod batch;
mod blocks;
mod classes;
mod filled;
mod products;
mod residuals;
mod shifts;
mod spread;
mod stacks;
mod stencil;

use fusee_graph::{
    Binary, Builder, DType, Direction, Elementwise, Graph, Node, Op, Region, Scalar, Value, Values,
};
use smallvec::smallvec;

pub(crate) use self::blocks::in_blocks;
pub(crate) use self::filled::unset_stacks;
pub(crate) use self::residuals::drop_residuals;
pub(crate) use self::stacks::turn_stacks;
use crate::Target;
use crate::passes::is_control_flow;
use crate::switches::Optional;

/// A loop that may be restructured, in the graph as it was.
struct Site<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// How often each value of that graph is used.
    uses: &'a [u32],
    /// Whether it is within another loop.
    in_loop: bool,
}

impl Site<'_> {
    /// Whether the operand at this position is carried, and its last value used.
    fn is_used(&self, position: usize) -> bool {
        self.node.results().nth(position).is_some_and(|result| self.uses[result.index()] > 0)
    }
}

/// `graph` with its loops restructured, outermost first; `None` if nothing changed.
pub(crate) fn restructure(graph: &Graph, target: &Target) -> Option<Region> {
    rewrite_loops(graph, false, &|b, site, args| {
        spread::spread(b, site, args, target)
            .or_else(|| stencil::tile_in_time(b, site, args, target))
            .or_else(|| products::batch_products(b, site, args, target))
    })
}

/// Gives the replacement of a loop whose operands have become these values, if it has one.
type Rule<'a> = dyn Fn(&mut Builder, &Site, &[Value]) -> Option<Values> + 'a;

/// `graph` with the outermost loops that `rule` can replace replaced; `None` if there are none.
fn rewrite_loops(graph: &Graph, in_loop: bool, rule: &Rule) -> Option<Region> {
    graph.nodes().iter().find(|node| is_control_flow(&node.op))?;
    let (uses, mut b, mut changed) = (graph.use_counts(), Builder::new(), false);
    let parameters = b.parameters_like(graph, graph.parameters());
    let results = b.replay(graph, &parameters, |b, node, args| {
        let (site, mut op) = (Site { graph, node, uses: &uses, in_loop }, node.op.clone());
        if let Op::While(_) = op
            && let Some(results) = rule(b, &site, args)
            && Optional::Loops.may_change(&op, &node.location)
        {
            changed = true;
            return Ok(results);
        }
        let in_loop = in_loop || matches!(op, Op::While(_));
        for region in op.regions_mut().iter_mut().filter(|_| is_control_flow(&node.op)) {
            if let Some(restructured) = rewrite_loops(region, in_loop, rule) {
                (*region, changed) = (restructured, true);
            }
        }
        b.try_add(op, args)
    });
    results.ok().filter(|_| changed).map(|results| b.finish(&results))
}

/// A loop of `trips`. Its `trip` is given its number, and then what is carried and what is invariant.
fn counted(
    b: &mut Builder,
    trips: usize,
    carried: &[Value],
    invariant: &[Value],
    trip: impl FnOnce(&mut Builder, Value, &[Value]) -> Values,
) -> Values {
    let dtype = if i32::try_from(trips).is_ok() { DType::I32 } else { DType::I64 };
    let args = [&[b.scalar(Scalar::from_int(dtype, 0))], carried, invariant].concat();
    let types = b.types(&args);
    let condition: Region = Builder::region(&types, |b, state| {
        smallvec![b.compare_int(Direction::Lt, state[0], trips as i128)]
    });
    let body = Builder::region(&types, |b, state| {
        let mut next = trip(b, state[0], &state[1..]);
        next.insert(0, b.binary_int(Binary::Add, state[0], 1));
        next
    });
    b.add_multi(Op::While([condition, body]), &args)[1..].into()
}

/// Whether the regions within `op` hold at most this many nodes. It looks at no more than that.
fn nodes_within(op: &Op, most: usize) -> bool {
    let (mut pending, mut count): (Vec<&Region>, _) = (op.regions().iter().collect(), 0);
    while let Some(region) = pending.pop() {
        count += region.nodes().len();
        if count > most {
            return false;
        }
        let flows = region.nodes().iter().filter(|node| is_control_flow(&node.op));
        pending.extend(flows.flat_map(|node| node.op.regions()));
    }
    true
}

/// The number of trips of a loop that `outer` applies to `args`, if it has a [`Counter`].
pub(crate) fn trip_count(
    outer: &Graph,
    condition: &Graph,
    body: &Graph,
    args: &[Value],
) -> Option<u64> {
    Counter::of(outer, condition, body, args).map(|counter| counter.trips)
}

/// A carried value that starts and steps by constants, does not wrap, and ends its loop when it
/// reaches a constant.
#[derive(Clone, Copy)]
struct Counter {
    position: usize,
    start: i128,
    step: i128,
    trips: u64,
}

impl Counter {
    fn of(outer: &Graph, condition: &Graph, body: &Graph, args: &[Value]) -> Option<Counter> {
        let test = condition.node(condition.results()[0]);
        let (Op::Elementwise(Elementwise::Compare(direction)), false) =
            (&test.op, condition.has_effects())
        else {
            return None;
        };
        let Op::Parameter(position, ref ty) = condition.node(test.args[0]).op else { return None };
        let (least, greatest) = ty.dtype.integer_range().filter(|_| ty.dtype.is_integer())?;
        let bound = condition.splat(test.args[1])?.to_int()?;
        let start = outer.splat(args[position])?.to_int()?;

        let next = body.node(*body.results().get(position)?);
        let sign = match next.op {
            Op::Elementwise(Elementwise::Binary(Binary::Add)) => 1,
            Op::Elementwise(Elementwise::Binary(Binary::Sub)) => -1,
            _ => return None,
        };
        if next.args[0] != body.parameters()[position] {
            return None;
        }
        let step = sign * body.splat(next.args[1])?.to_int()?;
        let distance = match direction {
            Direction::Lt if step > 0 => bound - start,
            Direction::Le if step > 0 => bound - start + 1,
            Direction::Gt if step < 0 => start - bound,
            Direction::Ge if step < 0 => start - bound + 1,
            _ => return None,
        };
        let trips = (distance.max(0) as u128).div_ceil(step.unsigned_abs());
        let stays_in_range = (least..=greatest).contains(&(start + trips as i128 * step));
        stays_in_range.then_some(Counter { position, start, step, trips: trips as u64 })
    }
}
