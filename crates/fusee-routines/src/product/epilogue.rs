//! What is done with a block of sums while it is in cache: an epilogue, and rounding to the result.

use std::ops::Range;
use std::slice;

use super::Strided;
use super::stored::Stored;
use crate::number::Real;
use crate::workers::blocks;

/// A function that is applied to each element last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `max(x, 0)`, which keeps a NaN.
    Relu,
    /// GELU in its approximation by `tanh`, with the precision of `f32`.
    Gelu,
}

/// The factors and the function of `activation(scale * sum + bias + factor * addend)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    /// The factor of the sums.
    pub scale: f64,
    /// The factor of the addend, if there is one.
    pub factor: f64,
    /// What is applied last.
    pub activation: Option<Activation>,
}

impl Epilogue {
    /// Leaves the sums as they are.
    pub const NONE: Self = Self { scale: 1.0, factor: 0.0, activation: None };
}

/// Takes the sums of some rows and columns of a result, which it may overwrite, and stores them.
pub(super) type Finish<'a, T> = dyn Fn(Strided<T>, Range<usize>, Range<usize>) + Sync + 'a;

/// One matrix of a result, with the operands of its epilogue.
pub(super) struct Destination<R> {
    pub(super) epilogue: Epilogue,
    pub(super) out: Strided<R>,
    /// It may be `out`.
    pub(super) addend: Option<Strided<R>>,
    pub(super) bias: Option<Strided<R>>,
}

/// How many elements of a row pass through every step together.
const RUN: usize = 256;

impl<R> Destination<R> {
    /// # Safety
    /// The processor has these features. The block lies within every matrix, whose rows are
    /// contiguous, and nothing else uses that part of `sums` and of the result.
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,f16c"))]
    pub(super) unsafe fn finish<T: Real>(
        &self,
        sums: Strided<T>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) where
        R: Stored<T>,
    {
        let Epilogue { scale, factor, activation } = self.epilogue;
        let (scale, factor) = (T::of(scale), T::of(factor));
        let [mut bias, mut addend] = [[T::neg_zero(); RUN]; 2];
        for run in blocks(columns.clone(), RUN) {
            let (bias, addend) = (&mut bias[..run.len()], &mut addend[..run.len()]);
            // SAFETY: the caller's promise. An addend's run is read before the result's is written.
            unsafe {
                let line =
                    |of: Strided<R>, row| slice::from_raw_parts(of.at(row, run.start), run.len());
                if let Some(of) = self.bias {
                    R::widen_all(line(of, 0), bias);
                }
                for row in rows.clone() {
                    let start = sums.at(row - rows.start, run.start - columns.start);
                    let sums = slice::from_raw_parts_mut(start, run.len());
                    for (sum, &bias) in sums.iter_mut().zip(&*bias) {
                        *sum = sum.mul_add(scale, bias);
                    }
                    if let Some(of) = self.addend {
                        R::widen_all(line(of, row), addend);
                        for (sum, &addend) in sums.iter_mut().zip(&*addend) {
                            *sum = addend.mul_add(factor, *sum);
                        }
                    }
                    match activation {
                        Some(Activation::Relu) => {
                            for x in sums.iter_mut() {
                                *x = if *x <= T::zero() { T::zero() } else { *x };
                            }
                        }
                        Some(Activation::Gelu) => {
                            for x in sums.iter_mut() {
                                *x = T::of(gelu(x.widen() as f32).into());
                            }
                        }
                        None => {}
                    }
                    let out = slice::from_raw_parts_mut(self.out.at(row, run.start), run.len());
                    R::round_all(sums, out);
                }
            }
        }
    }
}

/// `x (1 + tanh u) / 2` as `x / (1 + 2^t)`, where nothing cancels. It has no branch, so it vectorises.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};
    const LINEAR: f64 = -SQRT_2 * FRAC_2_SQRT_PI * LOG2_E;
    /// Adding this leaves a whole number's biased exponent in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    let t = x * (x * x).mul_add((0.044715 * LINEAR) as f32, LINEAR as f32);
    // At the upper end the power is infinite, and the result a zero.
    let t = t.clamp(-64.0, 128.0);
    let rounded = t + ROUNDER;
    let rest = (t - (rounded - ROUNDER)) * LN_2 as f32;
    let mut fraction = 1.0_f32 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        fraction = fraction.mul_add(rest, 1.0 / factorial);
    }
    x / fraction.mul_add(f32::from_bits(rounded.to_bits() << 23), 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_is_accurate_and_has_the_limits_of_its_formula() {
        let formula = |x: f64| {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            x * 0.5 * (1.0 + inner.tanh())
        };
        for x in (-4000..4000).map(|step| step as f32 / 317.0) {
            let error = (f64::from(gelu(x)) - formula(x.into())).abs();
            assert!(error <= f64::from(x.abs() * f32::EPSILON), "{x}");
        }
        for x in [0.0, -0.0, 1e-40, 3e38, -3e38, -40.0, f32::INFINITY] {
            assert_eq!(gelu(x).to_bits(), (formula(x.into()) as f32).to_bits(), "{x}");
        }
        assert!(gelu(f32::NAN).is_nan() && gelu(f32::NEG_INFINITY).is_nan());
    }
}
