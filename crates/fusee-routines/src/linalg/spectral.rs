//! Hermitian eigenvalues and singular values, through `faer`.
//!
//! Both are computed in double precision whatever the input's. That halves the code built from
//! `faer`'s generics, and single-precision results come out correct to their last digits.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par};
use num_complex::Complex;
use num_traits::Float;

use super::matrix::{Matrix, View};
use super::{Failure, SingularVectors};
use crate::number::{Real, Scalar};
use crate::scratch::Scratch;

/// `f64` or its complex twin.
trait Wide: Scalar<Real = f64> + ComplexField {}
impl Wide for f64 {}
impl Wide for Complex<f64> {}

/// The power of two that brings the largest of `values` near 1, so that squares neither overflow
/// nor vanish. Iterations need not end on values that are not finite, so those are refused.
pub(super) fn unit_scale<T: Scalar>(values: impl Iterator<Item = T>) -> Result<f64, Failure> {
    let mut largest = 0f64;
    for part in values.flat_map(|value| [value.re().widen(), value.im().widen()]) {
        if !part.is_finite() {
            return Err(Failure);
        }
        largest = largest.max(part.abs());
    }
    let exponent = if largest == 0.0 { 0 } else { i32::from(largest.integer_decode().1) + 52 };
    Ok(2f64.powi(-exponent.clamp(-1022, 1022)))
}

/// A column-major matrix in double precision.
struct Copy64<W> {
    values: Scratch<W>,
    rows: usize,
    columns: usize,
}

impl<W: Wide> Copy64<W> {
    fn new(rows: usize, columns: usize) -> Self {
        let mut values = Scratch::new(rows * columns);
        values.fill(W::real(0.0));
        Self { values, rows, columns }
    }

    /// The matrix of `element(row, column)`, and the factor by which it was scaled.
    fn scaled<T: Scalar>(
        rows: usize,
        columns: usize,
        element: impl Fn(usize, usize) -> T,
    ) -> Result<(Self, f64), Failure> {
        let mut copy = Self::new(rows, columns);
        Matrix::new(&mut copy.values, columns, rows).fill(|column, row| {
            let value = element(row, column);
            W::from_parts(value.re().widen(), value.im().widen())
        });
        let scale = unit_scale(copy.values.iter().copied())?;
        copy.values.iter_mut().for_each(|value| *value = value.times(scale));
        Ok((copy, scale))
    }

    fn as_ref(&self) -> MatRef<'_, W> {
        MatRef::from_column_major_slice(&self.values, self.rows, self.columns)
    }

    fn as_mut(&mut self) -> MatMut<'_, W> {
        MatMut::from_column_major_slice_mut(&mut self.values, self.rows, self.columns)
    }

    fn view(&self) -> View<'_, W> {
        View::of(&self.values, self.columns, self.rows).transposed()
    }

    fn unscale_into<R: Real>(&self, scale: f64, values: &mut [R]) {
        values
            .iter_mut()
            .zip(self.values.iter())
            .for_each(|(to, from)| *to = R::of(from.re() / scale));
    }
}

fn narrow<T: Scalar, W: Wide>(from: View<'_, W>, to: Matrix<'_, T>) {
    to.fill(|row, column| {
        let value = from.get(row, column);
        T::from_parts(Real::of(value.re()), Real::of(value.im()))
    });
}

fn with_stack<R>(request: StackReq, body: impl FnOnce(&mut MemStack) -> R) -> R {
    let mut room = Scratch::<u8>::new(request.unaligned_bytes_required());
    // SAFETY: `faer` leaves plain numbers in the room, so its bytes stay initialised.
    let room = unsafe { std::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), room.len()) };
    body(MemStack::new(room))
}

/// The eigenvectors and ascending eigenvalues of the Hermitian matrix with `a`'s lower triangle.
pub(super) fn eigh<T: Scalar>(
    a: View<'_, T>,
    vectors: Matrix<'_, T>,
    values: &mut [T::Real],
) -> Result<(), Failure> {
    if T::COMPLEX {
        eigh_as::<T, Complex<f64>>(a, vectors, values)
    } else {
        eigh_as::<T, f64>(a, vectors, values)
    }
}

fn eigh_as<T: Scalar, W: Wide>(
    a: View<'_, T>,
    vectors: Matrix<'_, T>,
    values: &mut [T::Real],
) -> Result<(), Failure> {
    let order = a.rows();
    let (a, scale) = Copy64::<W>::scaled(order, order, |row, column| match row.cmp(&column) {
        std::cmp::Ordering::Less => T::zero(),
        std::cmp::Ordering::Equal => T::real(a.get(row, row).re()),
        std::cmp::Ordering::Greater => a.get(row, column),
    })?;
    let (mut s, mut u) = (Copy64::<W>::new(order, 1), Copy64::<W>::new(order, order));
    let request = evd::self_adjoint_evd_scratch::<W>(
        order,
        ComputeEigenvectors::Yes,
        Par::Seq,
        Default::default(),
    );
    with_stack(request, |stack| {
        let s = DiagMut::from_slice_mut(&mut s.values);
        evd::self_adjoint_evd(a.as_ref(), s, Some(u.as_mut()), Par::Seq, stack, Default::default())
    })
    .map_err(|_| Failure)?;
    s.unscale_into(scale, values);
    narrow(u.view(), vectors);
    Ok(())
}

/// The descending singular values and, as `wanted`, `u` and the adjoint of `v`.
pub(super) fn svd<T: Scalar>(
    a: View<'_, T>,
    wanted: SingularVectors,
    values: &mut [T::Real],
    vectors: [&mut [T]; 2],
) -> Result<(), Failure> {
    let decompose = if T::COMPLEX { svd_as::<T, Complex<f64>> } else { svd_as::<T, f64> };
    decompose(a, wanted, values, vectors)
}

fn svd_as<T: Scalar, W: Wide>(
    a: View<'_, T>,
    wanted: SingularVectors,
    values: &mut [T::Real],
    [u_out, vh_out]: [&mut [T]; 2],
) -> Result<(), Failure> {
    let (rows, columns, count) = (a.rows(), a.columns(), values.len());
    let (mode, left, right) = match wanted {
        SingularVectors::None => (ComputeSvdVectors::No, 0, 0),
        SingularVectors::Thin => (ComputeSvdVectors::Thin, count, count),
        SingularVectors::Full => (ComputeSvdVectors::Full, rows, columns),
    };
    let (a, scale) = Copy64::<W>::scaled(rows, columns, |row, column| a.get(row, column))?;
    let (mut s, mut u, mut v) =
        (Copy64::<W>::new(count, 1), Copy64::new(rows, left), Copy64::new(columns, right));
    with_stack(
        svd::svd_scratch::<W>(rows, columns, mode, mode, Par::Seq, Default::default()),
        |stack| {
            let s = DiagMut::from_slice_mut(&mut s.values);
            let (u, v) = ((left > 0).then(|| u.as_mut()), (right > 0).then(|| v.as_mut()));
            svd::svd(a.as_ref(), s, u, v, Par::Seq, stack, Default::default())
        },
    )
    .map_err(|_| Failure)?;
    s.unscale_into(scale, values);
    narrow(u.view(), Matrix::new(u_out, rows, left));
    narrow(v.view().adjoint(), Matrix::new(vh_out, right, columns));
    Ok(())
}
