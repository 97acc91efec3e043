//! The operations that have one right answer, on every element type, against the reference.

use fusee_graph::{Binary, DType, Direction, Elementwise as E, Scalar, Unary};
use fusee_kernel::element::{self, Element};
use fusee_kernel::lane::{Expr, Machine, Stmt};
use fusee_reference::elementwise;

use crate::harness::{CPU, GPU, Random, edges, kernel, product, run, run_with, same};

fn real_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| dtype.bits() > 0 && !dtype.is_complex())
}

fn patterns(dtype: DType) -> Vec<Scalar> {
    (0..1 << dtype.bits()).map(|bits| Scalar { dtype, bits }).collect()
}

/// Every value of a small type; of a larger one, the edges and a sample.
fn singles(dtype: DType) -> Vec<Vec<Scalar>> {
    let mut random = Random(1);
    let values = match dtype.bits() {
        ..=8 => patterns(dtype),
        _ if dtype.is_complex() => edges(dtype),
        _ => edges(dtype).into_iter().chain((0..100).map(|_| random.scalar(dtype))).collect(),
    };
    product(&[values])
}

fn pairs(dtype: DType) -> Vec<Vec<Scalar>> {
    let (mut rows, mut random) = (product(&[edges(dtype), edges(dtype)]), Random(2));
    rows.extend((0..100).map(|_| vec![random.scalar(dtype), random.scalar(dtype)]));
    rows
}

fn expect(op: E, rows: &[Vec<Scalar>], results: Vec<Scalar>) {
    for (row, got) in rows.iter().zip(results) {
        let want = elementwise(op, row);
        assert!(same(got, want), "{op:?} of {} {row:?} gave {got:?}, not {want:?}", row[0].dtype);
    }
}

/// Checks the stored form of the result, and then its working form.
fn agrees(machine: Machine, op: E, rows: &[Vec<Scalar>]) {
    let dtypes: Vec<DType> = rows[0].iter().map(|operand| operand.dtype).collect();
    let Ok(dtype) = op.result_dtype(&dtypes) else { return };
    let results = run(machine, op, rows);
    expect(op, rows, results.clone());
    if (2..32).contains(&dtype.bits()) {
        let wide = if dtype.is_float() { DType::F32 } else { DType::I32 };
        let working = run_with(machine, machine.width, rows, |b, operands| {
            Element::new(wide, element::apply(b, op, operands).regs)
        });
        for (got, stored) in working.into_iter().zip(results) {
            assert!(same(got, elementwise(E::Convert(wide), &[stored])), "{op:?} of {dtypes:?}");
        }
    }
}

#[test]
fn unary_operations_are_exact() {
    use Unary::*;
    let ops = [
        Abs,
        Neg,
        Sign,
        Not,
        PopCount,
        LeadingZeros,
        Ceil,
        Floor,
        RoundEven,
        RoundAway,
        IsFinite,
        Real,
        Imag,
        Sqrt,
    ];
    for dtype in real_types() {
        let rows = singles(dtype);
        ops.iter().for_each(|&op| agrees(CPU, E::Unary(op), &rows));
    }
}

/// The others are math functions, which have tests of accuracy.
const EXACT_ON_FLOATS: [Binary; 8] = {
    use Binary::{Add, Complex, Div, Max, Min, Mul, Rem, Sub};
    [Add, Sub, Mul, Div, Rem, Max, Min, Complex]
};

#[test]
fn binary_operations_are_exact() {
    // A product of these that underflows `f32` is zero, which they turn into NaN.
    for dtype in real_types().filter(|&dtype| dtype != DType::F8E8M0FNU) {
        let rows = pairs(dtype);
        let exact = |op| !dtype.is_float() || EXACT_ON_FLOATS.contains(&op);
        for &op in Binary::ALL.iter().filter(|&&op| exact(op)) {
            agrees(CPU, E::Binary(op), &rows);
        }
    }
    for dtype in [DType::BF16, DType::F16, DType::F32] {
        for op in [Binary::Mul, Binary::Rem] {
            agrees(GPU, E::Binary(op), &pairs(dtype));
        }
        agrees(CPU, E::Fma, &product(&[edges(dtype), edges(dtype), edges(dtype)[6..8].to_vec()]));
    }
}

#[test]
fn comparisons_are_exact() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.bits() > 0) {
        let rows = product(&[edges(dtype), edges(dtype)]);
        for &direction in Direction::ALL {
            agrees(CPU, E::Compare(direction), &rows);
        }
        agrees(CPU, E::TotalCompare(Direction::Lt), &rows);
    }
}

#[test]
fn constant_operands_change_nothing() {
    for dtype in [DType::I8, DType::I32, DType::U32, DType::I64, DType::U64] {
        let others = [641, -1000, 1 << 20, (1 << 30) + 1].map(|n| Scalar::from_int(dtype, n));
        for second in edges(dtype).into_iter().chain(others) {
            let rows = product(&[singles(dtype).concat(), vec![second]]);
            for op in [Binary::Div, Binary::Rem, Binary::Pow].map(E::Binary) {
                let results = run_with(CPU, CPU.width, &rows, |b, operands| {
                    let second = element::constant(b, second);
                    element::apply(b, op, &[operands[0].clone(), second])
                });
                expect(op, &rows, results);
            }
        }
    }
}

#[test]
fn every_conversion_is_exact() {
    for &from in DType::ALL.iter().filter(|dtype| dtype.bits() > 0) {
        let rows = singles(from);
        let few = product(&[edges(from)]);
        for &to in DType::ALL {
            agrees(CPU, E::Convert(to), if from.bits().max(to.bits()) > 8 { &rows } else { &few });
            agrees(CPU, E::Bitcast(to), &few);
        }
    }
}

#[test]
fn conversions_round_once_beside_every_tie() {
    for to in real_types().filter(|dtype| dtype.is_narrow_float() || *dtype == DType::F32) {
        let format = to.float_format().unwrap();
        let step = (format.max_finite() / 150) | 1;
        let lows = (0..format.max_finite()).step_by(step as usize);
        let mut ties: Vec<f64> =
            lows.map(|n| (format.decode(n) + format.decode(n + 1)) / 2.0).collect();
        let [below, top] = [1, 0].map(|back| format.decode(format.max_finite() - back));
        ties.push(top + (top - below) / 2.0);
        for from in [DType::F32, DType::F64, DType::I32, DType::U32, DType::I64, DType::U64] {
            let centres =
                ties.iter().flat_map(|&tie| [tie, -tie].map(|x| Scalar::from_f64(from, x)));
            let mask = (1 << from.bits()) - 1;
            let around =
                |x: Scalar| [mask, 0, 1].map(|d| Scalar { bits: (x.bits + d) & mask, ..x });
            let mut values: Vec<Scalar> = centres.flat_map(around).collect();
            values.sort_by_key(|value| value.bits);
            values.dedup();
            for machine in if to == DType::BF16 { &[CPU, GPU][..] } else { &[CPU] } {
                agrees(*machine, E::Convert(to), &product(&[values.clone()]));
            }
        }
    }
}

#[test]
fn floats_saturate_at_the_ends_of_each_integer_type() {
    for to in real_types().filter(|dtype| dtype.is_integer()) {
        let (least, greatest) = to.integer_range().unwrap();
        for from in [DType::F32, DType::F64] {
            let ends =
                [least, greatest / 2 + 1, greatest + 1, -1].map(|n| Scalar::from_int(from, n));
            let around =
                |x: Scalar| [0, 1, 2].map(|d| Scalar { bits: (x.bits + d).max(1) - 1, ..x });
            agrees(CPU, E::Convert(to), &product(&[ends.map(around).concat()]));
        }
    }
}

#[test]
fn every_16_bit_pattern_widens_and_narrows_back() {
    for dtype in [DType::F16, DType::BF16] {
        let rows = product(&[patterns(dtype)]);
        let results = run_with(CPU, CPU.width, &rows, |b, operands| {
            let wide = element::apply(b, E::Convert(DType::F32), operands);
            element::apply(b, E::Convert(dtype), &[wide])
        });
        expect(E::Convert(dtype), &rows, results);
    }
}

#[test]
fn reduced_precision_is_exact() {
    for dtype in real_types().filter(|dtype| dtype.is_float()) {
        for (exponent_bits, mantissa_bits) in [(1, 0), (3, 2), (5, 10), (8, 7), (8, 23), (11, 1)] {
            agrees(CPU, E::ReducePrecision { exponent_bits, mantissa_bits }, &singles(dtype));
        }
    }
}

#[test]
fn moving_keeps_every_bit_and_converts_nothing() {
    for dtype in real_types().filter(|dtype| (2..32).contains(&dtype.bits())) {
        let signalling = dtype.float_format().map_or(1, |format| format.max_finite() + 2);
        let filler = Scalar { dtype, bits: u128::from(signalling) % (1 << dtype.bits()) };
        let body = |b: &mut _, operands: &[Element]| {
            let filler = element::constant(b, filler);
            element::apply(b, E::Select, &[operands[0].clone(), operands[1].clone(), filler])
        };
        let rows =
            product(&[patterns(DType::Bool), [singles(dtype).concat(), vec![filler]].concat()]);
        for (row, got) in rows.iter().zip(run_with(CPU, CPU.width, &rows, body)) {
            assert_eq!(got, if row[0].bits == 1 { row[1] } else { filler });
        }
        let function = kernel(CPU, CPU.width, 8, &[DType::Bool, dtype], body);
        let work = function.body.iter().filter_map(|stmt| match stmt {
            Stmt::Let(reg, expr) if function.ty(*reg).varying => Some(*expr),
            _ => None,
        });
        assert!(matches!(work.collect::<Vec<_>>()[..], [Expr::Compare(..), Expr::Select(..)]));
    }
}

#[test]
fn indices_become_any_type() {
    let rows = product(&[[0, 1, 7, 257, 70_000].map(|n| Scalar::from_int(DType::I32, n)).to_vec()]);
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.bits() > 0) {
        let results = run_with(CPU, CPU.width, &rows, |b, operands| {
            element::from_index(b, operands[0].regs[0], dtype)
        });
        expect(E::Convert(dtype), &rows, results);
    }
}
