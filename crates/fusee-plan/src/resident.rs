//! Compiles loops whole: each becomes one kernel, with its small kernels in line.

use std::collections::BTreeSet;

use fusee_graph::{Builder, DType, Location, Type};

use crate::assign::Table;
use crate::cost::work;
use crate::{Base, Fused, Inline, Kernel, Place, Plan, Resident, Step, Target};

/// The most operations in line in a loop that cannot call the host. Such a device assembles one
/// large kernel much more slowly than many small ones.
const MAX_CLOSED_SIZE: usize = 1024;
/// The most bases that such a loop may take as arguments.
const MAX_CLOSED_BASES: usize = 256;

/// Replaces the loops of `plan` that `target` can run whole.
pub(crate) fn make_resident(plan: &mut Plan, target: &Target) {
    let fused = |kernel| if let Kernel::Fused(fused) = kernel { Some(fused) } else { None };
    let given: Vec<Fused> =
        std::mem::take(&mut plan.kernels).into_iter().filter_map(fused).collect();
    let mut maker = Maker {
        target,
        small: given
            .iter()
            .map(|fused| work(&fused.graph) <= target.resident_work as u64)
            .collect(),
        given,
        renumbered: Table::default(),
        residents: Vec::new(),
    };
    maker.replace_loops(&mut plan.steps);
    maker.renumber(&mut plan.steps);
    let kernel = |&old: &usize| match old.checked_sub(maker.given.len()) {
        Some(resident) => Kernel::Resident(maker.residents[resident].clone()),
        None => Kernel::Fused(maker.given[old].clone()),
    };
    plan.kernels = maker.renumbered.entries.iter().map(kernel).collect();
}

struct Maker<'a> {
    target: &'a Target,
    given: Vec<Fused>,
    small: Vec<bool>,
    /// Numbered on from the `given` kernels.
    residents: Vec<Resident>,
    /// The kernels that are still launched.
    renumbered: Table<usize>,
}

/// What a resident kernel needs besides its body.
#[derive(Default)]
struct Needs {
    bases: BTreeSet<Base>,
    calls: Vec<Step>,
    size: usize,
}

impl Maker<'_> {
    fn replace_loops(&mut self, steps: &mut [Step]) {
        for step in steps {
            let mut needs = Needs::default();
            let body = matches!(step, Step::While { .. } | Step::Repeat { .. })
                .then(|| self.inline(step, &mut needs));
            let Needs { bases, calls, size } = needs;
            let closed =
                calls.is_empty() && size <= MAX_CLOSED_SIZE && bases.len() <= MAX_CLOSED_BASES;
            let Some(body) = body.filter(|_| closed || self.target.resident_calls) else {
                step.blocks_mut().into_iter().for_each(|block| self.replace_loops(block));
                continue;
            };
            let args = bases.iter().map(|&base| Place { base, offset: 0, bytes: 0 }).collect();
            let kernel = self.given.len() + self.residents.len();
            self.residents.push(Resident { bases: bases.into_iter().collect(), body: vec![body] });
            *step = Step::Kernel { kernel, args, calls, location: Location::default() };
        }
    }

    fn inline(&self, step: &Step, needs: &mut Needs) -> Inline {
        let block = |steps: &[Step], needs: &mut Needs| {
            steps.iter().map(|step| self.inline(step, needs)).collect()
        };
        let fused = |fused: Fused, args: Vec<Place>, needs: &mut Needs| {
            needs.bases.extend(args.iter().map(|place| place.base));
            needs.size += fused.graph.nodes().len();
            Inline::Fused(fused, args)
        };
        match step {
            Step::Kernel { kernel, args, .. } if self.small[*kernel] => {
                fused(self.given[*kernel].clone(), args.clone(), needs)
            }
            Step::Copy { from, to } if from.bytes <= self.target.resident_work => {
                fused(copier(from.bytes), vec![*from, *to], needs)
            }
            Step::While { condition, predicate, body } => {
                needs.bases.insert(predicate.base);
                Inline::While(block(condition, needs), *predicate, block(body, needs))
            }
            Step::Repeat { trips, body } => Inline::Repeat(*trips, block(body, needs)),
            Step::Case { index, branches } => {
                needs.bases.insert(index.base);
                Inline::Case(*index, branches.iter().map(|branch| block(branch, needs)).collect())
            }
            _ => {
                needs.calls.push(step.clone());
                Inline::Call(needs.calls.len() as u32 - 1)
            }
        }
    }

    fn renumber(&mut self, steps: &mut [Step]) {
        for step in steps {
            if let Step::Kernel { kernel, .. } = step {
                *kernel = self.renumbered.insert(*kernel);
            }
            step.blocks_mut().into_iter().for_each(|block| self.renumber(block));
        }
    }
}

/// The kernel that copies this many bytes.
fn copier(bytes: usize) -> Fused {
    let dtype = if bytes.is_multiple_of(4) { DType::U32 } else { DType::U8 };
    let graph =
        Builder::region(&[Type::new(dtype, &[bytes / dtype.size()])], |_, args| args.into());
    Fused { graph, in_place: false }
}
