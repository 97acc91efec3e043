//! Your own GPU kernels: assembling and linking PTX, and launching it on Fusee's buffers.
//!
//! ```no_run
//! use fusee::cuda::{Launch, Module};
//! use fusee::{Client, Options};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::cuda(&Options::from_env()?)?;
//! let device = &client.devices()[0];
//! let saxpy = Module::load(device, std::fs::read("saxpy.ptx")?)?.kernel("saxpy")?;
//!
//! let x = device.upload(&[3], &[1.0f32, 2.0, 3.0])?;
//! let mut y = device.upload(&[3], &[10.0f32; 3])?;
//! let launch = Launch::new(&saxpy, [1, 1, 1], [3, 1, 1]).scalar(2.0f32).input(&x).output(&mut y);
//! // SAFETY: each of the three threads reads one element of `x` and updates one of `y`.
//! unsafe { launch.start()? };
//! assert_eq!(y.to_vec::<f32>()?, [12.0, 14.0, 16.0]);
//! # Ok(())
//! # }
//! ```

use std::fmt;
use std::sync::Arc;

use fusee_cuda::{Arch, Cuda};
use fusee_runtime::Queue;
use fusee_toolchain::Toolchain;

use crate::{Buffer, Device, Element, Error, Options, Result, Target, internal};

/// Makes cubins of PTX, for one architecture. Equal requests are assembled once.
#[derive(Clone)]
pub struct Assembler(Tools);

#[derive(Clone)]
enum Tools {
    Offline(Arc<Toolchain>, Arch),
    OfDevice(Cuda),
}

impl Assembler {
    /// An assembler for a GPU that need not be present. It uses NVIDIA's tools.
    pub fn new(target: &Target, options: &Options) -> Result<Self> {
        let arch = target.0.ok_or_else(|| no_gpu(target))?;
        Ok(Self(Tools::Offline(internal::toolchain(options), arch)))
    }

    /// An assembler for `device`, with its client's options. It needs nothing but the driver.
    pub fn for_device(device: &Device) -> Result<Self> {
        Ok(Self(Tools::OfDevice(gpu(device)?.clone())))
    }

    /// A cubin that can be loaded.
    pub fn assemble(&self, ptx: &str) -> Result<Vec<u8>> {
        self.cubin(ptx, false)
    }

    /// A cubin that may use the functions of others, and must be linked with them.
    pub fn assemble_relocatable(&self, ptx: &str) -> Result<Vec<u8>> {
        self.cubin(ptx, true)
    }

    /// Links relocatable cubins into one that can be loaded.
    pub fn link(&self, cubins: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let cubins: Vec<_> = cubins.iter().map(AsRef::as_ref).collect();
        let linked = match &self.0 {
            Tools::Offline(toolchain, arch) => toolchain.link(&cubins, *arch, None),
            Tools::OfDevice(cuda) => cuda.link(&cubins),
        };
        Ok(linked?.to_vec())
    }

    fn cubin(&self, ptx: &str, relocatable: bool) -> Result<Vec<u8>> {
        let cubin = match &self.0 {
            Tools::Offline(toolchain, arch) => toolchain.assemble(ptx, *arch, relocatable, None),
            Tools::OfDevice(cuda) => cuda.assemble(ptx, relocatable),
        };
        Ok(cubin?.to_vec())
    }
}

/// Code that is loaded on a GPU.
pub struct Module {
    inner: fusee_cuda::Module,
    queue: Arc<Queue>,
}

impl Module {
    /// Loads PTX, a cubin or a fatbin. The content tells which.
    pub fn load(device: &Device, image: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self { inner: gpu(device)?.module(image.as_ref())?, queue: Arc::clone(&device.queue) })
    }

    /// The kernel of this name. It keeps the module loaded.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { inner: self.inner.kernel(name)?, queue: Arc::clone(&self.queue) })
    }
}

/// An entry of a [`Module`]. Cloning is cheap.
#[derive(Clone)]
pub struct Kernel {
    inner: fusee_cuda::Kernel,
    queue: Arc<Queue>,
}

/// One launch of a [`Kernel`]. Its arguments are added in the order of the kernel's parameters.
#[must_use = "nothing happens until `start`"]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    arguments: Vec<Argument<'a>>,
}

enum Argument<'a> {
    Input(&'a Buffer),
    Output(&'a mut Buffer),
    Bytes(Vec<u8>),
}

impl<'a> Launch<'a> {
    /// A launch of `grid` blocks, each of `block` threads. Both are given as x, y and z.
    pub fn new(kernel: &'a Kernel, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { kernel, grid, block, shared_bytes: 0, arguments: Vec::new() }
    }

    /// Gives each block this much dynamic shared memory.
    pub fn shared_memory(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Adds the address of a buffer that the kernel only reads.
    pub fn input(self, buffer: &'a Buffer) -> Self {
        self.with(Argument::Input(buffer))
    }

    /// Adds the address of a buffer that the kernel may read and write. Programs that were given
    /// the buffer earlier still see its old contents.
    pub fn output(self, buffer: &'a mut Buffer) -> Self {
        self.with(Argument::Output(buffer))
    }

    /// Adds a number.
    pub fn scalar(self, value: impl Element) -> Self {
        self.bytes(bytemuck::bytes_of(&value))
    }

    /// Adds any other value, such as a structure.
    pub fn bytes(self, value: &[u8]) -> Self {
        self.with(Argument::Bytes(value.to_vec()))
    }

    fn with(mut self, argument: Argument<'a>) -> Self {
        self.arguments.push(argument);
        self
    }

    /// Queues the kernel, after the programs that give its buffers. Its outputs are ready when it
    /// has finished.
    ///
    /// # Safety
    /// The kernel must take these arguments, stay within their buffers and write to no input. What
    /// it writes must be valid for the element type.
    #[allow(unsafe_code)]
    pub unsafe fn start(mut self) -> Result<()> {
        let Kernel { inner, queue } = self.kernel;
        let values = self.arguments.iter_mut().enumerate().map(|(at, one)| one.value(at, queue));
        let values = values.collect::<Result<Vec<_>>>()?;
        let values: Vec<&[u8]> = values.iter().map(Vec::as_slice).collect();
        // SAFETY: the caller's promise. The buffers' memory is reused only in stream order.
        unsafe { inner.launch(self.grid, self.block, self.shared_bytes, &values)? };
        for argument in self.arguments {
            if let Argument::Output(buffer) = argument {
                buffer.inner.mark_written()?;
            }
        }
        Ok(())
    }
}

impl Argument<'_> {
    /// What a kernel on `queue` is passed at `position`.
    fn value(&mut self, position: usize, queue: &Arc<Queue>) -> Result<Vec<u8>> {
        let is_here = |buffer: &Buffer| Arc::ptr_eq(buffer.inner.queue(), queue);
        let address = match self {
            Self::Bytes(bytes) => return Ok(std::mem::take(bytes)),
            Self::Input(buffer) if is_here(buffer) => {
                buffer.inner.contents()?.wait_until_issued()?
            }
            Self::Output(buffer) if is_here(buffer) => buffer.inner.address_to_write()?,
            _ => return Err(Error::invalid(format!("argument {position} is on another device"))),
        };
        Ok(address.to_ne_bytes().to_vec())
    }
}

fn gpu(device: &Device) -> Result<&Cuda> {
    device.cuda.as_ref().ok_or_else(|| no_gpu(&device.target))
}

fn no_gpu(target: &Target) -> Error {
    Error::invalid(format!("PTX and cubins are for NVIDIA GPUs, not for `{target}`"))
}

macro_rules! opaque_debug {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl fmt::Debug for $name $(<$lifetime>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Assembler, Module, Kernel, Launch<'_>);
