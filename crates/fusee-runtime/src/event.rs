//! Events: the outcome of work that may not have finished yet.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Process, Result, lock};

type Listener = Box<dyn FnOnce(Result<()>) + Send>;

/// The outcome of some work, now or later. Clones share it.
#[derive(Clone)]
pub struct Event(
    /// `None` for work that has succeeded, so that the commonest event costs no allocation.
    Option<Arc<Shared>>,
);

struct Shared {
    outcome: OnceLock<Result<()>>,
    listeners: Mutex<Vec<Listener>>,
    /// The one whose threads do the work.
    process: Process,
}

impl Shared {
    fn event(outcome: OnceLock<Result<()>>) -> Event {
        Event(Some(Arc::new(Self {
            outcome,
            listeners: Mutex::default(),
            process: Process::current(),
        })))
    }
}

impl Event {
    /// The event of work that has already succeeded.
    pub const DONE: Self = Self(None);

    /// An event that waits for [`Event::complete`].
    pub fn pending() -> Self {
        Shared::event(OnceLock::new())
    }

    /// The event of work that has already failed.
    pub fn failed(error: Error) -> Self {
        Shared::event(OnceLock::from(Err(error)))
    }

    /// Sets the outcome and calls the listeners. Only the first outcome counts.
    pub fn complete(&self, outcome: Result<()>) {
        let Some(shared) = &self.0 else { return };
        if shared.outcome.set(outcome.clone()).is_ok() {
            let listeners = std::mem::take(&mut *lock(&shared.listeners));
            for listener in listeners {
                listener(outcome.clone());
            }
        }
    }

    /// The shared state. In a forked child, work that was unfinished at the fork fails here.
    fn shared(&self) -> Option<&Shared> {
        let shared = self.0.as_deref()?;
        if shared.outcome.get().is_none() && shared.process != Process::current() {
            let message = "this result was not ready when the process was forked";
            self.complete(Err(Error::new(ErrorKind::Unavailable, message)));
        }
        Some(shared)
    }

    /// The outcome, if there is one yet.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.shared().map_or(Some(Ok(())), |shared| shared.outcome.get().cloned())
    }

    /// Whether the work has finished, well or badly.
    pub fn is_ready(&self) -> bool {
        self.shared().is_none_or(|shared| shared.outcome.get().is_some())
    }

    /// Blocks until the work has finished.
    pub fn wait(&self) -> Result<()> {
        self.shared().map_or(Ok(()), |shared| shared.outcome.wait().clone())
    }

    /// Polls for at most `limit`. Waking a sleeping thread takes longer than many programs run.
    pub fn spin(&self, limit: Duration) {
        spin_until(limit, || self.is_ready());
    }

    /// Calls `listener` with the outcome: now if there is one, else on the thread that sets it.
    pub fn on_ready(&self, listener: impl FnOnce(Result<()>) + Send + 'static) {
        let Some(shared) = self.shared() else { return listener(Ok(())) };
        let mut listeners = lock(&shared.listeners);
        match shared.outcome.get() {
            None => listeners.push(Box::new(listener)),
            Some(outcome) => {
                drop(listeners);
                listener(outcome.clone());
            }
        }
    }
}

pub(crate) fn spin_until(limit: Duration, condition: impl Fn() -> bool) {
    if condition() {
        return;
    }
    let start = Instant::now();
    while start.elapsed() < limit && !condition() {
        std::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn early_and_late_listeners_hear_the_first_outcome() {
        let event = Event::pending();
        let (sender, heard) = mpsc::channel();
        let listen = || {
            let sender = sender.clone();
            event.on_ready(move |outcome| sender.send(outcome.is_err()).unwrap());
        };
        listen();
        assert!(!event.is_ready());
        std::thread::scope(|scope| {
            scope.spawn(|| event.complete(Err(Error::invalid("first"))));
            assert_eq!(event.wait().unwrap_err().message(), "first");
        });
        event.complete(Ok(()));
        listen();
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), [true, true]);
    }
}
