//! The `fusee` command. It is a library so that the Python package can carry it in the plugin.

#![forbid(unsafe_code)]

mod bench;
mod bisect;
mod bundle;
mod cache;
mod call;
mod check;
mod compile;
mod device;
mod disassemble;
mod doctor;
mod explain;
mod figures;
mod input;
mod npy;
mod progress;
mod random;
mod run;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use fusee::internal::{Error, Result, catch_panic, on_deep_stack};

/// Runs, checks, compiles, times and explains StableHLO and HLO programs.
#[derive(Parser)]
#[command(name = "fusee", bin_name = "fusee", version)]
#[command(after_help = "Exit status: 0 success, 1 a failed check or refused input, 2 wrong usage.")]
enum Command {
    Run(run::Options),
    Check(check::Options),
    Compile(compile::Options),
    Bench(bench::Options),
    Explain(explain::Options),
    Bisect(bisect::Options),
    Bundle(bundle::Options),
    Cache(cache::Options),
    /// Lists the processor, GPUs, libraries and tools that were found, and what to install.
    Doctor,
}

const SUCCESS: u8 = 0;
/// A check failed, or the input was refused.
const FAILURE: u8 = 1;

/// Runs a command line, whose first word is the program's name, and gives its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match parse(arguments) {
        Ok(command) => command,
        Err(usage) => return usage.print().map_or(FAILURE, |()| usage.exit_code() as u8),
    };
    let work = || match command {
        Command::Bundle(options) => bundle::run(&options).map(|()| SUCCESS),
        Command::Cache(options) => cache::run(&options).map(|()| SUCCESS),
        Command::Doctor => doctor::run().map(|()| SUCCESS),
        Command::Run(options) => run::run(&options).map(|()| SUCCESS),
        Command::Bench(options) => bench::run(&options).map(|()| SUCCESS),
        Command::Explain(options) => explain::run(&options).map(|()| SUCCESS),
        Command::Bisect(options) => bisect::run(options),
        Command::Check(options) => check::run(&options),
        Command::Compile(options) => compile::run(&options).map(|()| SUCCESS),
    };
    progress::during(|| on_deep_stack(|| catch_panic(work))).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: {error}");
        FAILURE
    })
}

fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    let command = Command::try_parse_from(arguments)?;
    if let Command::Compile(options) = &command
        && let Some(conflict) = options.conflict()
    {
        return Err(Command::command().error(ErrorKind::ArgumentConflict, conflict));
    }
    Ok(command)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|why| Error::invalid(format!("cannot read {}: {why}", path.display())))
}

/// Makes a file of `parts`.
fn write(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let fill = |mut file: std::fs::File| parts.iter().try_for_each(|part| file.write_all(part));
    std::fs::File::create(path).and_then(fill).map_err(|why| cannot_write(path, &why))
}

fn cannot_write(path: &Path, why: &io::Error) -> Error {
    Error::invalid(format!("cannot write {}: {why}", path.display()))
}

fn print(text: &str) -> Result<()> {
    output(None, text.as_bytes())
}

/// Writes to a file, or else to standard output. A reader that has stopped, as `head` does, is no
/// failure.
fn output(path: Option<&Path>, bytes: &[u8]) -> Result<()> {
    if let Some(path) = path {
        return write(path, &[bytes]);
    }
    let mut output = io::stdout().lock();
    match progress::aside(|| output.write_all(bytes).and_then(|()| output.flush())) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write the output: {why}")))
        }
        _ => Ok(()),
    }
}
