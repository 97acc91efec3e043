//! Turns the executor's nodes into a CUDA graph, with its loops and branches.

use std::sync::Arc;

use fusee_plan::Plan;
use fusee_ptx::COPY_THREADS;
use fusee_runtime::{Address, Allocation, Code, Move, Node, Recording, Result, Work, all_steps};

use crate::driver::{Control, Draft, End, Function, Gpu, Graph};
use crate::once::Once;
use crate::program::Program;

/// A block of the copying kernel moves about this many bytes...
const COPY_BLOCK_BYTES: usize = 8 << 10;
/// ...unless one copy would need more blocks than this.
const MAX_COPY_BLOCKS: usize = 1024;

/// The kernels of [`fusee_ptx::steering_module`].
struct Kernels {
    test: Function,
    count: Function,
    pick: Function,
    copy: Function,
}

/// The same, assembled along with the first program that may become a graph.
#[derive(Default)]
pub(crate) struct Steering(Once<Kernels>);

/// The PTX of [`Kernels`].
pub(crate) fn steering_text(arch: fusee_ptx::Arch) -> String {
    fusee_ptx::steering_module(arch, Move::MOST)
}

impl Steering {
    /// Does `work`, and meanwhile assembles the kernels if `plan` may be the first to need them.
    pub(crate) fn prepare_during<T>(&self, gpu: &Gpu, plan: &Plan, work: impl FnOnce() -> T) -> T {
        let is_needed = gpu.can_record() && all_steps(&plan.steps).nth(1).is_some();
        std::thread::scope(|scope| {
            if is_needed && self.0.get().is_none() {
                // After a failure, the first graph tries again and reports it.
                drop(std::thread::Builder::new().spawn_scoped(scope, || self.kernels(gpu).is_ok()));
            }
            work()
        })
    }

    fn kernels(&self, gpu: &Gpu) -> Result<&Kernels> {
        let assemble = || {
            let module = gpu.assemble(&steering_text(gpu.arch))?;
            Ok(Kernels {
                test: module.function("test", 1)?,
                count: module.function("count", 1)?,
                pick: module.function("pick", 1)?,
                copy: module.function("copy", COPY_THREADS)?,
            })
        };
        self.0.get_or_try(assemble)
    }
}

/// A graph, and the counters of its loops.
struct Recorded {
    graph: Graph,
    _counters: Vec<Allocation>,
}

impl Recording for Recorded {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.graph.replay() }
    }
}

/// Records `nodes`, whose kernels and routines are those of `code`.
///
/// # Safety
/// As for [`fusee_runtime::Recorder::record`].
pub(crate) unsafe fn record(
    gpu: &Arc<Gpu>,
    code: &Program,
    nodes: &[Node],
    stop: Address,
) -> Result<Box<dyn Recording>> {
    let mut recorder = Recorder { gpu, code, stop, counters: Vec::new() };
    let graph = gpu.record(|draft| recorder.list(draft, nodes).map(drop))?;
    Ok(Box::new(Recorded { graph, _counters: recorder.counters }))
}

/// Only [`record`] makes one, so the nodes that it is given have the promise made there.
struct Recorder<'a> {
    gpu: &'a Gpu,
    code: &'a Program,
    stop: Address,
    counters: Vec<Allocation>,
}

impl Recorder<'_> {
    /// Adds `nodes`, and gives those that nothing follows.
    fn list(&mut self, draft: Draft, nodes: &[Node]) -> Result<Vec<End>> {
        let mut ends: Vec<Vec<End>> = Vec::with_capacity(nodes.len());
        let mut is_last = vec![true; nodes.len()];
        for node in nodes {
            node.after.iter().for_each(|&earlier| is_last[earlier] = false);
            let after = node.after.iter().flat_map(|&earlier| ends[earlier].iter().copied());
            ends.push(self.work(draft, &distinct(after), &node.work)?);
        }
        let last = ends.into_iter().zip(is_last).filter(|(_, is_last)| *is_last);
        Ok(distinct(last.flat_map(|(ends, _)| ends)))
    }

    fn work(&mut self, draft: Draft, after: &[End], work: &Work) -> Result<Vec<End>> {
        let (gpu, code, stop) = (self.gpu, self.code, self.stop);
        let kernels = || gpu.steering.kernels(gpu);
        match work {
            Work::Kernel { kernel, args } => {
                // SAFETY: see `Recorder`.
                draft.add_kernel(after, || unsafe { code.kernel(*kernel, args, &mut |_| Ok(())) })
            }
            Work::Routine { routine, operands, results } => {
                // SAFETY: see `Recorder`.
                let queue = || unsafe { code.routine(*routine, operands, results) };
                match code.is_one_kernel(*routine) {
                    true => draft.add_kernel(after, queue),
                    false => draft.add(after, queue),
                }
            }
            Work::Copies(copies) => {
                let longest = copies.iter().map(|copy| copy.bytes).max().unwrap_or(0);
                let blocks = longest.div_ceil(COPY_BLOCK_BYTES).clamp(1, MAX_COPY_BLOCKS);
                let mut table = vec![blocks];
                table.extend(copies.iter().flat_map(|copy| [copy.from, copy.to, copy.bytes]));
                table.resize(1 + 3 * Move::MOST, 0);
                self.launch(draft, after, &kernels()?.copy, blocks * copies.len(), &table)
            }
            Work::While { predicate, body } => {
                let arguments = [*predicate, stop];
                self.repeat(draft, after, &kernels()?.test, [&arguments; 2], body)
            }
            Work::Repeat { trips, body } => {
                let counter = gpu.pool.allocate(size_of::<u64>())?;
                let [first, later] = [*trips as usize, 0].map(|n| [counter.address(), n, stop]);
                self.counters.push(counter);
                self.repeat(draft, after, &kernels()?.count, [&first, &later], body)
            }
            Work::Case { index, branches } => {
                let condition = draft.condition()?;
                let arguments = [condition as usize, *index, branches.len() - 1];
                let picked = self.launch(draft, after, &kernels()?.pick, 1, &arguments)?;
                let (end, bodies) =
                    draft.add_control(&picked, Control::Switch, condition, branches.len())?;
                for (body, branch) in bodies.into_iter().zip(branches) {
                    self.list(body, branch)?;
                }
                Ok(vec![end])
            }
        }
    }

    /// Adds a loop that `test` steers, with the `first` arguments before it, and the `later` ones
    /// after each trip.
    fn repeat(
        &mut self,
        draft: Draft,
        after: &[End],
        test: &Function,
        [first, later]: [&[usize]; 2],
        body: &[Node],
    ) -> Result<Vec<End>> {
        let condition = draft.condition()?;
        let [first, later] = [first, later].map(|rest| [&[condition as usize], rest].concat());
        let tested = self.launch(draft, after, test, 1, &first)?;
        let (end, bodies) = draft.add_control(&tested, Control::While, condition, 1)?;
        let trip = self.list(bodies[0], body)?;
        self.launch(bodies[0], &trip, test, 1, &later)?;
        Ok(vec![end])
    }

    fn launch(
        &self,
        draft: Draft,
        after: &[End],
        kernel: &Function,
        blocks: usize,
        arguments: &[usize],
    ) -> Result<Vec<End>> {
        draft.add_kernel(after, || {
            // SAFETY: these are the arguments that the steering kernel takes; and see `Recorder`.
            self.gpu.queue(|stream, _| unsafe { stream.launch(kernel, blocks as u64, arguments) })
        })
    }
}

/// A step that queues nothing passes on the nodes before it, so one may be met twice.
fn distinct(ends: impl Iterator<Item = End>) -> Vec<End> {
    ends.fold(Vec::new(), |mut known, end| {
        known.extend(Some(end).filter(|end| !known.contains(end)));
        known
    })
}
