//! `XLA_FFI_Api`: the functions that a handler may call while it runs.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicI64, Ordering};

use fusee::internal::{Address, Allocation, Device, Error, ErrorKind, Event, Result, catch_panic};

use crate::abi::error::kind_of;
use crate::abi::{Header, Out};

/// What a handler has stored at each stage, or zero.
pub type States = [usize; 4];

/// One call of a handler, as the functions below see it.
pub struct Invocation<'a> {
    /// `None` while the program is being loaded.
    device: Option<&'a dyn Device>,
    user_data: &'a [(i64, usize)],
    pub stream: usize,
    pub states: States,
    run_id: i64,
    /// Scratch memory. Like all memory of the pool, it may go back once its use is queued.
    scratch: Vec<Allocation>,
}

impl<'a> Invocation<'a> {
    pub fn new(
        device: Option<&'a dyn Device>,
        user_data: &'a [(i64, usize)],
        states: States,
    ) -> Self {
        static RUNS: AtomicI64 = AtomicI64::new(1);
        let run_id = RUNS.fetch_add(1, Ordering::Relaxed);
        Self { device, user_data, stream: 0, states, run_id, scratch: Vec::new() }
    }

    fn device(&self) -> Result<&'a dyn Device> {
        self.device
            .ok_or_else(|| Error::invalid("a handler has no device while it is instantiated"))
    }

    fn state(&mut self, stage: u32) -> Result<&mut usize> {
        let state = self.states.get_mut(stage as usize);
        state
            .ok_or_else(|| Error::invalid(format!("a handler asked for the unknown stage {stage}")))
    }
}

/// `XLA_FFI_Error`.
pub struct Failure {
    pub error: Error,
    message: CString,
}

impl Failure {
    fn new(error: Error) -> Box<Self> {
        Box::new(Self { message: CString::new(error.message()).unwrap_or_default(), error })
    }
}

type Function = unsafe extern "C" fn(*mut c_void) -> Option<Box<Failure>>;
type Running = &'static mut Invocation<'static>;

/// Like [`entries!`](crate::abi::entries), for functions that return the FFI's own errors.
macro_rules! functions {
    ($($(#[$attribute:meta])* fn $name:ident($($field:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$attribute])*
        unsafe extern "C" fn $name(args: *mut c_void) -> Option<Box<Failure>> {
            #[repr(C)]
            struct Args {
                _header: Header,
                $($field: $type,)*
            }
            // SAFETY: the table puts each function in the slot whose arguments it declares.
            let Args { $($field,)* .. } = unsafe { &mut *args.cast() };
            let body = || {
                $body;
                Ok(())
            };
            catch_panic(body).err().map(Failure::new)
        }
    )*};
}

/// Makes an error the way that the others report one: by returning it.
unsafe extern "C" fn create_error(args: *mut c_void) -> Option<Box<Failure>> {
    #[repr(C)]
    struct Args(Header, *const c_char, u32);
    // SAFETY: these are the slot's arguments, and the message is a C string.
    let (message, code) = unsafe {
        let Args(_, message, code) = &*args.cast();
        (CStr::from_ptr(*message).to_string_lossy(), *code)
    };
    Some(Failure::new(Error::new(kind_of(code).unwrap_or(ErrorKind::Callback), message)))
}

functions!(
    fn describe_error(failure: &'static Failure, message: Out<*const c_char>) {
        message.write(failure.message.as_ptr());
    }

    fn destroy_error(error: Option<Box<Failure>>) {
        error.take();
    }

    fn stream(invocation: Running, stream: Out<usize>) {
        stream.write(invocation.stream);
    }

    fn user_data(invocation: Running, type_id: &'static i64, data: Out<usize>) {
        let entry = invocation.user_data.iter().find(|entry| entry.0 == **type_id);
        data.write(entry.ok_or_else(|| Error::invalid("there is no user data of that type"))?.1);
    }

    fn set_state(invocation: Running, stage: u32, _type_id: usize, state: usize) {
        *invocation.state(*stage)? = *state;
    }

    fn state(invocation: Running, stage: u32, _type_id: usize, state: Out<usize>) {
        match *invocation.state(*stage)? {
            0 => return Err(Error::invalid("the handler stored no state at that stage")),
            stored => state.write(stored),
        };
    }

    fn allocate(invocation: Running, bytes: usize, alignment: usize, address: Out<Address>) {
        let block = invocation.device()?.pool().allocate(bytes.saturating_add(*alignment))?;
        address.write(block.address().next_multiple_of((*alignment).max(1)));
        invocation.scratch.push(block);
    }

    /// Scratch memory goes back when the call ends.
    fn free() {}

    /// The pool that handlers see has one thread: the one that they run on.
    fn schedule(_invocation: Running, task: extern "C" fn(usize), argument: usize) {
        task(*argument);
    }

    fn thread_count(_invocation: Running, count: &'static mut Out<i64>) {
        count.write(1);
    }

    fn create_future(future: Out<Box<Event>>) {
        future.write(Box::new(Event::pending()));
    }

    fn fulfil_future(future: &'static Event) {
        future.clone().complete(Ok(()));
    }

    fn fail_future(future: &'static Event, error: Option<Box<Failure>>) {
        future.clone().complete(error.take().map_or(Ok(()), |failure| Err(failure.error)));
    }

    fn run_id(invocation: Running, id: Out<i64>) {
        id.write(invocation.run_id);
    }

    fn device_ordinal(invocation: Running, ordinal: Out<i32>) {
        ordinal.write(invocation.device()?.info().ordinal as i32);
    }

    fn find_extension(_invocation: Running, _kind: i64, extension: Out<usize>) {
        extension.write(0);
    }
);

extern "C" fn refuse(_: *mut c_void) -> Option<Box<Failure>> {
    let message = "Fusee does not support registrations or custom options in an FFI handler";
    Some(Failure::new(Error::unsupported(message)))
}

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    /// XLA's C++ objects, which only handlers inside XLA use.
    internal: usize,
    functions: [Function; 20],
}

#[repr(C)]
struct Version(Header, i32, i32);

pub static API: Api = Api {
    header: Header::of::<Api>(),
    version: Version(Header::of::<Version>(), 0, 5),
    internal: 0,
    functions: [
        create_error,
        describe_error,
        destroy_error,
        refuse,
        stream,
        refuse,
        user_data,
        set_state,
        state,
        allocate,
        free,
        schedule,
        thread_count,
        create_future,
        fulfil_future,
        fail_future,
        run_id,
        device_ordinal,
        find_extension,
        refuse,
    ],
};
