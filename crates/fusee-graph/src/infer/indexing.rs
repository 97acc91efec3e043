//! Result shapes of the operations that cut, join and index.

use super::{Types, cloned, combines, distinct, same_shapes, wrong_operand_count};
use crate::{Dims, Indexing, Padding, Range, Result, Scatter, Type, ensure, other_dims, pick};

pub(super) fn slice(ranges: &[Range], x: &Type) -> Result<Dims> {
    let fits = ranges.iter().zip(&x.shape).all(|(r, &n)| r.start <= r.limit && r.limit <= n);
    let steps = ranges.iter().all(|range| range.stride > 0);
    ensure!(ranges.len() == x.rank() && fits && steps, "{ranges:?} does not fit");
    Ok(ranges.iter().map(|range| (range.limit - range.start).div_ceil(range.stride)).collect())
}

pub(super) fn pad(padding: &[Padding], x: &Type, fill: &Type) -> Result<Dims> {
    ensure!(*fill == Type::scalar(x.dtype), "the fill is not a scalar of the operand's type");
    ensure!(padding.len() == x.rank(), "there are {} paddings", padding.len());
    let extent = |(pad, &n): (&Padding, &usize)| {
        let holes = n.saturating_sub(1) as i128 * pad.interior as i128;
        let extent = n as i128 + holes + i128::from(pad.low) + i128::from(pad.high);
        let parts = [holes, pad.interior as i128, pad.low.into(), pad.high.into()];
        let bounded = parts.iter().all(|part| part.abs() <= super::MAX_ELEMENTS as i128);
        ensure!(extent >= 0 && bounded, "{pad:?} is out of range");
        Ok(extent as usize)
    };
    padding.iter().zip(&x.shape).map(extent).collect()
}

pub(super) fn concat(dim: usize, args: &[&Type]) -> Result<Dims> {
    let first = args[0];
    distinct(first.rank(), &[&[dim]])?;
    let mut shape = first.shape.clone();
    for arg in &args[1..] {
        let agrees = |d: usize| d == dim || arg.shape[d] == shape[d];
        let alike = arg.dtype == first.dtype && arg.rank() == first.rank();
        ensure!(alike && (0..arg.rank()).all(agrees), "they differ outside dimension {dim}");
        shape[dim] = shape[dim].saturating_add(arg.shape[dim]);
    }
    Ok(shape)
}

/// Checks a block of `shape` at run-time `starts` within `x`.
pub(super) fn block(x: &Type, shape: &[usize], starts: &[&Type]) -> Result<()> {
    within(shape, x)?;
    let scalars = starts.iter().all(|start| start.rank() == 0 && start.dtype.is_integer());
    ensure!(scalars && starts.len() == x.rank(), "each dimension needs an integer scalar start");
    Ok(())
}

fn within(shape: &[usize], x: &Type) -> Result<()> {
    let fits = shape.len() == x.rank() && shape.iter().zip(&x.shape).all(|(part, all)| part <= all);
    ensure!(fits, "a block of {shape:?} does not fit");
    Ok(())
}

impl Indexing {
    /// The dimensions of a table of this rank that the blocks' `window_dims` run along.
    pub fn table_window_dims(&self, table_rank: usize) -> Dims {
        other_dims(table_rank, &[&self.collapsed_dims, &self.table_batch_dims])
    }

    /// The dimensions of indices of this rank that the blocks' other dimensions run along.
    pub fn position_dims(&self, indices_rank: usize) -> Dims {
        other_dims(indices_rank, &[&[self.index_vector_dim]])
    }

    /// The shape of the blocks, given the extent of each window dimension.
    fn blocks(&self, table: &Type, indices: &Type, window: &[usize]) -> Result<Dims> {
        ensure!(indices.dtype.is_integer(), "the indices are not integers");
        ensure!(self.index_vector_dim <= indices.rank(), "the index vector dimension is too great");
        distinct(table.rank(), &[&self.collapsed_dims, &self.table_batch_dims])?;
        distinct(table.rank(), &[&self.indexed_dims, &self.table_batch_dims])?;
        distinct(indices.rank(), &[&self.index_batch_dims])?;
        let components = indices.shape.get(self.index_vector_dim).copied().unwrap_or(1);
        ensure!(components == self.indexed_dims.len(), "index vectors have the wrong length");
        ensure!(
            !self.index_batch_dims.contains(&self.index_vector_dim)
                && pick(&table.shape, &self.table_batch_dims)
                    == pick(&indices.shape, &self.index_batch_dims),
            "the batch dimensions disagree"
        );
        let windows = self.table_window_dims(table.rank()).len();
        ensure!(
            self.window_dims.len() == windows && self.window_dims.is_sorted(),
            "{:?} are not {windows} increasing window dimensions",
            self.window_dims
        );
        let mut shape = pick(&indices.shape, &self.position_dims(indices.rank()));
        distinct(shape.len() + windows, &[&self.window_dims])?;
        for (&dim, &extent) in self.window_dims.iter().zip(window) {
            shape.insert(dim, extent);
        }
        Ok(shape)
    }
}

pub(super) fn gather(dims: &Indexing, sizes: &[usize], x: &Type, indices: &Type) -> Result<Dims> {
    within(sizes, x)?;
    let shape = dims.blocks(x, indices, &pick(sizes, &dims.table_window_dims(x.rank())))?;
    let mut omitted = dims.collapsed_dims.iter().chain(&dims.table_batch_dims);
    ensure!(omitted.all(|&dim| sizes[dim] <= 1), "an omitted dimension is sliced wider than 1");
    Ok(shape)
}

pub(super) fn scatter(scatter: &Scatter, args: &[&Type]) -> Result<Types> {
    if args.len().is_multiple_of(2) {
        return Err(wrong_operand_count());
    }
    let (tables, rest) = args.split_at(args.len() / 2);
    let (indices, updates) = (rest[0], &rest[1..]);
    same_shapes(tables)?;
    same_shapes(updates)?;
    combines(&scatter.combiner, tables)?;
    combines(&scatter.combiner, updates)?;
    let dims = &scatter.indexing;
    distinct(updates[0].rank(), &[&dims.window_dims])?;
    let window = pick(&updates[0].shape, &dims.window_dims);
    let shape = dims.blocks(tables[0], indices, &window)?;
    ensure!(shape == updates[0].shape, "the updates' shape is not {shape:?}");
    let room = pick(&tables[0].shape, &dims.table_window_dims(tables[0].rank()));
    ensure!(window.iter().zip(&room).all(|(part, all)| part <= all), "the windows do not fit");
    Ok(cloned(tables))
}
