//! The passes from a program as read to the graph that is fused, in order.

use fusee_graph::{Builder, Error, Graph, Node, Op, Region, Result, Value, Values};
use smallvec::smallvec;

use crate::align::align_dot;
use crate::attention::fuse_attention;
use crate::expand::{bytes, expand};
use crate::products::lower_dot;
use crate::simplify::simplify;
use crate::split::split;
use crate::switches::Optional;
use crate::{Target, contract, epilogues, layouts, loops, panels, recognise};

/// Each round of legalisation takes one step with each operation. Real programs need about four.
const MAX_ROUNDS: usize = 64;

/// `graph` in the small core of operations that `target` runs.
pub fn optimise(graph: &Region, target: &Target) -> Result<Region> {
    let recognise = Pass {
        concerns: recognise::concerns,
        rule: &|b, site, args| Ok(site.keep(Optional::Idioms, recognise::recognise(b, site, args)?)),
    };
    let lay_out = Pass {
        concerns: layouts::concerns,
        rule: &|b, site, args| {
            Ok(site.keep(Optional::Layouts, layouts::channels_last(b, site, args)))
        },
    };
    let legalise =
        Pass { concerns: may_be_illegal, rule: &|b, site, args| legalise(b, site, args, target) };
    let contract = Pass {
        concerns: |op| contract::concerns(op) || epilogues::concerns(op),
        rule: &|b, site, args| {
            let folded = site.keep(Optional::Epilogues, epilogues::fold(b, site, args, target));
            let joined = || site.keep(Optional::Contraction, contract::contract(b, site, args));
            Ok(folded.or_else(joined).map(|value| smallvec![value]))
        },
    };
    let quantise = Pass {
        concerns: bytes::concerns,
        rule: &|b, site, args| Ok(bytes::quantised(b, site, args, target).map(|x| smallvec![x])),
    };
    let restructuring: [&Rewriting; _] = [
        &|graph| Ok(loops::restructure(graph, target)),
        &|graph| Ok(loops::turn_stacks(graph)),
        &|graph| recognise.run(graph),
        &|graph| lay_out.run(graph),
        &|graph| quantise.run(graph),
        &|graph| Ok(fuse_attention(graph, &target.attention)),
    ];

    let mut graph = simplify(graph)?;
    for pass in restructuring {
        if let Some(changed) = pass(&graph)? {
            graph = simplify(&changed)?;
        }
    }
    for _ in 0..MAX_ROUNDS {
        match legalise.run(&graph)? {
            Some(changed) => graph = simplify(&changed)?,
            // Contraction comes last, so that no later rewrite changes how often a product is used.
            None => return Ok(contract.run(&graph)?.unwrap_or(graph)),
        }
    }
    Err(Error::limit(format!("the program is not legal after {MAX_ROUNDS} rounds of rewriting")))
}

fn may_be_illegal(op: &Op) -> bool {
    matches!(op, Op::Concat(_) | Op::Dot(_) | Op::Conv(_) | Op::TopK(_) | Op::Routine(_))
        || !op.regions().is_empty() && !is_control_flow(op)
}

fn legalise(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    let op = &site.node.op;
    if let Some(packed) =
        site.keep(Optional::Packing, panels::pack_invariant(b, site, args, target))
    {
        return Ok(Some(smallvec![packed]));
    }
    match op {
        Op::Dot(dot) => Ok(align_dot(b, dot, args, target.product_row_bytes)
            .or_else(|| lower_dot(b, dot, args, target))
            .map(|value| smallvec![value])),
        Op::Reduce(..) | Op::Scan { .. } => split(b, op, args, target),
        _ => expand(b, op, args, target),
    }
}

/// Whether `op` runs regions of tensor operations.
pub(crate) fn is_control_flow(op: &Op) -> bool {
    matches!(op, Op::While(_) | Op::Case(_))
}

/// A node that a rule is asked about, in the graph as it was.
pub(crate) struct Site<'a> {
    pub graph: &'a Graph,
    /// How often each value of that graph is used.
    pub uses: &'a [u32],
    pub node: &'a Node,
    /// Whether that graph is a loop's body, whose parameters beyond its results are invariant.
    pub is_loop_body: bool,
}

impl Site<'_> {
    /// The node's `replacement`, unless `pass` is switched off.
    fn keep<T>(&self, pass: Optional, replacement: Option<T>) -> Option<T> {
        replacement.filter(|_| pass.may_change(&self.node.op, &self.node.location))
    }
}

/// Gives the rewritten graph, if anything changed.
type Rewriting<'a> = dyn Fn(&Graph) -> Result<Option<Region>> + 'a;

/// Gives the replacement of a node whose operands have become these values, if it has one.
type Rule<'a> = dyn Fn(&mut Builder, &Site, &[Value]) -> Result<Option<Values>> + 'a;

/// One run of a rule over a graph and the control flow within it.
struct Pass<'a> {
    /// A graph with no such operation is left alone.
    concerns: fn(&Op) -> bool,
    rule: &'a Rule<'a>,
}

impl Pass<'_> {
    /// The rewritten graph; `None` if nothing changed.
    fn run(&self, graph: &Graph) -> Result<Option<Region>> {
        self.rewrite(graph, false)
    }

    fn rewrite(&self, graph: &Graph, is_loop_body: bool) -> Result<Option<Region>> {
        let flows = graph.nodes().iter().filter(|node| is_control_flow(&node.op));
        let regions = flows.flat_map(|node| {
            let is_body = |at: usize| at == 1 && matches!(node.op, Op::While(_));
            let regions = node.op.regions().iter().enumerate();
            regions.map(move |(at, region)| self.rewrite(region, is_body(at)))
        });
        let regions: Vec<Option<Region>> = regions.collect::<Result<_>>()?;
        let mut changed = regions.iter().any(Option::is_some);
        if !changed && !graph.nodes().iter().any(|node| (self.concerns)(&node.op)) {
            return Ok(None);
        }

        let (uses, mut regions) = (graph.use_counts(), regions.into_iter());
        let mut b = Builder::new();
        let parameters = b.parameters_like(graph, graph.parameters());
        let results = b.replay(graph, &parameters, |b, node, args| {
            let replacement =
                (self.rule)(b, &Site { graph, uses: &uses, node, is_loop_body }, args);
            if let Some(results) = replacement.map_err(|error| error.at(&node.location))? {
                changed = true;
                return Ok(results);
            }
            let mut op = node.op.clone();
            if is_control_flow(&op) {
                for (region, rewritten) in op.regions_mut().iter_mut().zip(&mut regions) {
                    *region = rewritten.unwrap_or_else(|| region.clone());
                }
            }
            b.try_add(op, args)
        })?;
        Ok(changed.then(|| b.finish(&results)))
    }
}
