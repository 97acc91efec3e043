//! The PJRT plugin of Fusee: the C interface through which JAX compiles and runs programs.
//!
//! `abi` holds the interface's vocabulary and its table of functions. Each other module serves the
//! functions of one kind of object.

mod abi;
mod buffer;
mod client;
mod cluster;
mod command;
mod compile;
mod device;
mod element;
mod event;
mod executable;
mod execute;
mod host;
mod interrupt;
mod layout;
mod memory;
mod placement;
mod profiler;
mod protobuf;
mod transfer;

use std::ffi::c_void;

/// The one symbol that a PJRT caller looks up. It returns a `PJRT_Api`.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const c_void {
    (&raw const abi::table::API).cast()
}
