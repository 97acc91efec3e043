//! The repository is laid out as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// For each crate, the crates of the workspace that it depends on.
type Dependencies = BTreeMap<String, BTreeSet<String>>;

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// The names in a cell of the table, which may leave out `fusee-`.
fn names(cell: &str) -> impl Iterator<Item = String> {
    let names = cell.split([',', ' ', '`']).filter(|name| !name.is_empty());
    names.map(|name| if name.starts_with("fusee") { name.into() } else { format!("fusee-{name}") })
}

fn documented() -> Dependencies {
    let page = fs::read_to_string(crates().join("../docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Crate |")).skip(2);
    let mut dependencies = Dependencies::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').collect();
        dependencies.extend(names(cells[1]).map(|name| (name, names(cells[3]).collect())));
    }
    dependencies
}

/// Those of tests do not count.
fn declared(manifest: &str) -> BTreeSet<String> {
    let (mut dependencies, mut section) = (BTreeSet::new(), "");
    for line in manifest.lines() {
        if line.starts_with('[') {
            section = line;
        } else if line.starts_with("fusee")
            && (section == "[dependencies]" || section.ends_with(".dependencies]"))
        {
            dependencies.extend(line.split(['.', ' ']).next().map(str::to_owned));
        }
    }
    dependencies
}

#[test]
fn each_crate_depends_on_those_that_the_architecture_page_lists() {
    let mut documented = documented();
    for folder in entries(crates()) {
        let Ok(manifest) = fs::read_to_string(folder.join("Cargo.toml")) else { continue };
        let name = folder.file_name().unwrap().to_str().unwrap();
        assert_eq!(documented.remove(name), Some(declared(&manifest)), "the row of {name}");
    }
    assert!(documented.is_empty(), "no crate has these rows: {documented:?}");
}

#[test]
fn each_module_opens_by_saying_what_its_job_is() {
    let (mut pending, mut silent, mut count) = (vec![crates().to_owned()], Vec::new(), 0);
    while let Some(path) = pending.pop() {
        if path.is_dir() && !path.ends_with("target") {
            pending.extend(entries(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            count += 1;
            if !fs::read_to_string(&path).unwrap().starts_with("//! ") {
                silent.push(path);
            }
        }
    }
    assert!(count > 0 && silent.is_empty(), "these have no `//!` line: {silent:#?}");
}
