//! Eigenvalues of Hermitian matrices, and singular values.

use fusee_runtime::Result;

use super::{Job, Stack, fill};
use crate::libraries::helpers::View;
use crate::libraries::int;
use crate::loader::Owned;

const EIG_MODE_NOVECTOR: u32 = 0;
const EIG_MODE_VECTOR: u32 = 1;

impl Job<'_, '_> {
    pub(super) unsafe fn eigh(
        &mut self,
        lower: bool,
        a: Stack,
        w: Stack,
        info: Stack,
    ) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, job, fill, n) = (handle.raw, EIG_MODE_VECTOR, fill(lower), self.n);
        // SAFETY: the caller's promise, and the settings' entry points belong together.
        unsafe {
            if self.batched {
                let settings = Owned::new(api.destroy_syevj, |s| api.create_syevj(s))?;
                let (a, w, settings, batch) = (a.start, w.start, settings.raw, int(self.batch)?);
                let (work, size) = self.workspace(|size| {
                    api.syevj_batched_size(h, job, fill, n, a, n, w, size, settings, batch)
                })?;
                let info = info.start;
                return api
                    .syevj_batched(h, job, fill, n, a, n, w, work, size, info, settings, batch);
            }
            let (work, size) =
                self.workspace(|size| api.syevd_size(h, job, fill, n, a.start, n, w.start, size))?;
            self.each(|i| api.syevd(h, job, fill, n, a.at(i), n, w.at(i), work, size, info.at(i)))
        }
    }

    /// `vectors` are `u` and `vh`, whose sizes tell whether they are thin or full.
    pub(super) unsafe fn svd(
        &mut self,
        a: Stack,
        s: Stack,
        vectors: Option<[Stack; 2]>,
        info: Stack,
    ) -> Result<()> {
        let (m, n) = (self.m as usize, self.n as usize);
        let copy = self.scratch(m * n)?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.batched {
                self.copy(copy, a)?;
                return self.jacobi_svd(copy, s, vectors, info);
            }
            if m >= n {
                self.copy(copy, a)?;
                return self.tall_svd([self.m, self.n], copy, s, vectors, info);
            }
            // The routine takes no wide matrix, but aᵀ = (vh)ᵀ s uᵀ is tall.
            self.transpose(copy, a, m, false)?;
            let size = self.dtype.size();
            let exchanged = match vectors {
                Some([u, vh]) => {
                    Some([self.scratch(vh.step / size)?, self.scratch(u.step / size)?])
                }
                None => None,
            };
            self.tall_svd([self.n, self.m], copy, s, exchanged, info)?;
            if let (Some([u, vh]), Some([vh_transposed, u_transposed])) = (vectors, exchanged) {
                self.transpose(u, u_transposed, m, false)?;
                self.transpose(vh, vh_transposed, n, false)?;
            }
            Ok(())
        }
    }

    unsafe fn tall_svd(
        &mut self,
        [m, n]: [i32; 2],
        a: Stack,
        s: Stack,
        vectors: Option<[Stack; 2]>,
        info: Stack,
    ) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (job, [u, vh]) = match vectors {
            Some(both @ [u, _]) => (if u.step == a.step { b'S' } else { b'A' }, both),
            None => (b'N', [Stack { start: 0, step: 0 }; 2]),
        };
        let (h, job) = (handle.raw, job as i8);
        // SAFETY: the caller's promise. The real workspace may be null.
        unsafe {
            let (work, size) = self.workspace(|size| api.gesvd_size(h, m, n, size))?;
            self.each(|i| {
                let [a, s, u, vh, info] = [a, s, u, vh, info].map(|stack| stack.at(i));
                api.gesvd(h, job, job, m, n, a, m, s, u, m, vh, n, work, size, 0, info)
            })
        }
    }

    /// The batched routine gives only full vectors, and `v` rather than its adjoint.
    unsafe fn jacobi_svd(
        &mut self,
        a: Stack,
        s: Stack,
        vectors: Option<[Stack; 2]>,
        info: Stack,
    ) -> Result<()> {
        let (api, handle) = self.solver()?;
        let (h, m, n, batch) = (handle.raw, self.m, self.n, int(self.batch)?);
        let job = if vectors.is_some() { EIG_MODE_VECTOR } else { EIG_MODE_NOVECTOR };
        let (full_u, full_v) = (self.scratch((m * m) as usize)?, self.scratch((n * n) as usize)?);
        let [a, s, u, v, info] = [a, s, full_u, full_v, info].map(|stack| stack.start);
        // SAFETY: the caller's promise, and the settings' entry points belong together.
        unsafe {
            let settings = Owned::new(api.destroy_gesvdj, |s| api.create_gesvdj(s))?;
            let settings = settings.raw;
            let (work, size) = self.workspace(|size| {
                api.gesvdj_batched_size(h, job, m, n, a, m, s, u, m, v, n, size, settings, batch)
            })?;
            api.gesvdj_batched(
                h, job, m, n, a, m, s, u, m, v, n, work, size, info, settings, batch,
            )?;
            let Some([u, vh]) = vectors else { return Ok(()) };
            // The leading columns of a matrix are the start of its storage.
            let kept = u.step / self.dtype.size();
            self.gather(u, full_u, [kept, 1], [1, 0], false)?;
            self.transpose(vh, full_v, n as usize, true)
        }
    }

    /// Fills `to` with the transposes of the leading columns of `from`, which has `rows` rows.
    unsafe fn transpose(&self, to: Stack, from: Stack, rows: usize, conjugate: bool) -> Result<()> {
        let columns = to.step / self.dtype.size() / rows;
        // SAFETY: the caller's promise.
        unsafe { self.gather(to, from, [columns, rows], [rows, 1], conjugate) }
    }

    unsafe fn gather(
        &self,
        to: Stack,
        from: Stack,
        [rows, columns]: [usize; 2],
        [row, column]: [usize; 2],
        conjugate: bool,
    ) -> Result<()> {
        let strides = [from.step / self.dtype.size(), row, column];
        let view =
            View { start: from.start, shape: [self.batch, rows, columns], strides, conjugate };
        // SAFETY: the caller's promise.
        unsafe { self.libraries.helpers.gather(self.call.stream, to.start, &view, self.dtype) }
    }
}
