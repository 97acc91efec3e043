//! A GPU as the runtime sees it.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_plan::{Plan, Target};
use fusee_runtime::{Address, Code, Device, DeviceInfo, Dump, Fence, Link, Pool, Result, Team};
use fusee_toolchain::Toolchain;

use crate::background;
use crate::driver::{Driver, Event, Gpu, Route};
use crate::libraries::Libraries;
use crate::loader::unavailable;
use crate::nccl::NcclLink;
use crate::program::Program;

/// An NVIDIA GPU. Clones are the same device.
#[derive(Clone)]
pub struct Cuda {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) libraries: Arc<Libraries>,
}

impl Cuda {
    /// The GPUs that the driver lists, or only the `chosen` ones, or an error that says why there
    /// is none. No other GPU is touched.
    pub fn open(toolchain: &Arc<Toolchain>, chosen: Option<&[usize]>) -> Result<Vec<Cuda>> {
        let driver = Driver::start(toolchain)?;
        let mut ordinals = Vec::from_iter(0..driver.devices);
        if let Some(chosen) = chosen {
            ordinals.retain(|ordinal| chosen.contains(ordinal));
            if ordinals.is_empty() {
                let last = driver.devices - 1;
                return Err(unavailable(format!(
                    "the GPUs {chosen:?} are asked for, and the driver numbers its own 0 to {last}"
                )));
            }
        }
        background::await_at_exit();
        let open = |ordinal| {
            let gpu = Arc::new(driver.open(ordinal)?);
            Ok(Cuda { libraries: Libraries::new(gpu.clone(), toolchain.dirs()), gpu })
        };
        ordinals.into_iter().map(open).collect()
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    fn target(&self) -> &Target {
        Target::gpu(self.gpu.info.compute_capability.unwrap_or_default())
    }

    fn load(&self, plan: &Plan, dump: Option<Dump>) -> Result<Box<dyn Code>> {
        Ok(Box::new(Program::load(&self.gpu, &self.libraries, plan, dump)?))
    }

    fn pool(&self) -> &Pool {
        &self.gpu.pool
    }

    fn pinned_pool(&self) -> Option<&Pool> {
        Some(&self.gpu.pinned_pool)
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.upload(to, from) }
    }

    unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.download(to, from, Route::InOrder) }
    }

    unsafe fn download_finished(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.download(to, from, Route::Beside) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.gpu.queue(|stream, _| unsafe { stream.copy(to, from, bytes) })
    }

    unsafe fn raise(&self, flag: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.raise(flag) }
    }

    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        let event = Event::new(&self.gpu.context)?;
        event.record(self.gpu.stream()?)?;
        Ok(Some(Box::new(event)))
    }

    fn stopwatch(&self) -> Result<Option<Box<dyn fusee_runtime::Stopwatch>>> {
        Ok(Some(Box::new(crate::driver::Interval::start(&self.gpu)?)))
    }

    fn link(&self, team: &Team, rank: usize) -> Result<Option<Box<dyn Link>>> {
        Ok(Some(Box::new(NcclLink::new(&self.gpu, self.toolchain().dirs(), team, rank)?)))
    }

    fn native_stream(&self) -> Result<usize> {
        Ok(self.gpu.stream()?.raw.0 as usize)
    }
}
