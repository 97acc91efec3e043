//! Internal to Fusee: the CUDA device.
//!
//! Nothing of NVIDIA's is needed to build this crate. The driver is opened when a GPU is asked for,
//! and each library when a program first needs it.

mod device;
mod driver;
mod kernels;
mod libraries;
mod loader;
mod parallel;
mod program;
mod small;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device::Cuda;

/// Locks `mutex`. No state here is left half changed by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
