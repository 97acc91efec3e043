//! Plans library calls in the background, so that only a call that comes first has to wait.

use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;

use super::Prepared;
use crate::lock;

/// The threads that are planning in the background.
static WARMING: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Waits for [`WARMING`] when the thread that opened a GPU ends. That comes before a process's exit
/// handlers, which would otherwise tear a library down while it was still starting.
struct ExitGuard;

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut *lock(&WARMING));
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

thread_local! {
    static EXIT_GUARD: ExitGuard = const { ExitGuard };
}

/// Makes the calling thread wait for the background threads as it ends.
pub(super) fn await_at_exit() {
    EXIT_GUARD.with(|_| ());
}

/// Plans these problems in the background, in order, on one thread for each library.
pub(crate) fn warm<'a>(problems: impl IntoIterator<Item = &'a Arc<Prepared>>) {
    let mut queues: FxHashMap<_, Vec<Weak<Prepared>>> = FxHashMap::default();
    for problem in problems.into_iter().filter(|problem| problem.plan.get().is_none()) {
        let library = problem.package.map(|package| package.name);
        queues.entry(library).or_default().push(Arc::downgrade(problem));
    }
    let mut threads = lock(&WARMING);
    threads.retain(|thread| !thread.is_finished());
    for queue in queues.into_values() {
        // A failure is kept for the first call, which also plans if no thread could start.
        let work = move || queue.iter().filter_map(Weak::upgrade).for_each(|p| drop(p.plan()));
        threads.extend(std::thread::Builder::new().name("fusee-warm".into()).spawn(work));
    }
}
