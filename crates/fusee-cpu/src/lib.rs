//! Internal to Fusee: the CPU device.
//!
//! It turns a plan's kernels into machine code and its library calls into routines, and runs both
//! on one pool of threads.

mod code;
mod device;
mod float_mode;
mod isa;
mod library;
pub mod mpi;
mod pages;
mod pool;
mod processor;

pub use device::Cpu;
pub use isa::{features, instruction_set, known_features};
