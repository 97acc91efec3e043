//! The pass between the spectrum of a real signal and that of its samples taken in pairs.
//!
//! It reads and writes from both ends at once, which the compiler does not vectorise.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use num_complex::Complex;
use rustfft::FftNum;

use crate::number::Real;

/// A precision in which transforms run.
pub(super) trait Precision: FftNum + Real {
    /// Does the work of [`untangle`] for as many frequencies as fill whole vectors, and counts them.
    ///
    /// # Safety
    /// An x86 processor has AVX2. `from` and `to` have one length, at least twice that of `twiddles`.
    unsafe fn untangle_vectors(
        from: &[Complex<Self>],
        to: &mut [Complex<Self>],
        twiddles: &[Complex<Self>],
        scale: Self,
    ) -> usize;
}

/// Mixes each frequency but 0 with its mirror image. One function serves both directions.
pub(super) fn untangle<T: Precision>(
    from: &[Complex<T>],
    to: &mut [Complex<T>],
    twiddles: &[Complex<T>],
    scale: T,
) {
    assert!(from.len() == to.len() && from.len() / 2 == twiddles.len());
    #[cfg(target_arch = "aarch64")]
    let has_vectors = true;
    #[cfg(target_arch = "x86_64")]
    let has_vectors = is_x86_feature_detected!("avx2");
    let done = if has_vectors {
        // SAFETY: both conditions are checked.
        unsafe { T::untangle_vectors(from, to, twiddles, scale) }
    } else {
        0
    };
    for (low, twiddle) in twiddles.iter().enumerate().skip(done) {
        let high = from.len() - 1 - low;
        let (a, b) = (from[low], from[high].conj());
        let (even, odd) = ((a + b).scale(scale), (a - b) * twiddle);
        (to[low], to[high]) = (even + odd, (even - odd).conj());
    }
    if !from.len().is_multiple_of(2) {
        to[twiddles.len()] = from[twiddles.len()].conj().scale(scale + scale);
    }
}

macro_rules! precision {
    ($real:ty, $vector:ty, $load:ident, $store:ident, $splat:ident, $add:ident, $sub:ident, $mul:ident, $addsub:expr,
     swap: $swap:expr, real: $re:expr, imaginary: $im:expr, mirror: $mirror:expr) => {
        impl Precision for $real {
            #[cfg_attr(target_arch = "aarch64", target_feature(enable = "neon"))]
            #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
            unsafe fn untangle_vectors(
                from: &[Complex<Self>],
                to: &mut [Complex<Self>],
                twiddles: &[Complex<Self>],
                scale: Self,
            ) -> usize {
                const COUNT: usize = size_of::<$vector>() / size_of::<Complex<$real>>();
                let whole = twiddles.len() / COUNT * COUNT;
                for low in (0..whole).step_by(COUNT) {
                    let high = from.len() - COUNT - low;
                    // SAFETY: `low` stays in the first half, and `high` in the second.
                    unsafe {
                        let read = |values: &[Complex<Self>], at: usize| {
                            $load(values.as_ptr().add(at).cast())
                        };
                        let (a, b, twiddle) =
                            (read(from, low), $mirror(read(from, high)), read(twiddles, low));
                        let (even, gap) = ($mul($add(a, b), $splat(scale)), $sub(a, b));
                        let odd = $addsub($mul(gap, $re(twiddle)), $mul($swap(gap), $im(twiddle)));
                        $store(to.as_mut_ptr().add(low).cast(), $add(even, odd));
                        $store(to.as_mut_ptr().add(high).cast(), $mirror($sub(even, odd)));
                    }
                }
                whole
            }
        }
    };
}

// `mirror` reverses the order of a vector's complex numbers, and conjugates them. `addsub`
// subtracts real parts and adds imaginary ones.
#[cfg(target_arch = "x86_64")]
precision!(f32, __m256, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_set1_ps, _mm256_add_ps, _mm256_sub_ps,
    _mm256_mul_ps, _mm256_addsub_ps,
    swap: _mm256_permute_ps::<0b10_11_00_01>,
    real: _mm256_moveldup_ps,
    imaginary: _mm256_movehdup_ps,
    mirror: |values| {
        let reversed = _mm256_permute4x64_pd::<0b00_01_10_11>(_mm256_castps_pd(values));
        _mm256_castpd_ps(_mm256_xor_pd(reversed, _mm256_set1_pd(-0.0)))
    }
);
#[cfg(target_arch = "x86_64")]
precision!(f64, __m256d, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_set1_pd, _mm256_add_pd, _mm256_sub_pd,
    _mm256_mul_pd, _mm256_addsub_pd,
    swap: _mm256_permute_pd::<0b0101>,
    real: _mm256_movedup_pd,
    imaginary: _mm256_permute_pd::<0b1111>,
    mirror: |values| {
        let reversed = _mm256_permute4x64_pd::<0b01_00_11_10>(values);
        _mm256_xor_pd(reversed, _mm256_setr_pd(0.0, -0.0, 0.0, -0.0))
    }
);
#[cfg(target_arch = "aarch64")]
precision!(f32, float32x4_t, vld1q_f32, vst1q_f32, vdupq_n_f32, vaddq_f32, vsubq_f32, vmulq_f32,
    |a, b| vfmaq_f32(a, b, vld1q_f32([-1.0, 1.0, -1.0, 1.0].as_ptr())),
    swap: vrev64q_f32,
    real: |values| vtrn1q_f32(values, values),
    imaginary: |values| vtrn2q_f32(values, values),
    mirror: |values| {
        vmulq_f32(vextq_f32::<2>(values, values), vld1q_f32([1.0, -1.0, 1.0, -1.0].as_ptr()))
    }
);
#[cfg(target_arch = "aarch64")]
precision!(f64, float64x2_t, vld1q_f64, vst1q_f64, vdupq_n_f64, vaddq_f64, vsubq_f64, vmulq_f64,
    |a, b| vfmaq_f64(a, b, vld1q_f64([-1.0, 1.0].as_ptr())),
    swap: |values| vextq_f64::<1>(values, values),
    real: vdupq_laneq_f64::<0>,
    imaginary: vdupq_laneq_f64::<1>,
    mirror: |values| vmulq_f64(values, vld1q_f64([1.0, -1.0].as_ptr()))
);
