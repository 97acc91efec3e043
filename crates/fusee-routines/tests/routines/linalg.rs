//! Factorisations, checked by multiplying the factors back together.

use fusee_routines::{Factorisation, Linalg, MatrixOp, Number, SingularVectors};

use crate::dense::Dense;
use crate::support::{
    Buffer, C, NUMBERS, Random, assert_close, complex_of, epsilon, is_complex, on_any_threads,
    real_of,
};

/// Results of `i32` take the room of `f32`.
const INTEGER: Number = Number::F32;
const SHAPES: [(usize, usize); 7] = [(1, 1), (1, 4), (5, 1), (3, 3), (7, 12), (19, 18), (70, 42)];
const ORDERS: [usize; 5] = [1, 2, 3, 8, 21];

/// One operation on `batch` copies of a matrix.
#[derive(Clone, Copy, Debug)]
struct Case(Linalg);

impl Case {
    fn new(kind: Factorisation, number: Number, a: &Dense) -> Self {
        Self(Linalg { kind, number, batch: 1, rows: a.rows, columns: a.columns })
    }

    fn repeated(self, batch: usize) -> Self {
        Self(Linalg { batch, ..self.0 })
    }

    fn operand(self, values: &[C]) -> Buffer {
        Buffer::new(self.0.number, &values.repeat(self.0.batch))
    }

    /// Runs it, given each result's type and length, and returns those of the last matrix.
    fn run<const N: usize>(
        self,
        operands: &[Buffer],
        results: [(Number, usize); N],
    ) -> [Buffer; N] {
        let operands: Vec<_> = operands.iter().map(Buffer::bytes).collect();
        let blank = results.map(|(number, length)| Buffer::poisoned(number, self.0.batch * length));
        let results = on_any_threads(blank, |results, workers| {
            self.0.run(&operands, &mut results.each_mut().map(Buffer::bytes_mut), workers);
        });
        results.map(|result| {
            Buffer::of(&result.bytes()[result.bytes().len() / self.0.batch * (self.0.batch - 1)..])
        })
    }

    fn run_on<const N: usize>(self, a: &Dense, results: [(Number, usize); N]) -> [Buffer; N] {
        self.run(&[self.operand(&a.values)], results)
    }

    #[track_caller]
    fn check(self, found: &Dense, expected: &Dense) {
        let size = expected.values.iter().map(|value| value.norm()).fold(1.0, f64::max);
        let tolerance = 8.0 * size * (self.0.rows + self.0.columns) as f64 * epsilon(self.0.number);
        assert_close(&found.values, &expected.values, tolerance, &self);
    }

    #[track_caller]
    fn check_orthonormal(self, q: &Dense) {
        self.check(&(&q.adjoint() * q), &Dense::identity(q.columns));
    }
}

fn matrix(buffer: &Buffer, number: Number, rows: usize) -> Dense {
    let values = buffer.values(number);
    Dense { rows, columns: values.len() / rows, values }
}

fn random(number: Number, rows: usize, columns: usize) -> Dense {
    Dense {
        rows,
        columns,
        values: Random((rows * 100 + columns) as u64).values(number, rows * columns),
    }
}

/// Hermitian and positive definite.
fn hermitian(number: Number, order: usize) -> Dense {
    let a = random(number, order, order);
    a.map(|row, column, value| {
        value + a[(column, row)].conj() + if row == column { 3.0 * order as f64 } else { 0.0 }
    })
}

fn in_triangle(lower: bool) -> impl Fn(usize, usize) -> bool {
    move |row, column| row == column || (row > column) == lower
}

/// NaNs in the triangle that must not be read.
fn one_triangle(a: &Dense, lower: bool) -> Dense {
    a.map(
        |row, column, value| if in_triangle(lower)(row, column) { value } else { f64::NAN.into() },
    )
}

/// Random matrices, and those on which iterations are known to stall or lose accuracy.
fn awkward(number: Number, order: usize) -> [Dense; 6] {
    let (a, flag) = (random(number, order, order), |holds: bool| C::from(f64::from(holds)));
    let cycle = Dense::new(order, order, |row, column| flag(row == (column + 1) % order));
    let jordan = Dense::new(order, order, |row, column| flag(row == column + 1));
    [a.only(in_triangle(false)), a.only(|_, _| false), a.map(|_, _, _| C::ONE), cycle, jordan, a]
}

fn each<T: Copy>(choices: &[T]) -> impl Iterator<Item = (Number, T)> {
    NUMBERS.into_iter().flat_map(|number| choices.iter().map(move |&choice| (number, choice)))
}

#[test]
fn cholesky() {
    let cases = [(1, 1, true), (5, 1, false), (16, 11, true), (20, 5, false), (40, 1, false)];
    for (number, (order, batch, lower)) in each(&cases).chain([(Number::F32, (210, 1, true))]) {
        let a = hermitian(number, order);
        let case = Case::new(Factorisation::Cholesky { lower }, number, &a).repeated(batch);
        let results = [(number, order * order), (INTEGER, 1)];
        let [factor, info] = case.run_on(&one_triangle(&a, lower), results);
        let factor = matrix(&factor, number, order).only(in_triangle(lower));
        let factor = if lower { factor } else { factor.adjoint() };
        case.check(&(&factor * &factor.adjoint()), &a);
        assert_eq!(info.integers(), [0]);

        let indefinite =
            a.map(|row, column, value| if row.min(column) >= order / 2 { -value } else { value });
        assert_eq!(case.run_on(&indefinite, results)[1].integers(), [order as i32 / 2 + 1]);
    }
}

#[test]
fn triangular_solve() {
    let mut choice = Random(8);
    for (number, (order, width, batch)) in
        each(&[(1, 1, 1), (4, 3, 9), (16, 20, 4), (37, 1, 1), (35, 11, 1)].repeat(6))
    {
        let [left, lower, unit_diagonal] = [0; 3].map(|_| choice.pick(&[false, true]));
        let op = choice.pick(&[MatrixOp::Identity, MatrixOp::Transpose, MatrixOp::Adjoint]);
        let a = random(number, order, order)
            .map(|row, column, value| if row == column { value + 2.0 } else { value / 8.0 });
        let b = if left { random(number, order, width) } else { random(number, width, order) };
        let case = Case::new(
            Factorisation::TriangularSolve { left, lower, unit_diagonal, op },
            number,
            &a,
        )
        .repeated(batch);
        let [x] = case.run(
            &[case.operand(&one_triangle(&a, lower).values), case.operand(&b.values)],
            [(number, order * width)],
        );
        let (x, a) = (matrix(&x, number, b.rows), a.only(in_triangle(lower)));
        let a = if unit_diagonal { a.with_unit_diagonal() } else { a };
        let a = match op {
            MatrixOp::Identity => a,
            MatrixOp::Transpose => a.transposed(),
            MatrixOp::Adjoint => a.adjoint(),
        };
        case.check(&if left { &a * &x } else { &x * &a }, &b);
    }
}

#[test]
fn lu() {
    for (number, (rows, columns)) in each(&SHAPES).chain([(Number::F64, (34, 50))]) {
        let (a, count) = (random(number, rows, columns), rows.min(columns));
        for (a, expected_info) in
            [(a.only(|_, column| column != count / 2), count as i32 / 2 + 1), (a, 0)]
        {
            let case = Case::new(Factorisation::Lu, number, &a).repeated(2);
            let [packed, pivots, info] =
                case.run_on(&a, [(number, rows * columns), (INTEGER, count), (INTEGER, 1)]);
            let packed = matrix(&packed, number, rows);
            let l = Dense::new(rows, count, |row, column| packed[(row, column)])
                .only(in_triangle(true))
                .with_unit_diagonal();
            let u = Dense::new(count, columns, |row, column| packed[(row, column)])
                .only(in_triangle(false));
            let mut order: Vec<_> = (0..rows).collect();
            pivots
                .integers()
                .iter()
                .enumerate()
                .for_each(|(row, &pivot)| order.swap(row, pivot as usize - 1));
            case.check(
                &(&l * &u),
                &Dense::new(rows, columns, |row, column| a[(order[row], column)]),
            );
            assert!(l.values.iter().all(|value| value.norm() < 1.5));
            assert_eq!(info.integers(), [expected_info], "{case:?}");
        }
    }
}

#[test]
fn qr_and_its_reflectors() {
    for (number, (rows, columns)) in each(&SHAPES) {
        let a = random(number, rows, columns);
        let case = Case::new(Factorisation::Qr, number, &a);
        let factors = case.run_on(&a, [(number, rows * columns), (number, rows.min(columns))]);
        let packed = matrix(&factors[0], number, rows);
        let q = packed.reflectors(&factors[1].values(number), 0);
        case.check(&(&q * &packed.only(in_triangle(false))), &a);
        case.check_orthonormal(&q);

        if rows >= columns {
            let [thin] = Case::new(Factorisation::HouseholderProduct, number, &a)
                .run(&factors, [(number, rows * columns)]);
            case.check(
                &matrix(&thin, number, rows),
                &Dense::new(rows, columns, |row, column| q[(row, column)]),
            );
        }
        for (left, adjoint) in [(true, true), (true, false), (false, true), (false, false)] {
            let c = if left { random(number, rows, 9) } else { random(number, 9, rows) };
            let case = Case::new(Factorisation::HouseholderMultiply { left, adjoint }, number, &a);
            let [product] = case
                .run(&[&factors[..], &[case.operand(&c.values)]].concat(), [(number, rows * 9)]);
            let q = if adjoint { q.adjoint() } else { q.clone() };
            case.check(&matrix(&product, number, c.rows), &if left { &q * &c } else { &c * &q });
        }
    }
}

#[test]
fn qr_has_lapacks_signs_at_any_scale() {
    for scale in [1.0, 2f64.powi(100), 2f64.powi(-140)] {
        let a =
            Dense { rows: 2, columns: 1, values: vec![C::from(3.0 * scale), C::from(4.0 * scale)] };
        let [packed, tau] = Case::new(Factorisation::Qr, Number::F32, &a)
            .run_on(&a, [(Number::F32, 2), (Number::F32, 1)]);
        let (packed, tau) = (packed.values(Number::F32), tau.values(Number::F32));
        assert_close(
            &[packed[0] / scale, packed[1], tau[0]],
            &[-5.0, 0.5, 1.6].map(C::from),
            1e-6,
            &scale,
        );
    }
}

#[test]
fn pivoted_qr() {
    for (number, (rows, columns)) in each(&SHAPES[..6]) {
        let (a, count) = (random(number, rows, columns), rows.min(columns));
        let case = Case::new(Factorisation::PivotedQr, number, &a);
        let fixed: Vec<i32> = (0..columns).map(|column| i32::from(column == columns / 2)).collect();
        let results = [(number, rows * columns), (INTEGER, columns), (number, count)];
        let [packed, order, tau] =
            case.run(&[case.operand(&a.values), Buffer::of(&fixed)], results);
        let (packed, order) = (matrix(&packed, number, rows), order.integers());
        let product = &packed.reflectors(&tau.values(number), 0) * &packed.only(in_triangle(false));
        case.check(&product, &a.map(|row, column, _| a[(row, order[column] as usize - 1)]));
        assert_eq!(order[0] as usize, columns / 2 + 1);
        assert!((1..count).map(|index| -packed[(index, index)].norm()).is_sorted());
    }
}

#[test]
fn eigh() {
    for (number, order) in each(&ORDERS) {
        for (a, lower) in awkward(number, order).into_iter().zip([true, false].into_iter().cycle())
        {
            let a = a.map(|row, column, value| value + a[(column, row)].conj());
            let case = Case::new(Factorisation::Eigh { lower }, number, &a);
            let results = [(number, order * order), (real_of(number), order), (INTEGER, 1)];
            let [vectors, values, info] = case.run_on(&one_triangle(&a, lower), results);
            let (vectors, values) =
                (matrix(&vectors, number, order), values.values(real_of(number)));
            case.check(&(&a * &vectors), &vectors.map(|_, column, value| value * values[column]));
            case.check_orthonormal(&vectors);
            assert!(values.is_sorted_by_key(|value| value.re) && info.integers() == [0]);
        }
    }
}

#[test]
fn svd() {
    for number in NUMBERS {
        let matrices = SHAPES[..6].iter().map(|&(rows, columns)| random(number, rows, columns));
        for a in matrices.chain(awkward(number, 6)) {
            let (rows, columns, count) = (a.rows, a.columns, a.rows.min(a.columns));
            let case = |wanted| Case::new(Factorisation::Svd(wanted), number, &a);
            let (values, info) = ((real_of(number), count), (INTEGER, 1));
            let alone =
                case(SingularVectors::None).run_on(&a, [values, info])[0].values(real_of(number));
            assert!(alone.is_sorted_by_key(|value| -value.re));
            for (wanted, left, right) in
                [(SingularVectors::Thin, count, count), (SingularVectors::Full, rows, columns)]
            {
                let case = case(wanted);
                let [s, u, vh, info] = case
                    .run_on(&a, [values, (number, rows * left), (number, right * columns), info]);
                let (s, u, vh) = (
                    s.values(real_of(number)),
                    matrix(&u, number, rows),
                    matrix(&vh, number, right),
                );
                let s = Dense::diagonal(left, right, |index| s[index]);
                case.check(&s, &Dense::diagonal(left, right, |index| alone[index]));
                case.check(&(&(&u * &s) * &vh), &a);
                case.check_orthonormal(&u);
                case.check_orthonormal(&vh.adjoint());
                assert_eq!(info.integers(), [0]);
            }
        }
    }
}

#[test]
fn schur() {
    for (number, order) in each(&ORDERS) {
        for a in awkward(number, order) {
            let (case, square) =
                (Case::new(Factorisation::Schur, number, &a), (number, order * order));
            let [t, z, values, info] =
                case.run_on(&a, [square, square, (complex_of(number), order), (INTEGER, 1)]);
            let (t, z, values) = (
                matrix(&t, number, order),
                matrix(&z, number, order),
                values.values(complex_of(number)),
            );
            assert_eq!(info.integers(), [0], "{case:?}");
            case.check(&(&z * &t), &(&a * &z));
            case.check_orthonormal(&z);
            let in_block = |row: usize, column: usize| {
                !is_complex(number) && row == column + 1 && values[column].im > 0.0
            };
            assert!(
                t.values == t.only(|row, column| row <= column || in_block(row, column)).values,
                "{case:?}"
            );
            assert!((0..order).all(|index| values[index].re == t[(index, index)].re));
        }
    }
}

#[test]
fn eig() {
    for (number, order) in each(&ORDERS) {
        for a in awkward(number, order) {
            let (case, complex) = (
                Case::new(Factorisation::Eig { left: true, right: true }, number, &a),
                complex_of(number),
            );
            let square = (complex, order * order);
            let [values, left, right, info] =
                case.run_on(&a, [(complex, order), square, square, (INTEGER, 1)]);
            let (values, left, right) = (
                values.values(complex),
                matrix(&left, complex, order),
                matrix(&right, complex, order),
            );
            assert_eq!(info.integers(), [0], "{case:?}");
            case.check(&(&a * &right), &right.map(|_, column, value| value * values[column]));
            case.check(
                &(&a.adjoint() * &left),
                &left.map(|_, column, value| value * values[column].conj()),
            );
            for vectors in [left, right] {
                case.check(
                    &(&vectors.adjoint() * &vectors).only(|row, column| row == column),
                    &Dense::identity(order),
                );
            }
        }
    }
}

#[test]
fn balancing_saves_a_badly_scaled_matrix() {
    let a = Dense::new(3, 3, |row, column| {
        C::from(if row == column { 2.0 } else { 2f64.powi(15 * (row as i32 - column as i32)) })
    });
    let case = Case::new(Factorisation::Eig { left: false, right: false }, Number::F32, &a);
    let [values, ..] =
        case.run_on(&a, [(Number::C64, 3), (Number::C64, 9), (Number::C64, 9), (INTEGER, 1)]);
    let mut values = values.values(Number::C64);
    values.sort_by(|a, b| a.re.total_cmp(&b.re));
    assert_close(&values, &[1.0, 1.0, 4.0].map(C::from), 1e-5, &case);
}

#[test]
fn hessenberg_and_tridiagonal_forms() {
    for (number, order) in each(&ORDERS) {
        let (a, square, scales) =
            (random(number, order, order), (number, order * order), (number, order - 1));
        let case = Case::new(Factorisation::Hessenberg, number, &a);
        let [packed, tau] = case.run_on(&a, [square, scales]);
        let packed = matrix(&packed, number, order);
        let q = packed.reflectors(&tau.values(number), 1);
        case.check(&(&q * &packed.only(|row, column| row <= column + 1)), &(&a * &q));

        for lower in [true, false] {
            let (a, real) = (hermitian(number, order), real_of(number));
            let case = Case::new(Factorisation::Tridiagonal { lower }, number, &a);
            let [packed, d, e, tau] = case.run_on(
                &one_triangle(&a, lower),
                [square, (real, order), (real, order - 1), scales],
            );
            let (packed, d, e, mut tau) = (
                matrix(&packed, number, order),
                d.values(real),
                e.values(real),
                tau.values(number),
            );
            let q = if lower {
                packed.reflectors(&tau, 1)
            } else {
                tau.reverse();
                packed.reversed().reflectors(&tau, 1).reversed()
            };
            let band = a.map(|row, column, _| match row.abs_diff(column) {
                0 => d[row],
                1 => e[row.min(column)],
                _ => C::ZERO,
            });
            case.check(&(&q * &band), &(&a * &q));
        }
    }
}

#[test]
fn values_that_are_not_finite_are_reported_or_spread() {
    for (number, bad) in each(&[f64::NAN, f64::INFINITY]) {
        let a = hermitian(number, 20)
            .map(|row, column, value| if row + column == 9 { bad.into() } else { value });
        let (square, info, case) =
            ((number, 400), (INTEGER, 1), |kind| Case::new(kind, number, &a));
        let (reals, complexes, vectors) =
            ((real_of(number), 20), (complex_of(number), 20), (complex_of(number), 400));
        let infos = [
            &case(Factorisation::Cholesky { lower: true }).run_on(&a, [square, info])[1],
            &case(Factorisation::Eigh { lower: true }).run_on(&a, [square, reals, info])[2],
            &case(Factorisation::Svd(SingularVectors::None)).run_on(&a, [reals, info])[1],
            &case(Factorisation::Schur).run_on(&a, [square, square, complexes, info])[3],
            &case(Factorisation::Eig { left: true, right: true })
                .run_on(&a, [complexes, vectors, vectors, info])[3],
        ];
        assert!(infos.iter().all(|info| info.integers()[0] > 0));
        let factors = [
            &case(Factorisation::Lu).run_on(&a, [square, (INTEGER, 20), info])[0],
            &case(Factorisation::Qr).run_on(&a, [square, (number, 20)])[0],
            &case(Factorisation::Hessenberg).run_on(&a, [square, (number, 19)])[0],
        ];
        assert!(
            factors
                .iter()
                .all(|factor| factor.values(number).iter().any(|value| !value.is_finite()))
        );
    }
}
