//! Lets Ctrl-C stop a compilation or a long call.
//!
//! Python's handler of SIGINT only sets a flag, which nothing reads while the main thread waits for
//! us. So a handler of ours goes before it. Whenever the user sets a handler in Python, that removes
//! ours, so for as long as ours is there, we know which of Python's it passes the signal to.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use fusee::internal::interrupt;

use crate::host::Hooks;

type Handler = extern "C" fn(c_int);

/// The interpreter's one C function for all signals. Ours goes before no other, since another might
/// pass the signal back to ours.
static INTERPRETERS: OnceLock<Handler> = OnceLock::new();
/// Whether the signal will raise `KeyboardInterrupt`. A handler of the user's may want the step to
/// end, so as to save its results.
static STOPS_WORK: AtomicBool = AtomicBool::new(false);

extern "C" fn on_sigint(signal: c_int) {
    if STOPS_WORK.load(Ordering::Relaxed) {
        interrupt::raise();
    }
    if let Some(handler) = INTERPRETERS.get() {
        handler(signal);
    }
}

/// Puts our handler in place, unless it is there. To be called before work that may be long.
pub fn listen(hooks: Hooks) {
    let Some(is_default) = hooks.sigint_is_default else { return };
    let (found, ours) = (exchange(None), on_sigint as Handler as usize);
    let address = found.sa_sigaction;
    if [ours, libc::SIG_DFL, libc::SIG_IGN].contains(&address)
        || found.sa_flags & libc::SA_SIGINFO != 0
    {
        return;
    }
    // SAFETY: any other value, without SA_SIGINFO, is a function of this type.
    let first =
        INTERPRETERS.get_or_init(|| unsafe { std::mem::transmute::<usize, Handler>(address) });
    if *first as usize == address {
        STOPS_WORK.store(is_default(), Ordering::Relaxed);
        let replaced = exchange(Some(&libc::sigaction { sa_sigaction: ours, ..found }));
        if replaced.sa_sigaction != address {
            // Another thread has set a handler meanwhile.
            exchange(Some(&replaced));
        }
    }
}

/// The action for SIGINT, which `new` replaces if it is given.
fn exchange(new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and `on_sigint` only touches atomics and calls a handler.
    unsafe {
        let mut old = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old);
        old
    }
}
