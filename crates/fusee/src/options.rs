//! Settings, and the environment variables that give them.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Cache, CudaOptions, Error, Result};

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
    /// `FUSEE_CUDA_DIR`: folders in which to look first for NVIDIA's libraries and tools.
    pub cuda_dirs: Vec<PathBuf>,
    /// `FUSEE_CUDA_OPTIONS`, `FUSEE_PTXAS_FLAGS` and `FUSEE_AUTOTUNE`: how GPU code is made.
    pub cuda: CudaOptions,
    /// `FUSEE_CACHE`: `off`, or the folder that keeps compiled GPU code.
    pub cache: Cache,
    /// The share of each GPU's memory that Fusee may take. By default, all of it.
    pub gpu_memory_fraction: Option<f64>,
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
        let mut cuda = CudaOptions::parse(&words, &flags)?;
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
