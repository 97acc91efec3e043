//! The processes of a job as MPI knows them: messages, and how waiting for one ends.
//!
//! A process that fails or exits sends each of the others a *farewell*, for which all of them listen
//! from the start. One that is killed cannot, and then the launcher ends the job.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fusee_runtime::{Address, Error, Result};

use super::library::{Handle, Mpi, Status, unavailable};

/// `MPI_THREAD_SERIALIZED` in both ABIs: any thread may call, one at a time.
const ONE_AT_A_TIME: c_int = 2;
/// The greatest tag that every MPI allows. Farewells have it.
pub(super) const FAREWELL: c_int = 32767;
const FAREWELL_BYTES: usize = 512;
/// How long the last messages of a process may still be on their way after its farewell.
const GRACE: Duration = Duration::from_secs(3);
/// The longest wait for a process that lives. It may be compiling, or writing a checkpoint.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// MPI moves bytes only while it is called, so a wait sleeps only once it has lasted this long.
const EAGERNESS: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_micros(200);

/// A message on its way, to or from a process.
pub(super) struct Request {
    handle: Handle,
    process: usize,
    /// For a receive, the size that the message must have.
    expected: Option<usize>,
}

/// What is known of another process.
struct Peer {
    rank: c_int,
    /// The receive of its farewell, which goes to `words`.
    listening: Handle,
    words: Box<[u8; FAREWELL_BYTES]>,
    /// When the farewell was seen.
    left: Option<Instant>,
}

/// Holding it is the right to call MPI.
struct State {
    /// By process.
    peers: Vec<Peer>,
    /// Why this process takes part no more.
    ended: Option<Error>,
    /// Whether messages may be left over, so that MPI cannot end in order.
    failed: bool,
}

pub(super) struct World {
    mpi: Mpi,
    group: Handle,
    process: usize,
    /// Whether MPI was started here, and not by other code in the process.
    owns_mpi: bool,
    state: Mutex<State>,
}

impl World {
    /// Starts MPI. All `processes` must do so, and wait here for each other.
    pub fn join(process: usize, processes: usize) -> Result<Self> {
        let mpi = Mpi::open()?;
        let (mut started, mut level, mut size, mut group) = (0, 0, 0, 0);
        // SAFETY: the outputs are valid, and nothing else here calls MPI yet.
        unsafe {
            mpi.initialized(&mut started)?;
            match started {
                0 => mpi.initialize(0, 0, ONE_AT_A_TIME, &mut level)?,
                _ => mpi.thread_level(&mut level)?,
            }
            mpi.size(mpi.world, &mut size)?;
        }
        if level < ONE_AT_A_TIME {
            return Err(unavailable("this MPI cannot be called from several threads"));
        }
        if size as usize != processes {
            return Err(unavailable(format!(
                "the job has {processes} processes, and MPI's {size}"
            )));
        }
        let mut numbers = vec![0usize; processes];
        // SAFETY: `numbers` has room for a word from each rank.
        unsafe {
            mpi.duplicate(mpi.world, &mut group)?;
            mpi.on_error(group, mpi.errors_return)?;
            let (own, bytes) = ((&raw const process).cast(), size_of::<usize>() as c_int);
            mpi.gather(own, bytes, mpi.byte, numbers.as_mut_ptr().cast(), bytes, mpi.byte, group)?;
        }
        let listen = |process| {
            let rank = numbers.iter().position(|&number| number == process);
            let rank = rank.ok_or_else(|| unavailable(format!("MPI has no process {process}")))?;
            let (rank, words) = (rank as c_int, Box::new([0; FAREWELL_BYTES]));
            let mut peer = Peer { rank, listening: 0, words, left: None };
            let (to, bytes) = (peer.words.as_mut_ptr() as Address, FAREWELL_BYTES as c_int);
            // SAFETY: the box lives as long as the process, and is read once the receive is done.
            unsafe {
                mpi.receive(to, bytes, mpi.byte, rank, FAREWELL, group, &mut peer.listening)?
            };
            Ok(peer)
        };
        let peers = (0..processes).map(listen).collect::<Result<_>>()?;
        let state = Mutex::new(State { peers, ended: None, failed: false });
        Ok(Self { mpi, group, process, owns_mpi: started == 0, state })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts to send `bytes` at `address` to `process`, or to receive them from it.
    ///
    /// # Safety
    /// The memory stays valid, and is left alone, until [`World::wait`] has had the request.
    pub unsafe fn start(
        &self,
        sends: bool,
        (address, bytes): (Address, c_int),
        process: usize,
        tag: c_int,
    ) -> Result<Request> {
        let (state, mpi, mut handle) = (self.lock(), &self.mpi, 0);
        state.ended.clone().map_or(Ok(()), Err)?;
        let start = if sends { Mpi::send } else { Mpi::receive };
        let rank = state.peers[process].rank;
        // SAFETY: the caller's promise.
        unsafe { start(mpi, address, bytes, mpi.byte, rank, tag, self.group, &mut handle)? };
        Ok(Request { handle, process, expected: (!sends).then_some(bytes as usize) })
    }

    /// The size of the message, if the request is done.
    fn test(&self, _: &mut State, handle: &mut Handle) -> Result<Option<usize>> {
        let (mut done, mut bytes, mut status): (_, _, Status) = (0, 0, Status::default());
        // SAFETY: the request is live, and the state is held.
        unsafe {
            self.mpi.test(handle, &mut done, &mut status)?;
            if done != 0 {
                self.mpi.count(&status, self.mpi.byte, &mut bytes)?;
            }
        }
        Ok((done != 0).then_some(bytes as usize))
    }

    /// When `process` was seen to leave, if it has.
    fn departure(&self, state: &mut State, process: usize) -> Result<Option<Instant>> {
        let mut listening = state.peers[process].listening;
        if state.peers[process].left.is_none() && self.test(state, &mut listening)?.is_some() {
            state.peers[process].left = Some(Instant::now());
        }
        Ok(state.peers[process].left)
    }

    /// Drops the requests that are done. It is an error if one of the rest cannot be.
    fn advance(&self, requests: &mut Vec<Request>, waited: Duration) -> Result<()> {
        let state = &mut *self.lock();
        state.ended.clone().map_or(Ok(()), Err)?;
        while let Some(Request { mut handle, process, expected }) = requests.pop() {
            let Some(bytes) = self.test(state, &mut handle)? else {
                requests.push(Request { handle, process, expected });
                break;
            };
            if expected.is_some_and(|expected| expected != bytes) {
                return Err(Error::invalid(format!("process {process} is in another collective")));
            }
        }
        for &Request { process, .. } in requests.iter().filter(|_| waited > EAGERNESS) {
            if self.departure(state, process)?.is_some_and(|left| left.elapsed() > GRACE) {
                let words = String::from_utf8_lossy(&state.peers[process].words[..]);
                let words = words.trim_end_matches('\0');
                return Err(unavailable(format!(
                    "a collective needs process {process}, which {words}"
                )));
            }
            if waited > PATIENCE {
                let minutes = PATIENCE.as_secs() / 60;
                return Err(unavailable(format!("process {process} is {minutes} minutes late")));
            }
        }
        Ok(())
    }

    /// Waits for `requests`, unless `outcome` is a failure already. After a failure they are
    /// withdrawn, and this process calls MPI no more, so that their memory may be freed.
    pub fn wait(&self, mut requests: Vec<Request>, mut outcome: Result<()>) -> Result<()> {
        let start = Instant::now();
        while outcome.is_ok() && !requests.is_empty() {
            let waited = start.elapsed();
            outcome = self.advance(&mut requests, waited);
            if waited < EAGERNESS { std::thread::yield_now() } else { std::thread::sleep(NAP) }
        }
        if let Err(error) = &outcome {
            let state = &mut *self.lock();
            for request in requests.iter_mut().filter(|request| request.expected.is_some()) {
                // SAFETY: the request is live, and the state is held.
                let _ = unsafe { self.mpi.cancel(&mut request.handle) };
            }
            state.failed = true;
            self.bid_farewell(state, &format!("failed: {}", error.message()));
        }
        outcome
    }

    /// Tells the others that this process takes part no more, unless it has done so.
    pub fn leave(&self) {
        self.bid_farewell(&mut self.lock(), "has ended");
    }

    fn bid_farewell(&self, state: &mut State, words: &str) {
        if state.ended.is_some() {
            return;
        }
        let own = self.process;
        state.ended = Some(unavailable(format!("process {own} left its job when it {words}")));
        let words = words.as_bytes()[..words.len().min(FAREWELL_BYTES)].to_vec().leak();
        let (from, bytes, mpi) = (words.as_ptr() as Address, words.len() as c_int, &self.mpi);
        let send = |peer: &Peer| {
            let mut handle = 0;
            // SAFETY: the words are never freed, and the state is held.
            unsafe { mpi.send(from, bytes, mpi.byte, peer.rank, FAREWELL, self.group, &mut handle) }
                .map(|()| handle)
        };
        let mut sends: Vec<Handle> = state.peers.iter().flat_map(send).collect();
        let start = Instant::now();
        while !sends.is_empty() && start.elapsed() < GRACE {
            sends.retain_mut(|handle| matches!(self.test(state, handle), Ok(None)));
        }
    }

    /// Ends MPI once all processes have left. A process that failed does not, and so the launcher
    /// ends the job when it exits.
    pub fn finish(&self) -> Result<()> {
        self.leave();
        let state = &mut *self.lock();
        if state.failed || !self.owns_mpi {
            return Ok(());
        }
        for process in 0..state.peers.len() {
            while self.departure(state, process)?.is_none() {
                std::thread::sleep(NAP);
            }
        }
        // SAFETY: no request is left, and none can start.
        unsafe { self.mpi.finalize() }
    }
}
