//! The values of `--device`.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use fusee::internal::Result;
use fusee::{Client, Options};

/// Where compiled code runs.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Hardware {
    /// This machine's processor
    Cpu,
    /// NVIDIA's GPUs, of which a program for one device takes the first
    Cuda,
}

impl Hardware {
    pub fn open(self, options: &Options) -> Result<Client> {
        Ok(match self {
            Hardware::Cpu => Client::cpu(options)?,
            Hardware::Cuda => Client::cuda(options)?,
        })
    }
}

/// What runs a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    Compiled(Hardware),
    Reference,
}

impl ValueEnum for Runner {
    fn value_variants<'a>() -> &'a [Self] {
        &[Runner::Compiled(Hardware::Cpu), Runner::Compiled(Hardware::Cuda), Runner::Reference]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let about = "The slow, plain interpreter that the compiler is tested against";
        match self {
            Runner::Compiled(hardware) => hardware.to_possible_value(),
            Runner::Reference => Some(PossibleValue::new("reference").help(about)),
        }
    }
}
