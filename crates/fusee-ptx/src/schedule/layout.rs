//! A schedule in the making, and the steps from which every one is built.

use fusee_kernel::lane::Kind;
use fusee_kernel::tile::{Role, Schedule, Share, Stream, Tile, Tiling, members, set_of};

use crate::arch::WIDTH;

/// The threads of a block, unless a row needs more.
pub(super) const BLOCK: u32 = 256;
pub(super) const MAX_BLOCK: u32 = 1024;
/// The widest access of one thread.
const VECTOR_BYTES: usize = 16;
/// Roughly the most instructions that the points of one thread may take together.
const STEP_BUDGET: u32 = 768;

/// A schedule in the making.
pub(super) struct Layout<'a> {
    pub tile: &'a Tile,
    pub streams: Vec<Stream>,
    /// See [`BUSY`](super::BUSY).
    pub busy: f64,
    pub tilings: Vec<Tiling>,
    /// The threads given to axes so far; each further axis lies across these.
    pub threads: u32,
    /// Whether the last step of a row has code of its own, so that the others take whole vectors.
    pub peels: bool,
}

impl<'a> Layout<'a> {
    pub fn new(tile: &'a Tile, busy: f64) -> Self {
        Layout {
            tile,
            streams: tile.streams(),
            busy,
            tilings: vec![Tiling::SERIAL; tile.axes.len()],
            threads: 1,
            peels: false,
        }
    }

    pub fn extent(&self, axis: usize) -> usize {
        self.tile.axes[axis].extent
    }

    /// The parallel axes of the domain, innermost first.
    pub fn parallel(&self) -> Vec<usize> {
        self.tile
            .domain
            .iter()
            .rev()
            .copied()
            .filter(|&axis| self.tile.axes[axis].role == Role::Parallel)
            .collect()
    }

    /// The points of the parallel axes together.
    pub fn independent(&self) -> f64 {
        self.tile.points(set_of(self.parallel()))
    }

    /// How many points along `axis` fit in one thread's budget, given what it already takes.
    pub fn affordable(&self, axis: usize) -> u32 {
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
    pub fn vectorise(&mut self, axis: usize, most: f64) {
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
    pub fn spread(&mut self, axis: usize, limit: u32) {
        let needed = self
            .extent(axis)
            .div_ceil(self.tilings[axis].step())
            .min(MAX_BLOCK as usize)
            .next_power_of_two();
        let count = (needed as u32).min(limit / self.threads).max(1);
        let lanes = count.min((WIDTH / self.threads).max(1));
        let share = |count, stride: u32| {
            if count > 1 { Share { count, stride: stride.max(1) } } else { Share::NONE }
        };
        self.tilings[axis].lanes = share(lanes, self.threads);
        self.tilings[axis].warps = share(count / lanes, self.threads / WIDTH);
        self.threads *= count;
    }

    /// Lays one whole warp along the axis of a scan, before any other.
    pub fn spread_scan(&mut self, along: usize) {
        (self.tilings[along].lanes, self.threads) = (Share { count: WIDTH, stride: 1 }, WIDTH);
    }

    /// The axes of the first reduction.
    pub fn folded(&self) -> &'a [usize] {
        self.tile.reductions().next().map_or(&[], |(along, ..)| along)
    }

    /// The one of them along which memory is streamed, or else the longest.
    pub fn main_folded(&self) -> Option<usize> {
        self.folded()
            .iter()
            .copied()
            .max_by_key(|&axis| (self.is_streamed(axis), self.extent(axis)))
    }

    /// Repeats the step along `axis` in line, up to `most` times, or whole if that is little more.
    pub fn unroll(&mut self, axis: usize, most: u32) {
        let steps = self.extent(axis).div_ceil(self.tilings[axis].step());
        let affordable = self.affordable(axis);
        self.tilings[axis].unroll = if steps <= affordable.min(2 * most) as usize {
            steps as u32
        } else {
            most.min(affordable)
        };
    }

    pub fn finish(mut self) -> Schedule {
        for axis in self.parallel() {
            let Tiling { lanes, warps, .. } = self.tilings[axis];
            if lanes == Share::NONE && warps == Share::NONE {
                self.spread(axis, BLOCK);
            }
        }
        self.schedule()
    }

    /// The schedule as it stands, with no further threads.
    pub fn schedule(self) -> Schedule {
        Schedule {
            tilings: self.tilings,
            warps: self.threads.div_ceil(WIDTH),
            peel: self.peels,
            chains: 1,
            vector_bytes: VECTOR_BYTES as u32,
            branch_work: 24,
            index: Kind::I32,
        }
    }

    /// Whether some load has no constant step along `axis`.
    pub fn is_divided(&self, axis: usize) -> bool {
        self.streams.iter().any(|stream| !stream.is_store && stream.strides[axis].is_none())
    }

    /// Whether the largest load is contiguous along `axis`.
    pub fn is_streamed(&self, axis: usize) -> bool {
        let loads = self.streams.iter().filter(|stream| !stream.is_store);
        let most = loads.clone().map(|stream| stream.reach).fold(0.0, f64::max);
        loads.into_iter().any(|stream| stream.is_contiguous(axis) && stream.reach == most)
    }
}
