//! Memories: the places in which a device's buffers may be kept.

use std::sync::Arc;

use fusee::internal::{Queue, queue};

use crate::abi::{Out, Span, Text, entries};
use crate::device::Device;

/// JAX's names for the kinds of memory, the default first.
pub const KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

#[repr(C)]
pub struct Memory {
    /// The caller reads this word as an optional table of methods.
    methods: usize,
    pub device: &'static Device,
    /// A position in [`KINDS`].
    kind: usize,
    /// The device that really holds the bytes. A GPU's host memories are the CPU's.
    pub queue: &'static Arc<Queue>,
    name: String,
}

impl Memory {
    pub fn new(device: &'static Device, kind: usize, holder: &'static Device) -> &'static Self {
        let name = format!("{}:{}", KINDS[kind], device.id);
        Box::leak(Box::new(Self { methods: 0, device, kind, queue: queue(&holder.inner), name }))
    }

    pub fn kind(&self) -> &'static str {
        KINDS[self.kind]
    }

    pub fn is_on_host(&self) -> bool {
        self.queue.device().info().is_host
    }
}

entries!(
    fn id(memory: &'static Memory, id: Out<i32>) {
        id.write(memory.device.id * KINDS.len() as i32 + memory.kind as i32);
    }

    fn kind(memory: &'static Memory, kind: Out<Text>) {
        kind.write(Text::text(memory.kind()));
    }

    fn kind_id(memory: &'static Memory, id: Out<i32>) {
        id.write(memory.kind as i32);
    }

    fn name(memory: &'static Memory, name: Out<Text>) {
        name.write(Text::text(&memory.name));
    }

    fn devices(memory: &'static Memory, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(std::slice::from_ref(&memory.device)));
    }
);
