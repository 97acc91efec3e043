//! Pinned host memory for buffers, and the record of where it lies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fusee_runtime::{Address, MemorySource, Result};

use super::{ALIGNMENT, Context, PAGE, api};
use crate::loader::Handle;
use crate::lock;

/// The size of each segment, by its address. Every GPU of the process may use any of them.
static SEGMENTS: Mutex<BTreeMap<Address, usize>> = Mutex::new(BTreeMap::new());

/// Whether the host's memory from `start` on is that of a [`PinnedMemory`].
pub(super) fn is_pinned(start: Address, bytes: usize) -> bool {
    let segments = lock(&SEGMENTS);
    segments.range(..=start).next_back().is_some_and(|(first, size)| start + bytes <= first + size)
}

pub(super) struct PinnedMemory(pub Arc<Context>);

impl MemorySource for PinnedMemory {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn granularity(&self) -> usize {
        PAGE
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let (api, mut start) = (&self.0.api, Handle(std::ptr::null_mut()));
        self.0.enter()?;
        // SAFETY: the output is valid.
        match unsafe { (api.allocate_host)(&mut start, bytes, api::MEMHOSTALLOC_PORTABLE) } {
            api::ERROR_OUT_OF_MEMORY => return Ok(None),
            status => api.check("cuMemHostAlloc", status)?,
        }
        lock(&SEGMENTS).insert(start.0 as Address, bytes);
        Ok(Some(start.0 as Address))
    }

    unsafe fn release(&self, address: Address, _bytes: usize) {
        lock(&SEGMENTS).remove(&address);
        // SAFETY: the segment is ours, and every transfer has finished with it before it returned.
        // A failure means that it went with the context.
        let _ = self.0.enter().and_then(|()| unsafe { self.0.api.free_host(Handle(address as _)) });
    }
}
