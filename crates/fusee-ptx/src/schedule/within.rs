//! Schedules for the kernels within a resident loop, which have one block between them.
//!
//! One thread assembles the whole loop, so a thread takes several points only once every thread of
//! the block has one.

use fusee_kernel::tile::{Role, Schedule, Share, Tile};

use super::layout::Layout;
use crate::arch::WIDTH;

/// A block whose kernels do this much work has [`WIDE`] threads, to keep more loads in flight.
const WIDE_WORK: u64 = 1 << 17;
const WIDE: u32 = 512;
const NARROW: u32 = 256;
/// The shared memory that reductions across warps may use, beside the loop's state.
const MAX_SCRATCH: usize = 16 << 10;
/// A thread that loops over at least this many steps takes several at once.
const LONG: usize = 16;

/// The schedule of `tile` in a block where no kernel does more than `most_work`.
pub(super) fn schedule(tile: &Tile, most_work: u64) -> Schedule {
    let threads = if most_work >= WIDE_WORK { WIDE } else { NARROW };
    let wide = Layout::new(tile, threads.into()).within(threads, threads);
    // Warps that share a reduction meet at a barrier, which is the whole block's.
    let mut reduced = (0..tile.axes.len()).filter(|&axis| tile.axes[axis].role != Role::Parallel);
    let meet = reduced.any(|axis| wide.tilings[axis].warps != Share::NONE);
    let partials: u32 =
        tile.domain.iter().map(|&axis| wide.tilings[axis]).map(|t| t.run * t.unroll).product();
    let lanes = if tile.domain.iter().any(|&axis| tile.axes[axis].role == Role::Parallel) {
        WIDTH
    } else {
        1
    };
    let scratch = tile.accumulator_bytes() * (partials * lanes * wide.warps) as usize;
    match meet && (wide.warps * WIDTH < threads || scratch > MAX_SCRATCH) {
        true => Layout::new(tile, threads.into()).within(threads, WIDTH),
        false => wide,
    }
}

impl Layout<'_> {
    /// Lays out at most `threads`, of which `sharers` may share one reduction.
    fn within(mut self, threads: u32, sharers: u32) -> Schedule {
        let (tile, independent, parallel) = (self.tile, self.independent(), self.parallel());
        let (inner, each) = (parallel.first().copied(), independent / f64::from(threads));
        let row = tile
            .domain
            .last()
            .copied()
            .filter(|&axis| matches!(tile.axes[axis].role, Role::Reduced | Role::Scanned));
        let along = row.or(self.main_folded());
        let length = along.map_or(1, |along| self.extent(along));
        let is_row = |along| {
            (row.is_some() || self.is_streamed(along))
                && length >= if tile.has_products() { 32 } else { 8 }
        };
        match (along, inner) {
            (Some(along), _) if tile.axes[along].role == Role::Scanned => {
                if length >= 16 {
                    self.spread_scan(along);
                }
            }
            (Some(along), _) if is_row(along) || inner.is_none() => {
                let points = each * length as f64;
                self.vectorise(along, points.min(length as f64 / 4.0));
                let vectors = length.div_ceil(self.tilings[along].run as usize);
                let wanted = if points >= 8.0 { vectors.div_ceil(2) } else { vectors };
                let most =
                    if independent * f64::from(WIDTH) >= threads.into() { WIDTH } else { sharers };
                self.spread(along, wanted.next_power_of_two().min(most as usize) as u32);
                self.take_several(along, 2);
            }
            (Some(along), Some(inner)) if length >= 64 && each < 1.0 => {
                self.vectorise(inner, if length >= 1024 { 4.0 } else { 1.0 });
                self.spread(inner, WIDTH.min(sharers / 4).max(8));
                self.spread(along, sharers);
                self.unroll(along, 8);
            }
            (along, Some(inner)) => {
                self.vectorise(inner, each);
                along.inspect(|&along| self.unroll(along, 4));
            }
            (_, None) => {}
        }
        parallel.iter().for_each(|&axis| self.spread(axis, threads));
        inner.inspect(|&inner| self.take_several(inner, LONG));
        self.finish()
    }

    /// Unrolls `axis` if a thread has few steps along it, or at least [`LONG`] and `least` of them.
    fn take_several(&mut self, axis: usize, least: usize) {
        let steps = self.extent(axis).div_ceil(self.tilings[axis].step());
        if steps >= LONG || steps == least {
            self.unroll(axis, if steps >= LONG { 4 } else { 2 });
        }
    }
}
