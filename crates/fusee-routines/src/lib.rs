//! Internal to Fusee: numerical routines for CPUs.
//!
//! A routine is a plain description with a `run` method. It takes its arrays as bytes, aligned for
//! their elements, so that no entry point is generic and all the numerical code is compiled once,
//! here. A buffer that is too short for its description is the caller's bug, and panics.
//!
//! Threads come from the caller, as [`Workers`]. Results never depend on how many there are.

mod conv;
mod fft;
mod libraries;
mod linalg;
mod number;
mod product;
mod scratch;
mod sort;
mod workers;

pub use conv::{Convolution, ConvolutionAxis, ConvolutionKind};
pub use fft::{Fft, FftKind};
pub use linalg::{Factorisation, Linalg, MatrixOp, SingularVectors};
pub use number::Number;
pub use product::{Activation, Addend, Epilogue, Layout, Narrow, Operands, Product};
pub use scratch::{OutOfMemory, attempt};
pub use sort::Argsort;
pub use workers::{Serial, Workers};
