//! Internal to Fusee, with no stable interface: from a graph to steps over assigned buffers.

#![forbid(unsafe_code)]

mod expand;
mod plan;
mod target;

pub use plan::{
    Base, Fused, Inline, Kernel, LibraryCall, Output, POLL, Place, Plan, Resident, Step,
};
pub use target::Target;
