//! Buffers: tensors on a device, whose contents may still be on their way.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, OnceLock};

use fusee_graph::{DType, Type};

use crate::{Address, Allocation, Error, Event, Queue, Result, Strided, lock, out_of_host_memory};

/// The least alignment that generated code assumes of a buffer.
const MIN_ALIGNMENT: usize = 16;

/// A tensor on a device. It never changes, but it can be deleted or donated.
pub struct Buffer {
    queue: Arc<Queue>,
    pub(crate) ty: Arc<Type>,
    contents: Mutex<Option<Arc<Contents>>>,
}

/// A buffer's memory. Whoever shares it keeps it alive, and keeps a donation from overwriting it.
pub struct Contents {
    /// Set when the program that gives the contents starts, so that waiting work holds no memory.
    pub(crate) memory: OnceLock<Result<Memory>>,
    pub(crate) issued: Event,
    pub(crate) done: Event,
    /// Whether the call that gives them uses a feed, or was queued behind one that does.
    pub(crate) follows_feed: bool,
}

pub(crate) enum Memory {
    Pooled(Allocation),
    /// Never written: its owner may still read it.
    Foreign(Box<Foreign>),
}

pub(crate) struct Foreign {
    address: Address,
    queue: Arc<Queue>,
    _owner: Box<dyn Send + Sync>,
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // The owner knows nothing of our stream. A fault here reaches those who wait for results.
        self.queue.synchronize().ok();
    }
}

impl Memory {
    pub fn address(&self) -> Address {
        match self {
            Memory::Pooled(allocation) => allocation.address(),
            Memory::Foreign(foreign) => foreign.address,
        }
    }
}

impl Contents {
    pub(crate) fn issued(memory: Memory, done: Event) -> Arc<Self> {
        Arc::new(Self {
            memory: OnceLock::from(Ok(memory)),
            issued: Event::DONE,
            done,
            follows_feed: false,
        })
    }

    /// Whether they may not be issued until some thread has served a feed.
    pub(crate) fn awaits_feed(&self) -> bool {
        self.follows_feed && !self.issued.is_ready()
    }

    /// The memory, to be overwritten, if it is the pool's and nobody else has a share in it.
    pub(crate) fn take_if_unshared(this: &mut Arc<Self>) -> Option<Memory> {
        let memory = &mut Arc::get_mut(this)?.memory;
        if matches!(memory.get(), Some(Ok(Memory::Pooled(_)))) { memory.take()?.ok() } else { None }
    }

    /// Where the contents are or will be. Blocks until the program that gives them has started.
    pub fn address(&self) -> Result<Address> {
        if self.memory.get().is_none() {
            // In a forked child that program will never start.
            self.issued.outcome().transpose()?;
        }
        self.memory.wait().as_ref().map(Memory::address).map_err(Error::clone)
    }

    /// The event of the contents being complete.
    pub fn ready(&self) -> &Event {
        &self.done
    }

    /// Blocks until work in the device's stream may read the contents, and says where they are.
    pub fn wait_until_issued(&self) -> Result<Address> {
        self.issued.wait()?;
        self.address()
    }
}

/// The size of a tensor whose shape comes from outside.
pub fn checked_bytes(ty: &Type) -> Result<usize> {
    let bytes = ty.shape.iter().try_fold(ty.dtype.size(), |bytes, &n| bytes.checked_mul(n));
    bytes.ok_or_else(|| Error::invalid(format!("{ty} is too large to address")))
}

impl Buffer {
    pub(crate) fn new(queue: &Arc<Queue>, ty: Arc<Type>, contents: Arc<Contents>) -> Self {
        Self { queue: Arc::clone(queue), ty, contents: Mutex::new(Some(contents)) }
    }

    /// A buffer whose memory `fill` gets the address of.
    pub(crate) fn filled(
        queue: &Arc<Queue>,
        ty: Arc<Type>,
        fill: impl FnOnce(Address) -> Result<()>,
    ) -> Result<Self> {
        let memory = queue.device().pool().allocate(checked_bytes(&ty)?)?;
        if ty.bytes() > 0 {
            fill(memory.address())?;
        }
        Ok(Self::new(queue, ty, Contents::issued(Memory::Pooled(memory), queue.mark()?)))
    }

    /// A buffer of zeros.
    pub fn zeros(queue: &Arc<Queue>, ty: Type) -> Result<Self> {
        const ZERO: [u8; 16] = [0; 16];
        checked_bytes(&ty)?;
        let strides = vec![0; ty.rank()];
        // SAFETY: with strides of zero only one element is read, and none is larger than `ZERO`.
        let zeros = unsafe { Strided::new(ZERO.as_ptr(), ty.dtype.size(), &ty.shape, &strides) };
        Self::from_host(queue, ty, &zeros)
    }

    /// A copy of `data`, which may change as soon as this returns.
    pub fn from_host(queue: &Arc<Queue>, ty: Type, data: &Strided) -> Result<Self> {
        let (device, bytes, mask) = (queue.device(), checked_bytes(&ty)?, narrow_mask(ty.dtype));
        if bytes != data.bytes() {
            return Err(Error::invalid(format!("{} bytes do not fill {ty}", data.bytes())));
        }
        Self::filled(queue, Arc::new(ty), |to| match (data.as_dense(), mask) {
            // SAFETY: `to` is a new block of this size.
            (Some(dense), None) => unsafe { device.upload(to, dense) },
            (None, None) if device.info().is_host => {
                // SAFETY: `to` is a new block of this size, in the host's memory.
                data.copy_to(unsafe { std::slice::from_raw_parts_mut(to as *mut _, bytes) });
                Ok(())
            }
            _ => {
                let mut dense = host_bytes(bytes, |to| {
                    data.copy_to(to);
                    Ok(())
                })?;
                if let Some(mask) = mask {
                    dense.iter_mut().for_each(|byte| *byte &= mask);
                }
                // SAFETY: `to` is a new block of this size.
                unsafe { device.upload(to, &dense) }
            }
        })
    }

    /// Whether a tensor of `dtype` at `address` can serve as a buffer as it is.
    pub fn can_wrap(dtype: DType, address: Address) -> bool {
        address.is_multiple_of(MIN_ALIGNMENT) && narrow_mask(dtype).is_none()
    }

    /// A buffer over memory that `owner` keeps alive. Fusee never writes to it.
    ///
    /// # Safety
    /// `address` starts a dense `ty` on the device, which [`Buffer::can_wrap`] accepts.
    pub unsafe fn wrap(
        queue: &Arc<Queue>,
        ty: Type,
        address: Address,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let foreign = Foreign { address, queue: Arc::clone(queue), _owner: Box::new(owner) };
        let contents = Contents::issued(Memory::Foreign(Box::new(foreign)), Event::DONE);
        Self::new(queue, Arc::new(ty), contents)
    }

    /// A copy of a tensor that is on the device already. The original may go once this returns.
    ///
    /// # Safety
    /// `address` starts a dense `ty` on the device.
    pub unsafe fn copy_of(queue: &Arc<Queue>, ty: Type, address: Address) -> Result<Self> {
        let (device, bytes) = (queue.device(), ty.bytes());
        if narrow_mask(ty.dtype).is_some() {
            // SAFETY: by this function's contract.
            let dense = host_bytes(bytes, |to| unsafe { device.download(to, address) })?;
            return Self::from_host(queue, ty, &dense[..].into());
        }
        // SAFETY: by this function's contract; `to` is a new block of the same size.
        let copy =
            Self::filled(queue, Arc::new(ty), |to| unsafe { device.copy(to, address, bytes) });
        queue.synchronize().and(copy)
    }

    /// The device that holds the buffer.
    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// The element type and shape.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// A share in the buffer's memory.
    pub fn contents(&self) -> Result<Arc<Contents>> {
        let contents = lock(&self.contents).clone();
        contents.ok_or_else(|| Error::invalid("the buffer has been deleted or donated"))
    }

    /// Gives up the memory. Work that still needs it keeps it until then.
    pub fn delete(&self) {
        // Dropping foreign memory runs its owner's code, which must not find the lock held.
        let contents = lock(&self.contents).take();
        drop(contents);
    }

    /// Whether the buffer has been deleted or donated.
    pub fn is_deleted(&self) -> bool {
        lock(&self.contents).is_none()
    }

    /// Waits for the contents, and returns a copy.
    pub fn to_host(&self) -> Result<Vec<u8>> {
        let contents = self.contents()?;
        // SAFETY: the contents have the buffer's size.
        host_bytes(self.ty.bytes(), |to| unsafe { contents.download(&self.queue, to) })
    }

    /// Waits for the contents, and copies them over `to`, which has their size.
    pub fn read_into(&self, to: &mut [u8]) -> Result<()> {
        assert_eq!(to.len(), self.ty.bytes());
        let to = std::ptr::from_mut(to) as *mut [MaybeUninit<u8>];
        // SAFETY: the sizes agree, and a download writes only initialised bytes.
        unsafe { self.contents()?.download(&self.queue, &mut *to) }
    }

    /// Where foreign code in the device's stream may overwrite the contents. They are copied first
    /// if anyone else has a share in them. [`Buffer::mark_written`] must follow that code.
    pub fn address_to_write(&mut self) -> Result<Address> {
        self.contents()?.wait_until_issued()?;
        let is_own = |contents: &mut Arc<Contents>| {
            Arc::get_mut(contents)
                .is_some_and(|own| matches!(own.memory.get(), Some(Ok(Memory::Pooled(_)))))
        };
        if !lock(&self.contents).as_mut().is_some_and(is_own) {
            *self = self.copy_to(&self.queue)?;
        }
        self.contents()?.address()
    }

    /// Makes the contents ready only when all that is now in the device's stream is done.
    pub fn mark_written(&mut self) -> Result<()> {
        let done = self.queue.mark()?;
        if let Some(contents) = lock(&self.contents).as_mut().and_then(Arc::get_mut) {
            contents.done = done;
        }
        Ok(())
    }

    /// A copy on the same device or another. Blocks until the contents are issued.
    pub fn copy_to(&self, queue: &Arc<Queue>) -> Result<Self> {
        let (contents, bytes) = (self.contents()?, self.ty.bytes());
        let from = contents.wait_until_issued()?;
        let (source, target) = (self.queue.device(), queue.device());
        // SAFETY: both ends have `bytes` bytes, `to` is new, and a host's addresses are pointers.
        Self::filled(queue, Arc::clone(&self.ty), |to| unsafe {
            if Arc::ptr_eq(&self.queue, queue) {
                target.copy(to, from, bytes)
            } else if source.info().is_host {
                target.upload(to, std::slice::from_raw_parts(from as *const u8, bytes))
            } else if target.info().is_host {
                source.download(std::slice::from_raw_parts_mut(to as *mut _, bytes), from)
            } else {
                target.upload(to, &host_bytes(bytes, |to| source.download(to, from))?)
            }
        })
    }
}

impl Contents {
    /// Waits for the contents, and copies them over `to`.
    ///
    /// # Safety
    /// `queue` and the size of `to` are those of the buffer that the contents came from.
    pub unsafe fn download(&self, queue: &Queue, to: &mut [MaybeUninit<u8>]) -> Result<()> {
        let from = self.wait_until_issued()?;
        if let Some(Ok(Memory::Foreign(_))) = self.memory.get().filter(|_| !to.is_empty()) {
            // Its owner's work comes before what is queued now, and no event tells of it.
            // SAFETY: by this function's contract.
            return unsafe { queue.device().download(to, from) };
        }
        self.done.wait()?;
        // SAFETY: by this function's contract, and the contents are complete.
        if to.is_empty() { Ok(()) } else { unsafe { queue.device().download_finished(to, from) } }
    }
}

/// The bits that a type narrower than a byte uses. Others' arrays may hold anything in the rest.
fn narrow_mask(dtype: DType) -> Option<u8> {
    (2..8).contains(&dtype.bits()).then(|| (1 << dtype.bits()) - 1)
}

/// A vector of `len` bytes, all of which `fill` writes unless it fails.
pub(crate) fn host_bytes(
    len: usize,
    fill: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| out_of_host_memory(len))?;
    fill(&mut bytes.spare_capacity_mut()[..len])?;
    // SAFETY: `fill` has written them.
    unsafe { bytes.set_len(len) };
    Ok(bytes)
}
