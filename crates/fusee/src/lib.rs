//! A tensor compiler and runtime for CPUs and NVIDIA GPUs.
//!
//! A [`Program`] is read from StableHLO or HLO, or made by a [`Builder`]. A [`Client`] has
//! [`Device`]s, and each compiles programs into [`Executable`]s, which run on its [`Buffer`]s.
//!
//! ```
//! use fusee::{Client, Options, Program};
//!
//! let program = Program::from_bytes(
//!     "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
//!        %squares = stablehlo.multiply %x, %x : tensor<3xf32>
//!        return %squares : tensor<3xf32>
//!      }",
//! )?;
//! let client = Client::cpu(&Options::from_env()?)?;
//! let device = &client.devices()[0];
//! let executable = device.compile(&program)?;
//!
//! let x = device.upload(&[3], &[2.0f32, 3.0, 4.0])?;
//! let results = executable.run(&[&x])?;
//! assert_eq!(results[0].to_vec::<f32>()?, [4.0, 9.0, 16.0]);
//! # Ok::<(), fusee::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Update a buffer in place | [`Executable::run_donating`] |
//! | Store an executable, or compile for a GPU that is not present | [`Saved`] |
//! | Trade buffers with a running loop | [`Infeed`], [`Outfeed`] |
//! | Launch your own PTX | [`cuda`] |
//!
//! Every type is `Send` and `Sync`. The default feature `ndarray` converts that crate's arrays.

// Only launching a user's kernel is unsafe.
#![deny(unsafe_code)]

#[cfg(feature = "ndarray")]
mod array;
mod buffer;
mod builder;
mod client;
mod compile;
mod cost;
pub mod cuda;
mod device;
mod element;
mod error;
mod executable;
mod feed;
mod file;
#[doc(hidden)]
pub mod internal;
mod listing;
mod options;
mod program;
mod saved;
mod shape;
mod spelling;
mod target;

pub use buffer::Buffer;
pub use builder::{Builder, Value, Values};
pub use client::Client;
pub use device::{Device, MemoryStats};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use executable::{Argument, Executable};
pub use feed::{Infeed, Outfeed};
pub use options::{Cache, Options, PrintFrom};
pub use program::Program;
pub use saved::Saved;
pub use shape::{DType, Shape};
pub use target::Target;

/// Runs the manual's Rust.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
