//! The loops along an axis, and the points of a step.

use std::ops::Range;

use smallvec::SmallVec;

use super::Lowering;
use crate::index::Index;
use crate::lane::{Binary, Kind, Reg, Relation};
use crate::tile::{AxisSet, Role, members};

/// An axis is cut into at most this many stretches, and only if it is long and the program small.
const MAX_STRETCHES: usize = 4;
const MIN_STRETCHED_STEPS: usize = 4;
const MAX_STRETCHED_SIZE: usize = 128;

/// The points of one step that a lane takes along an axis. Some may lie past its end.
#[derive(Clone, Default)]
pub(super) struct Binding {
    pub points: Vec<Index>,
    pub time: u32,
}

/// One point along each of some axes. Along an axis that is not named, it is the first.
#[derive(Clone, Default)]
pub(super) struct Spot(SmallVec<[(u8, u8); 8]>);

impl Spot {
    pub fn along(&self, axis: usize) -> usize {
        self.0
            .iter()
            .rev()
            .find(|entry| usize::from(entry.0) == axis)
            .map_or(0, |entry| entry.1.into())
    }

    pub fn with(&self, axis: usize, point: usize) -> Spot {
        let mut spot = Spot(SmallVec::from_slice(&self.0));
        spot.0.push((axis as u8, point as u8));
        spot
    }
}

/// Emits one step, given the registers that are carried into it, and gives those carried out.
pub(super) type Body<'a, 'b> = dyn FnMut(&mut Lowering<'a>, Vec<Reg>) -> Vec<Reg> + 'b;

impl<'a> Lowering<'a> {
    /// Every combination of the points of `axes`, in the order in which values are kept.
    pub(super) fn spots(&self, axes: AxisSet) -> Vec<Spot> {
        let axes = members(axes & self.unrolled);
        let count = |axis: usize| self.bindings[axis].points.len();
        let total: usize = axes.clone().map(count).product();
        let spot = |rank: usize| {
            let (mut spot, mut below) = (Spot::default(), total);
            for axis in axes.clone() {
                below /= count(axis);
                spot.0.push((axis as u8, (rank / below % count(axis)) as u8));
            }
            spot
        };
        (0..total).map(spot).collect()
    }

    /// The position among `self.spots(axes)` that agrees with `spot`.
    pub(super) fn rank(&self, axes: AxisSet, spot: &Spot) -> usize {
        members(axes & self.unrolled)
            .fold(0, |rank, axis| rank * self.bindings[axis].points.len() + spot.along(axis))
    }

    /// Runs `body` on each step of this task's block of `axis`.
    pub(super) fn walk(
        &mut self,
        axis: usize,
        mut state: Vec<Reg>,
        body: &mut Body<'a, '_>,
    ) -> Vec<Reg> {
        let (schedule, extent) = (self.schedule, self.tile.axes[axis].extent);
        let tiling = schedule.tilings[axis];
        let (steps, blocks) =
            (schedule.main_steps(self.tile, axis), schedule.blocks(self.tile, axis));
        let block = self.blocks[axis].clone();
        if blocks > 1 {
            let skipped = block.clone() * tiling.steps as i64;
            state = self.repeat(axis, 0..steps, skipped, tiling.steps, state, body);
        } else {
            for ends in self.stretches(axis, steps).windows(2) {
                let (stretch, count) = (ends[0]..ends[1], ends[1] - ends[0]);
                state = self.repeat(axis, stretch, Index::default(), count, state, body);
            }
        }
        let left = extent.saturating_sub(steps * tiling.step());
        if left > 0 {
            let is_last = [block - (blocks as i64 - 1)];
            let tail = Index::from(steps as i64);
            match blocks {
                1 => state = self.bind(axis, tail, left, state, body),
                _ => {
                    self.only_if(&is_last, |this| _ = this.bind(axis, tail, left, Vec::new(), body))
                }
            }
        }
        state
    }

    /// The bounds of the stretches of `steps` that get code of their own. Within a stretch, tests on
    /// an axis of lanes come out the same, so only the steps at the edges of a padding are masked.
    fn stretches(&self, axis: usize, steps: usize) -> Vec<usize> {
        let step = self.schedule.tilings[axis].step();
        let mut ends = vec![0, steps];
        if self.schedule.peel
            && self.has_lanes(1 << axis)
            && steps >= MIN_STRETCHED_STEPS
            && self.tile.nodes.len() <= MAX_STRETCHED_SIZE
        {
            let around = self.tile.edges(axis).flat_map(|edge| [edge / step, edge.div_ceil(step)]);
            ends.extend(around.filter(|&end| end < steps));
        }
        ends.sort_unstable();
        ends.dedup();
        if ends.len() > MAX_STRETCHES + 1 { vec![0, steps] } else { ends }
    }

    /// Runs `body` on `count` of `steps`, or as many as are left, after skipping `skipped` of them.
    fn repeat(
        &mut self,
        axis: usize,
        steps: Range<usize>,
        skipped: Index,
        count: usize,
        mut state: Vec<Reg>,
        body: &mut Body<'a, '_>,
    ) -> Vec<Reg> {
        let (extent, start) = (self.tile.axes[axis].extent, steps.start as i64);
        if count == 1 {
            return self.bind(axis, skipped + start, extent, state, body);
        }
        let kind =
            if steps.len() + count <= i32::MAX as usize { self.schedule.index } else { Kind::I64 };
        let first = self.index_reg(&skipped, kind);
        let mut end = self.b.binary_int(Binary::Add, first, count as i64);
        if !steps.len().is_multiple_of(count) {
            end = self.b.binary_int(Binary::Min, end, steps.len() as i64);
        }
        state.push(first);
        let current = self.b.begin_loop(&state);
        let (carried, counter) = (&current[..state.len() - 1], current[state.len() - 1]);
        let step = self.atoms.variable(counter, steps.len() as i64 - 1, 0) + start;
        self.loops += 1;
        let mut next = self.bind(axis, step, extent, carried.to_vec(), body);
        self.loops -= 1;
        next.push(self.b.binary_int(Binary::Add, counter, 1));
        let repeat = self.b.compare(Relation::Lt, next[carried.len()], end);
        self.b.end_loop(&state, &current, &next, repeat);
        carried.to_vec()
    }

    /// Runs `body` on one step, of which at most `length` points exist.
    fn bind(
        &mut self,
        axis: usize,
        step: Index,
        length: usize,
        state: Vec<Reg>,
        body: &mut Body<'a, '_>,
    ) -> Vec<Reg> {
        let tiling = self.schedule.tilings[axis];
        let (run, lanes) = (tiling.run as usize, (tiling.run * tiling.lanes.count) as usize);
        // A scan crosses from warp to warp only once in a step.
        let (span, stretch) = match self.tile.axes[axis].role {
            Role::Scanned => (lanes, lanes * tiling.unroll as usize),
            _ => (lanes * tiling.warps.count as usize, lanes),
        };
        let (lane, warp) = (
            self.place(&self.lane.clone(), tiling.lanes),
            self.place(&self.warp.clone(), tiling.warps),
        );
        let first = step * tiling.step() as i64 + &(warp * stretch as i64) + &(lane * run as i64);
        let offsets = (0..tiling.unroll as usize)
            .flat_map(|copy| (0..run).map(move |within| copy * span + within));
        let points: Vec<Index> = offsets
            .filter(|&offset| offset < length)
            .map(|offset| first.clone() + offset as i64)
            .collect();

        self.time += 1;
        let sets = (self.bound, self.unrolled);
        self.bound |= 1 << axis;
        self.unrolled = self.unrolled & !(1 << axis) | u64::from(points.len() > 1) << axis;
        let outer =
            std::mem::replace(&mut self.bindings[axis], Binding { points, time: self.time });
        let varies: SmallVec<[bool; 16]> =
            state.iter().map(|&reg| self.b.is_varying(reg)).collect();
        let mut state = self.scoped(|this| body(this, state));
        // A step may fold to what all lanes share, but the next loop must carry a value for each.
        for (reg, _) in state.iter_mut().zip(varies).filter(|(_, varies)| *varies) {
            *reg = self.b.splat(*reg);
        }
        self.bindings[axis] = outer;
        (self.bound, self.unrolled) = sets;
        state
    }

    /// The tests that `spot` lies before the end of each of `axes`.
    pub(super) fn in_range(&self, axes: AxisSet, spot: &Spot) -> impl Iterator<Item = Index> {
        let test = move |axis: usize| {
            -self.bindings[axis].points[spot.along(axis)].clone() + &self.extent(axis) - 1
        };
        members(axes).map(test)
    }

    /// Whether lanes take different points of some of `axes`.
    pub(super) fn has_lanes(&self, axes: AxisSet) -> bool {
        members(axes).any(|axis| self.schedule.tilings[axis].lanes.count > 1)
    }
}
