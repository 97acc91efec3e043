//! Records queued work as a CUDA graph, which replays at a fraction of the cost of its launches.

use std::cell::RefCell;
use std::sync::Arc;

use fusee_runtime::{Recording, Result, catch_panic};

use super::{Context, Gpu, Scratch, Stream, api};
use crate::loader::{Handle, Owned};
use crate::lock;

thread_local! {
    /// While this thread records: the stream that takes its work, and that work's scratch memory.
    static CAPTURE: RefCell<Option<(Handle, Scratch)>> = const { RefCell::new(None) };
}

/// Recorded work, with the addresses that it had then.
pub(crate) struct Graph {
    ready: Owned,
    _scratch: Option<Scratch>,
    context: Arc<Context>,
}

impl Gpu {
    /// Calls `work` with the place to queue it, which is a graph if this thread is recording one.
    pub(crate) fn queue(
        &self,
        work: impl FnOnce(Stream, &mut Scratch) -> Result<()>,
    ) -> Result<()> {
        let stream = self.stream()?;
        CAPTURE.with_borrow_mut(|capture| match capture {
            Some((raw, scratch)) => {
                scratch.next_call();
                work(Stream { raw: *raw, ..stream }, scratch)
            }
            None => work(stream, &mut Scratch::default()),
        })
    }

    /// Records what `work` passes to [`Gpu::queue`] on this thread. None of it runs.
    pub(crate) fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (api, stream) = (&self.context.api, lock(&self.capture_stream));
        self.context.enter()?;
        // SAFETY: the lock makes the stream ours, and the capture ends whatever `work` does. The
        // relaxed mode lets this thread and others allocate meanwhile.
        unsafe {
            api.begin_capture(stream.raw, api::STREAM_CAPTURE_MODE_RELAXED)?;
            CAPTURE.set(Some((stream.raw, Scratch::default())));
            let outcome = catch_panic(work);
            let scratch = CAPTURE.take().map(|(_, scratch)| scratch);
            let graph = Owned::new(api.destroy_graph, |graph| api.end_capture(stream.raw, graph));
            let graph = outcome.and(graph)?;
            let ready = Owned::new(api.destroy_instance, |r| api.instantiate(r, graph.raw, 0))?;
            Ok(Graph { ready, _scratch: scratch, context: self.context.clone() })
        }
    }
}

impl Recording for Graph {
    unsafe fn replay(&self) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the caller's promise. The driver keeps a destroyed graph until it has run.
        unsafe { self.context.api.launch_graph(self.ready.raw, self.context.stream.raw) }
    }
}
