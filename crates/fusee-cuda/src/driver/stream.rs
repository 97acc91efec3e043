//! Queues copies and events on a stream.

use std::sync::Arc;

use fusee_runtime::{Address, Fence, Result};

use super::api::{self, Api};
use super::{Context, Gpu};
use crate::loader::{Handle, Owned};

/// Where work is queued: the GPU's stream, that of transfers, or a graph that is being recorded.
///
/// One is obtained on the thread that uses it, with the GPU's context current.
#[derive(Clone, Copy)]
pub(crate) struct Stream<'a> {
    pub(super) api: &'a Api,
    pub(crate) raw: Handle,
}

impl Gpu {
    /// The stream that runs work, even while this thread is recording.
    pub(crate) fn stream(&self) -> Result<Stream<'_>> {
        self.context.enter()?;
        Ok(Stream { api: &self.context.api, raw: self.context.stream.raw })
    }
}

impl Stream<'_> {
    /// Whether some of the work queued so far has not finished.
    pub(crate) fn is_busy(self) -> bool {
        // SAFETY: the stream is alive.
        unsafe { (self.api.query_stream)(self.raw) == api::ERROR_NOT_READY }
    }

    /// Makes the work queued from now on wait for `event`.
    pub(super) fn follow(self, event: &Event) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { self.api.await_event(self.raw, event.event.raw, 0) }
    }

    /// Copies within the GPU. Nothing happens if the two ranges are the same.
    ///
    /// # Safety
    /// Both ranges are the GPU's memory, and they are the same or apart.
    pub(crate) unsafe fn copy(self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if to == from || bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.api.copy(to, from, bytes, self.raw) }
    }
}

/// A point in a stream.
pub(crate) struct Event {
    event: Owned,
    context: Arc<Context>,
}

impl Event {
    /// An event that counts as reached until it is first recorded.
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        Self::with_flags(context, api::EVENT_DISABLE_TIMING)
    }

    fn with_flags(context: &Arc<Context>, flags: u32) -> Result<Self> {
        let api = &context.api;
        context.enter()?;
        // SAFETY: the entry points belong together.
        let event =
            unsafe { Owned::new(api.destroy_event, |event| api.create_event(event, flags)) }?;
        Ok(Self { event, context: context.clone() })
    }

    /// Moves the event to the present end of `stream`.
    pub(crate) fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event and the stream are alive, and of one context.
        unsafe { self.context.api.record_event(self.event.raw, stream.raw) }
    }
}

/// Two points in the GPU's stream, which the card notes the times of.
pub(crate) struct Interval([Event; 2], Arc<Gpu>);

impl Interval {
    /// Starts at the present end of the stream.
    pub(crate) fn start(gpu: &Arc<Gpu>) -> Result<Self> {
        let events = [Event::with_flags(&gpu.context, 0)?, Event::with_flags(&gpu.context, 0)?];
        events[0].record(gpu.stream()?)?;
        Ok(Self(events, Arc::clone(gpu)))
    }
}

impl fusee_runtime::Stopwatch for Interval {
    fn stop(&self) -> Result<()> {
        self.0[1].record(self.1.stream()?)
    }

    fn elapsed(&self) -> Result<std::time::Duration> {
        let ([start, end], mut milliseconds) = (&self.0, 0.0);
        end.wait()?;
        // SAFETY: both events are alive, and keep times.
        unsafe { end.context.api.event_time(&mut milliseconds, start.event.raw, end.event.raw) }?;
        Ok(std::time::Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Fence for Event {
    fn wait(&self) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { self.context.api.synchronize_event(self.event.raw) }
    }

    fn is_reached(&self) -> bool {
        // SAFETY: the event is alive.
        unsafe { (self.context.api.query_event)(self.event.raw) != api::ERROR_NOT_READY }
    }
}
