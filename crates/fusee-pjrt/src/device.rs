//! Devices. Each is its own description.

use std::sync::OnceLock;

use fusee::internal::{Error, Result, queue};

use crate::abi::{NamedValue, Out, Span, Text, entries};
use crate::memory::{KINDS, Memory};

pub struct Device {
    pub inner: fusee::Device,
    pub id: i32,
    process: usize,
    short_name: String,
    long_name: String,
    attributes: Vec<NamedValue>,
    /// One of each kind, the default first. They point back to the device, so they come after it.
    memories: OnceLock<[&'static Memory; KINDS.len()]>,
}

impl Device {
    /// A device as the process `here` sees it. Its host memories are those of `host`, or else its own.
    pub fn new(
        id: i32,
        here: usize,
        inner: fusee::Device,
        host: Option<&'static Device>,
    ) -> &'static Self {
        let info = queue(&inner).device().info();
        let process = queue(&inner).device().remote().map_or(here, |remote| remote.process);
        let (short, long) =
            if info.is_host { ("cpu", "CpuDevice") } else { ("cuda", "CudaDevice") };
        let capability = info.compute_capability.map(|(major, minor)| {
            NamedValue::text("compute_capability", format!("{major}.{minor}").leak())
        });
        let device: &'static Self = Box::leak(Box::new(Self {
            id,
            process,
            short_name: format!("{short}:{id}"),
            long_name: format!("{long}(id={id})"),
            attributes: capability.into_iter().collect(),
            memories: OnceLock::new(),
            inner,
        }));
        let memory = |kind| Memory::new(device, kind, host.filter(|_| kind > 0).unwrap_or(device));
        device.memories.get_or_init(|| std::array::from_fn(memory));
        device
    }

    /// Whether it is a device of this process.
    pub fn is_own(&self) -> bool {
        queue(&self.inner).device().remote().is_none()
    }

    /// Its number, as the driver of its process counts.
    pub fn ordinal(&self) -> i32 {
        queue(&self.inner).device().info().ordinal as i32
    }

    pub fn memories(&self) -> &[&'static Memory] {
        self.memories.wait()
    }

    pub fn default_memory(&self) -> &'static Memory {
        self.memories()[0]
    }

    pub fn memory_of_kind(&self, kind: &str) -> Result<&'static Memory> {
        let found = self.memories().iter().find(|memory| memory.kind() == kind).copied();
        found.ok_or_else(|| Error::invalid(format!("there is no kind of memory called `{kind}`")))
    }
}

/// A statistic that may be missing.
#[repr(C)]
struct Statistic {
    value: i64,
    is_set: bool,
}

entries!(
    fn description(device: &'static Device, description: Out<&'static Device>) {
        description.write(*device);
    }

    fn id(device: &'static Device, id: Out<i32>) {
        id.write(device.id);
    }

    fn process_index(device: &'static Device, index: Out<i32>) {
        index.write(device.process as i32);
    }

    fn ordinal(device: &'static Device, ordinal: Out<i32>) {
        ordinal.write(device.ordinal());
    }

    fn is_addressable(device: &'static Device, is_addressable: Out<bool>) {
        is_addressable.write(device.is_own());
    }

    fn kind(device: &'static Device, kind: Out<Text>) {
        kind.write(Text::text(device.inner.name()));
    }

    fn short_name(device: &'static Device, name: Out<Text>) {
        name.write(Text::text(&device.short_name));
    }

    fn long_name(device: &'static Device, name: Out<Text>) {
        name.write(Text::text(&device.long_name));
    }

    fn description_attributes(
        device: &'static Device,
        count: Out<usize>,
        attributes: Out<*const NamedValue>,
    ) {
        count.write(device.attributes.len());
        attributes.write(device.attributes.as_ptr());
    }

    fn attributes(
        device: &'static Device,
        attributes: Out<Span<NamedValue>>,
        owner: Out<usize>,
        free: Out<extern "C" fn(usize)>,
    ) {
        extern "C" fn keep(_: usize) {}
        attributes.write(Span::of(&device.attributes));
        owner.write(0);
        free.write(keep);
    }

    fn memories(device: &'static Device, memories: Out<Span<&'static Memory>>) {
        memories.write(Span::of(if device.is_own() { device.memories() } else { &[] }));
    }

    fn default_memory(device: &'static Device, memory: Out<&'static Memory>) {
        if !device.is_own() {
            return Err(Error::unsupported("a device of another process has no memory here"));
        }
        memory.write(device.default_memory());
    }

    fn memory_stats(device: &'static Device, in_use: Out<i64>, others: Out<[Statistic; 10]>) {
        let stats = queue(&device.inner).device().pool().stats();
        let limit = stats.limit.or(queue(&device.inner).device().info().memory);
        in_use.write(stats.in_use as i64);
        let values = [
            Some(stats.peak_in_use),
            Some(stats.allocations),
            Some(stats.largest_allocation),
            limit,
            // Three figures of a TPU's reservations, and the largest free block.
            None,
            None,
            None,
            None,
            Some(stats.reserved),
            Some(stats.peak_reserved),
        ];
        others.write(
            values.map(|value| Statistic {
                value: value.unwrap_or(0) as i64,
                is_set: value.is_some(),
            }),
        );
    }
);
