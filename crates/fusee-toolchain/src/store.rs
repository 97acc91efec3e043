//! The disk cache: values under keys, in a private folder that any number of processes share.
//!
//! An entry is a file named for its key's hash. It holds [`MAGIC`], a checksum of the rest, the
//! key's length, the whole key and the value. It appears by a rename, so it is never seen in part,
//! and none is locked or flushed: what a crash of the machine tears fails its checksum.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_128;

use crate::scratch::unique_name;
use crate::warn;

/// Starts an entry. It ends in the version of the format.
const MAGIC: &[u8] = b"fusee cache 1\n";
/// The file whose length counts the blocks written since the last trim.
const LEDGER: &str = "written.fusee";
/// The least that a file takes on a disk.
const BLOCK: u64 = 4096;
/// A trim leaves this share of the limit free, and the next is due when that much has been written.
const SLACK: u64 = 8;
const UNFINISHED: &str = "unfinished";
/// An unfinished file of this age is one whose writer was killed.
const ABANDONED: Duration = Duration::from_secs(600);

/// A sort of entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    /// Assembled kernels.
    Code,
    /// What measuring chose.
    Tuning,
}

impl Shelf {
    /// Every sort.
    pub const ALL: [Shelf; 2] = [Shelf::Code, Shelf::Tuning];

    /// The extension of its files.
    pub fn name(self) -> &'static str {
        ["code", "tuning"][self as usize]
    }
}

/// How much a shelf holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of entries.
    pub entries: usize,
    /// Their size on the disk.
    pub bytes: u64,
}

/// The disk cache. Trouble with the disk costs only the caching, and is warned of once.
pub struct Store {
    folder: Option<PathBuf>,
    limit: u64,
    usable: OnceLock<bool>,
    write_warning: Once,
}

/// A lock that [`Store::lock`] gave. Dropping it lets go, and so does the end of its process.
pub struct Held(File);

impl Drop for Held {
    fn drop(&mut self) {
        // Closing would not do, since a forked child may have the file open too.
        let _ = self.0.unlock();
    }
}

/// A file of ours.
struct Listed {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

impl Store {
    /// The size to which a client's cache may grow.
    pub const LIMIT: u64 = 1 << 30;

    /// A store of at most `limit` bytes. With no folder it keeps nothing.
    pub fn new(folder: Option<PathBuf>, limit: u64) -> Self {
        Self { folder, limit, usable: OnceLock::new(), write_warning: Once::new() }
    }

    /// The folder, which may not exist yet.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Why the folder is not trusted, if it exists and is not.
    pub fn objection(&self) -> Option<&'static str> {
        let folder = self.folder()?.metadata().ok()?;
        if folder.is_dir() { objection(&folder) } else { Some("it is not a folder") }
    }

    /// The value that was stored under `key`, if it is there and whole.
    pub fn get(&self, shelf: Shelf, key: &[u8]) -> Option<Vec<u8>> {
        let mut options = OpenOptions::new();
        // A pipe in an entry's place must not block.
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = options.open(self.ready()?.join(file_name(shelf, key))).ok()?;
        let about = file.metadata().ok()?;
        if !about.is_file() || about.len() > self.limit || objection(&about).is_some() {
            return None;
        }
        let mut entry = Vec::new();
        file.read_to_end(&mut entry).ok()?;
        let value = decode(&entry, key)?.to_vec();
        // The entries that were used longest ago go first.
        let _ = file.set_modified(SystemTime::now());
        Some(value)
    }

    /// Stores `value` under `key`.
    pub fn put(&self, shelf: Shelf, key: &[u8], value: &[u8]) {
        let Some(folder) = self.ready() else { return };
        let entry = encode(key, value);
        if entry.len() as u64 > self.limit / SLACK {
            return;
        }
        let written = (self.make_room(folder, entry.len() as u64))
            .and_then(|()| write_atomically(&folder.join(file_name(shelf, key)), &entry));
        if let Err(why) = written {
            let message = format!("nothing is added to the cache in {}: {why}", folder.display());
            self.write_warning.call_once(|| warn(&message));
        }
    }

    /// Waits until no other user of the folder holds the lock `name`, and takes it. A store with
    /// no folder, or on a disk that cannot lock, gives nothing.
    pub fn lock(&self, name: &[u8]) -> Option<Held> {
        let path = self.ready()?.join(format!("{:032x}.lock", xxh3_128(name)));
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(0o600);
        let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
        loop {
            match file.lock() {
                Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.ok().map(|()| Held(file)),
            }
        }
    }

    /// How much is on `shelf`.
    pub fn usage(&self, shelf: Shelf) -> Usage {
        let entries = self.list(&[shelf.name()]);
        Usage { entries: entries.len(), bytes: entries.iter().map(|entry| entry.bytes).sum() }
    }

    /// Removes every entry, and no other file.
    pub fn clear(&self) -> io::Result<()> {
        let files = self.list(&[Shelf::Code.name(), Shelf::Tuning.name(), UNFINISHED]);
        let ledger = self.folder().map(|folder| folder.join(LEDGER));
        files.into_iter().map(|file| file.path).chain(ledger).try_for_each(|path| {
            match fs::remove_file(path) {
                Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        })
    }

    /// The folder, if it is there or can be made, and is trusted.
    fn ready(&self) -> Option<&Path> {
        let folder = self.folder()?;
        let check = || {
            let trouble = create_private(folder).err().map(|why| why.to_string());
            let trouble = self.objection().map(str::to_owned).or(trouble);
            let note = |why: &String| {
                warn(&format!("the cache in {} is not used: {why}", folder.display()))
            };
            trouble.inspect(note).is_none()
        };
        self.usable.get_or_init(check).then_some(folder)
    }

    /// Counts an entry that is about to be written, and trims if that is due. Listing the folder at
    /// every write would cost more than assembling, so the processes keep count in a file, each
    /// appending a byte for a block.
    fn make_room(&self, folder: &Path, bytes: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let open = || options.open(folder.join(LEDGER));
        // The user may have removed the folder since it was checked.
        let mut ledger = open().or_else(|_| create_private(folder).and_then(|()| open()))?;
        let blocks = bytes.div_ceil(BLOCK);
        if (ledger.metadata()?.len() + blocks) * BLOCK > self.limit / SLACK {
            ledger.set_len(0)?;
            self.trim();
        }
        ledger.write_all(&vec![b'.'; blocks as usize])
    }

    fn trim(&self) {
        let abandoned = |file: &Listed| file.used.elapsed().is_ok_and(|age| age > ABANDONED);
        let mut doomed: Vec<_> = self.list(&[UNFINISHED]).into_iter().filter(abandoned).collect();
        let mut entries = self.list(&Shelf::ALL.map(Shelf::name));
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        let mut kept = 0;
        doomed.extend(entries.into_iter().skip_while(|entry| {
            kept += entry.bytes;
            kept <= self.limit - self.limit / SLACK
        }));
        // Another process may have been quicker.
        doomed.iter().for_each(|file| _ = fs::remove_file(&file.path));
    }

    /// The files that are named as ours are, with one of these extensions.
    fn list(&self, extensions: &[&str]) -> Vec<Listed> {
        let files = self.folder().and_then(|folder| folder.read_dir().ok());
        let listed = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let hash = name.split('.').next()?;
            let ours = hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
            (ours && extensions.contains(&name.rsplit_once('.')?.1)).then_some(())?;
            let about = file.metadata().ok()?;
            let bytes = about.len().next_multiple_of(BLOCK);
            Some(Listed { path: file.path(), bytes, used: about.modified().ok()? })
        };
        files.into_iter().flatten().flatten().filter_map(listed).collect()
    }
}

/// Whoever can write an entry can run code on our GPU.
fn objection(file: &Metadata) -> Option<&'static str> {
    // SAFETY: this call has no requirements, and cannot fail.
    if file.uid() != unsafe { libc::geteuid() } {
        return Some("it belongs to another user");
    }
    (file.mode() & 0o022 != 0).then_some("other users can write to it")
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn file_name(shelf: Shelf, key: &[u8]) -> String {
    format!("{:032x}.{}", xxh3_128(key), shelf.name())
}

fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let unfinished = path.with_extension(format!("{}.{UNFINISHED}", unique_name()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
    let written = file.write_all(contents).and_then(|()| fs::rename(&unfinished, path));
    written.inspect_err(|_| _ = fs::remove_file(&unfinished))
}

fn encode(key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut entry = [MAGIC, &[0; 16], &(key.len() as u64).to_le_bytes(), key, value].concat();
    let (checksum, rest) = entry[MAGIC.len()..].split_at_mut(16);
    checksum.copy_from_slice(&xxh3_128(rest).to_le_bytes());
    entry
}

fn decode<'a>(entry: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let (checksum, rest) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
    let value = rest.strip_prefix(&(key.len() as u64).to_le_bytes())?.strip_prefix(key)?;
    (u128::from_le_bytes(*checksum) == xxh3_128(rest)).then_some(value)
}
