//! Internal to Fusee's tests: a GPU that needs no card.
//!
//! It plans as a card does and runs the same PTX, in the simulator. The reference interpreter stands
//! in for NVIDIA's libraries.

mod code;
mod record;

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use fusee_plan::{Plan, Target};
use fusee_ptx_sim::Assembler;
use fusee_runtime::{Address, Code, Device, DeviceInfo, Dump, HostMemory, Pool, Result};

use crate::code::SimulatedCode;

pub use fusee_ptx::{Arch, BUSY};

/// One plan in this many is also given to `ptxas`, which takes far longer than the simulator.
const ASSEMBLED_ONE_IN: usize = 16;

/// A simulated card, whose memory is the host's.
pub struct SimulatedGpu {
    info: DeviceInfo,
    arch: Arch,
    busy: u32,
    memory: Pool,
    assembler: Option<Assembler>,
    loads: AtomicUsize,
}

impl SimulatedGpu {
    /// A Hopper card that this many threads keep `busy`; see [`fusee_ptx::lower_for`].
    pub fn new(busy: u32) -> SimulatedGpu {
        let info = DeviceInfo {
            name: "simulated GPU".to_owned(),
            ordinal: 0,
            is_host: false,
            memory: None,
            compute_capability: None,
        };
        let (memory, assembler) = (Pool::new(HostMemory), Assembler::from_environment());
        SimulatedGpu {
            info,
            arch: Arch::SM_90,
            busy,
            memory,
            assembler,
            loads: AtomicUsize::new(0),
        }
    }

    /// The same card, of another generation.
    pub fn with_arch(self, arch: Arch) -> SimulatedGpu {
        SimulatedGpu { arch, ..self }
    }
}

impl Device for SimulatedGpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &Target::GPU
    }

    fn load(&self, plan: &Plan, dump: Option<Dump>) -> Result<Box<dyn Code>> {
        let sampled = self.loads.fetch_add(1, Ordering::Relaxed).is_multiple_of(ASSEMBLED_ONE_IN);
        let assembler = self.assembler.as_ref().filter(|_| sampled);
        Ok(Box::new(SimulatedCode::load(plan, self.arch, self.busy, assembler, dump)?))
    }

    fn pool(&self) -> &Pool {
        &self.memory
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(to, from.as_ptr() as Address, from.len()) }
    }

    unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(to.as_mut_ptr() as Address, from, to.len()) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise; the device's addresses are the host's.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }
}
