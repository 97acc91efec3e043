//! What products need of x86 processors, and the choice between AVX2 and AVX-512.

mod pairs;
mod stored;
mod vector;

use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

pub(super) use self::vector::prefetch;
use super::kernels::{Kernels, kernels};
use super::stored::{Brain, Half};
use crate::workers::Workers;

pub(super) type F32x8 = __m256;

kernels!(AVX2_F32, "avx2,fma", f32, f32, __m256, __m256, 2);
kernels!(AVX2_F64, "avx2,fma", f64, f64, __m256d, __m256d, 2);
kernels!(AVX2_F16, "avx2,fma,f16c", f32, Half, __m256, __m256, 2);
kernels!(AVX2_BF16, "avx2,fma", f32, Brain, __m256, __m256, 2);
kernels!(AVX512_F32, "avx512f", f32, f32, __m512, __m256, 4);
kernels!(AVX512_F64, "avx512f", f64, f64, __m512d, __m256d, 4);
kernels!(AVX512_F16, "avx512f", f32, Half, __m512, __m256, 4);
kernels!(AVX512_BF16, "avx512f", f32, Brain, __m512, __m256, 4);

/// Whether to take the AVX-512 kernels rather than the AVX2 ones, which must be usable.
fn uses_avx512(workers: &dyn Workers) -> bool {
    let usable = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    assert!(usable, "these routines need a processor with AVX2, FMA and F16C");
    workers.allows_avx512() && is_x86_feature_detected!("avx512f")
}

pub(crate) fn f32_kernels(workers: &dyn Workers) -> &'static Kernels<f32> {
    if uses_avx512(workers) { &AVX512_F32 } else { &AVX2_F32 }
}

pub(crate) fn f64_kernels(workers: &dyn Workers) -> &'static Kernels<f64> {
    if uses_avx512(workers) { &AVX512_F64 } else { &AVX2_F64 }
}

pub(crate) fn f16_kernels(workers: &dyn Workers) -> &'static Kernels<f32, Half> {
    if uses_avx512(workers) { &AVX512_F16 } else { &AVX2_F16 }
}

pub(crate) fn bf16_kernels(workers: &dyn Workers) -> &'static Kernels<f32, Brain> {
    if uses_avx512(workers) { &AVX512_BF16 } else { &AVX2_BF16 }
}
