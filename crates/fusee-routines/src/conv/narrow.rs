//! Images whose result has too few channels to fill a vector.
//!
//! Each source pixel is multiplied by many taps at once, which makes a wide product. Its columns
//! are then added to the result pixels that the taps pair it with.

use std::ops::Range;

use super::geometry::Side;
use super::{Convolution, ConvolutionKind};
use crate::number::Real;
use crate::product::{BLOCK_DEPTH, Problem, Strided, Update};
use crate::scratch::Scratch;
use crate::workers::{Serial, Shared, Workers, blocks, for_runs};

/// The most channels in the result.
const CHANNELS: usize = 4;
/// How many source pixels are multiplied at once.
const PIXELS: usize = 192;

/// Whether this method is the better one.
pub(super) fn suits(conv: &Convolution) -> bool {
    let (depth, channels) = match conv.kind {
        ConvolutionKind::InputGradient => (conv.features, conv.channels),
        // With a stride, most taps would pair an input pixel with nothing.
        ConvolutionKind::Forward if conv.axes.iter().all(|axis| axis.stride == 1) => {
            (conv.channels, conv.features)
        }
        _ => return false,
    };
    conv.groups == 1 && conv.taps() > 1 && channels <= CHANNELS && depth >= 2 * CHANNELS
}

pub(super) fn compute<T: Real>(
    conv: &Convolution,
    source: &[T],
    filter: &[T],
    result: &mut [T],
    workers: &dyn Workers,
) {
    let forward = conv.kind == ConvolutionKind::Forward;
    let (source_side, result_side, depth, channels) = if forward {
        (Side::Input, Side::Output, conv.channels, conv.features)
    } else {
        (Side::Output, Side::Input, conv.features, conv.channels)
    };
    // A row for each source channel, and a column for each tap and result channel.
    let width = conv.taps() * channels;
    let mut weights = Scratch::<T>::new(depth * width);
    for (index, &weight) in filter.iter().enumerate() {
        let (tap, channel, feature) = (
            index / (depth * channels),
            index / conv.features % conv.channels,
            index % conv.features,
        );
        let (row, column) = if forward { (channel, feature) } else { (feature, channel) };
        weights[row * width + tap * channels + column] = weight;
    }
    let weights = Strided::new(weights.as_mut_ptr(), width, 1);
    let (source_pixels, source) =
        (source.len() / depth, Strided::new(source.as_ptr().cast_mut(), depth, 1));
    let (result_pixels, result) = (result.len() / channels, Shared::new(result));
    let serial = Serial::within(workers);

    // Neighbouring tasks repeat the products of the pixels between them, so there are few.
    for_runs(workers, result_pixels, (conv.cycles() / result_pixels / 16).max(1), &|pixels| {
        // SAFETY: tasks have disjoint pixels.
        let result = unsafe { result.slice(pixels.start * channels, pixels.len() * channels) };
        result.fill(T::zero());
        let mut products = Scratch::<T>::new(PIXELS * width.min(BLOCK_DEPTH));
        // Chunks start at fixed places, so that the order of each sum is the same for any tasks.
        let met = partners(conv, result_side, pixels.clone());
        for chunk in blocks(
            met.start / PIXELS * PIXELS..met.end.next_multiple_of(PIXELS).min(source_pixels),
            PIXELS,
        ) {
            for taps in blocks(0..conv.taps(), BLOCK_DEPTH / channels) {
                let columns = taps.len() * channels;
                let (lhs, rhs) =
                    (source.from(chunk.start, 0), weights.from(0, taps.start * channels));
                let out = Strided::new(products.as_mut_ptr(), columns, 1);
                let (rows, update) = (chunk.len(), Update::Replace);
                // SAFETY: the blocks lie within the source, the weights and the products.
                unsafe {
                    Problem { rows, columns, depth, batch: 1, lhs, rhs, out, update }.run(&serial)
                };
                for tap in taps.clone() {
                    for run in conv.runs(tap, source_side, chunk.clone()) {
                        let (from, to) =
                            if forward { (run.input, run.output) } else { (run.output, run.input) };
                        let ours = run.within(to, pixels.clone());
                        for channel in 0..channels {
                            let column = (tap - taps.start) * channels + channel;
                            for index in ours.clone() {
                                result[(to + index * run.step - pixels.start) * channels
                                    + channel] +=
                                    products[(from + index - chunk.start) * columns + column];
                            }
                        }
                    }
                }
            }
        }
    });
}

/// The least range that holds every pixel of the other image that meets the `pixels` of `side`.
fn partners(conv: &Convolution, side: Side, pixels: Range<usize>) -> Range<usize> {
    let runs = (0..conv.taps()).flat_map(|tap| conv.runs(tap, side, pixels.clone()));
    // The other image's pixels are consecutive in a run: it is the output, or there is no stride.
    let spans =
        runs.map(|run| (if side == Side::Input { run.output } else { run.input }, run.count));
    let spans = spans.map(|(first, count)| first..first + count);
    spans.reduce(|all, span| all.start.min(span.start)..all.end.max(span.end)).unwrap_or_default()
}
