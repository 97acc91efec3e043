//! Internal to Fusee: buffers, events and the plan executor.

mod device;
mod error;
mod event;
mod pool;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device::{Device, DeviceInfo, Fence};
pub use error::{Error, ErrorKind, Result, catch_panic};
pub use event::Event;
pub use pool::{Allocation, HostMemory, MemorySource, MemoryStats, Pool};

/// The address of a byte in a device's memory. On the CPU it is a pointer.
pub type Address = usize;

/// Locks `mutex`. No state here is left half changed by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
