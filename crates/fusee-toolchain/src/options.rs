//! The user's choices about generating and assembling GPU code.

use fusee_ptx::PrintFrom;
use fusee_runtime::{Error, Result};

/// How GPU kernels are generated and assembled. Each field names its word in `FUSEE_CUDA_OPTIONS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CudaOptions {
    /// `ptxas`: assemble with that program, and not with the driver, which is faster.
    pub ptxas: bool,
    /// `no-opt`: turn the assembler's optimisations off.
    pub no_opt: bool,
    /// `no-graphs`: launch every kernel, and steer every loop, from the host.
    pub no_graphs: bool,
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

impl CudaOptions {
    /// Reads the values of `FUSEE_CUDA_OPTIONS` and `FUSEE_PTXAS_FLAGS`.
    pub fn parse(words: &str, ptxas_flags: &str) -> Result<Self> {
        let ptxas_flags = ptxas_flags.split_whitespace().map(str::to_owned).collect();
        let mut options = Self { ptxas_flags, ..Self::default() };
        for word in words.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match word {
                "ptxas" => options.ptxas = true,
                "no-opt" => options.no_opt = true,
                "no-graphs" => options.no_graphs = true,
                "verbose" => options.verbose = true,
                "warn-spills" => options.warn_spills = true,
                "print-first" => options.print = Some(PrintFrom::FirstThread),
                "print-all" => options.print = Some(PrintFrom::AllThreads),
                _ => {
                    return Err(Error::invalid(format!(
                        "FUSEE_CUDA_OPTIONS takes ptxas, no-opt, no-graphs, verbose, warn-spills, \
                         print-first and print-all, with commas between, and not `{word}`"
                    )));
                }
            }
        }
        Ok(options)
    }

    pub(crate) fn prefers_tools(&self) -> bool {
        self.ptxas || !self.ptxas_flags.is_empty()
    }

    pub(crate) fn needs_report(&self) -> bool {
        self.verbose || self.warn_spills
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_or_refused_by_name() {
        let options = CudaOptions::parse("no-opt, print-all,", " -O1  -lineinfo").unwrap();
        assert!(options.no_opt && options.prefers_tools() && !options.needs_report());
        assert_eq!(options.print, Some(PrintFrom::AllThreads));
        assert_eq!(options.ptxas_flags, ["-O1", "-lineinfo"]);
        assert!(CudaOptions::parse("fast", "").unwrap_err().message().contains("`fast`"));
    }
}
