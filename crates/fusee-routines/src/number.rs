//! The four element types, by name for callers and as traits for the generic code within.

use std::fmt::Debug;
use std::ops::Neg;

use bytemuck::Pod;
use num_complex::Complex;
use num_traits::{Float, NumAssign};

use crate::product::{self, Kernels, Problem};
use crate::workers::Workers;

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A pair of `f32`.
    C64,
    /// A pair of `f64`.
    C128,
}

/// Evaluates `$body` with `$scalar` standing for the type that `$number` names.
macro_rules! with_scalar {
    ($number:expr, $scalar:ident => $body:expr) => {
        $crate::number::with_scalar!(@arms $number, $scalar, $body, F32: f32, F64: f64,
            C64: num_complex::Complex<f32>, C128: num_complex::Complex<f64>)
    };
    (@arms $number:expr, $scalar:ident, $body:expr, $($name:ident: $type:ty),*) => {
        match $number {
            $($crate::Number::$name => {
                type $scalar = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_scalar;

/// Views bytes as elements. No bytes need no alignment.
pub(crate) fn elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(crate) fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Runs `body`, which must be inlined, as AVX2 code if the `length` of its loops is worth that.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn vectorised<R>(length: usize, body: impl FnOnce() -> R) -> R {
    /// From this length a loop repays the call. Both copies round alike.
    const LONG: usize = 24;
    #[target_feature(enable = "avx2")]
    fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    if length >= LONG && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        unsafe { with_avx2(body) }
    } else {
        body()
    }
}

/// Runs `body`. All code may use NEON.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(crate) fn vectorised<R>(_length: usize, body: impl FnOnce() -> R) -> R {
    body()
}

/// A real or complex floating-point number.
pub(crate) trait Scalar: Pod + NumAssign + Neg<Output = Self> + Debug + Send + Sync {
    type Real: Real;
    const COMPLEX: bool;

    /// A real type drops `im`.
    fn from_parts(re: Self::Real, im: Self::Real) -> Self;
    fn re(self) -> Self::Real;
    fn im(self) -> Self::Real;
    fn modulus(self) -> Self::Real;
    /// A quotient with no overflow on the way.
    fn over(self, divisor: Self) -> Self;

    /// # Safety
    /// See [`Problem`].
    unsafe fn multiply(problem: &Problem<Self>, workers: &dyn Workers);

    #[inline]
    fn real(re: Self::Real) -> Self {
        Self::from_parts(re, Self::Real::of(0.0))
    }

    #[inline]
    fn conjugate(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }

    #[inline]
    fn times(self, factor: Self::Real) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// `|re| + |im|`, the cheap size by which LAPACK chooses pivots.
    #[inline]
    fn size(self) -> Self::Real {
        if Self::COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    #[inline]
    fn modulus_squared(self) -> Self::Real {
        let square = self.re() * self.re();
        if Self::COMPLEX { square + self.im() * self.im() } else { square }
    }
}

pub(crate) trait Real: Scalar<Real = Self> + Float {
    fn of(value: f64) -> Self;
    fn widen(self) -> f64;
    fn kernels(workers: &dyn Workers) -> &'static Kernels<Self>;
}

macro_rules! scalars {
    ($real:ty, $kernels:ident) => {
        impl Real for $real {
            #[inline]
            fn of(value: f64) -> Self {
                value as $real
            }

            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }

            fn kernels(workers: &dyn Workers) -> &'static Kernels<Self> {
                product::$kernels(workers)
            }
        }

        impl Scalar for $real {
            type Real = Self;
            const COMPLEX: bool = false;

            #[inline]
            fn from_parts(re: Self, _: Self) -> Self {
                re
            }

            #[inline]
            fn re(self) -> Self {
                self
            }

            #[inline]
            fn im(self) -> Self {
                0.0
            }

            #[inline]
            fn modulus(self) -> Self {
                self.abs()
            }

            #[inline]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            unsafe fn multiply(problem: &Problem<Self>, workers: &dyn Workers) {
                // SAFETY: the caller's promise.
                unsafe { product::multiply_real(problem, workers) }
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            const COMPLEX: bool = true;

            #[inline]
            fn from_parts(re: $real, im: $real) -> Self {
                Self { re, im }
            }

            #[inline]
            fn re(self) -> $real {
                self.re
            }

            #[inline]
            fn im(self) -> $real {
                self.im
            }

            #[inline]
            fn modulus(self) -> $real {
                self.norm()
            }

            #[inline]
            fn over(self, divisor: Self) -> Self {
                let size = divisor.re.abs().max(divisor.im.abs());
                let unit = divisor.unscale(size);
                (self * unit.conj()).unscale(unit.norm_sqr()).unscale(size)
            }

            unsafe fn multiply(problem: &Problem<Self>, workers: &dyn Workers) {
                // SAFETY: the caller's promise.
                unsafe { product::multiply_complex(problem, workers) }
            }
        }
    };
}
scalars!(f32, f32_kernels);
scalars!(f64, f64_kernels);
