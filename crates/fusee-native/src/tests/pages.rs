//! Memory for tests: executable code, and data beside a page that faults.

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};

/// The largest page of any system.
const PAGE: usize = 64 << 10;

/// Bytes in a mapping of their own, whose first and last pages cannot be touched.
pub struct Pages {
    mapping: *mut u8,
    mapped: usize,
    start: *mut u8,
    length: usize,
}

impl Pages {
    pub fn code(bytes: &[u8]) -> Pages {
        Pages::new(bytes, false, PROT_READ | PROT_EXEC)
    }

    /// A copy of `bytes` that touches the guard after it, or else the one before it.
    pub fn data(bytes: &[u8], at_end: bool) -> Pages {
        Pages::new(bytes, at_end, PROT_READ | PROT_WRITE)
    }

    fn new(bytes: &[u8], at_end: bool, protection: i32) -> Pages {
        let (length, inner) = (bytes.len(), bytes.len().max(1).next_multiple_of(PAGE));
        let (mapped, flags) = (inner + 2 * PAGE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: everything that is written or protected lies inside the new mapping.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, MAP_FAILED);
            let first = mapping.byte_add(PAGE);
            assert_eq!(libc::mprotect(first, inner, PROT_READ | PROT_WRITE), 0);
            let start = first.cast::<u8>().add(if at_end { inner - length } else { 0 });
            start.copy_from_nonoverlapping(bytes.as_ptr(), length);
            assert_eq!(libc::mprotect(first, inner, protection), 0);
            Pages { mapping: mapping.cast(), mapped, start, length }
        }
    }

    pub fn address(&self) -> u64 {
        self.start.expose_provenance() as u64
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped and readable for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}
