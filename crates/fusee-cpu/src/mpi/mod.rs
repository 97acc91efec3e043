//! CPU devices in other processes, reached through MPI. It is loaded only in a job of several.

mod library;
mod world;

use std::ffi::c_int;
use std::sync::{Mutex, OnceLock, PoisonError};

use fusee_graph::Exchange;
use fusee_runtime::{Address, Cluster, Error, Link, Result, Team, Traffic};

use self::library::unavailable;
use self::world::{FAREWELL, Request, World};

/// The most devices in each process. A tag holds the numbers of two.
const MAX_DEVICES: usize = 32;
/// The rest of a tag is 0 for a collective, and else tells channels apart.
const CHANNELS: u64 = (FAREWELL as usize / (MAX_DEVICES * MAX_DEVICES) - 1) as u64;
/// MPI counts in an `int`.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// With the process that joined it, as a forked child has no part in it.
static WORLD: OnceLock<(Result<World>, u32)> = OnceLock::new();

fn world() -> Result<&'static World> {
    match WORLD.get().filter(|(_, process)| *process == std::process::id()) {
        Some((world, _)) => world.as_ref().map_err(Error::clone),
        None => Err(unavailable("this process's CPU devices are not joined to the others'")),
    }
}

/// Joins the other processes, which all must call this. If that cannot be done, programs that need
/// them say why.
pub fn join(cluster: &Cluster) {
    extern "C" fn finish() {
        // There is nobody left to tell of a failure.
        let _ = world().and_then(World::finish);
    }
    WORLD.get_or_init(|| {
        let world = World::join(cluster.process, cluster.processes);
        // SAFETY: the handler stays loaded. It runs before MPI's own, which were registered earlier.
        unsafe { libc::atexit(finish) };
        (world, std::process::id())
    });
}

/// Tells the other processes to expect nothing more of this one.
pub fn leave() {
    if let Ok(world) = world() {
        world.leave();
    }
}

/// One device's way to those of other processes.
pub(crate) struct MpiLink {
    world: &'static World,
    team: Team,
    rank: usize,
    /// Sends on channels that may not have been received yet, and the copies that they read.
    posted: Mutex<(Vec<Request>, Vec<Vec<u8>>)>,
}

impl MpiLink {
    pub(crate) fn new(team: &Team, rank: usize) -> Result<Self> {
        if team.members.iter().any(|member| member.ordinal >= MAX_DEVICES) {
            let message = format!("a job may use {MAX_DEVICES} CPU devices in each process");
            return Err(Error::unsupported(message));
        }
        Ok(Self { world: world()?, team: team.clone(), rank, posted: Mutex::default() })
    }

    /// Starts the transfers of one piece with the device at position `peer`.
    ///
    /// # Safety
    /// As for [`World::start`].
    unsafe fn start(
        &self,
        traffic: &Traffic,
        sends: bool,
        (peer, address): (usize, Address),
        requests: &mut Vec<Request>,
    ) -> Result<()> {
        let (members, bytes) = (&self.team.members, traffic.routes.bytes);
        let [from, to] = if sends { [self.rank, peer] } else { [peer, self.rank] };
        let lane = traffic.exchange.channel().map_or(0, |channel| 1 + channel.number % CHANNELS);
        let tag = (lane as usize * MAX_DEVICES + members[from].ordinal) * MAX_DEVICES;
        let tag = (tag + members[to].ordinal) as c_int;
        for offset in (0..bytes).step_by(MAX_MESSAGE_BYTES) {
            let part = (address + offset, MAX_MESSAGE_BYTES.min(bytes - offset) as c_int);
            // SAFETY: the caller's promise.
            requests.push(unsafe { self.world.start(sends, part, members[peer].process, tag)? });
        }
        Ok(())
    }
}

impl Link for MpiLink {
    fn serves_own_process(&self, _: &Exchange) -> bool {
        false
    }

    unsafe fn carry(&self, traffic: &Traffic) -> Result<()> {
        let Traffic { exchange, routes, operand, result } = *traffic;
        if let Exchange::Send(_) = exchange {
            let (requests, copies) =
                &mut *self.posted.lock().unwrap_or_else(PoisonError::into_inner);
            return routes.sends.iter().try_for_each(|&(peer, offset)| {
                let piece = (operand + offset) as *const u8;
                // SAFETY: the piece is the caller's. Its copy is kept until `leave` has waited.
                unsafe {
                    copies.push(std::slice::from_raw_parts(piece, routes.bytes).to_vec());
                    let copy = copies[copies.len() - 1].as_ptr() as Address;
                    self.start(traffic, true, (peer, copy), requests)
                }
            });
        }
        let receives = routes.receives.iter().map(|&(peer, at)| (false, (peer, result + at)));
        let sends = routes.sends.iter().map(|&(peer, at)| (true, (peer, operand + at)));
        let mut requests = Vec::new();
        // SAFETY: the pieces are the caller's, and the wait follows.
        let start = |(sends, piece)| unsafe { self.start(traffic, sends, piece, &mut requests) };
        let started = receives.chain(sends).try_for_each(start);
        self.world.wait(requests, started)
    }

    fn leave(&self, outcome: Result<()>) -> Result<()> {
        let posted =
            std::mem::take(&mut *self.posted.lock().unwrap_or_else(PoisonError::into_inner));
        let (requests, _copies) = posted;
        self.world.wait(requests, outcome)
    }
}
