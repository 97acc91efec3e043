//! Factorisations and solves of column-major matrices, through cuSOLVER and cuBLAS.
//!
//! The libraries work in place, so an operand is first copied to the result that replaces it.
//! Many small matrices go through a batched routine, and others one at a time.

mod api;
mod factor;
mod host;
mod spectral;

use std::sync::{Arc, MutexGuard};

use fusee_graph::{DType, Linalg, Type};
use fusee_plan::LibraryCall;
use fusee_runtime::{Address, Error, Result};

pub(super) use self::api::{BLAS, Blas, SOLVER, Solver, TYPES};
use self::api::{BlasApi, SolverApi};
use super::helpers::Helper;
use super::{Call, Libraries, int};
use crate::loader::{Owned, Package, output};
use crate::lock;

const FILL_MODE_LOWER: u32 = 0;
const FILL_MODE_UPPER: u32 = 1;
const SIDE_LEFT: u32 = 0;
const SIDE_RIGHT: u32 = 1;

/// Up to this order, one block of threads factors a whole matrix.
const SMALL_ORDER: usize = 32;

/// A batched routine beats a loop while the order is at most this many times the batch.
const ORDER_PER_MATRIX: usize = 128;

/// Given a workspace, cuBLAS allocates none of its own inside a graph.
const BLAS_WORKSPACE_BYTES: usize = 4 << 20;

fn fill(lower: bool) -> u32 {
    if lower { FILL_MODE_LOWER } else { FILL_MODE_UPPER }
}

fn side(left: bool) -> u32 {
    if left { SIDE_LEFT } else { SIDE_RIGHT }
}

/// The number of matrices in a column-major tensor, and their rows and columns.
fn extents(matrices: &Type) -> [usize; 3] {
    let (batch, last) = matrices.shape.split_at(matrices.rank() - 2);
    [batch.iter().product(), last[1], last[0]]
}

/// How a problem is served.
#[derive(Clone, Copy)]
pub(super) struct Method {
    kind: Linalg,
    batched: bool,
}

impl Method {
    pub(super) fn choose(kind: Linalg, problem: &LibraryCall) -> Self {
        let [batch, m, n] = extents(&problem.operands[0]);
        let (small, many) = (m.max(n) <= SMALL_ORDER, batch > 1);
        let outnumbered = many && m.max(n) <= ORDER_PER_MATRIX * batch;
        let batched = match kind {
            Linalg::TriangularSolve { .. } => many,
            Linalg::Cholesky { .. } | Linalg::Qr => small || outnumbered,
            Linalg::Lu => m == n && (small || outnumbered),
            Linalg::Eigh { .. } | Linalg::Svd(_) => small && many,
            _ => false,
        };
        Self { kind, batched }
    }

    fn uses_blas(self) -> bool {
        matches!(
            (self.kind, self.batched),
            (Linalg::TriangularSolve { .. }, _) | (Linalg::Lu | Linalg::Qr, true)
        )
    }

    /// The library that serves it, unless the host does.
    pub(super) fn package(self) -> Option<&'static Package> {
        let package = if self.uses_blas() { &api::BLAS } else { &api::SOLVER };
        host::factorisation(self.kind).is_none().then_some(package)
    }

    /// Whether the routine only queues work. The others may wait for the GPU as they go.
    pub(super) fn can_record(self) -> bool {
        self.uses_blas() || (self.batched && matches!(self.kind, Linalg::Cholesky { .. }))
    }

    /// Loads what [`Method::queue`] will need.
    pub(super) fn warm(self, libraries: &Libraries) -> Result<()> {
        if self.package().is_none() {
            return Ok(());
        }
        if self.batched {
            libraries.helpers.load(Helper::Sequence)?;
        }
        if self.uses_blas() { libraries.blas().map(drop) } else { libraries.solver().map(drop) }
    }

    /// # Safety
    /// The call's buffers have the problem's types.
    pub(super) unsafe fn queue(
        self,
        libraries: &Libraries,
        problem: &LibraryCall,
        call: &mut Call,
    ) -> Result<()> {
        if let Some(on_host) = host::factorisation(self.kind) {
            let (gpu, kinds) = (&libraries.gpu, (self.kind, on_host));
            // SAFETY: the caller's promise.
            return unsafe { host::run(gpu, kinds, problem, call.operands, call.results) };
        }
        let [batch, m, n] = extents(&problem.operands[0]);
        let stacks = |starts: &[Address], types: &[Type]| -> Vec<Stack> {
            let stack = |(&start, of): (&Address, &Type)| Stack { start, step: of.bytes() / batch };
            starts.iter().zip(types).map(stack).collect()
        };
        let operands = stacks(call.operands, &problem.operands);
        let results = stacks(call.results, &problem.results);
        let (dtype, batched) = (problem.operands[0].dtype, self.batched);
        let mut job = Job { libraries, call, dtype, batched, batch, m: int(m)?, n: int(n)? };
        // SAFETY: the caller's promise.
        unsafe {
            match (self.kind, &operands[..], &results[..]) {
                (Linalg::Cholesky { lower }, &[a], &[factor, info]) => {
                    job.copy(factor, a)?;
                    job.cholesky(lower, factor, info)
                }
                (Linalg::TriangularSolve { left, lower, unit_diagonal, op }, &[a, b], &[x]) => {
                    job.copy(x, b)?;
                    let flags = [side(left), fill(lower), factor::op(op), u32::from(unit_diagonal)];
                    job.triangular_solve(flags, a, x, extents(&problem.results[0]))
                }
                (Linalg::Lu, &[a], &[factors, pivots, info]) => {
                    job.copy(factors, a)?;
                    job.lu(factors, pivots, info)
                }
                (Linalg::Qr, &[a], &[packed, tau]) => {
                    job.copy(packed, a)?;
                    job.qr(packed, tau)
                }
                (Linalg::HouseholderProduct, &[packed, tau], &[q]) => {
                    job.copy(q, packed)?;
                    job.householder_product(q, tau)
                }
                (Linalg::HouseholderMultiply { left, adjoint }, &[packed, tau, c], &[product]) => {
                    job.copy(product, c)?;
                    let shape = extents(&problem.results[0]);
                    job.householder_multiply(left, adjoint, [packed, tau, product], shape)
                }
                (Linalg::Tridiagonal { lower }, &[a], &[packed, d, e, tau]) => {
                    job.copy(packed, a)?;
                    job.tridiagonal(lower, [packed, d, e, tau])
                }
                (Linalg::Eigh { lower }, &[a], &[vectors, values, info]) => {
                    job.copy(vectors, a)?;
                    job.eigh(lower, vectors, values, info)
                }
                (Linalg::Svd(_), &[a], &[s, info]) => job.svd(a, s, None, info),
                (Linalg::Svd(_), &[a], &[s, u, vh, info]) => job.svd(a, s, Some([u, vh]), info),
                (kind, ..) => Err(Error::internal(format!("{kind:?} got the wrong buffers"))),
            }
        }
    }
}

/// A buffer that holds something for each matrix of a batch, `step` bytes apart.
#[derive(Clone, Copy)]
struct Stack {
    start: Address,
    step: usize,
}

impl Stack {
    fn at(self, index: usize) -> Address {
        self.start + index * self.step
    }
}

/// One call on a batch of `m` by `n` matrices. Its unsafe methods need every [`Stack`] to be the
/// GPU's memory, and of the size that [`Linalg`] gives it.
struct Job<'a, 'call> {
    libraries: &'a Libraries,
    call: &'a mut Call<'call>,
    dtype: DType,
    batched: bool,
    batch: usize,
    m: i32,
    n: i32,
}

impl<'a> Job<'a, '_> {
    unsafe fn copy(&self, to: Stack, from: Stack) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call.stream.copy(to.start, from.start, self.batch * from.step) }
    }

    /// Temporary room for this many elements for each matrix.
    fn scratch(&mut self, elements: usize) -> Result<Stack> {
        let step = elements * self.dtype.size();
        Ok(Stack { start: self.call.scratch(self.batch * step)?, step })
    }

    /// The workspace that a query asks for, and its size in elements.
    fn workspace(&mut self, query: impl FnOnce(*mut i32) -> Result<()>) -> Result<(Address, i32)> {
        let size = output(query)?;
        let elements = usize::try_from(size)
            .map_err(|_| Error::unsupported("this matrix is too large for cuSOLVER"))?;
        Ok((self.call.scratch(elements * self.dtype.size())?, size))
    }

    /// Room for an `info` that could only report a bad argument, as the status does too.
    fn unread_info(&mut self) -> Result<Address> {
        self.call.scratch(size_of::<i32>())
    }

    /// Lists the addresses in a stack, in the GPU's memory.
    fn addresses(&mut self, stack: Stack) -> Result<Address> {
        let list = self.call.scratch(self.batch * size_of::<Address>())?;
        let (helpers, sequence) = (&self.libraries.helpers, [self.batch, stack.start, stack.step]);
        // SAFETY: the list has room.
        unsafe { helpers.list_addresses(self.call.stream, list, sequence) }?;
        Ok(list)
    }

    /// cuBLAS, set to queue on the call's stream.
    fn blas(&mut self) -> Result<(&'a BlasApi, MutexGuard<'a, Owned>)> {
        let Blas(family) = Arc::as_ref(self.libraries.blas()?);
        let workspace = self.call.scratch(BLAS_WORKSPACE_BYTES)?;
        let (api, handle) = (family.api(self.dtype), lock(&family.handle));
        // SAFETY: the lock makes the handle ours. Setting the stream forgets the last workspace.
        unsafe {
            api.set_stream(handle.raw, self.call.stream.raw)?;
            api.set_workspace(handle.raw, workspace, BLAS_WORKSPACE_BYTES)?;
        }
        Ok((api, handle))
    }

    /// cuSOLVER, set to queue on the call's stream.
    fn solver(&self) -> Result<(&'a SolverApi, MutexGuard<'a, Owned>)> {
        let Solver(family) = Arc::as_ref(self.libraries.solver()?);
        let (api, handle) = (family.api(self.dtype), lock(&family.handle));
        // SAFETY: the lock makes the handle ours.
        unsafe { api.set_stream(handle.raw, self.call.stream.raw) }?;
        Ok((api, handle))
    }

    fn each(&self, work: impl FnMut(usize) -> Result<()>) -> Result<()> {
        (0..self.batch).try_for_each(work)
    }
}
