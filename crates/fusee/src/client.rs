//! Clients and their devices.

use fusee_cuda::{Arch, Cuda};
use fusee_runtime::{self as runtime, Queue};

use crate::{Device, Error, Options, Result, Target, internal};

/// A program over all of them takes a thread for each.
const MAX_CPU_DEVICES: usize = 4096;

/// The devices of one kind. They outlive it.
#[derive(Clone, Debug)]
pub struct Client {
    devices: Vec<Device>,
}

impl Client {
    /// A client for this machine's processor, as one device or [several](Options::with_cpu_devices).
    pub fn cpu(options: &Options) -> Result<Self> {
        let count = options.cpu_devices.unwrap_or(1);
        if !(1..=MAX_CPU_DEVICES).contains(&count) {
            let message = format!("there can be 1 to {MAX_CPU_DEVICES} CPU devices, not {count}");
            return Err(Error::invalid(message));
        }
        let cpu = fusee_cpu::Cpu::new(options.threads, options.cpu_isa.as_deref())?;
        Self::new((0..count).map(|ordinal| (cpu.sibling(ordinal), None)), options)
    }

    /// A client for this machine's NVIDIA GPUs. It is an error if there is none.
    pub fn cuda(options: &Options) -> Result<Self> {
        use runtime::Device;
        let fraction = options.gpu_memory_fraction;
        if let Some(wrong) = fraction.filter(|fraction| fraction.is_nan() || *fraction <= 0.0) {
            let message = format!("the share of a GPU's memory must be positive, not {wrong}");
            return Err(Error::invalid(message));
        }
        let gpus = Cuda::open(&internal::toolchain(options), options.gpus.as_deref())?;
        for gpu in &gpus {
            if let Some((fraction, bytes)) = fraction.zip(gpu.info().memory) {
                gpu.pool().set_limit((bytes as f64 * fraction) as usize);
            }
        }
        Self::new(gpus.into_iter().map(|gpu| (gpu.clone(), Some(gpu))), options)
    }

    /// A GPU comes twice: once for the runtime, and once for what only a GPU does.
    fn new(
        devices: impl Iterator<Item = (impl runtime::Device, Option<Cuda>)>,
        options: &Options,
    ) -> Result<Self> {
        let disabled = options.disabled()?;
        let devices = devices.map(|(device, cuda)| {
            let arch =
                device.info().compute_capability.and_then(|(major, minor)| Arch::new(major, minor));
            let dump = options.dump.as_deref().map(Into::into);
            Device {
                queue: Queue::new(device),
                cuda,
                target: Target(arch),
                dump,
                disabled: disabled.clone(),
            }
        });
        Ok(Self { devices: devices.collect() })
    }

    /// The devices. There is at least one.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }
}
