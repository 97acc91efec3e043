//! Scans: along each lane's run, then across lanes and warps, with a carry from step to step.

use super::Lowering;
use super::fold::{Tuple, map_regs, merge};
use super::walk::Spot;
use crate::lane::Shuffle;
use crate::tile::{Fold, Share};

impl Lowering<'_> {
    /// Walks the axis of a scan, running `body` on each step once its prefixes are known.
    pub(super) fn scan(&mut self, fold: &Fold, mut body: impl FnMut(&mut Self)) {
        let (axis, axes) = (fold.along[0], self.axes_of(fold));
        let (tiling, others) = (self.schedule.tilings[axis], axes & !(1 << axis));
        let is_shared = tiling.warps.count > 1 || self.schedule.blocks(self.tile, axis) > 1;
        let spots = self.spots(others);
        let state =
            spots.iter().flat_map(|spot| self.start(fold, spot, self.has_lanes(others))).collect();
        self.walk(axis, state, &mut |this, state| {
            let (mut given, mut next) = (state.into_iter(), Vec::new());
            let mut prefixes = vec![Tuple::new(); this.spots(axes).len()];
            for spot in &spots {
                let mut carry = this.take(fold, &mut given);
                let scanned = if is_shared {
                    this.scan_together(fold, spot, &mut carry)
                } else {
                    this.scan_in_warp(fold, spot, &mut carry)
                };
                for (point, tuple) in scanned.into_iter().enumerate() {
                    prefixes[this.rank(axes, &spot.with(axis, point))] = tuple;
                }
                next.extend(carry.iter().flat_map(|element| element.regs.clone()));
            }
            this.publish(fold, &prefixes);
            body(this);
            next
        });
    }

    /// The prefixes of this warp's points, which follow `carry` and update it.
    fn scan_in_warp(&mut self, fold: &Fold, spot: &Spot, carry: &mut Tuple) -> Vec<Tuple> {
        let (axis, mut prefixes) = (fold.along[0], Vec::new());
        let tiling = self.schedule.tilings[axis];
        let points: Vec<usize> = (0..self.bindings[axis].points.len()).collect();
        for run in points.chunks(tiling.run as usize) {
            let operands =
                run.iter().map(|&point| self.operands(fold, &spot.with(axis, point))).collect();
            prefixes.extend(self.scan_run(fold, carry, operands, tiling.lanes.count));
        }
        prefixes
    }

    /// The same where other warps, or other tasks, have the points before this warp's. It scans its
    /// own while they scan theirs, and then puts their total first.
    fn scan_together(&mut self, fold: &Fold, spot: &Spot, carry: &mut Tuple) -> Vec<Tuple> {
        let (axis, start) = (fold.along[0], self.start(fold, spot, false));
        let identity = self.take(fold, &mut start.into_iter());
        let mut own = identity.clone();
        let prefixes = self.scan_in_warp(fold, spot, &mut own);

        let (share, areas) = (self.schedule.tilings[axis].warps, self.areas(&own, 1));
        self.leave(&areas, &own);
        self.b.barrier();
        let lane = self.place(&self.lane.clone(), Share { stride: 1, ..share });
        let other = lane.clone() * share.stride.into() + &self.first_warp(share);
        let totals = self.collect(&areas, &other);
        if self.loops > 0 {
            self.b.barrier();
        }
        let total = self.total_of_lanes(fold, totals.clone(), share.count);
        if self.schedule.blocks(self.tile, axis) > 1 {
            *carry = self.relay(fold, &identity, &total);
        }
        let warp = self.place(&self.warp.clone(), share);
        let is_earlier = self.condition(&[-lane + &warp - 1]);
        let earlier = self.select_tuple(is_earlier, totals, &identity);
        let earlier = self.total_of_lanes(fold, earlier, share.count);
        let before = merge(self.b, fold, carry, &earlier);
        *carry = merge(self.b, fold, carry, &total);
        prefixes.iter().map(|prefix| merge(self.b, fold, &before, prefix)).collect()
    }

    /// The first `count` lanes, a power of two, combined in order.
    pub(super) fn total_of_lanes(&mut self, fold: &Fold, mut tuple: Tuple, count: u32) -> Tuple {
        for level in 0..count.ilog2() {
            let earlier = map_regs(&tuple, |reg| self.b.shuffle(Shuffle::Up(1 << level), reg));
            tuple = merge(self.b, fold, &earlier, &tuple);
        }
        self.extract_tuple(&tuple, count - 1)
    }

    /// The prefixes of the runs of `lanes` lanes (one, or all), which follow `carry` and update it.
    fn scan_run(
        &mut self,
        fold: &Fold,
        carry: &mut Tuple,
        mut run: Vec<Tuple>,
        lanes: u32,
    ) -> Vec<Tuple> {
        for point in 1..run.len() {
            run[point] = merge(self.b, fold, &run[point - 1], &run[point]);
        }
        let last = run.len() - 1;
        let from_below = |this: &mut Self, tuple: &Tuple, distance: u32| {
            let reaches = this.condition(&[this.lane.clone() - distance.into()]);
            (reaches, map_regs(tuple, |reg| this.b.shuffle(Shuffle::Up(distance), reg)))
        };
        let mut total = run[last].clone();
        for distance in (0..lanes.ilog2()).map(|level| 1 << level) {
            let (reaches, earlier) = from_below(self, &total, distance);
            let combined = merge(self.b, fold, &earlier, &total);
            total = self.select_tuple(reaches, combined, &total);
        }
        run[last] = merge(self.b, fold, carry, &total);
        let mut before = carry.clone();
        if lanes > 1 && last > 0 {
            let (reaches, earlier) = from_below(self, &run[last], 1);
            before = self.select_tuple(reaches, earlier, carry);
        }
        run[..last].iter_mut().for_each(|prefix| *prefix = merge(self.b, fold, &before, prefix));
        // Only the total is on the chain from one step to the next.
        let total = if lanes > 1 { self.extract_tuple(&total, lanes - 1) } else { total };
        *carry = merge(self.b, fold, carry, &total);
        run
    }
}
