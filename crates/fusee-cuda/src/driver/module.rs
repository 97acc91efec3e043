//! Has the driver assemble PTX, and launches the kernels in it.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use fusee_runtime::{Error, Result};

use super::{Context, Gpu, Stream, api};
use crate::loader::{Handle, Owned, c_text, output};

/// Machine code on a GPU.
pub(crate) struct Module {
    module: Owned,
    pub(crate) bytes: usize,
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
    pub(crate) threads: u32,
    _module: Arc<Module>,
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
            let (kind, mut bytes) = (api::JIT_INPUT_PTX, 0);
            let cubin = api
                .add_to_link(link.raw, kind, data, text.len(), name, 0, null_mut(), null_mut())
                .and_then(|()| output(|cubin| api.complete_link(link.raw, cubin, &mut bytes)))
                .map_err(|error| {
                    let log = c_text(log.as_ptr()).unwrap_or_default().replace('\n', "; ");
                    Error::internal(format!("{error}: {log}"))
                })?;
            let module = Owned::new(api.unload_module, |module| api.load_module(module, cubin.0))?;
            Ok(Arc::new(Module { module, bytes, context: self.context.clone() }))
        }
    }
}

impl Module {
    /// Finds the kernel `name`, to be launched in blocks of `threads`.
    pub(crate) fn function(self: &Arc<Self>, name: &str, threads: u32) -> Result<Function> {
        let (api, name) = (&self.context.api, c_string(name)?);
        // SAFETY: the module is loaded, and the output is valid.
        let raw = output(|raw| unsafe { api.function(raw, self.module.raw, name.as_ptr()) })?;
        Ok(Function { raw, threads, _module: self.clone() })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::internal("generated PTX holds a zero byte"))
}

impl Stream<'_> {
    /// Queues a kernel whose parameters are all 64 bits wide. It may ignore trailing arguments.
    ///
    /// # Safety
    /// The kernel takes these arguments, and stays within the memory that they give it.
    pub(crate) unsafe fn launch(
        self,
        function: &Function,
        blocks: u64,
        arguments: &[usize],
    ) -> Result<()> {
        let grid = i32::try_from(blocks)
            .map_err(|_| Error::unsupported(format!("a kernel of {blocks} blocks is too large")))?;
        if grid == 0 {
            return Ok(());
        }
        let mut pointers: smallvec::SmallVec<[*const usize; 32]> =
            arguments.iter().map(std::ptr::from_ref).collect();
        let (grid, threads) = (grid as u32, function.threads);
        let (kernel, pointers) = (function.raw, pointers.as_mut_ptr().cast());
        // SAFETY: the caller's promise. The driver only reads the arguments, and before it returns.
        unsafe {
            self.api.launch(kernel, grid, 1, 1, threads, 1, 1, 0, self.raw, pointers, null_mut())
        }
    }
}
