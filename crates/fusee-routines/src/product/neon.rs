//! What products need of AArch64 processors.
//!
//! A vector is a pair of registers. Tiles then fill the 32 registers as they fill AVX2's 16, and
//! every sum has the order that it has there.

// Each body uses only NEON, on pointers whose conditions the traits pass to their callers.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::kernels::{Kernels, kernels};
use super::stored::{Brain, Half, Round};
use super::vector::{Load, LoadHalves, Transpose, Vector};
use crate::workers::Workers;

/// The registers of the low lanes and of the high ones.
#[derive(Clone, Copy)]
pub(super) struct Pair<R>(R, R);

pub(super) type F32x8 = Pair<float32x4_t>;
type F64x4 = Pair<float64x2_t>;

macro_rules! kernels_for {
    ($name:ident, $element:ty, $stored:ty, $vector:ty) => {
        pub(crate) fn $name(_: &dyn Workers) -> &'static Kernels<$element, $stored> {
            kernels!(NEON, "neon", $element, $stored, $vector, $vector, 2);
            &NEON
        }
    };
}
kernels_for!(f32_kernels, f32, f32, F32x8);
kernels_for!(f64_kernels, f64, f64, F64x4);
kernels_for!(f16_kernels, f32, Half, F32x8);
kernels_for!(bf16_kernels, f32, Brain, F32x8);

macro_rules! vector {
    ($vector:ty, $element:ty, $splat:ident, $load:ident, $store:ident, $fma:ident, $add:ident,
     sum($half:ident) $sum:expr) => {
        impl Vector for $vector {
            type Element = $element;
            /// There are no masked moves, so it is the number of lanes, which go one by one.
            type Mask = usize;
            const LANES: usize = size_of::<$vector>() / size_of::<$element>();

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                Pair($splat(value), $splat(value))
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                Pair($load(from), $load(from.add(Self::LANES / 2)))
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                $store(to, self.0);
                $store(to.add(Self::LANES / 2), self.1);
            }

            #[inline(always)]
            unsafe fn mask(count: usize) -> usize {
                count
            }

            #[inline(always)]
            unsafe fn load_masked(from: *const $element, count: usize) -> Self {
                const HALF: usize = <$vector>::LANES / 2;
                let half = |first: usize| {
                    if first + HALF <= count {
                        return $load(from.add(first));
                    }
                    let lane = |at| if first + at < count { *from.add(first + at) } else { 0.0 };
                    $load(std::array::from_fn::<_, HALF, _>(lane).as_ptr())
                };
                Pair(half(0), half(HALF))
            }

            #[inline(always)]
            unsafe fn store_masked(self, to: *mut $element, count: usize) {
                let mut lanes = [0.0; Self::LANES];
                self.store(lanes.as_mut_ptr());
                for (at, lane) in lanes.into_iter().enumerate() {
                    if at < count {
                        *to.add(at) = lane;
                    }
                }
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                Pair($fma(addend.0, self.0, factor.0), $fma(addend.1, self.1, factor.1))
            }

            #[inline(always)]
            unsafe fn sum(self) -> $element {
                let $half = $add(self.0, self.1);
                $sum
            }
        }

        impl LoadHalves<$vector> for $element {
            #[inline(always)]
            unsafe fn load_halves(high: *const Self, low: *const Self) -> $vector {
                Pair($load(low), $load(high))
            }

            #[inline(always)]
            unsafe fn load_one(from: *const Self) -> Self {
                *from
            }
        }
    };
}
vector!(F32x8, f32, vdupq_n_f32, vld1q_f32, vst1q_f32, vfmaq_f32, vaddq_f32,
    sum(four) vaddv_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
);
vector!(F64x4, f64, vdupq_n_f64, vld1q_f64, vst1q_f64, vfmaq_f64, vaddq_f64,
    sum(two) vaddvq_f64(two)
);

macro_rules! transpose {
    ($vector:ty, $side:literal, $zip_low:ident, $zip_high:ident) => {
        impl Transpose for $vector {
            #[inline(always)]
            unsafe fn transpose<S: LoadHalves<Self>>(
                lines: &[*const S],
                at: usize,
                to: *mut Self::Element,
                stride: usize,
            ) {
                let mut rows: [Self; $side] = std::array::from_fn(|row| {
                    S::load_halves(lines[$side + row].add(at), lines[row].add(at))
                });
                for _ in 0..$side / 2 {
                    rows = std::array::from_fn(|row| {
                        let (a, b) = (rows[row / 2], rows[row / 2 + $side / 2]);
                        match row % 2 {
                            0 => Pair($zip_low(a.0, b.0), $zip_low(a.1, b.1)),
                            _ => Pair($zip_high(a.0, b.0), $zip_high(a.1, b.1)),
                        }
                    });
                }
                for (number, row) in rows.into_iter().enumerate() {
                    row.store(to.add(number * stride));
                }
            }
        }
    };
}
transpose!(F32x8, 4, vzip1q_f32, vzip2q_f32);
transpose!(F64x4, 2, vzip1q_f64, vzip2q_f64);

macro_rules! narrow {
    ($type:ident, $widen:ident, $round:ident) => {
        impl Load<F32x8> for $type {
            #[inline(always)]
            unsafe fn load(from: *const Self) -> F32x8 {
                Self::load_halves(from.add(4), from)
            }
        }

        impl LoadHalves<F32x8> for $type {
            #[inline(always)]
            unsafe fn load_halves(high: *const Self, low: *const Self) -> F32x8 {
                Pair($widen(vld1_u16(low.cast())), $widen(vld1_u16(high.cast())))
            }

            #[inline(always)]
            unsafe fn load_one(from: *const Self) -> f32 {
                vgetq_lane_f32::<0>($widen(vdup_n_u16((*from).0)))
            }
        }

        impl Round for $type {
            #[inline(always)]
            unsafe fn round(values: F32x8) -> [Self; 8] {
                let mut rounded = [0; 8];
                vst1q_u16(rounded.as_mut_ptr(), vcombine_u16($round(values.0), $round(values.1)));
                rounded.map($type)
            }
        }
    };
}
narrow!(Half, widen_half, round_to_half);
narrow!(Brain, widen_brain, round_to_brain);

// The intrinsics for `f16` are newer than the oldest Rust that builds this.
#[inline(always)]
unsafe fn widen_half(bits: uint16x4_t) -> float32x4_t {
    let wide;
    asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) bits, options(pure, nomem, nostack));
    wide
}

#[inline(always)]
unsafe fn round_to_half(x: float32x4_t) -> uint16x4_t {
    let bits;
    asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) bits, in(vreg) x, options(pure, nomem, nostack));
    bits
}

#[inline(always)]
unsafe fn widen_brain(bits: uint16x4_t) -> float32x4_t {
    vreinterpretq_f32_u32(vshll_n_u16::<16>(bits))
}

#[inline(always)]
unsafe fn round_to_brain(x: float32x4_t) -> uint16x4_t {
    let bits = vreinterpretq_u32_f32(x);
    let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
    let rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
    // A NaN is not equal to itself, and becomes all ones.
    vshrn_n_u32::<16>(vornq_u32(rounded, vceqq_f32(x, x)))
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
    }
}
