//! The entry points of cuBLAS and cuSOLVER, for each of the four element types.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Mutex;

use fusee_graph::DType;
use fusee_runtime::{Address, Result};

use crate::libraries::BLAS_STATUSES;
use crate::loader::{Handle, Owned, Package, entry_points, status_name};

pub(in crate::libraries) const BLAS: Package = Package {
    name: "cuBLAS",
    wheel: "nvidia-cublas",
    file: "libcublas.so.13",
    companions: &["libcublasLt.so.13"],
};

pub(in crate::libraries) const SOLVER: Package = Package {
    name: "cuSOLVER",
    wheel: "nvidia-cusolver",
    file: "libcusolver.so.12",
    companions: &["libnvJitLink.so.13", "libcusparse.so.12"],
};

const SOLVER_STATUSES: &[(i32, &str)] = &[
    (1, "not initialised"),
    (2, "out of memory"),
    (3, "invalid value"),
    (6, "execution failed"),
    (7, "internal error"),
    (9, "not supported"),
];

/// The element types, in the order of the letters `S`, `D`, `C` and `Z` that name their routines.
pub(in crate::libraries) const TYPES: [DType; 4] =
    [DType::F32, DType::F64, DType::C64, DType::C128];

// In a name, `?` stands for the type's letter.
entry_points! {
    pub(super) struct BlasApi {
        create = "cublasCreate_v2"(handle: *mut Handle);
        destroy = "cublasDestroy_v2"(handle: Handle);
        set_stream = "cublasSetStream_v2"(handle: Handle, stream: Handle);
        set_workspace = "cublasSetWorkspace_v2"(handle: Handle, workspace: Address, bytes: usize);
        trsm = "cublas?trsm_v2"(
            handle: Handle, side: u32, fill: u32, op: u32, diagonal: u32, m: i32, n: i32,
            alpha: *const c_void, a: Address, lda: i32, b: Address, ldb: i32);
        trsm_batched = "cublas?trsmBatched"(
            handle: Handle, side: u32, fill: u32, op: u32, diagonal: u32, m: i32, n: i32,
            alpha: *const c_void, a: Address, lda: i32, b: Address, ldb: i32, batch: i32);
        getrf_batched = "cublas?getrfBatched"(
            handle: Handle, n: i32, a: Address, lda: i32, pivots: Address, info: Address, batch: i32);
        geqrf_batched = "cublas?geqrfBatched"(
            handle: Handle, m: i32, n: i32, a: Address, lda: i32, tau: Address, info: *mut i32,
            batch: i32);
    }
}

// For the complex types, `?or` and `?sy` become `?un` and `?he`.
entry_points! {
    pub(super) struct SolverApi {
        create = "cusolverDnCreate"(handle: *mut Handle);
        destroy = "cusolverDnDestroy"(handle: Handle);
        set_stream = "cusolverDnSetStream"(handle: Handle, stream: Handle);
        create_syevj = "cusolverDnCreateSyevjInfo"(settings: *mut Handle);
        destroy_syevj = "cusolverDnDestroySyevjInfo"(settings: Handle);
        create_gesvdj = "cusolverDnCreateGesvdjInfo"(settings: *mut Handle);
        destroy_gesvdj = "cusolverDnDestroyGesvdjInfo"(settings: Handle);

        potrf_size = "cusolverDn?potrf_bufferSize"(
            handle: Handle, fill: u32, n: i32, a: Address, lda: i32, size: *mut i32);
        potrf = "cusolverDn?potrf"(
            handle: Handle, fill: u32, n: i32, a: Address, lda: i32, work: Address, size: i32,
            info: Address);
        potrf_batched = "cusolverDn?potrfBatched"(
            handle: Handle, fill: u32, n: i32, a: Address, lda: i32, info: Address, batch: i32);
        getrf_size = "cusolverDn?getrf_bufferSize"(
            handle: Handle, m: i32, n: i32, a: Address, lda: i32, size: *mut i32);
        getrf = "cusolverDn?getrf"(
            handle: Handle, m: i32, n: i32, a: Address, lda: i32, work: Address, pivots: Address,
            info: Address);
        geqrf_size = "cusolverDn?geqrf_bufferSize"(
            handle: Handle, m: i32, n: i32, a: Address, lda: i32, size: *mut i32);
        geqrf = "cusolverDn?geqrf"(
            handle: Handle, m: i32, n: i32, a: Address, lda: i32, tau: Address, work: Address,
            size: i32, info: Address);
        orgqr_size = "cusolverDn?orgqr_bufferSize"(
            handle: Handle, m: i32, n: i32, k: i32, a: Address, lda: i32, tau: Address,
            size: *mut i32);
        orgqr = "cusolverDn?orgqr"(
            handle: Handle, m: i32, n: i32, k: i32, a: Address, lda: i32, tau: Address,
            work: Address, size: i32, info: Address);
        ormqr_size = "cusolverDn?ormqr_bufferSize"(
            handle: Handle, side: u32, op: u32, m: i32, n: i32, k: i32, a: Address, lda: i32,
            tau: Address, c: Address, ldc: i32, size: *mut i32);
        ormqr = "cusolverDn?ormqr"(
            handle: Handle, side: u32, op: u32, m: i32, n: i32, k: i32, a: Address, lda: i32,
            tau: Address, c: Address, ldc: i32, work: Address, size: i32, info: Address);
        sytrd_size = "cusolverDn?sytrd_bufferSize"(
            handle: Handle, fill: u32, n: i32, a: Address, lda: i32, d: Address, e: Address,
            tau: Address, size: *mut i32);
        sytrd = "cusolverDn?sytrd"(
            handle: Handle, fill: u32, n: i32, a: Address, lda: i32, d: Address, e: Address,
            tau: Address, work: Address, size: i32, info: Address);

        syevd_size = "cusolverDn?syevd_bufferSize"(
            handle: Handle, job: u32, fill: u32, n: i32, a: Address, lda: i32, w: Address,
            size: *mut i32);
        syevd = "cusolverDn?syevd"(
            handle: Handle, job: u32, fill: u32, n: i32, a: Address, lda: i32, w: Address,
            work: Address, size: i32, info: Address);
        syevj_batched_size = "cusolverDn?syevjBatched_bufferSize"(
            handle: Handle, job: u32, fill: u32, n: i32, a: Address, lda: i32, w: Address,
            size: *mut i32, settings: Handle, batch: i32);
        syevj_batched = "cusolverDn?syevjBatched"(
            handle: Handle, job: u32, fill: u32, n: i32, a: Address, lda: i32, w: Address,
            work: Address, size: i32, info: Address, settings: Handle, batch: i32);
        gesvd_size = "cusolverDn?gesvd_bufferSize"(handle: Handle, m: i32, n: i32, size: *mut i32);
        gesvd = "cusolverDn?gesvd"(
            handle: Handle, job_u: i8, job_vh: i8, m: i32, n: i32, a: Address, lda: i32, s: Address,
            u: Address, ldu: i32, vh: Address, ldvh: i32, work: Address, size: i32,
            real_work: Address, info: Address);
        gesvdj_batched_size = "cusolverDn?gesvdjBatched_bufferSize"(
            handle: Handle, job: u32, m: i32, n: i32, a: Address, lda: i32, s: Address, u: Address,
            ldu: i32, v: Address, ldv: i32, size: *mut i32, settings: Handle, batch: i32);
        gesvdj_batched = "cusolverDn?gesvdjBatched"(
            handle: Handle, job: u32, m: i32, n: i32, a: Address, lda: i32, s: Address, u: Address,
            ldu: i32, v: Address, ldv: i32, work: Address, size: i32, info: Address,
            settings: Handle, batch: i32);
    }
}

impl BlasApi {
    fn describe(&self, status: i32) -> String {
        status_name(BLAS_STATUSES, status)
    }
}

impl SolverApi {
    fn describe(&self, status: i32) -> String {
        status_name(SOLVER_STATUSES, status)
    }
}

/// A library's entry points for each of [`TYPES`], and a handle, which serves one call at a time.
pub(in crate::libraries) struct Family<Api> {
    apis: Vec<Api>,
    pub(super) handle: Mutex<Owned>,
}

impl<Api> Family<Api> {
    pub(super) fn api(&self, dtype: DType) -> &Api {
        &self.apis[TYPES.iter().position(|&t| t == dtype).expect("the type was checked")]
    }
}

/// Binds a table once for each of [`TYPES`].
fn bind_each<Api>(bind: impl Fn(&dyn Fn(&str) -> String) -> Result<Api>) -> Result<Vec<Api>> {
    let spell = |name: &str, letter: &str| match letter {
        "S" | "D" => name.replace('?', letter),
        _ => name.replace("?or", "?un").replace("?sy", "?he").replace('?', letter),
    };
    ["S", "D", "C", "Z"].iter().map(|letter| bind(&|name| spell(name, letter))).collect()
}

/// cuBLAS.
pub(in crate::libraries) struct Blas(pub(super) Family<BlasApi>);

/// cuSOLVER.
pub(in crate::libraries) struct Solver(pub(super) Family<SolverApi>);

impl Blas {
    pub(in crate::libraries) fn open(roots: &[PathBuf]) -> Result<Self> {
        let library = BLAS.open(roots)?;
        let apis = bind_each(|spell| BlasApi::bind(&library, spell))?;
        // SAFETY: the entry points belong together.
        let handle = unsafe { Owned::new(apis[0].destroy, |handle| apis[0].create(handle)) }?;
        Ok(Self(Family { apis, handle: Mutex::new(handle) }))
    }
}

impl Solver {
    pub(in crate::libraries) fn open(roots: &[PathBuf]) -> Result<Self> {
        // It is linked against cuBLAS, and so gets the one that we chose.
        BLAS.open(roots)?;
        let library = SOLVER.open(roots)?;
        let apis = bind_each(|spell| SolverApi::bind(&library, spell))?;
        // SAFETY: the entry points belong together.
        let handle = unsafe { Owned::new(apis[0].destroy, |handle| apis[0].create(handle)) }?;
        Ok(Self(Family { apis, handle: Mutex::new(handle) }))
    }
}
