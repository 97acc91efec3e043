//! `fusee compile`: shows a program at one stage of compilation.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fusee::internal::{Error, Result};
use fusee_plan::Target;

/// Shows a program at one stage of compilation. It needs no GPU.
#[derive(Args)]
pub struct Options {
    /// A StableHLO program
    file: PathBuf,
    /// What to compile for: cpu, or a GPU's architecture such as sm_90
    #[arg(long, default_value = "cpu", value_parser = target)]
    target: &'static Target,
    /// Which stage to show
    #[arg(long, value_enum, default_value_t = Stage::Plan)]
    emit: Stage,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// The program as it was read and verified
    Graph,
    /// Kernels, library calls and control flow, in order, over assigned buffers
    Plan,
}

fn target(name: &str) -> Result<&'static Target, &'static str> {
    match name.strip_prefix("sm_").map(str::parse::<u16>) {
        None if name == "cpu" => Ok(&Target::CPU),
        Some(Ok(_)) => Ok(&Target::GPU),
        _ => Err("it must be cpu, or sm_ and a number"),
    }
}

pub fn run(options: &Options) -> Result<()> {
    let input = crate::read(&options.file)?;
    let program = fusee_import::read_file(&options.file.to_string_lossy(), &input)?;
    program.graph.verify()?;
    let text = match options.emit {
        Stage::Graph => program.graph.to_string(),
        Stage::Plan => fusee_plan::plan(&program, options.target)?.to_string(),
    };
    let Some(path) = &options.output else { return crate::print(&text) };
    std::fs::write(path, text)
        .map_err(|why| Error::invalid(format!("cannot write {}: {why}", path.display())))
}
