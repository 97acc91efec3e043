//! The reference against values worked out by hand, and factorisations against their definitions.

use fusee_graph::{
    Binary, Builder, DType, Dot, Elementwise, Fft, FftKind, Linalg, Literal, Op, Precision,
    Routine, Scalar, SingularVectors, Type, Unary, Window,
};
use fusee_reference::{convert, elementwise, run_op, run_routine};

fn tensor(shape: &[usize], values: &[f64]) -> Literal {
    Literal::from_fn(Type::new(DType::F64, shape), |i| Scalar::from_f64(DType::F64, values[i]))
}

/// Every number of `x`; the two parts of a complex one follow each other.
fn numbers(x: &Literal) -> Vec<f64> {
    let elements = (0..x.ty().count()).map(|i| x.get(i));
    let parts = elements.flat_map(|x| x.parts().map_or(vec![x], Vec::from));
    parts.map(|x| convert(x, DType::F64).to_f64().unwrap()).collect()
}

#[track_caller]
fn assert_near(actual: &Literal, expected: &[f64]) {
    let actual = numbers(actual);
    let near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12);
    assert!(near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

fn linalg(kind: Linalg, args: &[Literal]) -> Vec<Literal> {
    run_routine(&Routine::Linalg { kind, column_major: false }, args).unwrap()
}

fn product(x: &Literal, y: &Literal) -> Literal {
    let contracted = [1, 0].map(|dim| [dim][..].into());
    let (dtype, precision) = (x.ty().dtype, Precision::Highest);
    let dot = Dot { batch: Default::default(), contracted, dtype, precision };
    run_op(&Op::Dot(Box::new(dot)), &[x.clone(), y.clone()]).unwrap().remove(0)
}

/// The complex matrix whose entries are `entry(row, column)`.
fn matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Scalar) -> Literal {
    let ty = Type::new(DType::C128, &[rows, columns]);
    Literal::from_fn(ty, |i| convert(entry(i / columns, i % columns), DType::C128))
}

fn complex(re: f64, im: f64) -> Scalar {
    let parts = [re, im].map(|part| Scalar::from_f64(DType::F64, part));
    elementwise(Elementwise::Binary(Binary::Complex), &parts)
}

fn diagonal(values: &Literal) -> Literal {
    let n = values.ty().count();
    matrix(n, n, |i, j| if i == j { values.get(i) } else { complex(0.0, 0.0) })
}

#[test]
fn integers_follow_xla_where_the_specification_is_silent() {
    let cases = [
        (Binary::Div, [7, 0], -1),
        (Binary::Rem, [7, 0], 7),
        (Binary::Div, [-128, -1], -128),
        (Binary::Rem, [-7, 2], -1),
        (Binary::Pow, [-1, -3], -1),
        (Binary::Pow, [3, 5], -13),
        (Binary::ShiftLeft, [1, 8], 0),
        (Binary::ShiftRightArithmetic, [-2, -1], -1),
        (Binary::ShiftRightLogical, [-2, 1], 127),
    ];
    for (op, args, expected) in cases {
        let args = args.map(|x| Scalar::from_int(DType::I8, x));
        assert_eq!(elementwise(Elementwise::Binary(op), &args).to_int(), Some(expected), "{op:?}");
    }
    let one = Scalar::from_int(DType::U4, 1);
    assert_eq!(elementwise(Elementwise::Unary(Unary::LeadingZeros), &[one]).to_int(), Some(3));
}

#[test]
fn a_wide_integer_is_rounded_to_f32_once() {
    let just_past_a_tie = (1i64 << 60) + (1 << 36) + 1;
    let converted = convert(Scalar::from_int(DType::I64, just_past_a_tie.into()), DType::F32);
    assert_eq!(converted.to_f64(), Some(f64::from(just_past_a_tie as f32)));
}

#[test]
fn a_window_skips_padding_and_holes() {
    let window = Window { size: 2, low: 1, input_dilation: 2, dilation: 2, ..Window::UNIT };
    let op = Op::ReduceWindow(vec![window], Builder::combiner(Binary::Add, DType::F64));
    let sums = run_op(&op, &[tensor(&[3], &[1.0, 2.0, 4.0]), tensor(&[], &[10.0])]).unwrap();
    assert_near(&sums[0], &[10.0, 13.0, 10.0, 16.0]);
}

#[test]
fn a_real_transform_and_its_inverse() {
    let fft =
        |kind| Routine::Fft(Fft { kind, lengths: [4][..].into(), normalised: true, padded: false });
    let signal = [1.0, 2.0, 3.0, 4.0];
    let spectrum = run_routine(&fft(FftKind::RealForward), &[tensor(&[4], &signal)]).unwrap();
    assert_near(&spectrum[0], &[10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
    assert_near(&run_routine(&fft(FftKind::RealInverse), &spectrum).unwrap()[0], &signal);
}

#[test]
fn elimination_reports_as_lapack_does() {
    let results = linalg(Linalg::Lu, &[tensor(&[2, 2], &[1.0, 2.0, 2.0, 4.0])]);
    let expected: [&[f64]; 3] = [&[2.0, 4.0, 0.5, 0.0], &[2.0, 2.0], &[2.0]];
    results.iter().zip(expected).for_each(|(result, expected)| assert_near(result, expected));

    let pair = tensor(&[2, 2, 2], &[4.0, 99.0, 2.0, 10.0, 1.0, 99.0, 2.0, 1.0]);
    let results = linalg(Linalg::Cholesky { lower: true }, &[pair]);
    assert_eq!(numbers(&results[0])[..4], [2.0, 0.0, 1.0, 3.0]);
    assert_near(&results[1], &[0.0, 2.0]);
}

#[test]
fn factors_multiply_back() {
    let a = matrix(4, 3, |i, j| complex(((i * 3 + j * j) % 5) as f64, i as f64 - 2.0 * j as f64));
    let qr = linalg(Linalg::Qr, std::slice::from_ref(&a));
    let r = matrix(3, 3, |i, j| if i <= j { qr[0].get(i * 3 + j) } else { complex(0.0, 0.0) });
    assert_near(&product(&linalg(Linalg::HouseholderProduct, &qr)[0], &r), &numbers(&a));

    let svd = linalg(Linalg::Svd(SingularVectors::Thin), std::slice::from_ref(&a));
    assert_near(&product(&product(&svd[1], &diagonal(&svd[0])), &svd[2]), &numbers(&a));
    assert!(numbers(&svd[0]).is_sorted_by(|a, b| a >= b));
}

#[test]
fn reductions_of_a_hermitian_matrix_keep_its_eigenvalues() {
    let a = matrix(4, 4, |i, j| complex(((i * j + i + j) % 5) as f64, i as f64 - j as f64));
    let eigh = linalg(Linalg::Eigh { lower: true }, std::slice::from_ref(&a));
    assert_near(&product(&a, &eigh[0]), &numbers(&product(&eigh[0], &diagonal(&eigh[1]))));

    for lower in [true, false] {
        let reduced = linalg(Linalg::Tridiagonal { lower }, std::slice::from_ref(&a));
        let band = matrix(4, 4, |i, j| match i.abs_diff(j) {
            0 => reduced[1].get(i),
            1 => reduced[2].get(i.min(j)),
            _ => complex(0.0, 0.0),
        });
        assert_near(&linalg(Linalg::Eigh { lower }, &[band])[1], &numbers(&eigh[1]));
    }
}

#[test]
fn what_is_missing_is_refused_by_name() {
    let schur = Routine::Linalg { kind: Linalg::Schur, column_major: false };
    assert!(run_routine(&schur, &[tensor(&[1, 1], &[1.0])]).unwrap_err().message.contains("schur"));
}
