//! Devices: where buffers lie and programs run.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fusee_cuda::Cuda;
use fusee_runtime::Queue;

use crate::compile::{self, with_stack_for};
use crate::{Executable, Infeed, Outfeed, Program, Result, Saved, Target};

/// A processor or a GPU, with its memory. Clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) queue: Arc<Queue>,
    /// The same device, if it is a GPU.
    pub(crate) cuda: Option<Cuda>,
    pub(crate) target: Target,
    pub(crate) dump: Option<Arc<Path>>,
    pub(crate) disabled: Arc<[fusee_plan::switches::Optional]>,
}

/// What Fusee holds of a device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// In buffers, executables and running programs.
    pub in_use: usize,
    /// The most that was ever in use.
    pub peak_in_use: usize,
    /// Taken from the system, whether in use or not.
    pub reserved: usize,
}

impl Device {
    /// The model, such as `cpu` or `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.queue.device().info().name
    }

    /// What code for this device is compiled for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Compiles `program` for this device.
    pub fn compile(&self, program: &Program) -> Result<Executable> {
        let work = || compile::compile_program(program.for_one_device()?.clone(), &[self], &());
        let compiled = with_stack_for(program.as_bytes(), work)?;
        Ok(Executable::new(compiled.executable, Arc::clone(program.source()), self))
    }

    /// Loads a saved executable. Whatever code it lacks for this device is compiled from its source.
    pub fn load(&self, saved: &Saved) -> Result<Executable> {
        let _adopted = saved.offer_to(self);
        self.compile(&saved.program()?)
    }

    /// The queue that this device's programs take buffers from.
    pub fn infeed(&self) -> Infeed {
        Infeed(Arc::clone(&self.queue))
    }

    /// The queue that this device's programs put buffers in.
    pub fn outfeed(&self) -> Outfeed {
        Outfeed(Arc::clone(&self.queue))
    }

    /// How much of the device's memory Fusee holds.
    pub fn memory_stats(&self) -> MemoryStats {
        let stats = self.queue.device().pool().stats();
        MemoryStats {
            in_use: stats.in_use,
            peak_in_use: stats.peak_in_use,
            reserved: stats.reserved,
        }
    }

    /// Gives the memory that is reserved but not in use back to the system now. Left alone, large
    /// blocks go back after some seconds.
    pub fn release_memory(&self) {
        self.queue.device().pool().trim();
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.queue.device().info();
        f.debug_struct("Device").field("name", &info.name).field("ordinal", &info.ordinal).finish()
    }
}
