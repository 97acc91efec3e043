//! Internal to Fusee: the CUDA device.
//!
//! Nothing of NVIDIA's is needed to build this crate. The driver is opened when a GPU is asked for,
//! and each library when a program first needs it.

mod background;
mod custom;
mod device;
mod driver;
mod generate;
mod kernels;
mod libraries;
mod loader;
mod nccl;
pub mod offline;
mod once;
mod parallel;
mod precompiled;
mod program;
mod record;
pub mod survey;
#[cfg(test)]
mod tests;
mod tuner;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use custom::{Kernel, Module};
pub use device::Cuda;
pub use fusee_ptx::{Arch, PrintFrom};
pub use precompiled::{Adopted, Precompiled};

/// Locks `mutex`. No state here is left half changed by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
