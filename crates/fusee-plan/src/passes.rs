//! The passes from a program as read to the graph that is fused, in order.

use fusee_graph::{Builder, Error, Op, Region, Result, Value, Values};
use smallvec::smallvec;

use crate::align::align_dot;
use crate::attention::fuse_attention;
use crate::expand::{bytes, drop_unused, expand};
use crate::products::lower_dot;
use crate::rewrite::{Site, rewrite};
use crate::simplify::simplify;
use crate::split::split;
use crate::switches::Optional;
use crate::{Target, contract, epilogues, layouts, loops, panels, recognise};

/// Each round of legalisation takes one step with each operation. Real programs need about four.
const MAX_ROUNDS: usize = 64;

/// One step from a graph to a graph with the same results.
pub struct Pass {
    /// What its file tests call it.
    pub name: &'static str,
    /// Takes the graph that the passes before it have left.
    pub run: fn(&Region, &Target) -> Result<Region>,
}

/// Every pass, in order.
///
/// Loops come first, while their products are still plain. Attention must see products before they
/// become library calls, and epilogues after. Only what attention leaves stored is cut into blocks.
/// Contraction comes last, so that no later rewrite changes how often a product is used.
pub const PASSES: &[Pass] = &[
    Pass { name: "simplify", run: |graph, _| simplify(graph) },
    Pass { name: "loops", run: restructure_loops },
    Pass { name: "idioms", run: respell_idioms },
    Pass { name: "layouts", run: lay_out },
    Pass { name: "attention", run: make_sweeps },
    Pass { name: "blocks", run: |graph, target| settle(graph, loops::in_blocks(graph, target)) },
    Pass { name: "legalise", run: legalise },
    Pass { name: "contract", run: join_operations },
];

/// `graph` in the small core of operations that `target` runs.
pub fn optimise(graph: &Region, target: &Target) -> Result<Region> {
    PASSES.iter().try_fold(graph.clone(), |graph, pass| (pass.run)(&graph, target))
}

/// Whether `op` runs regions of tensor operations.
pub(crate) fn is_control_flow(op: &Op) -> bool {
    matches!(op, Op::While(_) | Op::Case(_))
}

/// The simplified form of what `graph` was `changed` to, if it was.
fn settle(graph: &Region, changed: Option<Region>) -> Result<Region> {
    changed.map_or_else(|| Ok(graph.clone()), |changed| simplify(&changed))
}

fn restructure_loops(graph: &Region, target: &Target) -> Result<Region> {
    let graph = settle(graph, loops::drop_residuals(graph))?;
    let graph = settle(&graph, loops::restructure(&graph, target))?;
    settle(&graph, loops::turn_stacks(&graph))
}

fn respell_idioms(graph: &Region, _: &Target) -> Result<Region> {
    let respelled = rewrite(graph, recognise::concerns, |b, site, args| {
        Ok(site.keep(Optional::Idioms, recognise::recognise(b, site, args)?))
    })?;
    settle(graph, respelled)
}

fn lay_out(graph: &Region, target: &Target) -> Result<Region> {
    let channels_last = rewrite(graph, layouts::concerns, |b, site, args| {
        Ok(site.keep(Optional::Layouts, layouts::channels_last(b, site, args, target)))
    })?;
    let graph = settle(graph, channels_last)?;
    let quantised = rewrite(&graph, bytes::concerns, |b, site, args| {
        Ok(bytes::quantised(b, site, args, target).map(|value| smallvec![value]))
    })?;
    settle(&graph, quantised)
}

fn make_sweeps(graph: &Region, target: &Target) -> Result<Region> {
    settle(graph, fuse_attention(graph, &target.attention))
}

fn legalise(graph: &Region, target: &Target) -> Result<Region> {
    let mut graph = graph.clone();
    for _ in 0..MAX_ROUNDS {
        match rewrite(&graph, may_be_illegal, |b, site, args| legal_form(b, site, args, target))? {
            Some(changed) => graph = simplify(&changed)?,
            None => return Ok(graph),
        }
    }
    Err(Error::limit(format!("the program is not legal after {MAX_ROUNDS} rounds of rewriting")))
}

fn may_be_illegal(op: &Op) -> bool {
    matches!(op, Op::Concat(_) | Op::Dot(_) | Op::Conv(_) | Op::TopK(_) | Op::Routine(_))
        || !op.regions().is_empty() && !is_control_flow(op)
}

/// One step toward operations that `target` runs.
fn legal_form(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    let single = |value: Option<Value>| Ok(value.map(|value| smallvec![value]));
    match &site.node.op {
        Op::Dot(dot) => single(
            align_dot(b, dot, args, target.product_row_bytes)
                .or_else(|| lower_dot(b, dot, site, args, target)),
        ),
        op if panels::concerns(op) => {
            single(site.keep(Optional::Packing, panels::pack_invariant(b, site, args, target)))
        }
        op @ (Op::Reduce(..) | Op::Scan { .. }) => split(b, op, args, target),
        op => match drop_unused(b, site, args) {
            None => expand(b, op, args, target),
            smaller => Ok(smaller),
        },
    }
}

/// Makes epilogues and fused multiply-adds. Nothing is simplified afterwards.
fn join_operations(graph: &Region, target: &Target) -> Result<Region> {
    let concerns = |op: &Op| contract::concerns(op) || epilogues::concerns(op);
    let joined = rewrite(graph, concerns, |b, site, args| {
        let folded = site.keep(Optional::Epilogues, epilogues::fold(b, site, args, target));
        let contracted = || site.keep(Optional::Contraction, contract::contract(b, site, args));
        Ok(folded.or_else(contracted).map(|value| smallvec![value]))
    })?;
    Ok(joined.unwrap_or_else(|| graph.clone()))
}
