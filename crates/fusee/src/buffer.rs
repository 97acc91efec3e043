//! Tensors on a device.

use crate::{DType, Result};

/// A tensor on a device. It may be passed to a program before its contents are ready.
pub struct Buffer(pub(crate) fusee_runtime::Buffer);

impl Buffer {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.ty().dtype
    }

    /// The extent of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.0.ty().shape
    }

    /// Blocks until the contents are ready. A failure of the program that gives them appears here.
    pub fn wait(&self) -> Result<()> {
        self.0.contents()?.ready().wait()
    }

    /// Waits for the contents, and copies them to the host in row-major order.
    pub fn download(&self) -> Result<Vec<u8>> {
        self.0.to_host()
    }
}
