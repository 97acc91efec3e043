//! Shares work on the host among short-lived threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};

use fusee_runtime::{Error, Result, catch_panic};

/// Lowering a kernel recurses through its operations, and recording through control flow.
const STACK_BYTES: usize = 64 << 20;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Waits for `work`, which neither sees nor changes the calling thread's own state.
pub(crate) fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = (builder.spawn_scoped(scope, || catch_panic(work)))
            .map_err(|error| Error::internal(format!("cannot start a thread: {error}")))?;
        thread.join().expect("panics are caught")
    })
}

/// Calls `work` for each index below `count`, on the calling thread and as many more as help.
pub(crate) fn in_parallel<T: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if count <= 1 {
        return (0..count).map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let share = || -> Vec<(usize, Result<T>)> {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|&i| i < count).map(|i| (i, catch_panic(|| work(i)))).collect()
    };
    let mut outcomes = std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, share);
        let helpers: Vec<_> = (1..cores().min(count)).flat_map(spawn).collect();
        let mut outcomes = share();
        outcomes.extend(helpers.into_iter().flat_map(|t| t.join().expect("panics are caught")));
        outcomes
    });
    outcomes.sort_unstable_by_key(|&(index, _)| index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallel_work_keeps_its_order_and_reports_a_panic() {
        assert_eq!(in_parallel(100, Ok).unwrap(), Vec::from_iter(0..100));
        let failed = in_parallel(9, |index| if index == 5 { panic!("five") } else { Ok(()) });
        assert!(failed.unwrap_err().message().contains("five"));
    }
}
