//! Schedules for kernels that are launched alone, and have the whole card.

use fusee_kernel::tile::{Role, Schedule, Share, Stream, Tally, Tiling, members};

use super::layout::{BLOCK, Layout, MAX_BLOCK};
use crate::arch::WIDTH;

/// The shared memory that reductions across warps may use.
const MAX_SCRATCH: usize = 32 << 10;

impl Layout<'_> {
    /// If a large operand is contiguous along another axis than the results are: each thread takes
    /// a small block, which is contiguous for a whole sector of memory along that axis.
    pub(super) fn transposing(mut self) -> Option<Schedule> {
        let tile = self.tile;
        let (&inner, points) = (tile.domain.last()?, self.independent());
        if points < 8.0 * self.busy || self.extent(inner) < 16 {
            return None;
        }
        let strided = |stream: &&Stream| {
            stream.strides[inner].is_some_and(|stride| stride.abs() > 1)
                && tile.points(stream.axes) == points
        };
        let (across, size) = self.streams.iter().filter(strided).find_map(|stream| {
            let across = members(stream.axes)
                .find(|&axis| stream.is_contiguous(axis) && self.extent(axis) >= 8)?;
            Some((across, stream.size))
        })?;
        self.tilings[across].run = ((32 / size) as u32)
            .min(self.affordable(across))
            .min(self.extent(across) as u32)
            .min(16);
        self.spread(inner, 2 * WIDTH);
        self.spread(across, BLOCK);
        Some(self.finish())
    }

    /// If neighbouring results are the few components of a vector, and sum the same long row of
    /// weights: the threads that share that row make them all.
    pub(super) fn by_components(mut self) -> Option<Schedule> {
        let (inner, (folded, ..)) = (*self.parallel().first()?, self.tile.reductions().next()?);
        let heaviest = self.streams.iter().max_by(|a, b| a.reach.total_cmp(&b.reach))?;
        let is_long_row = |&axis: &usize| heaviest.is_contiguous(axis) && self.extent(axis) >= 64;
        let suits = self.extent(inner) <= 4
            && self.tile.domain.last() == Some(&inner)
            && heaviest.axes >> inner & 1 == 0
            && self.independent() >= self.busy
            && matches!(folded, [axis] if is_long_row(axis));
        suits.then(|| {
            self.tilings[inner].unroll = self.extent(inner) as u32;
            self.share_rows(folded[0]);
            self.finish()
        })
    }

    /// If neighbouring results have windows that overlap: each thread makes a few of them, and
    /// loads once what they share.
    pub(super) fn sliding(mut self) -> Option<Schedule> {
        let (parallel, folded) = (self.parallel(), self.folded());
        let (&inner, others) = parallel.split_first()?;
        // The short axis of the window that steps through an operand as `across` does.
        let tap_of = |across: usize| {
            let in_step = |tap: usize, stream: &Stream| {
                stream.strides[tap].is_some_and(|step| step != 0)
                    && stream.strides[tap] == stream.strides[across]
            };
            let slides = |&tap: &usize| self.streams.iter().any(|stream| in_step(tap, stream));
            folded.iter().copied().filter(|&tap| self.extent(tap) <= 8).find(slides)
        };
        let (across, tap) = others.iter().find_map(|&axis| Some((axis, tap_of(axis)?)))?;
        let inner_tap = tap_of(inner);
        let is_parallel = parallel.len() == self.tile.domain.len();
        if !is_parallel || self.independent() < 32.0 * self.busy || self.extent(inner) < 16 {
            return None;
        }
        // Any further axis of the window stays a loop, which spares registers.
        self.vectorise(inner, if inner_tap.is_some() { 2.0 } else { 4.0 });
        self.tilings[tap].unroll = self.extent(tap) as u32;
        self.tilings[across].unroll = self.affordable(across).min(4);
        inner_tap.inspect(|&tap| self.unroll(tap, 2));
        // Threads that divide the axis leave none idle.
        let vectors = self.extent(inner).div_ceil(self.tilings[inner].run as usize);
        let even = 1 << vectors.trailing_zeros().min(BLOCK.ilog2());
        self.spread(inner, if even >= 8 { even } else { BLOCK });
        Some(self.finish())
    }

    pub(super) fn choose(mut self) -> Schedule {
        let (tile, independent) = (self.tile, self.independent());
        let is_reduced = |axis: usize| tile.axes[axis].role == Role::Reduced;
        if let Some(tally) = tile.tally.filter(|tally| is_reduced(tally.columns)) {
            self.share_tally(tally);
            return self.finish();
        }
        let inner = self.parallel().first().copied();
        let row = tile.domain.last().copied().filter(|&axis| is_reduced(axis));
        let row = row.filter(|_| tile.tally.is_none());
        let Some(along) = row.or(self.main_folded()) else {
            match inner {
                // One layout for all short maps, so that one kernel serves them.
                Some(only) if tile.axes.len() == 1 && independent < 4.0 * self.busy => {
                    self.tilings[only].lanes = Share { count: WIDTH, stride: 1 };
                    self.tilings[only].warps = Share { count: BLOCK / WIDTH, stride: 1 };
                    self.threads = BLOCK;
                }
                Some(inner) => self.vectorise(inner, independent / self.busy),
                None => {}
            }
            return self.finish();
        };

        let (length, is_scan) = (self.extent(along), tile.axes[along].role == Role::Scanned);
        let shortest_row = if tile.has_products() {
            64
        } else if is_scan {
            16
        } else {
            8
        };
        let streamed = (row.is_some() || self.is_streamed(along)) && length >= shortest_row;
        let starved = length >= 64 && independent < self.busy * if is_scan { 0.25 } else { 2.0 };
        match inner {
            _ if is_scan && (streamed || starved || inner.is_none()) => self.share_scan(along),
            _ if streamed => self.share_rows(along),
            None => self.share_rows(along),
            Some(inner) if starved => self.share_columns(inner, along),
            Some(inner) => {
                // Wide stores alone are not worth the threads that they cost.
                if self.is_streamed(inner) || self.tile.has_products() || length < 8 {
                    self.vectorise(inner, independent / self.busy);
                } else if length >= 64 && self.is_divided(inner) {
                    // The points of a vector share the work of finding them, on every trip.
                    self.vectorise(inner, (independent / self.busy / 2.0).min(4.0));
                }
                // A card that is not full waits on each trip's loads, so it takes fewer trips.
                self.unroll(along, if independent < self.busy { 8 } else { 4 });
            }
        }
        for &axis in
            self.folded().iter().rev().filter(|&&axis| axis != along && tile.axes[axis].extent <= 4)
        {
            self.unroll(axis, 2);
        }
        self.finish()
    }

    /// The most threads that may share a reduction, each keeping this many partial results.
    fn sharers(&self, partials: u32, most: u32) -> u32 {
        let scratch = self.tile.accumulator_bytes() * (partials * BLOCK) as usize;
        if scratch > MAX_SCRATCH { WIDTH } else { most }
    }

    /// Threads share a row, each taking a vector or two, and keep it in registers if it fits.
    fn share_rows(&mut self, along: usize) {
        let length = self.extent(along);
        // The rows of a product's padded result start on vectors, though their length is odd.
        let is_aligned = |stream: &Stream| {
            let mut steps = stream.strides.iter().enumerate().filter(|&(axis, _)| axis != along);
            !stream.is_contiguous(along) || steps.all(|(_, step)| step.is_some_and(|n| n % 8 == 0))
        };
        let is_ragged = length > 16 * MAX_BLOCK as usize && !length.is_multiple_of(4);
        self.peels = is_ragged && self.streams.iter().all(is_aligned);
        self.vectorise(along, length as f64 / 4.0);
        let vectors = length.div_ceil(self.tilings[along].run as usize);
        let most = if self.independent() >= 1024.0 { 2 * BLOCK } else { MAX_BLOCK };
        if vectors <= WIDTH as usize && self.independent() >= 4.0 * self.busy {
            // Short rows are many, so each thread can take a sector's worth, and shuffle less.
            let each = (8 / self.tilings[along].run).max(2).min(self.affordable(along));
            self.spread(along, vectors.div_ceil(each as usize).next_power_of_two() as u32);
            return self.unroll(along, each);
        }
        let threads = (vectors / 2).clamp(WIDTH as usize, most as usize).next_power_of_two();
        self.spread(along, self.sharers(1, threads as u32));
        self.unroll(along, if self.tilings[along].run == 1 { 4 } else { 2 });
    }

    /// Threads hold a whole row, with the sums of its columns; a block takes a few rows at a time.
    fn share_tally(&mut self, Tally { columns, rows }: Tally) {
        let length = self.extent(columns);
        // A piece is one block, so only few points in each thread make enough threads.
        self.vectorise(columns, 4.0);
        self.spread(columns, BLOCK);
        self.tilings[columns].unroll = length.div_ceil(self.tilings[columns].step()) as u32;
        let Tiling { run, unroll, .. } = self.tilings[columns];
        self.spread(rows, self.sharers(run * unroll, BLOCK));
    }

    /// There are too few results for a thread each: a few lie side by side, over a shared sum.
    fn share_columns(&mut self, inner: usize, along: usize) {
        self.vectorise(inner, (16.0 * self.independent() / self.busy).min(4.0));
        self.spread(inner, 8);
        self.spread(along, self.sharers(self.tilings[inner].run, BLOCK));
        self.unroll(along, 4);
    }
}
