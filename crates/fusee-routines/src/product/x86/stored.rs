//! Loads that widen or join halves, and rounding to 16 bits.

// Each body is one use of instructions whose conditions the traits pass to their callers.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use crate::product::stored::{Brain, Half, Round};
use crate::product::vector::{Load, LoadHalves};

macro_rules! as_is {
    ($element:ty, $vector:ty, $halves:ident) => {
        impl LoadHalves<$vector> for $element {
            #[inline(always)]
            unsafe fn load_halves(high: *const Self, low: *const Self) -> $vector {
                $halves(high, low)
            }

            #[inline(always)]
            unsafe fn load_one(from: *const Self) -> Self {
                *from
            }
        }
    };
}
as_is!(f32, __m256, _mm256_loadu2_m128);
as_is!(f64, __m256d, _mm256_loadu2_m128d);

macro_rules! narrow {
    ($type:ty, |$bits:ident| $eight:expr, $sixteen:expr, $round:expr) => {
        impl Load<__m256> for $type {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> __m256 {
                let $bits = _mm_loadu_si128(from.cast());
                $eight
            }
        }

        impl Load<__m512> for $type {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> __m512 {
                let $bits = _mm256_loadu_si256(from.cast());
                $sixteen
            }
        }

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

        impl Round for $type {
            #[inline(always)]
            unsafe fn round(values: __m256) -> [Self; 8] {
                bytemuck::cast($round(values))
            }
        }
    };
}
narrow!(
    Half,
    |bits| _mm256_cvtph_ps(bits),
    _mm512_cvtph_ps(bits),
    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
);
narrow!(
    Brain,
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
