//! A fork-join thread pool in which the caller works too.
//!
//! A job is a number of independent tasks. Each thread is dealt a contiguous share of them, the
//! same share for the same count, so that a kernel in a loop finds its data in its own core's
//! cache. A thread that runs out takes tasks from the far end of the others' shares. The caller
//! therefore never waits for a thread to wake, only for tasks that have begun.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use fusee_runtime::Process;

use crate::float_mode::StandardFloatMode;

/// How long an idle thread spins before it sleeps. This spans the serial steps between two
/// parallel ones, and the gap between two calls from Python.
const SPIN: Duration = Duration::from_micros(150);
/// How often a caller that has stopped spinning looks whether the last tasks have ended.
const POLL: Duration = Duration::from_micros(30);
/// Lowering a kernel recurses, and running one keeps its tiles on the stack. Untouched pages are free.
const STACK_BYTES: usize = 64 << 20;

type Task<'a> = dyn Fn(usize) + Sync + 'a;

/// Runs jobs on a fixed number of threads, which start with the first job that can use them.
pub(crate) struct Pool {
    threads: usize,
    /// Null, or an `Arc` that lives as long as the pool. No lock guards it, because a fork could
    /// leave one held for ever.
    team: AtomicPtr<Team>,
}

impl Pool {
    /// A pool of `threads` threads, counting the caller's.
    pub(crate) fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), team: AtomicPtr::default() }
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task` once for each index below `count`. A task's panic reaches the caller.
    ///
    /// While the workers serve another job, which may be the one that called us, the caller runs
    /// its tasks alone.
    pub(crate) fn run(&self, count: usize, task: &Task<'_>) {
        self.run_watching(count, task, &|| ());
    }

    /// The same. While the caller waits for the last tasks, it calls `watch` now and then.
    pub(crate) fn run_watching(&self, count: usize, task: &Task<'_>, watch: &dyn Fn()) {
        let mut next = 0;
        while next < count {
            let batch = (count - next).min(u32::MAX as usize);
            let shares = batch > 1 && self.threads > 1;
            if shares && self.team().try_run(next..next + batch, task, watch) {
                next += batch;
            } else {
                task(next);
                next += 1;
            }
        }
    }

    /// The team of this process. One inherited through a fork has no threads and is abandoned.
    fn team(&self) -> &Team {
        loop {
            let current = self.team.load(Acquire);
            // SAFETY: a published team is freed only when the pool is dropped.
            match unsafe { current.as_ref() } {
                Some(team) if team.process == Process::current() => return team,
                _ => {}
            }
            let team = Arc::new(Team::new(self.threads));
            let pointer = Arc::as_ptr(&team).cast_mut();
            if self.team.compare_exchange(current, pointer, AcqRel, Acquire).is_ok() {
                team.start();
                std::mem::forget(team);
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let pointer = *self.team.get_mut();
        if pointer.is_null() {
            return;
        }
        // SAFETY: takes back the reference that `team` forgot.
        let team = unsafe { Arc::from_raw(pointer) };
        team.closed.store(true, SeqCst);
        (1..self.threads).for_each(|member| team.wake(member));
    }
}

/// Keeps a value off its neighbours' cache lines, which are fetched in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// One thread's place in a team. Member 0 is whoever submitted the job.
#[derive(Default)]
struct Member {
    /// The unclaimed part of its share: the start in the low half, the end in the high half.
    share: AtomicU64,
    asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Member {
    fn has_work(&self) -> bool {
        let share = self.share.load(SeqCst);
        (share as u32) < (share >> 32) as u32
    }

    /// Claims the first task of the share for its owner, or the last for another thread.
    fn claim(&self, owner: bool) -> Option<usize> {
        let shrink = |share: u64| {
            let has_work = (share as u32) < (share >> 32) as u32;
            has_work.then(|| if owner { share + 1 } else { share - (1 << 32) })
        };
        let share = self.share.fetch_update(Acquire, Relaxed, shrink).ok()?;
        Some(if owner { share as u32 as usize } else { (share >> 32) as usize - 1 })
    }
}

#[derive(Clone, Copy)]
struct Job {
    first: usize,
    task: *const Task<'static>,
}

struct Team {
    process: Process,
    members: Box<[Padded<Member>]>,
    closed: AtomicBool,
    /// Held by the caller whose job is in `job`.
    busy: Padded<AtomicBool>,
    job: Padded<UnsafeCell<Option<Job>>>,
    unfinished: Padded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written under `busy` while no task is unfinished, and read only by a thread that
// holds an unfinished task. The closure that it points to is `Sync`.
unsafe impl Sync for Team {}
// SAFETY: as above.
unsafe impl Send for Team {}

impl Team {
    fn new(threads: usize) -> Self {
        Self {
            process: Process::current(),
            members: (0..threads).map(|_| Padded::default()).collect(),
            closed: AtomicBool::new(false),
            busy: Padded::default(),
            job: Padded::default(),
            unfinished: Padded::default(),
            panic: Mutex::new(None),
        }
    }

    fn start(self: &Arc<Self>) {
        for member in 1..self.members.len() {
            let team = Arc::clone(self);
            let builder = thread::Builder::new().name(format!("fusee-cpu-{member}"));
            // Where the system grants no more threads, those that exist take over the shares.
            if builder.stack_size(STACK_BYTES).spawn(move || team.serve(member)).is_err() {
                break;
            }
        }
    }

    /// Runs the tasks on the whole team, unless it is busy.
    fn try_run(&self, tasks: Range<usize>, task: &Task<'_>, watch: &dyn Fn()) -> bool {
        if self.busy.0.load(Relaxed) || self.busy.0.swap(true, Acquire) {
            return false;
        }
        // SAFETY: only the lifetime changes, and we return after the last call has ended.
        let task = unsafe { std::mem::transmute::<&Task<'_>, &Task<'static>>(task) };
        // SAFETY: we hold `busy`, and the previous job has no unfinished task.
        unsafe { ptr::write(self.job.0.get(), Some(Job { first: tasks.start, task })) };
        self.unfinished.0.store(tasks.len(), Relaxed);

        // Last member first, so that whoever sees its own share sees those of the ones it wakes.
        let sharers = self.members.len().min(tasks.len());
        let boundary = |member: usize| (tasks.len() * member / sharers) as u64;
        for member in (0..sharers).rev() {
            let share = boundary(member) | boundary(member + 1) << 32;
            self.members[member].0.share.store(share, Release);
        }
        fence(SeqCst);
        self.work(0);

        let finished = || self.unfinished.0.load(Acquire) == 0;
        if !spin_until(finished) {
            while !finished() {
                thread::sleep(POLL);
                watch();
            }
        }
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.0.store(false, Release);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        true
    }

    /// The life of a worker.
    fn serve(&self, index: usize) {
        let _mode = StandardFloatMode::enter();
        let member = &self.members[index].0;
        member.thread.get_or_init(thread::current);
        while !self.closed.load(SeqCst) {
            self.work(index);
            if !spin_until(|| member.has_work()) {
                member.asleep.store(true, SeqCst);
                if !member.has_work() && !self.closed.load(SeqCst) {
                    thread::park();
                }
                member.asleep.store(false, Relaxed);
            }
        }
    }

    /// Runs tasks until none is left to claim.
    fn work(&self, index: usize) {
        // Waking costs a system call, so it spreads as a binary tree.
        for child in [2 * index + 1, 2 * index + 2] {
            if self.members.get(child).is_some_and(|member| member.0.has_work()) {
                self.wake(child);
            }
        }
        for victim in (index..self.members.len()).chain(0..index) {
            let mut done = 0;
            while let Some(task) = self.members[victim].0.claim(victim == index) {
                self.run_claimed(task);
                done += 1;
            }
            if done > 0 && self.unfinished.0.fetch_sub(done, Release) == done {
                return;
            }
        }
    }

    fn run_claimed(&self, index: usize) {
        // SAFETY: the claimed task is unfinished, so its job is in place and its closure alive.
        let call = || unsafe {
            if let Some(job) = *self.job.0.get() {
                (*job.task)(job.first + index);
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(call)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }

    fn wake(&self, index: usize) {
        let member = &self.members[index].0;
        if member.asleep.load(SeqCst)
            && member.asleep.swap(false, SeqCst)
            && let Some(thread) = member.thread.get()
        {
            thread.unpark();
        }
    }
}

/// Spins until `ready` holds or [`SPIN`] has passed, and says whether it held.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn runs_each_once(pool: &Pool, count: usize) -> bool {
        let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        pool.run(count, &|task| _ = calls[task].fetch_add(1, Relaxed));
        calls.iter().all(|calls| calls.load(Relaxed) == 1)
    }

    /// Ends only if every thread of the pool takes one task.
    fn meet(pool: &Pool) {
        let barrier = Barrier::new(pool.threads());
        pool.run(pool.threads(), &|_| _ = barrier.wait());
    }

    #[test]
    fn every_task_runs_once() {
        for threads in [1, 2, 5] {
            let pool = Pool::new(threads);
            assert!((0..200).all(|count| runs_each_once(&pool, count)));
        }
    }

    #[test]
    fn sleeping_workers_wake() {
        let pool = Pool::new(6);
        for _ in 0..5 {
            meet(&pool);
            thread::sleep(10 * SPIN);
        }
        assert!(runs_each_once(&pool, 100));
    }

    #[test]
    fn callers_may_overlap_and_nest() {
        let pool = Pool::new(3);
        let nested = || pool.run(7, &|count| assert!(runs_each_once(&pool, count)));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..100).for_each(|_| nested()));
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let pool = Pool::new(3);
        let failing = AssertUnwindSafe(|| pool.run(9, &|task| assert_ne!(task, 8)));
        assert!(catch_unwind(failing).is_err());
        assert!(runs_each_once(&pool, 50));
    }

    #[test]
    fn a_forked_child_gets_workers_of_its_own() {
        let pool = Pool::new(3);
        meet(&pool);
        let mut status = -1;
        // SAFETY: the child uses only the pool and leaves without running destructors.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                meet(&pool);
                libc::_exit(0);
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
