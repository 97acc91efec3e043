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
    /// The device that really holds the bytes. A GPU's unpinned host memory is the CPU's.
    pub queue: &'static Arc<Queue>,
    name: String,
}

impl Memory {
    pub fn new(device: &'static Device, kind: usize, holder: &'static Device) -> &'static Self {
        let name = format!("{}:{}", KINDS[kind], device.id);
        let held = queue(&holder.inner);
        let pinned = (KINDS[kind] == "pinned_host").then(|| queue(&device.inner).pinned(held));
        let queue = pinned.flatten().map_or(held, |pinned| Box::leak(Box::new(pinned)));
        Box::leak(Box::new(Self { methods: 0, device, kind, queue, name }))
    }

    pub fn kind(&self) -> &'static str {
        KINDS[self.kind]
    }

    /// Whether any of the process's memory can stand in for this one.
    pub fn is_pageable(&self) -> bool {
        let is_of_gpu = !self.device.default_memory().is_on_host();
        self.is_on_host() && !(is_of_gpu && self.kind() == "pinned_host")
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
