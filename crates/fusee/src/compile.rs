//! The way from a program's bytes to an executable.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use fusee_graph::{Dims, Program, Sharding};
use fusee_runtime::interrupt::Watch;
use fusee_runtime::{Dump, Error, ErrorKind, Executable, Linker, Result, catch_panic};
use fusee_shard::Partitioned;

use crate::Device;
use crate::cost::Cost;

/// Passes recurse into regions. A program this short cannot nest them deeply, so it compiles on its
/// caller's stack, and is spared the start of a thread.
const SHALLOW_BYTES: usize = 4 << 10;
/// Only the part that is used costs memory.
const DEEP_STACK_BYTES: usize = 512 << 20;
const DEEP_THREAD: &str = "fusee-compile";
const INTERRUPT_LATENCY: Duration = Duration::from_millis(50);

/// An executable, with what else is known of its program.
pub struct Compiled {
    /// The program's own name.
    pub name: String,
    /// What runs.
    pub executable: Executable,
    /// For each result, the kind of memory that was asked for, if any.
    pub result_memory_kinds: Vec<Option<String>>,
    /// For each parameter that is not row-major, its dimensions from the outermost in storage.
    pub parameter_orders: Vec<Option<Dims>>,
    /// The same for each result.
    pub result_orders: Vec<Option<Dims>>,
    /// How each parameter lies across the devices, and how each result does, if there are several.
    /// All else here is about one device's tiles.
    pub shardings: Option<[Vec<Sharding>; 2]>,
    /// The work in one call.
    pub cost: Cost,
}

/// Reads and compiles `source`. `linker` finds the code behind its custom calls.
///
/// After an interrupt this returns at once. The compiler's thread ends by itself, after its stage.
pub fn compile(
    source: &Arc<[u8]>,
    devices: &[&Device],
    linker: impl Linker + Send + 'static,
) -> Result<Compiled> {
    if source.len() <= SHALLOW_BYTES {
        return compile_program(fusee_import::read(source)?, devices, &linker);
    }
    let (source, watch) = (Arc::clone(source), Watch::now());
    let devices: Vec<Device> = devices.iter().copied().cloned().collect();
    let work = move || {
        let program = fusee_import::read(&source)?;
        watch.check()?;
        compile_program(program, &Vec::from_iter(&devices), &linker)
    };
    let (sender, outcome) = mpsc::channel();
    deep_thread().spawn(move || _ = sender.send(catch_panic(work))).map_err(no_thread)?;
    loop {
        match outcome.recv_timeout(INTERRUPT_LATENCY) {
            Ok(compiled) => return compiled,
            Err(_) => watch.check()?,
        }
    }
}

/// Runs `work` with enough stack for the program that `source` holds.
pub(crate) fn with_stack_for<T: Send>(
    source: &[u8],
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    if source.len() <= SHALLOW_BYTES {
        catch_panic(work)
    } else {
        on_deep_stack(|| catch_panic(work))
    }
}

/// Runs `work` with enough stack for the most deeply nested program that can be read.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // A second such stack would take half of a small cap on addresses.
    if std::thread::current().name() == Some(DEEP_THREAD) {
        return work();
    }
    std::thread::scope(|scope| {
        let thread = deep_thread().spawn_scoped(scope, work).map_err(no_thread)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn deep_thread() -> std::thread::Builder {
    std::thread::Builder::new().name(DEEP_THREAD.into()).stack_size(DEEP_STACK_BYTES)
}

fn no_thread(why: std::io::Error) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("Out of memory or threads for the compiler: {why}"))
}

/// Compiles a program that has been read already, on this thread's stack.
pub fn compile_program(
    program: Program,
    devices: &[&Device],
    linker: &dyn Linker,
) -> Result<Compiled> {
    let watch = Watch::now();
    let (wanted, given) = (program.devices, devices.len());
    if wanted != given {
        let message = format!("the program spans {wanted} devices, but is assigned {given}");
        return Err(Error::invalid(message));
    }
    let queues: Vec<_> = devices.iter().map(|device| &device.queue).collect();
    let folder =
        devices[0].dump.as_deref().map(|root| Folder::new(root, &program.name)).transpose()?;
    let write = |file: &str, text: &dyn Display| folder.iter().for_each(|to| to.write(file, text));

    write("graph.txt", &program.graph);
    let (program, shardings) = if given > 1 {
        let Partitioned { program, parameters, results, .. } =
            fusee_shard::partition(program, given)?;
        write("partitioned.txt", &program.graph);
        (program, Some([parameters, results]))
    } else {
        (program, None)
    };
    let plan = fusee_plan::switches::without(&devices[0].disabled, || {
        fusee_plan::plan(&program, queues[0].device().target())
    })?;
    watch.check()?;
    write("plan.txt", &plan);
    let cost = Cost::of(&program.graph, &plan);
    let dump = folder.is_some().then_some(&write as Dump);
    let executable = Executable::load(plan, &queues, linker, dump)?;

    folder.and_then(|folder| folder.failure.into_inner()).map_or(Ok(()), Err)?;
    let Program { name, result_memory_kinds, parameter_orders, result_orders, .. } = program;
    Ok(Compiled {
        name,
        executable,
        result_memory_kinds,
        parameter_orders,
        result_orders,
        shardings,
        cost,
    })
}

/// Where one compilation is dumped: `ROOT/0007-name`.
struct Folder {
    path: PathBuf,
    /// The first write that failed.
    failure: OnceLock<Error>,
}

impl Folder {
    fn new(root: &Path, name: &str) -> Result<Self> {
        static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);
        let number = COMPILATIONS.fetch_add(1, Ordering::Relaxed);
        let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let path = root.join(format!("{number:04}-{}", plain.take(100).collect::<String>()));
        std::fs::create_dir_all(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, failure: OnceLock::new() })
    }

    fn write(&self, file: &str, text: &dyn Display) {
        let path = self.path.join(file);
        if let Err(error) = std::fs::write(&path, text.to_string()) {
            self.failure.get_or_init(|| cannot_write(&path, &error));
        }
    }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Error {
    Error::invalid(format!("cannot write the dump {}: {error}", path.display()))
}
