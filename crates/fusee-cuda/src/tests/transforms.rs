//! Fourier transforms.

use std::f64::consts::TAU;
use std::time::Duration;

use fusee_graph::{DType, Fft, FftKind, Routine};

use super::tensor::{Number, Tensor, indices, tolerance};
use super::{for_each_case, run};
use crate::driver::Draft;

#[test]
fn transforms_are_planned_while_another_thread_records() {
    for_each_case([()], |cuda, ()| {
        let slowly = |draft: Draft| {
            let pause = || {
                std::thread::sleep(Duration::from_millis(2));
                Ok(())
            };
            draft.add(&[], pause).map(drop)
        };
        std::thread::scope(|scope| {
            let planner = scope.spawn(|| {
                for prime in [137, 139, 149, 151] {
                    let (kind, lengths) = (FftKind::RealForward, [prime][..].into());
                    let fft = Fft { kind, lengths, normalised: false, padded: false };
                    run(cuda, Routine::Fft(fft), &[&Tensor::random(DType::F64, &[3, prime], 1)]);
                }
            });
            while !planner.is_finished() {
                cuda.gpu.record(slowly).unwrap();
            }
        });
    });
}

#[test]
fn transforms_are_right_and_ignore_what_no_real_signal_has() {
    let kinds = [FftKind::Forward, FftKind::Inverse, FftKind::RealForward, FftKind::RealInverse];
    let lengths: [&[usize]; 10] =
        [&[1], &[2], &[64], &[15], &[131], &[6, 8], &[5, 7], &[4, 1], &[3, 4, 6], &[2, 1, 5]];
    let mut cases = Vec::new();
    for (kind, lengths) in kinds.into_iter().flat_map(|kind| lengths.map(|l| (kind, l))) {
        let fft = Fft { kind, lengths: lengths.into(), normalised: false, padded: false };
        cases.extend([DType::C64, DType::C128].map(|dtype| (dtype, fft.clone())));
    }
    for_each_case(cases, |cuda, (complex, fft)| {
        let (full, last) = ([&[3], &fft.lengths[..]].concat(), fft.lengths.len());
        let half = [&full[..last], &[full[last] / 2 + 1]].concat();
        let (dtype, from, to, sign) = match fft.kind {
            FftKind::Forward => (*complex, &full, &full, -1.0),
            FftKind::Inverse => (*complex, &full, &full, 1.0),
            FftKind::RealForward => (complex.real(), &full, &half, -1.0),
            FftKind::RealInverse => (*complex, &half, &full, 1.0),
        };
        let (input, sources) = (Tensor::random(dtype, from, 1), indices(&from[1..]));
        let expected = Tensor::from_fn(*complex, to, |target| {
            let row = &input.values[target[0] * sources.len()..];
            let terms = sources.iter().zip(row).map(|(source, value)| {
                let turns = |dim: usize| (source[dim - 1] * target[dim] % full[dim]) as f64;
                let turns: f64 = (1..=last).map(|dim| turns(dim) / full[dim] as f64).sum();
                let term = value * Number::cis(sign * TAU * turns);
                // A half spectrum's frequencies also stand for their opposites.
                let copies =
                    if (2 * source[last - 1]).is_multiple_of(full[last]) { 1.0 } else { 2.0 };
                if fft.kind == FftKind::RealInverse { (copies * term.re).into() } else { term }
            });
            terms.sum()
        });
        run(cuda, Routine::Fft(fft.clone()), &[&input])[0].assert_near(&expected, tolerance(dtype));
    });
}
