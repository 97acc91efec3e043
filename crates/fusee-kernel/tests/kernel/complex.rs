//! Complex arithmetic and functions: ordinary values, extreme ones, and branch cuts.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use fusee_graph::{Binary, DType, Elementwise as E, Scalar, Unary};
use fusee_reference::{convert, elementwise};

use crate::harness::{CPU, GPU, Random, complex, run, same};

type Parts = [f64; 2];

fn parts(z: Scalar) -> Parts {
    convert(z, DType::C128).parts().unwrap().map(|part| part.to_f64().unwrap())
}

/// Checks that each error is within `epsilons` of the result's modulus.
fn assert_close(op: E, rows: &[Vec<Scalar>], epsilons: f64) {
    let epsilon = if rows[0][0].dtype == DType::C64 { f32::EPSILON.into() } else { f64::EPSILON };
    for machine in [CPU, GPU] {
        for (row, got) in rows.iter().zip(run(machine, op, rows)) {
            let (got, want) = (parts(got), parts(elementwise(op, row)));
            let error = (got[0] - want[0]).hypot(got[1] - want[1]);
            let allowed = epsilons * epsilon * want[0].hypot(want[1]);
            let is_close = error <= allowed && error.is_finite();
            assert!(is_close, "{op:?} of {row:?} gave {got:?}, not {want:?}");
        }
    }
}

fn sample(dtype: DType, operands: usize, size: f64) -> Vec<Vec<Scalar>> {
    let mut random = Random(6);
    let mut draw =
        |_| complex(dtype, random.between(-1.0, 1.0) * size, random.between(-1.0, 1.0) * size);
    (0..32).map(|_| (0..operands).map(&mut draw).collect()).collect()
}

#[test]
fn ordinary_values_match_the_reference() {
    for dtype in [DType::C64, DType::C128] {
        for &op in Unary::ALL.iter().filter(|op| op.accepts(dtype)) {
            assert_close(E::Unary(op), &sample(dtype, 1, 3.0), 6.0);
            assert_close(E::Unary(op), &sample(dtype, 1, 1e-6), 6.0);
        }
        for &op in Binary::ALL.iter().filter(|op| op.accepts(dtype)) {
            assert_close(E::Binary(op), &sample(dtype, 2, 3.0), 16.0);
        }
    }
}

#[test]
fn nothing_overflows_or_underflows_on_the_way() {
    use Unary::*;
    for (dtype, size) in [(DType::C64, 3.4e38), (DType::C64, 1e-42), (DType::C128, f64::MAX)] {
        let rows = sample(dtype, 1, size);
        for op in [Sign, Sqrt, Rsqrt, Cbrt, Log, Log2, Log1p] {
            assert_close(E::Unary(op), &rows, 4.0);
        }
    }
    for size in [3.4e38, 1e-36] {
        assert_close(E::Binary(Binary::Div), &sample(DType::C64, 2, size), 4.0);
        assert_close(E::Unary(Abs), &sample(DType::C64, 1, size / 2.0), 2.0);
    }
    let at = |re, im| [vec![complex(DType::C64, re, im)]];
    assert_close(E::Unary(Exp), &at(89.0, 0.8), 4.0);
    assert_close(E::Unary(Sin), &at(0.8, -89.6), 4.0);
    assert_close(E::Unary(Tanh), &at(-200.0, 0.8), 4.0);
}

#[test]
fn a_power_is_finite_though_a_factor_of_it_is_not() {
    for (dtype, large, far) in [(DType::C64, 3e38, 30.0), (DType::C128, 1.5e308, 200.0)] {
        let cases = [
            [(0.0, 64.0), (far, far)],
            [(0.0, 64.0), (-far, -far)],
            [(0.0, 2.0), (-far, -2.3 * far)],
            [(large, large), (-0.25, 0.0)],
        ];
        let rows = cases.map(|row| row.map(|(re, im)| complex(dtype, re, im)).to_vec());
        assert_close(E::Binary(Binary::Pow), &rows, 16.0 * far);
    }
}

#[test]
fn special_values_and_cuts_follow_c() {
    use Unary::*;
    let (inf, nan, divide) = (f64::INFINITY, f64::NAN, E::Binary(Binary::Div));
    let table: &[(E, &[Parts], Parts)] = &[
        (E::Unary(Sqrt), &[[-4.0, 0.0]], [0.0, 2.0]),
        (E::Unary(Sqrt), &[[-4.0, -0.0]], [0.0, -2.0]),
        (E::Unary(Sqrt), &[[-0.0, -0.0]], [0.0, -0.0]),
        (E::Unary(Sqrt), &[[nan, -inf]], [inf, -inf]),
        (E::Unary(Sqrt), &[[-inf, 1.0]], [0.0, inf]),
        (E::Unary(Rsqrt), &[[inf, 1.0]], [0.0, -0.0]),
        (E::Unary(Log), &[[-1.0, -0.0]], [0.0, -PI]),
        (E::Unary(Log), &[[-0.0, 0.0]], [-inf, PI]),
        (E::Unary(Log), &[[inf, inf]], [inf, FRAC_PI_4]),
        (E::Unary(Log), &[[nan, inf]], [inf, nan]),
        (E::Unary(Log1p), &[[-1.0, 1.0]], [0.0, FRAC_PI_2]),
        (E::Unary(Exp), &[[inf, -0.0]], [inf, -0.0]),
        (E::Unary(Exp), &[[-inf, nan]], [0.0, 0.0]),
        (E::Unary(Expm1), &[[-inf, 0.0]], [-1.0, 0.0]),
        (E::Unary(Sin), &[[0.0, -inf]], [0.0, -inf]),
        (E::Unary(Cos), &[[0.0, inf]], [inf, -0.0]),
        (E::Unary(Tanh), &[[-inf, nan]], [-1.0, 0.0]),
        (E::Unary(Tanh), &[[nan, 0.0]], [nan, 0.0]),
        (E::Unary(Tan), &[[0.0, -inf]], [0.0, -1.0]),
        (divide, &[[1.0, -1.0], [0.0, 0.0]], [inf, -inf]),
        (divide, &[[inf, nan], [1.0, 1.0]], [inf, -inf]),
        (divide, &[[2.0, 1.0], [inf, inf]], [0.0, -0.0]),
        (E::Binary(Binary::Pow), &[[0.0, 0.0], [2.0, 0.0]], [0.0, 0.0]),
        (E::Binary(Binary::Pow), &[[nan, 1.0], [0.0, 0.0]], [1.0, 0.0]),
    ];
    for (machine, dtype) in [(CPU, DType::C64), (GPU, DType::C64), (CPU, DType::C128)] {
        for &(op, operands, [re, im]) in table {
            let row = operands.iter().map(|&[re, im]| complex(dtype, re, im)).collect();
            let got = run(machine, op, &[row])[0];
            assert!(same(got, complex(dtype, re, im)), "{op:?} of {operands:?} gave {got:?}");
        }
    }
}
