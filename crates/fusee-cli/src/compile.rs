//! `fusee compile`: writes a program at one stage of compilation.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use clap::{Args, ValueEnum};
use fusee::internal::{self, Error, Result, arch};
use fusee::{Saved, Target};
use fusee_cuda::{Arch, offline};
use fusee_plan::Plan;

use crate::disassemble::disassemble;
use crate::input::Input;
use crate::progress;

/// Writes a program at one stage of compilation. It needs no GPU.
#[derive(Args)]
#[command(after_help = "Examples:
  fusee compile model.mlir --emit asm
  fusee compile model.mlir --target sm_80 --target sm_90 --emit executable -o model.fusee")]
pub struct Options {
    /// StableHLO as text or bytecode, HLO text, or a saved executable
    file: PathBuf,
    /// cpu, or a GPU's architecture such as sm_90. Repeat it for a fatbin or an executable
    #[arg(long, default_value = "cpu")]
    target: Vec<Target>,
    /// Which stage to write
    #[arg(long, value_enum, default_value_t = Stage::Plan)]
    emit: Stage,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, ValueEnum)]
enum Stage {
    /// The program as it was read and verified
    Graph,
    /// Kernels, library calls and control flow, in order, over assigned buffers
    Plan,
    /// Each kernel with its schedule, before instructions are chosen
    Kernels,
    /// Each kernel's instructions: machine code for this processor, or PTX
    Asm,
    /// One module of PTX
    Ptx,
    /// That module, assembled by ptxas
    Cubin,
    /// A cubin for each target, and the newest's PTX
    Fatbin,
    /// What `fusee run` and the Rust API load without assembling
    Executable,
}

impl Options {
    /// Says why the options do not go together, if they do not.
    pub fn conflict(&self) -> Option<&'static str> {
        let needs_gpus = (Stage::Ptx..=Stage::Fatbin).contains(&self.emit);
        if needs_gpus && self.target.iter().any(|target| arch(target).is_none()) {
            Some("ptx, cubin and fatbin are for GPUs: name one, as in --target sm_90")
        } else if self.emit != Stage::Graph && self.emit < Stage::Fatbin && self.target.len() > 1 {
            Some("only a fatbin or an executable can have several targets")
        } else if self.emit >= Stage::Cubin
            && self.output.is_none()
            && std::io::stdout().is_terminal()
        {
            Some("the output is not text: name a file with -o, or redirect it")
        } else {
            None
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (input, settings) = (Input::open(&options.file)?, fusee::Options::from_env()?);
    input.graph().graph.verify()?;
    // A plan for one card suits all later ones.
    let oldest = options.target.iter().min_by_key(|target| arch(target)).expect("it has a default");
    let plan = || {
        progress::stage("Planning");
        let (program, _) = input.per_device()?;
        let plan = internal::planning(oldest, &settings, |costs| fusee_plan::plan(&program, costs));
        plan.inspect(|_| progress::stage("Generating code"))
    };
    let toolchain = || internal::toolchain(&settings);
    let output: Vec<u8> = match (options.emit, arch(oldest)) {
        (Stage::Graph, _) => input.graph().graph.to_string().into(),
        (Stage::Plan, _) => plan()?.to_string().into(),
        (Stage::Executable, _) => {
            progress::stage("Compiling");
            let saved = Saved::compile(&input.program, &options.target, &settings)?;
            match &options.output {
                // A server may be loading the one that this replaces.
                Some(path) => return Ok(saved.write(path)?),
                None => saved.to_bytes(),
            }
        }
        (stage, None) => cpu_kernels(&plan()?, &settings, stage == Stage::Asm)?.into(),
        (Stage::Kernels, Some(arch)) => gpu_kernels(&plan()?, arch)?.into(),
        (Stage::Asm | Stage::Ptx, Some(arch)) => offline::ptx(&toolchain(), &plan()?, arch)?.into(),
        (Stage::Cubin, Some(arch)) => offline::cubin(&toolchain(), &plan()?, arch)?.to_vec(),
        (Stage::Fatbin, Some(_)) => {
            let archs: Vec<_> = options.target.iter().filter_map(arch).collect();
            offline::fatbin(&toolchain(), &plan()?, &archs)?
        }
    };
    crate::output(options.output.as_deref(), &output)
}

/// Each kernel as a function of lanes or, if it is to be `assembled`, as instructions.
fn cpu_kernels(plan: &Plan, settings: &fusee::Options, assembled: bool) -> Result<String> {
    let isa = fusee_cpu::instruction_set(internal::cpu_isa(settings))?;
    let listing = |(number, kernel)| {
        let function = fusee_native::lower(kernel, isa);
        match assembled {
            true => format!(
                "kernel{number}:\n{}\n",
                disassemble(&fusee_native::assemble(&function, isa))
            ),
            false => format!("kernel{number} = {function}\n"),
        }
    };
    Ok(plan.kernels.iter().enumerate().map(listing).collect())
}

fn gpu_kernels(plan: &Plan, arch: Arch) -> Result<String> {
    // Kernels are generated on several threads. Of two names, the shorter has the lower number.
    let listings = Mutex::new(BTreeMap::new());
    offline::show(plan, arch, &|file, text| {
        if let Some(name) = file.strip_suffix(".lanes") {
            let mut listings = listings.lock().unwrap_or_else(PoisonError::into_inner);
            listings.insert((name.len(), name.to_owned()), format!("{name} = {text}\n"));
        }
    })?;
    let listings = listings.into_inner().map_err(|_| Error::internal("a thread has failed"))?;
    Ok(listings.into_values().collect())
}
