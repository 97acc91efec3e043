//! Settings, and the environment variables that give them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use fusee_plan::switches::Optional;
use fusee_toolchain::{CudaOptions, Toolchain};

use crate::{Error, Result};

/// Settings for a [`Client`](crate::Client), or for compiling with none.
///
/// Start from [`Options::from_env`], or from the default, which reads no variable. A wrong value is
/// an error where the options are used.
///
/// ```
/// use fusee::{Cache, Client, Options};
///
/// let options = Options::from_env()?.with_threads(2).with_cpu_devices(4).with_cache(Cache::Off);
/// assert_eq!(Client::cpu(&options)?.devices().len(), 4);
/// # Ok::<(), fusee::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) threads: Option<usize>,
    pub(crate) cpu_devices: Option<usize>,
    pub(crate) cpu_isa: Option<String>,
    pub(crate) dump: Option<PathBuf>,
    pub(crate) gpus: Option<Vec<usize>>,
    pub(crate) gpu_memory_fraction: Option<f64>,
    disabled_passes: Vec<String>,
    cuda_dirs: Vec<PathBuf>,
    cuda: CudaOptions,
    cache: Cache,
}

/// Which threads of a kernel print the values that they store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PrintFrom {
    /// The first thread of the first block.
    FirstThread,
    /// Every thread.
    AllThreads,
}

/// Where compiled GPU code and tuning results are kept from one process to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// In `$XDG_CACHE_HOME/fusee`, or else in `~/.cache/fusee`.
    #[default]
    Home,
    /// In this folder, which no other user may be able to write to.
    Folder(PathBuf),
    /// Nowhere.
    Off,
}

impl Cache {
    fn folder(&self) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|p| p.is_absolute());
        match self {
            Cache::Home => variable("XDG_CACHE_HOME")
                .or_else(|| Some(variable("HOME")?.join(".cache")))
                .map(|caches| caches.join("fusee")),
            // The process may change its working folder later.
            Cache::Folder(folder) => std::path::absolute(folder).ok(),
            Cache::Off => None,
        }
    }
}

/// For any device. Each method names the variable that does the same, if there is one.
impl Options {
    /// The defaults, changed by the environment variables that are set and not empty.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// `FUSEE_DUMP`: writes each program's graph, plan and kernels under this folder.
    pub fn with_dump(self, folder: impl Into<PathBuf>) -> Self {
        Self { dump: Some(folder.into()), ..self }
    }

    /// `FUSEE_DISABLE`: leaves out one more optional pass, by the name that `fusee bisect` gives.
    pub fn with_disabled_pass(mut self, name: impl Into<String>) -> Self {
        self.disabled_passes.push(name.into());
        self
    }
}

/// For the processor.
impl Options {
    /// `FUSEE_THREADS`: the threads that work on a program. By default, one for each core.
    pub fn with_threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// How many devices the processor appears as. They share its threads. By default, one.
    pub fn with_cpu_devices(self, count: usize) -> Self {
        Self { cpu_devices: Some(count), ..self }
    }

    /// `FUSEE_CPU_ISA`: an instruction set, such as `avx2`. By default, the processor's widest.
    pub fn with_cpu_isa(self, name: impl Into<String>) -> Self {
        Self { cpu_isa: Some(name.into()), ..self }
    }
}

/// For GPUs. A word in small letters is one of `FUSEE_CUDA_OPTIONS`.
impl Options {
    /// Takes only those GPUs that have one of these numbers, as the driver counts them. By default,
    /// all that it lists.
    pub fn with_gpus(self, ordinals: impl IntoIterator<Item = usize>) -> Self {
        Self { gpus: Some(ordinals.into_iter().collect()), ..self }
    }

    /// The share of each GPU's memory that Fusee may take. By default, all of it.
    pub fn with_gpu_memory_fraction(self, fraction: f64) -> Self {
        Self { gpu_memory_fraction: Some(fraction), ..self }
    }

    /// `FUSEE_CACHE`: where compiled code is kept.
    pub fn with_cache(self, cache: Cache) -> Self {
        Self { cache, ..self }
    }

    /// `FUSEE_CUDA_DIR`: looks for NVIDIA's libraries and tools in this folder, after those that
    /// were given earlier and before the usual places.
    pub fn with_cuda_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cuda_dirs.push(folder.into());
        self
    }

    /// `FUSEE_AUTOTUNE`: times the ways of running each product, convolution and kernel.
    pub fn with_autotune(mut self, on: bool) -> Self {
        self.cuda.autotune = on;
        self
    }

    /// `ptxas`: assembles with that program, and not with the driver, which is faster.
    pub fn with_ptxas(mut self, on: bool) -> Self {
        self.cuda.ptxas = on;
        self
    }

    /// `FUSEE_PTXAS_FLAGS`: gives `ptxas` one more argument, and so assembles with it.
    pub fn with_ptxas_flag(mut self, argument: impl Into<String>) -> Self {
        self.cuda.ptxas_flags.push(argument.into());
        self
    }

    /// `no-opt`: turns the assembler's optimisations off.
    pub fn with_no_opt(mut self, on: bool) -> Self {
        self.cuda.no_opt = on;
        self
    }

    /// `no-graphs`: launches every kernel, and steers every loop, from the host.
    pub fn with_no_graphs(mut self, on: bool) -> Self {
        self.cuda.no_graphs = on;
        self
    }

    /// `verbose`: prints what the assembler reports of each kernel.
    pub fn with_verbose(mut self, on: bool) -> Self {
        self.cuda.verbose = on;
        self
    }

    /// `warn-spills`: warns of each kernel that spills registers to memory.
    pub fn with_warn_spills(mut self, on: bool) -> Self {
        self.cuda.warn_spills = on;
        self
    }

    /// `print-first` or `print-all`: has kernels print each value that they store.
    pub fn with_print(mut self, from: PrintFrom) -> Self {
        self.cuda.print = Some(match from {
            PrintFrom::FirstThread => fusee_cuda::PrintFrom::FirstThread,
            PrintFrom::AllThreads => fusee_cuda::PrintFrom::AllThreads,
        });
        self
    }
}

impl Options {
    fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let value = |name| variable(name).filter(|value| !value.is_empty());
        let text = |name| value(name).map(|value| value.to_string_lossy().into_owned());
        let count = |text: String| {
            let message = || format!("FUSEE_THREADS must be a positive integer, not `{text}`");
            text.parse().ok().filter(|&count| count > 0).ok_or_else(|| Error::invalid(message()))
        };
        let autotune = match text("FUSEE_AUTOTUNE").as_deref() {
            None | Some("0") => false,
            Some("1") => true,
            Some(other) => {
                let message = format!("FUSEE_AUTOTUNE must be 0 or 1, not `{other}`");
                return Err(Error::invalid(message));
            }
        };
        let [words, flags, passes] = ["FUSEE_CUDA_OPTIONS", "FUSEE_PTXAS_FLAGS", "FUSEE_DISABLE"]
            .map(|name| text(name).unwrap_or_default());
        let passes = passes.split(',').map(str::trim).filter(|name| !name.is_empty());
        // An empty entry, as `$FUSEE_CUDA_DIR:/opt/cuda` may leave, would mean the working folder.
        let dirs = value("FUSEE_CUDA_DIR").unwrap_or_default();
        let dirs = std::env::split_paths(&dirs).filter(|dir| !dir.as_os_str().is_empty());
        Ok(Self {
            threads: text("FUSEE_THREADS").map(count).transpose()?,
            cpu_isa: text("FUSEE_CPU_ISA"),
            dump: value("FUSEE_DUMP").map(PathBuf::from),
            disabled_passes: passes.map(str::to_owned).collect(),
            cuda_dirs: dirs.collect(),
            cuda: CudaOptions { autotune, ..CudaOptions::parse(&words, &flags)? },
            cache: match value("FUSEE_CACHE") {
                None => Cache::Home,
                Some(value) if value == "off" => Cache::Off,
                Some(folder) => Cache::Folder(folder.into()),
            },
            ..Self::default()
        })
    }

    /// The passes to leave out.
    pub(crate) fn disabled(&self) -> Result<Arc<[Optional]>> {
        let pass = |name: &String| {
            name.parse().map_err(|error| Error::invalid(format!("FUSEE_DISABLE: {error}")))
        };
        self.disabled_passes.iter().map(pass).collect()
    }
}

/// NVIDIA's tools and the disk cache, as `options` set them up.
pub fn toolchain(options: &Options) -> Arc<Toolchain> {
    Toolchain::new(&options.cuda_dirs, &options.cuda, options.cache.folder())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Options> {
        let value = |name: &str| Some(variables.iter().find(|set| set.0 == name)?.1.into());
        Options::from_variables(value)
    }

    #[test]
    fn each_variable_does_what_its_method_does() {
        let given = read(&[
            ("FUSEE_THREADS", "3"),
            ("FUSEE_CPU_ISA", "avx2"),
            ("FUSEE_DUMP", "dumps"),
            ("FUSEE_DISABLE", "loops, merging,"),
            ("FUSEE_CACHE", "off"),
            ("FUSEE_CUDA_DIR", ":/one:two"),
            ("FUSEE_AUTOTUNE", "1"),
            ("FUSEE_CUDA_OPTIONS", "ptxas,no-opt,no-graphs,verbose,warn-spills,print-all"),
            ("FUSEE_PTXAS_FLAGS", "-O1"),
        ]);
        let built = (Options::default().with_threads(3).with_cpu_isa("avx2").with_dump("dumps"))
            .with_disabled_pass("loops")
            .with_disabled_pass("merging")
            .with_cache(Cache::Off)
            .with_cuda_dir("/one")
            .with_cuda_dir("two")
            .with_autotune(true)
            .with_ptxas(true)
            .with_no_opt(true)
            .with_no_graphs(true)
            .with_verbose(true)
            .with_warn_spills(true)
            .with_print(PrintFrom::AllThreads)
            .with_ptxas_flag("-O1");
        assert_eq!(format!("{:?}", given.unwrap()), format!("{built:?}"));
    }

    #[test]
    fn a_thread_count_is_a_positive_integer_or_empty() {
        assert_eq!(read(&[("FUSEE_THREADS", "")]).unwrap().threads, None);
        for wrong in ["0", "-1", "many"] {
            assert!(read(&[("FUSEE_THREADS", wrong)]).unwrap_err().to_string().contains(wrong));
        }
    }
}
