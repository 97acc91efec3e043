//! Internal to Fusee, with no stable interface: schedules and PTX for NVIDIA GPUs.

#![forbid(unsafe_code)]

mod arch;
mod print;
mod schedule;
mod sort;
mod steer;
mod thin;

pub use arch::{Arch, STATIC_SHARED};
pub use print::{PrintFrom, entry, module_header, printing_entry};
pub use schedule::{BUSY, lower, lower_for, scheduler};
pub use sort::{Launch, Sort, argsort};
pub use steer::{COPY_THREADS, steering_module};
pub use thin::thin_product;
