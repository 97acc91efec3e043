//! From a [`Sweep`] and its schedule to the lane IR.
//!
//! A task takes some rows of one matrix, and goes through the columns a tile at a time: products,
//! then the body, then the weighted sums. What holds a tile differs between processors: [`vectors`]
//! puts the rows across the lanes of vector registers, and [`matrices`] uses matrix units.

mod body;
mod matrices;
mod task;
mod vectors;

use fusee_graph::{Sweep, Type, Vectors};

use crate::lane::{Builder, Function, PANEL_BYTES};

/// What the choice of a sweep's schedule depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SweepSize {
    /// The bytes of the working type.
    pub element: usize,
    /// The elements of a row's weighted sums.
    pub sums: usize,
    /// The bytes of a row's vectors, in whole panels.
    pub row_bytes: usize,
    /// Those of a column's.
    pub column_bytes: usize,
}

fn line_bytes(vectors: &Vectors, operands: &[Type]) -> usize {
    (vectors.length * operands[vectors.view.tensor].dtype.size()).next_multiple_of(PANEL_BYTES)
}

impl SweepSize {
    pub(crate) fn of(sweep: &Sweep, operands: &[Type]) -> SweepSize {
        SweepSize {
            element: sweep.body.ty(sweep.body.results()[0]).dtype.size(),
            sums: sweep.totals.iter().filter_map(|total| Some(total.vectors()?.length)).sum(),
            row_bytes: sweep.products().map(|[vectors, _]| line_bytes(vectors, operands)).sum(),
            column_bytes: sweep.column_vectors().iter().map(|v| line_bytes(v, operands)).sum(),
        }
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
