//! Internal to Fusee: PTX for NVIDIA GPUs.

#![forbid(unsafe_code)]

mod arch;
mod print;
mod schedule;
mod sort;

pub use arch::Arch;
pub use print::{entry, module_header};
pub use schedule::{BUSY, lower, lower_for};
pub use sort::{Launch, Sort, argsort};
