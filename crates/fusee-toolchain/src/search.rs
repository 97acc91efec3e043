//! The one order in which tools and libraries are looked for. `docs/cuda.md` lists it.

use std::cmp::Reverse;
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::lock;

/// Where one sort of file lies.
struct Places {
    /// Under a root: in a toolkit, in the `nvidia` package, or in that package's parent.
    subfolders: &'static [&'static str],
    /// The variable that lists the user's own folders.
    variable: &'static str,
    /// Where distributions put it.
    system: &'static [&'static str],
}

const PROGRAMS: Places = Places {
    subfolders: &["", "bin", "cu13/bin", "nvidia/cu13/bin"],
    variable: "PATH",
    system: &["/opt/rocm/llvm"],
};

const LIBRARIES: Places = Places {
    subfolders: &[
        "",
        "lib64",
        "lib",
        "targets/sbsa-linux/lib",
        "cu13/lib",
        "cudnn/lib",
        "nccl/lib",
        "nvidia/cu13/lib",
        "nvidia/cudnn/lib",
        "nvidia/nccl/lib",
    ],
    variable: "LD_LIBRARY_PATH",
    system: &["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"],
};

impl Places {
    /// The roots to try after the chosen ones.
    fn usual_roots(&self) -> Vec<PathBuf> {
        // An empty or relative entry would run whatever lies in the working folder.
        let listed = |variable: &str| -> Vec<PathBuf> {
            let value = env::var_os(variable).unwrap_or_default();
            env::split_paths(&value).filter(|path| path.is_absolute()).collect()
        };
        let environments = [listed("VIRTUAL_ENV"), listed("CONDA_PREFIX")].concat();
        let pythons = environments.iter().flat_map(|root| numbered(&root.join("lib"), "python3."));
        let toolkits_on_path = listed("PATH").into_iter().filter(|bin| bin.join("ptxas").is_file());

        let mut roots: Vec<_> = pythons.map(|python| python.join("site-packages")).collect();
        roots.extend(listed(self.variable));
        roots.extend(toolkits_on_path.filter_map(|bin| Some(bin.parent()?.to_owned())));
        roots.extend(["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(listed));
        roots.extend(["/usr/local/cuda", "/usr/local/cuda-13", "/opt/cuda"].map(PathBuf::from));
        roots.extend(numbered(Path::new("/usr/lib"), "llvm-"));
        roots.extend(self.system.iter().map(PathBuf::from));
        roots
    }

    fn under(&self, roots: &[PathBuf], file: &str, fits: fn(&Path) -> bool) -> Option<PathBuf> {
        let mut folders =
            roots.iter().flat_map(|root| self.subfolders.iter().map(|s| root.join(s)));
        let found = folders.find_map(|folder| Some(folder.join(file)).filter(|path| fits(path)))?;
        std::path::absolute(found).ok()
    }

    fn anywhere(&self, dirs: &[PathBuf], file: &str, fits: fn(&Path) -> bool) -> Option<PathBuf> {
        self.under(dirs, file, fits).or_else(|| self.under(&self.usual_roots(), file, fits))
    }
}

/// The entries of `folder` that are named `prefix` and a number, the highest first.
fn numbered(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<(u32, PathBuf)> = entries
        .filter_map(|entry| {
            let number = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((number, entry.path()))
        })
        .collect();
    found.sort_by_key(|&(number, _)| Reverse(number));
    found.into_iter().map(|(_, path)| path).collect()
}

/// The first program called `name` under `dirs`, or else in the usual places.
pub(crate) fn find_program(dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
    PROGRAMS.anywhere(dirs, name, |path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}

/// The first library called `file` under `dirs`, or else in the usual places. One that has been
/// found is not looked for again.
pub fn find_library(dirs: &[PathBuf], file: &str) -> Option<PathBuf> {
    static FOUND: Mutex<Vec<(Vec<PathBuf>, PathBuf)>> = Mutex::new(Vec::new());
    let mut found = lock(&FOUND);
    if let Some((_, path)) = found.iter().find(|(from, path)| from == dirs && path.ends_with(file))
    {
        return Some(path.clone());
    }
    let path = LIBRARIES.anywhere(dirs, file, Path::is_file)?;
    found.push((dirs.to_vec(), path.clone()));
    Some(path)
}

/// The first library called `file` under `dirs` alone.
pub fn find_library_under(dirs: &[PathBuf], file: &str) -> Option<PathBuf> {
    LIBRARIES.under(dirs, file, Path::is_file)
}
