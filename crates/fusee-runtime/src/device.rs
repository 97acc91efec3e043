//! What a device gives the runtime: memory, one in-order stream of work, and loaded code.

use std::fmt::Display;
use std::mem::MaybeUninit;

use fusee_plan::{Plan, Step, Target};

use crate::{Address, Link, Node, Pool, Remote, Result, Team};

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

    /// Whether [`Fence::wait`] would return at once.
    fn is_reached(&self) -> bool {
        true
    }
}

/// Times a stretch of a device's stream by the device's own clock.
pub trait Stopwatch: Send {
    /// Ends the stretch at the stream's present end.
    fn stop(&self) -> Result<()>;

    /// How long the stretch took, once it is done.
    fn elapsed(&self) -> Result<std::time::Duration>;
}

/// A processor and its memory.
///
/// All work goes into one stream, and takes effect in the order of the calls. A CPU does the work
/// before it returns; a GPU only queues it. Any thread may call, and several may at once.
pub trait Device: Send + Sync + 'static {
    /// What the device is.
    fn info(&self) -> &DeviceInfo;

    /// What the planner should assume.
    fn target(&self) -> &Target;

    /// Generates and loads the plan's kernels, and prepares its routines. `dump`, if there is one,
    /// is shown each form that a kernel passes through.
    ///
    /// Code that one host device loads also serves the other host devices of its executable.
    fn load(&self, plan: &Plan, dump: Option<Dump>) -> Result<Box<dyn Code>>;

    /// The memory that buffers and arenas come from. Libraries take their workspaces from it too.
    fn pool(&self) -> &Pool;

    /// Host memory that this device copies to and from directly, and so faster than any other.
    fn pinned_pool(&self) -> Option<&Pool> {
        None
    }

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

    /// As [`Device::download`], without waiting for the work that is queued.
    ///
    /// # Safety
    /// As there, and no unfinished work writes that memory.
    unsafe fn download_finished(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.download(to, from) }
    }

    /// Copies within the device.
    ///
    /// # Safety
    /// Both ranges are this device's memory, they do not overlap, and the caller may write `to`.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;

    /// Makes the `u32` at `flag` nonzero now, ahead of the work that is queued.
    ///
    /// # Safety
    /// That is this device's memory, which queued work only reads.
    unsafe fn raise(&self, flag: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(flag, &1u32.to_ne_bytes()) }
    }

    /// Marks the stream's present end. `None` means that work finishes before its call returns.
    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        Ok(None)
    }

    /// Starts a stopwatch at the stream's present end, if the device works behind the host's back.
    fn stopwatch(&self) -> Result<Option<Box<dyn Stopwatch>>> {
        Ok(None)
    }

    /// Where it really is, if it stands for a device of another process.
    fn remote(&self) -> Option<&Remote> {
        None
    }

    /// The way from this device, at position `rank` of `team`, to the others. With none, exchanges
    /// pass through the host's memory, which reaches only the devices of this process.
    fn link(&self, _team: &Team, _rank: usize) -> Result<Option<Box<dyn Link>>> {
        Ok(None)
    }

    /// The driver's handle for the stream, made ready for foreign code to use on this thread.
    fn native_stream(&self) -> Result<usize> {
        Ok(0)
    }
}

/// Receives a file name, such as `kernel3.lanes`, and the text to keep under it.
pub type Dump<'a> = &'a (dyn Fn(&str, &dyn Display) + Sync);

/// A plan's kernels and routines on one device. Control flow, copies and custom calls are the
/// executor's. Several threads may run it at once.
pub trait Code: Send + Sync {
    /// Bytes of machine code.
    fn size(&self) -> usize;

    /// Calls `run`, which issues all the steps of one call, with this thread made ready for them.
    fn enter(&self, run: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        run()
    }

    /// Issues every task of an entry of [`Plan::kernels`].
    ///
    /// A resident kernel's calls go to `host`, on this thread. After an error from `host`, the
    /// kernel stops and this returns that error. `host` never panics.
    ///
    /// # Safety
    /// `args` are the addresses of the places that the plan gives the kernel.
    unsafe fn kernel(
        &self,
        kernel: usize,
        args: &[Address],
        host: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()>;

    /// Issues an entry of [`Plan::routines`].
    ///
    /// # Safety
    /// The addresses are those of the places that the plan gives the routine.
    unsafe fn routine(
        &self,
        routine: usize,
        operands: &[Address],
        results: &[Address],
    ) -> Result<()>;

    /// The means to record steps, on a device where replaying them is cheaper than issuing them.
    fn recorder(&self) -> Option<&dyn Recorder> {
        None
    }
}

/// Turns steps into something that replays, such as a CUDA graph. The executor replays it only while
/// every address is the same.
pub trait Recorder {
    /// Whether a kernel, library or copy step may be recorded.
    fn can_record(&self, step: &Step) -> bool;

    /// How many times a step can be issued for the cost of recording it.
    fn plain_runs(&self) -> u32 {
        2
    }

    /// Records `nodes`, which do not run yet. The recording keeps their workspaces, and its loops end
    /// once the `u32` at `stop` is not zero. After an error the steps are issued plainly instead.
    ///
    /// # Safety
    /// The addresses are those of the places that the plan gives these steps.
    unsafe fn record(&self, nodes: &[Node], stop: Address) -> Result<Box<dyn Recording>>;
}

/// Steps that were recorded. It may be dropped while a replay is still in the stream.
pub trait Recording: Send {
    /// Issues the steps again.
    ///
    /// # Safety
    /// The addresses that were recorded are again those of the steps' places.
    unsafe fn replay(&self) -> Result<()>;
}
