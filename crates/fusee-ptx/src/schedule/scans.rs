//! Schedules for long scans: the warps of a block share a row, and in a relay the blocks do too.

use fusee_kernel::tile::{Schedule, Share};
use fusee_plan::Relay;

use super::layout::{BLOCK, Layout, MAX_BLOCK};
use crate::arch::WIDTH;

/// The vectors that a thread holds. With fewer, too few loads are in flight while warps wait for
/// each other.
const HELD: u32 = 4;
/// A piece is this many of a relay's shortest, if its threads can afford that.
const PIECES: usize = 4;

impl Layout<'_> {
    /// Lays a warp along a scan, or several if it is long enough to pay for their meeting.
    pub(super) fn share_scan(&mut self, along: usize) {
        let length = self.extent(along);
        self.vectorise(along, length as f64 / f64::from(WIDTH));
        let (run, held) = (self.tilings[along].run, self.affordable(along).min(HELD));
        if length as f64 >= self.busy / 16.0 && length > (WIDTH * run * held) as usize {
            self.tilings[along].unroll = held;
            self.spread(along, BLOCK);
        } else {
            self.spread_scan(along);
            self.unroll(along, if run == 1 { 4 } else { 2 });
        }
    }

    /// Gives each block one step of one row.
    pub(super) fn relayed(mut self, Relay { piece, .. }: Relay) -> Schedule {
        let along = self.tile.domain[self.tile.domain.len() - 1];
        let each = (PIECES * piece).div_ceil(WIDTH as usize).next_power_of_two() as u32;
        self.vectorise(along, each.into());
        let (run, affordable) = (self.tilings[along].run, self.affordable(along));
        self.tilings[along].unroll = (each / run).min(HELD).min(affordable);
        self.tilings[along].steps = 1;
        self.spread_scan(along);
        for axis in self.parallel() {
            self.tilings[axis].steps = 1;
        }
        let (tile, mut schedule) = (self.tile, self.schedule());
        loop {
            let step = schedule.tilings[along].step();
            let is_needed = step < piece || schedule.warps < schedule.relay_levels(tile, WIDTH);
            let is_wanted = step < PIECES * piece && schedule.warps * WIDTH < BLOCK;
            if !is_needed && !is_wanted {
                return schedule;
            } else if schedule.warps * WIDTH < MAX_BLOCK {
                schedule.warps *= 2;
                schedule.tilings[along].warps = Share { count: schedule.warps, stride: 1 };
            } else {
                schedule.tilings[along].unroll *= 2;
            }
        }
    }
}
