//! Executables, and what the caller may ask about them. Loaded or not, they are the same object.

use std::sync::{Arc, OnceLock};

use fusee::internal::{Compiled, Dims, Type};
use fusee::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::abi::{Handle, Header, NamedValue, Out, OwnedBytes, Span, Text, entries};
use crate::device::Device;
use crate::element::Element;
use crate::layout::Order;
use crate::memory::Memory;
use crate::protobuf;
use crate::saved::Source;

/// The caller's share in an executable.
pub type Shared = Handle<Arc<Executable>>;

pub struct Executable {
    pub compiled: Compiled,
    pub device: &'static Device,
    pub result_memories: Vec<&'static Memory>,
    pub parameter_orders: Vec<&'static Order>,
    pub result_orders: Vec<&'static Order>,
    program: Box<[u8]>,
    options: Box<[u8]>,
    fingerprint: OnceLock<String>,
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
}

impl Executable {
    pub fn new(compiled: Compiled, device: &'static Device, source: Source) -> Result<Self> {
        let memory = |kind: &Option<String>| match kind {
            Some(kind) => device.memory_of_kind(kind),
            None => Ok(device.default_memory()),
        };
        let result_memories =
            compiled.result_memory_kinds.iter().map(memory).collect::<Result<Vec<_>>>()?;
        let kinds = || result_memories.iter().map(|memory| memory.kind().as_bytes());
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
        };
        let (program, options) = (source.program.into(), source.options.into());
        let fingerprint = OnceLock::new();
        Ok(Self {
            compiled,
            device,
            result_memories,
            parameter_orders,
            result_orders,
            program,
            options,
            fingerprint,
            lists,
        })
    }

    pub fn source(&self) -> Source<'_> {
        Source { program: &self.program, options: &self.options }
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
        let Source { program, options } = executable.source();
        let hash = || format!("{:032x}", xxh3_128(program) ^ xxh3_128(options));
        text.write(Text::text(executable.fingerprint.get_or_init(hash)));
    }

    fn options(executable: Shared, bytes: Out<OwnedBytes>) {
        bytes.write(executable.options.to_vec().into());
    }

    /// JAX takes only MLIR or HLO here, so it gets the program as it arrived.
    fn program(executable: Shared, request: &'static mut ProgramRequest) {
        let program = &executable.program;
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

    fn device_count(_executable: Shared, count: Out<usize>) {
        count.write(1);
    }

    fn devices(executable: Shared, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(std::slice::from_ref(&executable.device)));
    }

    /// The replica and the partition of each device.
    fn logical_ids(_executable: Shared, ids: Out<Span<[i32; 2]>>) {
        ids.write(Span::of(&[[0, 0]]));
    }

    fn assignment(executable: Shared, bytes: Out<OwnedBytes>) {
        bytes.write(protobuf::assignment(executable.device.id as u32).into());
    }

    /// A null list says that nothing is sharded.
    fn shardings(_executable: Shared, shardings: Out<Counted<u8>>) {
        shardings.write(Counted(0, std::ptr::null()));
    }

    fn result_count(executable: Shared, count: Out<usize>) {
        count.write(executable.result_memories.len());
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
