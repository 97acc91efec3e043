//! Segments of the process's own memory.

use super::MemorySource;
use crate::{Address, Result};

const HUGE_PAGE: usize = 2 << 20;

/// Anonymous mappings, which go straight back to the system when released.
pub struct HostMemory;

impl MemorySource for HostMemory {
    fn alignment(&self) -> usize {
        64
    }

    fn granularity(&self) -> usize {
        64 << 10
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping, at an address of the system's choice, aliases nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Ok(None);
        }
        // Huge pages cut the faults of a first run, and the TLB misses of every run. Segments of
        // small blocks go without, since most of such a segment may never be touched.
        #[cfg(target_os = "linux")]
        if bytes > HUGE_PAGE {
            // SAFETY: advice on our own mapping changes none of its contents.
            unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(Some(start as Address))
    }

    unsafe fn release(&self, address: Address, bytes: usize) {
        // SAFETY: the caller hands back a whole mapping that nothing uses.
        unsafe { libc::munmap(address as *mut libc::c_void, bytes) };
    }
}
