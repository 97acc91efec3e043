//! Buffers, and what the caller may ask about them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fusee::internal::{self, Contents, Error, Event, Result};

use crate::abi::{Handle, Out, Span, entries};
use crate::device::Device;
use crate::element::Element;
use crate::layout::Order;
use crate::memory::Memory;

/// How long to poll a GPU for a result that is being waited for. The caller would go to sleep, and
/// waking it takes longer than a small program runs.
const GPU_PATIENCE: Duration = Duration::from_micros(500);

pub struct Buffer {
    pub inner: internal::Buffer,
    pub memory: &'static Memory,
    pub order: &'static Order,
    /// One for each NumPy array or DLPack tensor that looks at the memory.
    holds: Mutex<Vec<Arc<Contents>>>,
}

impl Buffer {
    pub fn handle(
        inner: internal::Buffer,
        memory: &'static Memory,
        order: &'static Order,
    ) -> Handle<Self> {
        Handle::new(Self { inner, memory, order, holds: Mutex::default() })
    }

    pub fn is_held(&self) -> bool {
        !self.holds().is_empty()
    }

    /// The contents, for a caller that is about to wait for them.
    pub fn awaited(&self) -> Result<Arc<Contents>> {
        let contents = self.inner.contents()?;
        // On a CPU, polling would take a core from the work itself.
        if !self.memory.is_on_host() {
            contents.ready().spin(GPU_PATIENCE);
        }
        Ok(contents)
    }

    fn holds(&self) -> MutexGuard<'_, Vec<Arc<Contents>>> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

entries!(
    fn destroy(buffer: Handle<Buffer>) {
        // SAFETY: the caller destroys each buffer once.
        unsafe { buffer.destroy() };
    }

    fn element(buffer: Handle<Buffer>, element: Out<u32>) {
        element.write(Element::of(buffer.inner.ty().dtype).pjrt);
    }

    /// C reads the extents as `int64_t`.
    fn dimensions(buffer: Handle<Buffer>, dimensions: Out<Span<usize>>) {
        dimensions.write(Span::of(&buffer.inner.ty().shape));
    }

    fn dynamic_dimensions(_buffer: Handle<Buffer>, dimensions: Out<Span<usize>>) {
        dimensions.write(Span::of(&[]));
    }

    fn size(buffer: Handle<Buffer>, bytes: Out<usize>) {
        bytes.write(buffer.inner.ty().bytes());
    }

    fn device(buffer: Handle<Buffer>, device: Out<&'static Device>) {
        device.write(buffer.memory.device);
    }

    fn memory(buffer: Handle<Buffer>, memory: Out<&'static Memory>) {
        memory.write(buffer.memory);
    }

    fn is_on_host(buffer: Handle<Buffer>, is_on_host: Out<bool>) {
        is_on_host.write(buffer.memory.is_on_host());
    }

    fn delete(buffer: Handle<Buffer>) {
        buffer.inner.delete();
    }

    fn is_deleted(buffer: Handle<Buffer>, is_deleted: Out<bool>) {
        is_deleted.write(buffer.inner.is_deleted());
    }

    /// The caller dies on an error from here, so a deleted buffer's error goes into the event.
    fn ready(buffer: Handle<Buffer>, event: Out<Handle<Event>>) {
        let ready =
            buffer.awaited().map_or_else(Event::failed, |contents| contents.ready().clone());
        event.write(Handle::new(ready));
    }

    fn address(buffer: Handle<Buffer>, address: Out<usize>) {
        address.write(buffer.inner.contents()?.address()?);
    }

    fn hold(buffer: Handle<Buffer>) {
        let contents = buffer.inner.contents()?;
        buffer.holds().push(contents);
    }

    fn release(buffer: Handle<Buffer>) {
        let contents = buffer.holds().pop();
        contents.ok_or_else(|| Error::invalid("the buffer has no external reference"))?;
    }
);
