//! Tries for the memory that `gemm` and `faer` are about to take, since they abort if refused.

use std::cell::Cell;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::LocalKey;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use gemm_common::cache::CACHE_INFO;
use gemm_common::gemm::L2_SLAB;

use crate::scratch::probe;

/// Less than this is not tried for: a process that lacks it cannot report an error either.
const LEAST_BYTES: usize = 32 << 10;
/// For alignment, and the allocator's own records.
const SLACK_BYTES: usize = 64 << 10;

/// Has `take` allocate up to `bytes` that a library keeps for this thread, unless that is `done`.
fn once_for_thread(done: &'static LocalKey<Cell<bool>>, bytes: fn() -> usize, take: fn()) {
    /// Threads begin together, and must not all count on the same room.
    static TURN: Mutex<()> = Mutex::new(());
    if !done.get() {
        let bytes = bytes() + SLACK_BYTES;
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        probe(bytes);
        take();
        done.set(true);
    }
}

/// Comes before `gemm` multiplies matrices of these extents.
pub(crate) fn before_gemm<T>(rows: usize, columns: usize, depth: usize) {
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    once_for_thread(&DONE, || CACHE_INFO[1].cache_bytes, || L2_SLAB.with(|_| ()));
    // Each call packs both operands, in whole register tiles, to a depth that suits the cache.
    let packed_depth = depth.min(CACHE_INFO[0].cache_bytes.max(32 << 10) / 16);
    let bytes = (rows.next_multiple_of(32) + columns + 8) * packed_depth * size_of::<T>();
    if bytes >= LEAST_BYTES {
        probe(bytes);
    }
}

/// Comes before any part of `faer` that multiplies matrices.
pub(crate) fn before_faer() {
    /// The least order that `faer` does not multiply in registers.
    const ORDER: usize = 17;
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    once_for_thread(&DONE, kept_by_faer, || {
        let (zeros, mut product) = ([0.0; ORDER * ORDER], [0.0; ORDER * ORDER]);
        let zeros = MatRef::from_column_major_slice(&zeros, ORDER, ORDER);
        let product = MatMut::from_column_major_slice_mut(&mut product, ORDER, ORDER);
        matmul(product, Accum::Replace, zeros, zeros, 1.0f64, Par::Seq);
    });
}

/// On x86-64, `faer` keeps twice the size of all the last-level caches. Elsewhere it uses `gemm`.
fn kept_by_faer() -> usize {
    let [_, second, third] = CACHE_INFO.map(|cache| cache.cache_bytes);
    if !cfg!(target_arch = "x86_64") {
        return second;
    }
    // Sizes that come from this folder are the share of one thread, of which a core may have two.
    let are_shares = Path::new("/sys/devices/system/cpu").is_dir();
    let shares = if are_shares { 2 * num_cpus::get_physical() } else { 1 };
    2 * (third * shares).max(8 * second).max(2 << 20)
}
