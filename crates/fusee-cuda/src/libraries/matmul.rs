//! Matrix products through cuBLASLt.
//!
//! The library is column-major, and a row-major matrix is its own transpose there. So the product
//! is asked for as `resultᵀ = rhsᵀ lhsᵀ`, which needs no copies.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::ptr::from_ref;
use std::sync::{Arc, Mutex};

use fusee_graph::{Activation, DType, MatMul, Scalar, Strided};
use fusee_runtime::{Address, Error, Result};

use super::{Algorithm, BLAS_STATUSES, Call, OP_N, OP_T, VECTOR_BYTES, allows_tf32, int};
use crate::driver::{Gpu, Route};
use crate::loader::{Handle, Owned, Package, entry_points, output, status_name};
use crate::lock;

pub(super) const PACKAGE: Package = Package {
    name: "cuBLASLt",
    wheel: "nvidia-cublas",
    file: "libcublasLt.so.13",
    companions: &[],
};

const R_32F: u32 = 0;
const R_64F: u32 = 1;
const R_16F: u32 = 2;
const R_8I: u32 = 3;
const C_32F: u32 = 4;
const C_64F: u32 = 5;
const R_32I: u32 = 10;
const R_16BF: u32 = 14;
const R_8F_E4M3: u32 = 28;
const COMPUTE_32F: u32 = 68;
const COMPUTE_64F: u32 = 70;
const COMPUTE_32I: u32 = 72;
const COMPUTE_32F_FAST_TF32: u32 = 77;

const MATMUL_DESC_TRANSA: u32 = 3;
const MATMUL_DESC_TRANSB: u32 = 4;
const MATMUL_DESC_EPILOGUE: u32 = 7;
const MATMUL_DESC_BIAS_POINTER: u32 = 8;
const MATRIX_LAYOUT_BATCH_COUNT: u32 = 5;
const MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: u32 = 6;
const MATMUL_PREF_MAX_WORKSPACE_BYTES: u32 = 1;
const MATMUL_PREF_REDUCTION_SCHEME_MASK: u32 = 3;
const MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: u32 = 5;
const MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: u32 = 8;

const EPILOGUE_NONE: u32 = 1;
const EPILOGUE_RELU: u32 = 2;
const EPILOGUE_BIAS: u32 = 4;
const EPILOGUE_GELU: u32 = 32;

// Every way of splitting a sum has a fixed order, but only the first keeps the partial sums of a
// narrow result wide.
const REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;
const REDUCTION_SCHEME_MASK: u32 = 7;

/// What NVIDIA advises for Hopper and later. A product takes only what its algorithm needs.
const WORKSPACE_LIMIT: u64 = 32 << 20;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Suggestion {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: i32,
    waves: f32,
    reserved: [i32; 4],
}
const _: () = assert!(size_of::<Suggestion>() == 96);

entry_points! {
    struct Api {
        create = "cublasLtCreate"(handle: *mut Handle);
        destroy = "cublasLtDestroy"(handle: Handle);
        create_product = "cublasLtMatmulDescCreate"(product: *mut Handle, compute: u32, scale: u32);
        set_product = "cublasLtMatmulDescSetAttribute"(
            product: Handle, attribute: u32, value: *const c_void, bytes: usize);
        destroy_product = "cublasLtMatmulDescDestroy"(product: Handle);
        create_layout = "cublasLtMatrixLayoutCreate"(
            layout: *mut Handle, element: u32, rows: u64, columns: u64, leading: i64);
        set_layout = "cublasLtMatrixLayoutSetAttribute"(
            layout: Handle, attribute: u32, value: *const c_void, bytes: usize);
        destroy_layout = "cublasLtMatrixLayoutDestroy"(layout: Handle);
        create_preference = "cublasLtMatmulPreferenceCreate"(preference: *mut Handle);
        set_preference = "cublasLtMatmulPreferenceSetAttribute"(
            preference: Handle, attribute: u32, value: *const c_void, bytes: usize);
        destroy_preference = "cublasLtMatmulPreferenceDestroy"(preference: Handle);
        suggest = "cublasLtMatmulAlgoGetHeuristic"(
            handle: Handle, product: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
            preference: Handle, wanted: i32, found: *mut Suggestion, count: *mut i32);
        multiply = "cublasLtMatmul"(
            handle: Handle, product: Handle, alpha: *const c_void, a: Address, a_layout: Handle,
            b: Address, b_layout: Handle, beta: *const c_void, c: Address, c_layout: Handle,
            d: Address, d_layout: Handle, algorithm: *const [u64; 8],
            workspace: Address, workspace_bytes: usize, stream: Handle);
    }
}

impl Api {
    fn describe(&self, status: i32) -> String {
        status_name(BLAS_STATUSES, status)
    }

    /// Sets an attribute.
    ///
    /// # Safety
    /// `setter` suits `object`, and `T` is the attribute's type.
    unsafe fn set<T>(
        &self,
        setter: unsafe fn(&Self, Handle, u32, *const c_void, usize) -> Result<()>,
        object: &Owned,
        attribute: u32,
        value: T,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { setter(self, object.raw, attribute, from_ref(&value).cast(), size_of::<T>()) }
    }
}

/// The library, with a handle that any number of threads may share.
pub(super) struct BlasLt {
    api: Api,
    handle: Owned,
}

impl BlasLt {
    pub(super) fn open(roots: &[PathBuf]) -> Result<Self> {
        let api = Api::bind(&PACKAGE.open(roots)?, str::to_owned)?;
        // SAFETY: the entry points belong together.
        let handle = unsafe { Owned::new(api.destroy, |handle| api.create(handle)) }?;
        Ok(Self { api, handle })
    }
}

/// The library's name for an element type.
pub(super) fn element_type(dtype: DType) -> Option<u32> {
    Some(match dtype {
        DType::I8 => R_8I,
        DType::I32 => R_32I,
        DType::F8E4M3FN => R_8F_E4M3,
        DType::F16 => R_16F,
        DType::BF16 => R_16BF,
        DType::F32 => R_32F,
        DType::F64 => R_64F,
        DType::C64 => C_32F,
        DType::C128 => C_64F,
        _ => return None,
    })
}

/// An operand as the library sees it: the transpose of ours.
#[derive(Debug, PartialEq)]
struct ColumnMajor {
    /// The rows and columns of what is stored.
    shape: [usize; 2],
    leading: usize,
    op: u32,
}

impl ColumnMajor {
    fn of(strides: Strided, rows: usize, columns: usize) -> Self {
        // The step along a dimension of one element means nothing, but the library checks it.
        let stored = |shape: [usize; 2], step: usize, op| Self {
            shape,
            leading: if shape[1] == 1 { shape[0] } else { step },
            op,
        };
        let rows_are_dense = strides.column == 1 || columns == 1;
        if rows_are_dense && (rows == 1 || strides.row >= columns) {
            stored([columns, rows], strides.row, OP_N)
        } else {
            stored([rows, columns], strides.column, OP_T)
        }
    }
}

/// A product as the library knows it.
pub(super) struct Product {
    library: Arc<BlasLt>,
    problem: MatMul,
    operand_type: DType,
    /// The library's name for the arithmetic.
    compute: u32,
    /// It holds the address of the bias, which changes with each call.
    description: Mutex<Owned>,
    /// The bits of `alpha` and `beta`.
    factors: [u128; 2],
    /// Of `rhs`, `lhs` and the result.
    layouts: [Owned; 3],
}

impl Product {
    pub(super) fn describe(
        library: Arc<BlasLt>,
        problem: &MatMul,
        operands: DType,
    ) -> Result<Self> {
        let MatMul { batch, m, n, k, precision, .. } = *problem;
        let compute = match operands {
            DType::F64 | DType::C128 => COMPUTE_64F,
            DType::F32 if allows_tf32(precision, (batch * m * n).saturating_mul(k)) => {
                COMPUTE_32F_FAST_TF32
            }
            DType::I8 => COMPUTE_32I,
            _ => COMPUTE_32F,
        };
        Self::describe_as(library, problem, operands, compute)
    }

    fn describe_as(
        library: Arc<BlasLt>,
        problem: &MatMul,
        operands: DType,
        compute: u32,
    ) -> Result<Self> {
        let MatMul { batch, m, n, k, lhs, rhs, dtype, epilogue, .. } = *problem;
        let api = &library.api;
        let element = |dtype| element_type(dtype).ok_or_else(|| super::refuse("matmul", dtype));
        let sums = if dtype.is_narrow_float() { DType::F32 } else { dtype };
        let factors = epilogue.factors().map(|factor| Scalar::from_f64(sums, factor).bits);
        let activation = match epilogue.activation {
            Some(Activation::Relu) => EPILOGUE_RELU,
            Some(Activation::Gelu) => EPILOGUE_GELU,
            None => 0,
        };
        let last_steps = activation | if epilogue.bias { EPILOGUE_BIAS } else { 0 };
        let scale = element(sums)?;
        let (a, b) = (ColumnMajor::of(rhs, k, n), ColumnMajor::of(lhs, m, k));
        let result = ColumnMajor { shape: [n, m], leading: n, op: OP_N };
        // SAFETY: the entry points belong together, and each attribute has its documented type.
        let (description, layouts) = unsafe {
            let layout = |matrix: &ColumnMajor, dtype, step: usize| -> Result<Owned> {
                let ([rows, columns], element) = (matrix.shape.map(|n| n as u64), element(dtype)?);
                let layout = Owned::new(api.destroy_layout, |layout| {
                    api.create_layout(layout, element, rows, columns, matrix.leading as i64)
                })?;
                if batch > 1 {
                    let set = Api::set_layout;
                    api.set(set, &layout, MATRIX_LAYOUT_BATCH_COUNT, int(batch)?)?;
                    api.set(set, &layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step as i64)?;
                }
                Ok(layout)
            };
            let product =
                Owned::new(api.destroy_product, |p| api.create_product(p, compute, scale))?;
            api.set(Api::set_product, &product, MATMUL_DESC_TRANSA, a.op)?;
            api.set(Api::set_product, &product, MATMUL_DESC_TRANSB, b.op)?;
            api.set(
                Api::set_product,
                &product,
                MATMUL_DESC_EPILOGUE,
                last_steps.max(EPILOGUE_NONE),
            )?;
            let (a, b) = (layout(&a, operands, rhs.batch)?, layout(&b, operands, lhs.batch)?);
            (Mutex::new(product), [a, b, layout(&result, dtype, m * n)?])
        };
        let problem = problem.clone();
        Ok(Self {
            library,
            problem,
            operand_type: operands,
            compute,
            description,
            factors,
            layouts,
        })
    }

    /// The bytes from the starts of `rhs` and of `lhs` to their first matrices.
    fn offsets(&self) -> [usize; 2] {
        [self.problem.rhs, self.problem.lhs].map(|at| at.offset * self.operand_type.size())
    }

    /// The alignment of every matrix, when the buffers are aligned.
    fn alignment(&self) -> u32 {
        let MatMul { batch, m, n, lhs, rhs, dtype, .. } = self.problem;
        let steps = ((lhs.batch | rhs.batch) * self.operand_type.size()) | (m * n * dtype.size());
        let [a, b] = self.offsets();
        1 << (VECTOR_BYTES | a | b | if batch > 1 { steps } else { 0 }).trailing_zeros()
    }

    /// Up to `wanted` of the library's algorithms, of which it expects the first to be fastest.
    pub(super) fn algorithms(self: &Arc<Self>, wanted: usize) -> Result<Vec<Chosen>> {
        let BlasLt { api, handle } = &*self.library;
        let [a, b, d] = self.layouts.each_ref().map(|layout| layout.raw);
        let narrow = self.problem.dtype.is_narrow_float();
        let splits = if narrow { REDUCTION_SCHEME_COMPUTE_TYPE } else { REDUCTION_SCHEME_MASK };
        let mut found = vec![Suggestion::default(); wanted];
        // SAFETY: the entry points belong together, each attribute has its documented type, and
        // there is room for the suggestions asked for.
        let count = unsafe {
            let wishes = Owned::new(api.destroy_preference, |p| api.create_preference(p))?;
            let set = Api::set_preference;
            api.set(set, &wishes, MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_LIMIT)?;
            api.set(set, &wishes, MATMUL_PREF_REDUCTION_SCHEME_MASK, splits)?;
            for matrix in MATMUL_PREF_MIN_ALIGNMENT_A_BYTES..=MATMUL_PREF_MIN_ALIGNMENT_D_BYTES {
                api.set(set, &wishes, matrix, self.alignment())?;
            }
            let (product, wanted) = (lock(&self.description), int(wanted)?);
            let (product, found) = (product.raw, found.as_mut_ptr());
            output(|n| api.suggest(handle.raw, product, a, b, d, d, wishes.raw, wanted, found, n))?
        };
        found.truncate(count as usize);
        found.retain(|suggestion| suggestion.status == 0);
        if found.is_empty() {
            return Err(Error::unsupported(format!("cuBLASLt cannot compute {:?}", self.problem)));
        }
        Ok(found
            .into_iter()
            .map(|suggestion| Chosen { product: self.clone(), suggestion })
            .collect())
    }
}

/// A product with its algorithm.
pub(super) struct Chosen {
    product: Arc<Product>,
    suggestion: Suggestion,
}

impl Chosen {
    /// Whether NaNs come out of the algorithm. The rectifier in some of the library's kernels makes
    /// them zeros, and only a trial tells which. It is made on small matrices of like alignment.
    pub(super) fn keeps_nan(&self, gpu: &Gpu) -> Result<bool> {
        let Product { library, problem, operand_type, compute, .. } = &*self.product;
        let extents = [(problem.m, 64), (problem.n, 64), (problem.k, 1024)];
        let [m, n, k] = extents.map(|(extent, enough)| extent.min(enough + extent % 64));
        let like = |given: Strided, rows, columns| match given.column {
            1 => Strided { offset: 0, batch: 0, row: columns, column: 1 },
            _ => Strided { offset: 0, batch: 0, row: 1, column: rows },
        };
        let (lhs, rhs) = (like(problem.lhs, m, k), like(problem.rhs, k, n));
        let small = MatMul { batch: problem.batch.min(2), m, n, k, lhs, rhs, ..*problem };
        let bytes = 2 * m.max(n) * m.max(n).max(k) * problem.dtype.size();
        let small = Product::describe_as(library.clone(), &small, *operand_type, *compute)?;
        let trial = Chosen { product: Arc::new(small), suggestion: self.suggestion };
        let sizes = [bytes, bytes, self.workspace_bytes().max(1)];
        let [nans, result, workspace] = sizes.map(|bytes| gpu.pool.allocate(bytes));
        let (nans, result, workspace) = (nans?, result?, workspace?);
        let (operands, results) = (&[nans.address(); 4], &[result.address()]);
        let mut first = [MaybeUninit::new(0); size_of::<u128>()];
        let first = &mut first[..problem.dtype.size()];
        // SAFETY: each buffer holds any of the trial's tensors. All bytes set make a NaN.
        let bits = unsafe {
            gpu.upload(nans.address(), &vec![u8::MAX; bytes])?;
            gpu.upload(result.address(), &[0; size_of::<f64>()][..first.len()])?;
            gpu.queue(|stream, scratch| {
                let call = Call { stream, operands, results, pool: &gpu.pool, scratch };
                trial.queue_with(&call, workspace.address())
            })?;
            gpu.download(first, result.address(), Route::InOrder)?;
            first.iter().rev().fold(0, |bits, byte| bits << 8 | u128::from(byte.assume_init()))
        };
        Ok(Scalar { dtype: problem.dtype, bits }.to_f64().is_some_and(f64::is_nan))
    }
}

impl Algorithm for Chosen {
    fn name(&self) -> String {
        format!("cuBLASLt {:x?}", self.suggestion.algorithm)
    }

    fn workspace_bytes(&self) -> usize {
        self.suggestion.workspace_bytes
    }

    unsafe fn queue_with(&self, call: &Call, workspace: Address) -> Result<()> {
        let Product { library, problem, description, factors, layouts, .. } = &*self.product;
        let BlasLt { api, handle } = &**library;
        let Suggestion { algorithm, workspace_bytes: bytes, .. } = &self.suggestion;
        let offsets = self.product.offsets();
        let [a, b, d] =
            [call.operands[1] + offsets[0], call.operands[0] + offsets[1], call.results[0]];
        let [la, lb, ld] = layouts.each_ref().map(|layout| layout.raw);
        let [alpha, beta] = factors.each_ref().map(|factor| from_ref(factor).cast());
        let [addend, bias] = problem.epilogue.operands(call.operands);
        let description = lock(description);
        let (product, c, stream) = (description.raw, *addend.unwrap_or(&d), call.stream.raw);
        // SAFETY: the caller's promise. With a zero `beta`, `c` is not read.
        unsafe {
            if let Some(&bias) = bias {
                api.set(Api::set_product, &description, MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            api.multiply(
                handle.raw, product, alpha, a, la, b, lb, beta, c, ld, d, ld, algorithm, workspace,
                *bytes, stream,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_addresses_the_right_elements_with_a_legal_leading_dimension() {
        for (rows, columns, spare) in (0..18).map(|i| (1 + i % 3, 1 + i / 3 % 3, i / 9)) {
            for (row, column) in [(columns + spare, 1), (1, rows + spare)] {
                let seen =
                    ColumnMajor::of(Strided { offset: 0, batch: 0, row, column }, rows, columns);
                assert!(seen.leading >= seen.shape[0], "{seen:?}");
                for (i, j) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
                    let [inner, outer] = if seen.op == OP_N { [j, i] } else { [i, j] };
                    assert!(inner < seen.shape[0] && outer < seen.shape[1], "{seen:?}");
                    assert_eq!(inner + outer * seen.leading, i * row + j * column, "{seen:?}");
                }
            }
        }
    }
}
