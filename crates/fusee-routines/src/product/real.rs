//! Real matrix products: the choice of method, and the division into tasks and cache blocks.
//!
//! The order of an element's sum depends on the method and on how the depth is cut, and both follow
//! from the shape alone. Rows and columns may be divided in any way, so they follow the threads.

use std::ops::Range;

use super::epilogue::Finish;
use super::kernels::{DOT_COLUMNS, DOT_ROWS, Dots, Kernels, Panels, STRIP_ROWS};
use super::packing::{BLOCK_DEPTH, PackedLeft, PackedRight, ROWS_AHEAD, even_block};
use super::stored::Stored;
use super::{Problem, Strided, Update, split_depth, useful_parts};
use crate::number::Real;
use crate::scratch::Scratch;
use crate::workers::{Workers, blocks, for_runs, part, task_count};

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Blocks of the right operand are packed, and then serve many rows.
    Packed,
    /// The right operand's contiguous rows are read in place, `depth` of them at a time.
    InPlace { depth: usize },
    /// A few rows meet each contiguous column of the right operand in a dot product.
    Dots,
    /// The right operand lies in dense panels already. Its column stride finds their starts.
    Panels,
}

/// Up to this many rows, packing the right operand would cost more than it saves.
const FEW_ROWS: usize = 2 * STRIP_ROWS;
/// How many rows of a large right operand are read side by side.
const STREAMS: usize = 8;
/// A right operand of this size stays in the level-1 cache as it lies.
const SMALL_BYTES: usize = 16 << 10;

/// The most rows and columns of the sums that wait for an epilogue together.
const STAGED: [usize; 2] = [64 * STRIP_ROWS, 256];

impl Method {
    fn choose<T, S: Copy>(problem: &Problem<T, S>) -> Self {
        let Problem { rows, depth, rhs, .. } = *problem;
        // Each dot product ends in a sum across lanes, which only a long one repays.
        if rhs.row_stride == 1 && rows <= (depth / 16).min(FEW_ROWS) {
            Self::Dots
        } else if rhs.column_stride != 1 {
            Self::Packed
        } else if depth * rhs.row_stride * size_of::<S>() <= SMALL_BYTES {
            Self::InPlace { depth: BLOCK_DEPTH }
        } else if rows <= FEW_ROWS {
            let narrow = SMALL_BYTES / (rhs.row_stride * size_of::<S>());
            Self::InPlace {
                depth: narrow.clamp(if rows > 2 { 2 * STREAMS } else { STREAMS }, BLOCK_DEPTH),
            }
        } else {
            Self::Packed
        }
    }
}

/// How one problem is computed.
struct Schedule<T: Real, S: 'static> {
    method: Method,
    kernels: &'static Kernels<T, S>,
    /// The kernels that read packed blocks.
    wide: &'static Kernels<T>,
    /// The result's columns are cut at multiples of this.
    column_unit: usize,
    /// Into how many parts the sums are cut, and the result's rows and columns.
    parts: usize,
    grid: [usize; 2],
}

impl<T: Real, S: Stored<T>> Schedule<T, S> {
    fn new(problem: &Problem<T, S>, method: Method, workers: &dyn Workers) -> Self {
        let Problem { rows, columns, depth, .. } = *problem;
        let (kernels, wide) = (S::kernels(workers), <T as Real>::kernels(workers));
        let squares = rows.div_ceil(64) * columns.div_ceil(64);
        let (tiles, least_depth, column_unit) = match method {
            Method::Packed => (squares, 2 * BLOCK_DEPTH, kernels.panel),
            Method::Panels => (squares, 2 * BLOCK_DEPTH, problem.rhs.row_stride),
            Method::InPlace { .. } => {
                (rows.div_ceil(64) * columns.div_ceil(1024), 32 * rows.min(16), kernels.panel)
            }
            Method::Dots => (columns.div_ceil(4 * DOT_COLUMNS), 8 * BLOCK_DEPTH, 4 * DOT_COLUMNS),
        };
        let parts = useful_parts(problem.batch * tiles, depth / least_depth, problem.cycles());
        let grid = grid([rows, columns], column_unit, problem.cycles(), parts, workers);
        Self { method, kernels, wide, column_unit, parts, grid }
    }

    fn tile(&self, problem: &Problem<T, S>, index: usize) -> [Range<usize>; 2] {
        let [row_parts, column_parts] = self.grid;
        [
            part(problem.rows, STRIP_ROWS, row_parts, index % row_parts),
            part(problem.columns, self.column_unit, column_parts, index / row_parts),
        ]
    }

    /// Computes a part of the problem on this thread.
    unsafe fn compute(&self, tile: &Problem<T, S>) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.method {
                Method::Packed => packed(tile, self.kernels, self.wide),
                Method::InPlace { depth } => in_place(tile, self.kernels, depth),
                Method::Dots => dots(tile, self.kernels),
                Method::Panels => in_panels(tile, self.kernels),
            }
        }
    }

    unsafe fn run(&self, problem: &Problem<T, S>, workers: &dyn Workers) {
        let run = |problem: &Problem<T, S>, index: usize| {
            let [rows, columns] = self.tile(problem, index);
            // SAFETY: a tile is part of the caller's problem, and no two share any of the result.
            unsafe { self.compute(&problem.tile(rows, columns)) }
        };
        // SAFETY: the caller's promise.
        unsafe { split_depth(problem, self.parts, self.grid[0] * self.grid[1], workers, &run) }
    }
}

/// # Safety
/// See [`Problem`].
pub(crate) unsafe fn multiply_real<T: Real>(problem: &Problem<T>, workers: &dyn Workers) {
    let problem = orient(problem);
    // SAFETY: the caller's promise.
    unsafe { Schedule::new(&problem, Method::choose(&problem), workers).run(&problem, workers) }
}

/// Hands each block of the sums to `finish`, and ignores the problem's result.
///
/// # Safety
/// The operands are readable.
pub(super) unsafe fn multiply_and_finish<T: Real, S: Stored<T>>(
    problem: &Problem<T, S>,
    in_panels: bool,
    finish: &Finish<T>,
    workers: &dyn Workers,
) {
    let Problem { rows, columns, .. } = *problem;
    let mut oriented = if in_panels { *problem } else { orient(problem) };
    let method = if in_panels { Method::Panels } else { Method::choose(&oriented) };
    let schedule = Schedule::new(&oriented, method, workers);
    if schedule.parts > 1 || oriented.rows != rows {
        // Such a result is small or thin, so all of its sums can wait.
        let mut room = Scratch::<T>::new(rows * columns);
        let sums = Strided::new(room.as_mut_ptr(), columns, 1);
        oriented.out.start = sums.start;
        // SAFETY: the caller's promise, and the room has the result's layout.
        unsafe { schedule.run(&oriented, workers) };
        let finish = |rows: Range<usize>| finish(sums.from(rows.start, 0), rows, 0..columns);
        return for_runs(workers, rows, 20 + columns, &finish);
    }
    workers.run(schedule.grid[0] * schedule.grid[1], &|index| {
        let [rows, columns] = schedule.tile(problem, index);
        let height = even_block(rows.len(), STAGED[0], STRIP_ROWS);
        let most = if method == Method::Packed { 0 } else { STAGED[0] * STAGED[1] / height };
        let unit = schedule.column_unit;
        let width = even_block(columns.len(), most.max(STAGED[1]).max(unit), unit);
        let mut room = Scratch::<T>::new(height * width);
        let out = Strided::new(room.as_mut_ptr(), width, 1);
        for rows in blocks(rows, height) {
            for columns in blocks(columns.clone(), width) {
                let block = Problem { out, ..oriented.tile(rows.clone(), columns.clone()) };
                // SAFETY: the caller's promise, and the room holds any block.
                unsafe { schedule.compute(&block) };
                finish(out, rows.clone(), columns);
            }
        }
    });
}

/// Turns a product with few columns into one with few rows, where a method then suits it.
fn orient<T: Real, S: Copy>(problem: &Problem<T, S>) -> Problem<T, S> {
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

/// The left operand as the kernels can read it where it lies, if they can.
fn readable<T, S: Stored<T>>(lhs: Strided<S>) -> Option<Strided<T>> {
    let is_wide = size_of::<S>() == size_of::<T>();
    (is_wide && lhs.column_stride == 1).then(|| Strided::new(lhs.start.cast(), lhs.row_stride, 1))
}

/// Multiplies the `depth` range of the left operand, which `packer` packs if it must, by `rhs`, into
/// the columns from `column`.
unsafe fn multiply_block<T: Real, S: Stored<T>, R: Copy>(
    problem: &Problem<T, S>,
    (packer, kernels): (&'static Kernels<T, S>, &Kernels<T, R>),
    depth: Range<usize>,
    column: usize,
    rhs: Panels<R>,
) {
    let (lhs, out) = (problem.lhs.from(0, depth.start), problem.out.from(0, column));
    let update = problem.update.after(depth.start);
    // SAFETY: all blocks lie within the problem.
    unsafe {
        if let Some(lhs) = readable(lhs) {
            return kernels.multiply_block(problem.rows, lhs, rhs, out, update);
        }
        // Rows that only need widening do not leave the level-1 cache before their use.
        let most = if lhs.column_stride == 1 { FEW_ROWS } else { PackedLeft::<T>::BLOCK_ROWS };
        let mut room = PackedLeft::new(packer, most.min(problem.rows), depth.len());
        for rows in blocks(0..problem.rows, most) {
            let lhs = room.pack(lhs.from(rows.start, 0), rows.len(), depth.len());
            kernels.multiply_block(rows.len(), lhs, rhs, out.from(rows.start, 0), update);
        }
    }
}

pub(super) unsafe fn packed<T: Real, S: Stored<T>>(
    problem: &Problem<T, S>,
    kernels: &'static Kernels<T, S>,
    wide: &'static Kernels<T>,
) {
    let block_depth = even_block(problem.depth, BLOCK_DEPTH, 8);
    let mut room = PackedRight::new(kernels, block_depth, problem.columns);
    for columns in blocks(0..problem.columns, room.block_columns) {
        for depth in blocks(0..problem.depth, block_depth) {
            let block = problem.rhs.from(depth.start, columns.start);
            // SAFETY: all blocks lie within the problem.
            unsafe {
                let rhs = room.pack(block, depth.len(), columns.len());
                multiply_block(problem, (kernels, wide), depth, columns.start, rhs);
            }
        }
    }
}

unsafe fn in_panels<T: Real, S: Stored<T>>(
    problem: &Problem<T, S>,
    kernels: &'static Kernels<T, S>,
) {
    let width = problem.rhs.row_stride;
    for columns in blocks(0..problem.columns, width) {
        for depth in blocks(0..problem.depth, BLOCK_DEPTH) {
            let rhs = Panels {
                start: problem.rhs.at(depth.start, columns.start).cast_const(),
                depth: depth.len(),
                columns: columns.len(),
                row_stride: width,
                panel_stride: kernels.panel,
                ahead: ROWS_AHEAD * width,
            };
            // SAFETY: all blocks lie within the problem.
            unsafe { multiply_block(problem, (kernels, kernels), depth, columns.start, rhs) };
        }
    }
}

unsafe fn in_place<T: Real, S: Stored<T>>(
    problem: &Problem<T, S>,
    kernels: &'static Kernels<T, S>,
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
            unsafe { multiply_block(problem, (kernels, kernels), depth, columns.start, rhs) };
        }
    }
}

unsafe fn dots<T: Real, S: Stored<T>>(problem: &Problem<T, S>, kernels: &'static Kernels<T, S>) {
    let Problem { rows, columns, depth, lhs, rhs, out, update, .. } = *problem;
    let mut room = None;
    // SAFETY: rows and columns past the edge are clamped or unused, so all lie within the problem.
    unsafe {
        let lhs = readable(lhs).unwrap_or_else(|| {
            room.insert(PackedLeft::new(kernels, rows, depth)).pack(lhs, rows, depth)
        });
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
