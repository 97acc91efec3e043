//! The disk cache under damage, distrust, a full disk and killed writers.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use fusee_toolchain::{Shelf, Store};

use crate::{Folder, again, child_folder, succeed, this_program};

const CODE: Shelf = Shelf::Code;

fn store(root: &Path, limit: u64) -> Store {
    Store::new(Some(root.join("cache")), limit)
}

fn entries(folder: &Folder) -> Vec<PathBuf> {
    let mut files = folder.files("cache");
    files.retain(|file| !file.ends_with("written.fusee"));
    files
}

/// The one right value of a key.
fn value(key: u8) -> Vec<u8> {
    vec![key; 1000 + 900 * usize::from(key)]
}

#[test]
fn a_damaged_older_or_misplaced_entry_is_a_miss_and_is_replaced() {
    let folder = Folder::new();
    let store = store(&folder.0, Store::LIMIT);
    store.put(CODE, b"key", b"value");
    let path = entries(&folder).remove(0);
    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped, &whole[..position]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(store.get(CODE, b"key"), None);
        }
    }
    store.put(CODE, b"kez", b"other");
    fs::rename(entries(&folder).into_iter().find(|other| *other != path).unwrap(), &path).unwrap();
    assert_eq!(store.get(CODE, b"key"), None);
    store.put(CODE, b"key", b"value");
    assert_eq!(store.get(CODE, b"key").unwrap(), b"value");
    assert_eq!(store.get(Shelf::Tuning, b"key"), None);
}

#[test]
fn what_we_make_is_private_and_what_others_can_write_is_not_trusted() {
    let folder = Folder::new();
    let fresh = || store(&folder.0, Store::LIMIT);
    fresh().put(CODE, b"key", b"value");
    for path in [folder.0.join("cache"), entries(&folder).remove(0)] {
        let private = path.metadata().unwrap().permissions();
        assert_eq!(private.mode() & 0o077, 0);
        for others in [0o020, 0o002] {
            fs::set_permissions(&path, Permissions::from_mode(private.mode() | others)).unwrap();
            assert_eq!(fresh().get(CODE, b"key"), None);
            assert_eq!(fresh().objection().is_some(), path.is_dir());
        }
        fs::set_permissions(&path, private).unwrap();
        assert!(fresh().get(CODE, b"key").is_some());
    }
}

#[test]
fn it_stays_within_its_limit_keeps_what_is_used_and_removes_only_its_own_files() {
    let (folder, limit) = (Folder::new(), 1 << 20);
    let store = store(&folder.0, limit);
    store.put(CODE, b"favourite", b"value");
    let [mine, abandoned] =
        ["notes.code".to_owned(), format!("{:032}.7.unfinished", 0)].map(|name| {
            let path = folder.0.join("cache").join(name);
            File::create(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            path
        });
    for key in 0..100 {
        store.put(CODE, &[key], &value(key));
        assert!(store.usage(CODE).bytes <= limit);
        assert!(store.get(CODE, b"favourite").is_some());
    }
    assert!(store.get(CODE, &[0]).is_none() && store.get(CODE, &[99]).is_some());
    assert!(!abandoned.exists());
    store.clear().unwrap();
    assert_eq!(folder.files("cache"), [mine]);

    fs::remove_dir_all(folder.0.join("cache")).unwrap();
    store.put(CODE, b"key", b"value");
    assert!(store.get(CODE, b"key").is_some());
}

#[test]
fn a_full_or_read_only_disk_costs_only_the_caching() {
    let Some(root) = child_folder() else {
        // Writes past this limit fail, as they do on a full disk.
        let (folder, mut limited) = (Folder::new(), Command::new("sh"));
        limited.args(["-c", r#"trap "" XFSZ; ulimit -f 4; exec "$0" "$@""#]);
        limited.arg(this_program().get_program());
        let said = succeed(&mut again(limited, &folder.0));
        assert_eq!(said.matches("fusee: warning").count(), 2, "{said}");
        return assert_eq!(entries(&folder), [] as [&Path; 0]);
    };
    for store in [store(&root, Store::LIMIT), store(Path::new("/proc"), Store::LIMIT)] {
        for key in [50, 60] {
            store.put(CODE, &[key], &value(key));
            assert_eq!(store.get(CODE, &[key]), None);
        }
    }
}

#[test]
fn killing_eight_writers_a_hundred_times_leaves_no_wrong_entry() {
    const KEYS: u8 = 64;
    // Less than the values take together, so the writers also trim.
    const LIMIT: u64 = 1 << 20;
    let check =
        |store: &Store, key| store.get(CODE, &[key]).inspect(|found| assert!(*found == value(key)));
    if let Some(root) = child_folder() {
        let store = store(&root, LIMIT);
        eprintln!("writing");
        // The count only ends a writer whose parent has died.
        for key in (std::process::id()..).take(100_000).map(|turn| turn as u8 % KEYS) {
            store.put(CODE, &[key], &value(key));
            check(&store, key.wrapping_mul(7) % KEYS);
        }
        return;
    }
    let (folder, mut hits) = (Folder::new(), 0);
    for round in 0..100 {
        let mut command = again(this_program(), &folder.0);
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut writers = [(); 8].map(|()| command.spawn().unwrap());
        BufReader::new(writers[0].stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        std::thread::sleep(Duration::from_micros(round * 37 % 2000));
        writers.iter_mut().for_each(|writer| writer.kill().unwrap());
        for mut writer in writers {
            assert!(
                writer.wait().unwrap().code().is_none_or(|code| code == 0),
                "one saw a wrong value"
            );
        }
        let store = store(&folder.0, LIMIT);
        hits += (0..KEYS).filter_map(|key| check(&store, key)).count();
    }
    assert!(hits > 100, "{hits}");
}

#[test]
fn a_lock_keeps_out_every_other_opener_of_its_file_until_it_is_dropped() {
    let folder = Folder::new();
    let held = store(&folder.0, Store::LIMIT).lock(b"first").unwrap();
    let rival = File::open(entries(&folder).remove(0)).unwrap();
    assert!(rival.try_lock().is_err());
    assert!(store(&folder.0, Store::LIMIT).lock(b"second").is_some());
    drop(held);
    rival.try_lock().unwrap();
    assert!(Store::new(None, 0).lock(b"first").is_none());
}
