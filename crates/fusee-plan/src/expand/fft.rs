//! Takes the scaling out of inverse Fourier transforms, so that it fuses with what follows.

use fusee_graph::{Binary, Builder, Fft, FftKind, Routine, Value};

use super::{by_parts, call};
use crate::Target;

pub(super) fn normalise(b: &mut Builder, fft: &Fft, x: Value, target: &Target) -> Value {
    let padded =
        target.spoils_spectra && fft.kind == FftKind::RealInverse && fft.lengths.len() == 1;
    let mut raw = call(b, Routine::Fft(Fft { normalised: false, padded, ..fft.clone() }), &[x])[0];
    if padded {
        raw = b.slice_dim(raw, b.ty(raw).rank() - 1, 0, fft.lengths[0]);
    }
    if matches!(fft.kind, FftKind::Forward | FftKind::RealForward) {
        return raw;
    }
    let factor = 1.0 / fft.lengths.iter().product::<usize>() as f64;
    // A complex product would turn an infinite part into NaN.
    by_parts(b, raw, |b, _, part| {
        let factor = b.float_like(part, factor);
        b.binary(Binary::Mul, part, factor)
    })
}
