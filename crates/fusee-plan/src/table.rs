//! The lists of a plan, in which equal entries appear once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(crate) struct Table<T> {
    pub entries: Vec<T>,
    positions: FxHashMap<T, usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table { entries: Vec::new(), positions: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    /// The position of `entry`.
    pub fn insert(&mut self, entry: T) -> usize {
        *self.positions.entry(entry).or_insert_with_key(|entry| {
            self.entries.push(entry.clone());
            self.entries.len() - 1
        })
    }
}
