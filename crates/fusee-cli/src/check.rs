//! `fusee check`: runs programs that hold StableHLO's `check` operations.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fusee::internal::{self, Result, catch_panic};
use fusee::{Buffer, Client};
use fusee_graph::{Literal, Program, Type};
use fusee_reference::Sums;

/// Runs programs that hold `check` operations. Their constants are not folded.
#[derive(Args)]
pub struct Options {
    /// Files of cases, which lines of `// -----` part
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to run them
    #[arg(long, value_enum, default_value_t = Device::Cpu)]
    device: Device,
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    /// This machine's processor
    Cpu,
    /// The first NVIDIA GPU
    Cuda,
    /// The slow, plain interpreter that the compiler is tested against
    Reference,
}

pub fn run(options: &Options) -> Result<u8> {
    let client = match options.device {
        Device::Cpu => Some(Client::cpu(&fusee::Options::from_env()?)?),
        Device::Cuda => Some(Client::cuda(&fusee::Options::from_env()?)?),
        Device::Reference => None,
    };
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for path in &options.files {
        let file = path.to_string_lossy();
        let cases = match crate::read(path) {
            Ok(input) => {
                fusee_import::read_tests(&file, &input).into_iter().map(|case| Ok(case?)).collect()
            }
            Err(error) => vec![Err(error)],
        };
        for (index, case) in cases.into_iter().enumerate() {
            let verdict = catch_panic(|| {
                let Some(test) = case? else { return Ok(None) };
                Ok(Some(test.judge(&evaluate(client.as_ref(), &test.program)?)?))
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

/// Runs a program of no parameters on a client's first device, or else on the interpreter.
fn evaluate(client: Option<&Client>, program: &Program) -> Result<Vec<Literal>> {
    let Some(client) = client else {
        return Ok(fusee_reference::run_with(Sums::Stepwise, &program.graph, &[])?);
    };
    let device = &client.devices()[0];
    let compiled = internal::compile_program(client, program.clone(), &[device], &())?;
    let download = |buffer: &Buffer| {
        Ok(Literal::new(Type::new(buffer.dtype(), buffer.shape()), buffer.download()?)?)
    };
    internal::executable(compiled, device).run(&[])?.iter().map(download).collect()
}
