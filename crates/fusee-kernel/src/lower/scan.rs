//! Scans: along each lane's run, then across the lanes, with a carry from step to step.

use super::Lowering;
use super::fold::{Tuple, map_regs, merge};
use crate::lane::Shuffle;
use crate::tile::Fold;

impl Lowering<'_> {
    /// Walks the axis of a scan, running `body` on each step once its prefixes are known.
    pub(super) fn scan(&mut self, fold: &Fold, mut body: impl FnMut(&mut Self)) {
        let (axis, axes) = (fold.along[0], self.axes_of(fold));
        let (tiling, others) = (self.schedule.tilings[axis], axes & !(1 << axis));
        let spots = self.spots(others);
        let state =
            spots.iter().flat_map(|spot| self.start(fold, spot, self.has_lanes(others))).collect();
        self.walk(axis, state, &mut |this, state| {
            let (mut given, mut next) = (state.into_iter(), Vec::new());
            let mut prefixes = vec![Tuple::new(); this.spots(axes).len()];
            let points: Vec<usize> = (0..this.bindings[axis].points.len()).collect();
            for spot in &spots {
                let mut carry = this.take(fold, &mut given);
                for run in points.chunks(tiling.run as usize) {
                    let operands = run
                        .iter()
                        .map(|&point| this.operands(fold, &spot.with(axis, point)))
                        .collect();
                    let scanned = this.scan_run(fold, &mut carry, operands, tiling.lanes.count);
                    run.iter().zip(scanned).for_each(|(&point, tuple)| {
                        prefixes[this.rank(axes, &spot.with(axis, point))] = tuple
                    });
                }
                next.extend(carry.iter().flat_map(|element| element.regs.clone()));
            }
            this.publish(fold, &prefixes);
            body(this);
            next
        });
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
        let total =
            if lanes > 1 { map_regs(&total, |reg| self.b.extract(reg, lanes - 1)) } else { total };
        *carry = merge(self.b, fold, carry, &total);
        run
    }
}
