//! Finds the stacks that a counted loop fills, one row on each trip.

use fusee_graph::{Binary, Elementwise, Graph, Node, Op, Value};

use super::Counter;

/// A smaller stack may be copied onto the chip, whole, before its loop starts.
const LEAST_UNSET: usize = 16 << 10;

/// A carried value that no trip reads, and of which each row is written by one trip.
pub(super) struct Stack {
    pub position: usize,
    pub row: Value,
    /// Which row a trip writes.
    pub index: Value,
}

/// The stacks of one loop.
pub(super) struct Stacks<'a> {
    pub body: &'a Graph,
    /// How often each value of the body is used.
    pub uses: Vec<u32>,
    pub all: Vec<Stack>,
}

impl<'a> Stacks<'a> {
    pub fn of(outer: &Graph, node: &'a Node) -> Option<Self> {
        let Op::While([condition, body]) = &node.op else { return None };
        let (counter, uses) = (Counter::of(outer, condition, body, &node.args)?, body.use_counts());
        let stack = |position: usize| {
            let (table, result) = (body.parameters()[position], body.results()[position]);
            let update = body.node(result);
            let &[updated, row, index, ..] = &update.args[..] else { return None };
            let (whole, part) = (&body.ty(table).shape, &body.ty(row).shape);
            let is_stack = update.op == Op::DynamicUpdateSlice
                && updated == table
                && uses[table.index()] == 1
                && whole[0] as u64 == counter.trips
                && part[0] == 1
                && part[1..] == whole[1..]
                && counts_trips(body, counter, index);
            is_stack.then_some(Stack { position, row, index })
        };
        let all = (0..body.results().len()).filter_map(stack).collect();
        Some(Stacks { body, uses, all })
    }
}

/// Whether `index` is the number of the trip, counted from the first or from the last.
fn counts_trips(body: &Graph, counter: Counter, mut index: Value) -> bool {
    // The index is `sign * value + offset`. Wrapping on the way cannot change one that fits.
    let (mut sign, mut offset) = (1, 0);
    let greatest = body.ty(index).dtype.integer_range().map_or(0, |range| range.1);
    let constant = |value: Value| body.splat(value)?.to_int();
    while index != body.parameters()[counter.position] {
        let node = body.node(index);
        let second = match node.op {
            Op::Elementwise(Elementwise::Binary(Binary::Add)) => 1,
            Op::Elementwise(Elementwise::Binary(Binary::Sub)) => -1,
            _ => return false,
        };
        (index, offset, sign) = match (constant(node.args[0]), constant(node.args[1])) {
            (_, Some(term)) => (node.args[0], offset + sign * second * term, sign),
            (Some(term), _) => (node.args[1], offset + sign * term, sign * second),
            _ => return false,
        };
    }
    let (first, last) = (sign * counter.start + offset, counter.trips as i128 - 1);
    last <= greatest && [(0, 1), (last, -1)].contains(&(first, sign * counter.step))
}

/// The positions of the loop's operands that need not be set: large stacks of equal elements, of
/// which nothing is read before it is overwritten.
pub(crate) fn unset_stacks(outer: &Graph, node: &Node) -> Vec<usize> {
    let is_fill =
        |&init: &Value| outer.ty(init).bytes() >= LEAST_UNSET && outer.splat(init).is_some();
    let stacks = node.args.iter().any(is_fill).then(|| Stacks::of(outer, node)).flatten();
    let Some(Stacks { body, uses, all }) = stacks else { return Vec::new() };
    let is_unread = |&at: &usize| is_fill(&node.args[at]) && uses[body.results()[at].index()] == 1;
    all.iter().map(|stack| stack.position).filter(is_unread).collect()
}
