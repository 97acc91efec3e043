//! The factorisations that cuSOLVER lacks, which the host computes on a copy of the matrices.

use fusee_graph::{DType, Linalg, Type};
use fusee_plan::LibraryCall;
use fusee_routines::{Factorisation, Number, Serial};
use fusee_runtime::{Address, Result};

use super::extents;
use crate::driver::{Gpu, Route};

/// The host's name for a kind that only the host serves.
pub(super) fn factorisation(kind: Linalg) -> Option<Factorisation> {
    Some(match kind {
        Linalg::PivotedQr => Factorisation::PivotedQr,
        Linalg::Eig { left, right } => Factorisation::Eig { left, right },
        Linalg::Schur => Factorisation::Schur,
        Linalg::Hessenberg => Factorisation::Hessenberg,
        _ => return None,
    })
}

/// A tensor's bytes on the host, aligned for any element.
struct Staged {
    words: Vec<u128>,
    bytes: usize,
}

impl Staged {
    fn new(ty: &Type) -> Self {
        Self { words: vec![0; ty.bytes().div_ceil(size_of::<u128>())], bytes: ty.bytes() }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the words cover these bytes, and any bytes make valid words.
        unsafe { std::slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.bytes) }
    }

    /// Transposes each matrix, which is stored as `lines` runs of `length` elements.
    fn transpose(&mut self, dtype: DType, lines: usize, length: usize) {
        let size = dtype.size();
        for matrix in self.bytes().chunks_mut(lines * length * size) {
            let before = matrix.to_vec();
            for (at, element) in before.chunks(size).enumerate() {
                matrix[(at % length * lines + at / length) * size..][..size]
                    .copy_from_slice(element);
            }
        }
    }
}

/// Waits for the operands, and queues the upload of the results.
///
/// # Safety
/// The buffers are the GPU's memory, and have the problem's types.
pub(super) unsafe fn run(
    gpu: &Gpu,
    (linalg, kind): (Linalg, Factorisation),
    problem: &LibraryCall,
    operands: &[Address],
    results: &[Address],
) -> Result<()> {
    let ([batch, rows, columns], dtype) =
        (extents(&problem.operands[0]), problem.operands[0].dtype);
    let [mut inputs, mut outputs] = [&problem.operands, &problem.results]
        .map(|types| Vec::from_iter(types.iter().map(Staged::new)));
    for (input, &from) in inputs.iter_mut().zip(operands) {
        // SAFETY: the caller's promise. A download only writes, so the bytes stay initialised.
        unsafe {
            gpu.download(
                &mut *(std::ptr::from_mut(input.bytes()) as *mut [_]),
                from,
                Route::InOrder,
            )
        }?;
    }
    // All of these kinds have one matrix operand, and their matrix results have its shape.
    inputs[0].transpose(dtype, columns, rows);
    let number = match dtype {
        DType::F32 => Number::F32,
        DType::F64 => Number::F64,
        DType::C64 => Number::C64,
        _ => Number::C128,
    };
    fusee_routines::Linalg { kind, number, batch, rows, columns }.run(
        &Vec::from_iter(inputs.iter_mut().map(|input| &*input.bytes())),
        &mut Vec::from_iter(outputs.iter_mut().map(Staged::bytes)),
        &Serial { allows_avx512: false },
    );
    for &matrix in linalg.matrices()[1] {
        outputs[matrix].transpose(problem.results[matrix].dtype, rows, columns);
    }
    // SAFETY: the caller's promise.
    outputs
        .iter_mut()
        .zip(results)
        .try_for_each(|(from, &to)| unsafe { gpu.upload(to, from.bytes()) })
}
