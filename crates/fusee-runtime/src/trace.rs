//! A record, for profilers, of when each call and each of its steps ran.
//!
//! A GPU times each step itself, so tracing leaves it asynchronous. It does turn replay off, since
//! a replay hides its steps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::ThreadId;
use std::time::{Duration, SystemTime};

use fusee_graph::{Graph, Location, Op};
use fusee_plan::{Kernel, Plan, Step};

use crate::executor::Loaded;
pub use crate::executor::{identity, nested};
use crate::{Result, lock};

/// A long loop would fill the memory, and no viewer opens more than this.
const MAX_SPANS: usize = 1 << 20;
/// How many of a kernel's operations its name lists.
const NAMED_OPERATIONS: usize = 5;

static ACTIVE: AtomicBool = AtomicBool::new(false);
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

/// Where spans follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    /// The thread that issued work on the CPU. Others may have helped it.
    Thread(ThreadId),
    /// The stream of the GPU with this ordinal.
    Gpu(usize),
}

/// One call, or one step of a call.
pub struct Span {
    /// Where it ran.
    pub track: Track,
    /// The program's name.
    pub program: String,
    /// What the step is, and the user's line for it. `None` for a whole call.
    pub step: Option<(String, Location)>,
    /// The [`identity`] of the step; zero for a whole call.
    pub identity: usize,
    /// When it was issued. On a GPU it may then have waited for earlier work.
    pub issued: SystemTime,
    /// How long it took, once it is done.
    pub took: Arc<OnceLock<Duration>>,
}

/// Starts a new record, for all devices.
pub fn start() {
    lock(&SPANS).clear();
    ACTIVE.store(true, Ordering::Relaxed);
}

/// Ends the record, and returns it in the order in which the spans finished being issued.
pub fn stop() -> Vec<Span> {
    ACTIVE.store(false, Ordering::Relaxed);
    std::mem::take(&mut lock(&SPANS))
}

pub(crate) fn is_active() -> bool {
    ACTIVE.load(Ordering::Relaxed)
}

/// Calls `issue`, which issues `step` or else a whole call, and records it.
pub(crate) fn record(
    loaded: &Loaded,
    step: Option<&Step>,
    issue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !is_active() || lock(&SPANS).len() >= MAX_SPANS {
        return issue();
    }
    let identity = step.map_or(0, identity);
    let step = step.map(|step| describe(&loaded.plan, step));
    let stopwatch = loaded.queue.device().stopwatch()?;
    let (issued, took) = (SystemTime::now(), Arc::<OnceLock<_>>::default());
    issue()?;
    stopwatch.iter().try_for_each(|stopwatch| stopwatch.stop())?;
    let end = Arc::clone(&took);
    loaded.queue.mark()?.on_ready(move |_| {
        let on_device = stopwatch.and_then(|stopwatch| stopwatch.elapsed().ok());
        end.get_or_init(|| on_device.or(issued.elapsed().ok()).unwrap_or_default());
    });
    let info = loaded.queue.device().info();
    let thread = Track::Thread(std::thread::current().id());
    let track = if info.is_host { thread } else { Track::Gpu(info.ordinal) };
    lock(&SPANS).push(Span {
        track,
        program: loaded.plan.name.clone(),
        step,
        identity,
        issued,
        took,
    });
    Ok(())
}

/// Kernels have the numbers that a dump gives them.
fn describe(plan: &Plan, step: &Step) -> (String, Location) {
    match step {
        Step::Kernel { kernel, location, .. } => {
            let operations = match &plan.kernels[*kernel] {
                Kernel::Fused(fused) => summary(&fused.graph),
                Kernel::Resident(_) => "loop".into(),
            };
            (format!("kernel{kernel}: {operations}"), location.clone())
        }
        Step::Library { routine, location, .. } => {
            (plan.routines[*routine].routine.name().into(), location.clone())
        }
        Step::Custom { call, location, .. } => (call.target.clone(), location.clone()),
        Step::Exchange { exchange, location, .. } => (exchange.name().into(), location.clone()),
        // Control flow is recorded as the steps within it.
        _ => ("copy".into(), Location::default()),
    }
}

/// The last few kinds of operation in a kernel, which say the most about what it gives.
pub fn summary(graph: &Graph) -> String {
    let mut names = Vec::new();
    for node in graph.nodes().iter().rev().filter(|node| !node.args.is_empty()) {
        let is_plain = matches!(node.op, Op::Broadcast { .. } | Op::Reshape(_));
        if !is_plain && names.len() < NAMED_OPERATIONS && !names.contains(&node.op.name()) {
            names.insert(0, node.op.name());
        }
    }
    if names.is_empty() { "fill".into() } else { names.join(", ") }
}
