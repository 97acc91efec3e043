//! The types in which operands and results may be stored, while sums are kept in a real one.

use bytemuck::{Pod, Zeroable};

use super::arch::{self, F32x8};
use super::kernels::Kernels;
use super::vector::{Load, LoadHalves, Vector};
use crate::number::Real;
use crate::workers::Workers;

/// The bits of an IEEE 754 `binary16`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Half(pub(super) u16);

/// The upper bits of an `f32`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Brain(pub(super) u16);

// SAFETY: each is a `u16`, of which all values are valid.
unsafe impl Zeroable for Half {}
// SAFETY: as above.
unsafe impl Pod for Half {}
// SAFETY: as above.
unsafe impl Zeroable for Brain {}
// SAFETY: as above.
unsafe impl Pod for Brain {}

/// A type whose every value is a `T`. On x86 the unsafe methods need AVX2 and F16C.
pub(crate) trait Stored<T>: Pod + Send + Sync {
    fn kernels(workers: &dyn Workers) -> &'static Kernels<T, Self>;

    /// Converts `from` into as many elements of `to`.
    unsafe fn widen_all(from: &[Self], to: &mut [T]);

    /// Rounds `from` to nearest into as many elements of `to`.
    unsafe fn round_all(from: &[T], to: &mut [Self]);
}

impl<T: Real> Stored<T> for T {
    fn kernels(workers: &dyn Workers) -> &'static Kernels<T> {
        <T as Real>::kernels(workers)
    }

    #[inline(always)]
    unsafe fn widen_all(from: &[T], to: &mut [T]) {
        to.copy_from_slice(from);
    }

    #[inline(always)]
    unsafe fn round_all(from: &[T], to: &mut [T]) {
        to.copy_from_slice(from);
    }
}

/// A type of 16 bits, to which eight floats can be rounded at once.
pub(super) trait Round: LoadHalves<F32x8> {
    /// Rounds to nearest, ties to even, and keeps subnormals.
    unsafe fn round(values: F32x8) -> [Self; 8];
}

macro_rules! narrow {
    ($type:ty, $kernels:ident) => {
        // Each body uses only instructions whose conditions the trait passes to its caller.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Stored<f32> for $type {
            fn kernels(workers: &dyn Workers) -> &'static Kernels<f32, Self> {
                arch::$kernels(workers)
            }

            #[inline(always)]
            unsafe fn widen_all(from: &[Self], to: &mut [f32]) {
                let (from, to) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
                for (from, to) in from.0.iter().zip(to.0) {
                    <Self as Load<F32x8>>::load(from.as_ptr()).store(to.as_mut_ptr());
                }
                for (from, to) in from.1.iter().zip(to.1) {
                    *to = Self::load_one(from);
                }
            }

            #[inline(always)]
            unsafe fn round_all(from: &[f32], to: &mut [Self]) {
                let (from, to) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
                for (from, to) in from.0.iter().zip(to.0) {
                    *to = Self::round(Vector::load(from.as_ptr()));
                }
                for (&from, to) in from.1.iter().zip(to.1) {
                    *to = Self::round(Vector::splat(from))[0];
                }
            }
        }
    };
}
narrow!(Half, f16_kernels);
narrow!(Brain, bf16_kernels);
