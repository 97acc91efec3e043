//! A thread that runs jobs in order, from a queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::event::spin_until;
use crate::{Error, Event, Process, Result, lock};

/// Generated code keeps a loop's small tensors on the stack. Untouched pages cost nothing.
pub(crate) const STACK_BYTES: usize = 64 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// The thread starts with the first job. Nobody joins it, so that a program that never ends does
/// not keep the process from exiting.
pub(crate) struct Worker {
    name: &'static str,
    patience: Duration,
    capacity: usize,
    /// The thread's side, and the process in which it runs.
    thread: Mutex<Option<(Process, Arc<Shared>)>>,
}

#[derive(Default)]
struct Shared {
    /// How long the thread polls for another job before it sleeps.
    patience: Duration,
    /// How many jobs may wait before another has to wait for room.
    capacity: usize,
    queue: Mutex<Queue>,
    changed: Condvar,
    /// The queue's length, for polling without the lock.
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    asleep: bool,
    closed: bool,
}

impl Worker {
    pub fn new(name: &'static str, patience: Duration, capacity: usize) -> Self {
        Self { name, patience, capacity, thread: Mutex::default() }
    }

    /// The side of this process's thread, which is started if there is none.
    fn thread(&self) -> Result<Arc<Shared>> {
        let (mut thread, process) = (lock(&self.thread), Process::current());
        if let Some((_, shared)) = thread.as_ref().filter(|(owner, _)| *owner == process) {
            return Ok(Arc::clone(shared));
        }
        let Self { patience, capacity, .. } = *self;
        let shared = Arc::new(Shared { patience, capacity, ..Shared::default() });
        let served = Arc::clone(&shared);
        let builder = std::thread::Builder::new().name(self.name.into()).stack_size(STACK_BYTES);
        builder
            .spawn(move || served.serve())
            .map_err(|error| Error::internal(format!("cannot start a thread: {error}")))?;
        // What a fork left here is never touched again: its lock may be held for ever.
        *thread = Some((process, Arc::clone(&shared)));
        Ok(shared)
    }

    /// Queues `job`, which must not panic.
    pub fn push(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let shared = self.thread()?;
        let queue = lock(&shared.queue);
        let room = shared.changed.wait_while(queue, |queue| queue.jobs.len() >= shared.capacity);
        shared.append(room.unwrap_or_else(PoisonError::into_inner), Box::new(job));
        Ok(())
    }

    /// As [`Worker::push`], once `events` have happened. Later jobs may overtake it meanwhile.
    pub fn push_after(
        &self,
        events: Vec<Event>,
        job: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        if events.is_empty() {
            return self.push(job);
        }
        self.thread().map(|shared| shared.append_after(events, Box::new(job)))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let thread = lock(&self.thread).take();
        if let Some((_, shared)) = thread.filter(|(owner, _)| *owner == Process::current()) {
            lock(&shared.queue).closed = true;
            shared.changed.notify_all();
        }
    }
}

impl Shared {
    fn append(&self, mut queue: MutexGuard<Queue>, job: Job) {
        queue.jobs.push_back(job);
        self.waiting.store(queue.jobs.len(), Ordering::Relaxed);
        let asleep = queue.asleep;
        drop(queue);
        if asleep {
            self.changed.notify_all();
        }
    }

    /// It does not wait for room, since the last event may end on the very thread that makes room.
    fn append_after(self: Arc<Self>, mut events: Vec<Event>, job: Job) {
        events.retain(|event| !event.is_ready());
        match events.pop() {
            Some(event) => event.on_ready(move |_| self.append_after(events, job)),
            None => self.append(lock(&self.queue), job),
        }
    }

    fn serve(&self) {
        while let Some(job) = self.next() {
            job();
        }
    }

    fn next(&self) -> Option<Job> {
        spin_until(self.patience, || self.waiting.load(Ordering::Relaxed) > 0);
        let mut queue = lock(&self.queue);
        queue.asleep = true;
        let woken = self.changed.wait_while(queue, |queue| queue.jobs.is_empty() && !queue.closed);
        let mut queue = woken.unwrap_or_else(PoisonError::into_inner);
        queue.asleep = false;
        if queue.jobs.len() >= self.capacity {
            self.changed.notify_all();
        }
        let job = queue.jobs.pop_front();
        self.waiting.store(queue.jobs.len(), Ordering::Relaxed);
        job
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_jobs_than_the_queue_holds_run_in_order_even_after_the_drop() {
        let worker = Worker::new("test", Duration::ZERO, 8);
        let (sender, order) = std::sync::mpsc::channel();
        for number in 0..300 {
            let sender = sender.clone();
            worker.push(move || sender.send(number).unwrap()).unwrap();
        }
        drop((worker, sender));
        assert!(order.iter().eq(0..300));
    }
}
