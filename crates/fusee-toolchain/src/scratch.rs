//! Files to hand to tools. They live in memory and have no name of their own, so none is left
//! behind even by a process that is killed, and a full disk does not matter.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use fusee_runtime::{Error, ErrorKind, Result};

/// A file that other processes of this user can open, until it is dropped.
pub(crate) struct Scratch {
    _file: File,
    pub(crate) path: String,
}

impl Scratch {
    pub(crate) fn new(contents: &[u8]) -> Result<Self> {
        Self::create(contents).map_err(failure)
    }

    fn create(contents: &[u8]) -> io::Result<Self> {
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let mut file = unsafe {
            match libc::memfd_create(c"fusee".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.write_all(contents)?;
        // In a container, /proc may know this process by another number than its own.
        let process = fs::read_link("/proc/self")?;
        Ok(Self {
            path: format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()),
            _file: file,
        })
    }

    /// What a tool has written.
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        fs::read(&self.path).map_err(failure)
    }
}

/// A private folder of links to scratch files, for a tool that goes by a file's extension.
pub(crate) struct Names(PathBuf);

impl Names {
    pub(crate) fn new() -> Result<Self> {
        let folder = std::path::absolute(std::env::temp_dir()).map_err(failure)?;
        let folder = folder.join(format!("fusee-{}", unique_name()));
        DirBuilder::new().mode(0o700).create(&folder).map_err(failure)?;
        Ok(Self(folder))
    }

    /// The path under which `file` is also called `name`.
    pub(crate) fn give(&self, file: &Scratch, name: &str) -> Result<String> {
        let path = self.0.join(name);
        symlink(&file.path, &path).map_err(failure)?;
        Ok(path.to_string_lossy().into_owned())
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// A name that no other thread or process picks, even on another machine with the same disk.
pub(crate) fn unique_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{}-{}-{now:x}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

fn failure(why: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot pass a file to or from a tool: {why}"))
}
