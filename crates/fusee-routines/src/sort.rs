//! Stable ascending argsort of rows of unsigned keys, whole or cut short.

use bytemuck::Pod;

use crate::number::{elements, elements_mut};
use crate::scratch::Scratch;
use crate::workers::{Shared, Workers, for_batch, part, task_count};

/// For each row of keys, the positions of its `keep` smallest in order. Equal keys keep their order.
#[derive(Clone, Copy, Debug)]
pub struct Argsort {
    /// Whether keys are `u64` rather than `u32`.
    pub wide_keys: bool,
    /// The number of rows.
    pub rows: usize,
    /// The keys in a row: at most `i32::MAX`.
    pub length: usize,
    /// The positions wanted from each row: at most `length`.
    pub keep: usize,
}

/// Below this many keys a comparison sort beats the radix sort's fixed costs.
const RADIX_FROM: usize = 512;
/// The bits of a radix digit, whose counts must stay in the level-1 cache.
const WIDEST_DIGIT: u32 = 11;

impl Argsort {
    /// Reads `keys`, `[rows, length]`, and writes `positions`, `i32[rows, keep]`.
    pub fn run(&self, keys: &[u8], positions: &mut [u8], workers: &dyn Workers) {
        assert!(self.keep <= self.length && i32::try_from(self.length).is_ok());
        if self.wide_keys {
            self.run_on::<u64>(elements(keys), elements_mut(positions), workers);
        } else {
            self.run_on::<u32>(elements(keys), elements_mut(positions), workers);
        }
    }

    fn run_on<K: Key>(&self, keys: &[K], positions: &mut [u32], workers: &dyn Workers) {
        let Self { rows, length, keep, .. } = *self;
        if keep == 0 {
            return;
        }
        let selects = keep <= length / 16;
        let cycles = if selects { length + 100 * keep } else { 20 * length };
        let positions = Shared::new(positions);
        for_batch(workers, rows, cycles, &|rows, workers| {
            let mut entries = Scratch::new(if selects { 2 * keep + BLOCK } else { 2 * length });
            for row in rows {
                let keys = &keys[row * length..][..length];
                let sorted = if selects {
                    select(keys, keep, &mut entries)
                } else {
                    sort(keys, &mut entries, workers)
                };
                // SAFETY: each row belongs to one task.
                let positions = unsafe { positions.slice(row * keep, keep) };
                for (position, &entry) in positions.iter_mut().zip(sorted) {
                    *position = K::position(entry);
                }
            }
        });
    }
}

trait Key: Pod + Ord + Send + Sync + Into<u64> {
    /// A key above its position, so that entries are distinct and their order is the stable one.
    type Entry: Pod + Ord + Send + Sync;
    /// Keys are mostly floats, whose sign and exponent tell few of them apart.
    const EXPONENT_BITS: u32;

    fn entry(self, position: usize) -> Self::Entry;
    fn key(entry: Self::Entry) -> Self;
    fn position(entry: Self::Entry) -> u32;
}

macro_rules! key {
    ($key:ty, $entry:ty, $exponent_bits:literal) => {
        impl Key for $key {
            type Entry = $entry;
            const EXPONENT_BITS: u32 = $exponent_bits;

            fn entry(self, position: usize) -> $entry {
                <$entry>::from(self) << <$key>::BITS | position as $entry
            }

            fn key(entry: $entry) -> Self {
                (entry >> <$key>::BITS) as $key
            }

            fn position(entry: $entry) -> u32 {
                entry as u32
            }
        }
    };
}
key!(u32, u64, 9);
key!(u64, u128, 12);

/// How many keys `select` rejects with one branch.
const BLOCK: usize = 32;

/// The `keep` smallest entries in order. A key is a candidate only if it beats the worst of the
/// best `keep` so far, which soon rejects nearly all.
fn select<'a, K: Key>(keys: &[K], keep: usize, room: &'a mut [K::Entry]) -> &'a [K::Entry] {
    let mut count = 2 * keep;
    for (position, key) in keys[..count].iter().enumerate() {
        room[position] = key.entry(position);
    }
    let mut bound = keys[0];
    for (block, keys) in keys[2 * keep..].chunks(BLOCK).enumerate() {
        if count >= 2 * keep {
            bound = K::key(*room[..count].select_nth_unstable(keep - 1).1);
            count = keep;
        }
        if keys.iter().fold(false, |any, &key| any | (key < bound)) {
            for (offset, &key) in keys.iter().enumerate() {
                room[count] = key.entry(2 * keep + block * BLOCK + offset);
                count += usize::from(key < bound);
            }
        }
    }
    room[..count].sort_unstable();
    &room[..keep]
}

/// All entries in order. `room` holds two for each key.
///
/// A radix sort takes only as many leading bits as should tell nearly all keys apart. The few runs
/// that tie on those are then put in order by comparisons.
fn sort<'a, K: Key>(keys: &[K], room: &'a mut [K::Entry], workers: &dyn Workers) -> &'a [K::Entry] {
    let (mut entries, mut spare) = room.split_at_mut(keys.len());
    for (position, (entry, &key)) in entries.iter_mut().zip(keys).enumerate() {
        *entry = key.entry(position);
    }
    if keys.len() < RADIX_FROM {
        entries.sort_unstable();
        return entries;
    }
    let varying: u64 = keys.iter().fold(0, |varying, &key| varying | (key.into() ^ keys[0].into()));
    let top = u64::BITS - varying.leading_zeros();
    let bits = top.saturating_sub(varying.trailing_zeros());
    let order = keys.len().ilog2();
    let passes = bits.min(order + K::EXPONENT_BITS).div_ceil(WIDEST_DIGIT);
    let width = bits.div_ceil(passes.max(1)).min(WIDEST_DIGIT).min(order + 1);
    let lowest = top.saturating_sub(passes * width);
    for pass in 0..passes {
        distribute::<K>(entries, spare, lowest + pass * width, width, workers);
        std::mem::swap(&mut entries, &mut spare);
    }
    if passes * width < bits {
        sort_ties(entries, |entry| K::key(entry).into() >> lowest);
    }
    entries
}

/// Sorts `entries`, which are already in order of their `prefix`.
fn sort_ties<E: Copy + Ord>(mut entries: &mut [E], prefix: impl Fn(E) -> u64) {
    while let Some(at) = entries.windows(2).position(|pair| pair[0] > pair[1]) {
        let differs = |&entry: &E| prefix(entry) != prefix(entries[at]);
        let start = entries[..at].iter().rposition(differs).map_or(0, |before| before + 1);
        let end = entries[at..].iter().position(differs).map_or(entries.len(), |after| at + after);
        entries[start..end].sort_unstable();
        entries = &mut entries[end..];
    }
}

/// One pass of the radix sort: orders entries stably by `width` bits of the key, from bit `shift`.
fn distribute<K: Key>(
    from: &[K::Entry],
    to: &mut [K::Entry],
    shift: u32,
    width: u32,
    workers: &dyn Workers,
) {
    let buckets = 1usize << width;
    let bucket = move |entry| (K::key(entry).into() >> shift) as usize & (buckets - 1);
    let tasks = task_count(workers, from.len()).min(workers.threads());
    let share = |task| &from[part(from.len(), 1, tasks, task)];

    let mut cursors = Scratch::<u32>::new(tasks * buckets);
    let counts = Shared::new(&mut cursors);
    workers.run(tasks, &|task| {
        // SAFETY: each task has its own row of counts.
        let counts = unsafe { counts.slice(task * buckets, buckets) };
        counts.fill(0);
        count(share(task), bucket, counts);
    });

    let mut next = 0;
    let mut advance = |cursor: &mut u32| next += std::mem::replace(cursor, next);
    if tasks == 1 {
        cursors.iter_mut().for_each(advance);
    } else {
        for bucket in 0..buckets {
            cursors[bucket..].iter_mut().step_by(buckets).for_each(&mut advance);
        }
    }

    let (cursors, to) = (Shared::new(&mut cursors), Shared::new(to));
    workers.run(tasks, &|task| {
        // SAFETY: each task has its own row of cursors.
        let cursors = unsafe { cursors.slice(task * buckets, buckets) };
        // SAFETY: the counts reserve each place for one entry of one task.
        unsafe { scatter(share(task), bucket, cursors, to) };
    });
}

fn count<E: Copy>(entries: &[E], bucket: impl Fn(E) -> usize, counts: &mut [u32]) {
    entries.iter().for_each(|&entry| counts[bucket(entry)] += 1);
}

/// Writes each entry at its bucket's cursor, which then moves on. No one else may use those places.
unsafe fn scatter<E: Copy>(
    entries: &[E],
    bucket: impl Fn(E) -> usize,
    cursors: &mut [u32],
    to: Shared<'_, E>,
) {
    for &entry in entries {
        let cursor = &mut cursors[bucket(entry)];
        let place = std::mem::replace(cursor, *cursor + 1);
        // SAFETY: the caller's promise.
        unsafe { to.slice(place as usize, 1)[0] = entry };
    }
}
