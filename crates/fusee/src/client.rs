//! Clients and their devices.

use std::path::PathBuf;
use std::sync::Arc;

use fusee_graph::Type;
use fusee_runtime::{self as runtime, Queue, Strided};

use crate::{Buffer, DType, Error, Executable, MemoryStats, Options, Result, internal};

/// A program over all of them takes a thread for each.
const MAX_CPU_DEVICES: usize = 4096;

/// The devices of one kind, and the compiler for them.
pub struct Client {
    devices: Vec<Device>,
    pub(crate) dump: Option<PathBuf>,
}

impl Client {
    /// A client for this machine's processor, as [`Options::cpu_devices`] devices.
    pub fn cpu(options: &Options) -> Result<Self> {
        let count = options.cpu_devices.unwrap_or(1);
        if !(1..=MAX_CPU_DEVICES).contains(&count) {
            let message = format!("there can be 1 to {MAX_CPU_DEVICES} CPU devices, not {count}");
            return Err(Error::invalid(message));
        }
        let cpu = fusee_cpu::Cpu::new(options.threads, options.cpu_isa.as_deref())?;
        Ok(Self::new((0..count).map(|ordinal| cpu.sibling(ordinal)), options))
    }

    /// A client for this machine's NVIDIA GPUs. It is an error if there is none.
    pub fn cuda(options: &Options) -> Result<Self> {
        use runtime::Device;
        let gpus = fusee_cuda::Cuda::all(&options.cuda_dirs)?;
        for gpu in &gpus {
            if let (Some(fraction), Some(bytes)) = (options.gpu_memory_fraction, gpu.info().memory)
            {
                gpu.pool().set_limit((bytes as f64 * fraction) as usize);
            }
        }
        Ok(Self::new(gpus, options))
    }

    fn new(devices: impl IntoIterator<Item = impl runtime::Device>, options: &Options) -> Self {
        let devices = devices.into_iter().map(|device| Device(Queue::new(device))).collect();
        Self { devices, dump: options.dump.clone() }
    }

    /// The devices. There is at least one.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Compiles a StableHLO module, as text or MLIR bytecode, for `device`.
    pub fn compile(&self, program: &[u8], device: &Device) -> Result<Executable> {
        Ok(internal::executable(internal::compile(self, program, &[device], &())?, device))
    }
}

/// A processor or a GPU, with its memory. Clones are the same device.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Queue>);

impl Device {
    /// The model, such as `cpu` or `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.0.device().info().name
    }

    /// How much of the device's memory Fusee holds.
    pub fn memory_stats(&self) -> MemoryStats {
        self.0.device().pool().stats()
    }

    /// Copies a row-major tensor to the device. Types narrower than a byte take one an element.
    pub fn upload(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Buffer> {
        let data = Strided::from(bytes);
        runtime::Buffer::from_host(&self.0, Type::new(dtype, shape), &data).map(Buffer)
    }
}
