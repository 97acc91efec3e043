//! The devices of one executable, some of which may be in other processes, and the ways to them.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_graph::{Exchange, Routes};
use fusee_plan::{Plan, Target};

use crate::{Address, Code, Device, DeviceInfo, Dump, Error, Pool, Queue, Result};

/// Values that all the processes of a job can see. Each key is written once.
pub trait Store: Send + Sync {
    /// Publishes a value.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits, for a limited time, until some process has published `key`.
    fn get(&self, key: &str) -> Result<Vec<u8>>;
}

/// This process's place in a job of several.
pub struct Cluster {
    /// The number of this process.
    pub process: usize,
    /// How many there are.
    pub processes: usize,
    /// Where they find each other.
    pub store: Box<dyn Store>,
}

/// Stands for a device of another process. It can be assigned to a program, and nothing else.
pub struct Remote {
    /// The job that both processes are in.
    pub cluster: Arc<Cluster>,
    /// The process that has the device.
    pub process: usize,
    /// What the device says about itself there.
    pub info: DeviceInfo,
    /// A device of this process of the same kind, which answers the compiler's questions.
    pub twin: Arc<Queue>,
}

impl Remote {
    fn refuse<T>(&self) -> Result<T> {
        Err(Error::invalid(format!("the device belongs to process {}", self.process)))
    }
}

impl Device for Remote {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        self.twin.device().target()
    }

    fn load(&self, _: &Plan, _: Option<Dump>) -> Result<Box<dyn Code>> {
        self.refuse()
    }

    fn pool(&self) -> &Pool {
        self.twin.device().pool()
    }

    unsafe fn upload(&self, _: Address, _: &[u8]) -> Result<()> {
        self.refuse()
    }

    unsafe fn download(&self, _: &mut [MaybeUninit<u8>], _: Address) -> Result<()> {
        self.refuse()
    }

    unsafe fn copy(&self, _: Address, _: Address, _: usize) -> Result<()> {
        self.refuse()
    }

    fn remote(&self) -> Option<&Remote> {
        Some(self)
    }
}

/// A device, by names that all processes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The process that has it.
    pub process: usize,
    /// Its number there.
    pub ordinal: usize,
}

/// The devices of one executable.
#[derive(Clone)]
pub struct Team {
    /// By position.
    pub members: Arc<[Member]>,
    /// The job, if some of them are in other processes.
    pub cluster: Option<Arc<Cluster>>,
}

impl Team {
    pub(crate) fn of(queues: &[&Arc<Queue>]) -> Self {
        let remote = queues.iter().find_map(|queue| queue.device().remote());
        let cluster = remote.map(|remote| Arc::clone(&remote.cluster));
        let here = cluster.as_ref().map_or(0, |cluster| cluster.process);
        let member = |queue: &&Arc<Queue>| Member {
            process: queue.device().remote().map_or(here, |remote| remote.process),
            ordinal: queue.device().info().ordinal,
        };
        Self { members: queues.iter().map(member).collect(), cluster }
    }

    /// Whether the device at this position is in this process.
    pub fn is_local(&self, rank: usize) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| self.members[rank].process == cluster.process)
    }
}

/// What one device sends and receives in one exchange.
pub struct Traffic<'a> {
    /// The exchange.
    pub exchange: &'a Exchange,
    /// The pieces that go by the link.
    pub routes: &'a Routes,
    /// Where the pieces that are sent lie.
    pub operand: Address,
    /// Where those that are received go.
    pub result: Address,
}

/// One device's way to others of its team, through a library.
pub trait Link: Send + Sync {
    /// Whether it carries an exchange within this process too, and the piece that stays.
    fn serves_own_process(&self, exchange: &Exchange) -> bool;

    /// Issues the transfers. A send on a channel does not wait for its receive.
    ///
    /// # Safety
    /// The pieces are memory of the device, and the caller may write those of the result.
    unsafe fn carry(&self, traffic: &Traffic) -> Result<()>;

    /// Ends the device's part in a call. After a failure, the others must not be left waiting.
    fn leave(&self, outcome: Result<()>) -> Result<()>;
}
