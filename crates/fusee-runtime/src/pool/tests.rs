//! The pool over a source that only counts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

const MIB: usize = 1 << 20;

#[derive(Default)]
struct Counts {
    next: AtomicUsize,
    acquired: AtomicUsize,
    held: AtomicUsize,
}

impl MemorySource for Arc<Counts> {
    fn alignment(&self) -> usize {
        256
    }

    fn granularity(&self) -> usize {
        4096
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        self.acquired.fetch_add(1, Relaxed);
        self.held.fetch_add(bytes, Relaxed);
        Ok(Some(MIB + self.next.fetch_add(bytes, Relaxed)))
    }

    unsafe fn release(&self, _: Address, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
    }
}

fn pool() -> (Pool, Arc<Counts>) {
    let counts = Arc::<Counts>::default();
    (Pool::new(Arc::clone(&counts)), counts)
}

#[test]
fn live_blocks_never_overlap_and_everything_goes_back() {
    let (pool, counts) = pool();
    let mut live: Vec<(Allocation, usize)> = Vec::new();
    let mut seed = 1u64;
    for _ in 0..4000 {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let random = (seed >> 33) as usize;
        if live.len() > random % 64 {
            live.swap_remove(random / 64 % live.len());
            continue;
        }
        let bytes = 1 + random % (1 << (random / 64 % 24));
        let block = pool.allocate(bytes).unwrap();
        let start = block.address();
        assert_eq!(start % 256, 0);
        assert!(live.iter().all(|(b, n)| start + bytes <= b.address() || b.address() + n <= start));
        live.push((block, bytes));
    }
    live.clear();
    pool.trim();
    assert_eq!((pool.stats().in_use, pool.stats().reserved, counts.held.load(Relaxed)), (0, 0, 0));
}

#[test]
fn a_repeating_program_stops_asking_the_system() {
    let (pool, counts) = pool();
    let mut kept = None;
    let mut turn = || {
        drop([3, 5, 2].map(|size| pool.allocate(size * MIB).unwrap()));
        let _arena = pool.allocate(12 * MIB).unwrap();
        kept.replace(pool.allocate(MIB).unwrap());
    };
    (0..5).for_each(|_| turn());
    let warm = counts.acquired.load(Relaxed);
    (0..50).for_each(|_| turn());
    assert_eq!(counts.acquired.load(Relaxed), warm);
}

#[test]
fn a_segment_goes_back_after_a_whole_idle_period() {
    let (pool, _) = pool();
    drop(pool.allocate(8 * MIB).unwrap());
    pool.0.state.with(|state| {
        for reserved in [8 * MIB, 0] {
            let previous = state.blocks.start_sweep();
            pool.0.release_empty(state, previous);
            assert_eq!(state.stats.reserved, reserved);
        }
    });
}

#[test]
fn the_cap_is_an_error_only_when_nothing_free_would_do() {
    let (pool, _) = pool();
    pool.set_limit(100 * MIB);
    drop(pool.allocate(100 * MIB).unwrap());
    let _most = pool.allocate(90 * MIB).unwrap();
    let _tiny = pool.allocate(8).unwrap();
    let error = pool.allocate(20 * MIB).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(
        error.message(),
        "Out of memory allocating 20.00 MiB: 90.00 MiB are in use, and the cap is 100.00 MiB"
    );
}

#[test]
fn more_than_the_address_space_is_an_error() {
    for bytes in [1 << 60, usize::MAX] {
        let error = Pool::new(HostMemory).allocate(bytes).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
}
