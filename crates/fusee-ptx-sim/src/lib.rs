//! Internal to Fusee's tests: runs the PTX that Fusee prints, without a GPU.
//!
//! The simulator reads the text that the driver would be given, and shares no code with the
//! compiler. It is stricter than a card: whatever PTX leaves undefined is a [`Fault`], and so is any
//! pair of accesses whose order no barrier fixes.

mod arithmetic;
mod assembler;
mod decode;
mod matrix;
mod memory;
mod parse;
mod race;
mod run;

use std::ops::Range;
use std::sync::Arc;

pub use assembler::Assembler;
use decode::Instruction;

/// Lanes in a warp.
const WIDTH: usize = 32;

/// One register of each lane of a warp, zero-extended.
type Lanes = [u64; WIDTH];

/// What is wrong with a module, or with one run of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}, in {place}")]
pub struct Fault {
    /// What went wrong.
    pub problem: Problem,
    /// The kernel and the instruction.
    pub place: String,
}

/// The sorts of [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The text is not PTX, or is outside the part of it that is simulated.
    #[error("cannot read `{0}`")]
    Syntax(String),
    /// A card could not run the kernel as it is declared or launched.
    #[error("{0}")]
    Limit(&'static str),
    /// An access at this address leaves its buffer.
    #[error("address {0:#x} is out of bounds")]
    OutOfBounds(u64),
    /// This address is not a multiple of the size of its access.
    #[error("address {0:#x} is misaligned")]
    Misaligned(u64),
    /// Nothing orders a write of this address and another thread's access to it, or a non-coherent
    /// load reads it while the kernel also writes it.
    #[error("threads race on address {0:#x}")]
    Race(u64),
    /// This address of shared memory is read before it is written.
    #[error("shared address {0:#x} is read before it is written")]
    UndefinedMemory(u64),
    /// A register is read before it is written.
    #[error("a register is read before it is written")]
    UndefinedRegister,
    /// An integer division is by zero or overflows.
    #[error("a division is by zero or overflows")]
    Division,
    /// The lanes of a warp disagree at a branch, or the warps of a block at a barrier.
    #[error("threads that must stay together part")]
    Divergence,
    /// A warp waits for a write by a block that a card need not have started.
    #[error("a warp waits for ever")]
    Deadlock,
}

impl Problem {
    fn syntax(text: &str) -> Problem {
        Problem::Syntax(text.chars().take(80).collect())
    }
}

/// The kernels of one PTX text.
pub struct Module {
    kernels: Vec<Arc<Kernel>>,
}

impl Module {
    /// Decodes a module.
    pub fn parse(text: &str) -> Result<Module, Fault> {
        Ok(Module { kernels: parse::module(text)?.into_iter().map(Arc::new).collect() })
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Option<Arc<Kernel>> {
        self.kernels.iter().find(|kernel| kernel.name == name).cloned()
    }
}

/// One entry of a [`Module`].
pub struct Kernel {
    name: String,
    parameters: usize,
    threads: u32,
    shared_bytes: usize,
    slots: Vec<parse::Slot>,
    code: Vec<Instruction>,
    /// The text of each instruction.
    source: Vec<String>,
}

impl Kernel {
    /// The number of 64-bit parameters.
    pub fn parameters(&self) -> usize {
        self.parameters
    }

    /// The number of threads that each block must have.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    /// Runs a one-dimensional grid of `blocks`, which may touch the host's memory within `buffers`.
    ///
    /// # Safety
    ///
    /// Every address in `buffers` that the kernel reads must be valid to read, and every one that it
    /// writes valid to write, until this returns.
    pub unsafe fn launch(
        &self,
        blocks: u32,
        arguments: &[u64],
        buffers: &[Range<usize>],
    ) -> Result<(), Fault> {
        let refuse = |why| Err(Fault { problem: Problem::Limit(why), place: self.name.clone() });
        if arguments.len() != self.parameters {
            return refuse("the number of arguments is wrong");
        }
        if !(1..1 << 31).contains(&blocks) {
            return refuse("the grid is empty or too large");
        }
        // SAFETY: the caller vouches for the buffers, and `memory` does not outlive this call.
        let memory = unsafe { memory::Memory::new(buffers, self.shared_bytes, self.threads) };
        run::grid(self, blocks, arguments, memory)
    }
}
