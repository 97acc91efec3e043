//! The filter's gradient: for each tap, input pixels transposed, times the output pixels they meet.

use std::ops::Range;

use super::Convolution;
use super::geometry::Side;
use crate::number::Real;
use crate::product::{BLOCK_DEPTH, Kernels, PackedLeft, PackedRight, Strided, Update, even_block};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks};

/// The most rows and columns of the filter in one tile.
const TILE: usize = 256;

/// A block of the filter, seen as a matrix with a row for each tap and channel.
struct Tile {
    group: usize,
    taps: Range<usize>,
    /// Counted from the first tap's first row.
    rows: Range<usize>,
    /// Counted through all groups.
    features: Range<usize>,
}

pub(super) fn compute<T: Real>(
    conv: &Convolution,
    input: &[T],
    output: &[T],
    result: &mut [T],
    workers: &dyn Workers,
) {
    let (kernels, width) = (T::kernels(workers), conv.group_features());
    let mut tiles = Vec::new();
    for taps in conv.tap_runs() {
        let height = taps.len() * conv.group_channels();
        for rows in blocks(0..height, even_block(height, TILE, 8)) {
            for group in 0..conv.groups {
                let features =
                    blocks(group * width..(group + 1) * width, even_block(width, TILE, 64));
                tiles.extend(features.map(|features| Tile {
                    group,
                    taps: taps.clone(),
                    rows: rows.clone(),
                    features,
                }));
            }
        }
    }
    conv.sum_over_pixels(tiles.len(), result, workers, &|tile, pixels, filter| {
        // SAFETY: `Convolution::run` checked the lengths, and the tiles of a filter are disjoint.
        unsafe { tiles[tile].compute(conv, kernels, [input, output], pixels, filter) };
    });
}

impl Tile {
    /// Writes this tile of `filter`, summing over the given output `pixels`.
    unsafe fn compute<T: Real>(
        &self,
        conv: &Convolution,
        kernels: &'static Kernels<T>,
        [input, output]: [&[T]; 2],
        pixels: Range<usize>,
        filter: *mut T,
    ) {
        let (channels, gathers) = (conv.group_channels(), self.taps.len() > 1);
        let out = Strided::new(filter, conv.features, 1)
            .from(self.taps.start * channels + self.rows.start, self.features.start);
        let block_rows = PackedLeft::<T>::BLOCK_ROWS.min(self.rows.len());
        let depth = BLOCK_DEPTH.min(pixels.len());
        let mut left_room = PackedLeft::new(kernels, block_rows, depth);
        let mut right_room = PackedRight::new(kernels, depth, self.features.len());
        let mut update = Update::Replace;
        // Adds the outer products of lines of the tile's height and lines of its width.
        let mut add = |left: &[*const T], right: &[*const T]| {
            for columns in blocks(0..self.features.len(), right_room.block_columns) {
                // SAFETY: the lines have those lengths, and the tile is ours.
                unsafe {
                    let rhs = right_room
                        .pack_lines(&advance(right, columns.start)[..right.len()], columns.len());
                    for rows in blocks(0..self.rows.len(), block_rows) {
                        let lhs = left_room
                            .pack_lines(&advance(left, rows.start)[..left.len()], rows.len());
                        kernels.multiply_block(
                            rows.len(),
                            lhs,
                            rhs,
                            out.from(rows.start, columns.start),
                            update,
                        );
                    }
                }
            }
            update = Update::Add;
        };

        let input_line = |pixel: usize| {
            input[pixel * conv.channels + self.group * channels + self.rows.start..].as_ptr()
        };
        let output_line =
            |pixel: usize| output[pixel * conv.features + self.features.start..].as_ptr();
        let (mut left, mut right) = (Vec::with_capacity(depth), Vec::with_capacity(depth));
        if gathers {
            let width = self.taps.len() * channels;
            let mut patches = Scratch::new(depth * width);
            for pixels in blocks(pixels, depth) {
                conv.gather(input, self.group, self.taps.clone(), pixels.clone(), &mut patches);
                left.extend(
                    (0..pixels.len())
                        .map(|patch| patches[patch * width + self.rows.start..].as_ptr()),
                );
                right.extend(pixels.map(output_line));
                add(&left, &right);
                left.clear();
                right.clear();
            }
        } else {
            for (from, to) in
                conv.runs(self.taps.start, Side::Output, pixels).flat_map(|run| run.pairs())
            {
                if left.len() == depth {
                    add(&left, &right);
                    left.clear();
                    right.clear();
                }
                left.push(input_line(from));
                right.push(output_line(to));
            }
            // With no pairs at all, this writes zeros.
            add(&left, &right);
        }
    }
}

/// The given lines, each `distance` further on, followed by filler.
fn advance<T>(lines: &[*const T], distance: usize) -> [*const T; BLOCK_DEPTH] {
    let mut advanced = [std::ptr::null(); BLOCK_DEPTH];
    advanced.iter_mut().zip(lines).for_each(|(to, line)| *to = line.wrapping_add(distance));
    advanced
}
