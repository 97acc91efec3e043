//! The `fusee` command. It is a library so that the Python package can carry it in the plugin.

#![forbid(unsafe_code)]

mod check;
mod compile;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::Parser;
use fusee::internal::{Error, Result, catch_panic, on_deep_stack};

/// Compiles and checks StableHLO programs, as text or MLIR bytecode.
#[derive(Parser)]
#[command(name = "fusee", bin_name = "fusee", version)]
enum Command {
    Check(check::Options),
    Compile(compile::Options),
}

const SUCCESS: u8 = 0;
/// A check failed, or the input was refused.
const FAILURE: u8 = 1;

/// Runs a command line, whose first word is the program's name, and gives its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => return usage.print().map_or(FAILURE, |()| usage.exit_code() as u8),
    };
    let work = || match command {
        Command::Check(options) => check::run(&options),
        Command::Compile(options) => compile::run(&options).map(|()| SUCCESS),
    };
    on_deep_stack(|| catch_panic(work)).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: {error}");
        FAILURE
    })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|why| Error::invalid(format!("cannot read {}: {why}", path.display())))
}

/// Writes to standard output. A reader that has stopped, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write the output: {why}")))
        }
        _ => Ok(()),
    }
}
