//! Compiled programs.

use std::fmt;
use std::sync::Arc;

use fusee_runtime as runtime;

use crate::{Buffer, Device, Result, Saved, Shape};

/// A program that is compiled for a device. Several threads may run it at once, and cloning is cheap.
#[derive(Clone)]
pub struct Executable(Arc<Contents>);

struct Contents {
    runtime: runtime::Executable,
    source: Arc<[u8]>,
    parameters: Vec<Shape>,
    results: Vec<Shape>,
    device: Device,
}

/// An argument of [`Executable::run_donating`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// The caller keeps the buffer, unchanged.
    Borrowed(&'a Buffer),
    /// The caller gives the buffer up, so that a result may take over its memory.
    Donated(Buffer),
}

impl Executable {
    pub(crate) fn new(runtime: runtime::Executable, source: Arc<[u8]>, device: &Device) -> Self {
        let (parameters, results) =
            (Shape::list(runtime.parameters()), Shape::list(runtime.results()));
        Self(Arc::new(Contents { runtime, source, parameters, results, device: device.clone() }))
    }

    pub(crate) fn runtime(&self) -> &runtime::Executable {
        &self.0.runtime
    }

    /// What it takes.
    pub fn parameters(&self) -> &[Shape] {
        &self.0.parameters
    }

    /// What it gives.
    pub fn results(&self) -> &[Shape] {
        &self.0.results
    }

    /// Starts the program, and returns its results, which may not be ready yet. A failure after the
    /// start appears when they are waited for.
    ///
    /// The arguments stay as they are. A parameter that the program marks as donated is copied.
    pub fn run(&self, arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        self.start(arguments.iter().map(|buffer| (*buffer, true)))
    }

    /// As [`Executable::run`], but some arguments may be given up. Where the program marks the
    /// parameter as donated, a result takes over its memory with no copy.
    ///
    /// ```
    /// use fusee::{Argument, Builder, DType, Shape};
    ///
    /// # let client = fusee::Client::cpu(&fusee::Options::default())?;
    /// # let device = &client.devices()[0];
    /// let mut b = Builder::new("accumulate");
    /// let total = b.donated_parameter(&Shape::new(DType::I32, &[2]))?;
    /// let step = b.parameter(&Shape::new(DType::I32, &[2]))?;
    /// let sum = b.add(total, step)?;
    /// let accumulate = device.compile(&b.finish(&[sum])?)?;
    ///
    /// let (mut total, step) = (device.upload(&[2], &[0, 0])?, device.upload(&[2], &[1, 2])?);
    /// for _ in 0..5 {
    ///     let arguments = [Argument::Donated(total), Argument::Borrowed(&step)];
    ///     total = accumulate.run_donating(arguments)?.remove(0);
    /// }
    /// assert_eq!(total.to_vec::<i32>()?, [5, 10]);
    /// # Ok::<(), fusee::Error>(())
    /// ```
    pub fn run_donating<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<Vec<Buffer>> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        self.start(arguments.iter().map(|argument| match argument {
            Argument::Borrowed(buffer) => (*buffer, true),
            Argument::Donated(buffer) => (buffer, false),
        }))
    }

    /// Each buffer comes with whether it must survive.
    fn start<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a Buffer, bool)>,
    ) -> Result<Vec<Buffer>> {
        let arguments: Vec<_> = arguments
            .map(|(buffer, keep)| runtime::Argument { buffer: &buffer.inner, keep })
            .collect();
        let call =
            runtime::Call { queue: &self.0.device.queue, arguments: &arguments, context: &() };
        let executions = self.0.runtime.execute(&[call])?;
        Ok(executions
            .into_iter()
            .flat_map(|execution| execution.results)
            .map(Buffer::new)
            .collect())
    }

    /// The form in which it can be stored, and loaded by another process.
    pub fn save(&self) -> Result<Saved> {
        Saved::of(Arc::clone(&self.0.source), &[], &self.0.device, &self.0.runtime)
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("parameters", &self.parameters())
            .field("results", &self.results())
            .field("device", &self.0.device)
            .finish()
    }
}
