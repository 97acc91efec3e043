//! Threads that prepare the libraries, so that only work that comes first waits.

use std::sync::Mutex;
use std::thread::JoinHandle;

use fusee_runtime::Process;

use crate::lock;

/// The threads, with the process in which each runs.
static THREADS: Mutex<Vec<(Process, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// Waits for [`THREADS`] when the thread that opened a GPU ends. That comes before a process's exit
/// handlers, which would otherwise tear a library down while it was still starting.
struct ExitGuard;

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut *lock(&THREADS));
        for (process, thread) in threads {
            match process == Process::current() {
                true => drop(thread.join()),
                // A forked child has the handle and not the thread.
                false => std::mem::forget(thread),
            }
        }
    }
}

thread_local! {
    static EXIT_GUARD: ExitGuard = const { ExitGuard };
}

/// Makes the calling thread wait for the background threads as it ends.
pub(crate) fn await_at_exit() {
    EXIT_GUARD.with(|_| ());
}

/// Starts `work`, unless there is no thread to be had.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) {
    let mut threads = lock(&THREADS);
    threads.retain(|(_, thread)| !thread.is_finished());
    let started = std::thread::Builder::new().name("fusee-warm".into()).spawn(work);
    threads.extend(started.map(|thread| (Process::current(), thread)));
}
