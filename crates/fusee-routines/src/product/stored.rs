//! The types in which operands and results may be stored, while sums are kept in a real one.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable};

use super::kernels::{self, Kernels, uses_avx512};
use super::vector::Vector;
use crate::number::Real;
use crate::workers::Workers;

/// The bits of an IEEE 754 `binary16`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Half(u16);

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

/// A type whose every value is a `T`. The unsafe methods need AVX2 and F16C.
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

/// A type that can be loaded into the lanes of a `V`, under that vector's conditions.
pub(super) trait Load<V: Vector>: Pod {
    unsafe fn load(from: *const Self) -> V;

    /// Loads the first `count` lanes, which `mask` selects, and clears the others.
    #[inline(always)]
    unsafe fn load_first(from: *const Self, count: usize, _mask: V::Mask) -> V {
        let mut lanes = [Self::zeroed(); 16];
        // SAFETY: the caller's promise. No vector has more lanes.
        unsafe {
            if count == V::LANES {
                return Self::load(from);
            }
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }
}

/// A type that can be loaded into each half of a `V` from a different place.
pub(super) trait LoadHalves<V: Vector>: Load<V> {
    unsafe fn load_halves(high: *const Self, low: *const Self) -> V;

    unsafe fn load_one(from: *const Self) -> V::Element;
}

// Each body is one use of instructions whose conditions the traits pass to their callers.
macro_rules! as_is {
    ($element:ty, $narrow:ty, $wide:ty, $halves:ident) => {
        as_is!($element, $narrow);
        as_is!($element, $wide);
        #[allow(unsafe_op_in_unsafe_fn)]
        impl LoadHalves<$narrow> for $element {
            #[inline(always)]
            unsafe fn load_halves(high: *const Self, low: *const Self) -> $narrow {
                $halves(high, low)
            }

            #[inline(always)]
            unsafe fn load_one(from: *const Self) -> Self {
                *from
            }
        }
    };
    ($element:ty, $vector:ty) => {
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Load<$vector> for $element {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> $vector {
                Vector::load(from)
            }

            #[inline(always)]
            unsafe fn load_first(
                from: *const Self,
                _count: usize,
                mask: <$vector as Vector>::Mask,
            ) -> $vector {
                Vector::load_masked(from, mask)
            }
        }
    };
}
as_is!(f32, __m256, __m512, _mm256_loadu2_m128);
as_is!(f64, __m256d, __m512d, _mm256_loadu2_m128d);

macro_rules! narrow {
    ($type:ty, $avx2:ident, $avx512:ident, |$bits:ident| $eight:expr, $sixteen:expr, $round:expr) => {
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Load<__m256> for $type {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> __m256 {
                let $bits = _mm_loadu_si128(from.cast());
                $eight
            }
        }

        #[allow(unsafe_op_in_unsafe_fn)]
        impl Load<__m512> for $type {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> __m512 {
                let $bits = _mm256_loadu_si256(from.cast());
                $sixteen
            }
        }

        #[allow(unsafe_op_in_unsafe_fn)]
        impl LoadHalves<__m256> for $type {
            #[inline(always)]
            unsafe fn load_halves(high: *const Self, low: *const Self) -> __m256 {
                let (high, low) = (_mm_loadl_epi64(high.cast()), _mm_loadl_epi64(low.cast()));
                let $bits = _mm_unpacklo_epi64(low, high);
                $eight
            }

            #[inline(always)]
            unsafe fn load_one(from: *const Self) -> f32 {
                let $bits = _mm_cvtsi32_si128((*from).0.into());
                _mm256_cvtss_f32($eight)
            }
        }

        #[allow(unsafe_op_in_unsafe_fn)]
        impl Stored<f32> for $type {
            fn kernels(workers: &dyn Workers) -> &'static Kernels<f32, Self> {
                if uses_avx512(workers) { &kernels::$avx512 } else { &kernels::$avx2 }
            }

            #[inline(always)]
            unsafe fn widen_all(from: &[Self], to: &mut [f32]) {
                let (from, to) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
                for (from, to) in from.0.iter().zip(to.0) {
                    <Self as Load<__m256>>::load(from.as_ptr()).store(to.as_mut_ptr());
                }
                for (from, to) in from.1.iter().zip(to.1) {
                    *to = Self::load_one(from);
                }
            }

            #[inline(always)]
            unsafe fn round_all(from: &[f32], to: &mut [Self]) {
                let (from, to) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
                for (from, to) in from.0.iter().zip(to.0) {
                    *to = bytemuck::cast($round(_mm256_loadu_ps(from.as_ptr())));
                }
                for (&from, to) in from.1.iter().zip(to.1) {
                    to.0 = _mm_cvtsi128_si32($round(_mm256_set1_ps(from))) as u16;
                }
            }
        }
    };
}
narrow!(
    Half,
    AVX2_F16,
    AVX512_F16,
    |bits| _mm256_cvtph_ps(bits),
    _mm512_cvtph_ps(bits),
    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
);
narrow!(
    Brain,
    AVX2_BF16,
    AVX512_BF16,
    |bits| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits))),
    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
    round_to_brain
);

/// Rounds to nearest, ties to even, and keeps subnormals, which the processor's own would not.
#[inline(always)]
unsafe fn round_to_brain(x: __m256) -> __m128i {
    // SAFETY: the caller has AVX2.
    unsafe {
        let bits = _mm256_castps_si256(x);
        let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
        let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(x, x));
        let upper = _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, is_nan));
        _mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper))
    }
}
