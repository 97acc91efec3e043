//! Executable memory. No page is ever writable and executable at once.
//!
//! Programs take whole pages from shared reservations. The system limits a process to some 65,000
//! mappings, and neighbouring pages with the same rights count as one.

use std::io;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use fusee_runtime::{Error, ErrorKind, Result};

const RESERVATION: usize = 4 << 20;
/// Where each function starts: on a cache line, as its constants assume.
const FUNCTION_ALIGNMENT: usize = 64;

/// A writable mapping, whose pages cost nothing until they are touched.
struct Reservation {
    start: usize,
    bytes: usize,
}

impl Reservation {
    fn new(bytes: usize) -> Result<Self> {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping at an address of the system's choice aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, rights, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(refusal(ErrorKind::OutOfMemory, "map memory for code"));
        }
        Ok(Self { start: start as usize, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: every program in it held a reference, so none is left.
        unsafe { libc::munmap(self.start as *mut _, self.bytes) };
    }
}

/// Arm systems have pages of 4, 16 or 64 KiB.
fn page_size() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn refusal(kind: ErrorKind, action: &str) -> Error {
    Error::new(kind, format!("the system refused to {action}: {}", io::Error::last_os_error()))
}

/// The source of a device's code pages.
#[derive(Default)]
pub(crate) struct CodePages {
    /// The newest reservation, and how many of its bytes are taken. Pages are used only once.
    current: Mutex<Option<(Arc<Reservation>, usize)>>,
}

impl CodePages {
    /// Makes `functions` executable, and gives the address of each.
    pub(crate) fn load(&self, functions: &[&[u8]]) -> Result<(LoadedCode, Vec<usize>)> {
        let room = |function: &[u8]| function.len().next_multiple_of(FUNCTION_ALIGNMENT);
        let code = self.take(functions.iter().map(|function| room(function)).sum())?;
        let mut addresses = Vec::with_capacity(functions.len());
        let mut next = code.start;
        for function in functions {
            // SAFETY: the pages are ours, still writable, and large enough for all functions.
            unsafe { ptr::copy_nonoverlapping(function.as_ptr(), next as *mut u8, function.len()) };
            addresses.push(next);
            next += room(function);
        }
        // Arm's instruction caches do not see stores. No core can have fetched further than those
        // caches, because the pages have never been executable.
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *mut libc::c_char, end: *mut libc::c_char);
            }
            // SAFETY: the range is mapped and readable.
            unsafe { __clear_cache(code.start as *mut _, next as *mut _) };
        }
        let rights = libc::PROT_READ | libc::PROT_EXEC;
        // SAFETY: the pages are ours alone.
        let status = unsafe { libc::mprotect(code.start as *mut _, code.bytes, rights) };
        // Some systems refuse an empty range.
        if status != 0 && code.bytes > 0 {
            return Err(refusal(ErrorKind::Unavailable, "make generated code executable"));
        }
        Ok((code, addresses))
    }

    fn take(&self, bytes: usize) -> Result<LoadedCode> {
        let bytes = bytes.next_multiple_of(page_size());
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let (reservation, taken) = match current.take() {
            Some((reservation, taken)) if taken + bytes <= reservation.bytes => {
                (reservation, taken)
            }
            _ => (Arc::new(Reservation::new(bytes.max(RESERVATION))?), 0),
        };
        *current = Some((Arc::clone(&reservation), taken + bytes));
        Ok(LoadedCode { start: reservation.start + taken, bytes, _reservation: reservation })
    }
}

/// Keeps one program's functions executable.
pub(crate) struct LoadedCode {
    start: usize,
    bytes: usize,
    _reservation: Arc<Reservation>,
}

impl Drop for LoadedCode {
    fn drop(&mut self) {
        // SAFETY: the pages are ours and nothing runs in them. Their memory goes back at once.
        unsafe { libc::madvise(self.start as *mut _, self.bytes, libc::MADV_DONTNEED) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A function that returns a `value` of up to sixteen bits.
    fn returning(value: u32) -> Vec<u8> {
        if cfg!(target_arch = "x86_64") {
            [&[0xb8][..], &value.to_le_bytes(), &[0xc3]].concat()
        } else {
            [0x5280_0000 | value << 5, 0xd65f_03c0].map(u32::to_le_bytes).concat()
        }
    }

    fn call(address: usize) -> u32 {
        // SAFETY: the tests pass only live functions made by `returning`.
        unsafe { std::mem::transmute::<usize, extern "C" fn() -> u32>(address)() }
    }

    #[test]
    fn functions_outlive_their_neighbours_and_their_source() {
        let pages = CodePages::default();
        let load = |value| pages.load(&[&returning(value), &returning(value + 1)]).unwrap();
        let mut programs: Vec<_> = (0..2 * RESERVATION / page_size())
            .map(|value| (value as u32, load(value as u32)))
            .collect();
        programs.retain(|(value, _)| value % 7 == 0);
        drop(pages);
        for (value, (_code, addresses)) in &programs {
            assert_eq!(addresses[1] % FUNCTION_ALIGNMENT, 0);
            assert_eq!([call(addresses[0]), call(addresses[1])], [*value, value + 1]);
        }
    }

    #[test]
    fn loaded_code_cannot_be_written() {
        let (_code, addresses) = CodePages::default().load(&[&returning(0)]).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let rights = maps.lines().find_map(|line| {
            let mut fields = line.split([' ', '-']).map(|field| usize::from_str_radix(field, 16));
            let range = fields.next()?.ok()?..fields.next()?.ok()?;
            range.contains(&addresses[0]).then(|| line.split(' ').nth(1))?
        });
        assert_eq!(rights, Some("r-xp"));
    }
}
