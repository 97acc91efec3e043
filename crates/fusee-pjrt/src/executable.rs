//! Executables, and what the caller may ask about them. Loaded or not, they are the same object.

use std::sync::{Arc, OnceLock};

use fusee::internal::{self, Compiled, Dims, Error, Result, Sharding, Type};
use xxhash_rust::xxh3::xxh3_128;

use crate::abi::{Handle, Header, NamedValue, Out, OwnedBytes, Span, Text, entries};
use crate::compile::Source;
use crate::device::Device;
use crate::element::Element;
use crate::host::Hooks;
use crate::layout::Order;
use crate::memory::Memory;
use crate::placement::{Placement, op_sharding};

/// The caller's share in an executable.
pub type Shared = Handle<Arc<Executable>>;

pub struct Executable {
    pub compiled: Compiled,
    placement: Placement,
    /// Those of its devices that are in this process.
    pub devices: Vec<&'static Device>,
    /// The first of all its devices.
    pub first_device: &'static Device,
    /// For each device, the memory of each result.
    pub result_memories: Vec<Vec<&'static Memory>>,
    pub parameter_orders: Vec<&'static Order>,
    pub result_orders: Vec<&'static Order>,
    pub source: Source,
    pub hooks: Hooks,
    fingerprint: OnceLock<String>,
    sharded_text: OnceLock<Result<Option<String>>>,
    lists: Lists,
}

/// Answers in the form of C arrays, which must live as long as the executable.
struct Lists {
    result_elements: Vec<u32>,
    result_extents: Vec<usize>,
    result_ranks: Vec<usize>,
    result_kinds: Vec<&'static u8>,
    result_kind_lengths: Vec<usize>,
    cost: [NamedValue; 2],
    logical_ids: Vec<[i32; 2]>,
    /// Those of the parameters, and those of the results, if the program has several partitions.
    shardings: [Option<Shardings>; 2],
}

/// Serialised `OpSharding`s.
struct Shardings {
    _messages: Vec<Vec<u8>>,
    starts: Vec<usize>,
    lengths: Vec<usize>,
}

impl Shardings {
    fn new(shardings: &[Sharding], are_results: bool, devices: usize) -> Self {
        // The caller takes no results for one empty tuple, and wants a sharding for that.
        let whole = [Sharding::whole(0)];
        let shardings = if are_results && shardings.is_empty() { &whole } else { shardings };
        let messages: Vec<_> = shardings.iter().map(|one| op_sharding(one, devices).0).collect();
        let starts = messages.iter().map(|message| message.as_ptr() as usize).collect();
        Self { starts, lengths: messages.iter().map(Vec::len).collect(), _messages: messages }
    }

    /// A null list says that nothing is sharded.
    fn list(this: Option<&Self>) -> ShardingList {
        let none = ShardingList(Counted(0, std::ptr::null()), std::ptr::null());
        this.map_or(none, |this| ShardingList(Counted::of(&this.starts), this.lengths.as_ptr()))
    }
}

/// The addresses of some messages, and their lengths.
#[repr(C)]
struct ShardingList(Counted<usize>, *const usize);

impl Executable {
    pub fn new(
        compiled: Compiled,
        placement: Placement,
        mut devices: Vec<&'static Device>,
        source: Source,
        hooks: Hooks,
    ) -> Result<Self> {
        let memory = |device: &Device, kind: &Option<String>| match kind {
            Some(kind) => device.memory_of_kind(kind),
            None => Ok(device.default_memory()),
        };
        let memories = |device: &&Device| {
            compiled.result_memory_kinds.iter().map(|kind| memory(device, kind)).collect()
        };
        let (first_device, mut logical_ids) = (devices[0], placement.logical_ids());
        let mut are_own = devices.iter().map(|device| device.is_own());
        logical_ids.retain(|_| are_own.next() == Some(true));
        devices.retain(|device| device.is_own());
        let first_memories: Result<Vec<&Memory>> = memories(&first_device);
        let first_memories = first_memories?;
        let result_memories = devices.iter().map(memories).collect::<Result<Vec<Vec<_>>>>()?;
        let shardings = |side: usize| {
            let sides = compiled.shardings.as_ref().filter(|_| placement.partitions > 1)?;
            Some(Shardings::new(&sides[side], side == 1, placement.partitions))
        };
        let kinds = || first_memories.iter().map(|memory| memory.kind().as_bytes());
        let results = || compiled.executable.results();
        let order = |(ty, dims): (&Type, &Option<Dims>)| Order::new(dims.as_deref(), ty.rank());
        let parameters = compiled.executable.parameters();
        let parameter_orders = parameters.zip(&compiled.parameter_orders).map(order).collect();
        let result_orders = results().zip(&compiled.result_orders).map(order).collect();
        let lists = Lists {
            result_elements: results().map(|ty| Element::of(ty.dtype).pjrt).collect(),
            result_extents: results().flat_map(|ty| ty.shape.iter().copied()).collect(),
            result_ranks: results().map(Type::rank).collect(),
            result_kinds: kinds().map(|kind| &kind[0]).collect(),
            result_kind_lengths: kinds().map(<[u8]>::len).collect(),
            cost: [
                NamedValue::float("flops", compiled.cost.flops as f32),
                NamedValue::float("bytes accessed", compiled.cost.bytes as f32),
            ],
            logical_ids,
            shardings: [0, 1].map(shardings),
        };
        let fingerprint = OnceLock::new();
        Ok(Self {
            compiled,
            placement,
            devices,
            first_device,
            result_memories,
            parameter_orders,
            result_orders,
            source,
            hooks,
            fingerprint,
            sharded_text: OnceLock::new(),
            lists,
        })
    }
}

/// A length followed by a pointer.
#[repr(C)]
struct Counted<T>(usize, *const T);

impl<T> Counted<T> {
    fn of(items: &[T]) -> Self {
        Self(items.len(), items.as_ptr())
    }
}

/// `PJRT_Program`, to be filled in: first its size, then its bytes.
#[repr(C)]
struct ProgramRequest {
    _header: Header,
    code: *mut u8,
    size: usize,
    format: Out<Text>,
}

entries!(
    fn destroy(executable: Shared) {
        // SAFETY: the caller destroys each share once.
        unsafe { executable.destroy() };
    }

    fn share(executable: Shared, share: Out<Shared>) {
        share.write(Handle::new(Arc::clone(executable)));
    }

    fn name(executable: Shared, name: Out<Text>) {
        name.write(Text::text(&executable.compiled.name));
    }

    fn fingerprint(executable: Shared, text: Out<Text>) {
        let Source { program, options } = &executable.source;
        let hash = || format!("{:032x}", xxh3_128(program) ^ xxh3_128(options));
        text.write(Text::text(executable.fingerprint.get_or_init(hash)));
    }

    fn options(executable: Shared, bytes: Out<OwnedBytes>) {
        bytes.write(executable.source.options.to_vec().into());
    }

    /// JAX takes only MLIR or HLO here, so it gets the program as it arrived, unless it is sharded.
    fn program(executable: Shared, request: &'static mut ProgramRequest) {
        let source = &*executable.source.program;
        let sharded = executable.sharded_text.get_or_init(|| internal::sharded_text(source));
        let program = sharded.as_ref().map_err(Error::clone)?;
        let program = program.as_ref().map_or(source, String::as_bytes);
        request.format.write(Text::text("mlir"));
        if request.code.is_null() {
            request.size = program.len();
        } else if request.size < program.len() {
            return Err(Error::invalid("the program does not fit in the space given for it"));
        } else {
            // SAFETY: the caller's space is large enough, and is not ours.
            unsafe { request.code.copy_from_nonoverlapping(program.as_ptr(), program.len()) };
        }
    }

    fn replicas(executable: Shared, count: Out<usize>) {
        count.write(executable.placement.replicas);
    }

    fn partitions(executable: Shared, count: Out<usize>) {
        count.write(executable.placement.partitions);
    }

    fn devices(executable: Shared, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(&executable.devices));
    }

    fn logical_ids(executable: Shared, ids: Out<Span<[i32; 2]>>) {
        ids.write(Span::of(&executable.lists.logical_ids));
    }

    fn assignment(executable: Shared, bytes: Out<OwnedBytes>) {
        bytes.write(executable.placement.assignment().0.into());
    }

    fn parameter_shardings(executable: Shared, shardings: Out<ShardingList>) {
        shardings.write(Shardings::list(executable.lists.shardings[0].as_ref()));
    }

    fn result_shardings(executable: Shared, shardings: Out<ShardingList>) {
        shardings.write(Shardings::list(executable.lists.shardings[1].as_ref()));
    }

    fn result_count(executable: Shared, count: Out<usize>) {
        count.write(executable.result_orders.len());
    }

    fn result_elements(executable: Shared, elements: Out<Span<u32>>) {
        elements.write(Span::of(&executable.lists.result_elements));
    }

    fn result_dimensions(
        executable: Shared,
        count: Out<usize>,
        extents: Out<*const usize>,
        ranks: Out<*const usize>,
    ) {
        count.write(executable.lists.result_ranks.len());
        extents.write(executable.lists.result_extents.as_ptr());
        ranks.write(executable.lists.result_ranks.as_ptr());
    }

    fn result_memories(
        executable: Shared,
        kinds: Out<Counted<&'static u8>>,
        lengths: Out<*const usize>,
    ) {
        kinds.write(Counted::of(&executable.lists.result_kinds));
        lengths.write(executable.lists.result_kind_lengths.as_ptr());
    }

    fn result_layouts(executable: Shared, layouts: Out<Counted<&'static Order>>) {
        layouts.write(Counted::of(&executable.result_orders));
    }

    fn parameter_layouts(executable: Shared, layouts: Out<Counted<&'static Order>>) {
        layouts.write(Counted::of(&executable.parameter_orders));
    }

    fn cost(executable: Shared, properties: Out<Counted<NamedValue>>) {
        properties.write(Counted::of(&executable.lists.cost));
    }

    fn code_size(executable: Shared, bytes: Out<usize>) {
        bytes.write(executable.compiled.executable.footprint().code);
    }

    fn memory(
        executable: Shared,
        on_device: Out<[usize; 5]>,
        on_host: Out<[usize; 5]>,
        peak: Out<usize>,
    ) {
        let sizes = executable.compiled.executable.footprint();
        on_device.write([sizes.code, sizes.parameters, sizes.results, sizes.aliased, sizes.arena]);
        on_host.write([0; 5]);
        peak.write(sizes.parameters + sizes.results - sizes.aliased + sizes.arena);
    }
);
