//! Internal to Fusee: PTX for NVIDIA GPUs.

#![forbid(unsafe_code)]

mod arch;
mod print;

pub use arch::Arch;
pub use print::{entry, module_header};
