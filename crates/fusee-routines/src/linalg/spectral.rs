//! Hermitian eigenvalues and singular values, whose iterations are `faer`'s.

use faer::diag::{DiagMut, DiagRef};
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::ComplexField;
use faer::{Auto, MatMut, MatRef, Par};
use num_complex::Complex;
use num_traits::Float;

use super::matrix::{Matrix, Owned, View};
use super::{Failure, SingularVectors, householder, reductions};
use crate::libraries::before_faer;
use crate::number::{Real, Scalar};
use crate::scratch::Scratch;
use crate::workers::Workers;

/// Multiplies `a` by the power of two that brings its largest element near 1, so that squares
/// neither overflow nor vanish, and gives that factor. Iterations need not end on values that are
/// not finite, so those are refused.
pub(super) fn scale_to_unit<T: Scalar>(a: &mut Owned<T>) -> Result<T::Real, Failure> {
    let mut largest = T::Real::of(0.0);
    for part in a.values().iter().flat_map(|value| [value.re(), value.im()]) {
        if !part.is_finite() {
            return Err(Failure);
        }
        largest = largest.max(part.abs());
    }
    let least = T::Real::min_positive_value();
    let exponent = i32::from(largest.max(least).min(least.recip()).widen().integer_decode().1) + 52;
    let scale = T::Real::of(0.5f64.powi(exponent));
    a.values().iter_mut().for_each(|value| *value = value.times(scale));
    Ok(scale)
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
    workers: &dyn Workers,
) -> Result<(), Failure> {
    let order = a.rows();
    let mut room = Owned::new(order, order);
    room.matrix().fill(|row, column| match row.cmp(&column) {
        std::cmp::Ordering::Less => T::zero(),
        std::cmp::Ordering::Equal => T::real(a.get(row, row).re()),
        std::cmp::Ordering::Greater => a.get(row, column),
    });
    let scale = scale_to_unit(&mut room)?;
    let (packed, mut tau) = (room.matrix(), Scratch::new(order - 1));
    reductions::reduce_lower(packed, &mut tau);

    // The tridiagonal problem is real and takes double precision, so `faer`'s solver is built once.
    let mut lines = Scratch::<f64>::new(3 * order);
    let (band, found) = lines.split_at_mut(2 * order);
    let (diagonal, beside) = band.split_at_mut(order);
    for index in 0..order {
        diagonal[index] = packed.get(index, index).re().widen();
        beside[index] =
            if index + 1 < order { packed.get(index + 1, index).re().widen() } else { 0.0 };
    }
    let mut basis = Owned::<f64>::new(order, order);
    if order >= <SelfAdjointEvdParams as Auto<f64>>::auto().recursion_threshold {
        before_faer();
    }
    let request = evd::self_adjoint_evd_scratch::<f64>(
        order,
        ComputeEigenvectors::Yes,
        Par::Seq,
        Default::default(),
    );
    with_stack(request, |stack| {
        let (diagonal, beside) = (DiagRef::from_slice(diagonal), DiagRef::from_slice(beside));
        let basis = MatMut::from_column_major_slice_mut(basis.values(), order, order);
        evd::tridiagonal_self_adjoint_evd(
            diagonal,
            beside,
            DiagMut::from_slice_mut(found),
            Some(basis),
            Par::Seq,
            stack,
            Default::default(),
        )
    })
    .map_err(|_| Failure)?;
    values.iter_mut().zip(found).for_each(|(value, found)| *value = T::Real::of(*found) / scale);

    let (mut result, basis) = (Owned::<T>::new(order, order), basis.values());
    result.values().iter_mut().zip(basis).for_each(|(to, from)| *to = T::real(Real::of(*from)));
    householder::apply(packed.block(1.., ..), &tau, false, result.matrix().block(1.., ..), workers);
    vectors.copy_from(result.matrix().view());
    Ok(())
}

/// The descending singular values and, as `wanted`, `u` and the adjoint of `v`.
pub(super) fn svd<T: Scalar>(
    a: View<'_, T>,
    wanted: SingularVectors,
    values: &mut [T::Real],
    vectors: [&mut [T]; 2],
) -> Result<(), Failure> {
    // Each type in use is a large copy of `faer`'s generics, so the two complex ones share.
    let decompose = match (T::COMPLEX, size_of::<T>()) {
        (false, 4) => svd_as::<T, f32>,
        (false, _) => svd_as::<T, f64>,
        (true, _) => svd_as::<T, Complex<f64>>,
    };
    decompose(a, wanted, values, vectors)
}

fn convert<T: Scalar, U: Scalar>(from: View<'_, T>, to: Matrix<'_, U>) {
    to.fill(|row, column| {
        let value = from.get(row, column);
        U::from_parts(Real::of(value.re().widen()), Real::of(value.im().widen()))
    });
}

fn svd_as<T: Scalar, W: Scalar + ComplexField>(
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
    let shapes = [(rows, columns), (count, 1), (rows, left), (columns, right)];
    let [mut copy, mut s, mut u, mut v] =
        shapes.map(|(rows, columns)| Owned::<W>::new(rows, columns));
    // For a full basis of a long matrix, `faer` reads parts of its result that it never wrote.
    u.values().fill(W::zero());
    v.values().fill(W::zero());
    convert(a, copy.matrix());
    let scale = scale_to_unit(&mut copy)?;
    before_faer();
    with_stack(
        svd::svd_scratch::<W>(rows, columns, mode, mode, Par::Seq, Default::default()),
        |stack| {
            let a = MatRef::from_column_major_slice(copy.values(), rows, columns);
            let u = (left > 0).then(|| MatMut::from_column_major_slice_mut(u.values(), rows, left));
            let v = (right > 0)
                .then(|| MatMut::from_column_major_slice_mut(v.values(), columns, right));
            svd::svd(
                a,
                DiagMut::from_slice_mut(s.values()),
                u,
                v,
                Par::Seq,
                stack,
                Default::default(),
            )
        },
    )
    .map_err(|_| Failure)?;
    values
        .iter_mut()
        .zip(s.values())
        .for_each(|(to, from)| *to = Real::of((from.re() / scale).widen()));
    convert(u.matrix().view(), Matrix::new(u_out, rows, left));
    convert(v.matrix().adjoint(), Matrix::new(vh_out, right, columns));
    Ok(())
}
