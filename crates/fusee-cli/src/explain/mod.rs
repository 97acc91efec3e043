//! `fusee explain`: a page that shows how a program is planned, and why.

mod page;
mod pictures;
mod timeline;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use fusee::Target;
use fusee::internal::{self, Error, Result};

use crate::input::Input;
use crate::progress;

/// Writes an HTML page on a program's kernels, fusion, copies and memory. It needs no GPU.
#[derive(Args)]
#[command(after_help = "Example:\n  fusee explain model.mlir --target sm_90 -o model.html")]
pub struct Options {
    /// StableHLO as text or bytecode, HLO text, or a saved executable
    file: PathBuf,
    /// cpu, or a GPU's architecture such as sm_90
    #[arg(long, default_value = "cpu")]
    target: Target,
    /// Write to this file. The default is standard output, or on a terminal NAME.explain.html
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.file)?;
    progress::stage("Planning");
    let (program, gathered) = input.per_device()?;
    let settings = fusee::Options::from_env()?;
    let (plan, accounts) = internal::planning(&options.target, &settings, |costs| {
        Ok((fusee_plan::plan(&program, costs)?, fusee_plan::accounts(&program.graph, costs)?))
    })?;
    let subject = page::Subject {
        file: &options.file,
        target: options.target.to_string(),
        plan: &plan,
        account: &|kernel| accounts.get(kernel),
        devices: input.graph().devices,
        gathered: &gathered,
    };
    let page = page::render(&subject).map_err(|_| Error::internal("cannot lay out the page"))?;
    if options.output.is_some() || !std::io::stdout().is_terminal() {
        return crate::output(options.output.as_deref(), page.as_bytes());
    }
    let path =
        Path::new(options.file.file_name().unwrap_or_default()).with_extension("explain.html");
    crate::write(&path, &[page.as_bytes()])?;
    crate::print(&format!("Wrote {}\n", path.display()))
}
