//! Estimates of work, counted in simple operations on single elements.

use fusee_graph::{Binary, Elementwise, Graph, Node, Op, Routine, Unary, pick};

use crate::{Inline, Kernel, LibraryCall, Plan, Step};

/// The work of one element of an elementwise operation.
pub fn element_work(op: Elementwise, complex: bool) -> u32 {
    use Unary::{Abs, Ceil, Floor, Imag, IsFinite, Neg, Not, Real, RoundAway, RoundEven, Sign};
    let work = match op {
        Elementwise::Unary(Abs | Ceil | Floor | Imag | IsFinite | Neg | Not | Real | RoundEven) => {
            1
        }
        Elementwise::Unary(Sign | RoundAway) => 3,
        Elementwise::Unary(Unary::Sqrt | Unary::Rsqrt) | Elementwise::Binary(Binary::Div) => 8,
        Elementwise::Binary(Binary::Pow | Binary::Atan2 | Binary::Rem) => 40,
        Elementwise::Unary(_) => 20,
        _ => 1,
    };
    if complex { 4 * work } else { work }
}

/// The work that a node adds for each element that is computed of it, its operands aside.
pub(crate) fn node_work(graph: &Graph, node: &Node) -> u32 {
    match node.op {
        Op::Elementwise(op) => element_work(op, graph.ty(node.args[0]).dtype.is_complex()),
        Op::Gather(..) => 3,
        Op::Pad(_) | Op::Concat(_) => 1,
        _ => 0,
    }
}

/// The work of all the elements of a node, its regions of control flow aside.
pub(crate) fn work_of(graph: &Graph, node: &Node) -> u64 {
    let count = |value| graph.ty(value).count() as u64;
    let results = node.results().next().map_or(0, count);
    let each = match &node.op {
        Op::Reduce(..) | Op::Scan { .. } => return count(node.args[0]),
        Op::Sweep(sweep) => {
            return (sweep.points() as u64)
                .saturating_mul(sweep.depth() as u64 + work(&sweep.body));
        }
        Op::DynamicUpdateSlice => return count(node.args[1]),
        Op::Scatter(_) => return 4 * count(node.args[node.args.len() - 1]),
        Op::ReduceWindow(windows, _) => windows.iter().map(|window| window.size as u64).product(),
        Op::Dot(dot) => {
            pick(&graph.ty(node.args[0]).shape, &dot.contracted[0]).iter().product::<usize>() as u64
        }
        Op::Conv(conv) => {
            count(node.args[1]) / graph.ty(node.args[1]).shape[conv.filter_dims[0]].max(1) as u64
        }
        _ => node_work(graph, node).into(),
    };
    results.saturating_mul(each)
}

/// The work of running a graph that holds no control flow.
pub fn work(graph: &Graph) -> u64 {
    let count = |value| graph.ty(value).count() as u64;
    let is_update = |value| matches!(graph.node(value).op, Op::DynamicUpdateSlice | Op::Scatter(_));
    let stores =
        graph.results().iter().filter(|&&value| !is_update(value)).map(|&value| count(value));
    graph.nodes().iter().map(|node| work_of(graph, node)).chain(stores).fold(0, u64::saturating_add)
}

/// The work of one call of a plan whose loops are not yet resident; `None` if that is not known.
pub(crate) fn plan_work(plan: &Plan) -> Option<u64> {
    let of_kernel = |kernel: &Kernel| match kernel {
        Kernel::Fused(fused) => Some(work(&fused.graph)),
        Kernel::Resident(spread) => {
            Some(inline_work(&spread.body)?.saturating_mul(spread.tasks as u64))
        }
    };
    steps_work(plan, &plan.kernels.iter().map(of_kernel).collect::<Option<Vec<_>>>()?, &plan.steps)
}

fn inline_work(steps: &[Inline]) -> Option<u64> {
    steps.iter().try_fold(0, |sum: u64, step| {
        Some(sum.saturating_add(match step {
            Inline::Fused(fused, _) => work(&fused.graph),
            Inline::Repeat(trips, body) => trips.saturating_mul(inline_work(body)?),
            Inline::Case(_, branches) => {
                branches.iter().try_fold(0, |most, branch| Some(inline_work(branch)?.max(most)))?
            }
            Inline::While(..) | Inline::Call(_) => return None,
        }))
    })
}

fn steps_work(plan: &Plan, kernels: &[u64], steps: &[Step]) -> Option<u64> {
    steps.iter().try_fold(0, |sum: u64, step| {
        Some(sum.saturating_add(match step {
            Step::Kernel { kernel, .. } => kernels[*kernel],
            Step::Library { routine, .. } => library_work(&plan.routines[*routine]),
            Step::Copy { from, .. } => from.bytes as u64 / 4,
            Step::Exchange { result, .. } => result.bytes as u64 / 4,
            Step::Repeat { trips, body } => trips.saturating_mul(steps_work(plan, kernels, body)?),
            Step::Case { branches, .. } => {
                branches.iter().try_fold(0, |most, branch| {
                    Some(steps_work(plan, kernels, branch)?.max(most))
                })?
            }
            Step::While { .. } | Step::Custom { .. } => return None,
        }))
    })
}

/// The work of one call of a library. A multiply-add is one operation.
pub fn library_work(call: &LibraryCall) -> u64 {
    let first = &call.operands[0];
    let (elements, each) = match &call.routine {
        Routine::MatMul(product) => (call.results[0].count(), product.k),
        Routine::Convolution(conv) => (
            conv.output().iter().product(),
            conv.filter().iter().product::<usize>() / conv.features,
        ),
        Routine::Fft(_) | Routine::ArgSort(_) | Routine::RadixSort(_) => (first.count(), 64),
        Routine::Linalg { .. } => (first.count(), 16 * first.shape.last().copied().unwrap_or(1)),
    };
    (elements as u64).saturating_mul(each as u64)
}
