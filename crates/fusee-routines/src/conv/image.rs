//! The convolutions whose result is an image: the forward one and the input's gradient.

use std::ops::Range;

use super::geometry::Side;
use super::{Convolution, ConvolutionKind};
use crate::number::Real;
use crate::product::{
    BLOCK_DEPTH, Kernels, PackedRight, STRIP_ROWS, Strided, Update, even_block, grid,
};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks, part};

/// The size of the block of the result that every tap in turn adds to, in the level-2 cache.
const RESULT_BYTES: usize = 128 << 10;
/// Fewer pixels than this would not repay packing the filter.
const LEAST_PIXELS: usize = 256;
/// How many pixels' patches are gathered at once.
const PATCH_PIXELS: usize = 8 * STRIP_ROWS;

struct Job<'a, T: Real> {
    conv: &'a Convolution,
    kernels: &'static Kernels<T>,
    /// The side that is computed.
    side: Side,
    source: &'a [T],
    filter: &'a [T],
    result: Strided<T>,
    /// The channels of one group in the source, and in the result.
    depth: usize,
    columns: usize,
}

pub(super) fn compute<T: Real>(
    conv: &Convolution,
    source: &[T],
    filter: &[T],
    result: &mut [T],
    workers: &dyn Workers,
) {
    let (side, pixels, depth, columns) = if conv.kind == ConvolutionKind::Forward {
        (Side::Output, conv.output_pixels(), conv.group_channels(), conv.group_features())
    } else {
        (Side::Input, conv.input_pixels(), conv.group_features(), conv.group_channels())
    };
    let result = Strided::new(result.as_mut_ptr(), conv.groups * columns, 1);
    let kernels = T::kernels(workers);
    let job = Job { conv, kernels, side, source, filter, result, depth, columns };
    let [row_parts, column_parts] =
        grid([pixels, columns], kernels.panel, conv.cycles(), conv.groups, workers);
    workers.run(row_parts * conv.groups * column_parts, &|task| {
        let (row_part, rest) = (task % row_parts, task / row_parts);
        let pixels = part(pixels, STRIP_ROWS, row_parts, row_part);
        let columns = part(columns, kernels.panel, column_parts, rest % column_parts);
        // SAFETY: `Convolution::run` checked the lengths, and tasks have disjoint tiles.
        unsafe { job.tile(rest / column_parts, pixels, columns) };
    });
}

impl<T: Real> Job<'_, T> {
    /// Computes some pixels of some of one group's channels.
    unsafe fn tile(&self, group: usize, pixels: Range<usize>, columns: Range<usize>) {
        let most_taps = self.conv.tap_runs().next().map_or(1, |taps| taps.len());
        let block_depth = even_block(most_taps * self.depth, BLOCK_DEPTH, 1);
        let mut room = PackedRight::new(self.kernels, block_depth, columns.len());
        let mut patches = Scratch::new(if most_taps > 1 { PATCH_PIXELS * block_depth } else { 0 });
        let most_pixels = (RESULT_BYTES / size_of::<T>() / room.block_columns).max(LEAST_PIXELS);
        let block_pixels = even_block(pixels.len(), most_pixels, STRIP_ROWS);
        let source =
            Strided::new(self.source.as_ptr().cast_mut(), self.conv.groups * self.depth, 1);
        let source = source.from(0, group * self.depth);
        let mut pairs = Vec::with_capacity(block_pixels);

        for columns in blocks(columns, room.block_columns) {
            let result = self.result.from(0, group * self.columns + columns.start);
            for pixels in blocks(pixels.clone(), block_pixels) {
                for pixel in pixels.clone() {
                    // SAFETY: within this tile.
                    unsafe { result.at(pixel, 0).write_bytes(0, columns.len()) };
                }
                for taps in self.conv.tap_runs() {
                    let weights = self.weights(taps.start, group).from(0, columns.start);
                    if taps.len() > 1 {
                        let depth = taps.len() * self.depth;
                        // SAFETY: the rows of consecutive taps follow each other in the filter.
                        let weights = unsafe { room.pack(weights, depth, columns.len()) };
                        for pixels in blocks(pixels.clone(), PATCH_PIXELS) {
                            self.conv.gather(
                                self.source,
                                group,
                                taps.clone(),
                                pixels.clone(),
                                &mut patches,
                            );
                            let (lhs, out) = (
                                Strided::new(patches.as_mut_ptr(), depth, 1),
                                result.from(pixels.start, 0),
                            );
                            // SAFETY: there is a patch for each pixel, and the pixels are this tile's.
                            unsafe {
                                self.kernels.multiply_block(
                                    pixels.len(),
                                    lhs,
                                    weights,
                                    out,
                                    Update::Add,
                                )
                            };
                        }
                        continue;
                    }
                    self.find_pairs(taps.start, pixels.clone(), &mut pairs);
                    for depth in blocks(0..self.depth, block_depth).filter(|_| !pairs.is_empty()) {
                        let rows = pairs.iter().map(|&(from, to)| {
                            (source.at(from, depth.start).cast_const(), result.at(to, 0))
                        });
                        // SAFETY: pairs hold pixels of the source and of this tile, none twice.
                        unsafe {
                            let weights =
                                room.pack(weights.from(depth.start, 0), depth.len(), columns.len());
                            self.kernels.multiply_rows(rows, weights, Update::Add);
                        }
                    }
                }
            }
        }
    }

    /// The matrix by which a tap multiplies a source pixel's channels.
    fn weights(&self, tap: usize, group: usize) -> Strided<T> {
        let filter = Strided::new(self.filter.as_ptr().cast_mut(), self.conv.features, 1);
        let block =
            filter.from(tap * self.conv.group_channels(), group * self.conv.group_features());
        if self.side == Side::Output { block } else { block.transposed() }
    }

    /// Lists the source pixels that `tap` pairs with the result's `pixels`, each before its partner.
    fn find_pairs(&self, tap: usize, pixels: Range<usize>, pairs: &mut Vec<(usize, usize)>) {
        pairs.clear();
        for run in self.conv.runs(tap, self.side, pixels) {
            match self.side {
                Side::Output => pairs.extend(run.pairs()),
                Side::Input => pairs.extend(run.pairs().map(|(input, output)| (output, input))),
            }
        }
    }
}
