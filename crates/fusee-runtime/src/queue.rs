//! A device together with the threads that make it asynchronous.

use std::sync::Arc;
use std::time::Duration;

use crate::feed::Channel;
use crate::worker::Worker;
use crate::{Device, Event, Result, catch_panic};

/// Programs follow each other closely on a GPU, and waking the watcher for each would show.
const WATCHER_PATIENCE: Duration = Duration::from_millis(1);
/// How many calls may wait before the next blocks. It bounds the inputs that run-ahead keeps alive.
const RUN_AHEAD: usize = 32;

/// A device as buffers and executables know it.
///
/// Work passes two points. It is *issued* when all of it has entered the device's stream: from then
/// on, later work may use its results. It is *done* when the device has finished it. On a CPU the
/// two are the same.
pub struct Queue {
    device: Box<dyn Device>,
    /// Issues the programs that would keep their caller waiting.
    pub(crate) issuer: Worker,
    /// Issues the programs that use the feeds, which others must not wait behind: they may be what
    /// makes the next buffer.
    pub(crate) feeder: Worker,
    /// The infeed and the outfeed.
    pub(crate) feeds: [Channel; 2],
    /// Waits for fences, in order.
    watcher: Worker,
}

impl Queue {
    /// Takes charge of `device`. Threads start only when they are first needed.
    pub fn new(device: impl Device) -> Arc<Self> {
        Arc::new(Self {
            device: Box::new(device),
            issuer: Worker::new("fusee-issue", Duration::ZERO, RUN_AHEAD),
            // The caller may be the thread that will serve the feeds, so it never waits for room.
            feeder: Worker::new("fusee-feed", Duration::ZERO, usize::MAX),
            feeds: Default::default(),
            watcher: Worker::new("fusee-watch", WATCHER_PATIENCE, RUN_AHEAD),
        })
    }

    /// The device.
    pub fn device(&self) -> &dyn Device {
        &*self.device
    }

    /// An event for everything issued so far being done.
    pub(crate) fn mark(&self) -> Result<Event> {
        let Some(fence) = self.device.fence()? else { return Ok(Event::DONE) };
        let event = Event::pending();
        let done = event.clone();
        self.watcher.push(move || done.complete(catch_panic(|| fence.wait())))?;
        Ok(event)
    }

    /// Blocks until the calls that are queued have been issued.
    pub fn wait_until_issued(&self) -> Result<()> {
        let event = Event::pending();
        let reached = event.clone();
        self.issuer.push(move || reached.complete(Ok(())))?;
        event.wait()
    }

    /// Blocks until everything issued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        self.device.fence()?.map_or(Ok(()), |fence| fence.wait())
    }
}
