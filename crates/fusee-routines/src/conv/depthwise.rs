//! Convolutions in which each channel has a filter of its own, so that taps multiply elementwise.
//!
//! A tap's weights are repeated for several pixels. Adjacent pixels then make one long vector, and
//! even a single channel fills the lanes.

use super::geometry::{Run, Side};
use super::{Convolution, ConvolutionKind};
use crate::number::Real;
use crate::product::Kernels;
use crate::scratch::Scratch;
use crate::workers::{Shared, Workers, blocks, for_runs};

/// About how many elements one call of the kernel covers.
const SPAN: usize = 256;
/// The elements in the block of the result that every tap in turn adds to.
const BLOCK: usize = 4096;

/// Cuts a run into stretches of up to `most` pixels that are contiguous in both images, and gives
/// the first element of each in the input and the output, and its length.
fn stretches(run: Run, most: usize, channels: usize) -> impl Iterator<Item = [usize; 3]> {
    blocks(0..run.count, if run.step == 1 { most } else { 1 }).map(move |pixels| {
        [run.input + pixels.start * run.step, run.output + pixels.start, pixels.len()]
            .map(|n| n * channels)
    })
}

fn add_products<T: Real>(kernels: &Kernels<T>, out: &mut [T], a: &[T], b: &[T]) {
    let length = out.len();
    // SAFETY: all three have `length` elements.
    unsafe {
        (kernels.add_products)(out.as_mut_ptr(), a[..length].as_ptr(), b[..length].as_ptr(), length)
    }
}

/// The forward convolution or the input's gradient.
pub(super) fn image<T: Real>(
    conv: &Convolution,
    source: &[T],
    filter: &[T],
    result: &mut [T],
    workers: &dyn Workers,
) {
    let side = if conv.kind == ConvolutionKind::Forward { Side::Output } else { Side::Input };
    let (kernels, channels) = (T::kernels(workers), conv.channels);
    let (pixels, repeats) = (result.len() / channels, SPAN.div_ceil(channels));
    let result = Shared::new(result);
    for_runs(workers, pixels, (conv.taps() * channels).div_ceil(4), &|pixels| {
        let mut repeated = Scratch::<T>::new(repeats * channels);
        for pixels in blocks(pixels, BLOCK.div_ceil(channels).max(16)) {
            let start = pixels.start * channels;
            // SAFETY: tasks have disjoint pixels.
            let block = unsafe { result.slice(start, pixels.len() * channels) };
            block.fill(T::zero());
            for (tap, weights) in filter.chunks_exact(channels).enumerate() {
                repeat(weights, &mut repeated);
                for run in conv.runs(tap, side, pixels.clone()) {
                    for [input, output, length] in stretches(run, repeats, channels) {
                        let (from, to) =
                            if side == Side::Output { (input, output) } else { (output, input) };
                        add_products(
                            kernels,
                            &mut block[to - start..][..length],
                            &source[from..],
                            &repeated,
                        );
                    }
                }
            }
        }
    });
}

/// Fills `repeated` with copies of `values`, doubling each time.
fn repeat<T: Copy>(values: &[T], repeated: &mut [T]) {
    repeated[..values.len()].copy_from_slice(values);
    let mut filled = values.len();
    while filled < repeated.len() {
        repeated.copy_within(..filled.min(repeated.len() - filled), filled);
        filled *= 2;
    }
}

/// The filter's gradient.
pub(super) fn filter<T: Real>(
    conv: &Convolution,
    input: &[T],
    output: &[T],
    result: &mut [T],
    workers: &dyn Workers,
) {
    let (kernels, channels) = (T::kernels(workers), conv.channels);
    let repeats = SPAN.div_ceil(channels);
    conv.sum_over_pixels(conv.taps(), result, workers, &|tap, pixels, filter| {
        // SAFETY: each tap of each filter belongs to one task.
        let totals =
            unsafe { std::slice::from_raw_parts_mut(filter.add(tap * channels), channels) };
        totals.fill(T::zero());
        let mut sums = Scratch::<T>::new(repeats * channels);
        // Starting afresh now and then keeps rounding errors from piling up.
        for pixels in blocks(pixels, BLOCK) {
            sums.fill(T::zero());
            for run in conv.runs(tap, Side::Output, pixels) {
                for [from, to, length] in stretches(run, repeats, channels) {
                    add_products(kernels, &mut sums[..length], &input[from..], &output[to..]);
                }
            }
            for sums in sums.chunks_exact(channels) {
                totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum);
            }
        }
    });
}
