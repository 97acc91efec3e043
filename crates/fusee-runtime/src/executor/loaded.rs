//! A plan made ready on one device: its code, its constants and its custom calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fusee_graph::{Exchange, Feed, Literal, Type};
use fusee_plan::{Plan, Step};
use rustc_hash::FxHashMap;

use super::identity;
use super::replay::ReplayCache;
use super::stop::Stops;
use crate::host::Linked;
use crate::{Address, Allocation, Buffer, Code, Dump, Error, Link, Linker, Queue, Result, Team};

/// A call this short runs on its caller's thread. Handing it to another thread and back takes tens
/// of microseconds, which would show.
const BRIEF: Duration = Duration::from_millis(2);
/// The work that is taken to be brief, until a call has been timed.
const BRIEF_WORK: u64 = 1 << 22;
/// On a CPU, constants this large are used where they lie. Smaller ones get a well-aligned copy.
const SHARED_CONSTANT: usize = 1 << 20;

pub(crate) struct Loaded {
    pub queue: Arc<Queue>,
    pub plan: Arc<Plan>,
    pub code: Arc<dyn Code>,
    /// The device's position among those of the executable.
    pub rank: usize,
    pub team: Team,
    pub link: Option<Box<dyn Link>>,
    /// Whether some step waits for other devices.
    pub gathers: bool,
    /// The feeds that some step uses.
    pub feeds: Vec<Feed>,
    pub(super) constants: Vec<Address>,
    _constant_memory: Vec<Allocation>,
    /// By the identity of their steps.
    pub(super) linked: FxHashMap<usize, Linked>,
    /// The most addresses that steps within each other hold at once.
    pub(super) scratch_len: usize,
    pub(super) replays: ReplayCache,
    pub(super) stops: Stops,
    /// Whether some step waits for a value from the device.
    reads_back: bool,
    is_brief: AtomicBool,
}

impl Loaded {
    /// Loads `plan` on `queue`, at position `rank` of `team`. The `earlier` ones may share code.
    pub fn new(
        queue: &Arc<Queue>,
        (team, rank): (&Team, usize),
        earlier: &[Arc<Self>],
        plan: &Arc<Plan>,
        linker: &dyn Linker,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let (device, mut gathers) = (queue.device(), false);
        let (mut linked, mut scratch_len, mut reads_back) = (FxHashMap::default(), 0, false);
        let mut feeds = Vec::new();
        let mut pending = vec![(&plan.steps[..], 0)];
        while let Some((steps, held)) = pending.pop() {
            for step in steps {
                let own = match step {
                    Step::Kernel { args, .. } => args.len(),
                    Step::Library { operands, results, .. } => operands.len() + results.len(),
                    Step::Custom { call, .. } if call.feed().is_some() => {
                        feeds.extend(call.feed());
                        0
                    }
                    Step::Custom { call, operands, results, location } => {
                        let types: Vec<Type> = operands.iter().map(|(ty, _)| ty.clone()).collect();
                        linked.insert(identity(step), Linked::new(linker, call, &types, location)?);
                        operands.len() + results.len()
                    }
                    Step::Exchange { exchange, .. } if *exchange != Exchange::Rank => {
                        let (name, count) = (exchange.name(), team.members.len());
                        if !exchange.suits(count) {
                            let message = format!("a {name} is not for the {count} devices given");
                            return Err(Error::invalid(message));
                        }
                        gathers = true;
                        0
                    }
                    _ => 0,
                };
                scratch_len = scratch_len.max(held + own);
                reads_back |= matches!(step, Step::While { .. } | Step::Case { .. });
                pending.extend(nested(step).map(|steps| (steps, held + own)));
            }
        }

        let link = if gathers { device.link(team, rank)? } else { None };
        if gathers && link.is_none() && team.cluster.is_some() {
            return Err(Error::unsupported("this kind of device cannot reach other processes"));
        }

        let is_host = |queue: &Queue| queue.device().info().is_host;
        let code = match earlier.first().filter(|first| is_host(&first.queue) && is_host(queue)) {
            Some(first) => Arc::clone(&first.code),
            None => device.load(plan, dump)?.into(),
        };

        let mut memory = Vec::new();
        let place = |literal: &Literal| {
            let (bytes, address) = (literal.bytes(), literal.bytes().as_ptr() as Address);
            let can_share = device.info().is_host && Buffer::can_wrap(literal.ty().dtype, address);
            if can_share && bytes.len() >= SHARED_CONSTANT {
                return Ok(address);
            }
            let block = device.pool().allocate(bytes.len())?;
            let address = block.address();
            memory.push(block);
            if !bytes.is_empty() {
                // SAFETY: the block is new, and has this size.
                unsafe { device.upload(address, bytes)? };
            }
            Ok(address)
        };
        Ok(Self {
            queue: Arc::clone(queue),
            plan: Arc::clone(plan),
            code,
            rank,
            team: team.clone(),
            link,
            gathers,
            feeds,
            constants: plan.constants.iter().map(place).collect::<Result<_>>()?,
            _constant_memory: memory,
            linked,
            scratch_len,
            replays: ReplayCache::default(),
            stops: Stops::new(plan, device),
            reads_back,
            is_brief: AtomicBool::new(plan.work.is_some_and(|work| work <= BRIEF_WORK)),
        })
    }

    pub fn has_custom_calls(&self) -> bool {
        !self.linked.is_empty()
    }

    /// Whether issuing a call can be expected to take little time.
    pub fn is_brief(&self) -> bool {
        if !self.feeds.is_empty() {
            false
        } else if self.queue.device().info().is_host {
            self.is_brief.load(Ordering::Relaxed)
        } else {
            !self.reads_back && !self.stops.are_long
        }
    }

    /// Whether a call's duration tells more than the plan's estimate does. It says nothing of the
    /// next call if a loop's length depends on the data.
    pub fn is_worth_timing(&self) -> bool {
        self.plan.work.is_some_and(|work| work > BRIEF_WORK / 16)
    }

    pub fn may_be_long(&self) -> bool {
        self.plan.work.is_none_or(|work| work > BRIEF_WORK)
    }

    pub fn note_duration(&self, duration: Duration) {
        self.is_brief.store(duration <= BRIEF, Ordering::Relaxed);
    }
}

/// The lists of steps within `step`.
pub fn nested(step: &Step) -> impl Iterator<Item = &[Step]> {
    let (lists, more): (&[Vec<Step>], _) = match step {
        Step::Kernel { calls: steps, .. } | Step::Repeat { body: steps, .. } => (&[], Some(steps)),
        Step::While { condition, body, .. } => (std::slice::from_ref(condition), Some(body)),
        Step::Case { branches, .. } => (branches, None),
        Step::Library { .. } | Step::Copy { .. } | Step::Custom { .. } | Step::Exchange { .. } => {
            (&[], None)
        }
    };
    lists.iter().chain(more).map(Vec::as_slice)
}

/// Each of `steps`, and each step within those.
pub fn all_steps(steps: &[Step]) -> impl Iterator<Item = &Step> {
    let mut pending: Vec<&Step> = steps.iter().collect();
    std::iter::from_fn(move || pending.pop().inspect(|step| pending.extend(nested(step).flatten())))
}
