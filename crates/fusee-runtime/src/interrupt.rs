//! Interrupts: requests, as by Ctrl-C, that all long work which has been started should stop.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// A call that is stopped loses its donated arguments, so one that ends this soon is left to end.
const GRACE: Duration = Duration::from_secs(1);

static RAISED: AtomicU64 = AtomicU64::new(0);

/// Interrupts the work that has been asked for so far. A signal handler may call it.
pub fn raise() {
    RAISED.fetch_add(1, Ordering::Relaxed);
}

/// The moment at which some work was asked for. Earlier interrupts do not concern it.
#[derive(Clone, Copy)]
pub struct Watch(u64);

impl Watch {
    /// The present moment.
    pub fn now() -> Self {
        Self(RAISED.load(Ordering::Relaxed))
    }

    /// Fails if there has been an interrupt since.
    pub fn check(self) -> Result<()> {
        if RAISED.load(Ordering::Relaxed) == self.0 { Ok(()) } else { Err(interrupted()) }
    }

    /// Whether a call that has run since `start` should stop.
    pub(crate) fn stops(self, start: Instant) -> bool {
        self.check().is_err() && start.elapsed() > GRACE
    }
}

/// The failure of work that an interrupt has stopped.
pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}
