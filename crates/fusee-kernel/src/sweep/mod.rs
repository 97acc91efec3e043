//! From a [`Sweep`] and its schedule to the lane IR.
//!
//! A task takes some rows of one matrix, and goes through the columns a tile at a time: products,
//! then the body, then the weighted sums. What holds a tile differs between processors: [`vectors`]
//! puts the rows across the lanes of vector registers, and [`matrices`] uses matrix units.

mod body;
mod matrices;
mod task;
mod vectors;

use fusee_graph::{Sweep, Type};

use crate::lane::{Builder, Function, PANEL_BYTES};

/// What the choice of a sweep's schedule depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SweepSize {
    /// The rows of a matrix.
    pub rows: usize,
    /// The bytes of the working type.
    pub element: usize,
    /// The bytes of vectors and sums that each row holds throughout, in whole panels.
    pub held: usize,
}

impl SweepSize {
    pub(crate) fn of(sweep: &Sweep, operands: &[Type]) -> SweepSize {
        let element = sweep.body.ty(sweep.body.results()[0]).dtype.size();
        let factors =
            sweep.products().map(|[v, _]| v.length * operands[v.view.tensor].dtype.size());
        let sums = sweep.totals.iter().filter_map(|total| Some(total.vectors()?.length * element));
        let held = factors.chain(sums).map(|bytes| bytes.next_multiple_of(PANEL_BYTES)).sum();
        SweepSize { rows: sweep.rows, element, held }
    }
}

/// How a sweep is laid out on a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SweepSchedule {
    /// Products are sums of a scalar times a vector of rows.
    Vectors {
        /// The vectors of rows in a task.
        vectors: usize,
        /// The scalars that one step of a product multiplies them by.
        scalars: usize,
        /// The columns of a tile: a multiple of `scalars`.
        columns: usize,
    },
    /// Products are [`Multiply`](crate::lane::Multiply) statements.
    Matrices {
        /// The warps of a task, each with 16 rows: a multiple of 4.
        warps: usize,
        /// The columns of a tile: a multiple of 16, and of four times `warps`.
        columns: usize,
        /// Bytes of operands that are likely to stay in the cache.
        cache: usize,
    },
}

/// The function that runs `sweep`. Its arguments are the operands, then the results.
pub(crate) fn lower(
    b: Builder,
    sweep: &Sweep,
    operands: &[Type],
    schedule: SweepSchedule,
) -> Function {
    match schedule {
        SweepSchedule::Vectors { vectors, scalars, columns } => {
            vectors::lower(b, sweep, operands, vectors, scalars, columns)
        }
        SweepSchedule::Matrices { warps, columns, cache } => {
            matrices::lower(b, sweep, operands, warps, columns, cache)
        }
    }
}
