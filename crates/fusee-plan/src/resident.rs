//! Compiles loops whole: each becomes one kernel, with its small kernels in line.

use std::collections::BTreeMap;

use fusee_graph::{Builder, DType, Location, Spread, Type};

use crate::cost::work;
use crate::stage::{Liveness, for_each_place, stage};
use crate::switches::Optional;
use crate::table::Table;
use crate::{Argument, Base, Fused, Inline, Kernel, Place, Plan, Resident, Step, Target};

/// The most operations in line in a loop that cannot call the host. Such a device assembles one
/// large kernel much more slowly than many small ones.
const MAX_CLOSED_SIZE: usize = 1024;
/// The most bases that such a loop may take as arguments.
const MAX_CLOSED_BASES: usize = 256;

/// Replaces the loops of `plan` that `target` can run whole.
pub(crate) fn make_resident(plan: &mut Plan, target: &Target) {
    let mut maker = Maker::new(std::mem::take(&mut plan.kernels), target.resident_work);
    maker.replace_loops(&mut plan.steps, target);
    let mut launched = Table::default();
    renumber(&mut plan.steps, &mut launched);
    plan.kernels = launched.entries.iter().map(|&old| maker.kernels[old].clone()).collect();
}

/// The kernel whose tasks each run `plan`, which is that of `spread`'s body and calls nothing.
pub(crate) fn for_tasks(plan: &Plan, spread: &Spread, target: &Target) -> Resident {
    let maker = Maker::new(plan.kernels.clone(), usize::MAX);
    let mut body = maker.inline(&plan.steps, &mut Needs::default());
    let local_bytes = stage(&mut body, target.local_bytes, |base| match base {
        Base::Result(at) if !spread.stacks(at) => None,
        Base::Result(at) => Some(Liveness { before: at < spread.updated, after: true }),
        _ => Some(Liveness { before: base != Base::Arena, after: false }),
    });
    let mut arguments = arguments(&mut body, target);
    for Argument { base, stride, bytes } in &mut arguments {
        *stride = match *base {
            Base::Parameter(at) if spread.stacked.contains(&at) => plan.parameters[at].bytes(),
            Base::Result(at) if spread.stacks(at) => plan.results[at].ty.bytes(),
            Base::Arena => bytes.next_multiple_of(target.alignment),
            _ => 0,
        };
    }
    Resident { arguments, tasks: spread.count, local_bytes, body }
}

/// The bases that `body` names, in order, as those of a single task.
fn arguments(body: &mut [Inline], target: &Target) -> Vec<Argument> {
    let stop = (!target.resident_calls).then_some((Base::Stop, size_of::<u32>()));
    let mut ends = BTreeMap::from_iter(stop);
    for_each_place(body, &mut |place, _| {
        let end = ends.entry(place.base).or_default();
        *end = (place.offset + place.bytes).max(*end);
    });
    ends.remove(&Base::Local);
    ends.into_iter().map(|(base, bytes)| Argument { base, stride: 0, bytes }).collect()
}

fn renumber(steps: &mut [Step], launched: &mut Table<usize>) {
    for step in steps {
        if let Step::Kernel { kernel, .. } = step {
            *kernel = launched.insert(*kernel);
        }
        step.blocks_mut().into_iter().for_each(|block| renumber(block, launched));
    }
}

struct Maker {
    /// The plan's kernels, and then those made here.
    kernels: Vec<Kernel>,
    /// Whether each of the plan's kernels may stand in line.
    small: Vec<bool>,
    most_work: usize,
}

/// What a resident kernel needs besides its body.
#[derive(Default)]
struct Needs {
    calls: Vec<Step>,
    size: usize,
}

impl Maker {
    fn new(kernels: Vec<Kernel>, most_work: usize) -> Self {
        let is_small = |kernel: &Kernel| match kernel {
            Kernel::Fused(fused) => {
                fused.sweep().is_none()
                    && fused.relay.is_none()
                    && work(&fused.graph) <= most_work as u64
            }
            Kernel::Resident(_) => false,
        };
        Maker { small: kernels.iter().map(is_small).collect(), kernels, most_work }
    }

    fn replace_loops(&mut self, steps: &mut [Step], target: &Target) {
        for step in steps {
            match self.resident(step, target) {
                Some(resident) => *step = resident,
                None => step
                    .blocks_mut()
                    .into_iter()
                    .for_each(|block| self.replace_loops(block, target)),
            }
        }
    }

    /// The one kernel that does `step`, if that is a loop and `target` can run it whole.
    fn resident(&mut self, step: &Step, target: &Target) -> Option<Step> {
        let is_loop = matches!(step, Step::While { .. } | Step::Repeat { .. });
        if !is_loop || !Optional::Residence.may_change_named("while", &Location::default()) {
            return None;
        }
        let mut needs = Needs::default();
        let mut body = self.inline(std::slice::from_ref(step), &mut needs);
        let Needs { calls, size } = needs;
        let mut local_bytes = 0;
        if !target.resident_calls {
            if !calls.is_empty() || size > MAX_CLOSED_SIZE {
                return None;
            }
            local_bytes = stage(&mut body, target.local_bytes, |_| {
                Some(Liveness { before: true, after: true })
            });
        }
        let arguments = arguments(&mut body, target);
        if !target.resident_calls && arguments.len() > MAX_CLOSED_BASES {
            return None;
        }
        let place = |&Argument { base, bytes, .. }: &Argument| Place { base, offset: 0, bytes };
        let (kernel, args) = (self.kernels.len(), arguments.iter().map(place).collect());
        self.kernels.push(Kernel::Resident(Resident { arguments, tasks: 1, local_bytes, body }));
        Some(Step::Kernel { kernel, args, calls, location: Location::default() })
    }

    fn inline(&self, steps: &[Step], needs: &mut Needs) -> Vec<Inline> {
        steps.iter().map(|step| self.inline_step(step, needs)).collect()
    }

    fn inline_step(&self, step: &Step, needs: &mut Needs) -> Inline {
        let mut fused = |fused: Fused, args: Vec<Place>| {
            needs.size += fused.graph.nodes().len();
            Inline::Fused(fused, args)
        };
        match step {
            Step::Kernel { kernel, args, .. } if self.small[*kernel] => {
                let Kernel::Fused(small) = &self.kernels[*kernel] else {
                    unreachable!("only a fused group is small")
                };
                fused(small.clone(), args.clone())
            }
            Step::Copy { from, to } if from.bytes <= self.most_work => {
                fused(copier(from.bytes), vec![*from, *to])
            }
            Step::While { condition, predicate, body } => {
                Inline::While(self.inline(condition, needs), *predicate, self.inline(body, needs))
            }
            Step::Repeat { trips, body } => Inline::Repeat(*trips, self.inline(body, needs)),
            Step::Case { index, branches } => {
                let branches = branches.iter().map(|branch| self.inline(branch, needs));
                Inline::Case(*index, branches.collect())
            }
            _ => {
                needs.calls.push(step.clone());
                Inline::Call(needs.calls.len() as u32 - 1)
            }
        }
    }
}

/// The kernel that copies this many bytes.
pub(crate) fn copier(bytes: usize) -> Fused {
    let dtype = if bytes.is_multiple_of(4) { DType::U32 } else { DType::U8 };
    let graph =
        Builder::region(&[Type::new(dtype, &[bytes / dtype.size()])], |_, args| args.into());
    Fused::new(graph)
}
