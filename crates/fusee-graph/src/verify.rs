//! Checks a finished graph from scratch, independently of how it was built.

use rustc_hash::FxHashSet;

use crate::infer::infer;
use crate::{Graph, Op, Result, ensure};

impl Graph {
    /// Checks, here and in every region: that operands come before their users, that parameters
    /// are numbered in order, and that each value has the type that its operation gives.
    pub fn verify(&self) -> Result<()> {
        let (mut pending, mut seen) = (vec![self], FxHashSet::default());
        while let Some(graph) = pending.pop() {
            graph.verify_nodes()?;
            let regions = graph.nodes().iter().flat_map(|node| node.op.regions());
            pending.extend(
                regions.map(|region| &**region).filter(|&r| seen.insert(r as *const Graph)),
            );
        }
        Ok(())
    }

    fn verify_nodes(&self) -> Result<()> {
        let (mut defined, mut parameters) = (0, Vec::new());
        for (index, node) in self.nodes().iter().enumerate() {
            let name = node.op.name();
            ensure!(
                node.args.iter().all(|arg| arg.index() < defined),
                "{name} precedes an operand"
            );
            if let Op::Parameter(position, _) = node.op {
                ensure!(position == parameters.len(), "parameter {position} is out of order");
                parameters.extend(node.results());
            }
            let args: Vec<_> = node.args.iter().map(|&arg| self.ty(arg)).collect();
            let types = infer(&node.op, &args).map_err(|error| error.at(&node.location))?;
            ensure!(
                node.results().map(|value| self.ty(value)).eq(&types),
                "{name} has a stale type"
            );
            for value in node.results() {
                let in_place = value.index() == defined && self.node_index(value) == index;
                ensure!(in_place, "{value} is misnumbered");
                defined += 1;
            }
        }
        ensure!(parameters == self.parameters(), "the list of parameters is stale");
        ensure!(
            self.results().iter().all(|value| value.index() < defined),
            "a result is undefined"
        );
        Ok(())
    }
}
