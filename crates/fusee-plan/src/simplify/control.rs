//! Rules for loops and branches.
//!
//! Each region is simplified once and then only rearranged, so that nested control flow costs time
//! in proportion to its size.

use fusee_graph::{Builder, Graph, Op, Region, Result, Value, Values};
use rustc_hash::FxHashMap;

use super::Simplifier;
use crate::loops::trip_count;
use crate::passes::is_control_flow;
use crate::subgraph::{Effects, copy, extract};

/// A loop of known length is unrolled if that makes at most this many operations...
const MAX_UNROLLED: u64 = 768;
/// ...and it has at most this many trips.
const MAX_UNROLLED_TRIPS: u64 = 8;

impl Simplifier {
    /// Adds a loop or a branch, of whose results only the `used` ones need be right.
    pub(super) fn control(
        &mut self,
        b: &mut Builder,
        op: &Op,
        args: &[Value],
        used: &[bool],
    ) -> Result<Values> {
        match op {
            Op::While([condition, body]) => self.repeat(b, condition, body, args, used),
            _ => self.branch(b, op.regions(), args, used),
        }
    }

    /// `region` simplified, with the constants among the `fixed` operands made inside it.
    fn specialise(
        &mut self,
        b: &Builder,
        region: &Graph,
        args: &[Value],
        fixed: &[bool],
    ) -> Result<Region> {
        let mut inner = Builder::new();
        let mut parameters = inner.parameters_like(region, region.parameters());
        for (position, &arg) in args.iter().enumerate().filter(|&(position, _)| fixed[position]) {
            match (b.splat(arg), &b.node(arg).op) {
                (Some(scalar), _) => parameters[position] = inner.full(&b.shape(arg), scalar),
                (_, op @ (Op::Iota(..) | Op::Constant(_))) => {
                    parameters[position] = inner.add(op.clone(), &[])
                }
                _ => {}
            }
        }
        let results = self.inline(&mut inner, region, &parameters)?;
        Ok(inner.finish(&results))
    }

    fn branch(
        &mut self,
        b: &mut Builder,
        branches: &[Region],
        args: &[Value],
        used: &[bool],
    ) -> Result<Values> {
        let (index, operands) = (args[0], &args[1..]);
        let last = branches.len() - 1;
        let known = b.splat(index).map(|index| (index.bits as usize).min(last));
        if let Some(taken) = known.or((last == 0).then_some(0)) {
            return self.inline(b, &branches[taken], operands);
        }
        let fixed = vec![true; operands.len()];
        let branches: Vec<Region> = branches
            .iter()
            .map(|branch| self.specialise(b, branch, operands, &fixed))
            .collect::<Result<_>>()?;

        // A result that every branch passes through is that operand.
        let passed = |branch: &Region, result: usize| match branch.node(branch.results()[result]).op
        {
            Op::Parameter(position, _) => Some(operands[position]),
            _ => None,
        };
        let common = |result| {
            passed(&branches[0], result)
                .filter(|&x| branches.iter().all(|r| passed(r, result) == Some(x)))
        };
        let kept: Vec<usize> =
            (0..used.len()).filter(|&result| used[result] && common(result).is_none()).collect();
        let mut needed = vec![false; operands.len()];
        for branch in &branches {
            mark_parameters(branch, &select(branch.results(), &kept), &mut needed);
        }
        let inputs: Vec<usize> = (0..operands.len()).filter(|&position| needed[position]).collect();
        let cut = |branch: &Region| {
            extract(
                branch,
                &select(branch.parameters(), &inputs),
                &select(branch.results(), &kept),
                Effects::Kept,
            )
        };
        let args: Values = [index].into_iter().chain(select(operands, &inputs)).collect();
        let mut given =
            b.add_multi(Op::Case(branches.iter().map(cut).collect()), &args).into_iter();
        let result = |position: usize| {
            let computed =
                (used[position] && common(position).is_none()).then(|| given.next()).flatten();
            computed.or(common(position)).unwrap_or_else(|| placeholder(b, &branches[0], position))
        };
        Ok((0..used.len()).map(result).collect())
    }

    fn repeat(
        &mut self,
        b: &mut Builder,
        condition: &Graph,
        body: &Graph,
        args: &[Value],
        used: &[bool],
    ) -> Result<Values> {
        let unchanged = |body: &Graph| -> Vec<bool> {
            let same = |position: usize| {
                body.results().get(position).is_none_or(|&next| next == body.parameters()[position])
            };
            (0..args.len()).map(same).collect()
        };
        let mut fixed = unchanged(body);
        let (condition, body) =
            (self.specialise(b, condition, args, &fixed)?, self.specialise(b, body, args, &fixed)?);
        fixed.iter_mut().zip(unchanged(&body)).for_each(|(fixed, now)| *fixed |= now);

        let mut state = Values::from_slice(args);
        if let Some(trips) =
            trip_count(b, &condition, &body, args).filter(|&trips| worth_unrolling(&body, trips))
        {
            for _ in 0..trips {
                let next = self.inline(b, &body, &state)?;
                state[..used.len()].copy_from_slice(&next);
            }
            return Ok(state[..used.len()].into());
        }

        let needed = needed_state(&condition, &body, used, &fixed);
        let carried: Vec<usize> =
            (0..used.len()).filter(|&position| needed[position] && !fixed[position]).collect();
        let invariant = (0..args.len()).filter(|&position| needed[position] && fixed[position]);
        let inputs: Vec<usize> = carried.iter().copied().chain(invariant).collect();
        let next = select(body.results(), &carried);

        // Both regions take all that either hoists, so that what they had in common stays equal.
        let parts = [(&condition, condition.results()), (&body, &next[..])];
        let hoisted = parts.map(|(region, roots)| hoist(b, region, args, &fixed, roots));
        let mut operands = select(args, &inputs);
        let mut positions = FxHashMap::default();
        for &(_, outside) in hoisted.iter().flatten() {
            positions.entry(outside).or_insert_with(|| {
                operands.push(outside);
                operands.len() - 1
            });
        }
        let regions = [0, 1].map(|which| {
            let ((region, roots), mut inner) = (parts[which], Builder::new());
            let parameters = inner.parameters_like(b, &operands);
            let mut known = select(region.parameters(), &inputs);
            let mut twins = Values::from_slice(&parameters[..inputs.len()]);
            for (inside, outside) in &hoisted[which] {
                known.push(*inside);
                twins.push(parameters[positions[outside]]);
            }
            let results = copy(&mut inner, region, &known, &twins, roots, Effects::Kept);
            inner.finish(&results)
        });
        for (position, result) in
            carried.into_iter().zip(b.add_multi(Op::While(regions), &operands))
        {
            state[position] = result;
        }
        Ok(state[..used.len()].into())
    }
}

/// A value to stand for a result that nothing reads.
fn placeholder(b: &mut Builder, region: &Graph, position: usize) -> Value {
    let ty = region.ty(region.results()[position]);
    b.full(&ty.shape, fusee_graph::Scalar { dtype: ty.dtype, bits: 0 })
}

fn select(values: &[Value], positions: &[usize]) -> Values {
    positions.iter().map(|&position| values[position]).collect()
}

/// Unrolling lets trips fuse with each other, which library calls and control flow would not.
fn worth_unrolling(body: &Graph, trips: u64) -> bool {
    let opaque = |op: &Op| {
        matches!(
            op,
            Op::While(_)
                | Op::Case(_)
                | Op::Spread(_)
                | Op::CustomCall(_)
                | Op::Exchange(_)
                | Op::Routine(_)
                | Op::Dot(_)
                | Op::Conv(_)
                | Op::Sort(..)
        )
    };
    trips <= 1 && !body.nodes().iter().any(|node| is_control_flow(&node.op))
        || trips <= MAX_UNROLLED_TRIPS
            && trips * body.nodes().len() as u64 <= MAX_UNROLLED
            && !body.nodes().iter().any(|node| opaque(&node.op))
}

/// Marks the parameters that `roots` or the graph's effects depend on.
fn mark_parameters(graph: &Graph, roots: &[Value], needed: &mut [bool]) {
    let live = graph.live_nodes(roots);
    for (needed, &parameter) in needed.iter_mut().zip(graph.parameters()) {
        *needed |= live[graph.node_index(parameter)];
    }
}

/// The operands of a loop that its condition, its effects or its `used` results depend on.
fn needed_state(condition: &Graph, body: &Graph, used: &[bool], fixed: &[bool]) -> Vec<bool> {
    let mut needed: Vec<bool> =
        (0..fixed.len()).map(|position| !fixed[position] && used[position]).collect();
    mark_parameters(condition, condition.results(), &mut needed);
    mark_parameters(body, &[], &mut needed);
    let next = |position: usize| (!fixed[position]).then(|| body.results()[position]);
    let mut pending: Vec<Value> =
        (0..fixed.len()).filter(|&position| needed[position]).filter_map(next).collect();
    let mut seen = vec![false; body.nodes().len()];
    while let Some(value) = pending.pop() {
        let node = body.node(value);
        if std::mem::replace(&mut seen[body.node_index(value)], true) {
            continue;
        }
        pending.extend(node.args.iter().copied());
        if let Op::Parameter(position, _) = node.op {
            needed[position] = true;
            pending.extend(next(position));
        }
    }
    needed
}

/// Computes in `b`, before the loop, the work of `body` that is the same on every trip. Gives each
/// such value that the rest of the body reads, with its twin in `b`.
///
/// Views stay unless they would be stored, and so does whatever is larger than its operands, but
/// for a library's operand that is only padded.
fn hoist(
    b: &mut Builder,
    body: &Graph,
    args: &[Value],
    fixed: &[bool],
    next: &[Value],
) -> Vec<(Value, Value)> {
    let live = body.live_nodes(next);
    // For each invariant value, the most elements among the values that it is computed from.
    let mut extent: Vec<Option<usize>> = Vec::with_capacity(body.value_count());
    let mut wanted = vec![false; body.value_count()];
    let mut stored = wanted.clone();
    for (node, live) in body.nodes().iter().zip(live) {
        let from =
            node.args.iter().try_fold(1, |most: usize, arg| Some(most.max(extent[arg.index()]?)));
        let from = match &node.op {
            Op::Parameter(position, ty) => fixed[*position].then(|| ty.count()),
            Op::Constant(literal) => Some(literal.ty().count()),
            Op::While(_) | Op::Case(_) | Op::Spread(_) => None,
            Op::Barrier | Op::CustomCall(_) | Op::Exchange(_) => None,
            _ => from,
        };
        extent.extend(node.results().map(|_| from));
        if live && from.is_none() {
            for arg in &node.args {
                wanted[arg.index()] = true;
                stored[arg.index()] |= matches!(node.op, Op::Routine(_));
            }
        }
    }
    next.iter().for_each(|value| wanted[value.index()] = true);

    const SMALL: usize = 1024;
    let mut hoisted = Values::new();
    for node in body.nodes().iter().rev() {
        let is_view = matches!(
            node.op,
            Op::Broadcast { .. }
                | Op::Reshape(_)
                | Op::Slice(_)
                | Op::Transpose(_)
                | Op::Reverse(_)
        );
        for value in node.results() {
            let Some(from) = extent[value.index()].filter(|_| wanted[value.index()]) else {
                continue;
            };
            let free = node.args.is_empty()
                || body.splat(value).is_some()
                || is_view && !stored[value.index()];
            let padding = if stored[value.index()] { from / 8 } else { 0 };
            if free || body.ty(value).count() > (from + padding).max(SMALL) {
                node.args.iter().for_each(|arg| wanted[arg.index()] = true);
            } else {
                hoisted.push(value);
            }
        }
    }
    let twins = copy(b, body, body.parameters(), args, &hoisted, Effects::Dropped);
    hoisted.into_iter().zip(twins).collect()
}
