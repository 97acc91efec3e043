//! Generates every kernel that a plan needs. It takes no GPU.

use fusee_plan::Plan;
use fusee_ptx::{Arch, BUSY, Launch, PrintFrom, routine_kernels};
use fusee_runtime::{Dump, Result};

use crate::kernels::Source;
use crate::parallel::in_parallel;

/// A routine as a short sequence of our own kernels, numbered from `first_kernel`. Each takes the
/// operands, the results, `scratch` bytes of memory, and its launch's argument.
pub(crate) struct Sequence {
    pub(crate) first_kernel: usize,
    pub(crate) scratch: usize,
    pub(crate) launches: Vec<Launch>,
}

pub(crate) struct Generated {
    /// The plan's kernels, and after them those of its routines.
    pub(crate) sources: Vec<Source>,
    /// For each entry of [`Plan::routines`], its kernels, or `None` if a library serves it.
    pub(crate) routines: Vec<Option<Sequence>>,
}

pub(crate) fn generate(
    plan: &Plan,
    arch: Arch,
    print: Option<PrintFrom>,
    dump: Option<Dump>,
) -> Result<Generated> {
    let (mut routines, mut extra) = (Vec::new(), Vec::new());
    for call in &plan.routines {
        routines.push(routine_kernels(call, arch, BUSY).map(|own| {
            let first_kernel = plan.kernels.len() + extra.len();
            extra.extend(own.kernels.into_iter().map(|kernel| (call.routine.name(), kernel)));
            Sequence { first_kernel, scratch: own.scratch, launches: own.launches }
        }));
    }
    let sources = in_parallel(plan.kernels.len() + extra.len(), |index| {
        Ok(match index.checked_sub(plan.kernels.len()) {
            None => {
                if let Some(dump) = dump {
                    let scheduler = fusee_ptx::scheduler(arch, BUSY);
                    let tiles = fusee_kernel::describe(&plan.kernels[index], &scheduler);
                    dump(&format!("kernel{index}.tiles"), &tiles);
                }
                let function = fusee_ptx::lower(&plan.kernels[index], arch);
                Source::printing(&function, format!("kernel{index}"), arch, print, dump)
            }
            Some(index) => {
                let (name, function) = &extra[index];
                Source::printing(function, format!("{name}{index}"), arch, print, dump)
            }
        })
    })?;
    Ok(Generated { sources, routines })
}
