//! Real matrix products: the choice of method, and the division into tasks and cache blocks.
//!
//! The order of an element's sum depends on the method and on how the depth is cut, and both follow
//! from the shape alone. Rows and columns may be divided in any way, so they follow the threads.

use std::ops::Range;

use super::kernels::{DOT_COLUMNS, DOT_ROWS, Dots, Kernels, Panels, STRIP_ROWS};
use super::packing::{BLOCK_DEPTH, PackedLeft, PackedRight, even_block};
use super::{Problem, Update, split_depth, useful_parts};
use crate::number::Real;
use crate::workers::{Workers, blocks, part, task_count};

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Blocks of the right operand are packed, and then serve many rows.
    Packed,
    /// The right operand's contiguous rows are read in place, `depth` of them at a time.
    InPlace { depth: usize },
    /// A few rows meet each contiguous column of the right operand in a dot product.
    Dots,
}

/// Up to this many rows, packing the right operand would cost more than it saves.
const FEW_ROWS: usize = 2 * STRIP_ROWS;
/// How many rows of a large right operand are read side by side.
const STREAMS: usize = 8;
/// A right operand of this size stays in the level-1 cache as it lies.
const SMALL_BYTES: usize = 16 << 10;

impl Method {
    fn choose<T>(problem: &Problem<T>) -> Self {
        let Problem { rows, depth, rhs, .. } = *problem;
        // Each dot product ends in a sum across lanes, which only a long one repays.
        if rhs.row_stride == 1 && rows <= (depth / 16).min(FEW_ROWS) {
            Self::Dots
        } else if rhs.column_stride != 1 {
            Self::Packed
        } else if depth * rhs.row_stride * size_of::<T>() <= SMALL_BYTES {
            Self::InPlace { depth: BLOCK_DEPTH }
        } else if rows <= FEW_ROWS {
            let narrow = SMALL_BYTES / (rhs.row_stride * size_of::<T>());
            Self::InPlace {
                depth: narrow.clamp(if rows > 2 { 2 * STREAMS } else { STREAMS }, BLOCK_DEPTH),
            }
        } else {
            Self::Packed
        }
    }
}

/// # Safety
/// See [`Problem`].
pub(crate) unsafe fn multiply_real<T: Real>(problem: &Problem<T>, workers: &dyn Workers) {
    let problem = orient(problem);
    let Problem { rows, columns, depth, .. } = problem;
    let (method, kernels) = (Method::choose(&problem), T::kernels(workers));
    let (tiles, least_depth) = match method {
        Method::Packed => (rows.div_ceil(64) * columns.div_ceil(64), 2 * BLOCK_DEPTH),
        Method::InPlace { .. } => (rows.div_ceil(64) * columns.div_ceil(1024), 32 * rows.min(16)),
        Method::Dots => (columns.div_ceil(4 * DOT_COLUMNS), 8 * BLOCK_DEPTH),
    };
    let parts = useful_parts(problem.batch * tiles, depth / least_depth, problem.cycles());
    let column_unit = if method == Method::Dots { 4 * DOT_COLUMNS } else { kernels.panel };
    let [row_parts, column_parts] =
        grid([rows, columns], column_unit, problem.cycles(), parts, workers);
    let run = |problem: &Problem<T>, tile: usize| {
        let rows = part(rows, STRIP_ROWS, row_parts, tile % row_parts);
        let tile = problem.tile(rows, part(columns, column_unit, column_parts, tile / row_parts));
        // SAFETY: a tile is part of the caller's problem, and no two share any of the result.
        unsafe {
            match method {
                Method::Packed => packed(&tile, kernels),
                Method::InPlace { depth } => in_place(&tile, kernels, depth),
                Method::Dots => dots(&tile, kernels),
            }
        }
    };
    // SAFETY: the caller's promise.
    unsafe { split_depth(&problem, parts, row_parts * column_parts, workers, &run) }
}

/// Turns a product with few columns into one with few rows, where a method then suits it.
fn orient<T: Real>(problem: &Problem<T>) -> Problem<T> {
    let (problem, transposed) =
        (problem.with_unit_strides(), problem.transposed().with_unit_strides());
    let suits = transposed.out.column_stride == 1 || Method::choose(&transposed) == Method::Dots;
    if problem.columns < problem.rows.min(8) && suits { transposed } else { problem }
}

/// Into how many parts to cut the rows and the columns of `copies` results, which take `cycles`
/// in all. Small tiles balance the threads, and large ones fetch their operands less often.
pub(crate) fn grid(
    [rows, columns]: [usize; 2],
    column_unit: usize,
    cycles: usize,
    copies: usize,
    workers: &dyn Workers,
) -> [usize; 2] {
    let (tasks, threads) = (task_count(workers, cycles), workers.threads());
    if tasks <= copies {
        return [1, 1];
    }
    let (strips, panels) = (rows.div_ceil(STRIP_ROWS), columns.div_ceil(column_unit));
    // Fetching a column costs about as much as multiplying it by this many rows, and vice versa.
    let (column_cost, row_cost) = (16, 8);
    let time = |&[row_parts, column_parts]: &[usize; 2]| {
        let rows = strips.div_ceil(row_parts) * STRIP_ROWS + column_cost;
        let columns = panels.div_ceil(column_parts) * column_unit + row_cost;
        // Some thread is always late, by an eighth of a tile or so.
        rows * columns * (8 * (copies * row_parts * column_parts).div_ceil(threads) + 1)
    };
    let limits =
        (1..=tasks.div_ceil(threads)).map(|rounds| tasks.min(rounds * threads).div_ceil(copies));
    let cuts = limits.flat_map(|tiles| {
        (1..=tiles.min(strips)).map(move |rows| [rows, (tiles / rows).min(panels)])
    });
    cuts.min_by_key(time).unwrap_or([1, 1])
}

/// Multiplies the `depth` range of the left operand by `rhs`, into the columns from `column`.
unsafe fn multiply_block<T: Real>(
    problem: &Problem<T>,
    kernels: &'static Kernels<T>,
    depth: Range<usize>,
    column: usize,
    rhs: Panels<T>,
) {
    let (lhs, out) = (problem.lhs.from(0, depth.start), problem.out.from(0, column));
    let update = problem.update.after(depth.start);
    // SAFETY: all blocks lie within the problem.
    unsafe {
        if lhs.column_stride == 1 {
            return kernels.multiply_block(problem.rows, lhs, rhs, out, update);
        }
        let block_rows = PackedLeft::<T>::BLOCK_ROWS.min(problem.rows);
        let mut room = PackedLeft::new(kernels, block_rows, depth.len());
        for rows in blocks(0..problem.rows, block_rows) {
            let lhs = room.pack(lhs.from(rows.start, 0), rows.len(), depth.len());
            kernels.multiply_block(rows.len(), lhs, rhs, out.from(rows.start, 0), update);
        }
    }
}

unsafe fn packed<T: Real>(problem: &Problem<T>, kernels: &'static Kernels<T>) {
    let block_depth = even_block(problem.depth, BLOCK_DEPTH, 8);
    let mut room = PackedRight::new(kernels, block_depth, problem.columns);
    for columns in blocks(0..problem.columns, room.block_columns) {
        for depth in blocks(0..problem.depth, block_depth) {
            let block = problem.rhs.from(depth.start, columns.start);
            // SAFETY: all blocks lie within the problem.
            unsafe {
                let rhs = room.pack(block, depth.len(), columns.len());
                multiply_block(problem, kernels, depth, columns.start, rhs);
            }
        }
    }
}

unsafe fn in_place<T: Real>(
    problem: &Problem<T>,
    kernels: &'static Kernels<T>,
    block_depth: usize,
) {
    let row_stride = problem.rhs.row_stride;
    // The result's rows are updated again and again, so they must stay in the level-1 cache.
    let most = (SMALL_BYTES / size_of::<T>() / problem.rows.min(FEW_ROWS)).max(kernels.panel);
    for columns in blocks(0..problem.columns, even_block(problem.columns, most, kernels.panel)) {
        for depth in blocks(0..problem.depth, block_depth) {
            let rhs = Panels {
                start: problem.rhs.at(depth.start, columns.start).cast_const(),
                depth: depth.len(),
                columns: columns.len(),
                row_stride,
                panel_stride: kernels.panel,
                ahead: if problem.depth > block_depth { block_depth * row_stride } else { 0 },
            };
            // SAFETY: all blocks lie within the problem.
            unsafe { multiply_block(problem, kernels, depth, columns.start, rhs) };
        }
    }
}

unsafe fn dots<T: Real>(problem: &Problem<T>, kernels: &'static Kernels<T>) {
    let Problem { rows, columns, depth, mut lhs, rhs, out, update, .. } = *problem;
    let mut room = (lhs.column_stride != 1).then(|| PackedLeft::new(kernels, rows, depth));
    // SAFETY: rows and columns past the edge are clamped or unused, so all lie within the problem.
    unsafe {
        if let Some(room) = &mut room {
            lhs = room.pack(lhs, rows, depth);
        }
        for group in blocks(0..columns, DOT_COLUMNS) {
            let column =
                |index: usize| rhs.at(0, (group.start + index).min(columns - 1)).cast_const();
            for rows in blocks(0..rows, DOT_ROWS) {
                let sums = kernels.dots[rows.len() - 1](&Dots {
                    lhs: std::array::from_fn(|index| lhs.at(rows.start + index, 0).cast_const()),
                    rhs: std::array::from_fn(column),
                    depth,
                    ahead: DOT_COLUMNS * rhs.column_stride,
                });
                for (row, sums) in rows.zip(sums) {
                    for (column, sum) in group.clone().zip(sums) {
                        Update::apply(update, out.at(row, column), sum);
                    }
                }
            }
        }
    }
}
