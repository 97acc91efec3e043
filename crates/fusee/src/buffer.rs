//! Tensors on a device, and their way to and from the host.

use std::fmt;

use fusee_runtime as runtime;

use crate::{DType, Device, Element, Error, Result, Shape};

/// A tensor on a device. Dropping it frees its memory.
///
/// Its contents may still be on their way. It can be passed to a program before they are ready.
pub struct Buffer {
    pub(crate) inner: runtime::Buffer,
    shape: Shape,
}

impl Buffer {
    pub(crate) fn new(inner: runtime::Buffer) -> Self {
        Self { shape: Shape(inner.ty().clone()), inner }
    }

    /// The element type and the dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Blocks until the contents are ready. A failure of the program that gives them appears here.
    pub fn wait(&self) -> Result<()> {
        Ok(self.inner.contents()?.ready().wait()?)
    }

    /// Waits for the contents, and copies them to the host in row-major order.
    ///
    /// It is an error if `T` is not the type of the elements.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.shape.dtype() {
            let message =
                format!("the buffer is {}, and cannot be read as {}", self.shape, T::DTYPE);
            return Err(Error::invalid(message));
        }
        self.wait()?;
        let (count, mut raw) = (self.shape.0.count(), Vec::new());
        raw.try_reserve_exact(count)
            .map_err(|_| runtime::out_of_host_memory(self.shape.0.bytes()))?;
        raw.resize(count, bytemuck::Zeroable::zeroed());
        self.inner.read_into(bytemuck::cast_slice_mut::<T::Raw, u8>(&mut raw))?;
        Ok(T::from_raw(raw))
    }

    /// As [`Buffer::to_vec`], for elements of any type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.inner.to_host()?)
    }

    /// A copy on `device`, which may be the same one or of another client.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        Ok(Self::new(self.inner.copy_to(&device.queue)?))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.shape).finish()
    }
}

/// Making buffers.
impl Device {
    /// Copies a tensor with these dimensions to the device. `elements` are in row-major order.
    pub fn upload<T: Element>(&self, dims: &[usize], elements: &[T]) -> Result<Buffer> {
        self.upload_bytes(&Shape::new(T::DTYPE, dims), bytemuck::cast_slice(elements))
    }

    /// As [`Device::upload`], for elements of any type.
    pub fn upload_bytes(&self, shape: &Shape, bytes: &[u8]) -> Result<Buffer> {
        let (wanted, given) = (runtime::checked_bytes(&shape.0)?, bytes.len());
        if wanted != given {
            return Err(Error::invalid(format!("{shape} takes {wanted} bytes, but got {given}")));
        }
        if shape.dtype() == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) > 1 {
            return Err(Error::invalid(format!("each byte of {shape} must be 0 or 1")));
        }
        Ok(Buffer::new(runtime::Buffer::from_host(&self.queue, shape.0.clone(), &bytes.into())?))
    }

    /// A buffer in which every bit is zero.
    pub fn zeros(&self, shape: &Shape) -> Result<Buffer> {
        Ok(Buffer::new(runtime::Buffer::zeros(&self.queue, shape.0.clone())?))
    }
}
