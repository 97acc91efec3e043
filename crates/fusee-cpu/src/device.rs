//! The device: its memory, and its copies.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_plan::{Plan, Target};
use fusee_runtime::{Address, Code, Device, DeviceInfo, Dump, HostMemory, Pool, Result};

use crate::code::CpuCode;
use crate::pages::CodePages;
use crate::processor::Processor;

/// The fewest bytes of a copy that are worth a thread.
const COPY_PIECE: usize = 256 << 10;

/// The processor that this process runs on.
pub struct Cpu {
    info: DeviceInfo,
    memory: Pool,
    pages: CodePages,
    processor: Arc<Processor>,
}

impl Cpu {
    /// A device that uses this many `threads`, and the instruction set `avx2` or `avx512`. The
    /// defaults are the cores that the process may use, and the widest set that they have.
    pub fn new(threads: Option<usize>, isa: Option<&str>) -> Result<Self> {
        let processor = Arc::new(Processor::new(threads, isa)?);
        let info = DeviceInfo {
            name: "cpu".into(),
            ordinal: 0,
            is_host: true,
            memory: None,
            compute_capability: None,
        };
        Ok(Self { info, memory: Pool::new(HostMemory), pages: CodePages::default(), processor })
    }
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &Target::CPU
    }

    fn load(&self, plan: &Plan, dump: Option<Dump>) -> Result<Box<dyn Code>> {
        Ok(Box::new(CpuCode::load(plan, &self.processor, &self.pages, dump)?))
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
        let pool = &self.processor.pool;
        let piece = bytes.div_ceil(pool.threads()).next_multiple_of(64).max(COPY_PIECE);
        pool.run(bytes.div_ceil(piece), &|index| {
            let start = index * piece;
            let (from, to) = ((from + start) as *const u8, (to + start) as *mut u8);
            // SAFETY: the pieces partition the caller's ranges.
            unsafe { std::ptr::copy_nonoverlapping(from, to, piece.min(bytes - start)) };
        });
        Ok(())
    }
}
