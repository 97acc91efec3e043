//! One call on one device: waiting its turn, finding memory for it, and making its outcome known.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fusee_graph::Feed;

use crate::buffer::Memory;
use crate::executor::{self, Frame, Loaded};
use crate::interrupt::{Watch, interrupted};
use crate::rendezvous::Seat;
use crate::worker::STACK_BYTES;
use crate::{Call, Contents, Error, Event, Result, catch_panic, census};

/// A call that has been checked.
pub(crate) struct Job {
    loaded: Arc<Loaded>,
    /// A donated argument is taken out when its result is placed.
    arguments: Vec<Option<Arc<Contents>>>,
    /// Where it meets the other devices, if the plan has them meet.
    pub seat: Option<Seat>,
    watch: Watch,
}

/// The contents of the results, and the event of their being done.
pub(crate) type Started = (Vec<Arc<Contents>>, Event);

/// Runs a lone job on this thread, and each of several on a new one, where no callback sees the
/// caller's thread-local state, such as JAX's mesh. The devices' queues stay free, so a callback may
/// run programs on any of them, and these jobs need no place in the launch order.
pub(crate) fn run_side_by_side(jobs: Vec<Job>, calls: &[Call]) -> Vec<Result<Started>> {
    std::thread::scope(|scope| {
        let mut runs = jobs
            .into_iter()
            .zip(calls)
            .map(|(job, &Call { context, .. })| move || catch_panic(|| job.run_here(context)));
        let lone = if runs.len() == 1 { runs.next() } else { None };
        let builder = || std::thread::Builder::new().name("fusee-device".into());
        let spawn = |run| builder().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        let others: Vec<_> = runs.map(spawn).collect();
        let others = others.into_iter().map(|thread| match thread {
            Ok(thread) => thread.join().expect("panics are caught"),
            Err(error) => Err(Error::internal(format!("cannot start a thread: {error}"))),
        });
        lone.map(|run| run()).into_iter().chain(others).collect()
    })
}

impl Job {
    pub fn new(loaded: &Arc<Loaded>, arguments: Vec<Option<Arc<Contents>>>) -> Self {
        Self { loaded: Arc::clone(loaded), arguments, seat: None, watch: Watch::now() }
    }

    /// Whether it is brief, and its arguments are there.
    pub fn would_end_soon(&self) -> bool {
        self.loaded.is_brief()
            && self.arguments.iter().flatten().all(|given| given.issued.is_ready())
    }

    pub fn run_here(mut self, context: &dyn Any) -> Result<Started> {
        if self.loaded.link.is_some() {
            // A link tells calls apart by their order alone.
            self.loaded.queue.wait_until_issued()?;
        }
        let mut memories = Vec::with_capacity(self.loaded.plan.results.len());
        self.run(context, &|| true, |memory| memories.push(memory))?;
        let done = self.loaded.queue.mark()?;
        let contents = memories.into_iter().map(|memory| Contents::issued(memory, done.clone()));
        Ok((contents.collect(), done))
    }

    pub fn enqueue(self) -> Result<Started> {
        let has_feeds = !self.loaded.feeds.is_empty();
        // A feed may be waiting for what a later call gives, so a call that needs a feed's outcome
        // stays out of the queue until then. But devices that meet must keep one order.
        let held_up = self.arguments.iter().flatten().filter(|given| given.awaits_feed());
        let held_up = held_up.filter(|_| !has_feeds && self.seat.is_none());
        let awaited: Vec<Event> = held_up.map(|given| given.issued.clone()).collect();
        let (issued, done) = (Event::pending(), Event::pending());
        let pending = |_| {
            Arc::new(Contents {
                memory: OnceLock::new(),
                issued: issued.clone(),
                done: done.clone(),
                follows_feed: has_feeds || !awaited.is_empty(),
            })
        };
        let results: Vec<_> = self.loaded.plan.results.iter().map(pending).collect();
        let started = (results.clone(), done.clone());
        let queue = Arc::clone(&self.loaded.queue);
        let worker = if has_feeds { &queue.feeder } else { &queue.issuer };
        worker.push_after(awaited, move || {
            let marked = self.run_queued(results);
            issued.complete(marked.as_ref().map(|_| ()).map_err(Error::clone));
            marked.unwrap_or_else(Event::failed).on_ready(move |outcome| done.complete(outcome));
        })?;
        Ok(started)
    }

    /// Lets go of every buffer before it returns, so that the next call may overwrite them.
    fn run_queued(mut self, results: Vec<Arc<Contents>>) -> Result<Event> {
        // With no custom calls and no feeds the results are a call's only effect. Once they are all
        // dropped, a loop may stop and leave the device to others.
        let has_feeds = !self.loaded.feeds.is_empty();
        let is_wanted = || has_feeds || results.iter().any(|result| Arc::strong_count(result) > 1);
        let mut unplaced = results.iter();
        let outcome = catch_panic(|| {
            self.run(&(), &is_wanted, |memory| {
                unplaced.next().expect("one for each result").memory.get_or_init(|| Ok(memory));
            })
        });
        match outcome {
            Err(error) if is_wanted() => {
                for result in unplaced {
                    result.memory.get_or_init(|| Err(error.clone()));
                }
                Err(error)
            }
            _ => self.loaded.queue.mark(),
        }
    }

    /// Issues the call, and tells the other devices how that went.
    fn run(
        &mut self,
        context: &dyn Any,
        is_wanted: &dyn Fn() -> bool,
        keep: impl FnMut(Memory),
    ) -> Result<()> {
        let Some(seat) = self.seat.take() else {
            return self.issue(context, None, is_wanted, keep);
        };
        let is_wanted = || is_wanted() || seat.is_needed_by_others();
        let outcome = catch_panic(|| self.issue(context, Some(&seat), &is_wanted, keep));
        seat.leave(&outcome);
        self.loaded.link.iter().fold(outcome, |outcome, link| link.leave(outcome))
    }

    /// Issues the call unless it is interrupted, and makes its failure known.
    fn issue(
        &mut self,
        context: &dyn Any,
        seat: Option<&Seat>,
        is_wanted: &dyn Fn() -> bool,
        keep: impl FnMut(Memory),
    ) -> Result<()> {
        let watch = self.watch;
        let start = self.loaded.may_be_long().then(Instant::now);
        let is_interrupted = || start.is_some_and(|start| watch.stops(start));
        let goes_on = || is_wanted() && !is_interrupted();
        self.place_and_issue(context, seat, &goes_on, keep).map_err(|error| {
            let Loaded { plan, queue, feeds, .. } = &*self.loaded;
            let error = if is_interrupted() { interrupted() } else { census::explain(error, plan) };
            if feeds.contains(&Feed::Out) {
                queue.outfeed().fail(&error);
            }
            error
        })
    }

    /// Waits for the arguments and issues the call. `keep` gets the memory of each result, first.
    fn place_and_issue(
        &mut self,
        context: &dyn Any,
        seat: Option<&Seat>,
        is_wanted: &dyn Fn() -> bool,
        mut keep: impl FnMut(Memory),
    ) -> Result<()> {
        let Loaded { plan, queue, .. } = &*self.loaded;
        let (device, first_result) = (queue.device(), self.arguments.len());
        let mut addresses = Vec::with_capacity(first_result + plan.results.len() + 1);
        for argument in self.arguments.iter().flatten() {
            addresses.push(argument.wait_until_issued()?);
        }
        let arena = device.pool().allocate(plan.arena_bytes)?;
        for result in &plan.results {
            // Ownership is judged this late so that earlier calls have finished reading.
            let mut donated = result.reuses.and_then(|position| self.arguments[position].take());
            let memory = match donated.as_mut().and_then(Contents::take_if_unshared) {
                Some(memory) => memory,
                None => {
                    let bytes = result.ty.bytes();
                    let block = device.pool().allocate(bytes)?;
                    if let Some(position) = result.reuses.filter(|_| bytes > 0) {
                        // SAFETY: `donated` keeps the argument alive, and the plan gave its memory
                        // to a result of the same size.
                        unsafe { device.copy(block.address(), addresses[position], bytes)? };
                    }
                    Memory::Pooled(block)
                }
            };
            addresses.push(memory.address());
            keep(memory);
        }
        addresses.push(arena.address());

        let start = self.loaded.is_worth_timing().then(Instant::now);
        let frame = Frame { addresses, first_result };
        // SAFETY: the arguments were checked against the plan and are held by `self`. The results
        // and the arena are ours alone, and our caller holds the results.
        unsafe { executor::issue(&self.loaded, &frame, context, seat, is_wanted)? };
        if let Some(start) = start {
            self.loaded.note_duration(start.elapsed());
        }
        Ok(())
    }
}
