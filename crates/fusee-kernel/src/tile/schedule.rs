//! A schedule: how each axis of a tile program is spread over tasks, warps, lanes and loops.

use super::{Role, Tile};
use crate::lane::Kind;

/// A part of the lanes of a warp, or of the warps of a task: member `i` takes the place
/// `i / stride % count` along an axis. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// How many places.
    pub count: u32,
    /// How many neighbouring members have one place.
    pub stride: u32,
}

impl Share {
    /// Every member has the same place.
    pub const NONE: Share = Share { count: 1, stride: 1 };

    /// The bits of a member's number that decide its place.
    pub fn bits(self) -> u32 {
        (self.count - 1) * self.stride
    }
}

/// How one axis is walked. The fields go from the finest level to the coarsest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Consecutive points that one lane takes.
    pub run: u32,
    /// The lanes that take consecutive runs.
    pub lanes: Share,
    /// The warps that lie side by side. Along a scan, each has its repeats in one stretch.
    pub warps: Share,
    /// How many times all that is repeated in line, which makes one *step*.
    pub unroll: u32,
    /// The steps that one task loops over.
    pub steps: usize,
}

impl Tiling {
    /// One point at a time, all in one task.
    pub const SERIAL: Tiling =
        Tiling { run: 1, lanes: Share::NONE, warps: Share::NONE, unroll: 1, steps: usize::MAX };

    /// The points of one step.
    pub fn step(&self) -> usize {
        (self.run * self.lanes.count * self.warps.count * self.unroll) as usize
    }
}

/// How a tile program runs. Axes that are walked at the same time take different lanes and warps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// One for each axis.
    pub tilings: Vec<Tiling>,
    /// Warps in a task.
    pub warps: u32,
    /// Whether a last, partial step gets code of its own. Otherwise every step is masked.
    pub peel: bool,
    /// The independent partial results that a lane keeps in a reduction, to hide latency.
    pub chains: usize,
    /// The most bytes that one lane moves in one aligned access; 0 if only strided accesses gain
    /// from moving several elements.
    pub vector_bytes: u32,
    /// A choice that is the same in all lanes is a branch if it skips at least this much work.
    pub branch_work: u32,
    /// The kind of uniform indices that fit in it.
    pub index: Kind,
}

impl Schedule {
    /// The steps along an axis that the main loop takes.
    pub fn main_steps(&self, tile: &Tile, axis: usize) -> usize {
        let (extent, step) = (tile.axes[axis].extent, self.tilings[axis].step());
        if self.peel { extent / step } else { extent.div_ceil(step) }
    }

    /// The number of tasks among which an axis is divided.
    pub fn blocks(&self, tile: &Tile, axis: usize) -> usize {
        self.main_steps(tile, axis).div_ceil(self.tilings[axis].steps).max(1)
    }

    /// The height of the tree in which tasks pass on the totals of a scan, with `width` members in
    /// a group; zero if they share no row. A task needs a warp for each level.
    pub fn relay_levels(&self, tile: &Tile, width: u32) -> u32 {
        let scanned = tile.domain.last().filter(|&&axis| tile.axes[axis].role == Role::Scanned);
        let last = scanned.map_or(0, |&axis| self.blocks(tile, axis) - 1);
        last.checked_ilog(width as usize).map_or(0, |level| level + 1)
    }

    /// The number of tasks.
    pub fn tasks(&self, tile: &Tile) -> usize {
        tile.domain.iter().map(|&axis| self.blocks(tile, axis)).product()
    }
}
