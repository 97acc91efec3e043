//! The registers of AVX2 and AVX-512, as vectors.

use std::arch::x86_64::*;

use crate::product::vector::{LoadHalves, Transpose, Vector};

macro_rules! vector {
    ($vector:ty, $element:ty, $mask:ty, $splat:ident, $load:ident, $store:ident, $fma:ident,
     mask($count:ident) $make_mask:expr,
     load($from:ident, $load_mask:ident) $load_masked:expr,
     $store_masked:ident,
     sum($value:ident) $sum:expr) => {
        // Each body is one use of instructions whose conditions the trait passes to its caller.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Vector for $vector {
            type Element = $element;
            type Mask = $mask;
            const LANES: usize = size_of::<$vector>() / size_of::<$element>();

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                $load(from)
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                $store(to, self)
            }

            #[inline(always)]
            unsafe fn mask($count: usize) -> $mask {
                $make_mask
            }

            #[inline(always)]
            unsafe fn load_masked($from: *const $element, $load_mask: $mask) -> Self {
                $load_masked
            }

            #[inline(always)]
            unsafe fn store_masked(self, to: *mut $element, mask: $mask) {
                $store_masked(to, mask, self)
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                $fma(self, factor, addend)
            }

            #[inline(always)]
            unsafe fn sum(self) -> $element {
                let $value = self;
                $sum
            }
        }
    };
}

vector!(__m256, f32, __m256i, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_fmadd_ps,
    mask(count) {
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    },
    load(from, mask) _mm256_maskload_ps(from, mask),
    _mm256_maskstore_ps,
    sum(value) {
        let four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps::<1>(value));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }
);
vector!(__m256d, f64, __m256i, _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_fmadd_pd,
    mask(count) _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), _mm256_setr_epi64x(0, 1, 2, 3)),
    load(from, mask) _mm256_maskload_pd(from, mask),
    _mm256_maskstore_pd,
    sum(value) {
        let two = _mm_add_pd(_mm256_castpd256_pd128(value), _mm256_extractf128_pd::<1>(value));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    }
);
vector!(__m512, f32, u16, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_fmadd_ps,
    mask(count) ((1u32 << count) - 1) as u16,
    load(from, mask) _mm512_maskz_loadu_ps(mask, from),
    _mm512_mask_storeu_ps,
    sum(value) _mm512_reduce_add_ps(value)
);
vector!(__m512d, f64, u8, _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_fmadd_pd,
    mask(count) ((1u32 << count) - 1) as u8,
    load(from, mask) _mm512_maskz_loadu_pd(mask, from),
    _mm512_mask_storeu_pd,
    sum(value) _mm512_reduce_add_pd(value)
);

// Joining halves as they are loaded spares the shuffle unit a third of the work.
impl Transpose for __m256 {
    #[inline(always)]
    unsafe fn transpose<S: LoadHalves<Self>>(
        lines: &[*const S],
        at: usize,
        to: *mut f32,
        stride: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let a = S::load_halves(lines[4].add(at), lines[0].add(at));
            let b = S::load_halves(lines[5].add(at), lines[1].add(at));
            let c = S::load_halves(lines[6].add(at), lines[2].add(at));
            let d = S::load_halves(lines[7].add(at), lines[3].add(at));
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            _mm256_shuffle_ps::<0x44>(ab_low, cd_low).store(to);
            _mm256_shuffle_ps::<0xee>(ab_low, cd_low).store(to.add(stride));
            _mm256_shuffle_ps::<0x44>(ab_high, cd_high).store(to.add(2 * stride));
            _mm256_shuffle_ps::<0xee>(ab_high, cd_high).store(to.add(3 * stride));
        }
    }
}

impl Transpose for __m256d {
    #[inline(always)]
    unsafe fn transpose<S: LoadHalves<Self>>(
        lines: &[*const S],
        at: usize,
        to: *mut f64,
        stride: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let a = S::load_halves(lines[2].add(at), lines[0].add(at));
            let b = S::load_halves(lines[3].add(at), lines[1].add(at));
            _mm256_unpacklo_pd(a, b).store(to);
            _mm256_unpackhi_pd(a, b).store(to.add(stride));
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(in crate::product) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
