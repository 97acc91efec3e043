//! The operations of the graph. Each variant's documentation lists its operands.

use std::sync::Arc;

use crate::{DType, Dims, Elementwise, Exchange, Graph, Literal, Placement, Routine, Scalar, Type};

/// A closed graph held by an operation. It sees nothing but its parameters.
pub type Region = Arc<Graph>;

/// An operation with its attributes. Unless stated, the meaning is StableHLO's.
///
/// A *combiner* of `n` inputs is a region from `2n` scalars (`n` accumulated, then `n` new) to `n`
/// scalars, with the element types of the inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `()`: the graph's parameter at this position.
    Parameter(usize, Type),
    /// `()`: one element, with no dimensions. A token is made this way too.
    Scalar(Scalar),
    /// `()`: a tensor whose elements are not all equal.
    Constant(Literal),
    /// `()`: each element is its own position along this dimension.
    Iota(usize, Type),
    /// Operands of one shape.
    Elementwise(Elementwise),

    /// `(x)`: dimension `i` of `x` becomes dimension `dims[i]` of `shape`.
    Broadcast {
        /// The result's shape.
        shape: Dims,
        /// Where each dimension of the operand goes, in any order.
        dims: Dims,
    },
    /// `(x)`: the same elements in this shape.
    Reshape(Dims),
    /// `(x)`: dimension `i` of the result is dimension `permutation[i]` of `x`.
    Transpose(Dims),
    /// `(x)`: backwards along these dimensions.
    Reverse(Dims),
    /// `(x)`: a range of each dimension.
    Slice(Vec<Range>),
    /// `(x, fill)`: the scalar `fill` around and between the elements of each dimension.
    Pad(Vec<Padding>),
    /// `(x...)`: joined along this dimension.
    Concat(usize),
    /// `(x, start...)`: a block of this shape, its starts clamped so that it fits.
    DynamicSlice(Dims),
    /// `(x, update, start...)`: `x` with a block replaced, its starts clamped so that it fits.
    DynamicUpdateSlice,
    /// `(x, indices)`: blocks of the given extents, their starts clamped so that they fit.
    Gather(Box<Indexing>, Dims),
    /// `(x..., indices, update...)`. A window that does not fit whole is dropped whole. Updates
    /// to one element combine in order, so the last of duplicate writes wins.
    Scatter(Box<Scatter>),

    /// `(x..., init...)`: combined over these increasing dimensions, in any order.
    Reduce(Dims, Region),
    /// `(x..., init...)`: each window combined. Padding and dilation holes contribute nothing.
    ReduceWindow(Vec<Window>, Region),
    /// `(x, source, init)`: with the regions `select` and `scatter`.
    SelectAndScatter(Vec<Window>, [Region; 2]),
    /// `(x..., identity...)`: inclusive prefix combination. The combiner is associative.
    Scan {
        /// The dimension scanned.
        dim: usize,
        /// Whether the scan starts from the end.
        reverse: bool,
        /// Its accumulated operands are those met earlier.
        combiner: Region,
    },
    /// `(x...)`: stably sorted along this dimension. The comparator takes `(a0, b0, a1, b1, ...)`.
    Sort(usize, Region),
    /// `(x)`: the greatest `k` of the last dimension in total order, then their `i32` positions.
    /// Of equal elements, the first comes first.
    TopK(usize),
    /// `(lhs, rhs)`: the result has the batch dimensions, then those left of `lhs` and of `rhs`.
    Dot(Box<Dot>),
    /// `(input, filter)`.
    Conv(Box<Conv>),
    /// Work that a device's libraries do.
    Routine(Box<Routine>),
    /// `(x...)`: totals along the rows of matrices that are never stored.
    Sweep(Box<crate::Sweep>),

    /// `(carried..., invariant...)`, with the regions `condition` and `body`. Both take every
    /// operand. The body's results, and the loop's, are the carried values alone.
    While([Region; 2]),
    /// `(index, x...)`: runs one branch on `x...`; the last, if the `i32` index is out of range.
    Case(Vec<Region>),
    /// `(x...)`: runs a region once for each of many tasks. The planner makes it.
    Spread(Box<Spread>),
    /// `(x...)`: runs the region.
    Call(Region),
    /// `(x...)`: gives its operands. Nothing merges, folds or fuses across it.
    Barrier,
    /// `(x...)`: calls code outside the program.
    CustomCall(Box<CustomCall>),

    /// Tells a device of the others that run the program.
    Exchange(Exchange),
    /// Says where work is done, in a program that is not yet partitioned.
    Placement(Box<Placement>),
}

/// The attributes of [`Op::Spread`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The number of tasks.
    pub count: usize,
    /// How many leading results replace the operands at their positions. If such an operand is
    /// shared, each task updates a part of it.
    pub updated: usize,
    /// The operands that have a first dimension of `count`, with a part for each task.
    pub stacked: std::ops::Range<usize>,
    /// Takes a task's part of each stacked operand, and all of each shared one.
    pub body: Region,
}

impl Spread {
    /// Whether the result at this position has a part for each task.
    pub fn stacks(&self, result: usize) -> bool {
        result >= self.updated || self.stacked.contains(&result)
    }
}

/// The positions `start, start + stride, ...` below `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    /// The first position.
    pub start: usize,
    /// The end, exclusive.
    pub limit: usize,
    /// The step.
    pub stride: usize,
}

impl Range {
    /// Every position from `start` up to `limit`.
    pub const fn new(start: usize, limit: usize) -> Range {
        Range { start, limit, stride: 1 }
    }
}

/// Padding of one dimension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// Elements added before the first; a negative count removes.
    pub low: i64,
    /// Elements added after the last; a negative count removes.
    pub high: i64,
    /// Elements added between neighbours.
    pub interior: usize,
}

/// How a window slides along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Elements in the window.
    pub size: usize,
    /// The step between windows.
    pub stride: usize,
    /// Padding before the dilated input.
    pub low: i64,
    /// Padding after the dilated input.
    pub high: i64,
    /// The step between the input's elements.
    pub input_dilation: usize,
    /// The step between the window's elements.
    pub dilation: usize,
}

impl Window {
    /// The window that takes each element alone.
    pub const UNIT: Window =
        Window { size: 1, stride: 1, low: 0, high: 0, input_dilation: 1, dilation: 1 };
}

/// How a gather or scatter relates its *table* (the tensor indexed), its *indices*, and its
/// *blocks* (a gather's result, a scatter's updates). The fields are StableHLO's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// Dimensions of the blocks that run within a window: `offset_dims`, `update_window_dims`.
    pub window_dims: Dims,
    /// Dimensions of the table that the blocks omit: `collapsed_slice_dims`, `inserted_window_dims`.
    pub collapsed_dims: Dims,
    /// Dimensions of the table that follow `index_batch_dims`.
    pub table_batch_dims: Dims,
    /// Dimensions of the indices that `table_batch_dims` follow.
    pub index_batch_dims: Dims,
    /// The table dimension that each component of an index vector addresses.
    pub indexed_dims: Dims,
    /// The dimension of the indices that holds index vectors; their rank if it is implicit.
    pub index_vector_dim: usize,
}

/// The attributes of [`Op::Scatter`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The dimension numbers.
    pub indexing: Indexing,
    /// A promise that no element is updated twice.
    pub unique: bool,
    /// Takes the table's elements, then the updates.
    pub combiner: Region,
}

/// How exactly a product of `f32` or `c64` must be computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Operands may be rounded to TF32.
    #[default]
    Default,
    /// Operands keep all their bits.
    Highest,
}

/// The attributes of [`Op::Dot`]. The two operands have one element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// Batch dimensions of `[lhs, rhs]`.
    pub batch: [Dims; 2],
    /// Contracted dimensions of `[lhs, rhs]`.
    pub contracted: [Dims; 2],
    /// The result's element type. Sums are kept in it, or in `f32` if it is a narrower float.
    pub dtype: DType,
    /// How exact the product must be.
    pub precision: Precision,
}

/// The attributes of [`Op::Conv`]. The two operands have one element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// The input's dimensions in the order batch, feature, spatial...
    pub input_dims: Dims,
    /// The filter's dimensions in the order output feature, input feature, spatial...
    pub filter_dims: Dims,
    /// The result's dimensions in the order batch, feature, spatial...
    pub output_dims: Dims,
    /// One for each spatial dimension; its size is the filter's extent.
    pub windows: Vec<Window>,
    /// StableHLO's `feature_group_count`.
    pub feature_groups: usize,
    /// StableHLO's `batch_group_count`.
    pub batch_groups: usize,
    /// The result's element type. Sums are kept in it, or in `f32` if it is a narrower float.
    pub dtype: DType,
    /// How exact the product must be.
    pub precision: Precision,
}

/// A value passed to a custom call at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    /// A number or a boolean.
    Scalar(Scalar),
    /// An array of numbers.
    Array(Literal),
    /// A string, which need not be UTF-8.
    Bytes(Vec<u8>),
    /// Named values, sorted by name.
    Dictionary(Vec<(String, Attribute)>),
}

/// The attributes of [`Op::CustomCall`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    /// The name under which the code is registered.
    pub target: String,
    /// Named values, sorted by name.
    pub attributes: Vec<(String, Attribute)>,
    /// The types of the results.
    pub results: Vec<Type>,
    /// Pairs `(operand, result)` that the code expects to share one buffer.
    pub aliases: Vec<(usize, usize)>,
    /// Whether the call is kept though unused, and in order with others like it.
    pub has_effects: bool,
}

impl CustomCall {
    /// Whether each device calls it on its own tiles of the operands, however they lie.
    pub fn takes_tiles(&self) -> bool {
        self.target.starts_with("xla_ffi_partitioned_python_")
    }
}

impl Op {
    /// The name in text forms.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Parameter(..) => "parameter",
            Op::Scalar(_) | Op::Constant(_) => "constant",
            Op::Iota(..) => "iota",
            Op::Elementwise(op) => op.name(),
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape(_) => "reshape",
            Op::Transpose(_) => "transpose",
            Op::Reverse(_) => "reverse",
            Op::Slice(_) => "slice",
            Op::Pad(_) => "pad",
            Op::Concat(_) => "concatenate",
            Op::DynamicSlice(_) => "dynamic_slice",
            Op::DynamicUpdateSlice => "dynamic_update_slice",
            Op::Gather(..) => "gather",
            Op::Scatter(_) => "scatter",
            Op::Reduce(..) => "reduce",
            Op::ReduceWindow(..) => "reduce_window",
            Op::SelectAndScatter(..) => "select_and_scatter",
            Op::Scan { .. } => "scan",
            Op::Sort(..) => "sort",
            Op::TopK(_) => "top_k",
            Op::Dot(_) => "dot",
            Op::Conv(_) => "convolution",
            Op::Routine(routine) => routine.name(),
            Op::Sweep(_) => "sweep",
            Op::While(_) => "while",
            Op::Case(_) => "case",
            Op::Spread(_) => "spread",
            Op::Call(_) => "call",
            Op::Barrier => "barrier",
            Op::CustomCall(_) => "custom_call",
            Op::Exchange(exchange) => exchange.name(),
            Op::Placement(placement) => match **placement {
                Placement::Constraint(_) => "sharding_constraint",
                Placement::Manual { .. } => "manual_computation",
                Placement::Once { .. } => "once",
            },
        }
    }

    /// The regions that the operation holds.
    #[inline]
    pub fn regions(&self) -> &[Region] {
        match self {
            Op::Reduce(_, region)
            | Op::ReduceWindow(_, region)
            | Op::Scan { combiner: region, .. }
            | Op::Sort(_, region)
            | Op::Call(region) => std::slice::from_ref(region),
            Op::Scatter(scatter) => std::slice::from_ref(&scatter.combiner),
            Op::SelectAndScatter(_, regions) | Op::While(regions) => regions,
            Op::Case(branches) => branches,
            Op::Spread(spread) => std::slice::from_ref(&spread.body),
            Op::Placement(placement) => match &**placement {
                Placement::Constraint(_) => &[],
                Placement::Manual { body, .. } | Placement::Once { body, .. } => {
                    std::slice::from_ref(body)
                }
            },
            _ => &[],
        }
    }

    /// The regions that the operation holds, to be replaced.
    #[inline]
    pub fn regions_mut(&mut self) -> &mut [Region] {
        match self {
            Op::Reduce(_, region)
            | Op::ReduceWindow(_, region)
            | Op::Scan { combiner: region, .. }
            | Op::Sort(_, region)
            | Op::Call(region) => std::slice::from_mut(region),
            Op::Scatter(scatter) => std::slice::from_mut(&mut scatter.combiner),
            Op::SelectAndScatter(_, regions) | Op::While(regions) => regions,
            Op::Case(branches) => branches,
            Op::Spread(spread) => std::slice::from_mut(&mut spread.body),
            Op::Placement(placement) => match &mut **placement {
                Placement::Constraint(_) => &mut [],
                Placement::Manual { body, .. } | Placement::Once { body, .. } => {
                    std::slice::from_mut(body)
                }
            },
            _ => &mut [],
        }
    }

    /// Whether running the operation does more than give its results.
    #[inline]
    pub fn has_effects(&self) -> bool {
        match self {
            Op::CustomCall(call) => call.has_effects,
            Op::Exchange(exchange) => exchange.channel().is_some(),
            _ => self.regions().iter().any(|region| region.has_effects()),
        }
    }
}
