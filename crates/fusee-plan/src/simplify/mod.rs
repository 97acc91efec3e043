//! Inlines calls, folds small constants, and applies exact identities.
//!
//! No rule changes a NaN, an infinity or the sign of a zero. Each sees operands that are already
//! simplified, and emits its replacement through the rules again, so one sweep does most of the
//! work. Afterwards no operation on tensors has an empty operand, and every combiner and
//! comparator holds only elementwise operations on scalars.

mod arithmetic;
mod blocks;
mod control;
mod empty;
mod fold;
mod views;

use fusee_graph::{Builder, Error, Graph, Op, Region, Result, Value, Values};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::switches::Optional;

/// The most operations that a program may have once its calls are inlined.
const MAX_OPERATIONS: usize = 1 << 23;

pub(crate) fn simplify(graph: &Region) -> Result<Region> {
    if inlined_size(graph, &mut FxHashMap::default()) > MAX_OPERATIONS {
        return Err(Error::limit(format!(
            "the program has over {MAX_OPERATIONS} operations once inlined"
        )));
    }
    Simplifier::default().region(graph)
}

/// The operations of `graph` and its regions, counting a region each time that it is named.
fn inlined_size(graph: &Region, known: &mut FxHashMap<*const Graph, usize>) -> usize {
    if let Some(&size) = known.get(&Region::as_ptr(graph)) {
        return size;
    }
    let regions = graph.nodes().iter().flat_map(|node| node.op.regions());
    let size = regions
        .fold(graph.nodes().len(), |size, region| size.saturating_add(inlined_size(region, known)));
    known.insert(Region::as_ptr(graph), size);
    size
}

#[derive(Default)]
struct Simplifier {
    scalar_regions: FxHashMap<Region, Region>,
}

impl Simplifier {
    fn region(&mut self, graph: &Graph) -> Result<Region> {
        let mut b = Builder::new();
        let parameters = b.parameters_like(graph, graph.parameters());
        let results = self.inline(&mut b, graph, &parameters)?;
        Ok(b.finish(&results))
    }

    fn inline(&mut self, b: &mut Builder, graph: &Graph, args: &[Value]) -> Result<Values> {
        let mut uses = None;
        b.replay(graph, args, |b, node, args| match &node.op {
            Op::Call(callee) => self.inline(b, callee, args),
            Op::Spread(_) => b.try_add(node.op.clone(), args),
            Op::While(_) | Op::Case(_) => {
                let uses = uses.get_or_insert_with(|| graph.use_counts());
                let used: Vec<bool> = node.results().map(|value| uses[value.index()] > 0).collect();
                self.control(b, &node.op, args, &used)
            }
            op => {
                let mut op = op.clone();
                for region in op.regions_mut() {
                    *region =
                        self.scalar_region(region).map_err(|error| error.at(&node.location))?;
                }
                Ok(emit_multi(b, op, args))
            }
        })
    }

    fn scalar_region(&mut self, region: &Region) -> Result<Region> {
        if let Some(known) = self.scalar_regions.get(region) {
            return Ok(known.clone());
        }
        let simplified = self.region(region)?;
        let mut b = Builder::new();
        let parameters = b.parameters_like(region, region.parameters());
        let results = b.map(&simplified, &[], &parameters)?;
        let flat = b.finish(&results);
        self.scalar_regions.insert(region.clone(), flat.clone());
        Ok(flat)
    }
}

/// Adds `op`, or something simpler with the same results.
fn emit_multi(b: &mut Builder, op: Op, args: &[Value]) -> Values {
    let simpler = empty::rewrite(b, &op, args).or_else(|| match &op {
        Op::Elementwise(elementwise) => arithmetic::rewrite(b, *elementwise, args)
            .filter(|_| Optional::Arithmetic.may_change(&op, &b.location))
            .map(|value| smallvec![value]),
        Op::Reduce(dims, combiner) if dims.iter().all(|&dim| b.ty(args[0]).shape[dim] == 1) => {
            arithmetic::reduce_one(b, dims, combiner, args)
        }
        Op::Gather(..) | Op::Scatter(_) => blocks::rewrite(b, &op, args).map(|x| smallvec![x]),
        _ => views::rewrite(b, &op, args).map(|value| smallvec![value]),
    });
    let mut results = simpler.unwrap_or_else(|| b.add_multi(op, args));
    empty::replace_results(b, &mut results);
    results
}

fn emit(b: &mut Builder, op: Op, args: &[Value]) -> Value {
    emit_multi(b, op, args)[0]
}
