//! A user's own GPU code: assembling, linking, loading and launching it.

use std::sync::Arc;

use fusee_runtime::{Error, Result};
use fusee_toolchain::{Image, Toolchain};

use crate::Cuda;
use crate::driver::{self, Function, Gpu};

/// A user's code, loaded on a GPU.
#[derive(Clone)]
pub struct Module {
    module: Arc<driver::Module>,
    gpu: Arc<Gpu>,
}

/// A kernel of a [`Module`], which it keeps loaded.
#[derive(Clone)]
pub struct Kernel {
    name: Arc<str>,
    function: Function,
    /// The size of each parameter, if the driver can tell.
    parameters: Option<Arc<[usize]>>,
    gpu: Arc<Gpu>,
}

impl Cuda {
    /// The tools and caches that serve this GPU.
    pub fn toolchain(&self) -> &Arc<Toolchain> {
        &self.gpu.toolchain
    }

    /// The cubin of `ptx` for this GPU. A relocatable one needs `ptxas`, and then [`Cuda::link`].
    pub fn assemble(&self, ptx: &str, relocatable: bool) -> Result<Arc<[u8]>> {
        self.toolchain().assemble(ptx, self.gpu.arch, relocatable, Some(&*self.gpu))
    }

    /// One cubin for this GPU, from parts that are each PTX or a relocatable cubin.
    pub fn link(&self, parts: &[&[u8]]) -> Result<Arc<[u8]>> {
        self.toolchain().link(parts, self.gpu.arch, Some(&*self.gpu))
    }

    /// Loads PTX, a cubin or a fatbin.
    pub fn module(&self, image: &[u8]) -> Result<Module> {
        let module = match Image::new(image)? {
            Image::Ptx(ptx, _) => self.gpu.assemble(ptx)?,
            Image::Cubin(..) | Image::Fatbin(_) => self.gpu.load_module(image)?,
            Image::Hsaco(..) => return Err(Error::invalid("this is code for a GPU of AMD's")),
        };
        Ok(Module { module, gpu: self.gpu.clone() })
    }
}

impl Module {
    /// The kernel that the code calls `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.gpu.context.enter()?;
        // Its blocks are given at each launch.
        let function = self.module.function(name, 0)?;
        let parameters = function.parameter_sizes().map(Arc::from);
        Ok(Kernel { name: name.into(), function, parameters, gpu: self.gpu.clone() })
    }
}

impl Kernel {
    /// Queues the kernel on its GPU's stream. Each argument is the bytes of one parameter.
    ///
    /// # Safety
    /// The kernel takes these arguments, and stays within the memory that they give it.
    pub unsafe fn launch(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        arguments: &[&[u8]],
    ) -> Result<()> {
        let (name, given) = (&self.name, Vec::from_iter(arguments.iter().map(|bytes| bytes.len())));
        if let Some(sizes) = self.parameters.as_deref().filter(|&sizes| sizes != given) {
            let message = format!("{name} takes arguments of {sizes:?} bytes, and got {given:?}");
            return Err(Error::invalid(message));
        }
        let mut pointers: Vec<_> = arguments.iter().map(|bytes| bytes.as_ptr()).collect();
        let launch = self.gpu.queue(|stream, _| {
            let function = self.function.clone().with_shared(shared_bytes)?;
            // SAFETY: the caller's promise.
            unsafe { stream.launch_grid(&function, grid, block, &mut pointers) }
        });
        launch.map_err(|why| {
            Error::invalid(format!(
                "cannot launch {name} as {grid:?} blocks of {block:?} threads with {shared_bytes} \
                 bytes of shared memory: {why}"
            ))
        })
    }
}
