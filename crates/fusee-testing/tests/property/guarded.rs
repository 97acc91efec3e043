//! Memory in which every buffer lies between two pages that fault when they are touched.

use fusee_runtime::{Address, MemorySource, Result};

const PAGE: usize = 4096;
/// The least alignment that a device promises its kernels.
const ALIGNMENT: usize = 16;

/// Which end of each buffer touches its guard page.
#[derive(Clone, Copy)]
pub enum Guarded {
    Start,
    End,
}

impl MemorySource for Guarded {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn granularity(&self) -> usize {
        ALIGNMENT
    }

    fn may_be_shared(&self) -> bool {
        false
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let (usable, kind) = (bytes.next_multiple_of(PAGE), libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the mapping is new, and all that is opened and filled lies within it.
        let start = unsafe {
            let guard =
                libc::mmap(std::ptr::null_mut(), usable + 2 * PAGE, libc::PROT_NONE, kind, -1, 0);
            assert_ne!(guard, libc::MAP_FAILED);
            let start = guard.add(PAGE);
            assert_eq!(libc::mprotect(start, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            // What is read before it is written is a NaN.
            start.cast::<u8>().write_bytes(0xff, usable);
            start as Address
        };
        Ok(Some(match self {
            Guarded::Start => start,
            Guarded::End => start + usable - bytes.next_multiple_of(ALIGNMENT),
        }))
    }

    unsafe fn release(&self, address: Address, bytes: usize) {
        let guard = address / PAGE * PAGE - PAGE;
        // SAFETY: this is the whole mapping that `acquire` made, and the caller is done with it.
        unsafe {
            libc::munmap(guard as *mut libc::c_void, bytes.next_multiple_of(PAGE) + 2 * PAGE)
        };
    }
}
