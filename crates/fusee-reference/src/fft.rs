//! Discrete Fourier transforms, straight from their definition.

use std::f64::consts::TAU;

use fusee_graph::{Fft, FftKind, Literal, Type};
use num_complex::Complex64;

use crate::combine::lines;
use crate::element::{nearest, number};
use crate::tensor::elements;

pub(crate) fn fft(fft: &Fft, x: &Literal, ty: &Type) -> Literal {
    let inverse = matches!(fft.kind, FftKind::Inverse | FftKind::RealInverse);
    let mut shape = x.ty().shape.clone();
    let mut data: Vec<Complex64> = elements(x).map(number).collect();
    for (dim, &length) in (ty.rank() - fft.lengths.len()..).zip(&fft.lengths) {
        let turn = if inverse { TAU } else { -TAU } / length as f64;
        let roots: Vec<Complex64> = (0..length).map(|k| Complex64::cis(turn * k as f64)).collect();
        let scale = if inverse && fft.normalised { length as f64 } else { 1.0 };

        let before = shape.clone();
        shape[dim] = ty.shape[dim];
        let mut next = vec![Complex64::ZERO; shape.iter().product()];
        for (from, to) in lines(&before, dim).zip(lines(&shape, dim)) {
            // A real signal's upper frequencies mirror its lower ones.
            let term = |j: usize| match from.get(j) {
                Some(&position) => data[position],
                None => data[from[length - j]].conj(),
            };
            for (k, &position) in to.iter().enumerate() {
                let sum: Complex64 = (0..length).map(|j| term(j) * roots[j * k % length]).sum();
                next[position] = sum / scale;
            }
        }
        data = next;
    }
    Literal::from_fn(ty.clone(), |position| nearest(ty.dtype, data[position]))
}
