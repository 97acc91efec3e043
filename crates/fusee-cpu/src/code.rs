//! A plan's kernels and routines, compiled, loaded and ready to call.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use fusee_native::{Entry, Host, Isa};
use fusee_plan::{POLL, Plan};
use fusee_routines::OutOfMemory;
use fusee_runtime::{Address, Code, Dump, Error, Result, out_of_host_memory};

use crate::float_mode::StandardFloatMode;
use crate::library::Library;
use crate::pages::{CodePages, LoadedCode};
use crate::processor::Processor;

/// With fewer kernels than this, compiling is over before other threads have woken.
const PARALLEL_KERNELS: usize = 4;
/// A kernel's tasks are claimed in at most this many runs for each thread.
const RUNS_PER_THREAD: u64 = 16;

struct Kernel {
    entry: Entry,
    tasks: u64,
}

pub(crate) struct CpuCode {
    processor: Arc<Processor>,
    kernels: Vec<Kernel>,
    routines: Vec<Library>,
    size: usize,
    _code: LoadedCode,
}

impl CpuCode {
    pub(crate) fn load(
        plan: &Plan,
        processor: &Arc<Processor>,
        pages: &CodePages,
        dump: Option<Dump>,
    ) -> Result<Self> {
        let routines = plan.routines.iter().map(Library::prepare).collect::<Result<_>>()?;
        let slots: Vec<_> = plan.kernels.iter().map(|_| OnceLock::new()).collect();
        let compiled =
            |index: usize| slots[index].get_or_init(|| compile(plan, index, processor.isa, dump));
        // Compiling folds constants, so it needs the same mode as running.
        let _mode = StandardFloatMode::enter();
        if slots.len() >= PARALLEL_KERNELS {
            processor.pool.run(slots.len(), &|index| _ = compiled(index));
        }
        let functions: Vec<_> = (0..slots.len()).map(|index| &compiled(index).0[..]).collect();
        let (code, addresses) = pages.load(&functions)?;
        let kernel = |(index, address)| Kernel {
            // SAFETY: an assembled function starts there, and stays while `code` does.
            entry: unsafe { std::mem::transmute::<usize, Entry>(address) },
            tasks: compiled(index).1,
        };
        Ok(Self {
            processor: Arc::clone(processor),
            kernels: addresses.into_iter().enumerate().map(kernel).collect(),
            routines,
            size: functions.iter().map(|function| function.len()).sum(),
            _code: code,
        })
    }
}

/// A kernel's machine code, and its number of tasks.
fn compile(plan: &Plan, index: usize, isa: Isa, dump: Option<Dump>) -> (Vec<u8>, u64) {
    let function = fusee_native::lower(&plan.kernels[index], isa);
    if let Some(dump) = dump {
        let tiles = fusee_native::describe(&plan.kernels[index], isa.machine());
        dump(&format!("kernel{index}.tiles"), &tiles);
        dump(&format!("kernel{index}.lanes"), &function);
    }
    (fusee_native::assemble(&function, isa), function.tasks)
}

/// What a task reaches when it calls the host.
#[repr(C)]
struct Caller<'a> {
    host: Host,
    serve: &'a mut dyn FnMut(u32) -> Result<()>,
    error: Option<Error>,
}

unsafe extern "C" fn serve_call(host: *const Host, number: u32) -> u32 {
    // SAFETY: the pointer was made from a whole `Caller`, which is not in use while its kernel runs.
    let caller = unsafe { &mut *host.cast::<Caller<'_>>().cast_mut() };
    caller.error = (caller.serve)(number).err();
    u32::from(caller.error.is_some())
}

/// What the tasks of a spread loop reach when they ask whether to stop, which is all that they ask.
/// Only the thread that issued the kernel may ask the executor; the others learn from it.
struct SharedHost<'a> {
    issuer: ThreadId,
    host: RefCell<&'a mut dyn FnMut(u32) -> Result<()>>,
    stopped: OnceLock<Error>,
}

// SAFETY: only the issuer's thread touches `host`.
unsafe impl Sync for SharedHost<'_> {}

impl<'a> SharedHost<'a> {
    fn new(host: &'a mut dyn FnMut(u32) -> Result<()>) -> Self {
        Self { issuer: thread::current().id(), host: host.into(), stopped: OnceLock::new() }
    }

    fn poll(&self) -> Result<()> {
        if thread::current().id() == self.issuer
            && let Err(error) = self.host.borrow_mut()(POLL)
        {
            self.stopped.get_or_init(|| error);
        }
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }
}

impl Code for CpuCode {
    fn size(&self) -> usize {
        self.size
    }

    unsafe fn kernel(
        &self,
        kernel: usize,
        args: &[Address],
        host: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let Kernel { entry, tasks } = self.kernels[kernel];
        let mut mode = StandardFloatMode::enter();
        if tasks == 1 {
            let serve = &mut |number| mode.suspend(|| host(number));
            let mut caller = Caller { host: Host { call: serve_call }, serve, error: None };
            // SAFETY: the caller gives the kernel's arguments, and an address is 64 bits wide.
            unsafe { entry(args.as_ptr().cast(), 0, (&raw mut caller).cast()) };
            return caller.error.map_or(Ok(()), Err);
        }
        let (pool, host) = (&self.processor.pool, SharedHost::new(host));
        let runs = tasks.min(RUNS_PER_THREAD * pool.threads() as u64);
        let run = |run: usize| {
            let serve = &mut |_| host.poll();
            let mut caller = Caller { host: Host { call: serve_call }, serve, error: None };
            for task in tasks * run as u64 / runs..tasks * (run as u64 + 1) / runs {
                if caller.error.is_none() {
                    // SAFETY: as above.
                    unsafe { entry(args.as_ptr().cast(), task, (&raw mut caller).cast()) };
                }
            }
        };
        pool.run_watching(runs as usize, &run, &|| drop(host.poll()));
        host.stopped.into_inner().map_or(Ok(()), Err)
    }

    unsafe fn routine(
        &self,
        routine: usize,
        operands: &[Address],
        results: &[Address],
    ) -> Result<()> {
        let _mode = StandardFloatMode::enter();
        // SAFETY: the caller's promise.
        let run = || unsafe { self.routines[routine].run(operands, results, &*self.processor) };
        fusee_routines::attempt(run).map_err(|OutOfMemory(bytes)| out_of_host_memory(bytes))
    }
}
