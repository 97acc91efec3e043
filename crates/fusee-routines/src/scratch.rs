//! Working memory that each thread keeps between calls, so that small routines never allocate.

use std::alloc::{Layout, alloc_zeroed};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;

const CACHE_LINE: usize = 64;
/// Larger buffers go back to the allocator.
const MOST_BYTES_KEPT: usize = 4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The system refused a routine this many bytes of working memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub usize);

/// Runs routines, and stops if their working memory is refused. Their results are then unfinished.
///
/// A refusal unwinds, as a panic does but with no message, so [`Workers`](crate::Workers) must pass
/// it from a task to the caller.
pub fn attempt(routines: impl FnOnce()) -> Result<(), OutOfMemory> {
    catch_unwind(AssertUnwindSafe(routines)).map_err(|payload| match payload.downcast() {
        Ok(refusal) => *refusal,
        Err(panic) => resume_unwind(panic),
    })
}

/// As `vec![0; bytes]` for at least one byte, but a refusal goes to [`attempt`] and does not abort.
fn zeros(bytes: usize) -> Vec<u8> {
    // SAFETY: the layout is not empty.
    let start = Layout::array::<u8>(bytes).map(|layout| unsafe { alloc_zeroed(layout) });
    match start {
        // SAFETY: the global allocator just gave that many bytes, which are initialised.
        Ok(start) if !start.is_null() => unsafe { Vec::from_raw_parts(start, bytes, bytes) },
        _ => resume_unwind(Box::new(OutOfMemory(bytes))),
    }
}

/// Goes to [`attempt`] unless the system would now give this many bytes. They are not touched.
pub(crate) fn probe(bytes: usize) {
    let mut room = Vec::<u8>::new();
    if room.try_reserve_exact(bytes).is_err() {
        resume_unwind(Box::new(OutOfMemory(bytes)));
    }
    // An allocation that nothing sees may be left out.
    std::hint::black_box(room);
}

/// A slice with arbitrary contents that starts on a cache line.
pub(crate) struct Scratch<T> {
    buffer: Vec<u8>,
    start: usize,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub(crate) fn new(length: usize) -> Self {
        let bytes = length.saturating_mul(size_of::<T>()).saturating_add(CACHE_LINE);
        let spare = || SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= bytes);
        let buffer = (bytes <= MOST_BYTES_KEPT).then(spare).flatten();
        let buffer = buffer.unwrap_or_else(|| zeros(bytes));
        let start = buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Self { buffer, start, length, element: PhantomData }
    }

    pub(crate) fn copy_of(values: &[T]) -> Self {
        let mut scratch = Self::new(values.len());
        scratch.copy_from_slice(values);
        scratch
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` made room for `length` aligned elements, and any bytes are a valid `T`.
        unsafe {
            std::slice::from_raw_parts(self.buffer.as_ptr().add(self.start).cast(), self.length)
        }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.buffer.as_mut_ptr().add(self.start).cast(),
                self.length,
            )
        }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if self.buffer.len() <= MOST_BYTES_KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.buffer)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_an_error_and_a_panic_stays_one() {
        let ask = |length| attempt(|| drop(Scratch::<u32>::new(length)));
        assert_eq!(ask(1 << 58), Err(OutOfMemory((1 << 60) + CACHE_LINE)));
        assert_eq!(ask(usize::MAX), Err(OutOfMemory(usize::MAX)));
        assert_eq!(ask(100), Ok(()));
        assert!(catch_unwind(|| attempt(|| panic!("a bug"))).is_err());
    }
}
