//! Internal to Fusee, with no stable interface: schedules and PTX for NVIDIA GPUs.

#![forbid(unsafe_code)]

mod arch;
mod factor;
mod print;
mod routine;
mod schedule;
mod sort;
mod steer;
mod thin;

pub use arch::{Arch, STATIC_SHARED};
pub use print::{PrintFrom, entry, module_header, printing_entry};
pub use routine::{Launch, Sequence, routine_kernels};
pub use schedule::{BUSY, lower, lower_for, scheduler};
pub use steer::{COPY_THREADS, steering_module};
