//! Global and shared memory, with every access checked.

use std::ops::Range;
use std::ptr;

use rustc_hash::FxHashMap;

use crate::Problem;
use crate::decode::{Space, Usage};
use crate::race::{Clock, History};

/// The bytes whose histories are kept together. No aligned access crosses a multiple of it.
const PAGE: usize = 256;

/// The memory of one launch.
pub struct Memory<'a> {
    pub clock: Clock,
    buffers: &'a [Range<usize>],
    /// The buffer that the last access was in.
    recent: Range<usize>,
    pages: FxHashMap<usize, Box<[History; PAGE]>>,
    shared: Vec<u8>,
    shared_history: Vec<History>,
}

impl<'a> Memory<'a> {
    /// # Safety
    ///
    /// The accesses that are made within `buffers` must be valid for as long as the result lives.
    pub unsafe fn new(buffers: &'a [Range<usize>], shared_bytes: usize, threads: u32) -> Self {
        Memory {
            clock: Clock::new(threads),
            buffers,
            recent: 0..0,
            pages: FxHashMap::default(),
            shared: vec![0; shared_bytes],
            shared_history: vec![History::UNTOUCHED; shared_bytes],
        }
    }

    pub fn start_block(&mut self) {
        self.clock.start_block();
        self.shared_history.fill(History::UNTOUCHED);
    }

    /// Has `thread` read into `data`, or write from it.
    pub fn transfer(
        &mut self,
        space: Space,
        usage: Usage,
        address: u64,
        thread: u16,
        data: &mut [u8],
    ) -> Result<(), Problem> {
        let (start, length) = (address as usize, data.len());
        if !start.is_multiple_of(length) {
            return Err(Problem::Misaligned(address));
        }
        let (end, outside) = (start.saturating_add(length), Problem::OutOfBounds(address));
        let (pointer, histories) = match space {
            Space::Shared => {
                let pointer = self.shared.get_mut(start..end).ok_or(outside)?.as_mut_ptr();
                (pointer, &mut self.shared_history[start..end])
            }
            Space::Global => {
                let holds = |buffer: &&Range<usize>| buffer.start <= start && end <= buffer.end;
                let mut candidates = std::iter::once(&self.recent).chain(self.buffers);
                self.recent = candidates.find(holds).ok_or(outside)?.clone();
                let page = self.pages.entry(start / PAGE);
                let page = page.or_insert_with(|| Box::new([History::UNTOUCHED; PAGE]));
                (ptr::with_exposed_provenance_mut(start), &mut page[start % PAGE..][..length])
            }
        };
        let writes = usage == Usage::Write;
        if space == Space::Shared && !writes && !histories.iter().all(History::is_written) {
            return Err(Problem::UndefinedMemory(address));
        }
        for (position, (history, byte)) in histories.iter_mut().zip(&*data).enumerate() {
            // SAFETY: the byte is in bounds, and this launch has written it.
            let changes =
                writes && history.is_written() && unsafe { *pointer.add(position) } != *byte;
            let Some(next) = self.clock.access(*history, thread, usage, changes) else {
                return Err(Problem::Race(address));
            };
            *history = next;
        }
        let (from, to) =
            if writes { (data.as_mut_ptr(), pointer) } else { (pointer, data.as_mut_ptr()) };
        // SAFETY: `pointer` has `length` bytes of shared memory, or of a buffer that the caller of
        // `new` vouched for; `data` is the simulator's own.
        unsafe { ptr::copy_nonoverlapping(from, to, length) };
        Ok(())
    }
}
