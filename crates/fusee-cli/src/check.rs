//! `fusee check`: runs programs that hold StableHLO's `check` operations.

use std::path::PathBuf;

use clap::Args;
use fusee::Client;
use fusee::internal::{self, Call, Error, Result, catch_panic};
use fusee_graph::Literal;
use fusee_import::Test;
use fusee_reference::{Feeds, Sums};

use crate::call::{self, download};
use crate::device::{Hardware, Runner};

/// Runs programs that hold `check` operations. Their constants are not folded.
#[derive(Args)]
pub struct Options {
    /// Files of cases, which lines of `// -----` part
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to run them. A case that needs more GPUs than there are is skipped
    #[arg(long, value_enum, default_value = "cpu")]
    device: Runner,
}

pub fn run(options: &Options) -> Result<u8> {
    let settings = fusee::Options::from_env()?;
    let mut client = match options.device {
        Runner::Compiled(hardware) => Some(hardware.open(&settings)?),
        Runner::Reference => None,
    };
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (done, path) in options.files.iter().enumerate() {
        crate::progress::stage(format!("Checking file {} of {}", done + 1, options.files.len()));
        let file = path.to_string_lossy();
        let mut cases: Vec<_> = match internal::read_file(path) {
            Ok(input) => {
                fusee_import::read_tests(&file, &input).into_iter().map(|case| Ok(case?)).collect()
            }
            Err(error) => vec![Err(Error::from(error))],
        };
        if cases.is_empty() {
            cases.push(Err(Error::invalid("the file holds no program")));
        }
        for (index, case) in cases.into_iter().enumerate() {
            let verdict = catch_panic(|| {
                let Some(test) = case? else { return Ok(None) };
                let wanted = test.program.devices;
                if client.as_ref().is_some_and(|client| client.devices().len() < wanted) {
                    if options.device != Runner::Compiled(Hardware::Cpu) {
                        return Ok(None);
                    }
                    client = Some(Client::cpu(&settings.clone().with_cpu_devices(wanted))?);
                }
                let results = match &client {
                    Some(client) => execute(&client.devices()[..wanted], &test)?,
                    None => interpret(&test)?,
                };
                results.iter().try_for_each(|results| test.judge(results))?;
                Ok(Some(()))
            });
            match verdict {
                Ok(Some(())) => passed += 1,
                Ok(None) => skipped += 1,
                Err(error) => {
                    failed += 1;
                    crate::print(&format!("FAILED {file}, case {}: {error}\n", index + 1))?;
                }
            }
        }
    }
    crate::print(&format!("{passed} passed, {failed} failed, {skipped} skipped\n"))?;
    Ok(if failed == 0 { crate::SUCCESS } else { crate::FAILURE })
}

/// Each device's results on the interpreter.
fn interpret(Test { program, infeed, .. }: &Test) -> Result<Vec<Vec<Literal>>> {
    if program.devices > 1 {
        let args = vec![Vec::new(); program.devices];
        return Ok(fusee_reference::run_on_devices(&program.graph, &args)?);
    }
    let mut feeds = Feeds { infeed: infeed.iter().cloned().collect(), outfeed: Vec::new() };
    Ok(vec![fusee_reference::run_with_feeds(Sums::Stepwise, &program.graph, &[], &mut feeds)?])
}

/// The results of each of `devices`.
fn execute(devices: &[fusee::Device], test: &Test) -> Result<Vec<Vec<Literal>>> {
    let compiled = internal::compile_program(test.program.clone(), &Vec::from_iter(devices), &())?;
    devices.iter().try_for_each(|device| call::fill_feeds(device, &test.infeed))?;
    let call = |device| Call { queue: internal::queue(device), arguments: &[], context: &() };
    let executions = compiled.executable.execute(&Vec::from_iter(devices.iter().map(call)))?;
    executions.iter().try_for_each(|execution| execution.done.wait())?;
    executions.iter().map(|execution| execution.results.iter().map(download).collect()).collect()
}
