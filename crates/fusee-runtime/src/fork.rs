//! Surviving a fork. The child has the memory, with its locks as they were, but no thread and no GPU.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, Once, PoisonError, RwLock, RwLockWriteGuard};

use crate::lock;

static FORKS: AtomicU32 = AtomicU32::new(0);
/// Written by the thread that forks, and read by each that holds a [`ForkSafe`].
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

fn watch_forks() {
    extern "C" fn before() {
        // This fails only on a thread that is ending.
        _ = FORKING.try_with(|held| held.set(GATE.write().ok()));
    }
    extern "C" fn in_parent() {
        _ = FORKING.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        in_parent();
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: after the fork the handlers only touch an atomic and this thread's own lock.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

/// A process among those forked from each other. Asking costs no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The one that calls.
    pub fn current() -> Self {
        watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }
}

/// A mutex that a fork waits for, so that the child never finds it held.
pub(crate) struct ForkSafe<T>(Mutex<T>);

impl<T> ForkSafe<T> {
    pub fn new(value: T) -> Self {
        watch_forks();
        Self(Mutex::new(value))
    }

    /// `work` must neither fork nor lock another of these.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = GATE.read().unwrap_or_else(PoisonError::into_inner);
        work(&mut lock(&self.0))
    }
}
