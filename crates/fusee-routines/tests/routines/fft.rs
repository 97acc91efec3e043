//! Fourier transforms.

use std::f64::consts::TAU;

use fusee_routines::{Fft, FftKind, Number};

use crate::support::{Buffer, C, Random, Threads, assert_close, epsilon, on_any_threads, real_of};

/// The transform by its definition, one axis at a time.
fn by_definition(values: &[C], lengths: &[usize], sign: f64) -> Vec<C> {
    let (mut values, mut stride) = (values.to_vec(), 1);
    for &length in lengths.iter().rev() {
        let element = |index: usize| {
            let frequency = index / stride % length;
            let term = |at: usize| {
                C::cis(sign * TAU * (at * frequency % length) as f64 / length as f64)
                    * values[index - frequency * stride + at * stride]
            };
            (0..length).map(term).sum()
        };
        values = (0..values.len()).map(element).collect();
        stride *= length;
    }
    values
}

#[test]
fn all_kinds_match_the_definition() {
    let mut random = Random(7);
    let shapes: [&[usize]; 11] =
        [&[1], &[2], &[4], &[7], &[200], &[64], &[101], &[3, 1], &[5, 38], &[4, 3, 5], &[1, 6, 2]];
    for lengths in shapes {
        for complex in [Number::C64, Number::C128] {
            let (batch, real, points) = (3, real_of(complex), lengths.iter().product::<usize>());
            let check = |kind, (from, input): (Number, &[C]), (to, expected): (Number, &[C])| {
                let (fft, input) = (
                    Fft::new(kind, complex == Number::C128, batch, lengths),
                    Buffer::new(from, input),
                );
                let found = on_any_threads(Buffer::poisoned(to, expected.len()), |out, workers| {
                    fft.run(input.bytes(), out.bytes_mut(), workers);
                });
                assert_close(
                    &found.values(to),
                    expected,
                    20.0 * points as f64 * epsilon(complex),
                    &(kind, lengths),
                );
            };
            let x = random.values(complex, batch * points);
            check(FftKind::Forward, (complex, &x), (complex, &by_definition(&x, lengths, -1.0)));
            check(FftKind::Inverse, (complex, &x), (complex, &by_definition(&x, lengths, 1.0)));

            let (x, last) = (random.values(real, batch * points), lengths[lengths.len() - 1]);
            let whole = by_definition(&x, lengths, -1.0);
            let half: Vec<C> =
                whole.chunks(last).flat_map(|row| &row[..=last / 2]).copied().collect();
            let scaled: Vec<C> = x.iter().map(|x| x * points as f64).collect();
            check(FftKind::RealForward, (real, &x), (complex, &half));
            check(FftKind::RealInverse, (complex, &half), (real, &scaled));
        }
    }
}

#[test]
fn impossible_imaginary_parts_are_ignored() {
    let input = Buffer::new(Number::C64, &[C::new(1.0, 5.0), C::ZERO, C::new(2.0, 7.0)]);
    let mut output = Buffer::poisoned(Number::F32, 4);
    Fft::new(FftKind::RealInverse, false, 1, &[4]).run(
        input.bytes(),
        output.bytes_mut(),
        &Threads(1),
    );
    assert_eq!(output.values(Number::F32), [3.0, -1.0, 3.0, -1.0].map(C::from));
}
