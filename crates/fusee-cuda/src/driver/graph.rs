//! Records queued work as a CUDA graph, which replays at a fraction of the cost of its launches.

use fusee_runtime::{Result, catch_panic};

use super::{Gpu, Stream, api};
use crate::loader::Owned;
use crate::lock;

/// Recorded work, with the addresses that it had then.
pub(crate) struct Graph(Owned);

impl Gpu {
    /// Records what `work` queues on the stream that it is given. None of it runs.
    pub(crate) fn record(&self, work: impl FnOnce(Stream) -> Result<()>) -> Result<Graph> {
        let capture = lock(&self.capture_stream);
        let stream = Stream { raw: capture.raw, ..self.stream()? };
        let api = stream.api;
        // SAFETY: the lock makes the stream ours, and the capture ends whatever `work` does. The
        // relaxed mode lets this thread and others allocate meanwhile.
        unsafe {
            api.begin_capture(stream.raw, api::STREAM_CAPTURE_MODE_RELAXED)?;
            let outcome = catch_panic(|| work(stream));
            let graph = Owned::new(api.destroy_graph, |graph| api.end_capture(stream.raw, graph));
            let graph = outcome.and(graph)?;
            Owned::new(api.destroy_instance, |ready| api.instantiate(ready, graph.raw, 0))
                .map(Graph)
        }
    }
}

impl Stream<'_> {
    /// Queues recorded work. The graph may be dropped while it runs.
    ///
    /// # Safety
    /// All memory, kernels and plans that the work uses are still alive, and no other thread is
    /// replaying this graph.
    pub(crate) unsafe fn replay(self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.api.launch_graph(graph.0.raw, self.raw) }
    }
}
