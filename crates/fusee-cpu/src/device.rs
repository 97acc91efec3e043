//! The device: its memory, and its copies.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_plan::{Plan, Target};
use fusee_runtime::{
    Address, Code, Device, DeviceInfo, Dump, HostMemory, Link, Pool, Result, Team,
};

use crate::code::CpuCode;
use crate::mpi::MpiLink;
use crate::pages::CodePages;
use crate::processor::Processor;

/// The fewest bytes of a copy that are worth a thread.
const COPY_PIECE: usize = 256 << 10;

/// The processor that this process runs on, as one device. It may stand for several.
pub struct Cpu {
    info: DeviceInfo,
    memory: Pool,
    pages: Arc<CodePages>,
    processor: Arc<Processor>,
}

impl Cpu {
    /// A device that uses this many `threads`, and the instruction set `avx2`, `avx512` or `neon`.
    /// The defaults are the cores that the process may use, and the widest set that they have.
    pub fn new(threads: Option<usize>, isa: Option<&str>) -> Result<Self> {
        let processor = Arc::new(Processor::new(threads, isa)?);
        let info = DeviceInfo {
            name: "cpu".into(),
            ordinal: 0,
            is_host: true,
            memory: None,
            compute_capability: None,
        };
        Ok(Self { info, memory: Pool::new(HostMemory), pages: Arc::default(), processor })
    }

    /// The same device, with its buffers in `memory`.
    pub fn with_memory(self, memory: Pool) -> Self {
        Self { memory, ..self }
    }

    /// The device numbered `ordinal`, with memory of its own and the same threads.
    pub fn sibling(&self, ordinal: usize) -> Self {
        Self {
            info: DeviceInfo { ordinal, ..self.info.clone() },
            memory: Pool::new(HostMemory),
            pages: Arc::clone(&self.pages),
            processor: Arc::clone(&self.processor),
        }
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

    fn link(&self, team: &Team, rank: usize) -> Result<Option<Box<dyn Link>>> {
        let link = team.cluster.is_some().then(|| MpiLink::new(team, rank)).transpose()?;
        Ok(link.map(|link| Box::new(link) as _))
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

#[cfg(test)]
mod tests {
    use fusee_graph::{DType, Routine, Type};
    use fusee_plan::LibraryCall;

    use super::*;

    #[test]
    fn copies_of_any_length_are_exact() {
        let cpu = Cpu::new(Some(3), None).unwrap();
        for bytes in [0, 1, COPY_PIECE + 1, 7 * COPY_PIECE + 13] {
            let from: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
            let mut to = vec![255u8; bytes + 1];
            // SAFETY: `to` is long enough, and this device's memory is the host's.
            unsafe { cpu.upload(to.as_mut_ptr() as Address, &from) }.unwrap();
            assert!(to[..bytes] == from && to[bytes] == 255);
        }
    }

    #[test]
    fn no_threads_are_refused() {
        assert!(Cpu::new(Some(0), None).is_err_and(|error| error.message().ends_with("not 0")));
    }

    #[test]
    fn a_plan_of_library_calls_alone_runs() {
        let (operands, results) =
            (vec![Type::new(DType::U32, &[2, 3])], vec![Type::new(DType::I32, &[2, 2])]);
        let routines = vec![LibraryCall { routine: Routine::ArgSort(2), operands, results }];
        let code = Cpu::new(None, None)
            .unwrap()
            .load(&Plan { routines, ..Plan::default() }, None)
            .unwrap();
        let (keys, mut order) = ([9u32, 4, 4, 1, 7, 0], [-1; 4]);
        // SAFETY: the arrays have the call's types.
        unsafe { code.routine(0, &[keys.as_ptr() as Address], &[order.as_mut_ptr() as Address]) }
            .unwrap();
        assert_eq!(order, [1, 2, 2, 0]);
    }
}
