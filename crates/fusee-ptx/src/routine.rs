//! The routines that our own kernels serve in place of a library.

use fusee_kernel::lane::Function;
use fusee_plan::LibraryCall;

use crate::{Arch, factor, sort, thin};

/// The work of one call.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// The bytes of global memory that it needs besides its operands and results.
    pub scratch: usize,
    /// Each takes the addresses of the operands, the results and the scratch memory, and then
    /// [`Launch::argument`].
    pub kernels: Vec<Function>,
    /// What to run, in order.
    pub launches: Vec<Launch>,
}

/// One run of all the tasks of a kernel of a [`Sequence`].
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The position in [`Sequence::kernels`].
    pub kernel: usize,
    /// The last argument.
    pub argument: u64,
}

impl Sequence {
    /// Adds a kernel, which runs once for each argument below `passes`.
    pub(crate) fn push(&mut self, kernel: Function, passes: u32) {
        let launch = |pass: u32| Launch { kernel: self.kernels.len(), argument: pass.into() };
        self.launches.extend((0..passes).map(launch));
        self.kernels.push(kernel);
    }
}

/// The work of `call` on a card that this many threads keep `busy`, if it is a sort, a thin product,
/// or a factor or solve of small matrices.
pub fn routine_kernels(call: &LibraryCall, arch: Arch, busy: u32) -> Option<Sequence> {
    sort::kernels(call, arch, busy).or_else(|| {
        let mut kernel = factor::kernel(call, arch).or_else(|| thin::thin_product(call, arch))?;
        // It takes the scratch memory and the launch's argument, and ignores them.
        kernel.arguments += 2;
        let mut sequence = Sequence::default();
        sequence.push(kernel, 1);
        Some(sequence)
    })
}
