//! Products of `bf16` matrices on the units that multiply pairs of them: AMX, and AVX-512 BF16.
//!
//! Those units take subnormal operands and sums for zeros. So packing notes each operand's least
//! magnitude, and a tile in which a subnormal could arise is computed in `f32` instead. The shape
//! alone fixes the tiles, so that choice does not depend on the threads.

use std::arch::asm;
use std::arch::x86_64::*;
use std::sync::OnceLock;
use std::{mem, slice};

use super::{AVX2_F32, uses_avx512};
use crate::product::call::Factor;
use crate::product::epilogue::Finish;
use crate::product::packing::even_block;
use crate::product::stored::{Brain, Stored};
use crate::product::{Problem, Strided, real};
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks, for_runs};

/// The rows and columns of the sums that stay in registers.
const BLOCK: usize = 32;
/// The pairs in a row of one of AMX's registers. Depths are padded to a multiple of this.
const STEP: usize = 16;
/// The most terms that are packed at once.
const PACKED_DEPTH: usize = 512;
/// The most rows, and columns, of a tile.
const TILE: usize = 256;
/// Tiles are made narrower until there are this many, to occupy a large machine.
const ENOUGH_TILES: usize = 16;
/// The lines of packed operands and of sums are this much longer, to spread them over cache sets.
const PADDING: usize = 16;
/// Products of elements whose biased exponents add up to this are multiples of the least normal
/// number, and so are their sums.
const SAFE_EXPONENTS: u16 = 2 * (127 + 7) - 126;

/// A packed part of a product, in whole blocks and steps. Each `u32` holds two consecutive terms.
struct Packed {
    rows: usize,
    columns: usize,
    pairs: usize,
    lhs: Strided<u32>,
    rhs: Strided<u32>,
    sums: Strided<f32>,
}

/// Adds a product to its sums.
type Unit = unsafe fn(&Packed);

impl Factor<f32> for Brain {
    unsafe fn multiply(
        problem: &Problem<f32, Self>,
        in_panels: bool,
        finish: &Finish<f32>,
        workers: &dyn Workers,
    ) {
        let has_unit_stride = |of: Strided<Brain>| of.row_stride == 1 || of.column_stride == 1;
        let suits = !in_panels && has_unit_stride(problem.lhs) && has_unit_stride(problem.rhs);
        // SAFETY: the caller's promise, and the unit was found on this processor.
        unsafe {
            match unit(problem, workers).filter(|_| suits) {
                Some(unit) => multiply(problem, unit, finish, workers),
                None => real::multiply_and_finish(problem, in_panels, finish, workers),
            }
        }
    }
}

/// The unit that should compute `problem`, if any.
fn unit(problem: &Problem<f32, Brain>, workers: &dyn Workers) -> Option<Unit> {
    static BEST: OnceLock<Option<Unit>> = OnceLock::new();
    let Problem { rows, columns, depth, .. } = *problem;
    let repays_packing = rows >= BLOCK / 2 && columns >= BLOCK / 2 && depth >= 2 * STEP;
    (repays_packing && uses_avx512(workers)).then(|| *BEST.get_or_init(|| units().next()))?
}

/// The units that this process may use, the faster first.
fn units() -> impl Iterator<Item = Unit> {
    let vectors = is_x86_feature_detected!("avx512bf16");
    let all = [(vectors && may_use_amx(), with_amx as Unit), (vectors, with_vectors)];
    all.into_iter().filter_map(|(usable, unit)| usable.then_some(unit))
}

fn may_use_amx() -> bool {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    const REQUEST_PERMISSION: usize = 0x1023;
    const TILE_DATA: usize = 18;
    #[allow(unused_unsafe)]
    // SAFETY: a processor with AVX-512 has this leaf, and the request touches no memory.
    unsafe {
        __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
            && libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0
    }
}

/// # Safety
/// The operands are readable and have a unit stride, and the processor has AVX2 and `unit`.
unsafe fn multiply(
    problem: &Problem<f32, Brain>,
    unit: Unit,
    finish: &Finish<f32>,
    workers: &dyn Workers,
) {
    let height = even_block(problem.rows, TILE, BLOCK);
    let row_tiles = problem.rows.div_ceil(height);
    let column_tiles = ENOUGH_TILES.div_ceil(problem.batch * row_tiles);
    let width = problem.columns.div_ceil(column_tiles).clamp(2 * BLOCK, TILE);
    let width = even_block(problem.columns, width, BLOCK);
    let (tiles, kernels) = (row_tiles * problem.columns.div_ceil(width), Brain::kernels(workers));
    let wide = <f32 as Stored<f32>>::kernels(workers);
    for_runs(workers, tiles, problem.cycles() / tiles / 4, &|tiles| {
        let mut room = Scratch::<f32>::new(height * (width + PADDING));
        for index in tiles {
            let range = |at: usize, size: usize, end: usize| at * size..end.min((at + 1) * size);
            let rows = range(index % row_tiles, height, problem.rows);
            let columns = range(index / row_tiles, width, problem.columns);
            room.fill(0.0);
            let out = Strided::new(room.as_mut_ptr(), width + PADDING, 1);
            let tile = Problem { out, ..problem.tile(rows.clone(), columns.clone()) };
            // SAFETY: the tile is part of the caller's problem, and has room for whole blocks.
            unsafe {
                if !add_unless_tiny(&tile, unit) {
                    real::packed(&tile, kernels, wide);
                }
            }
            finish(out, rows, columns);
        }
    });
}

/// Adds a tile's product to its result. Gives up if the unit might flush a number to zero.
#[target_feature(enable = "avx2")]
unsafe fn add_unless_tiny(tile: &Problem<f32, Brain>, unit: Unit) -> bool {
    let [rows, columns] = [tile.rows, tile.columns].map(|extent| extent.next_multiple_of(BLOCK));
    let block_depth = even_block(tile.depth, PACKED_DEPTH, 2 * STEP);
    let room = |lines: usize| Scratch::<u32>::new((lines + PADDING) * (block_depth / 2 + PADDING));
    let (mut left, mut right, mut spare) = (room(rows), room(columns), room(rows.max(columns)));
    let mut least = [u16::MAX; 2];
    for depth in blocks(0..tile.depth, block_depth) {
        let pairs = depth.len().div_ceil(2).next_multiple_of(STEP);
        let operands = [
            (tile.lhs.from(0, depth.start), tile.rows, &mut left),
            (tile.rhs.from(depth.start, 0).transposed(), tile.columns, &mut right),
        ];
        let mut side = 0;
        let [lhs, rhs] = operands.map(|(from, count, to)| {
            let lines = Lines { from, count, depth: depth.len(), pairs };
            // SAFETY: the caller's promise.
            let (packed, magnitude) = unsafe { lines.pack(side == 0, to, &mut spare) };
            least[side] = least[side].min(magnitude);
            side += 1;
            packed
        });
        let exponents = least.map(|magnitude| magnitude.saturating_add(1) >> 7);
        if exponents.contains(&0) || exponents[0] + exponents[1] < SAFE_EXPONENTS {
            return false;
        }
        // SAFETY: the caller's promise, and both operands are packed to these extents.
        unsafe { unit(&Packed { rows, columns, pairs, lhs, rhs, sums: tile.out }) };
    }
    true
}

/// Rows of a left operand, or columns of a right one, and the number of pairs to pad them to.
struct Lines {
    from: Strided<Brain>,
    count: usize,
    depth: usize,
    pairs: usize,
}

impl Lines {
    /// Packs into a matrix with a row for each line, or else for each pair. Also gives one less
    /// than the bits of the least magnitude other than zero.
    #[target_feature(enable = "avx2")]
    unsafe fn pack(&self, by_line: bool, to: &mut [u32], spare: &mut [u32]) -> (Strided<u32>, u16) {
        let lies_by_line = self.from.column_stride == 1;
        let mut shape = [self.count.next_multiple_of(BLOCK), self.pairs];
        if !lies_by_line {
            shape.reverse();
        }
        let ([rows, length], mut least) = (shape, u16::MAX);
        let first = if lies_by_line == by_line { &mut *to } else { &mut *spare };
        // SAFETY: the caller's promise, and only elements of the lines are read.
        let mut read = |start: *mut Brain, length: usize| unsafe {
            let terms = slice::from_raw_parts(start.cast::<u16>(), length);
            least = terms.iter().fold(least, |least, x| least.min((x & 0x7fff).wrapping_sub(1)));
            terms
        };
        for (index, row) in first.chunks_exact_mut(length + PADDING).take(rows).enumerate() {
            let row = &mut row[..length];
            if lies_by_line && index < self.count {
                let (terms, rest) = bytemuck::cast_slice_mut(row).split_at_mut(self.depth);
                terms.copy_from_slice(read(self.from.at(index, 0), self.depth));
                rest.fill(0);
            } else if !lies_by_line && 2 * index < self.depth {
                let low = read(self.from.at(0, 2 * index), self.count);
                let high = match 2 * index + 1 < self.depth {
                    true => read(self.from.at(0, 2 * index + 1), self.count),
                    false => &[0; TILE],
                };
                for (pair, (&low, &high)) in row.iter_mut().zip(low.iter().zip(high)) {
                    *pair = u32::from(low) | u32::from(high) << 16;
                }
                row[self.count..].fill(0);
            } else {
                row.fill(0);
            }
        }
        if lies_by_line == by_line {
            return (Strided::new(to.as_mut_ptr(), length + PADDING, 1), least);
        }
        let line = |row: usize| spare.as_ptr().wrapping_add(row * (length + PADDING)).cast();
        let lines: [*const f32; TILE] = std::array::from_fn(line);
        assert!(length * (rows + PADDING) <= to.len());
        // SAFETY: those lines were just written, there is room, and a transpose keeps every bit.
        unsafe {
            (AVX2_F32.transpose)(&lines[..rows], length, to.as_mut_ptr().cast(), rows + PADDING)
        };
        (Strided::new(to.as_mut_ptr(), rows + PADDING, 1), least)
    }
}

impl Packed {
    /// The first row and column of each block of `height` rows.
    fn blocks(&self, height: usize) -> impl Iterator<Item = (usize, usize)> {
        let across = |row| (0..self.columns).step_by(BLOCK).map(move |column| (row, column));
        (0..self.rows).step_by(height).flat_map(across)
    }
}

/// Four registers hold a block of sums, and two each the operands.
unsafe fn with_amx(job: &Packed) {
    #[repr(C, align(64))]
    struct Configuration([u8; 16], [u16; 16], [u8; 16]);
    static SQUARE_REGISTERS: Configuration = {
        let (mut shapes, mut register) = (Configuration([0; 16], [0; 16], [0; 16]), 0);
        shapes.0[0] = 1;
        while register < 8 {
            (shapes.1[register], shapes.2[register]) = (64, 16);
            register += 1;
        }
        shapes
    };
    let Packed { lhs, rhs, sums, .. } = *job;
    // SAFETY: every access lies in the job's blocks. Rust itself never uses these registers.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &raw const SQUARE_REGISTERS, options(nostack));
        for (row, column) in job.blocks(BLOCK) {
            asm!(
                "tileloadd tmm0, [{top} + {sums} * 4]",
                "tileloadd tmm1, [{top} + {sums} * 4 + 64]",
                "tileloadd tmm2, [{bottom} + {sums} * 4]",
                "tileloadd tmm3, [{bottom} + {sums} * 4 + 64]",
                "2:",
                "tileloadd tmm4, [{upper} + {lhs} * 4]",
                "tileloaddt1 tmm6, [{right} + {rhs} * 4]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{right} + {rhs} * 4 + 64]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{lower} + {lhs} * 4]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                "add {upper}, 64",
                "add {lower}, 64",
                "add {right}, {step}",
                "dec {steps}",
                "jnz 2b",
                "tilestored [{top} + {sums} * 4], tmm0",
                "tilestored [{top} + {sums} * 4 + 64], tmm1",
                "tilestored [{bottom} + {sums} * 4], tmm2",
                "tilestored [{bottom} + {sums} * 4 + 64], tmm3",
                top = in(reg) sums.at(row, column),
                bottom = in(reg) sums.at(row + BLOCK / 2, column),
                sums = in(reg) sums.row_stride,
                upper = inout(reg) lhs.at(row, 0) => _,
                lower = inout(reg) lhs.at(row + BLOCK / 2, 0) => _,
                lhs = in(reg) lhs.row_stride,
                right = inout(reg) rhs.at(0, column) => _,
                rhs = in(reg) rhs.row_stride,
                step = in(reg) STEP * rhs.row_stride * size_of::<u32>(),
                steps = inout(reg) job.pairs / STEP => _,
                options(nostack),
            );
        }
        asm!("tilerelease", options(nostack, nomem));
    }
}

// Unrolled loops over register arrays read best with indices.
#[allow(clippy::needless_range_loop)]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn with_vectors(job: &Packed) {
    const ROWS: usize = 8;
    for (top, column) in job.blocks(ROWS) {
        // SAFETY: every access lies in the job's blocks, and any bits are valid pairs.
        unsafe {
            let pairs = |bits| mem::transmute::<__m512i, __m512bh>(bits);
            let place = |row, half| job.sums.at(top + row, column + half * BLOCK / 2);
            let mut sums = [[_mm512_setzero_ps(); 2]; ROWS];
            for pair in 0..job.pairs {
                for half in 0..2 {
                    let from = job.rhs.at(pair, column + half * BLOCK / 2);
                    let right = pairs(_mm512_loadu_si512(from.cast()));
                    for row in 0..ROWS {
                        let left = pairs(_mm512_set1_epi32(*job.lhs.at(top + row, pair) as i32));
                        sums[row][half] = _mm512_dpbf16_ps(sums[row][half], left, right);
                    }
                }
            }
            for (row, half) in (0..2 * ROWS).map(|index| (index / 2, index % 2)) {
                let to = place(row, half);
                _mm512_storeu_ps(to, _mm512_add_ps(_mm512_loadu_ps(to), sums[row][half]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::Serial;
    use crate::product::Update;

    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    /// What the units do, for processors without them.
    unsafe fn flushing(job: &Packed) {
        let flush = |x: f32| if x.is_subnormal() { 0.0 } else { x };
        for (row, column) in (0..job.rows * job.columns).map(|i| (i % job.rows, i / job.rows)) {
            for term in 0..2 * job.pairs {
                // SAFETY: all lie in the job.
                unsafe {
                    let [x, y] = [job.lhs.at(row, term / 2), job.rhs.at(term / 2, column)]
                        .map(|pair| flush(widen((*pair >> (term % 2 * 16)) as u16)));
                    *job.sums.at(row, column) = flush(x.mul_add(y, *job.sums.at(row, column)));
                }
            }
        }
    }

    #[test]
    fn every_unit_is_exact_in_every_layout_and_keeps_subnormals() {
        let (tiny, subnormal) = (2_f32.powi(-70), f32::MIN_POSITIVE / 16.0);
        let cases = [
            ([33, 70, 37], [1.0, 1.0]),
            ([16, 17, 531], [1.0, 1.0]),
            ([16, 20, 32], [tiny, tiny]),
            ([16, 20, 32], [subnormal, 1024.0]),
        ];
        for unit in units().chain([flushing as Unit]) {
            for (layout, ([m, n, k], scales)) in (0..4).flat_map(|i| cases.map(|case| (i, case))) {
                let mut values = [(m * k, scales[0]), (k * n, scales[1])].map(|(count, scale)| {
                    let value = |i: usize| ((i * i + i / 7) % 11) as f32 * scale - 5.0 * scale;
                    Vec::from_iter((0..count).map(|i| Brain((value(i).to_bits() >> 16) as u16)))
                });
                let [lhs, rhs] = [(0, m, k), (1, k, n)].map(|(side, rows, columns)| {
                    let (row, column) =
                        if layout >> side & 1 == 0 { (columns, 1) } else { (1, rows) };
                    Strided::new(values[side].as_mut_ptr(), row, column)
                });
                let (out, update) = (Strided::new(std::ptr::null_mut(), n, 1), Update::Replace);
                let problem =
                    Problem { rows: m, columns: n, depth: k, batch: 1, lhs, rhs, out, update };
                let checked = std::sync::atomic::AtomicUsize::new(0);
                let check = |sums: Strided<f32>, rows: Range<usize>, columns: Range<usize>| {
                    for (i, j) in rows.clone().flat_map(|i| columns.clone().map(move |j| (i, j))) {
                        // SAFETY: all lie in their matrices.
                        unsafe {
                            let term = |l| widen((*lhs.at(i, l)).0) * widen((*rhs.at(l, j)).0);
                            let sum = *sums.at(i - rows.start, j - columns.start);
                            assert_eq!(sum, (0..k).map(term).sum(), "{layout} {scales:?}");
                        }
                        checked.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                    }
                };
                // SAFETY: the operands have these extents.
                unsafe { multiply(&problem, unit, &check, &Serial { allows_avx512: true }) };
                assert_eq!(checked.into_inner(), m * n);
            }
        }
    }
}
