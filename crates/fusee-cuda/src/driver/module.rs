//! Has the driver assemble PTX, and launches the kernels in it.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use fusee_runtime::{Error, Result};

use super::{Context, Gpu, Stream, api};
use crate::loader::{Handle, Owned, c_text, output};

/// A kernel may use this much shared memory without asking for more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// Machine code on a GPU.
pub(crate) struct Module {
    module: Owned,
    context: Arc<Context>,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.drain();
    }
}

/// A kernel, which keeps its module loaded.
#[derive(Clone)]
pub(crate) struct Function {
    raw: Handle,
    _module: Arc<Module>,
}

/// The threads and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
}

impl Gpu {
    /// Assembles and loads one module of PTX.
    ///
    /// This goes through the linker because it runs in parallel on any number of threads, whereas
    /// loading PTX directly holds a lock of the driver's throughout.
    pub(crate) fn assemble(&self, ptx: &str) -> Result<Arc<Module>> {
        let api = &self.context.api;
        let mut text = c_string(ptx)?.into_bytes_with_nul();
        let mut log = [0 as c_char; 1024];
        let mut keys = [api::JIT_ERROR_LOG_BUFFER, api::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), (log.len() - 1) as *mut c_void];
        self.context.enter()?;
        // SAFETY: the options and the log outlive the link, and the link outlives its cubin's use.
        unsafe {
            let link = Owned::new(api.destroy_link, |link| {
                api.create_link(keys.len() as u32, keys.as_mut_ptr(), values.as_mut_ptr(), link)
            })?;
            let (data, name) = (text.as_mut_ptr().cast(), c"fusee".as_ptr());
            let kind = api::JIT_INPUT_PTX;
            let cubin = api
                .add_to_link(link.raw, kind, data, text.len(), name, 0, null_mut(), null_mut())
                .and_then(|()| output(|cubin| api.complete_link(link.raw, cubin, &mut 0)))
                .map_err(|error| {
                    let log = c_text(log.as_ptr()).unwrap_or_default().replace('\n', "; ");
                    Error::internal(format!("{error}: {log}"))
                })?;
            let module = Owned::new(api.unload_module, |module| api.load_module(module, cubin.0))?;
            Ok(Arc::new(Module { module, context: self.context.clone() }))
        }
    }
}

impl Module {
    /// Finds the kernel `name`, to be launched with up to `shared_bytes` of dynamic shared memory.
    pub(crate) fn function(self: &Arc<Self>, name: &str, shared_bytes: u32) -> Result<Function> {
        let (api, name) = (&self.context.api, c_string(name)?);
        // SAFETY: the module is loaded, and the output is valid.
        unsafe {
            let raw = output(|function| api.function(function, self.module.raw, name.as_ptr()))?;
            if shared_bytes > DEFAULT_SHARED_BYTES {
                let attribute = api::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                api.set_function_attribute(raw, attribute, shared_bytes as i32)?;
            }
            Ok(Function { raw, _module: self.clone() })
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::internal("generated PTX holds a zero byte"))
}

impl Stream<'_> {
    /// Queues a kernel whose parameters are all 64 bits wide. An empty grid does nothing.
    ///
    /// # Safety
    /// The kernel takes these arguments, and stays within the memory that they give it.
    pub(crate) unsafe fn launch(
        self,
        function: &Function,
        launch: Launch,
        arguments: &[usize],
    ) -> Result<()> {
        let Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared } = launch;
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let mut pointers: smallvec::SmallVec<[*const usize; 32]> =
            arguments.iter().map(std::ptr::from_ref).collect();
        let (kernel, pointers) = (function.raw, pointers.as_mut_ptr().cast());
        // SAFETY: the caller's promise. The driver only reads the arguments, and before it returns.
        unsafe {
            self.api.launch(kernel, gx, gy, gz, bx, by, bz, shared, self.raw, pointers, null_mut())
        }
    }
}
