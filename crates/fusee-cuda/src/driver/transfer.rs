//! Moves bytes between the host and the GPU through pinned memory.
//!
//! The driver can only copy asynchronously to and from pinned pages. A transfer is cut into chunks,
//! so that the host's copy of one overlaps the GPU's copy of another. Transfers have a stream of
//! their own, on which they also overlap the programs that are running. Memory that is pinned
//! already needs no chunks.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use fusee_runtime::{Address, Fence, Result};

use super::pinned::is_pinned;
use super::{Event, Gpu, Stream, api};
use crate::loader::{Owned, output};
use crate::lock;
use crate::parallel::in_parallel;

const CHUNK_BYTES: usize = 2 << 20;

/// One core copies at a fraction of the bus's speed, so a large transfer is shared among this many.
const THREADS: usize = 4;

/// A thread is worth starting for a share of this size.
const LEAST_SHARE: usize = 8 * CHUNK_BYTES;

/// How many chunks of uploads may wait for the GPU before the host waits too.
const UPLOAD_CHUNKS: usize = 8;

/// The sizes of the uploads that overtake running programs. Smaller ones would gain nothing, and
/// larger ones would need too much memory to land in.
const OVERTAKING: RangeInclusive<usize> = 1 << 18..=1 << 30;

/// The stream that a transfer takes.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// The GPU's own, behind the work queued so far.
    InOrder,
    /// That of transfers.
    Beside,
}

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
pub(super) struct Staging {
    stream: Owned,
    /// For each route.
    uploads: [[Mutex<Ring>; THREADS]; 2],
    idle_downloads: Mutex<Vec<Chunk>>,
}

impl Staging {
    pub(super) fn new(stream: Owned) -> Self {
        Self { stream, uploads: Default::default(), idle_downloads: Mutex::default() }
    }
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
    fn reserve(&mut self, gpu: &Gpu, stream: Stream, wanted: usize) -> Result<(*mut u8, usize)> {
        if self.room == 0 {
            if let Some(full) = self.chunks.back() {
                full.done.record(stream)?;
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
    fn stream_for(&self, route: Route) -> Result<Stream<'_>> {
        let stream = self.stream()?;
        Ok(match route {
            Route::InOrder => stream,
            Route::Beside => Stream { raw: self.staging.stream.raw, ..stream },
        })
    }

    /// Queues a copy from the host. `from` may change as soon as this returns.
    ///
    /// # Safety
    /// `to` starts `from.len()` bytes of the GPU's memory.
    pub(crate) unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        let (stream, beside) = (self.stream()?, self.stream_for(Route::Beside)?);
        // Running programs may still use the memory at `to`, so the data lands elsewhere, and only
        // the far quicker copy within the GPU waits its turn.
        // SAFETY: the output is valid.
        let allocate =
            || output(|at| unsafe { stream.api.allocate_queued(at, from.len(), beside.raw) });
        let overtakes = OVERTAKING.contains(&from.len()) && stream.is_busy();
        // SAFETY: the caller's promise. The landing has the upload's size, and is freed after use.
        unsafe {
            let Some(landing) = overtakes.then(allocate).and_then(Result::ok) else {
                return self.send(to, from, Route::InOrder);
            };
            let sent = self.send(landing, from, Route::Beside);
            let followed = Event::new(&self.context)
                .and_then(|landed| landed.record(beside).and_then(|()| stream.follow(&landed)));
            let last_user = if followed.is_ok() { stream } else { beside };
            let copied = sent.and(followed).and_then(|()| stream.copy(to, landing, from.len()));
            stream.api.free_queued(landing, last_user.raw).and(copied)
        }
    }

    unsafe fn send(&self, to: Address, from: &[u8], route: Route) -> Result<()> {
        let stream = self.stream_for(route)?;
        // A direct copy is waited for, so it must not stand behind a program.
        if from.len() >= *OVERTAKING.start()
            && is_pinned(from.as_ptr() as Address, from.len())
            && (matches!(route, Route::Beside) || !stream.is_busy())
        {
            // SAFETY: the caller's promise, and `from` is not let go of until the GPU has read it.
            unsafe { stream.api.upload(to, from.as_ptr(), from.len(), stream.raw) }?;
            return self.finish(stream);
        }
        let share = share_of(from.len());
        let send = |index: usize| {
            let from = &from[index * share..];
            // SAFETY: the caller's promise.
            unsafe {
                self.send_share(route, index, to + index * share, &from[..share.min(from.len())])
            }
        };
        in_parallel(from.len().div_ceil(share), send).map(drop)
    }

    fn finish(&self, stream: Stream) -> Result<()> {
        let done = Event::new(&self.context)?;
        done.record(stream)?;
        done.wait()
    }

    unsafe fn send_share(
        &self,
        route: Route,
        thread: usize,
        mut to: Address,
        mut from: &[u8],
    ) -> Result<()> {
        let stream = self.stream_for(route)?;
        while !from.is_empty() {
            let mut ring = lock(&self.staging.uploads[route as usize][thread]);
            let (pinned, bytes) = ring.reserve(self, stream, from.len())?;
            // SAFETY: the reserved bytes are not used again until the GPU has read them.
            unsafe {
                pinned.copy_from_nonoverlapping(from.as_ptr(), bytes);
                stream.api.upload(to, pinned, bytes, stream.raw)?;
            }
            (to, from) = (to + bytes, &from[bytes..]);
        }
        Ok(())
    }

    /// Copies to the host, once the work queued on `route` has finished.
    ///
    /// # Safety
    /// `from` starts `to.len()` bytes of the GPU's memory.
    pub(crate) unsafe fn download(
        &self,
        to: &mut [MaybeUninit<u8>],
        from: Address,
        route: Route,
    ) -> Result<()> {
        if is_pinned(to.as_ptr() as Address, to.len()) {
            let stream = self.stream_for(route)?;
            // SAFETY: the caller's promise, and `to` is not let go of until the GPU has written it.
            unsafe { stream.api.download(to.as_mut_ptr().cast(), from, to.len(), stream.raw) }?;
            return self.finish(stream);
        }
        let share = share_of(to.len());
        let shares: Vec<_> = to.chunks_mut(share).map(Mutex::new).collect();
        // SAFETY: the caller's promise.
        let fetch = |i: usize| unsafe {
            self.download_share(&mut lock(&shares[i]), from + i * share, route)
        };
        in_parallel(shares.len(), fetch).map(drop)
    }

    unsafe fn download_share(
        &self,
        to: &mut [MaybeUninit<u8>],
        from: Address,
        route: Route,
    ) -> Result<()> {
        let stream = self.stream_for(route)?;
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
            chunk.done.record(stream)?;
            in_flight.replace((chunk, piece)).map_or(Ok(()), finish)?;
        }
        in_flight.map_or(Ok(()), finish)
    }
}
