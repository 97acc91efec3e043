//! Tells the user of a program that ran out of memory which of its tensors are the largest.

use std::cmp::Reverse;
use std::fmt::Write;

use fusee_graph::{Location, Type};
use fusee_plan::{Fused, Inline, Kernel, Plan, Step};
use rustc_hash::FxHashMap;

use crate::pool::human;
use crate::{Error, ErrorKind, all_steps};

const LISTED: usize = 8;

/// Adds the program's needs and its largest buffers to `error`, if that is for want of memory.
pub(crate) fn explain(error: Error, plan: &Plan) -> Error {
    if error.kind() != ErrorKind::OutOfMemory {
        return error;
    }
    let mut census = Census::default();
    for (position, ty) in plan.parameters.iter().enumerate() {
        census.add(ty, format!("argument {position}"));
    }
    plan.constants.iter().for_each(|constant| census.add(constant.ty(), "a constant".to_owned()));
    census.steps(plan);

    let total =
        |bytes: &mut dyn Iterator<Item = usize>| human(bytes.fold(0, usize::saturating_add));
    let mut message = format!(
        "{error}. The program {} needs {} for arguments, {} for results and {} for temporaries. \
         Its largest buffers:",
        plan.name,
        total(&mut plan.parameters.iter().map(Type::bytes)),
        total(&mut plan.results.iter().map(|result| result.ty.bytes())),
        human(plan.arena_bytes),
    );
    let mut buffers: Vec<_> = census.0.into_iter().collect();
    buffers.sort_by_cached_key(|((ty, origin), _)| (Reverse(ty.bytes()), format!("{origin}{ty}")));
    for ((ty, origin), count) in buffers.into_iter().take(LISTED) {
        let times = if count > 1 { format!(" ({count} times)") } else { String::new() };
        _ = write!(message, "\n  {:>11}  {ty}, {origin}{times}", human(ty.bytes()));
    }
    Error::new(ErrorKind::OutOfMemory, message)
}

/// How many buffers there are of each type and origin.
#[derive(Default)]
struct Census<'a>(FxHashMap<(&'a Type, String), usize>);

impl<'a> Census<'a> {
    fn add(&mut self, ty: &'a Type, origin: String) {
        if ty.bytes() > 0 {
            *self.0.entry((ty, origin)).or_default() += 1;
        }
    }

    fn computed(&mut self, ty: &'a Type, operation: &str, location: &Location) {
        let line = location.as_str().map(|line| format!(" at {line}")).unwrap_or_default();
        self.add(ty, format!("from {operation}{line}"));
    }

    fn steps(&mut self, plan: &'a Plan) {
        for step in all_steps(&plan.steps) {
            match step {
                Step::Kernel { kernel, location, .. } => match plan.kernels.get(*kernel) {
                    Some(Kernel::Fused(fused)) => self.fused(fused, location),
                    Some(Kernel::Resident(resident)) => self.resident(&resident.body),
                    None => {}
                },
                Step::Library { routine, location, .. } => {
                    let Some(call) = plan.routines.get(*routine) else { continue };
                    let name = call.routine.name();
                    call.results.iter().for_each(|ty| self.computed(ty, name, location));
                }
                Step::Custom { call, location, .. } => {
                    call.results.iter().for_each(|ty| self.computed(ty, &call.target, location));
                }
                _ => {}
            }
        }
    }

    /// Equal kernels are one, with the lines of the first. Only the step knows its own line.
    fn fused(&mut self, Fused { graph, .. }: &'a Fused, step: &Location) {
        for &result in graph.results() {
            let node = graph.node(result);
            let is_the_steps = graph.results().len() == 1 && step.as_str().is_some();
            let location = if is_the_steps { step } else { &node.location };
            self.computed(graph.ty(result), node.op.name(), location);
        }
    }

    fn resident(&mut self, body: &'a [Inline]) {
        let mut pending: Vec<&Inline> = body.iter().collect();
        while let Some(step) = pending.pop() {
            match step {
                Inline::Fused(fused, _) => self.fused(fused, &Location::default()),
                Inline::While(condition, _, body) => pending.extend(condition.iter().chain(body)),
                Inline::Repeat(_, body) => pending.extend(body),
                Inline::Case(_, branches) => pending.extend(branches.iter().flatten()),
                _ => {}
            }
        }
    }
}
