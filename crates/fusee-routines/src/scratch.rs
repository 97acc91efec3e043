//! Working memory that each thread keeps between calls, so that small routines never allocate.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

const CACHE_LINE: usize = 64;
/// Larger buffers go back to the allocator.
const MOST_BYTES_KEPT: usize = 4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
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
        let bytes = length * size_of::<T>() + CACHE_LINE;
        let spare = || SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= bytes);
        let buffer = (bytes <= MOST_BYTES_KEPT).then(spare).flatten();
        let buffer = buffer.unwrap_or_else(|| vec![0; bytes]);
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
