//! Runs a rule over every node of a graph, and of the control flow within it.

use fusee_graph::{Builder, Graph, Node, Op, Region, Result, Value, Values};

use crate::passes::is_control_flow;
use crate::switches::Optional;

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
    pub fn keep<T>(&self, pass: Optional, replacement: Option<T>) -> Option<T> {
        replacement.filter(|_| pass.may_change(&self.node.op, &self.node.location))
    }
}

/// `graph` with its nodes replaced by `rule`; `None` if nothing changed.
///
/// The rule gives the replacement of a node whose operands have become these values, if it has one.
/// It never replaces a loop or a branch. A graph with no operation that `concerns` it is left alone.
pub(crate) fn rewrite(
    graph: &Graph,
    concerns: fn(&Op) -> bool,
    rule: impl Fn(&mut Builder, &Site, &[Value]) -> Result<Option<Values>>,
) -> Result<Option<Region>> {
    Rewriter { concerns, rule: &rule }.rewrite(graph, false)
}

type Rule<'a> = dyn Fn(&mut Builder, &Site, &[Value]) -> Result<Option<Values>> + 'a;

struct Rewriter<'a> {
    concerns: fn(&Op) -> bool,
    rule: &'a Rule<'a>,
}

impl Rewriter<'_> {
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
