//! Targets: the kinds of processor that code is compiled for.

use std::fmt;
use std::str::FromStr;

use fusee_cuda::Arch;

use crate::{Error, Result};

/// A kind of processor, which need not be present. It is parsed from its name: `cpu`, or a GPU's
/// architecture such as `sm_90`.
///
/// ```
/// let hopper: fusee::Target = "sm_90".parse()?;
/// assert_eq!(hopper.to_string(), "sm_90");
/// # Ok::<(), fusee::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target(pub(crate) Option<Arch>);

impl Target {
    /// What the planner knows of it.
    pub(crate) fn costs(&self) -> &'static fusee_plan::Target {
        self.0.map_or(&fusee_plan::Target::CPU, |arch| fusee_plan::Target::gpu(arch.capability()))
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name == "cpu" {
            return Ok(Self(None));
        }
        let why = "it must be `cpu`, or `sm_75` or a later architecture";
        let arch =
            name.parse().map_err(|_| Error::invalid(format!("`{name}` is no target: {why}")));
        Ok(Self(Some(arch?)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(arch) => arch.fmt(f),
            None => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
