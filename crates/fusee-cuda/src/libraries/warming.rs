//! Plans library calls in the background, so that only a call that comes first has to wait.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Prepared;
use crate::background;

/// Plans these problems in the background, in order, on one thread for each library.
pub(crate) fn warm<'a>(problems: impl IntoIterator<Item = &'a Arc<Prepared>>) {
    let mut queues: FxHashMap<_, Vec<Weak<Prepared>>> = FxHashMap::default();
    for problem in problems.into_iter().filter(|problem| problem.plan.get().is_none()) {
        let library = problem.package.map(|package| package.name);
        queues.entry(library).or_default().push(Arc::downgrade(problem));
    }
    for queue in queues.into_values() {
        // A failure is kept for the first call, which also plans if no thread could start.
        let work = move || queue.iter().filter_map(Weak::upgrade).for_each(|p| drop(p.plan()));
        background::spawn(work);
    }
}
