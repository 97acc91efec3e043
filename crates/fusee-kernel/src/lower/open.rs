//! Kernels that serve any length of their outermost axis.
//!
//! The axis is lowered as if it were as long as 32-bit indices allow, and the launch has only the
//! tasks that the true length needs. If its last step is partial, the kernel takes the length as
//! its last argument. So shapes that differ only in that length give one function, and a back end
//! whose compiles are dear makes it once.

use super::Lowering;
use crate::index::Index;
use crate::tile::{Role, Schedule, Tile};

/// The most elements that an argument of a widened program may have.
const MOST_ELEMENTS: usize = 1 << 30;

/// An axis of `units * unit` points, of which only `unit` is known to the function.
#[derive(Clone, Copy)]
pub(super) struct Length {
    pub axis: usize,
    pub units: usize,
    /// Knowing it, the index algebra can tell that the points of one vector exist together.
    unit: usize,
}

/// Widens the outermost axis of `tile`, if `schedule` lets it. Gives its length if the steps along
/// it must then be tested.
pub(super) fn widen(tile: &mut Tile, schedule: &Schedule) -> Option<Length> {
    let &axis = tile.domain.first()?;
    let (extent, tiling) = (tile.axes[axis].extent, schedule.tilings[axis]);
    let is_free = tile.axes[axis].role == Role::Parallel
        && tile.folds.iter().all(|fold| !fold.along.contains(&axis));
    let inner_tasks = schedule.tasks(tile) / schedule.blocks(tile, axis);
    let per_point = tile.counts.iter().max()?.div_ceil(extent).max(inner_tasks);
    let widest = MOST_ELEMENTS / per_point / tiling.step() * tiling.step();
    if !is_free || schedule.peel || tiling.steps != 1 || widest < extent {
        return None;
    }
    tile.axes[axis].extent = widest;
    let unit = 1 << (extent | tiling.run as usize).trailing_zeros();
    (!extent.is_multiple_of(tiling.step())).then_some(Length { axis, units: extent / unit, unit })
}

impl Lowering<'_> {
    /// Takes the extent of an axis from the argument after the program's own.
    pub(super) fn take_length(&mut self, Length { axis, unit, .. }: Length) {
        let units = self.b.argument(self.arguments.len() as u32);
        let units = self.atoms.variable(units, (self.tile.axes[axis].extent / unit) as i64, 0);
        self.length = Some((axis, units * unit as i64));
    }

    /// The number of points of `axis`.
    pub(super) fn extent(&self, axis: usize) -> Index {
        match &self.length {
            Some((open, length)) if *open == axis => length.clone(),
            _ => Index::from(self.tile.axes[axis].extent as i64),
        }
    }
}
