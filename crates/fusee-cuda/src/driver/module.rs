//! Loads machine code, and launches the kernels in it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use fusee_runtime::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::{Context, Gpu, Stream, api};
use crate::loader::{Handle, Owned, output};
use crate::lock;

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
    /// Bytes of dynamic shared memory.
    shared: u32,
    /// An argument that follows those of each launch.
    pub(crate) length: Option<u64>,
    module: Arc<Module>,
}

impl Gpu {
    /// Assembles and loads one module of PTX, unless a saved executable has brought it.
    pub(crate) fn assemble(&self, ptx: &str) -> Result<Arc<Module>> {
        if let Some((module, _)) = self.loaded.get(xxh3_128(ptx.as_bytes())) {
            return Ok(module);
        }
        self.load_module(&self.toolchain.assemble(ptx, self.arch, false, Some(self))?)
    }

    /// Loads a cubin or a fatbin, which is whole.
    pub(crate) fn load_module(&self, image: &[u8]) -> Result<Arc<Module>> {
        let api = &self.context.api;
        // The driver reads an ELF file's fields in place, so it must be aligned.
        let word =
            |bytes: &[u8]| u64::from_le_bytes(std::array::from_fn(|i| *bytes.get(i).unwrap_or(&0)));
        let words: Vec<u64> = image.chunks(8).map(word).collect();
        self.context.enter()?;
        // SAFETY: the entry points belong together, and the driver copies the image.
        let module = unsafe {
            Owned::new(api.unload_module, |module| {
                let status = (api.load_module)(module, words.as_ptr().cast());
                api.check("cuModuleLoadData", status).map_err(|why| {
                    let name = &self.info.name;
                    Error::new(blame(status), format!("{name} cannot load the code: {why}"))
                })
            })
        }?;
        Ok(Arc::new(Module { module, bytes: image.len(), context: self.context.clone() }))
    }
}

/// The cause of the driver's refusal of some code.
pub(super) fn blame(status: i32) -> ErrorKind {
    if status == api::ERROR_OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Invalid }
}

impl Module {
    /// Finds the kernel `name`, to be launched in blocks of `threads`.
    pub(crate) fn function(self: &Arc<Self>, name: &str, threads: u32) -> Result<Function> {
        let absent = || Error::invalid(format!("the module has no kernel named {name:?}"));
        let (api, name) = (&self.context.api, CString::new(name).map_err(|_| absent())?);
        // SAFETY: the module is loaded, and the output is valid.
        let raw =
            output(|raw| match unsafe { (api.function)(raw, self.module.raw, name.as_ptr()) } {
                api::ERROR_NOT_FOUND => Err(absent()),
                status => api.check("cuModuleGetFunction", status),
            })?;
        Ok(Function { raw, threads, shared: 0, length: None, module: self.clone() })
    }
}

impl Function {
    /// The same kernel, with `shared` bytes of dynamic shared memory for each block.
    pub(crate) fn with_shared(self, shared: u32) -> Result<Function> {
        /// The allowance is the kernel's, and another thread may rely on it. So it only grows.
        static RAISING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (api, key) = (&self.module.context.api, api::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE);
        if shared > 0 {
            let (_alone, wanted) = (lock(&RAISING), i32::try_from(shared).unwrap_or(i32::MAX));
            // SAFETY: the kernel is loaded, and the output is valid.
            unsafe {
                if output(|allowed| api.function_attribute(allowed, key, self.raw))? < wanted {
                    api.set_function_attribute(self.raw, key, wanted)?;
                }
            }
        }
        Ok(Function { shared, ..self })
    }

    /// The size of each parameter. Drivers before CUDA 12.4 cannot tell.
    pub(crate) fn parameter_sizes(&self) -> Option<Vec<usize>> {
        let ask = self.module.context.build.parameter_info?;
        let size = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the kernel is loaded, and the outputs are valid. Past the last, it fails.
            (unsafe { ask(self.raw, index, &mut offset, &mut size) } == 0).then_some(size)
        };
        Some((0..).map_while(size).collect())
    }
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
        let mut pointers: smallvec::SmallVec<[*const u8; 32]> =
            arguments.iter().map(|argument| std::ptr::from_ref(argument).cast()).collect();
        pointers.extend(function.length.as_ref().map(|length| std::ptr::from_ref(length).cast()));
        let (grid, block) = ([grid as u32, 1, 1], [function.threads, 1, 1]);
        // SAFETY: the caller's promise.
        unsafe { self.launch_grid(function, grid, block, &mut pointers) }
    }

    /// Queues a kernel, given a pointer to each argument. An empty grid does nothing.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub(crate) unsafe fn launch_grid(
        self,
        function: &Function,
        grid: [u32; 3],
        block: [u32; 3],
        arguments: &mut [*const u8],
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let ([gx, gy, gz], [bx, by, bz], Function { raw, shared, .. }) = (grid, block, function);
        let arguments = arguments.as_mut_ptr().cast();
        // SAFETY: the caller's promise. The driver only reads the arguments, and before it returns.
        unsafe {
            self.api.launch(*raw, gx, gy, gz, bx, by, bz, *shared, self.raw, arguments, null_mut())
        }
    }
}
