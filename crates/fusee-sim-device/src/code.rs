//! A plan's kernels and routines, ready for the simulator and the reference interpreter.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use fusee_graph::{Literal, Type};
use fusee_kernel::lane::{self, Function};
use fusee_plan::{Argument, Kernel, LibraryCall, Plan};
use fusee_ptx::Launch;
use fusee_ptx_sim::{Assembler, Module};
use fusee_runtime::{Address, Code, Dump, Error, Recorder, Result};

fn internal(fault: impl Display) -> Error {
    Error::internal(fault.to_string())
}

/// A kernel and its grid.
#[derive(Clone)]
struct Grid {
    kernel: Arc<fusee_ptx_sim::Kernel>,
    blocks: u32,
    length: Option<u64>,
}

impl Grid {
    /// Runs the kernel on the addresses of `buffers`, and then `number` if there is one.
    ///
    /// # Safety
    /// The buffers are valid, and the caller may write those that the kernel does.
    unsafe fn launch(&self, buffers: &[Range<Address>], number: Option<u64>) -> Result<()> {
        let arguments: Vec<_> = buffers
            .iter()
            .map(|buffer| buffer.start as u64)
            .chain(number.or(self.length))
            .collect();
        // SAFETY: the caller's promise.
        unsafe { self.kernel.launch(self.blocks, &arguments, buffers) }.map_err(internal)
    }
}

/// Prints functions, and reads them back into the simulator.
struct Loader<'a> {
    arch: fusee_ptx::Arch,
    /// Every entry so far, as one module.
    module: String,
    dump: Option<Dump<'a>>,
}

impl Loader<'_> {
    fn load(&mut self, function: &Function, name: &str) -> Result<Grid> {
        let dump = self.dump.unwrap_or(&|_, _| {});
        dump(&format!("{name}.lanes"), function);
        lane::check(function).map_err(internal)?;
        let entry = fusee_ptx::entry(function, name, self.arch);
        let text = fusee_ptx::module_header(self.arch) + &entry;
        dump(&format!("{name}.ptx"), &text);
        self.module += &entry;
        let kernel = Module::parse(&text).map_err(internal)?.kernel(name);
        let kernel = kernel.ok_or_else(|| internal("the entry has another name"))?;
        let blocks = function.tasks.try_into().map_err(internal)?;
        Ok(Grid { kernel, blocks, length: function.length })
    }
}

/// The kernels of a routine.
#[derive(Clone)]
struct Sequence {
    scratch: usize,
    grids: Vec<Grid>,
    launches: Vec<Launch>,
}

#[derive(Clone)]
pub struct SimulatedCode {
    /// Each kernel, with the bytes that it may touch at each of its arguments.
    kernels: Vec<(Grid, Vec<usize>)>,
    /// Each routine, with its own kernels if it needs no library.
    routines: Vec<(LibraryCall, Option<Sequence>)>,
    size: usize,
}

impl SimulatedCode {
    pub fn load(
        plan: &Plan,
        arch: fusee_ptx::Arch,
        busy: u32,
        assembler: Option<&Assembler>,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let mut loader = Loader { module: fusee_ptx::module_header(arch), arch, dump };
        let mut kernels = Vec::new();
        for (index, kernel) in plan.kernels.iter().enumerate() {
            let grid = loader
                .load(&fusee_ptx::lower_for(kernel, arch, busy), &format!("kernel{index}"))?;
            kernels.push((grid, extents(kernel)));
        }
        let mut routines = Vec::new();
        for (index, call) in plan.routines.iter().enumerate() {
            let mut sequence = None;
            if let Some(own) = fusee_ptx::routine_kernels(call, arch, busy) {
                let load = |(part, kernel)| loader.load(kernel, &format!("routine{index}_{part}"));
                let grids = own.kernels.iter().enumerate().map(load).collect::<Result<_>>()?;
                sequence = Some(Sequence { scratch: own.scratch, grids, launches: own.launches });
            }
            routines.push((call.clone(), sequence));
        }
        if let Some(assembler) = assembler {
            assembler.check(&loader.module, &arch.to_string()).map_err(internal)?;
        }
        Ok(SimulatedCode { kernels, routines, size: loader.module.len() })
    }
}

/// The exact size of each argument, so that touching a neighbour in the arena is a fault.
fn extents(kernel: &Kernel) -> Vec<usize> {
    match kernel {
        Kernel::Fused(fused) => {
            let values = fused.graph.parameters().iter().chain(fused.graph.results());
            let board = fused.relay.map(|relay| relay.bytes);
            values.map(|&value| fused.graph.ty(value).bytes()).chain(board).collect()
        }
        Kernel::Resident(resident) => {
            let reach =
                |argument: &Argument| (resident.tasks - 1) * argument.stride + argument.bytes;
            resident.arguments.iter().map(reach).collect()
        }
    }
}

impl Code for SimulatedCode {
    fn size(&self) -> usize {
        self.size
    }

    fn recorder(&self) -> Option<&dyn Recorder> {
        Some(self)
    }

    unsafe fn kernel(
        &self,
        kernel: usize,
        args: &[Address],
        _host: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let (grid, extents) = &self.kernels[kernel];
        let buffers: Vec<_> = args.iter().zip(extents).map(|(&at, bytes)| at..at + bytes).collect();
        // SAFETY: these are the places that the caller gives the kernel.
        unsafe { grid.launch(&buffers, None) }
    }

    unsafe fn routine(
        &self,
        routine: usize,
        operands: &[Address],
        results: &[Address],
    ) -> Result<()> {
        let (call, sequence) = &self.routines[routine];
        let places = operands.iter().chain(results).zip(call.operands.iter().chain(&call.results));
        let mut buffers: Vec<_> = places.map(|(&at, ty)| at..at + ty.bytes()).collect();
        if let Some(own) = sequence {
            let mut scratch = vec![u64::MAX; own.scratch.div_ceil(size_of::<u64>())];
            let start = scratch.as_mut_ptr() as Address;
            buffers.push(start..start + own.scratch);
            return own.launches.iter().try_for_each(|launch| {
                // SAFETY: these are the caller's places, and `scratch`.
                unsafe { own.grids[launch.kernel].launch(&buffers, Some(launch.argument)) }
            });
        }
        let read = |(&at, ty): (&Address, &Type)| {
            // SAFETY: the caller gives an operand of this type there.
            Literal::new(ty.clone(), unsafe {
                std::slice::from_raw_parts(at as *const u8, ty.bytes())
            })
        };
        let operands: Vec<_> =
            operands.iter().zip(&call.operands).map(read).collect::<Result<_, _>>()?;
        for (&at, result) in
            results.iter().zip(fusee_reference::run_routine(&call.routine, &operands)?)
        {
            let bytes = result.bytes();
            // SAFETY: the caller gives room for this result there.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), at as *mut u8, bytes.len()) };
        }
        Ok(())
    }
}
