//! Internal to Fusee: NVIDIA's tools, bundles of GPU code, and the disk cache.
//!
//! Nothing here needs a GPU. Where there is one, its driver takes part as a [`Jit`].

mod assemble;
mod bundle;
mod flights;
mod image;
mod options;
mod scratch;
mod search;
mod store;
mod tool;
mod version;

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use fusee_runtime::Result;

pub use crate::assemble::{Assembled, Jit, JitOptions};
use crate::flights::Flights;
pub use crate::image::{Image, Target};
pub use crate::options::CudaOptions;
pub use crate::search::{find_library, find_library_under};
pub use crate::store::{Held, Shelf, Store, Usage};
pub use crate::tool::{Installed, Tool};
pub use crate::version::{Flaw, Version};

/// The tools of one client, and what they have made so far.
pub struct Toolchain {
    dirs: Vec<PathBuf>,
    options: CudaOptions,
    store: Store,
    tools: [OnceLock<Result<Installed>>; Tool::ALL.len()],
    flights: Flights,
    assemblies: AtomicUsize,
    /// Each topic that has been warned of, and what was said.
    warnings: Mutex<Vec<(String, String)>>,
}

impl Toolchain {
    /// A toolchain that looks under `dirs` first, and keeps what it makes in the folder `cache`. It
    /// touches nothing until it is used.
    pub fn new(dirs: &[PathBuf], options: &CudaOptions, cache: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            dirs: dirs.to_vec(),
            options: options.clone(),
            store: Store::new(cache, Store::LIMIT),
            tools: Default::default(),
            flights: Flights::default(),
            assemblies: AtomicUsize::new(0),
            warnings: Mutex::default(),
        })
    }

    /// The folders that are searched before the usual ones.
    pub fn dirs(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// How code is to be generated and assembled.
    pub fn options(&self) -> &CudaOptions {
        &self.options
    }

    /// The disk cache.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Where `tool` is, and its version. It is looked for once.
    pub fn find(&self, tool: Tool) -> Result<&Installed> {
        let found = self.tools[tool as usize].get_or_init(|| Installed::find(tool, &self.dirs));
        found.as_ref().map_err(Clone::clone)
    }

    /// How often `ptxas` or the driver has been given PTX to assemble.
    pub fn assemblies(&self) -> usize {
        self.assemblies.load(Ordering::Relaxed)
    }

    /// The warnings that have been printed.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).iter().map(|(_, message)| message.clone()).collect()
    }

    /// Prints a warning, unless there has been one on this topic.
    fn warn_once(&self, topic: &str, message: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.iter().all(|(known, _)| known != topic) {
            warn(&message);
            warnings.push((topic.to_owned(), message));
        }
    }
}

fn warn(message: &str) {
    say(&format!("fusee: warning: {message}"));
}

/// Writes a line to standard error, in one piece. A closed one is no reason to fail.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Locks `mutex`. No state here is left half changed by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
