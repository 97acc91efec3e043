//! The job of several processes that `jax.distributed` starts, and this process's leaving it.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use fusee::internal::{self, Cluster, Error, ErrorKind, Result, Store, queue};

use crate::abi::error::{Status, status};
use crate::abi::{Header, Text, entries, slice};

/// How long a process may take to publish a key.
const PATIENCE_MILLISECONDS: i32 = 5 * 60 * 1000;

/// `PJRT_CallbackError`: makes the error that a callback returns.
type MakeError = unsafe extern "C" fn(u32, *const u8, usize) -> Status;

#[repr(C)]
struct Get {
    header: Header,
    key: Text,
    timeout: i32,
    make_error: *const MakeError,
    context: usize,
    value: *mut u8,
    size: usize,
    free: Option<unsafe extern "C" fn(*mut u8)>,
}

#[repr(C)]
struct Put {
    header: Header,
    key: Text,
    value: Text,
    make_error: *const MakeError,
    context: usize,
}

/// The caller's key-value store: two functions, each with its context.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Callbacks {
    get: Option<unsafe extern "C" fn(&mut Get) -> Status>,
    get_context: usize,
    put: Option<unsafe extern "C" fn(&mut Put) -> Status>,
    put_context: usize,
}

/// The contexts live as long as the caller's client, which ours outlives.
static CALLBACKS: RwLock<Option<Callbacks>> = RwLock::new(None);
static CLUSTER: OnceLock<Arc<Cluster>> = OnceLock::new();

static MAKE_ERROR: MakeError = {
    unsafe extern "C" fn make(_code: u32, message: *const u8, size: usize) -> Status {
        // SAFETY: the caller gives `size` characters.
        let message = String::from_utf8_lossy(unsafe { slice(message, size) });
        status(Err(unavailable(&message)))
    }
    make
};

fn unavailable(why: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the processes cannot find each other: {why}"))
}

/// The store, with keys that are ours alone.
struct CallersStore;

impl CallersStore {
    fn call<T>(key: &str, call: impl FnOnce(&Callbacks, Text) -> Option<Result<T>>) -> Result<T> {
        let callbacks = CALLBACKS.read().unwrap_or_else(PoisonError::into_inner);
        let key = format!("fusee/{key}");
        let outcome = callbacks.as_ref().and_then(|callbacks| call(callbacks, Text::text(&key)));
        outcome.unwrap_or_else(|| Err(unavailable("JAX has given no key-value store")))
    }
}

impl Store for CallersStore {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        Self::call(key, |callbacks, key| {
            let (header, context) = (Header::of::<Put>(), callbacks.put_context);
            let mut args =
                Put { header, key, value: Text::of(value), make_error: &MAKE_ERROR, context };
            // SAFETY: the callbacks are live, and an error is one that `MAKE_ERROR` made.
            Some(unsafe { callbacks.put?(&mut args).into_outcome() })
        })
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        Self::call(key, |callbacks, key| {
            let mut args = Get {
                header: Header::of::<Get>(),
                key,
                timeout: PATIENCE_MILLISECONDS,
                make_error: &MAKE_ERROR,
                context: callbacks.get_context,
                value: std::ptr::null_mut(),
                size: 0,
                free: None,
            };
            // SAFETY: as above. On success the value has its size, and is ours to free.
            Some(unsafe {
                callbacks.get?(&mut args).into_outcome().map(|()| {
                    let value = slice(args.value, args.size).to_vec();
                    args.free.inspect(|free| free(args.value));
                    value
                })
            })
        })
    }
}

/// The job in which this is number `process` of `processes`, unless it is the only one.
pub fn enter(callbacks: Callbacks, process: i64, processes: i64) -> Result<Option<Arc<Cluster>>> {
    if processes == 1 {
        return Ok(None);
    }
    if !(0..processes).contains(&process) {
        return Err(Error::invalid(format!("{processes} processes have no number {process}")));
    }
    *CALLBACKS.write().unwrap_or_else(PoisonError::into_inner) = Some(callbacks);
    let (process, processes) = (process as usize, processes as usize);
    let cluster = || Arc::new(Cluster { process, processes, store: Box::new(CallersStore) });
    Ok(Some(Arc::clone(CLUSTER.get_or_init(cluster))))
}

entries!(
    fn destroy_client() {
        *CALLBACKS.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
);

/// Finishes the programs that other processes may be waiting for, and tells them to wait for no
/// more. Python calls this as it exits, before JAX waits for those processes.
#[unsafe(no_mangle)]
pub extern "C" fn fusee_leave() {
    for device in crate::client::all().iter().flat_map(|client| &client.own_devices) {
        // A failure has reached the program's results, and the other processes.
        let _ = queue(&device.inner).wait_until_issued();
    }
    internal::mpi::leave();
}
