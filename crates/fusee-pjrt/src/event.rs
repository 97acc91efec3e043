//! Events, as the caller sees them.

use std::ffi::c_void;

use fusee::internal::Event;

use crate::abi::error::{Status, status};
use crate::abi::{Handle, Out, entries};

entries!(
    fn destroy(event: Handle<Event>) {
        // SAFETY: the caller destroys each event once.
        unsafe { event.destroy() };
    }

    fn is_ready(event: Handle<Event>, is_ready: Out<bool>) {
        is_ready.write(event.is_ready());
    }

    fn wait(event: Handle<Event>) {
        event.wait()?;
    }

    fn on_ready(event: Handle<Event>, call: extern "C" fn(Status, *mut c_void), argument: usize) {
        let (call, argument) = (*call, *argument);
        event.on_ready(move |outcome| call(status(outcome), argument as *mut c_void));
    }
);
