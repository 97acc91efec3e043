//! Schedules for GPUs: which axes the threads of a block lie along, and what each thread takes.
//!
//! Steps are kept short, since assembling a kernel takes time in proportion to its instructions.

mod within;

use fusee_kernel::Scheduler;
use fusee_kernel::lane::{Function, Kind, Machine};
use fusee_kernel::tile::{Role, Schedule, Share, Stream, Tally, Tile, Tiling, members};
use fusee_kernel::{SweepSchedule, SweepSize};
use fusee_plan::{Fused, Kernel};

use crate::Arch;

const WARP: u32 = 32;
/// The threads of a block, unless a row needs more.
const BLOCK: u32 = 256;
const MAX_BLOCK: u32 = 1024;
/// The widest access of one thread.
const VECTOR_BYTES: usize = 16;
/// With this many threads the card is busy, and each may as well take several points.
pub const BUSY: u32 = 1 << 15;
/// Roughly the most instructions that the points of one thread may take together.
const STEP_BUDGET: u32 = 768;
/// With this much work for each point, a thread of a very large kernel takes this many steps.
const HEAVY_WORK: u32 = 128;
const HEAVY_STEPS: usize = 8;
/// The shared memory that reductions across warps may use.
const MAX_SCRATCH: usize = 32 << 10;
const MAX_TASKS: usize = 1 << 30;

/// The function that computes `kernel` on `arch`.
pub fn lower(kernel: &Kernel, arch: Arch) -> Function {
    lower_for(kernel, arch, BUSY)
}

/// As [`lower`], for a card that this many threads keep `busy`. With few, small kernels get the
/// schedules of large ones.
pub fn lower_for(kernel: &Kernel, arch: Arch, busy: u32) -> Function {
    let gpu = Gpu { machine: arch.machine(), busy: busy.into() };
    let mut function = fusee_kernel::lower(kernel, &gpu);
    function.skip_unneeded_pieces();
    function
}

struct Gpu {
    machine: Machine,
    busy: f64,
}

impl Scheduler for Gpu {
    fn machine(&self) -> Machine {
        self.machine
    }

    fn schedule(&self, fused: &Fused) -> (Tile, Schedule) {
        let flat = Tile::tallied_in_registers(fused).unwrap_or_else(|| Tile::flat(fused));
        let is_map = flat.reductions().next().is_none();
        let blocked = || {
            let cut = Tile::new(fused);
            let layout = Layout::new(&cut, self.busy);
            let schedule = if is_map { layout.transposing() } else { layout.by_components() };
            schedule.map(|schedule| (cut, schedule))
        };
        let (tile, mut schedule) =
            flat.tally.is_none().then(blocked).flatten().unwrap_or_else(|| {
                let schedule = Layout::new(&flat, self.busy).choose();
                (flat, schedule)
            });
        for &axis in tile.domain.iter().filter(|&&axis| tile.axes[axis].role == Role::Parallel) {
            schedule.tilings[axis].steps = 1;
            schedule.tilings[axis].steps = schedule.tasks(&tile).div_ceil(MAX_TASKS);
        }
        // Where arithmetic is the limit, a loop spreads the cost of starting a thread.
        let work: u32 = tile.arithmetic().map(|(_, work)| work).sum();
        let threads = schedule.tasks(&tile) as f64 * f64::from(schedule.warps * WARP);
        if let Some(&axis) = tile.domain.last()
            && tile.axes[axis].role == Role::Parallel
            && is_map
            && work >= HEAVY_WORK
            && threads >= 256.0 * self.busy
        {
            schedule.tilings[axis].steps *= HEAVY_STEPS;
        }
        (tile, schedule)
    }

    fn leaves_length_open(&self, warps: usize) -> bool {
        // Such a kernel is one wave of threads, and runs a thousand times before it has taken as
        // long as assembling it does.
        warps as f64 * f64::from(WARP) <= 8.0 * self.busy
    }

    fn schedule_sweep(&self, size: SweepSize) -> SweepSchedule {
        // Several tasks must share a multiprocessor, so that one multiplies while another does not.
        const SCRATCH: usize = 96 << 10;
        let fits = |columns: &usize| {
            64 * size.row_bytes + 2 * columns * size.column_bytes <= SCRATCH
                && size.sums + 2 * columns <= 320
        };
        let columns = [64, 32].into_iter().find(fits).unwrap_or(16);
        SweepSchedule::Matrices { warps: 4, columns, cache: 16 << 20 }
    }

    fn schedule_inline(&self, fused: &Fused, most_work: u64) -> (Tile, Schedule) {
        let tile = Tile::flat(fused);
        let schedule = within::schedule(&tile, most_work);
        (tile, schedule)
    }
}

/// A schedule in the making.
struct Layout<'a> {
    tile: &'a Tile,
    streams: Vec<Stream>,
    /// See [`BUSY`].
    busy: f64,
    tilings: Vec<Tiling>,
    /// The threads given to axes so far; each further axis lies across these.
    threads: u32,
    /// Whether the last step of a row has code of its own, so that the others take whole vectors.
    peels: bool,
}

impl<'a> Layout<'a> {
    fn new(tile: &'a Tile, busy: f64) -> Self {
        Layout {
            tile,
            streams: tile.streams(),
            busy,
            tilings: vec![Tiling::SERIAL; tile.axes.len()],
            threads: 1,
            peels: false,
        }
    }

    fn extent(&self, axis: usize) -> usize {
        self.tile.axes[axis].extent
    }

    fn parallel(&self) -> Vec<usize> {
        self.tile
            .domain
            .iter()
            .rev()
            .copied()
            .filter(|&axis| self.tile.axes[axis].role == Role::Parallel)
            .collect()
    }

    /// The points of the parallel axes together.
    fn independent(&self) -> f64 {
        self.tile.points(self.parallel().iter().fold(0, |set, axis| set | 1 << axis))
    }

    /// How many points along `axis` fit in one thread's budget, given what it already takes.
    fn affordable(&self, axis: usize) -> u32 {
        let accesses = self.streams.iter().map(|stream| (stream.axes, 2));
        let copies = |axes| {
            members(axes)
                .map(|axis| self.tilings[axis].run * self.tilings[axis].unroll)
                .product::<u32>()
        };
        let moving =
            self.tile.arithmetic().chain(accesses).filter(|(axes, _)| axes >> axis & 1 == 1);
        let work: u32 = moving.map(|(axes, work)| copies(axes) * work).sum();
        1 << (STEP_BUDGET / work.max(1)).max(1).ilog2()
    }

    /// Gives each thread as many consecutive points of `axis` as one access can move, up to `most`.
    fn vectorise(&mut self, axis: usize, most: f64) {
        let moving = self.streams.iter().filter(|stream| {
            stream.is_contiguous(axis) || stream.is_store && stream.axes >> axis & 1 == 1
        });
        let heaviest = moving.max_by(|a, b| {
            (self.tile.points(a.axes) * a.size as f64)
                .total_cmp(&(self.tile.points(b.axes) * b.size as f64))
        });
        let fits = (VECTOR_BYTES / heaviest.map_or(4, |stream| stream.size)).min(8) as u32;
        let divides = if self.peels { 8 } else { 1 << self.extent(axis).trailing_zeros().min(3) };
        self.tilings[axis].run =
            fits.min(divides).min(self.affordable(axis)).min(1 << (most as u32).max(1).ilog2());
    }

    /// Lays further threads along `axis`, until it is covered or the block has `limit` threads.
    fn spread(&mut self, axis: usize, limit: u32) {
        let needed = self
            .extent(axis)
            .div_ceil(self.tilings[axis].step())
            .min(MAX_BLOCK as usize)
            .next_power_of_two();
        let count = (needed as u32).min(limit / self.threads).max(1);
        let lanes = count.min((WARP / self.threads).max(1));
        let share = |count, stride: u32| {
            if count > 1 { Share { count, stride: stride.max(1) } } else { Share::NONE }
        };
        self.tilings[axis].lanes = share(lanes, self.threads);
        self.tilings[axis].warps = share(count / lanes, self.threads / WARP);
        self.threads *= count;
    }

    /// Repeats the step along `axis` in line, up to `most` times, or whole if that is little more.
    fn unroll(&mut self, axis: usize, most: u32) {
        let steps = self.extent(axis).div_ceil(self.tilings[axis].step());
        let affordable = self.affordable(axis);
        self.tilings[axis].unroll = if steps <= affordable.min(2 * most) as usize {
            steps as u32
        } else {
            most.min(affordable)
        };
    }

    fn finish(mut self) -> Schedule {
        for axis in self.parallel() {
            let Tiling { lanes, warps, .. } = self.tilings[axis];
            if lanes == Share::NONE && warps == Share::NONE {
                self.spread(axis, BLOCK);
            }
        }
        Schedule {
            tilings: self.tilings,
            warps: self.threads.div_ceil(WARP),
            peel: self.peels,
            chains: 1,
            vector_bytes: VECTOR_BYTES as u32,
            branch_work: 24,
            index: Kind::I32,
        }
    }

    /// If a large operand is contiguous along another axis than the results are: each thread takes
    /// a small block, which is contiguous for a whole sector of memory along that axis.
    fn transposing(mut self) -> Option<Schedule> {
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
        self.spread(inner, 2 * WARP);
        self.spread(across, BLOCK);
        Some(self.finish())
    }

    /// If neighbouring results are the few components of a vector, and sum the same long row of
    /// weights: the threads that share that row make them all.
    fn by_components(mut self) -> Option<Schedule> {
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
            self.share_rows(folded[0], false);
            self.finish()
        })
    }

    fn choose(mut self) -> Schedule {
        let (tile, independent) = (self.tile, self.independent());
        let is_reduced = |axis: usize| tile.axes[axis].role == Role::Reduced;
        if let Some(tally) = tile.tally.filter(|tally| is_reduced(tally.columns)) {
            self.share_tally(tally);
            return self.finish();
        }
        let inner = self.parallel().first().copied();
        let row = tile.domain.last().copied().filter(|&axis| is_reduced(axis));
        let row = row.filter(|_| tile.tally.is_none());
        let folded = tile.reductions().next().map_or(&[][..], |(along, ..)| along);
        let longest =
            folded.iter().copied().max_by_key(|&axis| (self.is_streamed(axis), self.extent(axis)));
        let Some(along) = row.or(longest) else {
            match inner {
                // One layout for all short maps, so that one kernel serves them.
                Some(only) if tile.axes.len() == 1 && independent < 4.0 * self.busy => {
                    self.tilings[only].lanes = Share { count: WARP, stride: 1 };
                    self.tilings[only].warps = Share { count: BLOCK / WARP, stride: 1 };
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
            _ if streamed || starved && is_scan => self.share_rows(along, is_scan),
            None => self.share_rows(along, is_scan),
            Some(inner) if starved => self.share_columns(inner, along),
            Some(inner) => {
                // Wide stores alone are not worth the threads that they cost.
                if self.is_streamed(inner) || self.tile.has_products() || length < 8 {
                    self.vectorise(inner, independent / self.busy);
                }
                // A card that is not full waits on each trip's loads, so it takes fewer trips.
                self.unroll(along, if independent < self.busy { 8 } else { 4 });
            }
        }
        for &axis in
            folded.iter().rev().filter(|&&axis| axis != along && tile.axes[axis].extent <= 4)
        {
            self.unroll(axis, 2);
        }
        self.finish()
    }

    /// The most threads that may share a reduction, each keeping this many partial results.
    fn sharers(&self, partials: u32, most: u32) -> u32 {
        let scratch = self.tile.accumulator_bytes() * (partials * BLOCK) as usize;
        if scratch > MAX_SCRATCH { WARP } else { most }
    }

    /// Threads share a row, each taking a vector or two, and keep it in registers if it fits.
    fn share_rows(&mut self, along: usize, is_scan: bool) {
        let length = self.extent(along);
        // The rows of a product's padded result start on vectors, though their length is odd.
        let is_aligned = |stream: &Stream| {
            let mut steps = stream.strides.iter().enumerate().filter(|&(axis, _)| axis != along);
            !stream.is_contiguous(along) || steps.all(|(_, step)| step.is_some_and(|n| n % 8 == 0))
        };
        let is_ragged = length > 16 * MAX_BLOCK as usize && !length.is_multiple_of(4);
        self.peels = !is_scan && is_ragged && self.streams.iter().all(is_aligned);
        self.vectorise(along, length as f64 / if is_scan { 32.0 } else { 4.0 });
        if is_scan {
            (self.tilings[along].lanes, self.threads) = (Share { count: WARP, stride: 1 }, WARP);
        } else {
            let vectors = length.div_ceil(self.tilings[along].run as usize);
            let most = if self.independent() >= 1024.0 { 2 * BLOCK } else { MAX_BLOCK };
            let threads = (vectors / 2).clamp(WARP as usize, most as usize).next_power_of_two();
            self.spread(along, self.sharers(1, threads as u32));
        }
        self.unroll(along, if self.tilings[along].run == 1 { 4 } else { 2 });
    }

    /// Threads hold a whole row, with the sums of its columns; a block takes a few rows at a time.
    fn share_tally(&mut self, Tally { columns, rows }: Tally) {
        let length = self.extent(columns);
        // A piece is one block, so only few points in each thread make enough threads.
        self.vectorise(columns, 4.0);
        self.spread(columns, 2 * BLOCK);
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

    /// Whether the largest load is contiguous along `axis`.
    fn is_streamed(&self, axis: usize) -> bool {
        let loads = self.streams.iter().filter(|stream| !stream.is_store);
        let most = loads.clone().map(|stream| stream.reach).fold(0.0, f64::max);
        loads.into_iter().any(|stream| stream.is_contiguous(axis) && stream.reach == most)
    }
}
