//! Exchanges between GPUs, through NCCL. It only moves bytes, and never adds them up.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use fusee_graph::Exchange;
use fusee_runtime::{Address, Error, Link, Member, Result, Team, Traffic};

use crate::driver::Gpu;
use crate::loader::{Handle, Package, entry_points, output, status_name, unavailable};
use crate::lock;

pub(crate) const PACKAGE: Package =
    Package { name: "NCCL", wheel: "nvidia-nccl-cu13", file: "libnccl.so.2", companions: &[] };

/// `ncclUint8`.
const BYTE: c_int = 1;

const STATUSES: &[(i32, &str)] = &[
    (1, "a call of CUDA failed"),
    (2, "a call of the system failed"),
    (3, "an internal error"),
    (4, "an invalid argument"),
    (5, "invalid usage"),
    (6, "another process has ended, or the network has failed"),
];

/// `ncclUniqueId`: where the members of a communicator find each other.
#[derive(Clone, Copy)]
#[repr(C)]
struct MeetingPoint([c_char; 128]);

entry_points! {
    struct Api {
        meeting_point = "ncclGetUniqueId"(point: *mut MeetingPoint);
        join = "ncclCommInitRank"(group: *mut Handle, size: c_int, point: MeetingPoint, rank: c_int);
        trouble = "ncclCommGetAsyncError"(group: Handle, status: *mut i32);
        begin = "ncclGroupStart"();
        end = "ncclGroupEnd"();
        gather = "ncclAllGather"(
            from: Address, to: Address, count: usize, element: c_int, group: Handle, stream: Handle,
        );
        send = "ncclSend"(
            from: Address, count: usize, element: c_int, peer: c_int, group: Handle, stream: Handle,
        );
        receive = "ncclRecv"(
            to: Address, count: usize, element: c_int, peer: c_int, group: Handle, stream: Handle,
        );
    }
}

impl Api {
    fn describe(&self, status: i32) -> String {
        format!("{}; NCCL_DEBUG=WARN says more", status_name(STATUSES, status))
    }
}

/// One list of devices. Programs for the same list share it, since making it takes seconds.
struct Communicator {
    api: Api,
    point: OnceLock<Result<MeetingPoint>>,
    /// By rank. Each device joins at its first exchange, when the others do, and never leaves.
    ends: Vec<OnceLock<Result<Handle>>>,
    /// After a failure, processes no longer agree on which exchange is next.
    failure: OnceLock<Error>,
}

/// By the list of devices, and whether it spans processes.
type Communicators = HashMap<(Arc<[Member]>, bool), Arc<Communicator>>;

static COMMUNICATORS: LazyLock<Mutex<Communicators>> = LazyLock::new(Mutex::default);

/// One GPU's way to the others, in this process or not.
pub(crate) struct NcclLink {
    gpu: Arc<Gpu>,
    shared: Arc<Communicator>,
    team: Team,
    rank: usize,
}

impl NcclLink {
    /// Opens NCCL from under `roots`, or from the usual places.
    pub(crate) fn new(gpu: &Arc<Gpu>, roots: &[PathBuf], team: &Team, rank: usize) -> Result<Self> {
        let key = (Arc::clone(&team.members), team.cluster.is_some());
        let mut all = lock(&COMMUNICATORS);
        if !all.contains_key(&key) {
            let api = Api::bind(&PACKAGE.open(roots)?, str::to_owned)?;
            let ends = team.members.iter().map(|_| OnceLock::new()).collect();
            let made = Communicator { api, point: OnceLock::new(), ends, failure: OnceLock::new() };
            all.insert(key.clone(), Arc::new(made));
        }
        Ok(Self { gpu: Arc::clone(gpu), shared: Arc::clone(&all[&key]), team: team.clone(), rank })
    }

    /// The process of the first device chooses it, and tells the others.
    fn meeting_point(&self) -> Result<MeetingPoint> {
        let mut hasher = DefaultHasher::new();
        self.team.members.hash(&mut hasher);
        let key = format!("nccl/{:016x}", hasher.finish());
        match &self.team.cluster {
            Some(cluster) if !self.team.is_local(0) => {
                let bytes = <[u8; 128]>::try_from(cluster.store.get(&key)?);
                let bytes = bytes.map_err(|_| Error::internal("NCCL's address arrived damaged"))?;
                Ok(MeetingPoint(bytes.map(|byte| byte as c_char)))
            }
            cluster => {
                let mut point = MeetingPoint([0; 128]);
                // SAFETY: the output is valid.
                unsafe { self.shared.api.meeting_point(&mut point)? };
                let bytes = point.0.map(|byte| byte.to_ne_bytes()[0]);
                cluster.iter().try_for_each(|cluster| cluster.store.put(&key, &bytes))?;
                Ok(point)
            }
        }
    }

    /// This device's end of the communicator.
    fn end(&self) -> Result<Handle> {
        let Communicator { api, point, ends, failure } = &*self.shared;
        failure.get().cloned().map_or(Ok(()), Err)?;
        self.gpu.context.enter()?;
        let join = || {
            let point = point.get_or_init(|| self.meeting_point()).clone()?;
            // SAFETY: the GPU's context is current, and each rank joins once.
            output(|end| unsafe { api.join(end, ends.len() as c_int, point, self.rank as c_int) })
        };
        let end = ends[self.rank].get_or_init(join).clone()?;
        // SAFETY: the communicator is never destroyed.
        api.check("an earlier exchange", output(|status| unsafe { api.trouble(end, status) })?)?;
        Ok(end)
    }
}

impl Link for NcclLink {
    /// NCCL's sends wait for their receives, which those on a channel must not.
    fn serves_own_process(&self, exchange: &Exchange) -> bool {
        exchange.channel().is_none()
    }

    unsafe fn carry(&self, traffic: &Traffic) -> Result<()> {
        let Traffic { exchange, routes, operand, result } = *traffic;
        if let Some(channel) = exchange.channel() {
            let is_local = |&device: &usize| self.team.is_local(device);
            return channel.pairs.as_flattened().iter().all(is_local).then_some(()).ok_or_else(
                || {
                    Error::unsupported(
                        "Fusee does not support send and recv between processes on GPUs",
                    )
                },
            );
        }
        let (api, end, bytes) = (&self.shared.api, self.end()?, routes.bytes);
        let stream = self.gpu.stream()?.raw;
        if let Exchange::Gather { groups } = exchange
            && groups[0].iter().copied().eq(0..self.team.members.len())
        {
            // SAFETY: the caller's promise.
            return unsafe { api.gather(operand, result, bytes, BYTE, end, stream) };
        }
        let own = |side: usize| routes.stays.map(|offsets| (self.rank, offsets[side]));
        // SAFETY: the caller's promise. The transfers of a group make progress together.
        unsafe {
            api.begin()?;
            let sent = routes.sends.iter().copied().chain(own(0)).try_for_each(|(peer, at)| {
                api.send(operand + at, bytes, BYTE, peer as c_int, end, stream)
            });
            let taken = routes.receives.iter().copied().chain(own(1)).try_for_each(|(peer, at)| {
                api.receive(result + at, bytes, BYTE, peer as c_int, end, stream)
            });
            sent.and(taken).and(api.end())
        }
    }

    fn leave(&self, outcome: Result<()>) -> Result<()> {
        if let (Err(error), Some(_)) = (&outcome, &self.team.cluster) {
            let message = format!("these GPUs left their job after a failure: {}", error.message());
            self.shared.failure.get_or_init(|| unavailable(message));
        }
        outcome
    }
}
