//! The builder's operations that move elements.

use std::ops::Range;

use fusee_graph::{self as graph, Dims, Indexing, Op, Padding};

use super::{Builder, Value};
use crate::Result;
use crate::spelling::{array, list};

/// Operations that move elements. Most cost nothing, since they fuse into whatever reads them.
impl Builder {
    /// `x` repeated to fill `dims`. Dimension `i` of `x` becomes dimension `places[i]`, and has that
    /// extent or 1.
    #[track_caller]
    pub fn broadcast(&mut self, x: Value, dims: &[usize], places: &[usize]) -> Result<Value> {
        let op = Op::Broadcast { shape: dims.into(), dims: places.into() };
        self.apply(
            "broadcast_in_dim",
            op,
            &[x],
            &format!("broadcast_dimensions = {}", array(places)),
        )
    }

    /// The same elements, in the same order, with other dimensions.
    #[track_caller]
    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        self.apply("reshape", Op::Reshape(dims.into()), &[x], "")
    }

    /// Dimension `i` of the result is dimension `permutation[i]` of `x`.
    #[track_caller]
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        let attribute = format!("permutation = {}", array(permutation));
        self.apply("transpose", Op::Transpose(permutation.into()), &[x], &attribute)
    }

    /// `x` backwards along `dims`.
    #[track_caller]
    pub fn reverse(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        self.apply(
            "reverse",
            Op::Reverse(dims.into()),
            &[x],
            &format!("dimensions = {}", array(dims)),
        )
    }

    /// A range of dimension `dim`, and all of the others.
    #[track_caller]
    pub fn slice(&mut self, x: Value, dim: usize, range: Range<usize>) -> Result<Value> {
        let dims = self.with_dimension("slice", x, dim)?;
        let mut ranges: Vec<_> = dims.iter().map(|&extent| graph::Range::new(0, extent)).collect();
        ranges[dim] = graph::Range::new(range.start, range.end);
        let attributes = format!(
            "start_indices = {}, limit_indices = {}, strides = {}",
            array(ranges.iter().map(|range| range.start)),
            array(ranges.iter().map(|range| range.limit)),
            array(ranges.iter().map(|range| range.stride)),
        );
        self.apply("slice", Op::Slice(ranges), &[x], &attributes)
    }

    /// `x` with the scalar `fill` before and after each dimension. A negative amount removes.
    #[track_caller]
    pub fn pad(&mut self, x: Value, fill: Value, amounts: &[(i64, i64)]) -> Result<Value> {
        let padding: Vec<_> =
            amounts.iter().map(|&(low, high)| Padding { low, high, interior: 0 }).collect();
        let attributes = format!(
            "edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
            array(padding.iter().map(|padding| padding.low)),
            array(padding.iter().map(|padding| padding.high)),
            array(padding.iter().map(|padding| padding.interior)),
        );
        self.apply("pad", Op::Pad(padding), &[x, fill], &attributes)
    }

    /// `parts` joined along `dim`.
    #[track_caller]
    pub fn concatenate(&mut self, parts: &[Value], dim: usize) -> Result<Value> {
        self.apply("concatenate", Op::Concat(dim), parts, &format!("dimension = {dim} : i64"))
    }

    /// A block with the extents `dims`. `starts` are integer scalars, clamped so that it fits.
    #[track_caller]
    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], dims: &[usize]) -> Result<Value> {
        let (operands, attribute) =
            ([&[x], starts].concat(), format!("slice_sizes = {}", array(dims)));
        self.apply("dynamic_slice", Op::DynamicSlice(dims.into()), &operands, &attribute)
    }

    /// `x` with a block replaced by `update`. `starts` are integer scalars, clamped so that it fits.
    #[track_caller]
    pub fn dynamic_update_slice(
        &mut self,
        x: Value,
        update: Value,
        starts: &[Value],
    ) -> Result<Value> {
        let operands = [&[x, update], starts].concat();
        self.apply("dynamic_update_slice", Op::DynamicUpdateSlice, &operands, "")
    }

    /// The entries of `x` at `indices` along `dim`, which the dimensions of `indices` replace. An
    /// index that is out of range is clamped.
    #[track_caller]
    pub fn take(&mut self, x: Value, dim: usize, indices: Value) -> Result<Value> {
        let (mut sizes, rank) = (self.with_dimension("take", x, dim)?, self.ty(indices)?.rank());
        sizes[dim] = 1;
        let indexing = Indexing {
            window_dims: (0..dim).chain(dim + rank..sizes.len() - 1 + rank).collect(),
            collapsed_dims: [dim][..].into(),
            indexed_dims: [dim][..].into(),
            index_vector_dim: rank,
            ..Indexing::default()
        };
        let attributes = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = \
             [{dim}], start_index_map = [{dim}], index_vector_dim = {rank}>, slice_sizes = {}",
            list(&indexing.window_dims),
            array(&sizes),
        );
        self.apply("gather", Op::Gather(Box::new(indexing), sizes), &[x, indices], &attributes)
    }

    /// The extents of `x`, if it has the dimension `dim`.
    #[track_caller]
    fn with_dimension(&self, operation: &str, x: Value, dim: usize) -> Result<Dims> {
        let ty = self.ty(x)?;
        if dim >= ty.rank() {
            return Err(self.mistake(format!("{operation}({ty}): it has no dimension {dim}")));
        }
        Ok(ty.shape)
    }
}
