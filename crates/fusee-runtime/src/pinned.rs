//! Host memory that a GPU reads and writes directly, as a device that only holds buffers.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_plan::{Plan, Target};

use crate::{Address, Code, Device, DeviceInfo, Dump, Pool, Queue, Result};

/// The host, with other memory.
struct Pinned {
    host: Arc<Queue>,
    pool: Pool,
}

impl Queue {
    /// The holder of this device's pinned memory, if it has any. `host` makes the copies.
    pub fn pinned(&self, host: &Arc<Queue>) -> Option<Arc<Queue>> {
        let pool = self.device().pinned_pool()?.clone();
        Some(Queue::new(Pinned { host: Arc::clone(host), pool }))
    }
}

impl Device for Pinned {
    fn info(&self) -> &DeviceInfo {
        self.host.device().info()
    }

    fn target(&self) -> &Target {
        self.host.device().target()
    }

    fn load(&self, plan: &Plan, dump: Option<Dump>) -> Result<Box<dyn Code>> {
        self.host.device().load(plan, dump)
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, and pinned memory is the host's too.
        unsafe { self.host.device().upload(to, from) }
    }

    unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.host.device().download(to, from) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.host.device().copy(to, from, bytes) }
    }
}
