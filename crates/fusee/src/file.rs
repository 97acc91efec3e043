//! Reading files, and replacing them atomically.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|why| Error::invalid(format!("cannot read {}: {why}", path.display())))
}

/// Whatever happens, `path` holds either what it held or all of `bytes`.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    try_replace(path, bytes)
        .map_err(|why| Error::invalid(format!("cannot write {}: {why}", path.display())))
}

fn try_replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    // A device or a pipe is written to, and a link is followed. Neither is to be replaced.
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let (draft, mut file) = loop {
        let number = WRITES.fetch_add(1, Ordering::Relaxed);
        let draft = path.with_file_name(format!(".fusee-{}-{number}", std::process::id()));
        match File::create_new(&draft) {
            Err(why) if why.kind() == io::ErrorKind::AlreadyExists => {}
            file => break (draft, file?),
        }
    };
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
