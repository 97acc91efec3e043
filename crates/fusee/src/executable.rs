//! Compiled programs.

use fusee_graph::Type;
use fusee_runtime::{Argument, Call};

use crate::{Buffer, DType, Device, Result};

/// A program that is compiled for a device. Several threads may run it at once.
pub struct Executable {
    pub(crate) inner: fusee_runtime::Executable,
    pub(crate) device: Device,
}

impl Executable {
    /// The element type and shape of each parameter. Tuples are flattened.
    pub fn parameters(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.inner.parameters().map(parts)
    }

    /// The element type and shape of each result. Tuples are flattened.
    pub fn results(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.inner.results().map(parts)
    }

    /// Starts the program, and returns its results, which may not be ready yet.
    ///
    /// An argument that the program donates to a result is used up: later uses of it are errors.
    pub fn run(&self, arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        let arguments = arguments.iter().map(|buffer| Argument { buffer: &buffer.0, keep: false });
        let arguments: Vec<_> = arguments.collect();
        let call = Call { queue: &self.device.0, arguments: &arguments, context: &() };
        let executions = self.inner.execute(&[call])?;
        Ok(executions.into_iter().flat_map(|execution| execution.results).map(Buffer).collect())
    }
}

fn parts(ty: &Type) -> (DType, &[usize]) {
    (ty.dtype, &ty.shape)
}
