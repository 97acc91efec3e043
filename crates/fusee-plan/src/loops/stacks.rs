//! Turns the buffers that loops fill one slice at a time, so that a slice is contiguous.
//!
//! Under `vmap` the batch comes first, and a trip would touch a few bytes in each line of memory.

use fusee_graph::{Builder, Dims, Graph, Node, Op, Region, Value, Values, inverse, pick};

use super::classes::{Classes, Fact, crossings};
use crate::passes::is_control_flow;
use crate::switches::Optional;

/// A slice is scattered if it lies in at least this many pieces of at most this many bytes.
const LEAST_PIECES: usize = 64;
const MAX_PIECE_BYTES: usize = 32;

/// What loops do with a buffer.
#[derive(Clone, Copy, Default, PartialEq)]
enum Use {
    #[default]
    Nothing,
    /// They only take slices, and perhaps write some. All may be scattered along one dimension.
    Slices {
        scattered: Option<usize>,
        is_written: bool,
    },
    Other,
}

impl Fact for Use {
    fn and(self, other: Use) -> Use {
        match (self, other) {
            (Use::Nothing, only) | (only, Use::Nothing) => only,
            (
                Use::Slices { scattered, is_written },
                Use::Slices { scattered: other, is_written: too },
            ) => Use::Slices {
                scattered: scattered.filter(|_| scattered == other),
                is_written: is_written || too,
            },
            _ => Use::Other,
        }
    }
}

/// The values of all regions, numbered in the order in which regions are entered. Those that are
/// one buffer, updated in place or passed along, form a class.
#[derive(Default)]
struct Buffers(Classes<Use>);

/// `graph` with such buffers turned; `None` if it has none.
pub(crate) fn turn_stacks(graph: &Graph) -> Option<Region> {
    let flow = graph.nodes().iter().find(|node| is_control_flow(&node.op))?;
    let mut buffers = Buffers::default();
    buffers.survey(graph, false);
    // An argument may be donated, and its update is then in place.
    graph.parameters().iter().for_each(|argument| buffers.0.note(argument.index(), Use::Other));
    let values = buffers.0.members();
    let leading = |value| match buffers.0.fact(value) {
        Use::Slices { scattered, is_written: true } => scattered,
        _ => None,
    };
    let leading: Vec<_> = values.map(leading).collect();
    leading.iter().flatten().next()?;
    let allowed = Optional::Loops.may_change(&flow.op, &flow.location);
    allowed.then(|| turn(graph, &mut &leading[..], true))
}

/// `graph` with a `wanted` dimension first in each parameter that its loops only take slices of,
/// and in the results that are the same buffers. Gives the order of each parameter's dimensions too.
pub(super) fn turn_parameters(graph: &Graph, wanted: &[Option<usize>]) -> (Region, Vec<Dims>) {
    let mut buffers = Buffers::default();
    buffers.survey(graph, false);
    let mut of_class = vec![None; buffers.0.members().len()];
    for (parameter, &dim) in graph.parameters().iter().zip(wanted) {
        if dim.is_some() && matches!(buffers.0.fact(parameter.index()), Use::Slices { .. }) {
            of_class[buffers.0.find(parameter.index())] = dim;
        }
    }
    let leading: Vec<_> =
        buffers.0.members().map(|value| of_class[buffers.0.find(value)]).collect();
    let order = |&value: &Value| order(leading[value.index()], graph.ty(value).rank());
    (turn(graph, &mut &leading[..], false), graph.parameters().iter().map(order).collect())
}

/// The dimensions of a tensor of this `rank`, with the `leading` one first.
fn order(leading: Option<usize>, rank: usize) -> Dims {
    leading.into_iter().chain((0..rank).filter(|&dim| Some(dim) != leading)).collect()
}

impl Buffers {
    /// Gives the number of the graph's first value.
    fn survey(&mut self, graph: &Graph, in_loop: bool) -> usize {
        let first = self.0.add(graph.value_count());
        let number = |value: Value| first + value.index();
        for node in graph.nodes() {
            let mut others = &node.args[..];
            match &node.op {
                Op::While(_) | Op::Case(_) => {
                    self.survey_control(node, first, in_loop);
                    continue;
                }
                Op::Parameter(..) => continue,
                Op::DynamicUpdateSlice | Op::DynamicSlice(_) => {
                    let is_written = node.op == Op::DynamicUpdateSlice;
                    let block = if is_written { node.args[1] } else { node.result(0) };
                    if is_written {
                        self.0.join(number(node.args[0]), number(node.result(0)));
                    }
                    if in_loop {
                        let scattered = scattered_along(graph, node.args[0], block);
                        self.0.note(number(node.args[0]), Use::Slices { scattered, is_written });
                    }
                    others = &others[1..];
                }
                _ => {}
            }
            let is_made =
                |&value: &Value| node.op != Op::DynamicUpdateSlice && graph.splat(value).is_none();
            let whole = others.iter().copied().chain(node.results().filter(is_made));
            whole.filter(|_| in_loop).for_each(|value| self.0.note(number(value), Use::Other));
        }
        first
    }

    fn survey_control(&mut self, node: &Node, outer: usize, in_loop: bool) {
        let is_loop = matches!(node.op, Op::While(_));
        for (position, region) in node.op.regions().iter().enumerate() {
            let inner = self.survey(region, in_loop || is_loop);
            for (outside, inside) in crossings(node, position) {
                self.0.join(outer + outside.index(), inner + inside.index());
            }
        }
    }
}

/// `graph` on turned buffers. It takes the `leading` dimension of each value from the front of that
/// list, and perhaps `restores` the order of its results.
fn turn(graph: &Graph, leading: &mut &[Option<usize>], restores: bool) -> Region {
    let (own, inner) = leading.split_at(graph.value_count());
    *leading = inner;
    let values = graph.nodes().iter().flat_map(Node::results);
    let orders: Vec<Dims> =
        values.zip(own).map(|(x, &dim)| order(dim, graph.ty(x).rank())).collect();
    let (mut b, mut turned) = (Builder::new(), Vec::<Value>::with_capacity(orders.len()));
    let plain = |b: &mut Builder, turned: &[Value], value: &Value| {
        b.transpose(turned[value.index()], &inverse(&orders[value.index()]))
    };
    for node in graph.nodes() {
        b.location.clone_from(&node.location);
        let mut op = node.op.clone();
        let mut args: Values = node.args.iter().map(|arg| turned[arg.index()]).collect();
        match &mut op {
            Op::Parameter(_, ty) => {
                ty.shape = pick(&ty.shape, &orders[node.result(0).index()]);
                turned.push(b.parameter(ty.clone()));
            }
            Op::While(_) | Op::Case(_) => {
                op.regions_mut().iter_mut().for_each(|r| *r = turn(r, leading, false));
                turned.extend(b.add_multi(op, &args));
            }
            Op::DynamicUpdateSlice => {
                let (order, block) =
                    (&orders[node.args[0].index()], plain(&mut b, &turned, &node.args[1]));
                let starts: Values = order.iter().map(|&dim| args[2 + dim]).collect();
                args[1] = b.transpose(block, order);
                turned.push(b.add(op, &[&args[..2], &starts].concat()));
            }
            _ => {
                let args: Values =
                    node.args.iter().map(|arg| plain(&mut b, &turned, arg)).collect();
                for (old, new) in node.results().zip(b.add_multi(op, &args)) {
                    turned.push(b.transpose(new, &orders[old.index()]));
                }
            }
        }
    }
    let result = |value: &Value| match restores {
        true => plain(&mut b, &turned, value),
        false => turned[value.index()],
    };
    let results: Values = graph.results().iter().map(result).collect();
    b.finish(&results)
}

/// The dimension of `table` along which `block` is one slice, if that is scattered in memory.
fn scattered_along(graph: &Graph, table: Value, block: Value) -> Option<usize> {
    let (whole, block) = (&graph.ty(table).shape, graph.ty(block));
    let dim = (0..whole.len()).find(|&dim| block.shape[dim] < whole[dim])?;
    let pieces: usize = whole[..dim].iter().product();
    (block.shape[dim] == 1 && is_scattered(pieces, block.bytes())).then_some(dim)
}

/// Whether a slice of this many `bytes` in all is scattered, if it lies in this many `pieces`.
pub(super) fn is_scattered(pieces: usize, bytes: usize) -> bool {
    pieces >= LEAST_PIECES && bytes <= pieces * MAX_PIECE_BYTES
}
