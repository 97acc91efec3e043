//! Moving data into buffers, out of them and between them.

use std::mem::MaybeUninit;

use fusee::internal::{self, Contents, Error, Event, Queue, Result, Type, catch_panic};

use crate::abi::error::{Status, status};
use crate::abi::{Handle, Out, Span, entries};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::element::tensor_type;
use crate::layout::{Layout, Order};
use crate::memory::Memory;

/// `kImmutableZeroCopy`: the caller leaves its array alone for as long as we keep it.
const MAY_BE_SHARED: u32 = 2;
/// XLA shares only arrays aligned to this, which NumPy's seldom are. Programs that were tested
/// there change an array after passing it to JAX, so sharing more would change their answers.
const SHARED_ALIGNMENT: usize = 64;

/// Calls a function when dropped.
struct Release<F: FnMut()>(F);

impl<F: FnMut()> Drop for Release<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn destination(
    device: Option<&Device>,
    memory: Option<&'static Memory>,
) -> Result<&'static Memory> {
    let memory = memory.or_else(|| device.map(Device::default_memory));
    memory.ok_or_else(|| Error::invalid("a buffer needs a device or a memory"))
}

/// Copies `contents`, a `ty` on `queue` in the order `from`, over `bytes` in the order `to`.
fn read_in_order(
    (contents, queue, ty): (&Contents, &Queue, &Type),
    [from, to]: [&Order; 2],
    bytes: &mut [MaybeUninit<u8>],
) -> Result<()> {
    // SAFETY: `bytes` and `stored` have the size of `ty`, and `stored` is filled before it is read.
    unsafe {
        if from.agrees(to, ty) {
            return contents.download(queue, bytes);
        }
        let mut stored = Box::new_uninit_slice(bytes.len());
        contents.download(queue, &mut stored)?;
        to.view(stored.as_ptr().cast(), ty, &from.strides(ty)).copy_to(bytes);
    }
    Ok(())
}

entries!(
    fn upload(
        _client: usize,
        start: *const u8,
        element: u32,
        shape: Span<i64>,
        strides: Span<i64>,
        promise: u32,
        device: Option<&'static Device>,
        memory: Option<&'static Memory>,
        layout: Handle<Layout>,
        released: Out<Handle<Event>>,
        buffer: Out<Handle<Buffer>>,
    ) {
        let (memory, ty) = (destination(*device, *memory)?, tensor_type(*element, shape)?);
        let order = Order::read(layout, &ty)?;
        if !strides.is_empty() && strides.len() != ty.rank() {
            return Err(Error::invalid(format!("{} strides do not suit {ty}", strides.len())));
        }
        let row_major = strides.is_empty().then(|| Order::new(None, ty.rank()).strides(&ty));
        // SAFETY: the caller describes its own array.
        let data = unsafe { order.view(*start, &ty, row_major.as_deref().unwrap_or(strides)) };
        let address = *start as usize;
        let shares = *promise == MAY_BE_SHARED
            && memory.is_pageable()
            && address.is_multiple_of(SHARED_ALIGNMENT)
            && internal::Buffer::can_wrap(ty.dtype, address)
            && data.as_dense().is_some_and(|bytes| !bytes.is_empty());
        let (inner, event) = if shares {
            let event = Event::pending();
            let done = event.clone();
            let owner = Release(move || done.complete(Ok(())));
            // SAFETY: the array is dense, and the caller keeps it until the event.
            (unsafe { internal::Buffer::wrap(memory.queue, ty, address, owner) }, event)
        } else {
            (internal::Buffer::from_host(memory.queue, ty, &data)?, Event::DONE)
        };
        released.write(Handle::new(event));
        buffer.write(Buffer::handle(inner, memory, order));
    }

    /// A DLPack import. What cannot be shared as it is gets copied.
    fn view(
        _client: usize,
        address: usize,
        shape: Span<i64>,
        element: u32,
        layout: Handle<Layout>,
        device: Option<&'static Device>,
        release: Option<extern "C" fn(usize, usize)>,
        release_argument: usize,
        _stream: usize,
        buffer: Out<Handle<Buffer>>,
        memory: Option<&'static Memory>,
    ) {
        let (memory, ty) = (destination(*device, *memory)?, tensor_type(*element, shape)?);
        let (address, release, argument) = (*address, *release, *release_argument);
        let order = Order::read(layout, &ty)?;
        let owner =
            || Release(move || release.into_iter().for_each(|call| call(address, argument)));
        let inner = if internal::Buffer::can_wrap(ty.dtype, address) {
            // SAFETY: the tensor is dense, and the caller keeps it until `release`.
            unsafe { internal::Buffer::wrap(memory.queue, ty, address, owner()) }
        } else {
            // SAFETY: as above.
            let copy = unsafe { internal::Buffer::copy_of(memory.queue, ty, address)? };
            drop(owner());
            copy
        };
        buffer.write(Buffer::handle(inner, memory, order));
    }

    fn allocate(
        _client: usize,
        shape: Span<i64>,
        element: u32,
        layout: Handle<Layout>,
        device: Option<&'static Device>,
        memory: Option<&'static Memory>,
        buffer: Out<Handle<Buffer>>,
    ) {
        let (memory, ty) = (destination(*device, *memory)?, tensor_type(*element, shape)?);
        let order = Order::read(layout, &ty)?;
        buffer.write(Buffer::handle(internal::Buffer::zeros(memory.queue, ty)?, memory, order));
    }

    fn download(
        buffer: Handle<Buffer>,
        layout: Handle<Layout>,
        to: usize,
        capacity: usize,
        event: Out<Handle<Event>>,
    ) {
        let (ty, queue, to) = (buffer.inner.ty().clone(), buffer.memory.queue, *to);
        if to == 0 {
            *capacity = ty.bytes();
            return Ok(());
        }
        if *capacity < ty.bytes() {
            return Err(Error::invalid(format!("{ty} does not fit in {capacity} bytes")));
        }
        let (orders, contents) = ([buffer.order, Order::read(layout, &ty)?], buffer.awaited()?);
        let done = Event::pending();
        event.write(Handle::new(done.clone()));
        contents.ready().clone().on_ready(move |outcome| {
            // SAFETY: the caller keeps this memory for us until the event.
            let to = unsafe { std::slice::from_raw_parts_mut(to as *mut _, ty.bytes()) };
            let read = || read_in_order((&contents, queue, &ty), orders, to);
            let outcome = outcome.and_then(|()| catch_panic(read));
            // Whoever was waiting may donate the buffer at once.
            drop(contents);
            done.complete(outcome);
        });
    }

    fn copy_to_device(buffer: Handle<Buffer>, device: &'static Device, copy: Out<Handle<Buffer>>) {
        let memory = device.default_memory();
        copy.write(Buffer::handle(buffer.inner.copy_to(memory.queue)?, memory, buffer.order));
    }

    fn copy_to_memory(buffer: Handle<Buffer>, memory: &'static Memory, copy: Out<Handle<Buffer>>) {
        copy.write(Buffer::handle(buffer.inner.copy_to(memory.queue)?, memory, buffer.order));
    }
);

// The arguments of these two have no header, only a size.

/// The stream that another library makes wait for a tensor that it exports to us.
pub unsafe extern "C" fn stream_for_imports(args: *mut std::ffi::c_void) -> Status {
    #[repr(C)]
    struct Args(usize, &'static Device, Out<usize>);
    // SAFETY: the table puts this entry in the slot whose arguments these are.
    let Args(_, device, stream) = unsafe { &mut *args.cast() };
    status(catch_panic(|| {
        let memory = device.default_memory();
        if memory.is_on_host() {
            return Err(Error::unsupported("a CPU has no stream"));
        }
        stream.write(memory.queue.device().native_stream()?);
        Ok(())
    }))
}

/// Makes a buffer safe to use on another library's stream, by waiting until it is complete.
pub unsafe extern "C" fn wait_for_export(args: *mut std::ffi::c_void) -> Status {
    #[repr(C)]
    struct Args(usize, usize, Handle<Buffer>);
    // SAFETY: the table puts this entry in the slot whose arguments these are.
    let Args(_, _, buffer) = unsafe { &*args.cast() };
    status(catch_panic(|| buffer.awaited()?.ready().wait()))
}
