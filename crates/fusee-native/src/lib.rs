//! Internal to Fusee: machine code for CPUs.

// Only the tests run the code that this crate makes.
#![cfg_attr(not(test), forbid(unsafe_code))]

mod allocate;
mod arm;
mod code;
mod interleave;
mod schedule;
mod select;
#[cfg(all(test, unix))]
mod tests;
mod write;
mod x86;

use fusee_kernel::lane::{Function, Machine};
use fusee_plan::Kernel;

pub use schedule::{describe, lower_for};

/// An instruction set that code can be made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// x86-64 with AVX2, FMA, F16C and BMI2: 8 lanes.
    Avx2,
    /// Also AVX-512 F, VL, BW and DQ: 16 lanes.
    Avx512,
    /// AArch64 with NEON: 8 lanes, in pairs of registers. Its 32 registers then hold what AVX2's 16
    /// do, so one schedule suits both, and sums have the same order.
    Neon,
}

impl Isa {
    /// What the lane IR may assume of this instruction set.
    pub fn machine(self) -> Machine {
        let width = match self {
            Isa::Avx2 | Isa::Neon => 8,
            Isa::Avx512 => 16,
        };
        Machine { width, estimates: false, bfloat: false }
    }
}

/// What generated code calls for a `Stmt::Call`. A caller may put its own data after it.
#[repr(C)]
pub struct Host {
    /// Receives this structure and the call's number. An answer other than zero ends the function.
    pub call: unsafe extern "C" fn(*const Host, u32) -> u32,
}

/// The type of assembled code: it takes the arguments, the task's number and the host.
pub type Entry = unsafe extern "C" fn(args: *const u64, task: u64, host: *const Host);

/// Position-independent code for `function`, to be loaded at a multiple of 64 bytes and called
/// there as an [`Entry`].
pub fn assemble(function: &Function, isa: Isa) -> Vec<u8> {
    assert!(function.width == isa.machine().width && function.warps == 1, "not for {isa:?}");
    match isa {
        Isa::Avx2 | Isa::Avx512 => x86::assemble(function, isa),
        Isa::Neon => arm::assemble(function),
    }
}

/// The function that computes `kernel` on `isa`.
pub fn lower(kernel: &Kernel, isa: Isa) -> Function {
    lower_for(kernel, isa.machine())
}
