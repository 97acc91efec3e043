//! Errors as PJRT hands them over. JAX raises them as `JaxRuntimeError`.

use std::ffi::c_void;

use fusee::internal::{Error, ErrorKind, Result};

use super::{Handle, Out, Text, entries};

/// What every entry point returns: null, or an error that the caller destroys.
pub type Status = Handle<Failure>;

#[repr(C)]
pub struct Failure {
    methods: &'static Methods,
    error: Error,
}

/// Newer callers go through this table, and older ones through the entry points below.
#[repr(C)]
struct Methods {
    size: usize,
    instance_size: usize,
    extensions: usize,
    destroy: unsafe extern "C" fn(Status),
    message: extern "C" fn(&Failure, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Failure) -> u32,
    for_each_payload: extern "C" fn(&Failure, *const c_void, *const c_void),
}

static METHODS: Methods = {
    unsafe extern "C" fn destroy(failure: Status) {
        // SAFETY: the caller destroys each error once.
        unsafe { failure.destroy() }
    }
    extern "C" fn message(failure: &Failure, start: &mut Out<*const u8>, len: &mut Out<usize>) {
        start.write(failure.error.message().as_ptr());
        len.write(failure.error.message().len());
    }
    extern "C" fn code(failure: &Failure) -> u32 {
        code_of(failure.error.kind())
    }
    extern "C" fn for_each_payload(_: &Failure, _: *const c_void, _: *const c_void) {}

    let (size, instance_size) = (size_of::<Methods>(), size_of::<&Methods>());
    Methods { size, instance_size, extensions: 0, destroy, message, code, for_each_payload }
};

/// The status codes that XLA's interfaces share.
const CODES: [(ErrorKind, u32); 6] = [
    (ErrorKind::Cancelled, 1),
    (ErrorKind::Invalid, 3),
    (ErrorKind::OutOfMemory, 8),
    (ErrorKind::Unsupported, 12),
    (ErrorKind::Internal, INTERNAL),
    (ErrorKind::Unavailable, 14),
];
const INTERNAL: u32 = 13;

fn code_of(kind: ErrorKind) -> u32 {
    CODES.iter().find(|entry| entry.0 == kind).map_or(INTERNAL, |entry| entry.1)
}

pub fn kind_of(code: u32) -> Option<ErrorKind> {
    CODES.iter().find(|entry| entry.1 == code).map(|entry| entry.0)
}

impl Status {
    /// Undoes [`status`].
    ///
    /// # Safety
    /// It came from there, and nothing uses it again.
    pub unsafe fn into_outcome(self) -> Result<()> {
        let outcome = self.get().map_or(Ok(()), |failure| Err(failure.error.clone()));
        // SAFETY: by this function's contract.
        unsafe { self.destroy() };
        outcome
    }
}

pub fn status(outcome: Result<()>) -> Status {
    match outcome {
        Ok(()) => Status::NULL,
        Err(error) => Handle::new(Failure { methods: &METHODS, error }),
    }
}

entries!(
    fn destroy(failure: Status) {
        // SAFETY: the caller destroys each error once.
        unsafe { failure.destroy() };
    }

    fn message(failure: Status, message: Out<Text>) {
        message.write(Text::text(failure.error.message()));
    }

    fn code(failure: Status, code: Out<u32>) {
        code.write(code_of(failure.error.kind()));
    }
);
