//! Which input pixels meet which output pixels. Pixels are numbered through the whole batch.

use std::ops::Range;

use super::{Convolution, ConvolutionAxis};
use crate::number::Real;

/// One of the two images.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Input,
    Output,
}

/// `count` consecutive output pixels, and the input pixels, `step` apart, that they meet.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) count: usize,
    pub(super) step: usize,
}

impl Run {
    /// The indices in the run at which pixels that start at `first`, `step` apart, lie in `bounds`.
    pub(super) fn within(self, first: usize, bounds: Range<usize>) -> Range<usize> {
        steps_within(first as i64, self.step, bounds, 0..self.count)
    }

    /// The pairs of an input and an output pixel.
    pub(super) fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |index| (self.input + index * self.step, self.output + index))
    }
}

impl ConvolutionAxis {
    const UNIT: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, low: 0 };

    fn extent(&self, side: Side) -> usize {
        if side == Side::Input { self.input } else { self.output }
    }

    /// The input position that output 0 meets under `tap`.
    fn origin(&self, tap: usize) -> i64 {
        (tap * self.dilation) as i64 - self.low
    }

    /// The position in the other image that `position` in `side` meets under `tap`.
    fn partner(&self, side: Side, position: usize, tap: usize) -> Option<usize> {
        if side == Side::Output {
            let input = usize::try_from((position * self.stride) as i64 + self.origin(tap)).ok()?;
            return (input < self.input).then_some(input);
        }
        let distance = usize::try_from(position as i64 - self.origin(tap)).ok()?;
        Some(distance / self.stride)
            .filter(|&output| output * self.stride == distance && output < self.output)
    }
}

/// The indices among `wanted` for which `origin + index * step` lies in `bounds`.
fn steps_within(
    origin: i64,
    step: usize,
    bounds: Range<usize>,
    wanted: Range<usize>,
) -> Range<usize> {
    let first_at = |bound: usize| {
        let distance = (bound as i64 - origin).max(0) as usize;
        if step == 1 { distance } else { distance.div_ceil(step) }
    };
    first_at(bounds.start).max(wanted.start)..first_at(bounds.end).min(wanted.end)
}

/// Cuts `range` where it crosses a multiple of `width`, giving each line and the part within it.
fn lines(range: Range<usize>, width: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (range.start / width..range.end.div_ceil(width)).map(move |line| {
        let start = line * width;
        (line, range.start.saturating_sub(start)..width.min(range.end - start))
    })
}

impl Convolution {
    /// The innermost axis, along which a *line* of pixels runs, and the others.
    fn split_axes(&self) -> (&ConvolutionAxis, &[ConvolutionAxis]) {
        self.axes.split_last().unwrap_or((&ConvolutionAxis::UNIT, &[]))
    }

    /// The line of the other image that `line` of `side` meets under a line of taps.
    fn partner_line(&self, side: Side, mut line: usize, mut taps: usize) -> Option<usize> {
        let (mut partner, mut scale) = (0, 1);
        for axis in self.split_axes().1.iter().rev() {
            partner += scale * axis.partner(side, line % axis.extent(side), taps % axis.taps)?;
            scale *= if side == Side::Input { axis.output } else { axis.input };
            line /= axis.extent(side);
            taps /= axis.taps;
        }
        Some(partner + scale * line)
    }

    /// The pairs that `tap` makes with the given `pixels` of `side`.
    pub(super) fn runs(
        &self,
        tap: usize,
        side: Side,
        pixels: Range<usize>,
    ) -> impl Iterator<Item = Run> {
        let axis = self.split_axes().0;
        let (tap_line, origin) = (tap / axis.taps, axis.origin(tap % axis.taps));
        lines(pixels, axis.extent(side)).filter_map(move |(line, part)| {
            let partner = self.partner_line(side, line, tap_line)?;
            let (input_line, inputs, output_line, outputs) = match side {
                Side::Input => (line, part, partner, 0..axis.output),
                Side::Output => (partner, 0..axis.input, line, part),
            };
            let outputs = steps_within(origin, axis.stride, inputs, outputs);
            (!outputs.is_empty()).then(|| Run {
                input: input_line * axis.input
                    + ((outputs.start * axis.stride) as i64 + origin) as usize,
                output: output_line * axis.output + outputs.start,
                count: outputs.len(),
                step: axis.stride,
            })
        })
    }

    /// Fills `patches`, `[pixels, taps, channels of a group]`, with what those output pixels meet.
    pub(super) fn gather<T: Real>(
        &self,
        input: &[T],
        group: usize,
        taps: Range<usize>,
        pixels: Range<usize>,
        patches: &mut [T],
    ) {
        let (axis, channels) = (self.split_axes().0, self.group_channels());
        let width = taps.len() * channels;
        patches[..pixels.len() * width].fill(T::zero());
        for (line, outputs) in lines(pixels.clone(), axis.output) {
            for (tap_line, wanted) in lines(taps.clone(), axis.taps) {
                let Some(input_line) = self.partner_line(Side::Output, line, tap_line) else {
                    continue;
                };
                let input = &input[input_line * axis.input * self.channels + group * channels..];
                for tap in wanted {
                    let origin = axis.origin(tap);
                    let met = steps_within(origin, axis.stride, 0..axis.input, outputs.clone());
                    if met.is_empty() {
                        continue;
                    }
                    let first = ((met.start * axis.stride) as i64 + origin) as usize;
                    let patch = line * axis.output + met.start - pixels.start;
                    let column = (tap_line * axis.taps + tap - taps.start) * channels;
                    let (from, to) =
                        (&input[first * self.channels..], &mut patches[patch * width + column..]);
                    copy_block(
                        met.len(),
                        channels,
                        (from, axis.stride * self.channels),
                        (to, width),
                    );
                }
            }
        }
    }
}

/// Copies `rows` short rows of `length` between two matrices, each given with its stride.
#[inline]
fn copy_block<T: Copy>(rows: usize, length: usize, from: (&[T], usize), to: (&mut [T], usize)) {
    // Pieces of constant size are single moves, where a row at a time would be a call each.
    fn copy<T: Copy, const N: usize>(
        rows: usize,
        from: (&[T], usize),
        to: (&mut [T], usize),
    ) -> usize {
        for row in 0..rows {
            to.0[row * to.1..][..N].copy_from_slice(&from.0[row * from.1..][..N]);
        }
        N
    }
    let mut at = 0;
    while at < length {
        let (from, to) = ((&from.0[at..], from.1), (&mut to.0[at..], to.1));
        at += match length - at {
            1 | 2 => copy::<T, 1>(rows, from, to),
            3 => copy::<T, 3>(rows, from, to),
            4..8 => copy::<T, 4>(rows, from, to),
            _ => copy::<T, 8>(rows, from, to),
        };
    }
}
