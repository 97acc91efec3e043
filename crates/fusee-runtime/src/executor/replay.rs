//! Recording steps that keep coming back with the same addresses, and replaying them.
//!
//! One rule serves loop bodies and whole programs alike: a straight run of steps is recorded once
//! it has been issued a few times within frames of equal addresses. The pool tends to hand a
//! repeated call the same blocks, so recordings outlast the call that made them.

use std::sync::Mutex;

use fusee_plan::Step;
use rustc_hash::FxHashMap;

use super::{Run, identity};
use crate::{Address, Recording, Result, lock};

/// Recording a step costs about as much as issuing it twice.
const PLAIN_RUNS: u32 = 2;
/// Fewer steps than this are issued as quickly as they are replayed.
const MIN_STEPS: usize = 3;
/// Trips of a short body are recorded together, up to this many steps, to share one launch.
const BATCH_STEPS: u64 = 64;
/// A call that feeds its results to the next alternates between a few frames.
const KEPT_FRAMES: usize = 4;

enum State {
    Issued(u32),
    Recorded(Box<dyn Recording>),
    Unrecordable,
}

/// What is known for one frame.
pub(super) struct Replays {
    addresses: Vec<Address>,
    /// By the first step of a straight run, or by the loop whose trips they are.
    states: FxHashMap<usize, State>,
}

/// The replays of the latest frames, newest last. A call takes its own out while it runs.
#[derive(Default)]
pub(super) struct ReplayCache(Mutex<Vec<Replays>>);

impl ReplayCache {
    pub fn take(&self, addresses: &[Address]) -> Replays {
        let mut frames = lock(&self.0);
        match frames.iter().position(|replays| replays.addresses == addresses) {
            Some(position) => frames.remove(position),
            None => Replays { addresses: addresses.to_vec(), states: FxHashMap::default() },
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

impl Run<'_> {
    pub(super) fn steps_with_replay(
        &mut self,
        mut steps: &[Step],
        scratch: &mut [Address],
    ) -> Result<()> {
        while let Some(first) = steps.first() {
            let straight = steps.iter().take_while(|step| self.is_straight(step)).count();
            let (now, later) = steps.split_at(straight.max(1));
            if straight < MIN_STEPS {
                self.each(now, scratch)?;
            } else {
                self.replay(identity(first), &mut |run| run.each(now, scratch))?;
            }
            steps = later;
        }
        Ok(())
    }

    /// How many trips of a counted loop to issue as one.
    pub(super) fn trips_per_replay(&self, trips: u64, body: &[Step]) -> u64 {
        if self.replays.is_none() || !body.iter().all(|step| self.is_straight(step)) {
            return 1;
        }
        // Most of the loop should be left to run once the recording exists.
        let most = trips / (8 * u64::from(PLAIN_RUNS));
        (BATCH_STEPS / body.len().max(1) as u64).min(most).max(1)
    }

    /// Issues `count` trips of the loop `owner`, each of which is all of `parts` in turn.
    pub(super) fn trips(
        &mut self,
        owner: &Step,
        count: u64,
        parts: &[&[Step]],
        scratch: &mut [Address],
    ) -> Result<()> {
        let steps = || parts.iter().copied().flatten();
        let trips = || (0..count).flat_map(|_| parts);
        if self.replays.is_some()
            && steps().count() * count as usize >= MIN_STEPS
            && steps().all(|step| self.is_straight(step))
        {
            let mut issue = |run: &mut Self| trips().try_for_each(|part| run.each(part, scratch));
            return self.replay(identity(owner), &mut issue);
        }
        trips().try_for_each(|part| self.steps(part, scratch))
    }

    fn is_straight(&self, step: &Step) -> bool {
        matches!(step, Step::Kernel { .. } | Step::Library { .. } | Step::Copy { .. })
            && self.loaded.code.recorder().is_some_and(|recorder| recorder.can_record(step))
    }

    /// Has the effect of `issue`, which issues the same straight steps whenever `key` is the same.
    fn replay(&mut self, key: usize, issue: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let (Some(recorder), Some(mut replays)) =
            (self.loaded.code.recorder(), self.replays.take())
        else {
            return issue(self);
        };
        let state = replays.states.entry(key).or_insert(State::Issued(0));
        match state {
            State::Issued(PLAIN_RUNS) => {
                let recording = recorder.record(&mut || issue(self));
                *state = recording.map_or(State::Unrecordable, State::Recorded);
            }
            State::Issued(runs) => *runs += 1,
            State::Recorded(_) | State::Unrecordable => {}
        }
        let outcome = match state {
            // SAFETY: it was recorded within a frame of these same addresses.
            State::Recorded(recording) => unsafe { recording.replay() },
            State::Issued(_) | State::Unrecordable => issue(self),
        };
        self.replays = Some(replays);
        outcome
    }
}
