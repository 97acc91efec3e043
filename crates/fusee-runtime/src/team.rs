//! The devices of one executable, some of which may be in other processes, and the ways to them.

use std::sync::Arc;

use fusee_graph::{Exchange, Routes};

use crate::{Address, Cluster, Queue, Result};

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
