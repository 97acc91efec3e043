//! The queues through which a running program trades buffers with other threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use fusee_graph::Type;

use crate::{Buffer, Contents, Error, ErrorKind, Queue, Result, lock};

/// How long a wait lasts before the waiter is asked whether it still wants an entry.
const PATIENCE: Duration = Duration::from_millis(50);

/// A buffer without its device, which owns the feed and so must not be owned by it.
type Entry = Result<(Arc<Type>, Arc<Contents>)>;

/// A device's infeed or outfeed. It has no bound, so only taking from it blocks.
#[derive(Default)]
pub(crate) struct Channel {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    is_closed: bool,
    /// How often it has been closed. A waiter sees by this a closing that has been undone since.
    closings: u64,
}

/// One of a device's two feeds.
#[derive(Clone, Copy)]
pub struct Feed<'a> {
    queue: &'a Arc<Queue>,
    channel: &'a Channel,
    name: &'static str,
}

impl Queue {
    /// The buffers on their way to the device's programs.
    pub fn infeed<'a>(self: &'a Arc<Self>) -> Feed<'a> {
        Feed { queue: self, channel: &self.feeds[0], name: "infeed" }
    }

    /// The buffers on their way from the device's programs.
    pub fn outfeed<'a>(self: &'a Arc<Self>) -> Feed<'a> {
        Feed { queue: self, channel: &self.feeds[1], name: "outfeed" }
    }
}

impl Feed<'_> {
    /// Appends a share in `buffer`, whose contents need not be ready.
    pub fn push(self, buffer: &Buffer) -> Result<()> {
        if !Arc::ptr_eq(buffer.queue(), self.queue) {
            let message = format!("the buffer for the {} is on another device", self.name);
            return Err(Error::invalid(message));
        }
        self.append(Ok((Arc::clone(&buffer.ty), buffer.contents()?)))
    }

    /// Appends a failure, so that whoever waits for a failed program's next buffer learns of it.
    pub(crate) fn fail(self, error: &Error) {
        // Nobody waits on a feed that is closed.
        self.append(Err(error.clone())).ok();
    }

    fn append(self, entry: Entry) -> Result<()> {
        let mut state = lock(&self.channel.state);
        if state.is_closed {
            return Err(self.closed());
        }
        state.entries.push_back(entry);
        drop(state);
        self.channel.changed.notify_one();
        Ok(())
    }

    /// Takes the oldest buffer, and blocks until there is one. `None` means that the feed is closed
    /// and empty. While it waits it calls `poll` now and then, and gives up at its error.
    pub fn pop(self, poll: &dyn Fn() -> Result<()>) -> Result<Option<Buffer>> {
        let Channel { state, changed } = self.channel;
        let mut guard = lock(state);
        let closings = guard.closings;
        loop {
            if let Some(entry) = guard.entries.pop_front() {
                return entry.map(|(ty, contents)| Some(Buffer::new(self.queue, ty, contents)));
            }
            if guard.is_closed || guard.closings != closings {
                return Ok(None);
            }
            poll()?;
            guard = changed.wait_timeout(guard, PATIENCE).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Refuses further buffers, and wakes whoever waits. Those already there can still be taken.
    pub fn close(self) {
        let mut state = lock(&self.channel.state);
        state.is_closed = true;
        state.closings += 1;
        self.channel.changed.notify_all();
    }

    /// Drops what the feed holds, and opens it if it is closed.
    pub fn reset(self) {
        let mut state = lock(&self.channel.state);
        state.is_closed = false;
        let entries = std::mem::take(&mut state.entries);
        // Freeing memory may wait for the device.
        drop(state);
        drop(entries);
    }

    pub(crate) fn closed(self) -> Error {
        Error::new(ErrorKind::Cancelled, format!("the {} is closed", self.name))
    }
}
