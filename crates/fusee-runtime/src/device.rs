//! What a device gives the runtime: memory, one in-order stream of work, and loaded code.

use std::mem::MaybeUninit;

use crate::{Address, Pool, Result};

/// What a device says about itself.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The model, such as `cpu` or `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The device's number, as its driver counts them.
    pub ordinal: usize,
    /// Whether the device's addresses are pointers that the host may use.
    pub is_host: bool,
    /// The size of the device's memory in bytes, where it has its own.
    pub memory: Option<usize>,
    /// The major and minor compute capability of a GPU.
    pub compute_capability: Option<(u32, u32)>,
}

/// A point in a device's stream.
pub trait Fence: Send {
    /// Blocks until the work queued before this point has finished, and reports a fault in it.
    fn wait(&self) -> Result<()>;
}

/// A processor and its memory.
///
/// All work goes into one stream, and takes effect in the order of the calls. A CPU does the work
/// before it returns; a GPU only queues it. Any thread may call, and several may at once.
pub trait Device: Send + Sync + 'static {
    /// What the device is.
    fn info(&self) -> &DeviceInfo;

    /// The memory that buffers and arenas come from. Libraries take their workspaces from it too.
    fn pool(&self) -> &Pool;

    /// Copies from the host. `from` may change as soon as this returns.
    ///
    /// # Safety
    /// `to` starts `from.len()` bytes of this device's memory that the caller may write.
    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()>;

    /// Copies to the host, and returns when all of `to` is written.
    ///
    /// # Safety
    /// `from` starts `to.len()` bytes of this device's memory that the caller may read.
    unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()>;

    /// Copies within the device.
    ///
    /// # Safety
    /// Both ranges are this device's memory, they do not overlap, and the caller may write `to`.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;

    /// Marks the stream's present end. `None` means that work finishes before its call returns.
    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        Ok(None)
    }

    /// The driver's handle for the stream, made ready for foreign code to use on this thread.
    fn native_stream(&self) -> Result<usize> {
        Ok(0)
    }
}
