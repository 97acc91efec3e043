//! What the planner knows of a device: a table of costs and abilities.

use fusee_graph::{DType, FilterLayout};

/// The costs and abilities of one kind of device.
///
/// *Work* counts simple operations on single elements. Nothing here depends on the number of
/// threads, so neither do plans, nor the order of any sum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// When and how reductions and scans along the last dimension are split.
    pub rows: Splitting,
    /// When and how those along another dimension are split.
    pub columns: Splitting,
    /// Kernels over at most this many elements may merge only to save a launch.
    pub launch_bound: usize,
    /// The element types that the library multiplies and convolves.
    pub library_dtypes: &'static [DType],
    /// Products of at most this many multiplications for each matrix are generated, and fuse.
    pub generated_product: usize,
    /// The library multiplies at full speed only if rows are multiples of this many bytes.
    pub product_row_bytes: usize,
    /// The order in which the library wants a filter's dimensions.
    pub filter_layout: FilterLayout,
    /// Whether the library's convolutions need equal, non-negative padding on both sides.
    pub symmetric_padding: bool,
    /// The types in which it takes unequal padding of two-dimensional images all the same.
    pub uneven_padding: &'static [DType],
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

/// How a long reduction or scan is cut into pieces that run independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Splitting {
    /// With this many independent results, the device is busy enough without splitting.
    pub enough: usize,
    /// Inputs of at most this many elements are not split.
    pub small: usize,
    /// Reductions of at most this length are not split, since threads can share one.
    pub shared: usize,
    /// The shortest piece.
    pub length: usize,
    /// The fewest elements in a piece, counting those that lie beside each other.
    pub elements: usize,
}

impl Target {
    /// A processor with a few dozen cores at most, each with vector units.
    pub const CPU: Target = Target {
        rows: Splitting {
            enough: 16,
            small: 1 << 16,
            shared: 0,
            length: 1 << 14,
            elements: 1 << 14,
        },
        // Prefetchers follow a few dozen rows at once, so long columns are always split.
        columns: Splitting {
            enough: usize::MAX,
            small: 1 << 16,
            shared: 0,
            length: 32,
            elements: 1 << 14,
        },
        launch_bound: 0,
        library_dtypes: &[DType::F32, DType::F64, DType::C64, DType::C128],
        generated_product: 1 << 16,
        product_row_bytes: 1,
        filter_layout: FilterLayout::FeaturesLast,
        symmetric_padding: false,
        uneven_padding: &[],
        column_major: false,
        unrolled_linalg: 4,
        parallel_scatter: false,
        resident_work: 1 << 16,
        resident_calls: true,
        alignment: 64,
    };

    /// A card with a hundred or so multiprocessors.
    pub const GPU: Target = Target {
        rows: Splitting {
            enough: 512,
            small: 1 << 14,
            shared: 1 << 14,
            length: 1 << 12,
            elements: 1 << 12,
        },
        columns: Splitting {
            enough: 1 << 19,
            small: 1 << 14,
            shared: 1 << 10,
            length: 16,
            elements: 1,
        },
        launch_bound: 1 << 19,
        library_dtypes: &[DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128],
        generated_product: 1 << 12,
        product_row_bytes: 16,
        filter_layout: FilterLayout::FeaturesFirst,
        symmetric_padding: true,
        uneven_padding: &[DType::F16, DType::BF16],
        column_major: true,
        unrolled_linalg: 4,
        parallel_scatter: true,
        resident_work: 1 << 15,
        resident_calls: false,
        alignment: 256,
    };
}
