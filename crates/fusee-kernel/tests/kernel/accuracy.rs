//! The errors and special values of the real functions.

use fusee_graph::{Binary, DType, Elementwise as E, Scalar, Unary};
use fusee_kernel::element;
use fusee_kernel::lane::{Cast, Expr, Machine, Stmt};
use fusee_reference::{convert, elementwise};

use crate::harness::{CPU, GPU, Random, edges, kernel, product, run, run_with, same};
use crate::precise::{LN_2, ONE, Precise, of};

const SAMPLES: usize = 400;

struct Case {
    op: E,
    /// The greatest error in ULPs: `f32` on a CPU, `f32` with perfect estimates, and `f64`.
    bounds: [f64; 3],
    /// Where each operand is sampled densely.
    ranges: &'static [(f64, f64)],
    precise: fn(&[Precise]) -> Precise,
}

fn cases() -> Vec<Case> {
    use Unary::*;
    let case = |op, bounds, ranges, precise| Case { op, bounds, ranges, precise };
    let (one, two) = (E::Unary, E::Binary);
    vec![
        case(one(Exp), [1.0, 1.5, 1.0], &[(-104.0, 89.0)], |x| x[0].exp()),
        case(one(Exp2), [1.1, 1.0, 1.1], &[(-151.0, 129.0)], |x| (x[0] * LN_2).exp()),
        case(one(Expm1), [1.2, 1.2, 1.2], &[(-2.0, 2.0)], |x| x[0].expm1()),
        case(one(Log), [1.0, 1.0, 0.52], &[(0.0, 3.0)], |x| x[0].ln()),
        case(one(Log2), [1.5, 1.5, 1.5], &[(0.0, 3.0)], |x| x[0].ln() / LN_2),
        case(one(Log1p), [1.6, 0.9, 1.6], &[(-1.0, 2.0)], |x| x[0].ln_1p()),
        case(one(Logistic), [2.5, 3.0, 2.5], &[(-105.0, 20.0)], |x| ONE / (ONE + ONE / x[0].exp())),
        case(one(Tanh), [3.5, 2.0, 3.5], &[(-10.0, 10.0)], |x| {
            let m = (x[0] + x[0]).expm1();
            m / (m + of(2.0))
        }),
        case(one(Erf), [1.5, 1.5, 1.5], &[(-6.0, 6.0)], |x| x[0].erf()),
        case(one(Sin), [0.51, 2.0, 0.51], &[(-100.0, 100.0)], |x| x[0].sin()),
        case(one(Cos), [0.51, 2.0, 0.51], &[(-1e5, 1e5)], |x| x[0].cos()),
        case(one(Tan), [0.6, 2.5, 0.52], &[(-100.0, 100.0)], |x| x[0].sin() / x[0].cos()),
        case(one(Sqrt), [0.5, 0.501, 0.5], &[(0.0, 4.0)], |x| x[0].pow(of(0.5))),
        case(one(Rsqrt), [0.51, 1.0, 0.51], &[(0.0, 4.0)], |x| x[0].pow(of(-0.5))),
        case(one(Cbrt), [0.51, 0.51, 0.51], &[(0.0, 8.0)], |x| x[0].pow(ONE / of(3.0))),
        case(two(Binary::Div), [0.5, 2.0, 0.5], &[(-9.0, 9.0); 2], |x| x[0] / x[1]),
        case(two(Binary::Atan2), [0.55, 1.0, 0.52], &[(-9.0, 9.0); 2], |x| x[0].atan2(x[1])),
        case(two(Binary::Pow), [0.51, 1.0, 0.53], &[(0.0, 20.0), (-30.0, 30.0)], |x| {
            x[0].pow(x[1])
        }),
        case(two(Binary::Pow), [0.51, 1.0, 0.53], &[(0.7, 1.42), (-1700.0, 1700.0)], |x| {
            x[0].pow(x[1])
        }),
    ]
}

fn dense(case: &Case, dtype: DType) -> Vec<Vec<Scalar>> {
    let mut random = Random(3);
    let mut draw = |&(low, high): &(f64, f64)| Scalar::from_f64(dtype, random.between(low, high));
    (0..SAMPLES).map(|_| case.ranges.iter().map(&mut draw).collect()).collect()
}

/// Special values, numbers of every size, and those at which an exponential leaves the range.
fn scattered(case: &Case, dtype: DType) -> Vec<Vec<Scalar>> {
    let (mut rows, mut random) = (product(&vec![edges(dtype); case.ranges.len()]), Random(4));
    rows.extend(
        (0..SAMPLES / 4).map(|_| case.ranges.iter().map(|_| random.scalar(dtype)).collect()),
    );
    let near_limits = [88.72283, 88.72284, -103.97, 709.782712893384, 709.79, -745.13, -720.0];
    for x in near_limits {
        rows.push(vec![Scalar::from_f64(dtype, x); case.ranges.len()]);
    }
    rows
}

/// The distance in ULPs. A zero, an infinity or a NaN must be the one that is wanted.
fn error(got: Scalar, want: Precise) -> f64 {
    let (format, value) = (got.dtype.float_format().unwrap(), got.to_f64().unwrap());
    let nearest = Scalar::from_f64(got.dtype, want.0);
    if want.0 == 0.0 || !value.is_finite() || !nearest.to_f64().unwrap().is_finite() {
        return if same(got, nearest) { 0.0 } else { f64::INFINITY };
    }
    let exponent = ((want.0.abs().to_bits() >> 52) as i32 - 1023).max(1 - format.bias);
    ((value - want.0) - want.1).abs() / f64::from(exponent - format.mantissa_bits as i32).exp2()
}

fn in_f64(op: E, row: &[Scalar]) -> Precise {
    let wide: Vec<Scalar> = row.iter().map(|&operand| convert(operand, DType::F64)).collect();
    of(elementwise(op, &wide).to_f64().unwrap())
}

fn assert_within(
    bound: f64,
    op: E,
    rows: &[Vec<Scalar>],
    results: Vec<Scalar>,
    want: impl Fn(&[Scalar]) -> Precise,
) {
    let errors = rows.iter().zip(results).map(|(row, got)| (error(got, want(row)), row, got));
    let (worst, row, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert!(worst <= bound, "{op:?} of {} {row:?} gave {got:?}: {worst} ULPs", got.dtype);
}

fn check_f32(machine: Machine) {
    for case in cases() {
        let rows = [dense(&case, DType::F32), scattered(&case, DType::F32)].concat();
        let (bound, op) = (case.bounds[usize::from(machine.estimates)], case.op);
        assert_within(bound, op, &rows, run(machine, op, &rows), |row| in_f64(op, row));
    }
}

#[test]
fn f32_functions_keep_their_bounds() {
    check_f32(CPU);
}

#[test]
fn f32_functions_keep_their_bounds_with_estimates() {
    check_f32(GPU);
}

#[test]
fn f64_functions_keep_their_bounds() {
    for case in cases() {
        let (bound, op) = (case.bounds[2], case.op);
        let rows = dense(&case, DType::F64);
        assert_within(bound, op, &rows, run(CPU, op, &rows), |row| {
            (case.precise)(&row.iter().map(|x| of(x.to_f64().unwrap())).collect::<Vec<_>>())
        });
        // Over the whole range the reference is the system's, which has an error of its own.
        let rows = scattered(&case, DType::F64);
        assert_within(bound + 1.0, op, &rows, run(CPU, op, &rows), |row| in_f64(op, row));
    }
}

#[test]
fn the_arguments_nearest_to_a_quarter_turn_are_reduced_in_full() {
    let cosines = [
        (DType::F32, 16367173.0 * 2f64.powi(72), -1.6147697982476211e-09),
        (DType::F64, 6381956970095103.0 * 2f64.powi(797), -4.687165924254628e-19),
    ];
    for (dtype, x, cosine) in cosines {
        let (op, rows) = (E::Unary(Unary::Cos), [vec![Scalar::from_f64(dtype, x)]]);
        for machine in [CPU, GPU] {
            assert_within(0.5, op, &rows, run(machine, op, &rows), |_| of(cosine));
        }
    }
}

#[test]
fn narrow_floats_round_the_f32_result() {
    for (case, dtype) in cases().iter().zip([DType::BF16, DType::F16, DType::F8E5M2].iter().cycle())
    {
        let (op, rows) = (case.op, &dense(case, *dtype)[..64]);
        assert_within(0.501, op, rows, run(CPU, op, rows), |row| in_f64(op, row));
    }
}

#[test]
fn a_result_depends_on_neither_width_nor_neighbours() {
    for case in cases() {
        for (machine, dtype) in [(CPU, DType::F32), (GPU, DType::F32), (CPU, DType::F64)] {
            let mixed =
                dense(&case, dtype).into_iter().zip(scattered(&case, dtype).into_iter().rev());
            let rows: Vec<_> = mixed.take(16).flat_map(<[_; 2]>::from).collect();
            let uniform = run_with(machine, 1, &rows, |b, x| element::apply(b, case.op, x));
            for width in [4, 16] {
                let varying = run(Machine { width, ..machine }, case.op, &rows);
                assert!(varying.iter().zip(&uniform).all(|(&a, &b)| same(a, b)), "{:?}", case.op);
            }
        }
    }
}

#[test]
fn constant_exponents_keep_the_special_values() {
    let op = E::Binary(Binary::Pow);
    for (machine, dtype) in [(CPU, DType::F32), (GPU, DType::F32), (CPU, DType::F64)] {
        for exponent in [0.0, 1.0, 2.0, 3.0, 5.0, -1.0, -2.0, -7.0, 0.5, -0.5, 1.5] {
            let exponent = Scalar::from_f64(dtype, exponent);
            let rows = product(&[edges(dtype), vec![exponent]]);
            let results = run_with(machine, machine.width, &rows, |b, operands| {
                let exponent = element::constant(b, exponent);
                element::apply(b, op, &[operands[0].clone(), exponent])
            });
            assert_within(1.3, op, &rows, results, |row| in_f64(op, row));
        }
    }
}

#[test]
fn representable_results_are_exact() {
    let mut random = Random(5);
    let mut short =
        || (random.bits() % 4096 + 1) as f64 * f64::from(random.bits() as i8 / 3).exp2();
    let products = (0..SAMPLES).map(|_| (short(), short())).map(|(q, d)| vec![q * d, d]).collect();
    let powers_of_two = (-149..128).map(|n| vec![f64::from(n).exp2()]).collect();
    let cases: [(E, Vec<Vec<f64>>); 5] = [
        (E::Binary(Binary::Div), products),
        (E::Binary(Binary::Pow), (0..11).map(|n| vec![-10.0, n.into()]).collect()),
        (E::Unary(Unary::Log2), powers_of_two),
        (E::Unary(Unary::Exp2), (-149..128).map(|n| vec![n.into()]).collect()),
        (E::Unary(Unary::Cbrt), (-99..100).map(|n| vec![f64::from(n * n * n)]).collect()),
    ];
    for (op, rows) in cases {
        let single = |row: Vec<f64>| row.iter().map(|&x| Scalar::from_f64(DType::F32, x)).collect();
        let rows: Vec<Vec<Scalar>> = rows.into_iter().map(single).collect();
        for machine in [CPU, GPU] {
            assert_within(1e-6, op, &rows, run(machine, op, &rows), |row| in_f64(op, row));
        }
    }
}

#[test]
fn bounded_functions_reach_one_and_stay_there() {
    let steps = (0..1000).map(|step| Scalar::from_f64(DType::F32, 3.0 + f64::from(step) / 50.0));
    let rows = product(&[steps.collect()]);
    for op in [Unary::Tanh, Unary::Erf, Unary::Logistic] {
        for machine in [CPU, GPU] {
            let results = run(machine, E::Unary(op), &rows);
            assert!(results.iter().all(|result| result.to_f64() <= Some(1.0)), "{op:?}");
            assert_eq!(results[999].to_f64(), Some(1.0), "{op:?}");
        }
    }
}

#[test]
fn the_common_functions_stay_short() {
    use Unary::*;
    let lengths =
        [(Exp, 18, 11), (Tanh, 17, 17), (Logistic, 16, 13), (Log, 18, 34), (Log1p, 21, 38)];
    for (op, on_cpu, on_gpu) in lengths {
        for (machine, most) in [(CPU, on_cpu), (GPU, on_gpu)] {
            let body = |b: &mut _, x: &[_]| element::apply(b, E::Unary(op), x);
            let function = kernel(machine, machine.width, 1, &[DType::F32], body);
            let work = function.body.iter().filter(|stmt| match stmt {
                Stmt::Let(_, Expr::Cast(Cast::Bits, ..)) => false,
                Stmt::Let(reg, _) => function.ty(*reg).varying,
                _ => false,
            });
            let count = work.count();
            assert!(count <= most, "{op:?} takes {count} instructions on {machine:?}");
        }
    }
}
