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
    /// Long columns of shorter rows than this are reduced before the rows are.
    pub shortest_row: usize,
    /// When long scans have a [`Relay`](crate::Relay), if tasks can wait for each other.
    pub relaying: Option<Relaying>,
    /// When sums of columns share a pass with the kernels that make or read their elements.
    pub tallying: Tallying,
    /// Kernels over at most this many elements may merge only to save a launch.
    pub launch_bound: usize,
    /// The element types that the library multiplies and convolves.
    pub library_dtypes: &'static [DType],
    /// The further element types of operands that it multiplies, but does not convolve.
    pub narrow_products: &'static [DType],
    /// What the library can do with the sums of a product.
    pub product_epilogues: Epilogues,
    /// What it can do with those of a convolution.
    pub convolution_epilogues: Epilogues,
    /// The channels in a vector of each layout in which it convolves `i8`, best first; 1 is
    /// channels last.
    pub byte_vectors: &'static [usize],
    /// An input of few channels is gathered into as many as this, from neighbouring pixels.
    pub gathered_channels: usize,
    /// The length of a row in the panels that it reads fastest; zero if it takes no panels.
    pub panel_bytes: usize,
    /// Products of at most this many multiplications for each matrix are generated, and fuse.
    pub generated_product: usize,
    /// So is the product of a vector with a matrix that has a side of at most this length.
    pub narrow_matrix: usize,
    /// So is a convolution that mixes no channels, if its window has at most this many elements.
    pub generated_window: usize,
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
    /// Whether its inverse real transforms overwrite their operand, and so had better run in place.
    pub spoils_spectra: bool,
    /// Factorisations up to this order become elementwise operations across the batch.
    pub unrolled_linalg: usize,
    /// Whether a scatter's updates are applied all at once, so that they must be unique.
    pub parallel_scatter: bool,
    /// The shortest rows that take a radix sort, if there is one.
    pub radix_length: Option<usize>,
    /// Kernels of at most this much work are compiled in line into a resident loop.
    pub resident_work: usize,
    /// Whether a resident loop can call the host for the steps that are not in line.
    pub resident_calls: bool,
    /// The bytes on the chip in which a task of a resident loop may keep its state.
    pub local_bytes: usize,
    /// The processors over which the members of a batched loop are spread; zero if they are not.
    pub processors: usize,
    /// The work that one of them does in the time that it takes to start a kernel on all.
    pub launch_work: u64,
    /// Whether a stencil gains from making several trips on a tile of `local_bytes`.
    pub tiles_stencils: bool,
    /// A library's result may be made and consumed in blocks of this many bytes, at no loss of speed.
    pub block_bytes: usize,
    /// A loop avoids copying a value of at least this many bytes on each trip.
    pub uncopied_bytes: usize,
    /// Bytes to which large buffers are aligned within the arena.
    pub alignment: usize,
    /// What attention it can fuse.
    pub attention: Attending,
}

/// The sweeps that a device runs well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attending {
    /// Each type of vectors that it takes, with the type that they are first converted to.
    pub dtypes: &'static [(DType, DType)],
    /// Whether it rounds `f32` vectors to TF32.
    pub rounds_f32: bool,
    /// Vectors must start at multiples of this many bytes, and be that long.
    pub chunk: usize,
    /// The most elements of all a row's weighted sums.
    pub sums: usize,
    /// The most bytes of a column's vectors and of two rows'.
    pub vector_bytes: usize,
    /// If this is over 1, it sweeps matrices of however few rows as if they had this many, and still
    /// keeps up with the memory on 16-bit types.
    pub padded_rows: usize,
    /// This many rows keep the device busy. Fewer are swept only if they are as many as the columns.
    pub enough: usize,
}

impl Attending {
    pub(crate) fn stored_as(&self, dtype: DType) -> Option<DType> {
        self.dtypes.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
    }
}

/// The element types for which a library applies each part of an epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epilogues {
    /// A scale, a bias and an addend. The other parts need these too.
    pub sums: &'static [DType],
    /// The rectifier, which must keep a NaN.
    pub relu: &'static [DType],
    /// GELU, which must be as accurate as the program's own expression.
    pub gelu: &'static [DType],
}

impl Epilogues {
    /// Nothing is applied.
    pub const NONE: Epilogues = Epilogues { sums: &[], relu: &[], gelu: &[] };
}

const UP_TO_F32: &[DType] = &[DType::F16, DType::BF16, DType::F32];
const REALS: &[DType] = &[DType::F16, DType::BF16, DType::F32, DType::F64];

/// When a long scan is relayed, and not split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relaying {
    /// The shortest piece of a row.
    pub piece: usize,
    /// The fewest elements. A smaller input is read again from cache, by kernels that are quicker
    /// to assemble.
    pub elements: usize,
}

/// Which sums of columns are worth a tally. They must also be more than [`Splitting::small`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tallying {
    /// The fewest columns.
    pub narrowest: usize,
    /// The most columns, if each row is reduced too.
    pub widest: usize,
    /// The fewest pieces, if each row is reduced too: a piece is then one task.
    pub pieces: usize,
    /// A piece counts once for each so many of its columns, since its task has more threads.
    pub unit: usize,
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
        shortest_row: 0,
        relaying: None,
        tallying: Tallying { narrowest: 16, widest: 1 << 14, pieces: 8, unit: 1 << 14 },
        launch_bound: 0,
        library_dtypes: &[DType::F32, DType::F64, DType::C64, DType::C128],
        narrow_products: &[DType::F16, DType::BF16],
        product_epilogues: Epilogues { sums: REALS, relu: REALS, gelu: UP_TO_F32 },
        convolution_epilogues: Epilogues::NONE,
        byte_vectors: &[],
        gathered_channels: 0,
        panel_bytes: 256,
        generated_product: 1 << 16,
        narrow_matrix: 0,
        generated_window: 0,
        product_row_bytes: 1,
        filter_layout: FilterLayout::FeaturesLast,
        symmetric_padding: false,
        uneven_padding: &[],
        column_major: false,
        spoils_spectra: false,
        unrolled_linalg: 4,
        parallel_scatter: false,
        radix_length: None,
        resident_work: 1 << 16,
        resident_calls: true,
        local_bytes: 46 << 10,
        processors: 16,
        launch_work: 1 << 14,
        tiles_stencils: false,
        block_bytes: 32 << 20,
        uncopied_bytes: 1 << 16,
        alignment: 64,
        attention: Attending {
            dtypes: &[
                (DType::F16, DType::F32),
                (DType::BF16, DType::F32),
                (DType::F32, DType::F32),
                (DType::F64, DType::F64),
            ],
            rounds_f32: false,
            chunk: 1,
            sums: 512,
            vector_bytes: 1 << 15,
            padded_rows: 1,
            enough: 128,
        },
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
        shortest_row: 128,
        relaying: Some(Relaying { piece: 1 << 10, elements: 1 << 22 }),
        tallying: Tallying { narrowest: 16, widest: 1 << 11, pieces: 384, unit: 1 << 10 },
        launch_bound: 1 << 19,
        library_dtypes: &[DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128],
        narrow_products: &[DType::I8],
        // The library's GELU takes the hardware's estimate of the tangent, which has 11 bits.
        product_epilogues: Epilogues { sums: REALS, relu: REALS, gelu: &[DType::F16, DType::BF16] },
        convolution_epilogues: Epilogues { sums: UP_TO_F32, relu: UP_TO_F32, gelu: &[] },
        // On an H100, vectors of 4 take six times as long, and vectors of 32 twenty times.
        byte_vectors: &[1],
        gathered_channels: 64,
        panel_bytes: 0,
        generated_product: 1 << 12,
        narrow_matrix: 64,
        generated_window: 128,
        product_row_bytes: 16,
        filter_layout: FilterLayout::FeaturesFirst,
        symmetric_padding: true,
        uneven_padding: &[DType::F16, DType::BF16],
        column_major: true,
        spoils_spectra: true,
        unrolled_linalg: 4,
        parallel_scatter: true,
        radix_length: Some(1 << 15),
        resident_work: 1 << 17,
        resident_calls: false,
        local_bytes: 46 << 10,
        processors: 128,
        launch_work: 1 << 17,
        tiles_stencils: true,
        block_bytes: 32 << 20,
        uncopied_bytes: 1 << 16,
        alignment: 256,
        attention: Attending {
            dtypes: &[
                (DType::F16, DType::F16),
                (DType::BF16, DType::BF16),
                (DType::F32, DType::F32),
            ],
            rounds_f32: true,
            chunk: 16,
            // Half of a thread's registers, and the shared memory that every card has.
            sums: 256,
            vector_bytes: 3 << 10,
            padded_rows: 64,
            enough: 1 << 13,
        },
    };

    /// The target for the program of one task, which has no library and nothing to split work for.
    pub(crate) fn within_task(&self) -> Target {
        let whole = Splitting { small: usize::MAX, shared: usize::MAX, ..self.rows };
        Target {
            rows: whole,
            relaying: None,
            tallying: Tallying { widest: 0, ..self.tallying },
            attention: Attending { dtypes: &[], ..self.attention },
            columns: whole,
            library_dtypes: &[],
            narrow_products: &[],
            generated_product: usize::MAX,
            product_row_bytes: 1,
            processors: 0,
            tiles_stencils: false,
            // Large values then lie apart from small ones, which can move onto the chip without them.
            alignment: 4 << 10,
            ..self.clone()
        }
    }

    /// The target for a card of this compute capability.
    pub fn gpu(capability: (u32, u32)) -> &'static Target {
        const WITH_F8: Target =
            Target { narrow_products: &[DType::I8, DType::F8E4M3FN], ..Target::GPU };
        const TURING: Target = Target {
            attention: Attending { dtypes: &[], ..Target::GPU.attention },
            byte_vectors: &[32, 4],
            ..Target::GPU
        };
        match capability {
            (..8, _) => &TURING,
            (8, ..9) => &Target::GPU,
            _ => &WITH_F8,
        }
    }
}
