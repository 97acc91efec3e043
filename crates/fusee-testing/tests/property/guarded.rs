//! Memory in which every buffer lies between two pages that fault when they are touched.

use std::collections::VecDeque;
use std::sync::Mutex;

use fusee_runtime::{Address, MemorySource, Result};

/// The least alignment that a device promises its kernels.
const ALIGNMENT: usize = 16;
/// What is read before it is written, or after it is freed, is a NaN.
const UNDEFINED: u8 = 0xff;

/// The short mappings that are free, by their open pages. Mapping costs more than most programs do.
static SPARE: Mutex<[VecDeque<Address>; 16]> = Mutex::new([const { VecDeque::new() }; 16]);

fn page_size() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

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
        let pages = bytes.div_ceil(page_size());
        let spare = SPARE.lock().unwrap().get_mut(pages).and_then(VecDeque::pop_front);
        let (start, usable) =
            (spare.unwrap_or_else(|| map(pages * page_size())), pages * page_size());
        // SAFETY: these pages are open, and nothing else uses them.
        unsafe { (start as *mut u8).write_bytes(UNDEFINED, usable) };
        Ok(Some(match self {
            Guarded::Start => start,
            Guarded::End => start + usable - bytes.next_multiple_of(ALIGNMENT),
        }))
    }

    unsafe fn release(&self, address: Address, bytes: usize) {
        let (start, pages) = (address / page_size() * page_size(), bytes.div_ceil(page_size()));
        // SAFETY: these are the open pages of a mapping that `map` made, and the caller is done
        // with them.
        unsafe { (start as *mut u8).write_bytes(UNDEFINED, pages * page_size()) };
        if let Some(spare) = SPARE.lock().unwrap().get_mut(pages) {
            return spare.push_back(start);
        }
        // SAFETY: likewise, and the guard pages belong to that mapping.
        unsafe {
            libc::munmap((start - page_size()) as *mut libc::c_void, (pages + 2) * page_size())
        };
    }
}

/// The start of `usable` new bytes between two guard pages.
fn map(usable: usize) -> Address {
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the mapping is new, and all that is opened lies within it.
    unsafe {
        let guard = libc::mmap(
            std::ptr::null_mut(),
            usable + 2 * page_size(),
            libc::PROT_NONE,
            kind,
            -1,
            0,
        );
        assert_ne!(guard, libc::MAP_FAILED);
        let start = guard.add(page_size());
        assert_eq!(libc::mprotect(start, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
        start as Address
    }
}
