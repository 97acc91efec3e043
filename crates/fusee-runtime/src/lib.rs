//! Internal to Fusee: buffers, events and the plan executor.

mod buffer;
mod census;
mod cluster;
mod device;
mod error;
mod event;
mod executable;
mod executor;
mod feed;
mod fork;
mod host;
pub mod interrupt;
mod job;
mod pinned;
mod pool;
mod queue;
mod rendezvous;
mod script;
mod strided;
mod team;
pub mod trace;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::{Buffer, Contents, checked_bytes};
pub use cluster::{Cluster, Remote, Store};
pub use device::{Code, Device, DeviceInfo, Dump, Fence, Recorder, Recording, Stopwatch};
pub use error::{Error, ErrorKind, Result, catch_panic};
pub use event::Event;
pub use executable::{Argument, Call, Executable, Execution, Footprint};
pub use executor::all_steps;
pub use feed::Feed;
pub use fork::Process;
pub use host::{HostFunction, Linker};
pub use pool::{Allocation, HostMemory, MemorySource, MemoryStats, Pool, out_of_host_memory};
pub use queue::Queue;
pub use script::{Move, Node, Work};
pub use strided::Strided;
pub use team::{Link, Member, Team, Traffic};

/// The address of a byte in a device's memory. On the CPU it is a pointer.
pub type Address = usize;

/// Locks `mutex`. No state here is left half changed by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
