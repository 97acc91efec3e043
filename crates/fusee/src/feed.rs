//! The queues through which a running program trades buffers with other threads.

use std::fmt;
use std::sync::Arc;

use fusee_runtime::Queue;

use crate::{Buffer, Result};

/// A device's queue of buffers for its programs' `infeed` operations. Clones are the same queue.
///
/// Each tensor is one entry, so a tuple takes several. A program waits while the queue is empty, and
/// fails if the entry has another shape than it takes.
///
/// ```
/// use fusee::{Builder, DType, Shape};
///
/// # let client = fusee::Client::cpu(&fusee::Options::default())?;
/// # let device = &client.devices()[0];
/// let mut b = Builder::new("double");
/// let x = b.infeed(&Shape::new(DType::I32, &[2]))?;
/// let doubled = b.add(x, x)?;
/// b.outfeed(doubled)?;
/// device.compile(&b.finish(&[])?)?.run(&[])?;
///
/// device.infeed().push(device.upload(&[2], &[3, 4])?)?;
/// let reply = device.outfeed().pop()?.expect("the outfeed is open");
/// assert_eq!(reply.to_vec::<i32>()?, [6, 8]);
/// # Ok::<(), fusee::Error>(())
/// ```
#[derive(Clone)]
pub struct Infeed(pub(crate) Arc<Queue>);

impl Infeed {
    /// Appends a buffer of this device. It never blocks, and fails if the queue is closed.
    pub fn push(&self, buffer: Buffer) -> Result<()> {
        Ok(self.0.infeed().push(&buffer.inner)?)
    }

    /// Refuses further buffers. A program that finds the queue empty, or is waiting on it, fails
    /// with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn close(&self) {
        self.0.infeed().close();
    }

    /// Drops the buffers in the queue, and opens it if it is closed.
    pub fn reset(&self) {
        self.0.infeed().reset();
    }
}

/// A device's queue of buffers from its programs' `outfeed` operations. Clones are the same queue.
///
/// Each tensor is one entry. A program never waits for them to be taken.
#[derive(Clone)]
pub struct Outfeed(pub(crate) Arc<Queue>);

impl Outfeed {
    /// Takes the oldest buffer, and blocks until there is one. `None` means that the queue is closed
    /// and empty.
    ///
    /// If a program with an `outfeed` fails, its error follows the last buffer that it gave.
    pub fn pop(&self) -> Result<Option<Buffer>> {
        Ok(self.0.outfeed().pop(&|| Ok(()))?.map(Buffer::new))
    }

    /// Wakes the threads that wait in [`Outfeed::pop`]. The buffers in the queue can still be taken.
    /// A program that gives another fails with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn close(&self) {
        self.0.outfeed().close();
    }

    /// Drops the buffers in the queue, and opens it if it is closed.
    pub fn reset(&self) {
        self.0.outfeed().reset();
    }
}

impl fmt::Debug for Infeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Infeed").finish_non_exhaustive()
    }
}

impl fmt::Debug for Outfeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outfeed").finish_non_exhaustive()
    }
}
