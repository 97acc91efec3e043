//! The plan executor: it issues a plan's steps on any device.

mod exchange;
mod feed;
mod loaded;
mod replay;
mod stop;

use std::any::Any;
use std::mem::MaybeUninit;

use fusee_plan::{Base, POLL, Place, Step};

pub(crate) use self::loaded::Loaded;
pub use self::loaded::{all_steps, nested};
use self::replay::Replays;
use self::stop::Flag;
use crate::rendezvous::Seat;
use crate::{Address, Device, Error, Result, catch_panic, trace};

/// The addresses of one call's bases: its parameters, its results, and last its arena.
pub(crate) struct Frame {
    pub addresses: Vec<Address>,
    pub first_result: usize,
}

/// One call in progress.
struct Run<'a> {
    loaded: &'a Loaded,
    device: &'a dyn Device,
    is_host: bool,
    is_traced: bool,
    frame: &'a Frame,
    /// Passed on to custom calls.
    context: &'a dyn Any,
    /// Where it meets the other devices, if the plan has them meet.
    seat: Option<&'a Seat>,
    /// Whether anyone can still see the results. Asked now and then in loops.
    is_wanted: &'a dyn Fn() -> bool,
    /// `None` on a device that does not record, and while a recording is being made.
    replays: Option<Replays>,
    /// What tells the loops that the device runs on its own to stop.
    stop: Option<Flag>,
    /// Whether the device may have been given such a loop since it was last waited for.
    may_be_looping: bool,
}

/// Issues all the steps of one call.
///
/// # Safety
/// `frame` holds blocks of the sizes that the plan gives its bases, which outlive the call. Nothing
/// else uses those of the results and the arena.
pub(crate) unsafe fn issue(
    loaded: &Loaded,
    frame: &Frame,
    context: &dyn Any,
    seat: Option<&Seat>,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    let device = loaded.queue.device();
    let is_traced = trace::is_active();
    let stop = loaded.stops.take(device)?;
    let replays = loaded
        .code
        .recorder()
        .filter(|_| !is_traced)
        .map(|_| loaded.replays.take(&frame.addresses, stop.as_ref().map_or(0, Flag::address)));
    let is_host = device.info().is_host;
    let mut run = Run {
        loaded,
        device,
        is_host,
        is_traced,
        frame,
        context,
        seat,
        is_wanted,
        replays,
        stop,
        may_be_looping: false,
    };
    let mut scratch = vec![0; loaded.scratch_len];
    let mut steps = || {
        let issued = run.steps(&loaded.plan.steps, &mut scratch);
        issued.and(run.await_loops())
    };
    let outcome = trace::record(loaded, None, || loaded.code.enter(&mut steps));
    if let Some(replays) = run.replays {
        loaded.replays.put_back(replays);
    }
    loaded.stops.put_back(run.stop);
    outcome
}

/// Steps have no numbers, but they stay where they are for as long as their plan lives.
pub fn identity(step: &Step) -> usize {
    std::ptr::from_ref(step).addr()
}

// In these methods `scratch` is room for lists of addresses, so that no step allocates.
impl Run<'_> {
    fn steps(&mut self, steps: &[Step], scratch: &mut [Address]) -> Result<()> {
        if self.replays.is_some() {
            return self.steps_with_replay(steps, scratch);
        }
        self.each(steps, scratch)
    }

    fn each(&mut self, steps: &[Step], scratch: &mut [Address]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step, scratch))
    }

    fn step(&mut self, step: &Step, scratch: &mut [Address]) -> Result<()> {
        let is_control =
            matches!(step, Step::While { .. } | Step::Repeat { .. } | Step::Case { .. });
        if self.is_traced && !is_control {
            return trace::record(self.loaded, Some(step), || self.untraced_step(step, scratch));
        }
        self.untraced_step(step, scratch)
    }

    fn untraced_step(&mut self, step: &Step, scratch: &mut [Address]) -> Result<()> {
        let loaded = self.loaded;
        if matches!(step, Step::Custom { .. } | Step::Exchange { .. }) {
            self.await_loops()?;
        }
        match step {
            Step::Kernel { kernel, args, calls, .. } => {
                let (args, scratch) = self.resolve(args.iter(), scratch);
                self.may_be_looping = true;
                let mut host = |number| match number {
                    POLL => self.poll(),
                    // Generated code cannot be unwound.
                    _ => catch_panic(|| self.step(&calls[number as usize], scratch)),
                };
                // SAFETY: these are the step's places, in a frame that `issue` was promised.
                unsafe { loaded.code.kernel(*kernel, args, &mut host) }
            }
            Step::Library { routine, operands, results, .. } => {
                let (operands, scratch) = self.resolve(operands.iter(), scratch);
                let (results, _) = self.resolve(results.iter(), scratch);
                // SAFETY: as for a kernel.
                unsafe { loaded.code.routine(*routine, operands, results) }
            }
            Step::Custom { call, operands, results, location } => {
                if let Some(feed) = call.feed() {
                    return self.feed(feed, operands, results, location);
                }
                let places = operands.iter().chain(results).map(|(_, place)| place);
                let (addresses, _) = self.resolve(places, scratch);
                // SAFETY: as for a kernel.
                unsafe { loaded.linked[&identity(step)].call(addresses, self.device, self.context) }
            }
            Step::Exchange { exchange, operands, result, .. } => {
                self.exchange(identity(step), exchange, operands, result)
            }
            Step::Copy { from, .. } if from.bytes == 0 => Ok(()),
            Step::Copy { from, to } => {
                // SAFETY: as for a kernel; the plan keeps the two apart.
                unsafe { self.device.copy(self.address(to), self.address(from), from.bytes) }
            }
            Step::While { condition, predicate, body } => {
                self.steps(condition, scratch)?;
                while !self.replay_while(step)? && self.read(predicate)? != [0] {
                    self.poll()?;
                    self.steps(body, scratch)?;
                    self.steps(condition, scratch)?;
                }
                Ok(())
            }
            Step::Repeat { trips, body } => {
                for trip in 0..*trips {
                    self.poll()?;
                    // The first trip has shown that its steps can be issued.
                    if trip == 1 && self.replay_repeat(step, trips - 1, body)? {
                        break;
                    }
                    self.steps(body, scratch)?;
                }
                Ok(())
            }
            Step::Case { index, branches } => {
                // Read as unsigned, a negative index is past the end too.
                let index = u32::from_ne_bytes(self.read(index)?) as usize;
                self.steps(&branches[index.min(branches.len() - 1)], scratch)
            }
        }
    }

    fn poll(&self) -> Result<()> {
        if (self.is_wanted)() { Ok(()) } else { Err(Error::internal("the call was abandoned")) }
    }

    fn address(&self, place: &Place) -> Address {
        let Frame { addresses, first_result } = self.frame;
        place.offset
            + match place.base {
                Base::Parameter(position) => addresses[position],
                Base::Result(position) => addresses[first_result + position],
                Base::Constant(position) => self.loaded.constants[position],
                Base::Arena => addresses[addresses.len() - 1],
                Base::Local => unreachable!("only a kernel names its memory on the chip"),
                Base::Stop => self.stop.as_ref().map_or(0, Flag::address),
            }
    }

    /// The addresses of `places`, and what is left of `scratch`.
    fn resolve<'p, 's>(
        &self,
        places: impl Iterator<Item = &'p Place>,
        scratch: &'s mut [Address],
    ) -> (&'s [Address], &'s mut [Address]) {
        let mut count = 0;
        for place in places {
            scratch[count] = self.address(place);
            count += 1;
        }
        let (addresses, rest) = scratch.split_at_mut(count);
        (addresses, rest)
    }

    /// Waits for the steps so far, and reads the start of `place`.
    fn read<const N: usize>(&mut self, place: &Place) -> Result<[u8; N]> {
        self.await_loops()?;
        let from = self.address(place);
        let mut bytes = [MaybeUninit::uninit(); N];
        // SAFETY: the plan has had these bytes written, and a download fills all of its target.
        unsafe {
            if self.is_host {
                return Ok(*(from as *const [u8; N]));
            }
            self.device.download(&mut bytes, from)?;
            Ok(bytes.map(|byte| byte.assume_init()))
        }
    }
}
