//! Moves bytes between the host and the GPU through pinned memory.
//!
//! The driver can only copy asynchronously to and from pinned pages. A transfer is cut into chunks,
//! so that the host's copy of one overlaps the GPU's copy of another.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use fusee_runtime::{Address, Fence, Result};

use super::{Event, Gpu, api};
use crate::loader::Owned;
use crate::lock;
use crate::parallel::in_parallel;

const CHUNK_BYTES: usize = 2 << 20;

/// One core copies at a fraction of the bus's speed, so a large transfer is shared among this many.
const THREADS: usize = 4;

/// A thread is worth starting for a share of this size.
const LEAST_SHARE: usize = 8 * CHUNK_BYTES;

/// How many chunks of uploads may wait for the GPU before the host waits too.
const UPLOAD_CHUNKS: usize = 8;

/// Pinned memory, and the point in the stream after which the GPU is done with it.
struct Chunk {
    memory: Owned,
    done: Event,
}

impl Chunk {
    fn new(gpu: &Gpu) -> Result<Self> {
        let api = &gpu.context.api;
        // SAFETY: the entry points belong together.
        let memory = unsafe {
            Owned::new(api.free_host, |memory| {
                api.allocate_host(memory, CHUNK_BYTES, api::MEMHOSTALLOC_PORTABLE)
            })
        }?;
        Ok(Self { memory, done: Event::new(&gpu.context)? })
    }

    fn start(&self) -> *mut u8 {
        self.memory.raw.0.cast()
    }
}

/// A GPU's pinned memory, which is allocated when first needed.
#[derive(Default)]
pub(super) struct Staging {
    uploads: [Mutex<Ring>; THREADS],
    idle_downloads: Mutex<Vec<Chunk>>,
}

/// Uploads fill the last chunk, so that many small ones go out without waiting for the GPU.
#[derive(Default)]
struct Ring {
    chunks: VecDeque<Chunk>,
    /// The bytes left in the last chunk.
    room: usize,
}

impl Ring {
    /// Reserves up to `wanted` bytes, and returns where they start and how many they are.
    fn reserve(&mut self, gpu: &Gpu, wanted: usize) -> Result<(*mut u8, usize)> {
        if self.room == 0 {
            if let Some(full) = self.chunks.back() {
                full.done.record()?;
            }
            if self.chunks.len() < UPLOAD_CHUNKS {
                self.chunks.push_back(Chunk::new(gpu)?);
            } else {
                self.chunks[0].done.wait()?;
                self.chunks.rotate_left(1);
            }
            self.room = CHUNK_BYTES;
        }
        let start =
            self.chunks[self.chunks.len() - 1].start().wrapping_add(CHUNK_BYTES - self.room);
        let bytes = wanted.min(self.room);
        self.room -= bytes.next_multiple_of(super::ALIGNMENT);
        Ok((start, bytes))
    }
}

/// The size of each thread's share of a transfer.
fn share_of(bytes: usize) -> usize {
    bytes.div_ceil(THREADS).next_multiple_of(CHUNK_BYTES).max(LEAST_SHARE)
}

impl Gpu {
    /// Queues a copy from the host. `from` may change as soon as this returns.
    ///
    /// # Safety
    /// `to` starts `from.len()` bytes of the GPU's memory.
    pub(crate) unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        let share = share_of(from.len());
        let send = |index: usize| {
            let (ring, from) = (&self.staging.uploads[index], &from[index * share..]);
            // SAFETY: the caller's promise.
            unsafe { self.upload_share(ring, to + index * share, &from[..share.min(from.len())]) }
        };
        in_parallel(from.len().div_ceil(share), send).map(drop)
    }

    unsafe fn upload_share(
        &self,
        ring: &Mutex<Ring>,
        mut to: Address,
        mut from: &[u8],
    ) -> Result<()> {
        let stream = self.stream()?;
        while !from.is_empty() {
            let mut ring = lock(ring);
            let (pinned, bytes) = ring.reserve(self, from.len())?;
            // SAFETY: the reserved bytes are not used again until the GPU has read them.
            unsafe {
                pinned.copy_from_nonoverlapping(from.as_ptr(), bytes);
                stream.api.upload(to, pinned, bytes, stream.raw)?;
            }
            (to, from) = (to + bytes, &from[bytes..]);
        }
        Ok(())
    }

    /// Copies to the host, once the work queued so far has finished.
    ///
    /// # Safety
    /// `from` starts `to.len()` bytes of the GPU's memory.
    pub(crate) unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        let share = share_of(to.len());
        let shares: Vec<_> = to.chunks_mut(share).map(Mutex::new).collect();
        // SAFETY: the caller's promise.
        let fetch =
            |i: usize| unsafe { self.download_share(&mut lock(&shares[i]), from + i * share) };
        in_parallel(shares.len(), fetch).map(drop)
    }

    unsafe fn download_share(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        let stream = self.stream()?;
        let finish = |(chunk, piece): (Chunk, &mut [MaybeUninit<u8>])| -> Result<()> {
            chunk.done.wait()?;
            // SAFETY: the GPU has written this many bytes of the chunk.
            unsafe { chunk.start().copy_to_nonoverlapping(piece.as_mut_ptr().cast(), piece.len()) };
            lock(&self.staging.idle_downloads).push(chunk);
            Ok(())
        };
        let mut in_flight = None;
        for (index, piece) in to.chunks_mut(CHUNK_BYTES).enumerate() {
            let idle = lock(&self.staging.idle_downloads).pop();
            let chunk = idle.map_or_else(|| Chunk::new(self), Ok)?;
            let from = from + index * CHUNK_BYTES;
            // SAFETY: the caller's promise, and the chunk is ours alone.
            unsafe { stream.api.download(chunk.start(), from, piece.len(), stream.raw) }?;
            chunk.done.record()?;
            in_flight.replace((chunk, piece)).map_or(Ok(()), finish)?;
        }
        in_flight.map_or(Ok(()), finish)
    }
}
