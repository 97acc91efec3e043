//! `fusee run`: runs a program once, on arguments from files or from a seed.

use std::path::{Path, PathBuf};

use clap::Args;
use fusee::internal::{self, Result};
use fusee_graph::{DType, Literal};
use fusee_reference::Feeds;

use crate::call::{self, Sources};
use crate::device::Runner;
use crate::input::Input;
use crate::{npy, progress};

/// How many of an array's elements are printed.
const PRINTED: usize = 12;

/// Runs a program, and prints the start of each result.
#[derive(Args)]
#[command(after_help = "Examples:
  fusee run model.mlir --arg x.npy --arg w.npy --out results
  fusee run dump.hlo --random 0 --device cuda")]
pub struct Options {
    /// StableHLO as text or bytecode, HLO text, or a saved executable
    file: PathBuf,
    /// Where to run it
    #[arg(long, value_enum, default_value = "cpu")]
    device: Runner,
    #[command(flatten)]
    sources: Sources,
    /// Write the results here, as 0.npy, 1.npy and so on
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write what the program gives to `outfeed` here, in the same way
    #[arg(long, value_name = "DIR")]
    outfeed: Option<PathBuf>,
    /// Write the arguments here, in the same way
    #[arg(long, value_name = "DIR")]
    save_args: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.file)?;
    let graph = input.for_one_device()?;
    let (arguments, infeed) = (options.sources.arguments(graph)?, options.sources.infeed(graph)?);
    for folder in [&options.out, &options.outfeed, &options.save_args].into_iter().flatten() {
        std::fs::create_dir_all(folder).map_err(|why| crate::cannot_write(folder, &why))?;
    }
    let arguments = arguments.enumerate().map(|(position, argument)| {
        let argument = argument?;
        save(options.save_args.as_deref(), position, &argument).map(|()| argument)
    });
    let outfeed =
        |position, entry: &_| report("outfeed", options.outfeed.as_deref(), position, entry);
    let result = |position, result: &_| report("result", options.out.as_deref(), position, result);

    let Runner::Compiled(hardware) = options.device else {
        let mut feeds = Feeds { infeed: infeed.into(), outfeed: Vec::new() };
        let results = call::interpret(graph, &arguments.collect::<Result<Vec<_>>>()?, &mut feeds);
        feeds.outfeed.iter().enumerate().try_for_each(|(position, x)| outfeed(position, x))?;
        return results?.iter().enumerate().try_for_each(|(position, x)| result(position, x));
    };
    let client = hardware.open(&fusee::Options::from_env()?)?;
    let device = &client.devices()[0];
    let executable = input.compile(device)?;
    let arguments = arguments.map(|argument| internal::upload(device, &argument?));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    call::fill_feeds(device, &infeed)?;
    progress::stage("Running");
    let results = call::execute(&executable, device, &arguments);

    progress::stage("Writing");
    for (position, entry) in call::outfeed(device).enumerate() {
        outfeed(position, &entry?)?;
    }
    for (position, buffer) in results?.iter().enumerate() {
        result(position, &call::download(buffer)?)?;
    }
    Ok(())
}

/// Writes the array at `position` in `folder`, if there is one. A token has no file.
fn save(folder: Option<&Path>, position: usize, array: &Literal) -> Result<()> {
    let folder = folder.filter(|_| array.ty().dtype != DType::Token);
    folder.map_or(Ok(()), |folder| npy::write(&folder.join(format!("{position}.npy")), array))
}

/// Saves an array, and prints its type and its first elements.
fn report(kind: &str, folder: Option<&Path>, position: usize, array: &Literal) -> Result<()> {
    save(folder, position, array)?;
    let count = if array.ty().dtype == DType::Token { 0 } else { array.ty().count() };
    let elements: String =
        (0..count.min(PRINTED)).map(|at| format!(" {:?}", array.get(at))).collect();
    let more = if count > PRINTED { " ..." } else { "" };
    crate::print(&format!("{kind} {position}: {}{elements}{more}\n", array.ty()))
}
