//! Transforms of one real signal. One of even length is taken as half as many complex numbers.

use std::f64::consts::TAU;
use std::sync::Arc;

use num_complex::Complex;
use rustfft::{FftDirection, FftPlanner};

use super::untangle::{Precision, untangle};

/// A plan for one length and direction.
pub(super) struct RealPlan<T> {
    length: usize,
    complex: Arc<dyn rustfft::Fft<T>>,
    /// The factors of [`untangle`], from frequency 1.
    twiddles: Vec<Complex<T>>,
}

impl<T: Precision> RealPlan<T> {
    pub(super) fn new(planner: &mut FftPlanner<T>, length: usize, direction: FftDirection) -> Self {
        let (points, pairs) =
            if length.is_multiple_of(2) { (length / 2, (length - 1) / 4) } else { (length, 0) };
        let twiddle = |frequency: usize| {
            let (sin, cos) = (TAU * frequency as f64 / length as f64).sin_cos();
            let (re, im) = if direction == FftDirection::Forward {
                (-0.5 * sin, -0.5 * cos)
            } else {
                (-sin, cos)
            };
            Complex::new(T::of(re), T::of(im))
        };
        Self {
            length,
            complex: planner.plan_fft(points, direction),
            twiddles: (1..=pairs).map(twiddle).collect(),
        }
    }

    /// The scratch that either direction needs.
    pub(super) fn room(&self) -> usize {
        self.complex.len() + self.complex.get_inplace_scratch_len()
    }

    pub(super) fn forward(
        &self,
        signal: &[T],
        spectrum: &mut [Complex<T>],
        room: &mut [Complex<T>],
    ) {
        let (points, room) = room.split_at_mut(self.complex.len());
        if !self.length.is_multiple_of(2) {
            points.iter_mut().zip(signal).for_each(|(point, &value)| *point = value.into());
            self.complex.process_with_scratch(points, room);
            spectrum.copy_from_slice(&points[..spectrum.len()]);
            spectrum[0].im = T::zero();
            return;
        }
        points.copy_from_slice(bytemuck::cast_slice(signal));
        self.complex.process_with_scratch(points, room);
        spectrum[0] = (points[0].re + points[0].im).into();
        spectrum[points.len()] = (points[0].re - points[0].im).into();
        untangle(&points[1..], &mut spectrum[1..points.len()], &self.twiddles, T::of(0.5));
    }

    /// Ignores the imaginary parts at the zero and Nyquist frequencies, which a real signal lacks.
    pub(super) fn inverse(
        &self,
        spectrum: &[Complex<T>],
        signal: &mut [T],
        room: &mut [Complex<T>],
    ) {
        let (points, room) = room.split_at_mut(self.complex.len());
        let count = points.len();
        if !self.length.is_multiple_of(2) {
            points[0] = spectrum[0].re.into();
            for (frequency, value) in spectrum.iter().enumerate().skip(1) {
                (points[frequency], points[count - frequency]) = (*value, value.conj());
            }
            self.complex.process_with_scratch(points, room);
            return signal.iter_mut().zip(points).for_each(|(value, point)| *value = point.re);
        }
        let (first, last) = (spectrum[0].re, spectrum[count].re);
        points[0] = Complex::new(first + last, first - last);
        untangle(&spectrum[1..count], &mut points[1..], &self.twiddles, T::one());
        self.complex.process_with_scratch(points, room);
        signal.copy_from_slice(bytemuck::cast_slice(points));
    }
}
