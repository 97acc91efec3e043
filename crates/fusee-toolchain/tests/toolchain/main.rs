//! The toolchain with real tools. Scripts stand in for one only to count its runs or to fail.
//!
//! A test that lacks a tool says that it was left out, unless `FUSEE_TEST_TOOLS` is set.

mod assemble;
mod bundle;
mod store;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use fusee_toolchain::{CudaOptions, Tool, Toolchain};

/// A folder that is removed afterwards. Its name would trouble a shell, or a list of arguments.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("fusée test, $x; {}-{number}", std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    fn files(&self, subfolder: &str) -> Vec<PathBuf> {
        let entries = self.0.join(subfolder).read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Where the real tools are, if not in a usual place.
fn real_dirs() -> Vec<PathBuf> {
    let ptxas = env::var_os("FUSEE_TEST_PTXAS").map(PathBuf::from);
    Vec::from_iter(ptxas.and_then(|ptxas| Some(ptxas.parent()?.to_owned())))
}

/// A toolchain with these words of `FUSEE_CUDA_OPTIONS`, if this machine has the `tools`.
fn real(tools: &[Tool], words: &str) -> Option<Arc<Toolchain>> {
    let toolchain = Toolchain::new(&real_dirs(), &CudaOptions::parse(words, "").unwrap(), None);
    let Some(why) = tools.iter().find_map(|&tool| toolchain.find(tool).err()) else {
        return Some(toolchain);
    };
    leave_out(why);
    None
}

fn leave_out(why: impl std::fmt::Display) {
    assert!(env::var_os("FUSEE_TEST_TOOLS").is_none(), "{why}");
    // The harness would hide what `eprintln!` prints.
    let note = format!("left out {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

/// Runs a program that must succeed, and returns its output.
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

/// The arguments that make this program run only the current test, in which [`child_folder`] then
/// gives `folder`.
fn again(mut command: Command, folder: &Path) -> Command {
    let test = std::thread::current();
    command.args(["--exact", "--nocapture", test.name().unwrap()]).env("FUSEE_TEST_CHILD", folder);
    command
}

fn this_program() -> Command {
    Command::new(env::current_exe().unwrap())
}

fn child_folder() -> Option<PathBuf> {
    env::var_os("FUSEE_TEST_CHILD").map(PathBuf::from)
}

/// A module for `target` with one kernel, which stores `value`.
fn storing(target: &str, value: u32) -> String {
    format!(
        ".version 8.1\n.target {target}\n.address_size 64\n\
         .visible .entry store(.param .u64 p) {{\n.reg .b64 %d;\nld.param.u64 %d, [p];\n\
         st.global.u32 [%d], {value};\nret;\n}}\n"
    )
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
