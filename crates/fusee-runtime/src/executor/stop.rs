//! Stopping the loops that a device runs on its own.
//!
//! They read a flag in the device's memory every so many trips. A call that may run for long waits
//! for them itself, and raises the flag if it is cancelled meanwhile. Each call has its own flag.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fusee_plan::{Inline, Kernel, Plan, Step};

use super::{Run, nested};
use crate::{Address, Allocation, Device, Fence, Result, lock};

/// Loops of fewer trips than this, in a plan of less work than that, end soon enough unasked.
const LONG_TRIPS: u64 = 1 << 14;
const LONG_WORK: u64 = 1 << 41;
/// A wait spins for this long, since sleeping takes about as long.
const SPIN: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A word that is zero unless its call should stop.
pub(super) struct Flag {
    memory: Allocation,
    /// Until this point the memory may still belong to earlier work.
    cleared: Option<Box<dyn Fence>>,
}

impl Flag {
    pub fn address(&self) -> Address {
        self.memory.address()
    }
}

/// What the calls of one plan need to stop its loops.
pub(super) struct Stops {
    /// Whether the loops may run for long.
    pub are_long: bool,
    has_loops: bool,
    idle: Mutex<Vec<Flag>>,
}

impl Stops {
    pub fn new(plan: &Plan, device: &dyn Device) -> Self {
        let trips = if device.info().is_host { 0 } else { most_trips(plan, &plan.steps) };
        let is_heavy = plan.work.is_none_or(|work| work >= LONG_WORK);
        let are_long = trips >= LONG_TRIPS || trips > 0 && is_heavy;
        Stops { are_long, has_loops: trips > 0, idle: Mutex::default() }
    }

    /// A flag that is not raised, if the plan needs one.
    pub fn take(&self, device: &dyn Device) -> Result<Option<Flag>> {
        let idle = lock(&self.idle).pop();
        if idle.is_some() || !self.has_loops {
            return Ok(idle);
        }
        let memory = device.pool().allocate(size_of::<u32>())?;
        // SAFETY: the block is new, and has this size.
        unsafe { device.upload(memory.address(), &0u32.to_ne_bytes())? };
        Ok(Some(Flag { memory, cleared: device.fence()? }))
    }

    pub fn put_back(&self, flag: Option<Flag>) {
        lock(&self.idle).extend(flag);
    }
}

/// The most trips that any body within `steps` makes; at least 1 if there is a loop.
fn most_trips(plan: &Plan, steps: &[Step]) -> u64 {
    let of_step = |step: &Step| {
        let within = nested(step).map(|steps| most_trips(plan, steps)).max().unwrap_or(0);
        match step {
            Step::While { .. } => u64::MAX,
            Step::Repeat { trips, .. } => trips.saturating_mul(within.max(1)).max(1),
            Step::Kernel { kernel, .. } => match plan.kernels.get(*kernel) {
                Some(Kernel::Resident(resident)) => most_inline_trips(&resident.body).max(1),
                _ => 0,
            },
            _ => within,
        }
    };
    steps.iter().map(of_step).max().unwrap_or(0)
}

fn most_inline_trips(steps: &[Inline]) -> u64 {
    let of_step = |step: &Inline| match step {
        Inline::While(..) => u64::MAX,
        Inline::Repeat(trips, body) => trips.saturating_mul(most_inline_trips(body).max(1)),
        Inline::Case(_, branches) => {
            branches.iter().map(|branch| most_inline_trips(branch)).max().unwrap_or(0)
        }
        Inline::Fused(..) | Inline::Call(_) => 0,
    };
    steps.iter().map(of_step).max().unwrap_or(0)
}

impl Run<'_> {
    /// Waits for the long loops that the device has been given, and stops them if the call is
    /// cancelled. It comes before anything else that would wait for the device.
    pub(super) fn await_loops(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.may_be_looping) || !self.loaded.stops.are_long {
            return Ok(());
        }
        let Some(fence) = self.device.fence()? else { return Ok(()) };
        let start = Instant::now();
        while !fence.is_reached() {
            if let Err(cancelled) = self.poll() {
                // A raised flag is not used again.
                if let Some(flag) = self.stop.take() {
                    flag.cleared.iter().try_for_each(|cleared| cleared.wait())?;
                    // SAFETY: the word is this call's, and is kept until its work has ended.
                    unsafe { self.device.raise(flag.address())? };
                    fence.wait()?;
                }
                return Err(cancelled);
            }
            match start.elapsed() {
                waited if waited < SPIN => std::thread::yield_now(),
                waited => std::thread::sleep((waited / 256).min(LONGEST_NAP)),
            }
        }
        Ok(())
    }
}
