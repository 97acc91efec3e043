//! `fusee run`: runs a program once, on arguments from files or from a seed.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use fusee::Client;
use fusee::internal::{self, Error, Result};
use fusee_graph::{DType, Literal};
use fusee_reference::{Feeds, Sums};

use crate::call::{self, Sources};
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
    #[arg(long, value_enum, default_value_t = Device::Cpu)]
    device: Device,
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

/// Where a program runs.
#[derive(Clone, Copy, ValueEnum)]
enum Device {
    /// This machine's processor
    Cpu,
    /// The first NVIDIA GPU
    Cuda,
    /// The slow, plain interpreter that the compiler is tested against
    Reference,
}

pub fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.file)?;
    input.require_one_device()?;
    let graph = &input.graph().graph;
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

    let client = match options.device {
        Device::Cpu => Client::cpu(&fusee::Options::from_env()?)?,
        Device::Cuda => Client::cuda(&fusee::Options::from_env()?)?,
        Device::Reference => {
            // The interpreter has no pool that could refuse a value.
            let types = graph.nodes().iter().flat_map(|node| node.results()).map(|x| graph.ty(x));
            if let Some(largest) = types.max_by_key(|ty| ty.count())
                && Vec::<fusee_graph::Scalar>::new().try_reserve_exact(largest.count()).is_err()
            {
                return Err(Error::invalid(format!("there is not enough memory for {largest}")));
            }
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            progress::stage("Interpreting");
            let mut feeds = Feeds { infeed: infeed.into(), outfeed: Vec::new() };
            let results =
                fusee_reference::run_with_feeds(Sums::RoundedOnce, graph, &arguments, &mut feeds);
            feeds.outfeed.iter().enumerate().try_for_each(|(position, x)| outfeed(position, x))?;
            return results?.iter().enumerate().try_for_each(|(position, x)| result(position, x));
        }
    };
    let device = &client.devices()[0];
    let executable = input.compile(device)?;
    let arguments = arguments.map(|argument| internal::upload(device, &argument?));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    call::fill_feeds(device, &infeed)?;
    progress::stage("Running");
    let results = call::execute(&executable, device, &arguments);

    progress::stage("Writing");
    device.outfeed().close();
    for position in 0.. {
        let Some(entry) = device.outfeed().pop()? else { break };
        outfeed(position, &internal::download(&entry)?)?;
    }
    for (position, buffer) in results?.iter().enumerate() {
        result(position, &Literal::new(buffer.ty().clone(), buffer.to_host()?)?)?;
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
