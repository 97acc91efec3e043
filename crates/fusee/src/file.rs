//! Reading files, and replacing them atomically.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use fusee_import::{MAX_BYTES, check_length};

use crate::{Error, Result};

/// The bytes of a program or a saved executable. A file that is too large is not read.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.to_string_lossy();
    let cannot = |why: io::Error| Error::invalid(format!("cannot read {name}: {why}"));
    let check = |length| check_length(&name, length).map_err(fusee_runtime::Error::from);
    let file = File::open(path).map_err(cannot)?;
    let length = file.metadata().map_err(cannot)?.len();
    check(length)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize).map_err(|why| cannot(why.into()))?;
    // A pipe tells its length only by ending.
    check(file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(cannot)? as u64)?;
    Ok(bytes)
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
