//! The file that a command works on.

use std::path::Path;

use fusee::internal::{self, Error, Result};
use fusee::{Device, Executable, Program, Saved};
use fusee_graph::Graph;
use fusee_shard::Gathered;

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
        let bytes = internal::read_file(path)?;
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

    /// The graph, unless it needs several devices.
    pub fn for_one_device(&self) -> Result<&Graph> {
        Ok(&internal::graph_for_one_device(&self.program)?.graph)
    }

    pub fn compile(&self, device: &Device) -> Result<Executable> {
        progress::stage("Compiling");
        Ok(match &self.saved {
            Some(saved) => device.load(saved)?,
            None => device.compile(&self.program)?,
        })
    }

    /// What each device runs, and the operations that made it gather a whole operand.
    pub fn per_device(&self) -> Result<(fusee_graph::Program, Vec<Gathered>)> {
        let (program, devices) = (self.graph().clone(), self.graph().devices);
        if devices == 1 {
            return Ok((program, Vec::new()));
        }
        let parts = fusee_shard::partition(program, devices)?;
        Ok((parts.program, parts.gathered))
    }
}
