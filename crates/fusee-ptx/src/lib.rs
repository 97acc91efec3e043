//! Internal to Fusee, with no stable interface: schedules and PTX for NVIDIA GPUs.

#![forbid(unsafe_code)]

mod arch;
mod factor;
mod print;
mod schedule;
mod sort;
mod steer;
mod thin;

pub use arch::{Arch, STATIC_SHARED};
pub use print::{PrintFrom, entry, module_header, printing_entry};
pub use schedule::{BUSY, lower, lower_for, scheduler};
pub use sort::{Launch, Sort, sort_kernels};
pub use steer::{COPY_THREADS, steering_module};

/// The one kernel that serves `call` in place of a library, if there is one: a thin product, or a
/// factor or solve of small matrices. Its arguments are the operands and then the results.
pub fn lone_kernel(
    call: &fusee_plan::LibraryCall,
    arch: Arch,
) -> Option<fusee_kernel::lane::Function> {
    factor::kernel(call, arch).or_else(|| thin::thin_product(call, arch))
}
