//! Recording steps that keep coming back with the same addresses, and replaying them.
//!
//! A run of steps is recorded once it has been issued a few times within frames of equal addresses,
//! and a loop once it has made a few trips. The branches and loops within a recording are the
//! device's to run. The pool tends to hand a repeated call the same blocks, so recordings outlast the
//! call that made them.

use std::sync::Mutex;

use fusee_plan::{Kernel, Place, Step};
use rustc_hash::FxHashMap;

use super::{Run, identity, nested};
use crate::script::{Footprint, Move, Node, Script, Work};
use crate::{Address, Recording, Result, lock};

/// Fewer steps than this are issued as quickly as they are replayed.
const MIN_STEPS: usize = 3;
/// A trip of a recorded loop costs as much as four small kernels, so trips of a counted loop are
/// recorded together, up to this many steps.
const BATCH_STEPS: u64 = 64;
/// A counted loop is recorded at once if that issues at most this part of its steps.
const RECORDED_PART: u64 = 8;
/// A call that feeds its results to the next alternates between a few frames.
const KEPT_FRAMES: usize = 4;

enum State {
    Issued(u32),
    Recorded(Box<dyn Recording>),
    Unrecordable,
}

/// What is recorded: a run of steps, by its first; or the trips of a loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Run(usize),
    Trips(usize),
}

/// What is known for one frame.
pub(super) struct Replays {
    addresses: Vec<Address>,
    stop: Address,
    states: FxHashMap<Key, State>,
}

/// The replays of the latest frames, newest last. A call takes its own out while it runs.
#[derive(Default)]
pub(super) struct ReplayCache(Mutex<Vec<Replays>>);

impl ReplayCache {
    pub fn take(&self, addresses: &[Address], stop: Address) -> Replays {
        let mut frames = lock(&self.0);
        match frames.iter().position(|known| known.addresses == addresses && known.stop == stop) {
            Some(position) => frames.remove(position),
            None => Replays { addresses: addresses.to_vec(), stop, states: FxHashMap::default() },
        }
    }

    pub fn put_back(&self, replays: Replays) {
        let mut frames = lock(&self.0);
        if frames.len() == KEPT_FRAMES {
            frames.remove(0);
        }
        frames.push(replays);
    }
}

/// The number of steps that are recorded for `steps`.
fn size(steps: &[Step]) -> u64 {
    let of_step = |step: &Step| match step {
        Step::Repeat { trips, body } => {
            let each = size(body).max(1);
            each * (*trips).min((BATCH_STEPS / each).max(1))
        }
        _ => 1 + nested(step).map(size).sum::<u64>(),
    };
    steps.iter().map(of_step).sum()
}

/// Whether `step` is a loop that is not simply recorded as all of its trips.
fn is_loop(step: &Step) -> bool {
    match step {
        Step::Repeat { trips, body } => trips.saturating_mul(size(body).max(1)) > BATCH_STEPS,
        _ => matches!(step, Step::While { .. }),
    }
}

impl Run<'_> {
    pub(super) fn steps_with_replay(
        &mut self,
        mut steps: &[Step],
        scratch: &mut [Address],
    ) -> Result<()> {
        while let Some(first) = steps.first() {
            // A loop has a recording of its own by the time that the steps around it are due for one.
            let joins = |step: &&Step| !is_loop(step) && self.can_record(step);
            let (now, later) = steps.split_at(steps.iter().take_while(joins).count().max(1));
            let is_replayed = joins(&first)
                && size(now) >= MIN_STEPS as u64
                && self.replay(Key::Run(identity(first)), false, |run| run.script(&[now]))?;
            if !is_replayed {
                self.each(now, scratch)?;
            }
            steps = later;
        }
        Ok(())
    }

    /// Has the device make the remaining trips of a `while` whose condition has just run, and says
    /// whether it did.
    pub(super) fn replay_while(&mut self, step: &Step) -> Result<bool> {
        let Step::While { condition, predicate, body } = step else { return Ok(false) };
        if !self.can_record(step) {
            return Ok(false);
        }
        self.replay(Key::Trips(identity(step)), false, |run| {
            vec![Node { work: run.while_work(condition, predicate, body), after: Vec::new() }]
        })
    }

    /// Has the device make the last `trips` of a counted loop, and says whether it did.
    pub(super) fn replay_repeat(&mut self, step: &Step, trips: u64, body: &[Step]) -> Result<bool> {
        if !is_loop(step) || !self.can_record(step) {
            return Ok(false);
        }
        self.replay(Key::Trips(identity(step)), trips >= RECORDED_PART, |run| {
            let mut script = Script::default();
            run.add_trips(&mut script, trips, body, trips / RECORDED_PART);
            script.finish()
        })
    }

    fn can_record(&self, step: &Step) -> bool {
        match (step, self.loaded.code.recorder().filter(|_| self.replays.is_some())) {
            (Step::Kernel { .. } | Step::Library { .. } | Step::Copy { .. }, Some(recorder)) => {
                recorder.can_record(step)
            }
            (Step::While { .. } | Step::Repeat { .. } | Step::Case { .. }, Some(_)) => {
                nested(step).flatten().all(|step| self.can_record(step))
            }
            _ => false,
        }
    }

    /// Replays what `script` gives, which is the same whenever `key` is. Says no instead if the
    /// device cannot record it, and the first few times unless it `pays_at_once`.
    fn replay(
        &mut self,
        key: Key,
        pays_at_once: bool,
        script: impl FnOnce(&Self) -> Vec<Node>,
    ) -> Result<bool> {
        let (Some(recorder), Some(mut replays)) =
            (self.loaded.code.recorder(), self.replays.take())
        else {
            return Ok(false);
        };
        let state = replays.states.entry(key).or_insert(State::Issued(0));
        match state {
            State::Issued(runs) if !pays_at_once && *runs < recorder.plain_runs() => *runs += 1,
            State::Issued(_) => {
                // SAFETY: the script has the addresses of the places that the plan gives its steps.
                let recording = unsafe { recorder.record(&script(self), replays.stop) };
                *state = recording.map_or(State::Unrecordable, State::Recorded);
            }
            State::Recorded(_) | State::Unrecordable => {}
        }
        let outcome = match state {
            // SAFETY: it was recorded within a frame of these same addresses.
            State::Recorded(recording) => unsafe { recording.replay() }.map(|()| true),
            State::Issued(_) | State::Unrecordable => Ok(false),
        };
        self.replays = Some(replays);
        self.may_be_looping |= matches!(outcome, Ok(true));
        outcome
    }

    fn script(&self, parts: &[&[Step]]) -> Vec<Node> {
        let mut script = Script::default();
        parts.iter().for_each(|steps| self.add_steps(&mut script, steps));
        script.finish()
    }

    fn while_work(&self, condition: &[Step], predicate: &Place, body: &[Step]) -> Work {
        Work::While { predicate: self.address(predicate), body: self.script(&[body, condition]) }
    }

    /// Adds `trips` of `body`, of which at most `most` are recorded together.
    fn add_trips(&self, script: &mut Script, trips: u64, body: &[Step], most: u64) {
        let batch = (BATCH_STEPS / size(body).max(1)).min(most).max(1);
        let mut left = trips;
        if trips / batch > 1 {
            let body = self.script(&vec![body; batch as usize]);
            script.push(Work::Repeat { trips: trips / batch, body }, Footprint::everything());
            left %= batch;
        }
        (0..left).for_each(|_| self.add_steps(script, body));
    }

    fn add_steps(&self, script: &mut Script, steps: &[Step]) {
        let addresses = |places: &[Place]| places.iter().map(|place| self.address(place)).collect();
        let footprint = |reads: &[Place], writes: &[Place]| {
            let range = |place: &Place| self.address(place)..self.address(place) + place.bytes;
            let [reads, writes] = [reads, writes].map(|places| places.iter().map(range).collect());
            Footprint { reads, writes }
        };
        for step in steps {
            match step {
                Step::Kernel { kernel, args, .. } => {
                    let touched = match self.loaded.plan.kernels.get(*kernel) {
                        Some(Kernel::Fused(fused)) => {
                            let (reads, writes) = args.split_at(fused.graph.parameters().len());
                            footprint(reads, writes)
                        }
                        _ => Footprint::everything(),
                    };
                    script.push(Work::Kernel { kernel: *kernel, args: addresses(args) }, touched);
                }
                Step::Library { routine, operands, results, .. } => {
                    let touched = footprint(operands, results);
                    let (operands, results) = (addresses(operands), addresses(results));
                    script.push(Work::Routine { routine: *routine, operands, results }, touched);
                }
                Step::Copy { from, to } => {
                    let (from, to, bytes) = (self.address(from), self.address(to), from.bytes);
                    script.copy(Move { from, to, bytes });
                }
                Step::While { condition, predicate, body } => {
                    self.add_steps(script, condition);
                    let work = self.while_work(condition, predicate, body);
                    script.push(work, Footprint::everything());
                }
                Step::Repeat { trips, body } => self.add_trips(script, *trips, body, u64::MAX),
                Step::Case { index, branches } => {
                    let branches = branches.iter().map(|branch| self.script(&[branch])).collect();
                    let work = Work::Case { index: self.address(index), branches };
                    script.push(work, Footprint::everything());
                }
                Step::Custom { .. } | Step::Exchange { .. } => {
                    unreachable!("a step that leaves the device is never recorded")
                }
            }
        }
    }
}
