//! `fusee cache`: shows or empties the disk cache.

use clap::Args;
use fusee::internal::{Error, Result, toolchain};
use fusee_toolchain::{Shelf, Store, Usage};

/// Shows the disk cache of compiled GPU code, which FUSEE_CACHE moves or turns off.
#[derive(Args)]
pub struct Options {
    /// Remove every entry first
    #[arg(long)]
    clear: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let toolchain = toolchain(&fusee::Options::from_env()?);
    let store = toolchain.store();
    if options.clear {
        store.clear().map_err(|why| Error::invalid(format!("cannot clear the cache: {why}")))?;
    }
    let lines = describe(store).into_iter().map(|(label, text)| format!("{label:<7} {text}\n"));
    crate::print(&lines.collect::<String>())
}

/// Where the cache is and what it holds, as labelled lines.
pub fn describe(store: &Store) -> Vec<(&'static str, String)> {
    let Some(folder) = store.folder() else {
        return vec![("folder", "none: it is off".to_owned())];
    };
    let mut lines = vec![("folder", folder.display().to_string())];
    lines.extend(store.objection().map(|why| ("warning", format!("it is not used, as {why}"))));
    for shelf in Shelf::ALL {
        let Usage { entries, bytes } = store.usage(shelf);
        let noun = if entries == 1 { "entry" } else { "entries" };
        lines.push((
            shelf.name(),
            format!("{entries} {noun}, {:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        ));
    }
    lines.push(("limit", format!("{} MiB", Store::LIMIT >> 20)));
    lines
}
