//! The way from a program's bytes to an executable.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use fusee_graph::{Dims, Program, Sharding};
use fusee_runtime::{Dump, Executable, Linker};
use fusee_shard::Partitioned;

use crate::cost::Cost;
use crate::{Client, Device, Error, Result};

/// Passes recurse into regions. A program this short cannot nest them deeply, so it compiles on its
/// caller's stack, and is spared the start of a thread.
const SHALLOW_BYTES: usize = 4 << 10;
/// Only the part that is used costs memory.
const DEEP_STACK_BYTES: usize = 512 << 20;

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
pub fn compile(
    client: &Client,
    source: &[u8],
    devices: &[&Device],
    linker: &dyn Linker,
) -> Result<Compiled> {
    let work = || compile_program(client, fusee_import::read(source)?, devices, linker);
    if source.len() <= SHALLOW_BYTES { work() } else { on_deep_stack(work) }
}

/// Runs `work` with enough stack for the most deeply nested program that can be read.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("fusee-compile".into());
        let thread = thread.stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|e| Error::internal(format!("cannot start a thread: {e}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Compiles a program that has been read already, on this thread's stack.
pub fn compile_program(
    client: &Client,
    program: Program,
    devices: &[&Device],
    linker: &dyn Linker,
) -> Result<Compiled> {
    let (wanted, given) = (program.devices, devices.len());
    if wanted != given {
        let message = format!("the program spans {wanted} devices, but is assigned {given}");
        return Err(Error::invalid(message));
    }
    let queues: Vec<_> = devices.iter().map(|device| &device.0).collect();
    if given > 1 && !queues.iter().all(|queue| queue.device().info().is_host) {
        let message = format!("Fusee does not support programs that span {given} GPUs");
        return Err(Error::unsupported(message));
    }
    let folder = client.dump.as_deref().map(|root| Folder::new(root, &program.name)).transpose()?;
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
    let plan = fusee_plan::plan(&program, queues[0].device().target())?;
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
