//! Tunes how the points of generated kernels are dealt to threads and blocks.

use fusee_graph::Op;
use fusee_plan::{Fused, Kernel, Plan};
use fusee_ptx::BUSY;
use fusee_runtime::{Address, Result};

use super::{Candidate, Problem};
use crate::driver::{Function, Gpu};
use crate::kernels::{self, Source};
use crate::parallel::in_parallel;

/// Each rival is the schedule for a card that this many threads keep busy.
const RIVALS: [u32; 4] = [BUSY / 64, BUSY / 8, BUSY * 4, BUSY * 32];

/// A loop could run for ever on random operands, a scatter's indices must be unique, and a relay
/// needs a clear board each time.
fn tunable(kernel: &Kernel) -> Option<&Fused> {
    let Kernel::Fused(fused @ Fused { relay: None, .. }) = kernel else { return None };
    fused.graph.nodes().iter().all(|node| !matches!(node.op, Op::Scatter(_))).then_some(fused)
}

/// Replaces each of the plan's `loaded` kernels, made from `sources`, with its fastest rival.
pub(crate) fn tune_launches(
    gpu: &Gpu,
    plan: &Plan,
    sources: &[Source],
    loaded: &mut [(Function, u64)],
) -> Result<()> {
    let rivals = in_parallel(plan.kernels.len(), |index| {
        let mut found: Vec<Source> = Vec::new();
        for busy in RIVALS.into_iter().filter(|_| tunable(&plan.kernels[index]).is_some()) {
            let function = fusee_ptx::lower_for(&plan.kernels[index], gpu.arch, busy);
            let rival = Source::new(&function, format!("kernel{index}_{busy}"), gpu.arch, None);
            if found
                .iter()
                .chain([&sources[index]])
                .all(|other| other.identity() != rival.identity())
            {
                found.push(rival);
            }
        }
        Ok(found)
    })?;
    let counts: Vec<usize> = rivals.iter().map(Vec::len).collect();
    let rivals: Vec<Source> = rivals.into_iter().flatten().collect();
    let mut rivals = rivals.iter().zip(kernels::load(gpu, &rivals)?.0);

    for (index, count) in counts.into_iter().enumerate() {
        let Some(Fused { graph, .. }) = tunable(&plan.kernels[index]).filter(|_| count > 0) else {
            continue;
        };
        let usual = (&sources[index], loaded[index].0.clone());
        let field: Vec<_> = [usual].into_iter().chain(rivals.by_ref().take(count)).collect();
        let candidates = field.iter().map(|(source, function)| Candidate {
            name: source.identity(),
            workspace_bytes: 0,
            run: Box::new(move |operands: &[Address], results: &[Address], _| {
                let arguments = [operands, results].concat();
                // SAFETY: the tuner gives buffers of the kernel's types, and indices are clamped.
                gpu.queue(|stream, _| unsafe { stream.launch(function, source.blocks, &arguments) })
            }),
        });
        let (operands, results) = (&graph.types(graph.parameters()), &graph.types(graph.results()));
        let problem = Problem { name: "a generated kernel".into(), operands, results };
        let (source, function) = &field[gpu.tune(&problem, &Vec::from_iter(candidates))?];
        loaded[index] = (function.clone(), source.blocks);
    }
    Ok(())
}
