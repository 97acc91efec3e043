//! The sorting kernels, against a stable sort.

use fusee_graph::{DType, RadixSort, Routine, Type};
use fusee_kernel::lane;
use fusee_plan::LibraryCall;
use fusee_ptx::{Arch, BUSY, Sequence, routine_kernels};

use crate::harness::{ARCHES, assemble, random, simulate};

/// Ways to make a key of random bits and a position.
const PATTERNS: [fn(u64, usize) -> u64; 4] = [
    |bits, _| bits,
    |bits, _| [0, 1, 1 << 31, 1 << 32, u64::MAX][bits as usize % 5],
    |_, _| u64::MAX,
    |_, position| !position as u64,
];

fn kernels_of(
    routine: Routine,
    shape: [usize; 2],
    operands: &[DType],
    arch: Arch,
    busy: u32,
) -> Sequence {
    let operands = operands.iter().map(|&dtype| Type::new(dtype, &shape)).collect();
    routine_kernels(&LibraryCall { routine, operands, results: Vec::new() }, arch, busy).unwrap()
}

fn argsort(rows: usize, length: usize, keep: usize, key: DType, arch: Arch) -> Sequence {
    kernels_of(Routine::ArgSort(keep), [rows, length], &[key], arch, BUSY)
}

fn bytes(elements: impl IntoIterator<Item = u64>, size: usize) -> Vec<u8> {
    elements.into_iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect()
}

/// Whether `sort` makes the `expected` results of the `operands`.
fn gives(sort: &Sequence, operands: &[Vec<u8>], expected: &[Vec<u8>]) -> bool {
    sort.kernels.iter().for_each(|kernel| lane::check(kernel).unwrap());
    let sizes = expected.iter().map(Vec::len).chain([sort.scratch]);
    let mut buffers = operands.to_vec();
    buffers.extend(sizes.map(|size| vec![0xee; size]));
    for launch in &sort.launches {
        simulate(&sort.kernels[launch.kernel], Arch::SM_90, &mut buffers, &[launch.argument]);
    }
    buffers[..buffers.len() - 1] == [operands, expected].concat()
}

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

        let sort = argsort(rows, length, keep, dtype, Arch::SM_90);
        let is_right = gives(&sort, &[bytes(keys, size)], &[expected]);
        assert!(is_right, "{keep} of {rows} x {length} {dtype:?}, pattern {pattern}");
    }
}

/// `dtypes` are those of the keys and of what they carry.
fn check_radix(
    sort: RadixSort,
    shape @ [rows, length]: [usize; 2],
    dtypes: &[DType],
    pattern: usize,
    busy: u32,
) {
    let column = |seed: usize| random((length + seed) as u64).take(rows * length).collect();
    let mut columns: Vec<Vec<u64>> = (0..dtypes.len()).map(column).collect();
    for (position, key) in columns[0].iter_mut().enumerate() {
        *key = PATTERNS[pattern](*key, position) & u64::MAX >> (64 - sort.bits);
    }
    let mut order = Vec::from_iter(0..rows * length);
    order.sort_by_key(|&at| (at / length, columns[0][at]));

    let (mut operands, mut expected) = (Vec::new(), Vec::new());
    for (column, dtype) in columns.iter().zip(dtypes) {
        operands.push(bytes(column.iter().copied(), dtype.size()));
        expected.push(bytes(order.iter().map(|&at| column[at]), dtype.size()));
    }
    expected.extend(sort.positions.then(|| bytes(order.iter().map(|at| (at % length) as u64), 4)));
    let kernels = kernels_of(Routine::RadixSort(sort), shape, dtypes, Arch::SM_90, busy);
    let is_right = gives(&kernels, &operands, &expected[usize::from(!sort.keys)..]);
    assert!(is_right, "{sort:?} of {shape:?} {dtypes:?}, pattern {pattern}");
}

#[test]
fn radix_sorts_of_every_number_of_passes_with_every_result() {
    let keys =
        [(1, DType::U8), (13, DType::U16), (20, DType::U32), (32, DType::U32), (33, DType::U64)];
    let carried: [&[DType]; 3] = [&[], &[DType::F64, DType::I8], &[DType::BF16]];
    for (row, (bits, key)) in keys.into_iter().enumerate() {
        for (case, (keys, positions)) in
            [(true, false), (false, true), (true, true)].into_iter().enumerate()
        {
            let dtypes = [&[key], carried[(row + case) % 3]].concat();
            check_radix(RadixSort { bits, keys, positions }, [2, 1100], &dtypes, case % 2, BUSY);
        }
    }
    let values_alone = RadixSort { bits: 64, keys: false, positions: false };
    check_radix(values_alone, [1, 1500], &[DType::U64, DType::F32], 0, BUSY);
}

#[test]
fn radix_sorts_around_whole_tiles() {
    let sort = RadixSort { bits: 16, keys: true, positions: true };
    for (case, length) in
        [1, 33, 1023, 1024, 1025, 2048, 7 * 1024, 8 * 1024 + 1].into_iter().enumerate()
    {
        check_radix(sort, [1 + case % 3, length], &[DType::U16], case % 4, BUSY);
    }
}

#[test]
fn radix_sorts_that_fill_the_card() {
    let sort = RadixSort { bits: 12, keys: true, positions: true };
    check_radix(sort, [1, 8193], &[DType::U32], 0, 1);
    check_radix(RadixSort { positions: false, ..sort }, [1, 20_000], &[DType::U16], 1, 1);
    // Blocks count several tiles, and the last of a row fewer.
    check_radix(
        RadixSort { bits: 7, ..sort },
        [2, 13_000],
        &[DType::U8, DType::U64, DType::U64],
        0,
        1,
    );
}

#[test]
fn radix_kernels_assemble() {
    let sort = Routine::RadixSort(RadixSort { bits: 64, keys: true, positions: true });
    for arch in ARCHES {
        let sort = kernels_of(sort.clone(), [3, i32::MAX as usize], &[DType::U64; 3], arch, BUSY);
        assert!(sort.kernels.iter().all(|kernel| kernel.scratch <= arch.shared_bytes()));
        assemble(&sort.kernels, arch);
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
