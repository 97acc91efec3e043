//! Builds CUDA graphs, which replay at a fraction of the cost of their launches, and in which the GPU
//! runs loops and branches by itself.

use std::cell::{Cell, RefCell};
use std::ptr::{null, null_mut};
use std::sync::{Arc, PoisonError, RwLock};

use fusee_runtime::{Address, Error, Recording, Result, catch_panic};

use super::{Context, Gpu, Scratch, Stream, api};
use crate::loader::{Handle, Owned, entry_points, output, unavailable};
use crate::parallel::on_new_thread;

/// A wait for the whole GPU during a recording fails, spoils the recording, and can crash the
/// driver. So a recording has this to itself, and what may wait shares it. Devices that are opened
/// apart have the same context, which makes it the process's.
static RECORDING: RwLock<()> = RwLock::new(());

/// How often a recording is tried, since other code in the process may spoil it.
const ATTEMPTS: usize = 4;

const NODE_TYPE_KERNEL: u32 = 0;
const NODE_TYPE_CONDITIONAL: u32 = 13;
/// `CUgraphEdgeData` for an edge that lets a kernel start, and then wait, before another has ended.
const EARLY_EDGE: u64 = u64::from_le_bytes([1, 0, 1, 0, 0, 0, 0, 0]);

/// `CUgraphNodeParams`, for a conditional node.
#[repr(C)]
pub(crate) struct ConditionalNode {
    node_type: [u32; 4],
    condition: u64,
    control: Control,
    count: u32,
    bodies: *const Handle,
    context: Handle,
    reserved: [u64; 26],
}

entry_points! {
    /// The entry points that drivers have had since CUDA 12.3. Without them nothing is recorded.
    pub(crate) struct GraphApi {
        create = "cuGraphCreate"(graph: *mut Handle, flags: u32);
        begin_capture = "cuStreamBeginCaptureToGraph"(
            stream: Handle, graph: Handle, after: *const Handle, edges: *const u64, count: usize,
            mode: u32);
        capture_info = "cuStreamGetCaptureInfo_v3"(
            stream: Handle, status: *mut u32, id: *mut u64, graph: *mut Handle,
            ends: *mut *const Handle, edges: *mut *const u64, count: *mut usize);
        node_type = "cuGraphNodeGetType"(node: Handle, kind: *mut u32);
        add_edges = "cuGraphAddDependencies_v2"(
            graph: Handle, from: *const Handle, to: *const Handle, edges: *const u64, count: usize);
        create_condition = "cuGraphConditionalHandleCreate"(
            condition: *mut u64, graph: Handle, context: Handle, default: u32, flags: u32);
        add_node = "cuGraphAddNode_v2"(
            node: *mut Handle, graph: Handle, after: *const Handle, edges: *const u64, count: usize,
            parameters: *mut ConditionalNode);
    }
}

impl GraphApi {
    fn describe(&self, status: i32) -> String {
        format!("status {status}")
    }
}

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

/// What a conditional node does with its bodies.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Control {
    /// Runs the only one for as long as the condition is not zero.
    While = 1,
    /// Runs the one that the condition names.
    Switch = 2,
}

/// A node that others may follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct End {
    node: Handle,
    is_kernel: bool,
}

/// A graph under construction, or a body within one.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    gpu: &'a Gpu,
    api: &'a GraphApi,
    stream: Handle,
    graph: Handle,
    /// Whether a capture has failed, in any part of the whole graph.
    is_spoilt: &'a Cell<bool>,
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

    /// Whether the driver is recent enough for [`Gpu::record`], and the user wants graphs.
    pub(crate) fn can_record(&self) -> bool {
        self.graphs.is_some() && !self.toolchain.options().no_graphs
    }

    /// Does `work` while no thread records, since a library may wait for the whole GPU as it starts,
    /// plans or ends. cuFFT does, for lengths with a large prime factor. `work` must not record.
    pub(crate) fn between_recordings<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context.enter()?;
        let _shared = RECORDING.read().unwrap_or_else(PoisonError::into_inner);
        work()
    }

    /// Drops something of a library's, once no queued work uses it and no thread records.
    pub(crate) fn release<T>(&self, object: T) {
        self.context.drain();
        let _ = self.between_recordings(move || {
            drop(object);
            Ok(())
        });
    }

    /// The graph that `build` makes, which may be called again. None of it runs, and its library
    /// calls must have been planned.
    ///
    /// Each attempt has a thread of its own. NVIDIA's libraries keep the error of a spoilt one in
    /// the thread, and would report it in some later call.
    pub(crate) fn record(
        &self,
        mut build: impl FnMut(Draft) -> Result<()> + Send,
    ) -> Result<Graph> {
        let attempt = |_| on_new_thread(|| self.try_record(&mut build)).transpose();
        let outcome = (0..ATTEMPTS).find_map(attempt);
        outcome.unwrap_or_else(|| Err(unavailable("the driver keeps refusing a graph".into())))
    }

    /// The same, or `None` if the recording was spoilt.
    fn try_record(&self, build: impl FnOnce(Draft) -> Result<()>) -> Result<Option<Graph>> {
        let graphs = self.graphs.as_deref();
        let graphs = graphs.ok_or_else(|| Error::unsupported("graphs need CUDA 12.3"))?;
        self.context.enter()?;
        let _alone = RECORDING.write().unwrap_or_else(PoisonError::into_inner);
        let (api, stream) = (&self.context.api, &self.capture_stream);
        // SAFETY: the entry points belong together, and the lock makes the stream ours.
        unsafe {
            let graph = Owned::new(api.destroy_graph, |graph| graphs.create(graph, 0))?;
            CAPTURE.set(Some((stream.raw, Scratch::default())));
            let is_spoilt = &Cell::new(false);
            let draft =
                Draft { gpu: self, api: graphs, stream: stream.raw, graph: graph.raw, is_spoilt };
            let outcome = catch_panic(|| build(draft));
            let scratch = CAPTURE.take().map(|(_, scratch)| scratch);
            if is_spoilt.get() {
                // The driver has freed the graph or one of its bodies, and would free that again.
                std::mem::forget(graph);
                return Ok(None);
            }
            outcome?;
            let ready = Owned::new(api.destroy_instance, |r| api.instantiate(r, graph.raw, 0))?;
            Ok(Some(Graph { ready, _scratch: scratch, context: self.context.clone() }))
        }
    }
}

impl<'a> Draft<'a> {
    /// Adds what `work` passes to [`Gpu::queue`] on this thread, and gives its last nodes.
    pub(crate) fn add(self, after: &[End], work: impl FnOnce() -> Result<()>) -> Result<Vec<End>> {
        let (api, nodes) = (self.api, Vec::from_iter(after.iter().map(|end| end.node)));
        let first = if nodes.is_empty() { null() } else { nodes.as_ptr() };
        // SAFETY: the stream is ours, and the capture ends whatever `work` does. The relaxed mode
        // lets this thread and others allocate meanwhile. The driver's list lasts until the stream is next used.
        unsafe {
            let mode = api::STREAM_CAPTURE_MODE_RELAXED;
            api.begin_capture(self.stream, self.graph, first, null(), nodes.len(), mode)?;
            let ends = catch_panic(work).and_then(|()| {
                let (mut status, mut ends, mut edges, mut count) = (0, null(), null(), 0);
                let (id, graph) = (null_mut(), null_mut());
                api.capture_info(
                    self.stream,
                    &mut status,
                    id,
                    graph,
                    &mut ends,
                    &mut edges,
                    &mut count,
                )?;
                let end = |index| {
                    let node = *ends.add(index);
                    let kind = output(|kind| api.node_type(node, kind))?;
                    Ok(End { node, is_kernel: kind == NODE_TYPE_KERNEL })
                };
                (0..count).map(end).collect()
            });
            let ended = output(|graph| self.gpu.context.api.end_capture(self.stream, graph));
            self.is_spoilt.update(|was| was || ended.is_err());
            ends.and_then(|ends| ended.map(|_| ends))
        }
    }

    /// As [`Draft::add`], if `launch` queues one kernel that first waits for those before it. Where
    /// the GPU allows, it is then started while they still run.
    pub(crate) fn add_kernel(
        self,
        after: &[End],
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<End>> {
        let [End { node, .. }] = self.add(&[], launch)?[..] else { return Ok(after.to_vec()) };
        let early = self.gpu.arch.starts_kernels_early() && after.iter().all(|end| end.is_kernel);
        for end in after {
            let edge = if early { EARLY_EDGE } else { 0 };
            // SAFETY: both nodes are this graph's, and an early edge joins two kernels.
            unsafe { self.api.add_edges(self.graph, &end.node, &node, &edge, 1)? };
        }
        Ok(vec![End { node, is_kernel: true }])
    }

    /// A value that kernels set, for one conditional node of this graph.
    pub(crate) fn condition(self) -> Result<u64> {
        let context = self.gpu.context.handle;
        // SAFETY: the graph is alive, and the output is valid.
        output(|condition| unsafe {
            self.api.create_condition(condition, self.graph, context, 0, 0)
        })
    }

    /// Adds a conditional node, and gives it and its `count` empty bodies.
    pub(crate) fn add_control(
        self,
        after: &[End],
        control: Control,
        condition: u64,
        count: usize,
    ) -> Result<(End, Vec<Draft<'a>>)> {
        let nodes: Vec<Handle> = after.iter().map(|end| end.node).collect();
        let mut parameters = ConditionalNode {
            node_type: [NODE_TYPE_CONDITIONAL, 0, 0, 0],
            condition,
            control,
            count: count as u32,
            bodies: null(),
            context: self.gpu.context.handle,
            reserved: [0; 26],
        };
        // SAFETY: the parameters have the driver's layout, and it gives back `count` bodies.
        unsafe {
            let (first, length) = (nodes.as_ptr(), nodes.len());
            let node = output(|node| {
                self.api.add_node(node, self.graph, first, null(), length, &mut parameters)
            })?;
            let body = |index| Draft { graph: *parameters.bodies.add(index), ..self };
            Ok((End { node, is_kernel: false }, (0..count).map(body).collect()))
        }
    }
}

impl Gpu {
    /// Sets the word at `flag` now, while queued work may be reading it.
    ///
    /// # Safety
    /// The caller may write that word.
    pub(crate) unsafe fn raise(&self, flag: Address) -> Result<()> {
        let api = &self.context.api;
        self.context.enter()?;
        // SAFETY: the caller's promise. A new stream has nothing to wait for.
        unsafe {
            let stream =
                Owned::new(api.destroy_stream, |s| api.create_stream(s, api::STREAM_NON_BLOCKING))?;
            let raised = 1u32.to_ne_bytes();
            api.upload(flag, raised.as_ptr(), raised.len(), stream.raw)?;
            api.synchronize_stream(stream.raw)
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
