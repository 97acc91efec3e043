//! The CUDA driver: a GPU's context, its stream of work, its memory, kernels and graphs.

mod api;
mod graph;
mod link;
mod module;
mod pinned;
mod scratch;
mod stream;
mod transfer;

use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use fusee_ptx::Arch;
use fusee_runtime::{Address, DeviceInfo, MemorySource, Pool, Process, Result};
use fusee_toolchain::Toolchain;

use self::api::Api;
use self::graph::GraphApi;
pub(crate) use self::graph::{Control, Draft, End, Graph};
use self::link::Build;
pub(crate) use self::module::{Function, Module};
pub(crate) use self::scratch::Scratch;
pub(crate) use self::stream::{Event, Interval, Stream};
pub(crate) use self::transfer::Route;
use self::transfer::Staging;
use crate::kernels::Loaded;
use crate::loader::{Handle, Owned, c_text, open_driver, output, unavailable};
use crate::record::Steering;

/// The alignment of every allocation, which is what the libraries want of a workspace.
pub(crate) const ALIGNMENT: usize = 256;

/// The driver maps memory in pages of this size.
const PAGE: usize = 2 << 20;

/// The driver, started.
pub(crate) struct Driver {
    api: Arc<Api>,
    graphs: Option<Arc<GraphApi>>,
    toolchain: Arc<Toolchain>,
    pub(crate) build: Arc<Build>,
    pub(crate) devices: usize,
}

impl Driver {
    /// Opens and starts the driver, which must find at least one GPU.
    pub(crate) fn start(toolchain: &Arc<Toolchain>) -> Result<Self> {
        let library = open_driver(toolchain.dirs())?;
        let api = Arc::new(Api::bind(&library, str::to_owned)?);
        let graphs = GraphApi::bind(&library, str::to_owned).ok().map(Arc::new);
        let (toolchain, build) = (toolchain.clone(), Arc::new(Build::of(&library, &api)?));
        // SAFETY: the flags must be zero, and the output is valid.
        let count = unsafe { api.init(0).and_then(|()| output(|count| api.device_count(count))) };
        let cause = match count {
            Ok(devices @ 1..) => {
                return Ok(Self { api, graphs, toolchain, build, devices: devices as usize });
            }
            Ok(_) => "the driver lists none".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(unavailable(format!(
            "no NVIDIA GPU is usable ({cause}): check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )))
    }

    /// Takes up the GPU numbered `ordinal`.
    pub(crate) fn open(&self, ordinal: usize) -> Result<Gpu> {
        let api = &self.api;
        // SAFETY: all outputs are valid, and `name` keeps its last zero. The primary context is
        // shared with the rest of the process, and is never released.
        unsafe {
            let device = output(|device| api.device(device, ordinal as i32))?;
            let attribute =
                |key| output(|v| api.device_attribute(v, key, device)).map(|v| v as u32);
            let mut name = [0 as c_char; 256];
            api.device_name(name.as_mut_ptr(), name.len() as i32 - 1, device)?;
            let name = c_text(name.as_ptr()).unwrap_or_default();
            let major = attribute(api::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(api::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let arch = Arch::new(major, minor).ok_or_else(|| {
                unavailable(format!(
                    "{name} has compute capability {major}.{minor}, and 7.5 is needed: \
                     CUDA_VISIBLE_DEVICES can leave it out"
                ))
            })?;
            let memory = Some(output(|bytes| api.device_memory(bytes, device))?);
            let compute_capability = Some((major, minor));
            let mut uuid = [0; 16];
            if let Some(ask) = self.build.device_uuid {
                ask(&mut uuid, device);
            }
            let handle = output(|context| api.retain_context(context, device))?;
            api.set_context(handle)?;
            let new_stream = || {
                Owned::new(api.destroy_stream, |s| api.create_stream(s, api::STREAM_NON_BLOCKING))
            };
            let build = self.build.clone();
            let context = Arc::new(Context {
                api: api.clone(),
                process: Process::current(),
                build,
                handle,
                stream: new_stream()?,
            });
            Ok(Gpu {
                info: DeviceInfo { name, ordinal, is_host: false, memory, compute_capability },
                arch,
                uuid,
                toolchain: self.toolchain.clone(),
                loaded: Loaded::default(),
                support: Mutex::default(),
                pool: Pool::new(DeviceMemory(context.clone())),
                pinned_pool: Pool::new(pinned::PinnedMemory(context.clone())),
                staging: Staging::new(new_stream()?),
                capture_stream: new_stream()?,
                graphs: self.graphs.clone(),
                steering: Steering::default(),
                context,
            })
        }
    }
}

/// One GPU.
pub(crate) struct Gpu {
    pub(crate) info: DeviceInfo,
    pub(crate) arch: Arch,
    /// The card's name in every process, whatever its ordinal there. Zeros if it has none.
    pub(crate) uuid: [u8; 16],
    pub(crate) toolchain: Arc<Toolchain>,
    pub(crate) loaded: Loaded,
    /// The device's own kernels, where they came with a saved executable.
    pub(crate) support: Mutex<Vec<Arc<Module>>>,
    pub(crate) pool: Pool,
    pub(crate) pinned_pool: Pool,
    staging: Staging,
    /// Graphs are recorded here, so that other threads can keep queueing real work meanwhile.
    capture_stream: Owned,
    graphs: Option<Arc<GraphApi>>,
    pub(crate) steering: Steering,
    pub(crate) context: Arc<Context>,
}

/// A GPU's primary context, and the stream that orders all of our work on it.
pub(crate) struct Context {
    api: Arc<Api>,
    build: Arc<Build>,
    handle: Handle,
    /// The one in which the driver was started.
    process: Process,
    stream: Owned,
}

impl Context {
    /// Makes this the calling thread's context, which the driver and the libraries act on.
    pub(crate) fn enter(&self) -> Result<()> {
        if self.process != Process::current() {
            return Err(unavailable(
                "a forked process cannot use the GPU that its parent opened: start it with \
                 `spawn` or `forkserver`, or fork before the GPU is first used"
                    .to_owned(),
            ));
        }
        // SAFETY: the context is never released.
        unsafe { self.api.set_context(self.handle) }
    }

    /// Enters the context and waits for all queued work, before something that it may use is freed.
    pub(crate) fn drain(&self) {
        // SAFETY: the stream is alive. If this fails the context is lost, and no work is running.
        let _ = self.enter().and_then(|()| unsafe { self.api.synchronize_stream(self.stream.raw) });
    }
}

struct DeviceMemory(Arc<Context>);

impl MemorySource for DeviceMemory {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn granularity(&self) -> usize {
        PAGE
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let (api, mut address) = (&self.0.api, 0);
        self.0.enter()?;
        // SAFETY: the output is valid.
        match unsafe { (api.allocate)(&mut address, bytes) } {
            api::ERROR_OUT_OF_MEMORY => Ok(None),
            status => api.check("cuMemAlloc", status).map(|()| Some(address)),
        }
    }

    unsafe fn release(&self, address: Address, _bytes: usize) {
        self.0.drain();
        // SAFETY: the segment is ours, and idle. A failure means that it went with the context.
        let _ = unsafe { self.0.api.free(address) };
    }
}
