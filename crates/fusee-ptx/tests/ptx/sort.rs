//! The sorting kernels, against a stable sort.

use fusee_graph::DType;
use fusee_kernel::lane;
use fusee_ptx::{Arch, Sort, argsort};

use crate::harness::{ARCHES, assemble, random, simulate};

/// Ways to make a key of random bits and a position.
const PATTERNS: [fn(u64, usize) -> u64; 4] = [
    |bits, _| bits,
    |bits, _| [0, 1, 1 << 31, 1 << 32, u64::MAX][bits as usize % 5],
    |_, _| u64::MAX,
    |_, position| !position as u64,
];

fn check(rows: usize, length: usize, keep: usize, pattern: usize) {
    for (dtype, size) in [(DType::U32, 4), (DType::U64, 8)] {
        let key =
            |(position, bits)| PATTERNS[pattern](bits, position) & u64::MAX >> (64 - 8 * size);
        let keys: Vec<_> = random(length as u64).take(rows * length).enumerate().map(key).collect();
        let least = |row: &[u64]| {
            let mut positions: Vec<_> = (0..length as u32).collect();
            positions.sort_by_key(|&position| row[position as usize]);
            positions.into_iter().take(keep)
        };
        let expected: Vec<_> =
            keys.chunks(length).flat_map(least).flat_map(u32::to_le_bytes).collect();

        let Sort { scratch, kernels, launches } = argsort(rows, length, keep, dtype, Arch::SM_90);
        kernels.iter().for_each(|kernel| lane::check(kernel).unwrap());
        let keys = keys.iter().flat_map(|key| key.to_le_bytes().into_iter().take(size)).collect();
        let mut buffers = [keys, vec![0xee; expected.len()], vec![0xee; scratch]];
        for launch in launches {
            simulate(&kernels[launch.kernel], Arch::SM_90, &mut buffers, &[launch.argument]);
        }
        assert!(buffers[1] == expected, "{keep} of {rows} x {length} {dtype:?}, pattern {pattern}");
    }
}

#[test]
fn short_rows() {
    for length in (1..=20).chain([31, 36, 37, 64, 100, 289, 1000]) {
        check(if length < 40 { 131 } else { 5 }, length, length, length % 2);
        check(3, length, length.div_ceil(3), length % 4);
    }
}

#[test]
fn rows_of_several_tiles() {
    for (pattern, length) in [2304, 2305, 4096, 4608, 4609, 9217].into_iter().enumerate() {
        check(2, length, length, pattern % 4);
    }
    check(1, 23_000, 23_000, 0);
    check(2, 14_000, 300, 1);
    check(1, 23_000, 5000, 3);
}

#[test]
fn a_few_keys_of_long_rows() {
    for pattern in 0..PATTERNS.len() {
        check(3, 1025, 1, pattern);
        check(2, 6401, 50, pattern);
    }
    check(1, 40_001, 3, 0);
    check(2, 20_001, 150, 1);
}

#[test]
fn a_few_keys_are_found_without_room_to_sort_all() {
    let (rows, length) = (64, 50_000);
    assert!(argsort(rows, length, 50, DType::U32, Arch::SM_90).scratch < rows * length / 4);
}

#[test]
fn nothing_to_do() {
    for (rows, length, keep) in [(0, 5, 5), (5, 0, 0), (5, 5, 0)] {
        assert!(argsort(rows, length, keep, DType::U32, Arch::SM_90).launches.is_empty());
    }
}

#[test]
fn kernels_assemble() {
    for (arch, dtype) in ARCHES.into_iter().zip([DType::U32, DType::U64, DType::U32]) {
        assemble(&argsort(3, i32::MAX as usize, 500, dtype, arch).kernels, arch);
    }
}
