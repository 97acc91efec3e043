//! The file that a command works on, and the target that it is planned for.

use std::path::Path;
use std::str::FromStr;

use fusee::internal::{self, Error, Result};
use fusee::{Device, Executable, Program, Saved};
use fusee_cuda::Arch;
use fusee_plan::Plan;

use crate::progress;

/// A program in any format, which the content tells.
pub struct Input {
    pub program: Program,
    /// The executable that held it, if the file is one.
    saved: Option<Saved>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        progress::stage("Reading");
        let bytes = crate::read(path)?;
        if !internal::is_saved(&bytes) {
            let program = internal::read_program(&path.to_string_lossy(), bytes)?;
            return Ok(Self { program, saved: None });
        }
        let named = |error| Error::invalid(format!("{}: {error}", path.display()));
        let saved = Saved::from_bytes(bytes).map_err(named)?;
        Ok(Self { program: saved.program()?, saved: Some(saved) })
    }

    pub fn graph(&self) -> &fusee_graph::Program {
        internal::graph_of(&self.program)
    }

    /// Refuses a program that needs several devices.
    pub fn require_one_device(&self) -> Result<()> {
        match self.graph().devices {
            1 => Ok(()),
            count => Err(Error::unsupported(format!(
                "the program is for {count} devices, and this command runs it on one"
            ))),
        }
    }

    pub fn compile(&self, device: &Device) -> Result<Executable> {
        progress::stage("Compiling");
        Ok(match &self.saved {
            Some(saved) => device.load(saved)?,
            None => device.compile(&self.program)?,
        })
    }

    /// What each device runs, and the operations that made it gather a whole operand, in words.
    pub fn per_device(&self) -> Result<(fusee_graph::Program, Vec<String>)> {
        let (program, devices) = (self.graph().clone(), self.graph().devices);
        if devices == 1 {
            return Ok((program, Vec::new()));
        }
        let parts = fusee_shard::partition(program, devices)?;
        Ok((parts.program, parts.gathered.iter().map(ToString::to_string).collect()))
    }

    pub fn plan(&self, target: Target) -> Result<Plan> {
        progress::stage("Planning");
        Ok(fusee_plan::plan(&self.per_device()?.0, target.costs())?)
    }
}

/// What to compile for. GPUs are in order of age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Cpu,
    Gpu(Arch),
}

impl Target {
    /// What the planner knows of it.
    pub fn costs(self) -> &'static fusee_plan::Target {
        match self {
            Target::Cpu => &fusee_plan::Target::CPU,
            Target::Gpu(arch) => fusee_plan::Target::gpu(arch.capability()),
        }
    }

    pub fn arch(self) -> Option<Arch> {
        if let Target::Gpu(arch) = self { Some(arch) } else { None }
    }

    pub fn name(self) -> String {
        self.arch().map_or("cpu".into(), |arch| arch.to_string())
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let wrong = |_| "it must be cpu, or a GPU's architecture from sm_75 on, such as sm_90";
        if name == "cpu" { Ok(Target::Cpu) } else { name.parse().map(Target::Gpu).map_err(wrong) }
    }
}
