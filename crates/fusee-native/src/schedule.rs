//! Schedules for CPUs: one axis along the vector, a few unrolled, and the outer ones in tasks.

use fusee_kernel::Scheduler;
use fusee_kernel::lane::{Function, Kind, Machine};
use fusee_kernel::tile::{AxisSet, Role, Schedule, Share, Stream, Tile, Tiling, members};
use fusee_kernel::{SweepSchedule, SweepSize};
use fusee_plan::{Fused, Kernel};

/// The work that makes a task worth handing to another thread.
const TASK_WORK: f64 = (1 << 17) as f64;
/// More tasks than this balance no better.
const MAX_TASKS: f64 = 512.0;
/// Roughly the most instructions in one step, unless a single point needs more.
const STEP_BUDGET: u32 = 384;
/// Axes of at most this many points are unrolled whole.
const SHORT_AXIS: usize = 4;
/// The side of the square that a task transposes, so that both its halves stay in cache.
const TRANSPOSED_BLOCK: usize = 128;

/// The function that computes `kernel` on vectors of `machine`'s width.
pub fn lower_for(kernel: &Kernel, machine: Machine) -> Function {
    fusee_kernel::lower(kernel, &Cpu(machine))
}

/// The text of the tile programs and schedules from which that function is made.
pub fn describe(kernel: &Kernel, machine: Machine) -> String {
    fusee_kernel::describe(kernel, &Cpu(machine))
}

struct Cpu(Machine);

impl Scheduler for Cpu {
    fn machine(&self) -> Machine {
        self.0
    }

    fn schedule(&self, fused: &Fused) -> (Tile, Schedule) {
        self.choose(fused, true)
    }

    fn schedule_sweep(&self, size: SweepSize) -> SweepSchedule {
        // Sums fill three quarters of the registers. A vector of `f64` takes two.
        let scalars = if self.0.width >= 16 { 12 } else { 6 };
        SweepSchedule::Vectors { vectors: 8 / size.element, scalars, columns: 96 }
    }

    fn schedule_inline(&self, fused: &Fused, _: u64) -> (Tile, Schedule) {
        self.choose(fused, false)
    }
}

impl Cpu {
    fn choose(&self, fused: &Fused, parallel: bool) -> (Tile, Schedule) {
        let tile = Tile::new(fused);
        let survey = Survey { tile: &tile, streams: tile.streams(), width: self.0.width };
        let mut schedule = Schedule {
            tilings: vec![Tiling::SERIAL; tile.axes.len()],
            warps: 1,
            peel: true,
            chains: 4,
            vector_bytes: 0,
            branch_work: 0,
            index: Kind::I64,
        };
        let vector = survey.vector_axis();
        let across = vector.and_then(|vector| survey.across(vector));
        survey.unroll(&mut schedule.tilings, vector, across);
        if parallel {
            survey.divide(&mut schedule, vector.zip(across));
        }
        (tile, schedule)
    }
}

struct Survey<'a> {
    tile: &'a Tile,
    streams: Vec<Stream>,
    width: u32,
}

impl Survey<'_> {
    fn extent(&self, axis: usize) -> usize {
        self.tile.axes[axis].extent
    }

    /// The axis along which vectors cost least, if they beat scalars.
    fn vector_axis(&self) -> Option<usize> {
        let axes =
            (0..self.tile.axes.len()).filter(|&axis| self.tile.axes[axis].role != Role::Ordered);
        let priced = axes.rev().map(Some).chain([None]).map(|axis| (self.cost(axis), axis));
        priced.min_by(|a, b| a.0.total_cmp(&b.0)).and_then(|(_, axis)| axis)
    }

    /// An estimate of the instructions run with vectors along `vector`.
    fn cost(&self, vector: Option<usize>) -> f64 {
        let (tile, width) = (self.tile, f64::from(self.width));
        let along = |axes: AxisSet| vector.filter(|axis| axes >> axis & 1 == 1);
        let times = |axes: AxisSet| {
            let vectors = |axis| {
                self.extent(axis).div_ceil(self.width as usize) as f64 / self.extent(axis) as f64
            };
            tile.points(axes) * along(axes).map_or(1.0, vectors)
        };
        let access = |stream: &Stream| match along(stream.axes) {
            Some(axis) if !stream.is_contiguous(axis) => {
                let transposable = stream.strides[axis].is_some()
                    && members(stream.axes).any(|other| stream.is_contiguous(other));
                // A few interleaved streams take a shuffle each.
                let few = stream.strides[axis].map_or(width, |stride| stride.abs() as f64);
                let lanes =
                    width.min(self.extent(axis) as f64).min(if transposable { few } else { width });
                lanes * if transposable { 0.5 } else { 1.25 } + 1.0
            }
            _ => 1.0,
        };
        let sideways = |(folded, axes, work): (&[usize], AxisSet, u32)| match vector {
            Some(axis) if folded.contains(&axis) => {
                tile.points(axes) * f64::from((work + 2) * self.width.ilog2())
            }
            _ => 0.0,
        };
        tile.arithmetic().map(|(axes, work)| times(axes) * f64::from(work)).sum::<f64>()
            + self.streams.iter().map(|stream| times(stream.axes) * access(stream)).sum::<f64>()
            + tile.reductions().map(sideways).sum::<f64>()
    }

    /// The axis along which the largest stream that `vector` strides through is contiguous.
    fn across(&self, vector: usize) -> Option<usize> {
        let strided = self
            .streams
            .iter()
            .filter(|stream| stream.strides[vector].is_some_and(|stride| stride.abs() > 1));
        let largest =
            strided.max_by(|a, b| self.tile.points(a.axes).total_cmp(&self.tile.points(b.axes)))?;
        members(largest.axes).find(|&axis| {
            largest.strides[axis] == Some(1) && self.tile.axes[axis].role != Role::Ordered
        })
    }

    fn unroll(&self, tilings: &mut [Tiling], vector: Option<usize>, across: Option<usize>) {
        let tile = self.tile;
        let work: Vec<(AxisSet, u32)> =
            tile.arithmetic().chain(self.streams.iter().map(|stream| (stream.axes, 2))).collect();
        let size = |tilings: &[Tiling]| -> u32 {
            work.iter()
                .map(|&(axes, work)| {
                    members(axes).map(|axis| tilings[axis].unroll).product::<u32>() * work
                })
                .sum()
        };
        // Unrolls by the greatest factor up to `most` that fits, preferring one that leaves no rest.
        let widen = |tilings: &mut [Tiling], axis: usize, most: usize, budget: u32| {
            let steps = self.extent(axis).div_ceil(tilings[axis].lanes.count as usize);
            let before = tilings[axis].unroll;
            for factor in (before + 1..=most.min(steps) as u32).rev() {
                tilings[axis].unroll = factor;
                let tidy = steps.is_multiple_of(factor as usize)
                    || factor.is_power_of_two() && steps >= 4 * factor as usize;
                if tidy && size(tilings) <= budget {
                    return;
                }
            }
            tilings[axis].unroll = before;
        };

        let free = |axis: &usize| tile.axes[*axis].role != Role::Ordered && Some(*axis) != vector;
        if let Some(vector) = vector {
            tilings[vector].lanes = Share { count: self.width, stride: 1 };
        }
        if let Some(across) = across {
            widen(tilings, across, self.width.max(8) as usize, 2 * STEP_BUDGET);
        }
        // A product keeps a block of sums in registers, so that each operand loaded serves several.
        let shares_loads = |axis: &usize| {
            self.streams.iter().any(|stream| !stream.is_store && stream.axes >> axis & 1 == 0)
        };
        let rows = tile
            .domain
            .iter()
            .rev()
            .copied()
            .filter(free)
            .find(shares_loads)
            .filter(|_| tile.has_products());
        if let Some(rows) = rows {
            widen(tilings, rows, 4, STEP_BUDGET);
        }
        if let Some(vector) = vector.filter(|_| across.is_none()) {
            let most = if rows.is_some() { self.width as usize / 4 } else { 4 };
            widen(tilings, vector, most, STEP_BUDGET);
            // Even a long chain of operations runs better beside a second one.
            if tile.points(1 << vector) >= 256.0 {
                widen(tilings, vector, 2, 4 * STEP_BUDGET);
            }
        }
        for axis in
            (0..tile.axes.len()).rev().filter(free).filter(|&axis| self.extent(axis) <= SHORT_AXIS)
        {
            widen(tilings, axis, SHORT_AXIS, STEP_BUDGET / 2);
        }
    }

    /// Divides the outer axes among tasks.
    fn divide(&self, schedule: &mut Schedule, transposed: Option<(usize, usize)>) {
        let tile = self.tile;
        let bytes = |stream: &Stream| tile.points(stream.axes) * stream.size as f64;
        let work =
            tile.arithmetic().map(|(axes, work)| tile.points(axes) * f64::from(work)).sum::<f64>()
                + self.streams.iter().map(bytes).sum::<f64>() / 2.0;
        let mut wanted = (work / TASK_WORK).min(MAX_TASKS) as usize;
        let is_parallel = |axis: usize| tile.axes[axis].role == Role::Parallel;
        let block = transposed.map(|(a, b)| [a, b]).filter(|axes| {
            wanted > 1
                && axes
                    .iter()
                    .all(|&axis| is_parallel(axis) && self.extent(axis) >= 2 * TRANSPOSED_BLOCK)
        });
        for &axis in block.iter().flatten() {
            schedule.tilings[axis].steps = TRANSPOSED_BLOCK.div_ceil(schedule.tilings[axis].step());
            wanted = wanted.div_ceil(schedule.blocks(tile, axis));
        }
        let unblocked =
            |axis: &&usize| is_parallel(**axis) && block.is_none_or(|axes| !axes.contains(axis));
        for &axis in tile.domain.iter().filter(unblocked) {
            // Tasks that write the same cache lines, or only a few each, get in each other's way.
            let written =
                self.streams.iter().filter(|stream| stream.is_store && stream.is_contiguous(axis));
            let least = written
                .map(|stream| 512 / stream.size)
                .max()
                .filter(|_| tile.reductions().next().is_none());
            let least = least.unwrap_or(1).div_ceil(schedule.tilings[axis].step());
            schedule.tilings[axis].steps =
                schedule.main_steps(tile, axis).div_ceil(wanted.max(1)).max(least);
            wanted /= schedule.blocks(tile, axis);
        }
    }
}
