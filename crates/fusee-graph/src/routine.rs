//! Operations that a device's libraries serve, in the one form that every device receives.
//!
//! Operands and results never overlap, but for [`Routine::shared_operand`]. Other operands are left
//! unchanged, and none is empty.

use crate::{DType, Dims, Epilogue, Precision, Window};

/// A call of a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// `(lhs, rhs)`, of any shape and one element type, to `[batch, m, n]`.
    MatMul(MatMul),
    /// Two of the three tensors of a convolution to the third.
    Convolution(Convolution),
    /// `(x)`: a discrete Fourier transform of the trailing dimensions.
    Fft(Fft),
    /// `(keys)`, `u32` or `u64`: for each row of the last dimension, the `i32` positions of this
    /// many of its least keys, in ascending order. Of equal keys, the first comes first.
    ArgSort(usize),
    /// `(keys, carried...)`, of one shape: each row of the last dimension in the ascending order of
    /// its unsigned keys, with the first of equal keys first. No operand is complex.
    RadixSort(RadixSort),
    /// A factorisation or solve of each matrix in the last two dimensions.
    Linalg {
        /// Which one.
        kind: Linalg,
        /// Whether every matrix operand and result has its last two dimensions exchanged.
        column_major: bool,
    },
}

/// The attributes of [`Routine::RadixSort`]. Its results are the keys if they are wanted, each
/// carried tensor, and the positions if they are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RadixSort {
    /// Every key is below two to this power, which is at least 1.
    pub bits: u32,
    /// Whether the sorted keys are wanted.
    pub keys: bool,
    /// Whether the `i32` positions that they came from are wanted.
    pub positions: bool,
}

/// Where a batch of matrices lies in a buffer, in elements. `row` or `column` is 1, and the other
/// is at least the extent that it steps over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    /// The position of the first element.
    pub offset: usize,
    /// The step between matrices; 0 repeats one matrix.
    pub batch: usize,
    /// The step between rows.
    pub row: usize,
    /// The step between columns.
    pub column: usize,
}

impl Strided {
    /// The position of an element.
    pub fn position(self, matrix: usize, row: usize, column: usize) -> usize {
        self.offset + matrix * self.batch + row * self.row + column * self.column
    }
}

/// A batch of products of `m` by `k` and `k` by `n` matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatMul {
    /// The number of products.
    pub batch: usize,
    /// Rows of the result.
    pub m: usize,
    /// Columns of the result.
    pub n: usize,
    /// The extent summed over.
    pub k: usize,
    /// The layout of the left operand.
    pub lhs: Strided,
    /// The layout of the right operand.
    pub rhs: Strided,
    /// If the right operand is cut into dense panels of some columns each, how many. `rhs` then
    /// describes the first panel.
    pub rhs_panel: Option<usize>,
    /// The result's element type: that of the operands, or a wider one if they have under 32 bits.
    pub dtype: DType,
    /// How exact the product must be.
    pub precision: Precision,
    /// What is done with the sums.
    pub epilogue: Epilogue,
}

impl MatMul {
    /// The product of one dense `m` by `k` matrix and one dense `k` by `n` matrix.
    pub fn dense([m, n, k]: [usize; 3], dtype: DType) -> MatMul {
        let [lhs, rhs] = [k, n].map(|row| Strided { offset: 0, batch: 0, row, column: 1 });
        let (precision, epilogue) = Default::default();
        MatMul { batch: 1, m, n, k, lhs, rhs, rhs_panel: None, dtype, precision, epilogue }
    }

    /// The position of an element of the right operand.
    pub fn rhs_position(&self, matrix: usize, row: usize, column: usize) -> usize {
        let width = self.rhs_panel.unwrap_or(self.n);
        column / width * width * self.k + self.rhs.position(matrix, row, column % width)
    }
}

/// Which tensor of a convolution is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvolutionKind {
    /// `(input, filter)` to the output.
    Forward,
    /// `(output gradient, filter)` to the input's gradient.
    InputGradient,
    /// `(input, output gradient)` to the filter's gradient.
    FilterGradient,
}

/// The order of a filter's dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterLayout {
    /// `[spatial..., channels / groups, features]`.
    FeaturesLast,
    /// `[features, spatial..., channels / groups]`.
    FeaturesFirst,
}

/// A channels-last cross-correlation from an input `[batch, spatial..., channels]` to an output
/// `[batch, spatial..., features]`. The fields describe the forward direction, whatever the kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// Which tensor is computed.
    pub kind: ConvolutionKind,
    /// The input's shape.
    pub input: Dims,
    /// The output's channels.
    pub features: usize,
    /// One for each spatial dimension. `input_dilation` is 1.
    pub windows: Vec<Window>,
    /// The number of feature groups.
    pub groups: usize,
    /// The order of the filter's dimensions.
    pub filter_layout: FilterLayout,
    /// If above 1, every tensor is stored as [`Convolution::stored`] says: NCHW_VECT_C.
    pub vector: usize,
    /// How exact the product must be.
    pub precision: Precision,
    /// What is done with the sums. Those of `i8` are scaled in `f32`, rounded and saturated.
    pub epilogue: Epilogue,
}

impl Convolution {
    /// How a tensor of this channels-last `shape` lies: as it is, or in vectors of channels as
    /// `[outermost, channels / vector, spatial..., vector]`.
    pub fn stored(&self, shape: &[usize]) -> Dims {
        match shape {
            [outer, spatial @ .., channels] if self.vector > 1 => {
                [&[*outer, channels / self.vector], spatial, &[self.vector]].concat().into()
            }
            _ => shape.into(),
        }
    }

    /// The filter's shape.
    pub fn filter(&self) -> Dims {
        let channels = self.input.last().map_or(0, |channels| channels / self.groups);
        let mut shape: Dims = self.windows.iter().map(|w| w.size).chain([channels]).collect();
        match self.filter_layout {
            FilterLayout::FeaturesLast => shape.push(self.features),
            FilterLayout::FeaturesFirst => shape.insert(0, self.features),
        }
        shape
    }

    /// The output's shape.
    pub fn output(&self) -> Dims {
        let spatial = self.windows.iter().zip(&self.input[1..]).map(|(w, &n)| w.count(n));
        [self.input[0]].into_iter().chain(spatial).chain([self.features]).collect()
    }
}

/// The direction and domain of a Fourier transform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    /// Complex to complex.
    Forward,
    /// Complex to complex.
    Inverse,
    /// Real to the first `length / 2 + 1` frequencies of the last dimension.
    RealForward,
    /// Those frequencies to real. Imaginary parts that a real signal cannot have are ignored.
    RealInverse,
}

/// The attributes of [`Routine::Fft`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fft {
    /// The direction and domain.
    pub kind: FftKind,
    /// The signal's length along each of the one to three trailing dimensions.
    pub lengths: Dims,
    /// Whether an inverse is divided by the product of the lengths. The planner moves that into
    /// the next kernel, so devices only see `false`.
    pub normalised: bool,
    /// Whether each row of the result of a one-dimensional `RealInverse` is as long in bytes as its
    /// spectrum, so that it can take that one's place. The added elements may hold anything.
    pub padded: bool,
}

/// What is applied to a matrix before it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// Nothing.
    Identity,
    /// Transposition.
    Transpose,
    /// Transposition and conjugation.
    Adjoint,
}

/// Which singular vectors are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    /// None.
    None,
    /// `min(m, n)` on each side.
    Thin,
    /// Square `u` and `vh`.
    Full,
}

/// Dense linear algebra on `f32`, `f64`, `c64` or `c128`, with LAPACK's conventions.
///
/// `a` is `m` by `n`, and `k` is `min(m, n)`. `info` is an `i32` for each matrix: 0 on success;
/// otherwise the other results are unspecified, except for `Lu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linalg {
    /// `(a)` to `(factor, info)`. One triangle is read; the factor's other one is unspecified.
    Cholesky {
        /// Which triangle.
        lower: bool,
    },
    /// `(a, b)` to the `x` for which `op(a) x = b`, or `x op(a) = b`.
    TriangularSolve {
        /// Whether `a` stands on the left.
        left: bool,
        /// Which triangle of `a` is read.
        lower: bool,
        /// Whether the diagonal is taken as ones.
        unit_diagonal: bool,
        /// What is applied to `a`.
        op: MatrixOp,
    },
    /// `(a)` to `(packed factors, i32 pivots[k] counted from 1, info)`, as `getrf`.
    Lu,
    /// `(a)` to `(packed reflectors and R, tau[k])`, as `geqrf`.
    Qr,
    /// `(a, i32 pivots[n])` to `(packed, i32 pivots[n] counted from 1, tau[k])`, as `geqp3`.
    PivotedQr,
    /// `(packed, tau)` to the first `n` columns of `Q`, as `orgqr`.
    HouseholderProduct,
    /// `(packed, tau, c)` to the product of `Q` and `c`, as `ormqr`.
    HouseholderMultiply {
        /// Whether `Q` stands on the left.
        left: bool,
        /// Whether `Q`'s adjoint is used.
        adjoint: bool,
    },
    /// `(a)` to `(eigenvectors in columns, ascending real eigenvalues[n], info)`.
    Eigh {
        /// Which triangle is read.
        lower: bool,
    },
    /// `(a)` to `(descending real s[k], u, vh, info)`, or to `(s, info)` with no vectors.
    Svd(SingularVectors),
    /// `(a)` to `(eigenvalues[n], left vectors, right vectors, info)`, all but `info` complex.
    /// Vectors that are not asked for are unspecified.
    Eig {
        /// Whether left eigenvectors are computed.
        left: bool,
        /// Whether right eigenvectors are computed.
        right: bool,
    },
    /// `(a)` to `(Schur form, Schur vectors, complex eigenvalues[n], info)`, as `gees`.
    Schur,
    /// `(a)` to `(packed, tau[n - 1])`, as `gehrd`.
    Hessenberg,
    /// `(a)` to `(packed, real d[n], real e[n - 1], tau[n - 1])`, as `sytrd`.
    Tridiagonal {
        /// Which triangle is read.
        lower: bool,
    },
}

impl Linalg {
    /// The positions of the operands, and of the results, that are matrices.
    pub fn matrices(self) -> [&'static [usize]; 2] {
        match self {
            Linalg::TriangularSolve { .. } => [&[0, 1], &[0]],
            Linalg::HouseholderMultiply { .. } => [&[0, 2], &[0]],
            Linalg::Svd(SingularVectors::None) => [&[0], &[]],
            Linalg::Svd(_) | Linalg::Eig { .. } => [&[0], &[1, 2]],
            Linalg::Schur => [&[0], &[0, 1]],
            _ => [&[0], &[0]],
        }
    }
}

impl Routine {
    /// What a product or a convolution does with its sums.
    pub fn epilogue(&self) -> Option<&Epilogue> {
        match self {
            Routine::MatMul(product) => Some(&product.epilogue),
            Routine::Convolution(conv) => Some(&conv.epilogue),
            _ => None,
        }
    }

    /// The same with another epilogue, if it has one.
    pub fn with_epilogue(self, epilogue: Epilogue) -> Routine {
        match self {
            Routine::MatMul(product) => Routine::MatMul(MatMul { epilogue, ..product }),
            Routine::Convolution(conv) => Routine::Convolution(Convolution { epilogue, ..conv }),
            other => other,
        }
    }

    /// The operand whose memory may be exactly that of the first result.
    pub fn shared_operand(&self) -> Option<usize> {
        match self {
            Routine::Linalg { kind, column_major: true } => match kind {
                Linalg::Cholesky { .. } => Some(0),
                Linalg::TriangularSolve { .. } => Some(1),
                _ => None,
            },
            Routine::Fft(fft) => fft.padded.then_some(0),
            _ => self.epilogue()?.addend.map(|_| Epilogue::ADDEND),
        }
    }

    /// The name in text forms.
    pub fn name(&self) -> &'static str {
        match self {
            Routine::MatMul(_) => "matmul",
            Routine::Convolution(_) => "channels_last_convolution",
            Routine::Fft(_) => "fft",
            Routine::ArgSort(_) => "argsort",
            Routine::RadixSort(_) => "radix_sort",
            Routine::Linalg { kind, .. } => match kind {
                Linalg::Cholesky { .. } => "cholesky",
                Linalg::TriangularSolve { .. } => "triangular_solve",
                Linalg::Lu => "lu",
                Linalg::Qr => "qr",
                Linalg::PivotedQr => "pivoted_qr",
                Linalg::HouseholderProduct => "householder_product",
                Linalg::HouseholderMultiply { .. } => "householder_multiply",
                Linalg::Eigh { .. } => "eigh",
                Linalg::Svd(_) => "svd",
                Linalg::Eig { .. } => "eig",
                Linalg::Schur => "schur",
                Linalg::Hessenberg => "hessenberg",
                Linalg::Tridiagonal { .. } => "tridiagonal",
            },
        }
    }
}
