//! The passes from a program as read to the graph that is fused, in order.

use fusee_graph::{Builder, Error, Graph, Node, Op, Region, Result, Value, Values};
use smallvec::smallvec;

use crate::Target;
use crate::align::align_dot;
use crate::contract::contract;
use crate::expand::expand;
use crate::products::lower_dot;
use crate::simplify::simplify;
use crate::split::split;

/// Each round of legalisation takes one step with each operation. Real programs need about four.
const MAX_ROUNDS: usize = 64;

/// `graph` in the small core of operations that `target` runs.
pub fn optimise(graph: &Region, target: &Target) -> Result<Region> {
    let mut graph = simplify(graph)?;
    for _ in 0..MAX_ROUNDS {
        match rewrite(&graph, &mut |b, site, args| legalise(b, &site.node.op, args, target))? {
            Some(changed) => graph = simplify(&changed)?,
            None => {
                let contracted = rewrite(&graph, &mut |b, site, args| {
                    Ok(contract(b, site.graph, site.uses, site.node, args)
                        .map(|value| smallvec![value]))
                })?;
                return Ok(contracted.unwrap_or(graph));
            }
        }
    }
    Err(Error::limit(format!("the program is not legal after {MAX_ROUNDS} rounds of rewriting")))
}

fn legalise(b: &mut Builder, op: &Op, args: &[Value], target: &Target) -> Result<Option<Values>> {
    match op {
        Op::Dot(dot) => Ok(align_dot(b, dot, args, target.product_row_bytes)
            .or_else(|| lower_dot(b, dot, args, target))
            .map(|value| smallvec![value])),
        Op::Reduce(..) | Op::Scan { .. } => split(b, op, args, target),
        _ => expand(b, op, args, target),
    }
}

/// A node that a rule is asked about, in the graph as it was.
struct Site<'a> {
    graph: &'a Graph,
    uses: &'a [u32],
    node: &'a Node,
}

/// Gives the replacement of a node whose operands have become these values, if it has one.
type Rule<'a> = dyn FnMut(&mut Builder, Site, &[Value]) -> Result<Option<Values>> + 'a;

/// `graph` with `rule` applied to each node, within control flow too; `None` if nothing changed.
fn rewrite(graph: &Graph, rule: &mut Rule) -> Result<Option<Region>> {
    let (uses, mut changed) = (graph.use_counts(), false);
    let mut b = Builder::new();
    let parameters = b.parameters_like(graph, graph.parameters());
    let results = b.replay(graph, &parameters, |b, node, args| {
        let site = Site { graph, uses: &uses, node };
        if let Some(results) = rule(b, site, args).map_err(|error| error.at(&node.location))? {
            changed = true;
            return Ok(results);
        }
        let mut op = node.op.clone();
        if matches!(op, Op::While(_) | Op::Case(_)) {
            for region in op.regions_mut() {
                if let Some(rewritten) = rewrite(region, rule)? {
                    (*region, changed) = (rewritten, true);
                }
            }
        }
        b.try_add(op, args)
    })?;
    Ok(changed.then(|| b.finish(&results)))
}
