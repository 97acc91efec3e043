//! A plan's kernels and routines, loaded on one GPU.

use std::sync::Arc;

use fusee_plan::{Plan, Step};
use fusee_runtime::{Address, Code, Dump, Error, Node, Recorder, Recording, Result, all_steps};

use crate::driver::{Function, Gpu};
use crate::generate::{Generated, Sequence, generate};
use crate::kernels;
use crate::libraries::{self, Libraries, Prepared};
use crate::tuner::tune_launches;

/// A recording holds on to its scratch memory. A routine that needs more than this runs long enough
/// for its launch not to matter.
const RECORDED_SCRATCH_LIMIT: usize = 48 << 20;

/// An entry of [`Plan::routines`].
enum Served {
    Library(Arc<Prepared>),
    Kernels(Sequence),
}

pub(crate) struct Program {
    /// The plan's kernels with their numbers of blocks, and after them those of its routines.
    kernels: Vec<(Function, u64)>,
    routines: Vec<Served>,
    code_bytes: usize,
    gpu: Arc<Gpu>,
}

impl Program {
    /// Whether a routine is a single launch of one of our own kernels.
    pub(crate) fn is_one_kernel(&self, routine: usize) -> bool {
        matches!(&self.routines[routine], Served::Kernels(sequence) if sequence.launches.len() == 1)
    }

    pub(crate) fn load(
        gpu: &Arc<Gpu>,
        libraries: &Arc<Libraries>,
        plan: &Plan,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let Generated { sources, routines } =
            generate(plan, gpu.arch, gpu.toolchain.options().print, dump)?;
        let serve = |(index, own)| match own {
            Some(sequence) => Ok(Served::Kernels(sequence)),
            None => (libraries.prepare(&plan.routines[index]).map(Served::Library))
                .map_err(|error| at_a_use(error, plan, index)),
        };
        let routines = routines.into_iter().enumerate().map(serve).collect::<Result<Vec<_>>>()?;
        let (functions, code_bytes) =
            gpu.steering.prepare_during(gpu, plan, || kernels::load(gpu, &sources))?;
        let mut kernels: Vec<_> =
            functions.into_iter().zip(sources.iter().map(|s| s.blocks)).collect();
        if gpu.toolchain.options().autotune {
            tune_launches(gpu, plan, &sources, &mut kernels)?;
            for (index, routine) in routines.iter().enumerate() {
                let Served::Library(prepared) = routine else { continue };
                prepared.plan_now().map_err(|error| at_a_use(error, plan, index))?;
            }
        }

        // Not sooner: a library that is loading holds locks which the assembler needs.
        libraries::warm(routines.iter().filter_map(|routine| match routine {
            Served::Library(prepared) => Some(prepared),
            Served::Kernels(_) => None,
        }));
        Ok(Self { kernels, routines, code_bytes, gpu: gpu.clone() })
    }
}

/// Adds to a routine's refusal the user's line that calls it.
fn at_a_use(error: Error, plan: &Plan, refused: usize) -> Error {
    let location = all_steps(&plan.steps).find_map(|step| match step {
        Step::Library { routine, location, .. } if *routine == refused => Some(location),
        _ => None,
    });
    location.into_iter().fold(error, Error::at)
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
            Served::Kernels(Sequence { first_kernel, scratch: bytes, launches }) => {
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
        self.gpu.can_record().then_some(self)
    }
}

impl Recorder for Program {
    fn can_record(&self, step: &Step) -> bool {
        let Step::Library { routine, .. } = step else { return true };
        let scratch = match &self.routines[*routine] {
            Served::Library(prepared) => prepared.recorded_scratch(),
            Served::Kernels(sequence) => Some(sequence.scratch),
        };
        scratch.is_some_and(|bytes| bytes <= RECORDED_SCRATCH_LIMIT)
    }

    unsafe fn record(&self, nodes: &[Node], stop: Address) -> Result<Box<dyn Recording>> {
        // SAFETY: the caller's promise.
        unsafe { crate::record::record(&self.gpu, self, nodes, stop) }
    }
}
