//! A tensor compiler and runtime for CPUs and NVIDIA GPUs.
//!
//! A [`Client`] compiles StableHLO into an [`Executable`], which runs on the [`Buffer`]s of a
//! [`Device`].
//!
//! ```
//! use fusee::{Client, DType, Options};
//!
//! let program = "
//!     func.func @main(%x: tensor<3xi8>) -> tensor<3xi8> {
//!       %squares = stablehlo.multiply %x, %x : tensor<3xi8>
//!       return %squares : tensor<3xi8>
//!     }";
//! let client = Client::cpu(&Options::from_env()?)?;
//! let device = &client.devices()[0];
//! let executable = client.compile(program.as_bytes(), device)?;
//!
//! let x = device.upload(DType::I8, &[3], &[2, 3, 4])?;
//! let results = executable.run(&[&x])?;
//! assert_eq!(results[0].download()?, [4, 9, 16]);
//! # Ok::<(), fusee::Error>(())
//! ```

#![forbid(unsafe_code)]

mod buffer;
mod client;
mod compile;
mod cost;
mod executable;
mod options;

pub use buffer::Buffer;
pub use client::{Client, Device};
pub use executable::Executable;
pub use fusee_graph::DType;
pub use fusee_runtime::{Error, ErrorKind, MemoryStats, Result};
pub use options::Options;

/// What Fusee's own plugin and command need besides. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use fusee_graph::{
        Attribute, CustomCall, DType, Dims, Sharding, Type, inverse, pick, strides,
    };
    pub use fusee_import::STABLEHLO_VERSION;
    pub use fusee_runtime::{
        Address, Allocation, Argument, Buffer, Call, Contents, Device, Error, ErrorKind, Event,
        HostFunction, Linker, Queue, Result, Strided, catch_panic, checked_bytes, trace,
    };

    pub use crate::compile::{Compiled, compile, compile_program, on_deep_stack};

    /// The runtime's side of a device.
    pub fn queue(device: &crate::Device) -> &std::sync::Arc<Queue> {
        &device.0
    }

    /// The public side of an executable that was compiled for `device`.
    pub fn executable(compiled: Compiled, device: &crate::Device) -> crate::Executable {
        crate::Executable { inner: compiled.executable, device: device.clone() }
    }
}
