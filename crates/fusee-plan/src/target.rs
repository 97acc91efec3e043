//! What the planner knows of a device: a table of costs and abilities.

use fusee_graph::{DType, FilterLayout};

/// The costs and abilities of one kind of device.
///
/// *Work* counts simple operations on single elements. Nothing here depends on the number of
/// threads, so neither do plans, nor the order of any sum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// How many independent results keep the device busy. A reduction or scan with fewer is split.
    pub parallelism: usize,
    /// The fewest elements that are worth a piece of such a split.
    pub least_piece: usize,
    /// The element types that the library multiplies and convolves.
    pub library_dtypes: &'static [DType],
    /// Products of at most this many multiplications for each matrix are generated, and fuse.
    pub generated_product: usize,
    /// The order in which the library wants a filter's dimensions.
    pub filter_layout: FilterLayout,
    /// Whether the library's convolutions need equal, non-negative padding on both sides.
    pub symmetric_padding: bool,
    /// Whether the library's factorisations take column-major matrices.
    pub column_major: bool,
    /// Factorisations up to this order become elementwise operations across the batch.
    pub unrolled_linalg: usize,
    /// Whether a scatter's updates are applied all at once, so that they must be unique.
    pub parallel_scatter: bool,
    /// Kernels of at most this much work are compiled in line into a resident loop.
    pub resident_work: usize,
    /// Whether a resident loop can call the host for the steps that are not in line.
    pub resident_calls: bool,
    /// Bytes to which large buffers are aligned within the arena.
    pub alignment: usize,
}

impl Target {
    /// A processor with a few dozen cores at most, each with vector units.
    pub const CPU: Target = Target {
        parallelism: 64,
        least_piece: 16384,
        library_dtypes: &[DType::F32, DType::F64, DType::C64, DType::C128],
        generated_product: 1 << 16,
        filter_layout: FilterLayout::FeaturesLast,
        symmetric_padding: false,
        column_major: false,
        unrolled_linalg: 4,
        parallel_scatter: false,
        resident_work: 1 << 16,
        resident_calls: true,
        alignment: 64,
    };

    /// A card with a hundred or so multiprocessors.
    pub const GPU: Target = Target {
        parallelism: 1 << 18,
        least_piece: 32,
        library_dtypes: &[DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128],
        generated_product: 1 << 12,
        filter_layout: FilterLayout::FeaturesFirst,
        symmetric_padding: true,
        column_major: true,
        unrolled_linalg: 4,
        parallel_scatter: true,
        resident_work: 1 << 15,
        resident_calls: false,
        alignment: 256,
    };
}
