//! The programs that we run, and running them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fusee_runtime::{Error, ErrorKind, Result};

use crate::Version;
use crate::search::find_program;

/// A program of NVIDIA's or LLVM's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// Assembles PTX.
    Ptxas,
    /// Links relocatable cubins.
    Nvlink,
    /// Bundles cubins and PTX.
    Fatbinary,
    /// Bundles AMD's code objects.
    OffloadBundler,
}

impl Tool {
    /// Every tool.
    pub const ALL: [Tool; 4] = [Tool::Ptxas, Tool::Nvlink, Tool::Fatbinary, Tool::OffloadBundler];

    /// The name of its file.
    pub fn name(self) -> &'static str {
        ["ptxas", "nvlink", "fatbinary", "clang-offload-bundler"][self as usize]
    }

    fn advice(self) -> &'static str {
        match self {
            Tool::OffloadBundler => "install LLVM's tools, which Debian calls clang-tools-19",
            _ => "run `pip install nvidia-cuda-nvcc`, or set FUSEE_CUDA_DIR to a CUDA installation",
        }
    }
}

/// A tool that was found.
#[derive(Clone, Debug)]
pub struct Installed {
    /// Its absolute path.
    pub path: PathBuf,
    /// The version that it reports.
    pub version: Version,
}

impl Installed {
    pub(crate) fn find(tool: Tool, dirs: &[PathBuf]) -> Result<Self> {
        let unavailable =
            |why: String| Error::new(ErrorKind::Unavailable, format!("{why}: {}", tool.advice()));
        let path = find_program(dirs, tool.name())
            .ok_or_else(|| unavailable(format!("{} was not found", tool.name())))?;
        let said = run(&path, ["--version"]).map_err(|error| unavailable(error.to_string()))?;
        let version = Version::within(&said)
            .ok_or_else(|| unavailable(format!("{} does not state its version", path.display())))?;
        Ok(Self { path, version })
    }

    /// Runs the tool, with no shell between, and returns what it printed.
    pub(crate) fn run(&self, arguments: &[String]) -> Result<String> {
        run(&self.path, arguments)
    }
}

fn run(path: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let program = path.display();
    let output =
        (Command::new(path).args(arguments).stdin(Stdio::null()).output()).map_err(|why| {
            Error::new(ErrorKind::Unavailable, format!("cannot run {program}: {why}"))
        })?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        return Ok(said);
    }
    Err(Error::invalid(format!("{program} failed ({}): {}", output.status, one_line(&said))))
}

/// A tool's messages as one line, without the meaningless names of the files that it was given.
fn one_line(said: &str) -> String {
    let word = |word| if str::starts_with(word, "/proc/") { "input," } else { word };
    let line = |line| str::split_whitespace(line).map(word).collect::<Vec<_>>().join(" ");
    said.lines().map(line).filter(|line| !line.is_empty()).take(20).collect::<Vec<_>>().join("; ")
}
