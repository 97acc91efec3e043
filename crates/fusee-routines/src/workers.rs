//! The threads that a routine may use, and the ways in which routines divide work among them.

use std::marker::PhantomData;
use std::ops::Range;

/// The threads and vector units that the caller lends to a routine.
///
/// No routine's result depends on the number of threads, or on which thread runs which task.
pub trait Workers: Sync {
    /// How many tasks can run at once.
    fn threads(&self) -> usize;

    /// Whether AVX-512 may be used, if the processor has it.
    fn allows_avx512(&self) -> bool;

    /// Calls `task` once for each index below `count`, and returns when every call has ended.
    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// The calling thread alone.
#[derive(Clone, Copy, Debug)]
pub struct Serial {
    /// Whether AVX-512 may be used, if the processor has it.
    pub allows_avx512: bool,
}

impl Serial {
    /// One of the threads of `workers`.
    pub(crate) fn within(workers: &dyn Workers) -> Self {
        Self { allows_avx512: workers.allows_avx512() }
    }
}

impl Workers for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn allows_avx512(&self) -> bool {
        self.allows_avx512
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(task);
    }
}

/// Roughly the fewest cycles that repay handing a task to another core.
pub(crate) const TASK_CYCLES: usize = 12_000;
/// Tasks for each thread, so that a slow thread's work can pass to the others.
const TASKS_PER_THREAD: usize = 4;

/// How many tasks to make of work that takes about `cycles`.
pub(crate) fn task_count(workers: &dyn Workers, cycles: usize) -> usize {
    let (worthwhile, threads) = (cycles / TASK_CYCLES, workers.threads());
    if threads == 1 || worthwhile <= threads {
        return worthwhile.clamp(1, threads);
    }
    // Whole rounds keep every thread equally busy, and short tasks are not worth balancing.
    threads * (worthwhile / (8 * threads)).clamp(1, TASKS_PER_THREAD)
}

/// Part `index` of `0..length` cut into `parts` nearly equal runs of whole `unit`s.
pub(crate) fn part(length: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let units = length.div_ceil(unit);
    let boundary = |index: usize| (units * index / parts * unit).min(length);
    boundary(index)..boundary(index + 1)
}

/// `range` cut into runs of `size`, of which the last may be shorter.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// Calls `body` on runs that cover `0..items`, where one item takes about `cycles`.
pub(crate) fn for_runs(
    workers: &dyn Workers,
    items: usize,
    cycles: usize,
    body: &(dyn Fn(Range<usize>) + Sync),
) {
    match task_count(workers, items.saturating_mul(cycles)).min(items) {
        0 => {}
        1 => body(0..items),
        tasks => workers.run(tasks, &|task| body(part(items, 1, tasks, task))),
    }
}

/// Like [`for_runs`], for items that can use several threads themselves: a few large items are
/// taken in turn, and each gets all the workers.
pub(crate) fn for_batch(
    workers: &dyn Workers,
    items: usize,
    cycles: usize,
    body: &(dyn Fn(Range<usize>, &dyn Workers) + Sync),
) {
    let threads = workers.threads();
    if items == 1 || (2 * items <= threads && cycles > 64 * TASK_CYCLES * threads) {
        body(0..items, workers);
    } else {
        let serial = Serial::within(workers);
        for_runs(workers, items, cycles, &|run| body(run, &serial));
    }
}

/// A slice of which each task writes its own part.
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is through `slice`, whose callers keep to disjoint parts.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<T> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// The `length` elements from `offset`.
    ///
    /// # Safety
    /// Nothing else may use those elements while the result is in use.
    #[inline]
    pub(crate) unsafe fn slice(&self, offset: usize, length: usize) -> &'a mut [T] {
        assert!(offset + length <= self.length);
        // SAFETY: in bounds, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), length) }
    }
}
