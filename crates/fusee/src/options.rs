//! Settings, and the environment variables that give them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use fusee_toolchain as toolchain;

use crate::{Error, Result};

/// Settings for a [`Client`](crate::Client). Start from [`Options::from_env`] or the default.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// `FUSEE_THREADS`: the threads that work on a CPU program. By default, one for each core.
    pub threads: Option<usize>,
    /// How many devices the processor appears as. They share its threads. By default, one.
    pub cpu_devices: Option<usize>,
    /// `FUSEE_CPU_ISA`: `avx2` or `avx512`. By default, the widest that the processor has.
    pub cpu_isa: Option<String>,
    /// `FUSEE_DUMP`: a folder that receives each program's graph, plan and kernels.
    pub dump: Option<PathBuf>,
    /// `FUSEE_DISABLE`: the optional passes to leave out, by the names that `fusee bisect` gives.
    pub disabled_passes: Vec<String>,
    /// `FUSEE_CUDA_DIR`: folders in which to look first for NVIDIA's libraries and tools.
    pub cuda_dirs: Vec<PathBuf>,
    /// How GPU code is made.
    pub cuda: CudaOptions,
    /// `FUSEE_CACHE`: `off`, or the folder that keeps compiled GPU code.
    pub cache: Cache,
    /// The share of each GPU's memory that Fusee may take. By default, all of it.
    pub gpu_memory_fraction: Option<f64>,
}

/// How GPU code is made. Each field names its variable, or its word in `FUSEE_CUDA_OPTIONS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaOptions {
    /// `ptxas`: assemble with that program, and not with the driver, which is faster.
    pub ptxas: bool,
    /// `no-opt`: turn the assembler's optimisations off.
    pub no_opt: bool,
    /// `verbose`: print what the assembler reports of each kernel.
    pub verbose: bool,
    /// `warn-spills`: warn of each kernel that spills registers to memory.
    pub warn_spills: bool,
    /// `print-first` or `print-all`: have kernels print each value that they store.
    pub print: Option<PrintFrom>,
    /// `FUSEE_PTXAS_FLAGS`: further arguments for `ptxas`. Giving any selects it.
    pub ptxas_flags: Vec<String>,
    /// `FUSEE_AUTOTUNE=1`: time the ways of running each product, convolution and kernel.
    pub autotune: bool,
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

impl CudaOptions {
    /// Both conversions name every field, so a new one on either side must be given to the other.
    fn of(inner: toolchain::CudaOptions) -> Self {
        let toolchain::CudaOptions {
            ptxas,
            no_opt,
            verbose,
            warn_spills,
            print,
            ptxas_flags,
            autotune,
        } = inner;
        let print = print.map(|from| match from {
            fusee_cuda::PrintFrom::FirstThread => PrintFrom::FirstThread,
            fusee_cuda::PrintFrom::AllThreads => PrintFrom::AllThreads,
        });
        Self { ptxas, no_opt, verbose, warn_spills, print, ptxas_flags, autotune }
    }

    fn inner(&self) -> toolchain::CudaOptions {
        let Self { ptxas, no_opt, verbose, warn_spills, print, ptxas_flags, autotune } =
            self.clone();
        let print = print.map(|from| match from {
            PrintFrom::FirstThread => fusee_cuda::PrintFrom::FirstThread,
            PrintFrom::AllThreads => fusee_cuda::PrintFrom::AllThreads,
        });
        toolchain::CudaOptions { ptxas, no_opt, verbose, warn_spills, print, ptxas_flags, autotune }
    }
}

/// NVIDIA's tools and the disk cache, as `options` set them up.
pub fn toolchain(options: &Options) -> Arc<toolchain::Toolchain> {
    let cache = match &options.cache {
        Cache::Home => toolchain::Cache::Home,
        Cache::Folder(folder) => toolchain::Cache::Folder(folder.clone()),
        Cache::Off => toolchain::Cache::Off,
    };
    toolchain::Toolchain::new(&options.cuda_dirs, &options.cuda.inner(), &cache)
}

impl Options {
    /// The defaults, changed by the environment variables that are set and not empty.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let value = |name| variable(name).filter(|value| !value.is_empty());
        let text = |name| value(name).map(|value| value.to_string_lossy().into_owned());
        let count = |text: String| {
            let message = || format!("FUSEE_THREADS must be a positive integer, not `{text}`");
            text.parse().ok().filter(|&count| count > 0).ok_or_else(|| Error::invalid(message()))
        };
        let cuda_dirs = value("FUSEE_CUDA_DIR").map(|dirs| std::env::split_paths(&dirs).collect());
        let [words, flags] =
            ["FUSEE_CUDA_OPTIONS", "FUSEE_PTXAS_FLAGS"].map(|name| text(name).unwrap_or_default());
        let mut cuda = CudaOptions::of(toolchain::CudaOptions::parse(&words, &flags)?);
        cuda.autotune = match text("FUSEE_AUTOTUNE").as_deref() {
            None | Some("0") => false,
            Some("1") => true,
            Some(other) => {
                return Err(Error::invalid(format!(
                    "FUSEE_AUTOTUNE must be 0 or 1, not `{other}`"
                )));
            }
        };
        Ok(Self {
            threads: text("FUSEE_THREADS").map(count).transpose()?,
            cpu_devices: None,
            cpu_isa: text("FUSEE_CPU_ISA"),
            dump: value("FUSEE_DUMP").map(PathBuf::from),
            disabled_passes: (text("FUSEE_DISABLE").iter())
                .flat_map(|names| names.split(',').map(|name| name.trim().to_owned()))
                .collect(),
            cuda_dirs: cuda_dirs.unwrap_or_default(),
            cuda,
            cache: match value("FUSEE_CACHE") {
                None => Cache::Home,
                Some(value) if value == "off" => Cache::Off,
                Some(folder) => Cache::Folder(folder.into()),
            },
            gpu_memory_fraction: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_threads(value: &str) -> Result<Options> {
        Options::from_variables(|name| (name == "FUSEE_THREADS").then(|| value.into()))
    }

    #[test]
    fn a_thread_count_is_a_positive_integer_or_empty() {
        assert_eq!(with_threads("3").unwrap().threads, Some(3));
        assert_eq!(with_threads("").unwrap(), Options::default());
        for wrong in ["0", "-1", "many"] {
            assert!(with_threads(wrong).unwrap_err().to_string().contains(wrong));
        }
    }
}
