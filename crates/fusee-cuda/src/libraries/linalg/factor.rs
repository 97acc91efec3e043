//! The routines that finish in a fixed number of steps. Each works in place.

use fusee_graph::MatrixOp;
use fusee_runtime::Result;

use super::{Job, Stack, fill, side};
use crate::libraries::{OP_C, OP_N, OP_T, int, one};

pub(super) fn op(op: MatrixOp) -> u32 {
    match op {
        MatrixOp::Identity => OP_N,
        MatrixOp::Transpose => OP_T,
        MatrixOp::Adjoint => OP_C,
    }
}

impl Job<'_, '_> {
    pub(super) unsafe fn cholesky(&mut self, lower: bool, a: Stack, info: Stack) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, fill, n) = (handle.raw, fill(lower), self.n);
        // SAFETY: the caller's promise.
        unsafe {
            if self.batched {
                let a = self.addresses(a)?;
                return api.potrf_batched(h, fill, n, a, n, info.start, int(self.batch)?);
            }
            let (work, size) =
                self.workspace(|size| api.potrf_size(h, fill, n, a.start, n, size))?;
            self.each(|i| api.potrf(h, fill, n, a.at(i), n, work, size, info.at(i)))
        }
    }

    pub(super) unsafe fn triangular_solve(
        &mut self,
        [side, fill, op, unit]: [u32; 4],
        a: Stack,
        x: Stack,
        [batch, rows, columns]: [usize; 3],
    ) -> Result<()> {
        let (api, handle) = self.blas()?;
        let (h, one, order) = (handle.raw, one(self.dtype), self.n);
        let (m, n) = (int(rows)?, int(columns)?);
        // SAFETY: the caller's promise.
        unsafe {
            if self.batched {
                let (a, x, batch) = (self.addresses(a)?, self.addresses(x)?, int(batch)?);
                return api.trsm_batched(h, side, fill, op, unit, m, n, one, a, order, x, m, batch);
            }
            self.each(|i| api.trsm(h, side, fill, op, unit, m, n, one, a.at(i), order, x.at(i), m))
        }
    }

    pub(super) unsafe fn lu(&mut self, a: Stack, pivots: Stack, info: Stack) -> Result<()> {
        let (m, n) = (self.m, self.n);
        // SAFETY: the caller's promise.
        unsafe {
            if self.batched {
                let ((api, handle), a, batch) =
                    (self.blas()?, self.addresses(a)?, int(self.batch)?);
                return api.getrf_batched(handle.raw, n, a, n, pivots.start, info.start, batch);
            }
            let (api, handle) = self.solver()?;
            let h = handle.raw;
            let (work, _) = self.workspace(|size| api.getrf_size(h, m, n, a.start, m, size))?;
            self.each(|i| api.getrf(h, m, n, a.at(i), m, work, pivots.at(i), info.at(i)))
        }
    }

    pub(super) unsafe fn qr(&mut self, a: Stack, tau: Stack) -> Result<()> {
        let (m, n) = (self.m, self.n);
        // SAFETY: the caller's promise. The batched routine's `info` is on the host.
        unsafe {
            if self.batched {
                let (api, handle) = self.blas()?;
                let (a, tau) = (self.addresses(a)?, self.addresses(tau)?);
                return api.geqrf_batched(handle.raw, m, n, a, m, tau, &mut 0, int(self.batch)?);
            }
            let (api, handle) = self.solver()?;
            let (h, info) = (handle.raw, self.unread_info()?);
            let (work, size) = self.workspace(|size| api.geqrf_size(h, m, n, a.start, m, size))?;
            self.each(|i| api.geqrf(h, m, n, a.at(i), m, tau.at(i), work, size, info))
        }
    }

    pub(super) unsafe fn householder_product(&mut self, a: Stack, tau: Stack) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, info) = (handle.raw, self.unread_info()?);
        let (m, n, k) = (self.m, self.n, int(tau.step / self.dtype.size())?);
        // SAFETY: the caller's promise.
        unsafe {
            let (work, size) =
                self.workspace(|size| api.orgqr_size(h, m, n, k, a.start, m, tau.start, size))?;
            self.each(|i| api.orgqr(h, m, n, k, a.at(i), m, tau.at(i), work, size, info))
        }
    }

    pub(super) unsafe fn householder_multiply(
        &mut self,
        left: bool,
        adjoint: bool,
        [packed, tau, c]: [Stack; 3],
        [_, rows, columns]: [usize; 3],
    ) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, side, order, info) = (handle.raw, side(left), self.m, self.unread_info()?);
        let (m, n, k) = (int(rows)?, int(columns)?, int(tau.step / self.dtype.size())?);
        let op = match (adjoint, self.dtype.is_complex()) {
            (false, _) => OP_N,
            (true, false) => OP_T,
            (true, true) => OP_C,
        };
        // As in LAPACK, the routine may write to the reflectors while it runs.
        let a = self.scratch(packed.step / self.dtype.size())?;
        // SAFETY: the caller's promise.
        unsafe {
            self.copy(a, packed)?;
            let (work, size) = self.workspace(|size| {
                api.ormqr_size(h, side, op, m, n, k, a.start, order, tau.start, c.start, m, size)
            })?;
            self.each(|i| {
                let [a, tau, c] = [a, tau, c].map(|stack| stack.at(i));
                api.ormqr(h, side, op, m, n, k, a, order, tau, c, m, work, size, info)
            })
        }
    }

    pub(super) unsafe fn tridiagonal(&mut self, lower: bool, stacks: [Stack; 4]) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, fill, n, info) = (handle.raw, fill(lower), self.n, self.unread_info()?);
        let [a, d, e, tau] = stacks.map(|stack| stack.start);
        // SAFETY: the caller's promise.
        unsafe {
            let (work, size) =
                self.workspace(|size| api.sytrd_size(h, fill, n, a, n, d, e, tau, size))?;
            self.each(|i| {
                let [a, d, e, tau] = stacks.map(|stack| stack.at(i));
                api.sytrd(h, fill, n, a, n, d, e, tau, work, size, info)
            })
        }
    }
}
