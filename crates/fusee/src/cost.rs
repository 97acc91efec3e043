//! Estimates of a program's work, counted the way that users of `cost_analysis` expect.

use std::sync::Arc;

use fusee_graph::{Graph, Node, Op, Region};
use fusee_plan::{Place, Plan, Step};
use rustc_hash::FxHashMap;

/// The work in one call. As in XLA's figures, a loop's body counts once, whatever its trips.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Arithmetic operations in the program as it was written. A multiply-add is two.
    pub flops: f64,
    /// The sizes of all that each kernel, routine and copy reads and writes.
    pub bytes: f64,
}

impl Cost {
    pub(crate) fn of(graph: &Region, plan: &Plan) -> Self {
        Self { flops: Flops::default().region(graph), bytes: bytes(&plan.steps) }
    }
}

/// Regions are shared, so each is counted once and remembered.
#[derive(Default)]
struct Flops(FxHashMap<*const Graph, f64>);

impl Flops {
    fn region(&mut self, region: &Region) -> f64 {
        if let Some(&known) = self.0.get(&Arc::as_ptr(region)) {
            return known;
        }
        let flops = region.nodes().iter().map(|node| self.node(region, node)).sum();
        self.0.insert(Arc::as_ptr(region), flops);
        flops
    }

    fn node(&mut self, graph: &Graph, node: &Node) -> f64 {
        let operand = |position: usize| graph.ty(node.args[position]);
        let given = || graph.ty(node.result(0)).count() as f64;
        let regions = node.op.regions().iter().map(|region| self.region(region));
        let inner = match node.op {
            Op::Case(_) => regions.fold(0.0, f64::max),
            _ => regions.sum(),
        };
        match &node.op {
            Op::Elementwise(_) => given(),
            Op::Dot(dot) => {
                let terms = dot.contracted[0].iter().map(|&dim| operand(0).shape[dim] as f64);
                2.0 * given() * terms.product::<f64>()
            }
            Op::Conv(conv) => {
                let features = operand(1).shape[conv.filter_dims[0]].max(1);
                2.0 * given() * (operand(1).count() / features) as f64
            }
            Op::Reduce(..) | Op::Scan { .. } => inner * operand(0).count() as f64,
            Op::ReduceWindow(windows, _) => {
                inner * given() * windows.iter().map(|window| window.size as f64).product::<f64>()
            }
            Op::Scatter(_) => inner * operand(node.args.len() - 1).count() as f64,
            Op::Sort(dim, _) => inner * given() * (operand(0).shape[*dim].max(1) as f64).log2(),
            _ => inner,
        }
    }
}

fn bytes(steps: &[Step]) -> f64 {
    fn size<'a>(places: impl Iterator<Item = &'a Place>) -> f64 {
        places.map(|place| place.bytes as f64).sum()
    }
    let of_step = |step: &Step| match step {
        Step::Kernel { args, .. } => size(args.iter()),
        Step::Library { operands, results, .. } => size(operands.iter().chain(results)),
        Step::Custom { operands, results, .. } => {
            size(operands.iter().chain(results).map(|p| &p.1))
        }
        Step::Exchange { operands, result, .. } => size(operands.iter().chain([result])),
        Step::Copy { from, to } => size([from, to].into_iter()),
        Step::While { condition, body, .. } => bytes(condition) + bytes(body),
        Step::Repeat { body, .. } => bytes(body),
        Step::Case { branches, .. } => {
            branches.iter().map(|steps| bytes(steps)).fold(0.0, f64::max)
        }
    };
    steps.iter().map(of_step).sum()
}
