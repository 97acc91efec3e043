//! A device's memory: taken from the system in segments, lent out in blocks, and given back.
//!
//! A freed block is reused at once, with no wait for the device. That is sound because all of a
//! device's work goes through one stream, in order: whoever gets the block next queues its work
//! behind the last use.

mod blocks;
mod host;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};
use std::time::Duration;

use self::blocks::Blocks;
pub use self::host::HostMemory;
use crate::fork::ForkSafe;
use crate::{Address, Error, ErrorKind, Process, Result};

/// A segment that stays empty for a whole period goes back to the system.
const SWEEP_PERIOD: Duration = Duration::from_secs(3);

/// Where a [`Pool`] gets its segments. Any thread may call it.
pub trait MemorySource: Send + Sync + 'static {
    /// The alignment of every block: a power of two, which segments have too.
    fn alignment(&self) -> usize;

    /// The segment sizes that waste nothing are the multiples of this.
    fn granularity(&self) -> usize;

    /// Whether a segment may hold several blocks, or one after another.
    fn may_be_shared(&self) -> bool {
        true
    }

    /// Takes `bytes` from the system. `None` means that it has too little left.
    fn acquire(&self, bytes: usize) -> Result<Option<Address>>;

    /// Gives a segment back, once the work already queued on the device no longer needs it.
    ///
    /// # Safety
    /// `address` and `bytes` are those of one earlier `acquire`, and no later work uses them.
    unsafe fn release(&self, address: Address, bytes: usize);
}

/// What a pool holds now, and has held at most, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Lent to buffers and running programs.
    pub in_use: usize,
    /// The most that was ever in use.
    pub peak_in_use: usize,
    /// Taken from the system, whether in use or not.
    pub reserved: usize,
    /// The most that was ever reserved.
    pub peak_reserved: usize,
    /// The largest single allocation so far.
    pub largest_allocation: usize,
    /// The number of allocations so far.
    pub allocations: usize,
    /// The cap on what may be reserved.
    pub limit: Option<usize>,
}

/// A best-fit allocator that grows on demand. Clones share the memory.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    source: Box<dyn MemorySource>,
    alignment: usize,
    state: ForkSafe<State>,
}

#[derive(Default)]
struct State {
    blocks: Blocks,
    stats: MemoryStats,
    /// The process in which a thread is watching the empty segments, if any.
    sweeper: Option<Process>,
}

/// A block lent by a [`Pool`], which gets it back on drop. Its contents start undefined.
pub struct Allocation {
    pool: Pool,
    extent: Extent,
    address: Address,
}

#[derive(Clone, Copy)]
enum Extent {
    Empty,
    Block(blocks::BlockId),
    /// A whole segment of this many bytes, which the pool keeps no record of.
    Segment(usize),
}

impl Allocation {
    /// The first byte. It is aligned and not null, even for an empty block.
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let block = match self.extent {
            Extent::Empty => return,
            Extent::Block(block) => block,
            Extent::Segment(bytes) => {
                // SAFETY: the segment came from `acquire`, and its only user is being dropped.
                return unsafe { self.pool.0.source.release(self.address, bytes) };
            }
        };
        self.pool.0.state.with(|state| {
            state.stats.in_use -= state.blocks.give_back(block);
            let process = Some(Process::current());
            if state.sweeper != process && state.blocks.has_empty_large_segment() {
                let pool = Arc::downgrade(&self.pool.0);
                let thread = std::thread::Builder::new().name("fusee-sweep".into());
                state.sweeper = thread.spawn(move || sweep(&pool)).ok().and(process);
            }
        });
    }
}

impl Pool {
    /// An empty pool with no cap.
    pub fn new(source: impl MemorySource) -> Self {
        let alignment = source.alignment();
        Self(Arc::new(Shared {
            source: Box::new(source),
            alignment,
            state: ForkSafe::new(State::default()),
        }))
    }

    /// Caps the bytes that the pool may take from the system.
    pub fn set_limit(&self, bytes: usize) {
        self.0.state.with(|state| state.stats.limit = Some(bytes));
    }

    /// What the pool holds.
    pub fn stats(&self) -> MemoryStats {
        self.0.state.with(|state| state.stats)
    }

    /// Gives every empty segment back now, for a library that allocates by itself.
    pub fn trim(&self) {
        self.0.state.with(|state| self.0.release_empty(state, usize::MAX));
    }

    /// Borrows `bytes`, or fails with [`ErrorKind::OutOfMemory`].
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        if bytes == 0 {
            return Ok(Allocation {
                pool: self.clone(),
                extent: Extent::Empty,
                address: self.0.alignment,
            });
        }
        if !self.0.source.may_be_shared() {
            let address = self.0.source.acquire(bytes)?.ok_or_else(|| out_of_host_memory(bytes))?;
            return Ok(Allocation { pool: self.clone(), extent: Extent::Segment(bytes), address });
        }
        let (block, address) = self.0.state.with(|state| self.0.lend(state, bytes))?;
        Ok(Allocation { pool: self.clone(), extent: Extent::Block(block), address })
    }
}

impl Shared {
    fn lend(&self, state: &mut State, bytes: usize) -> Result<(blocks::BlockId, Address)> {
        if bytes > isize::MAX as usize {
            return Err(out_of_memory(bytes, &state.stats));
        }
        let size = bytes.next_multiple_of(self.alignment);
        let (block, address) = loop {
            match state.blocks.take(size) {
                Some(found) => break found,
                None if self.grow(state, size)? => {}
                None => {
                    let found = state.blocks.take_any(size);
                    break found.ok_or_else(|| out_of_memory(bytes, &state.stats))?;
                }
            }
        };
        let stats = &mut state.stats;
        stats.in_use += size;
        stats.peak_in_use = stats.peak_in_use.max(stats.in_use);
        stats.largest_allocation = stats.largest_allocation.max(size);
        stats.allocations += 1;
        Ok((block, address))
    }

    /// Adds a segment that can hold `size` bytes, and says whether that was possible.
    fn grow(&self, state: &mut State, size: usize) -> Result<bool> {
        let bytes = blocks::segment_size(size).next_multiple_of(self.source.granularity());
        // Empty segments that were too small make way for the new one. Segments only get larger
        // by this, so a program that repeats itself soon stops asking the system for anything.
        let mut freed = 0;
        while freed < size
            && let Some(segment) = state.blocks.remove_empty_smaller_than(size)
        {
            freed += self.release(state, segment);
        }
        let mut address = self.acquire(state, bytes)?;
        if address.is_none() {
            self.release_empty(state, usize::MAX);
            address = self.acquire(state, bytes)?;
        }
        let Some(address) = address else { return Ok(false) };
        state.blocks.add_segment(address, bytes, size);
        state.stats.reserved += bytes;
        state.stats.peak_reserved = state.stats.peak_reserved.max(state.stats.reserved);
        Ok(true)
    }

    fn acquire(&self, state: &State, bytes: usize) -> Result<Option<Address>> {
        let MemoryStats { limit, reserved, .. } = state.stats;
        if limit.is_some_and(|limit| reserved + bytes > limit) {
            return Ok(None);
        }
        self.source.acquire(bytes)
    }

    /// Releases the segments that have been empty since before the sweep numbered `sweep`.
    fn release_empty(&self, state: &mut State, sweep: usize) {
        for segment in state.blocks.remove_empty_since(sweep) {
            self.release(state, segment);
        }
    }

    fn release(&self, state: &mut State, (address, bytes): (Address, usize)) -> usize {
        // SAFETY: the segment came from `acquire`, is empty, and has just left the books.
        unsafe { self.source.release(address, bytes) };
        state.stats.reserved -= bytes;
        bytes
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.state.with(|state| self.release_empty(state, usize::MAX));
    }
}

/// Gives idle segments back, until none is empty or the pool is gone.
fn sweep(pool: &Weak<Shared>) {
    loop {
        std::thread::sleep(SWEEP_PERIOD);
        let Some(pool) = pool.upgrade() else { return };
        let has_more = pool.state.with(|state| {
            let previous = state.blocks.start_sweep();
            pool.release_empty(state, previous);
            state.sweeper.take_if(|_| !state.blocks.has_empty_large_segment()).is_none()
        });
        if !has_more {
            return;
        }
    }
}

fn out_of_memory(bytes: usize, stats: &MemoryStats) -> Error {
    let cap = stats.limit.map(|limit| format!(", and the cap is {}", human(limit)));
    let (wanted, in_use, cap) = (human(bytes), human(stats.in_use), cap.unwrap_or_default());
    let message = format!("Out of memory allocating {wanted}: {in_use} are in use{cap}");
    Error::new(ErrorKind::OutOfMemory, message)
}

/// The failure to get `bytes` from the process's own allocator.
pub fn out_of_host_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("Out of host memory allocating {}", human(bytes)))
}

/// A size in the binary unit that suits it.
pub(crate) fn human(bytes: usize) -> String {
    const UNITS: [&str; 7] = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog2() as usize / 10 {
        0 => format!("{bytes} bytes"),
        unit => format!("{:.2} {}", bytes as f64 / (1u64 << (10 * unit)) as f64, UNITS[unit]),
    }
}
