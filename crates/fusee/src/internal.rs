//! What Fusee's own plugin and command need besides. It may change in any release.

use std::sync::Arc;

pub use fusee_cpu::mpi;
use fusee_graph::Literal;
pub use fusee_graph::{Attribute, CustomCall, DType, Dims, Sharding, Type, inverse, pick, strides};
pub use fusee_import::STABLEHLO_VERSION;
pub use fusee_runtime::{
    Address, Allocation, Argument, Buffer, Call, Cluster, Contents, Device, Error, ErrorKind,
    Event, HostFunction, Linker, Queue, Result, Store, Strided, catch_panic, checked_bytes,
    interrupt, trace,
};

pub use crate::compile::{Compiled, compile, compile_program, on_deep_stack};
pub use crate::file::read as read_file;
pub use crate::listing::sharded_text;
pub use crate::options::toolchain;
pub use crate::saved::is_saved;
use crate::{Options, Saved, Shape, Target};

/// The instruction set that `options` ask for.
pub fn cpu_isa(options: &Options) -> Option<&str> {
    options.cpu_isa.as_deref()
}

/// The number of threads that `options` ask for.
pub fn threads(options: &Options) -> Option<usize> {
    options.threads
}

/// The architecture of `target`, if it is a GPU.
pub fn arch(target: &Target) -> Option<fusee_cuda::Arch> {
    target.0
}

/// Runs `work` on what the planner knows of `target`, with the passes that `options` leave on.
pub fn planning<T>(
    target: &Target,
    options: &Options,
    work: impl FnOnce(&fusee_plan::Target) -> fusee_graph::Result<T>,
) -> Result<T> {
    Ok(fusee_plan::switches::without(&options.disabled()?, || work(target.costs()))?)
}

/// How often PTX has been assembled for the client of `device`.
pub fn assemblies(device: &crate::Device) -> usize {
    device.cuda.as_ref().map_or(0, |cuda| cuda.toolchain().assemblies())
}

/// The public side of what was compiled for `device`. It has no source, and so is not for saving.
pub fn executable(compiled: Compiled, device: &crate::Device) -> crate::Executable {
    crate::Executable::new(compiled.executable, Arc::default(), device)
}

/// The runtime's side of a device.
pub fn queue(device: &crate::Device) -> &Arc<Queue> {
    &device.queue
}

/// The devices of the whole job, of which `client` has this process's. `kind` names the client.
pub fn all_devices(
    client: &crate::Client,
    cluster: &Arc<Cluster>,
    kind: &str,
) -> Result<Vec<crate::Device>> {
    let own = client.devices();
    let device = |queue| {
        let same = own.iter().find(|device| Arc::ptr_eq(&device.queue, &queue));
        crate::Device { queue, ..same.unwrap_or(&own[0]).clone() }
    };
    Ok(cluster
        .devices(kind, &Vec::from_iter(own.iter().map(queue)))?
        .into_iter()
        .map(device)
        .collect())
}

/// The runtime's side of an executable.
pub fn runtime_executable(executable: &crate::Executable) -> &fusee_runtime::Executable {
    executable.runtime()
}

/// The runtime's side of a buffer.
pub fn runtime_buffer(buffer: &crate::Buffer) -> &Buffer {
    &buffer.inner
}

/// Reads a program that came from `file`.
pub fn read_program(file: &str, source: Vec<u8>) -> Result<crate::Program> {
    Ok(crate::Program::read(file, source.into())?)
}

/// The compiler's side of a program.
pub fn graph_of(program: &crate::Program) -> &fusee_graph::Program {
    program.graph()
}

/// The same, unless the program needs several devices.
pub fn graph_for_one_device(program: &crate::Program) -> Result<&fusee_graph::Program> {
    program.for_one_device()
}

/// The public side of a type.
pub fn shape(ty: &Type) -> Shape {
    Shape(ty.clone())
}

/// Copies a tensor to `device`.
pub fn upload(device: &crate::Device, literal: &Literal) -> Result<crate::Buffer> {
    Ok(device.upload_bytes(&shape(literal.ty()), literal.bytes())?)
}

/// Waits for a buffer, and copies it to the host.
pub fn download(buffer: &crate::Buffer) -> Result<Literal> {
    Ok(Literal::new(buffer.inner.ty().clone(), buffer.inner.to_host()?)?)
}

/// The saved form of what `source` was compiled to for `device`, with the plugin's `options`.
pub fn save(
    source: Arc<[u8]>,
    options: &[u8],
    device: &crate::Device,
    compiled: &Compiled,
) -> Result<Saved> {
    Ok(Saved::of(source, options, device, &compiled.executable)?)
}

/// The source of a saved executable, and the plugin's options.
pub fn saved_parts(saved: &Saved) -> [&[u8]; 2] {
    saved.parts()
}

/// Lets `device` use the code in `saved` for as long as the result lives.
pub fn offer(saved: &Saved, device: &crate::Device) -> impl Sized + use<> {
    saved.offer_to(device)
}
