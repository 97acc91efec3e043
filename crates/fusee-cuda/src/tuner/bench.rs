//! Where candidates run: memory between guard zones, and a clock.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use fusee_runtime::{Address, Allocation, Pool, Recording, Result};

use crate::driver::{Gpu, Route};

/// The bytes on each side of a buffer that must stay as they are.
const GUARD: usize = 256 << 10;
/// What guard zones and blank buffers hold. It is a NaN in most types, so reading it shows too.
const FILLER: u8 = 0xff;

/// What the tuner needs of a device.
pub(super) trait Bench {
    /// Choices are kept for devices of this name.
    fn name(&self) -> &str;

    /// What tells this device from others of its name.
    fn serial(&self) -> &[u8];

    fn pool(&self) -> &Pool;

    /// # Safety
    /// The range is the caller's.
    unsafe fn write(&self, to: Address, from: &[u8]) -> Result<()>;

    /// Fills `to`.
    ///
    /// # Safety
    /// The range is the caller's.
    unsafe fn read(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()>;

    /// How long the device takes over what `runs` calls of `queue` give it.
    fn time(&self, runs: u32, queue: &(dyn Fn() -> Result<()> + Sync)) -> Result<Duration>;
}

impl Bench for Gpu {
    fn name(&self) -> &str {
        &self.info.name
    }

    fn serial(&self) -> &[u8] {
        &self.uuid
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    unsafe fn write(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(to, from) }
    }

    unsafe fn read(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.download(to, from, Route::InOrder) }
    }

    fn time(&self, runs: u32, queue: &(dyn Fn() -> Result<()> + Sync)) -> Result<Duration> {
        let all = || (0..runs).try_for_each(|_| queue());
        // Launches from the host would take longer than short kernels do.
        let record = || self.record(|draft| draft.add(&[], all).map(drop)).ok();
        let graph = (runs > 1).then(record).flatten();
        self.context.drain();
        let start = Instant::now();
        // SAFETY: the graph does what `queue` would.
        graph.as_ref().map_or_else(all, |graph| unsafe { graph.replay() })?;
        self.context.drain();
        Ok(start.elapsed())
    }
}

/// A buffer between two guard zones.
pub(super) struct Guarded<'a> {
    bench: &'a dyn Bench,
    block: Allocation,
    bytes: usize,
}

impl<'a> Guarded<'a> {
    pub(super) fn blank(bench: &'a dyn Bench, bytes: usize) -> Result<Self> {
        let (size, filler) = (bytes + 2 * GUARD, vec![FILLER; GUARD + bytes.min(64 * GUARD)]);
        let block = bench.pool().allocate(size)?;
        for start in (0..size).step_by(filler.len()) {
            let piece = &filler[..filler.len().min(size - start)];
            // SAFETY: this is within the block.
            unsafe { bench.write(block.address() + start, piece) }?;
        }
        Ok(Self { bench, block, bytes })
    }

    pub(super) fn of(bench: &'a dyn Bench, contents: &[u8]) -> Result<Self> {
        let buffer = Self::blank(bench, contents.len())?;
        // SAFETY: the buffer has this size.
        unsafe { bench.write(buffer.address(), contents) }?;
        Ok(buffer)
    }

    pub(super) fn address(&self) -> Address {
        self.block.address() + GUARD
    }

    pub(super) fn read(&self) -> Result<Vec<u8>> {
        self.part(GUARD, self.bytes)
    }

    pub(super) fn has_intact_guards(&self) -> Result<bool> {
        let zones = [self.part(0, GUARD)?, self.part(GUARD + self.bytes, GUARD)?];
        Ok(zones.iter().all(|zone| zone[..] == [FILLER; GUARD]))
    }

    fn part(&self, start: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        // SAFETY: callers stay within the block, and the bench writes every byte.
        unsafe {
            self.bench
                .read(&mut bytes.spare_capacity_mut()[..length], self.block.address() + start)?;
            bytes.set_len(length);
        }
        Ok(bytes)
    }
}
