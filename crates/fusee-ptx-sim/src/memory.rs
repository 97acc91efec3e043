//! Global and shared memory, with every access checked.

use std::ops::Range;
use std::ptr;

use rustc_hash::FxHashMap;

use crate::Problem;
use crate::decode::{Space, Usage};
use crate::race::{Clock, History};

/// The bytes whose histories are kept together. No aligned access crosses a multiple of it.
const PAGE: usize = 256;

/// The bytes of a counter.
const WORD: usize = size_of::<u32>();

/// The memory of one launch.
pub struct Memory<'a> {
    pub clock: Clock,
    buffers: &'a [Range<usize>],
    /// The buffer that the last access was in.
    recent: Range<usize>,
    pages: FxHashMap<usize, Box<[History; PAGE]>>,
    /// What each address held before the first relaxed write to it.
    outdated: FxHashMap<u64, Vec<u8>>,
    shared: Vec<u8>,
    shared_history: Vec<History>,
    /// The increments of each word of shared memory, up to the last that has had any. They are kept
    /// as reads are, since they too race with everything but each other.
    increments: Vec<History>,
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
            outdated: FxHashMap::default(),
            shared: vec![0; shared_bytes],
            shared_history: vec![History::UNTOUCHED; shared_bytes],
            increments: Vec::new(),
        }
    }

    pub fn start_block(&mut self) {
        self.clock.start_block();
        self.shared_history.fill(History::UNTOUCHED);
        self.increments.clear();
    }

    /// Has `thread` add one to a word of shared memory.
    pub fn increment(&mut self, address: u64, thread: u16) -> Result<(), Problem> {
        let start = address as u32 as usize;
        if !start.is_multiple_of(WORD) {
            return Err(Problem::Misaligned(address));
        }
        let bytes = self.shared.get_mut(start..).and_then(<[u8]>::first_chunk_mut);
        let bytes = bytes.ok_or(Problem::OutOfBounds(address))?;
        for &history in &self.shared_history[start..start + WORD] {
            if !history.is_written() {
                return Err(Problem::UndefinedMemory(address));
            }
            self.clock.access(history, thread, Usage::Write, true).ok_or(Problem::Race(address))?;
        }
        *bytes = u32::from_le_bytes(*bytes).wrapping_add(1).to_le_bytes();
        let word = start / WORD;
        self.increments.resize(self.increments.len().max(word + 1), History::UNTOUCHED);
        let next = self.clock.access(self.increments[word], thread, Usage::Read, false);
        self.increments[word] = next.ok_or(Problem::Race(address))?;
        Ok(())
    }

    /// Turns `data`, read from `address`, into what a read that missed its relaxed writes finds.
    pub fn outdate(&self, address: u64, data: &mut [u8]) {
        let before = self.outdated.get(&address).into_iter().flatten();
        data.iter_mut().zip(before).for_each(|(byte, before)| *byte = *before);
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
                let words = start / WORD..end.div_ceil(WORD);
                for &history in words.map_while(|word| self.increments.get(word)) {
                    let ordered = self.clock.access(history, thread, Usage::Write, true);
                    ordered.ok_or(Problem::Race(address))?;
                }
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
        let writes = usage.writes();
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
        if usage == Usage::Post {
            // SAFETY: the bytes are in bounds.
            let before = unsafe { std::slice::from_raw_parts(pointer, length) };
            self.outdated.entry(address).or_insert_with(|| before.to_vec());
        }
        let (from, to) =
            if writes { (data.as_mut_ptr(), pointer) } else { (pointer, data.as_mut_ptr()) };
        // SAFETY: `pointer` has `length` bytes of shared memory, or of a buffer that the caller of
        // `new` vouched for; `data` is the simulator's own.
        unsafe { ptr::copy_nonoverlapping(from, to, length) };
        Ok(())
    }
}
