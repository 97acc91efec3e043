//! Internal to Fusee, with no stable interface: from a graph to steps over assigned buffers.
//!
//! [`optimise`] rewrites a graph into the small core of operations that a [`Target`] runs. Each
//! region is then fused into kernels, ordered and given memory, and loops that the target can run
//! whole become one kernel each.

#![forbid(unsafe_code)]

mod align;
mod assign;
mod attention;
mod check;
mod contract;
mod cost;
mod epilogues;
mod expand;
mod fuse;
mod layouts;
mod loops;
mod panels;
mod passes;
mod plan;
mod print;
mod products;
mod recognise;
mod relay;
mod resident;
mod rewrite;
mod simplify;
mod split;
mod stage;
mod subgraph;
pub mod switches;
mod table;
mod target;

use fusee_graph::{Program, Result};

pub use cost::{element_work, library_work, work};
pub use fuse::Columns;
pub use fuse::reasons::{Account, Stop, accounts};
pub use passes::{PASSES, Pass, optimise};
pub use plan::{
    Argument, Base, Fused, Inline, Kernel, LibraryCall, Output, POLL, Place, Plan, Resident, Step,
};
pub use products::accumulator;
pub use relay::Relay;
pub use target::{Attending, Epilogues, Relaying, Splitting, Tallying, Target};

/// The plan by which `target` runs `program`.
pub fn plan(program: &Program, target: &Target) -> Result<Plan> {
    fusee_graph::ensure!(program.devices == 1, "{} has not been partitioned", program.name);
    let graph = optimise(&program.graph, target)?;
    debug_assert_eq!(graph.verify(), Ok(()));
    let mut plan = assign::assign(program, &graph, target);
    plan.work = cost::plan_work(&plan);
    resident::make_resident(&mut plan, target);
    Ok(plan)
}
