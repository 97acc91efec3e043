//! Finds pairs of accesses to one byte whose order no barrier fixes.
//!
//! Blocks run one after another, and warps in turn between barriers. A clock ticks at each barrier,
//! and each byte remembers who last wrote it and who has read it, and when. That is enough to find
//! a race whichever of its two accesses happens to run first.

use crate::WIDTH;
use crate::decode::Usage;

/// The threads that made an access.
#[derive(Clone, Copy, PartialEq)]
enum Who {
    Thread(u16),
    /// Several lanes of one warp.
    Warp(u16),
    /// Several warps.
    Block,
}

impl Who {
    fn warp(self) -> Option<u16> {
        match self {
            Who::Thread(thread) => Some(thread / WIDTH as u16),
            Who::Warp(warp) => Some(warp),
            Who::Block => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// Zero if there was no access.
    time: u32,
    who: Who,
}

impl Stamp {
    const NEVER: Stamp = Stamp { time: 0, who: Who::Block };
    /// Earlier than every block, and so ordered with nothing.
    const THROUGHOUT: Stamp = Stamp { time: 1, who: Who::Block };
}

/// What has happened to one byte in this launch.
#[derive(Clone, Copy, PartialEq)]
pub struct History {
    write: Stamp,
    reads: Stamp,
}

impl History {
    pub const UNTOUCHED: History = History { write: Stamp::NEVER, reads: Stamp::NEVER };
    /// Of a byte that relaxed accesses use, and that any other access therefore races on.
    const RELAXED: History = History { write: Stamp::THROUGHOUT, reads: Stamp::THROUGHOUT };

    pub fn is_written(&self) -> bool {
        self.write != Stamp::NEVER
    }
}

/// When the running block started, and when its threads last met.
pub struct Clock {
    now: u32,
    started: u32,
    block_met: u32,
    warps_met: Vec<u32>,
}

impl Clock {
    pub fn new(threads: u32) -> Clock {
        let warps_met = vec![0; threads as usize / WIDTH];
        Clock { now: Stamp::THROUGHOUT.time, started: 0, block_met: 0, warps_met }
    }

    pub fn start_block(&mut self) {
        self.block_barrier();
        self.started = self.now;
    }

    pub fn block_barrier(&mut self) {
        self.now += 1;
        self.block_met = self.now;
    }

    pub fn warp_barrier(&mut self, warp: usize) {
        self.now += 1;
        self.warps_met[warp] = self.now;
    }

    /// Whether `earlier` is sure to come before what `thread` does now.
    fn precedes(&self, earlier: Stamp, thread: u16) -> bool {
        let warp = thread / WIDTH as u16;
        if earlier.time < self.started {
            return earlier.time == 0;
        }
        earlier.time < self.block_met
            || earlier.who == Who::Thread(thread)
            || (earlier.who.warp() == Some(warp) && earlier.time < self.warps_met[warp as usize])
    }

    /// The history of a byte after `thread` uses it, or `None` if that is a race. Threads may write
    /// a byte at once if none `changes` what another wrote.
    pub fn access(
        &self,
        before: History,
        thread: u16,
        usage: Usage,
        changes: bool,
    ) -> Option<History> {
        let History { write, reads } = before;
        let mine = Stamp { time: self.now, who: Who::Thread(thread) };
        match usage {
            Usage::Write => {
                let safe =
                    self.precedes(reads, thread) && (!changes || self.precedes(write, thread));
                safe.then_some(History { write: mine, reads })
            }
            Usage::Poll | Usage::Post => {
                [History::UNTOUCHED, History::RELAXED].contains(&before).then_some(History::RELAXED)
            }
            Usage::ReadNonCoherent => {
                (!before.is_written()).then_some(History { write, reads: Stamp::THROUGHOUT })
            }
            Usage::Read => {
                let reads = match mine.who.warp().filter(|&warp| reads.who.warp() == Some(warp)) {
                    _ if self.precedes(reads, thread) => mine,
                    _ if reads.time < self.started => reads,
                    warp => Stamp { who: warp.map_or(Who::Block, Who::Warp), ..mine },
                };
                self.precedes(write, thread).then_some(History { write, reads })
            }
        }
    }
}
