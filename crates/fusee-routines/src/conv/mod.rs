//! Channels-last convolutions and their two gradients.
//!
//! Each position of the filter, a *tap*, pairs input pixels with output pixels, and contributes one
//! matrix product over those pairs. Pixels are multiplied where they lie, and padding and strides
//! only shorten the list of pairs. Where pixels have too few channels for that to be efficient, the
//! input under several taps is first gathered into *patches*.

mod depthwise;
mod filter;
mod geometry;
mod image;
mod narrow;

use std::ops::Range;

use crate::number::{Real, elements, elements_mut};
use crate::product::{BLOCK_DEPTH, Strided, add_partials, even_block, useful_parts};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks, for_runs, part};

/// Which of a convolution's three arrays is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvolutionKind {
    /// The output, from the input and the filter.
    Forward,
    /// The input's gradient, from the output's gradient and the filter.
    InputGradient,
    /// The filter's gradient, from the input and the output's gradient.
    FilterGradient,
}

/// One spatial axis: output `o` meets input `o * stride + tap * dilation - low`, if that exists.
#[derive(Clone, Copy, Debug)]
pub struct ConvolutionAxis {
    /// The input's extent.
    pub input: usize,
    /// The output's extent.
    pub output: usize,
    /// The filter's extent.
    pub taps: usize,
    /// The step between windows: at least 1.
    pub stride: usize,
    /// The step between taps: at least 1.
    pub dilation: usize,
    /// The padding before the input, which may be negative.
    pub low: i64,
}

/// A cross-correlation of an input `[batch, spatial.., channels]` with a filter
/// `[spatial.., channels / groups, features]`, giving an output `[batch, spatial.., features]`.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Which array is computed.
    pub kind: ConvolutionKind,
    /// Whether elements are `f64` rather than `f32`.
    pub double: bool,
    /// The number of images.
    pub batch: usize,
    /// The spatial axes, outermost first.
    pub axes: Vec<ConvolutionAxis>,
    /// The input's channels.
    pub channels: usize,
    /// The output's channels.
    pub features: usize,
    /// The number of feature groups, which divides `channels` and `features`.
    pub groups: usize,
}

/// With fewer channels than this in a group, the input is gathered into patches.
const FEW_CHANNELS: usize = 24;

impl Convolution {
    /// Computes `result` from the other two arrays, given in the order that the kind names them.
    pub fn run(&self, first: &[u8], second: &[u8], result: &mut [u8], workers: &dyn Workers) {
        if self.double {
            self.run_on::<f64>(elements(first), elements(second), elements_mut(result), workers);
        } else {
            self.run_on::<f32>(elements(first), elements(second), elements_mut(result), workers);
        }
    }

    fn run_on<T: Real>(&self, first: &[T], second: &[T], result: &mut [T], workers: &dyn Workers) {
        let input = self.input_pixels() * self.channels;
        let output = self.output_pixels() * self.features;
        let filter = self.taps() * self.group_channels() * self.features;
        let lengths = match self.kind {
            ConvolutionKind::Forward => [input, filter, output],
            ConvolutionKind::InputGradient => [output, filter, input],
            ConvolutionKind::FilterGradient => [input, output, filter],
        };
        assert_eq!(lengths, [first.len(), second.len(), result.len()]);
        if lengths.contains(&0) {
            return result.fill(T::zero());
        }
        let depthwise = self.groups == self.channels && self.groups == self.features;
        let compute = match (self.kind, depthwise) {
            (ConvolutionKind::FilterGradient, false) => filter::compute,
            (ConvolutionKind::FilterGradient, true) => depthwise::filter,
            (_, false) if narrow::suits(self) => narrow::compute,
            (_, false) => image::compute,
            (_, true) => depthwise::image,
        };
        compute(self, first, second, result, workers);
    }

    fn input_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.input).product::<usize>()
    }

    fn output_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.output).product::<usize>()
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    fn group_channels(&self) -> usize {
        self.channels / self.groups
    }

    fn group_features(&self) -> usize {
        self.features / self.groups
    }

    /// The runs of taps that make one product each. Runs of more than one need patches.
    fn tap_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let gathers =
            self.group_channels() < FEW_CHANNELS && self.kind != ConvolutionKind::InputGradient;
        let most = if gathers { BLOCK_DEPTH / self.group_channels() } else { 1 };
        blocks(0..self.taps(), even_block(self.taps(), most, 1))
    }

    /// A rough cost. Narrow groups leave lanes idle.
    fn cycles(&self) -> usize {
        let per_pair =
            self.channels * self.group_features().max(4) / if self.double { 8 } else { 16 };
        self.output_pixels().saturating_mul(self.taps() * per_pair.max(1))
    }

    /// Computes a filter gradient made of `tiles` tiles, cutting the sum over pixels if they are few.
    /// `tile` gets its index, the output pixels to sum over, and the start of a filter to write to.
    fn sum_over_pixels<T: Real>(
        &self,
        tiles: usize,
        result: &mut [T],
        workers: &dyn Workers,
        tile: &(dyn Fn(usize, Range<usize>, *mut T) + Sync),
    ) {
        let (pixels, length) = (self.output_pixels(), result.len());
        // Tiles at the filter's edge have less work, so there must be several for each thread.
        let parts = useful_parts(tiles.div_ceil(4), pixels / BLOCK_DEPTH, self.cycles() / 4);
        let mut partials = (parts > 1).then(|| Scratch::<T>::new(parts * length));
        let filters = partials.as_deref_mut().unwrap_or(result);
        let filters = Strided::new(filters.as_mut_ptr(), length, 1);
        for_runs(workers, parts * tiles, self.cycles() / (parts * tiles), &|tasks| {
            for task in tasks {
                let pixels = part(pixels, 1, parts, task / tiles);
                tile(task % tiles, pixels, filters.at(task / tiles, 0));
            }
        });
        if let Some(partials) = &mut partials {
            result.copy_from_slice(add_partials(partials, parts, workers));
        }
    }
}
