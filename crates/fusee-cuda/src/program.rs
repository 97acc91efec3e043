//! A plan's kernels and routines, loaded on one GPU.

use std::sync::Arc;

use fusee_graph::Routine;
use fusee_plan::{Plan, Step};
use fusee_ptx::{Launch, Sort};
use fusee_runtime::{Address, Code, Dump, Error, Recorder, Recording, Result};

use crate::driver::{Function, Gpu};
use crate::kernels::{self, Source};
use crate::libraries::{self, Libraries, Prepared};
use crate::parallel::in_parallel;
use crate::small;

/// A recording holds on to its scratch memory. A routine that needs more than this runs long enough
/// for its launch not to matter.
const RECORDED_SCRATCH_LIMIT: usize = 48 << 20;

/// An entry of [`Plan::routines`].
enum Served {
    Library(Arc<Prepared>),
    /// A short sequence of our own kernels, numbered from `first_kernel`. Each takes the operands,
    /// the results, `scratch` bytes of memory, and its launch's argument.
    Kernels {
        first_kernel: usize,
        scratch: usize,
        launches: Vec<Launch>,
    },
}

pub(crate) struct Program {
    /// The plan's kernels with their numbers of blocks, and after them those of its routines.
    kernels: Vec<(Function, u64)>,
    routines: Vec<Served>,
    code_bytes: usize,
    gpu: Arc<Gpu>,
}

impl Program {
    pub(crate) fn load(
        gpu: &Arc<Gpu>,
        libraries: &Arc<Libraries>,
        plan: &Plan,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let (arch, mut routines, mut extra) = (gpu.arch, Vec::new(), Vec::new());
        for (index, call) in plan.routines.iter().enumerate() {
            let first_kernel = plan.kernels.len() + extra.len();
            routines.push(if let Routine::ArgSort(keep) = call.routine {
                let keys = &call.operands[0];
                let length = keys.shape[keys.rank() - 1];
                let Sort { scratch, kernels, launches } =
                    fusee_ptx::argsort(keys.count() / length, length, keep, keys.dtype, arch);
                extra.extend(kernels.into_iter().map(|kernel| (call.routine.name(), kernel)));
                Served::Kernels { first_kernel, scratch, launches }
            } else if let Some(kernel) = small::kernel(call, arch) {
                extra.push((call.routine.name(), kernel));
                let launches = vec![Launch { kernel: 0, argument: 0 }];
                Served::Kernels { first_kernel, scratch: 0, launches }
            } else {
                let prepared = libraries.prepare(call);
                Served::Library(prepared.map_err(|error| at_a_use(error, plan, index))?)
            });
        }

        let sources = in_parallel(plan.kernels.len() + extra.len(), |index| {
            Ok(match index.checked_sub(plan.kernels.len()) {
                None => {
                    let function = fusee_ptx::lower(&plan.kernels[index], arch);
                    Source::new(&function, format!("kernel{index}"), arch, dump)
                }
                Some(index) => {
                    let (name, function) = &extra[index];
                    Source::new(function, format!("{name}{index}"), arch, dump)
                }
            })
        })?;
        let (functions, code_bytes) = kernels::load(gpu, &sources)?;
        let kernels = functions.into_iter().zip(sources.iter().map(|s| s.blocks)).collect();

        // Not sooner: a library that is loading holds locks which the assembler needs.
        libraries::warm(routines.iter().filter_map(|routine| match routine {
            Served::Library(prepared) => Some(prepared),
            Served::Kernels { .. } => None,
        }));
        Ok(Self { kernels, routines, code_bytes, gpu: gpu.clone() })
    }
}

/// Adds to a routine's refusal the user's line that calls it.
fn at_a_use(error: Error, plan: &Plan, refused: usize) -> Error {
    let mut pending: Vec<&Step> = plan.steps.iter().collect();
    while let Some(step) = pending.pop() {
        match step {
            Step::Library { routine, location, .. } if *routine == refused => {
                let Some(line) = location.as_str() else { break };
                return Error::new(error.kind(), format!("{error} (at {line})"));
            }
            Step::While { condition, body, .. } => pending.extend(condition.iter().chain(body)),
            Step::Repeat { body, .. } => pending.extend(body),
            Step::Case { branches, .. } => pending.extend(branches.iter().flatten()),
            _ => {}
        }
    }
    error
}

impl Code for Program {
    fn size(&self) -> usize {
        self.code_bytes
    }

    unsafe fn kernel(
        &self,
        kernel: usize,
        args: &[Address],
        _host: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let (function, blocks) = &self.kernels[kernel];
        // SAFETY: the caller's promise.
        self.gpu.queue(|stream, _| unsafe { stream.launch(function, *blocks, args) })
    }

    unsafe fn routine(
        &self,
        routine: usize,
        operands: &[Address],
        results: &[Address],
    ) -> Result<()> {
        match &self.routines[routine] {
            // SAFETY: the caller's promise.
            Served::Library(prepared) => unsafe { prepared.queue(operands, results) },
            Served::Kernels { first_kernel, scratch: bytes, launches } => {
                self.gpu.queue(|stream, scratch| {
                    let scratch =
                        if *bytes == 0 { 0 } else { scratch.take(&self.gpu.pool, *bytes)? };
                    launches.iter().try_for_each(|launch| {
                        let (function, blocks) = &self.kernels[first_kernel + launch.kernel];
                        let arguments =
                            [operands, results, &[scratch, launch.argument as usize]].concat();
                        // SAFETY: the caller's promise, and the scratch memory has the size asked for.
                        unsafe { stream.launch(function, *blocks, &arguments) }
                    })
                })
            }
        }
    }

    fn recorder(&self) -> Option<&dyn Recorder> {
        Some(self)
    }
}

impl Recorder for Program {
    fn can_record(&self, step: &Step) -> bool {
        let Step::Library { routine, .. } = step else { return true };
        let scratch = match &self.routines[*routine] {
            Served::Library(prepared) => prepared.recorded_scratch(),
            Served::Kernels { scratch, .. } => Some(*scratch),
        };
        scratch.is_some_and(|bytes| bytes <= RECORDED_SCRATCH_LIMIT)
    }

    fn record(&self, issue: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>> {
        Ok(Box::new(self.gpu.record(issue)?))
    }
}
