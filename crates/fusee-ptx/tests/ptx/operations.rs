//! Every expression, on every kind, over all pairs of awkward values.

use fusee_kernel::lane::{
    Binary, Builder, Cast, Expr, Function, Kind, Reg, Relation, Shuffle, Unary,
};
use fusee_ptx::Arch;

use crate::harness::{ARCHES, NUMBERS, Probe, assemble, random};

/// 32 values of `kind`.
fn samples(kind: Kind) -> Vec<u64> {
    let (ones, sign) = (kind.ones(), 1 << (kind.bits() - 1));
    let floats =
        [0.0, 0.5, 1.0, 1.5, 2.5, 1.003_906_25, 65520.0, 3e-8, 1e-40, f64::INFINITY, f64::NAN];
    let edges: Vec<_> = match kind {
        Kind::F32 => floats.map(|x| u64::from((x as f32).to_bits())).into(),
        Kind::F64 => floats.map(f64::to_bits).into(),
        _ => vec![0, 1, 2, 7, 31, 0x7c00, u64::from(u32::MAX), ones],
    };
    let signed = edges.iter().flat_map(|&bits| [bits, bits ^ sign]);
    signed.chain(random(1).map(|bits| bits & ones)).take(32).collect()
}

/// Checks what `build` gives for each pair of samples.
fn over_pairs(
    arch: Arch,
    kind: Kind,
    build: impl Fn(&mut Builder, Reg, Reg) -> Vec<Reg>,
) -> Function {
    let mut probe = Probe::new(arch, 8, 4);
    let (x, y) = (probe.input(0, kind), probe.input(1, kind));
    build(&mut probe.b, x, y).into_iter().for_each(|value| probe.record(value));
    let values = samples(kind);
    let columns = (0..1024).map(|i| values[i % 32]).chain((0..1024).map(|i| values[i / 32]));
    probe.check(arch, columns)
}

/// `value`, with every NaN made the same number: which NaN arithmetic gives is not fixed.
fn settled(b: &mut Builder, value: Reg) -> Reg {
    let (nan, mark) = (b.compare(Relation::Ne, value, value), b.float(b.kind(value), 12345.0));
    b.select(nan, mark, value)
}

fn floats(b: &mut Builder, x: Reg, y: Reg) -> Vec<Reg> {
    use {Binary::*, Unary::*};
    let (kind, constant) = (b.kind(x), b.float(b.kind(x), -0.3));
    let mut results = Vec::from([Sqrt, Floor, Ceil, Trunc, RoundEven].map(|op| b.unary(op, x)));
    for (x, y) in [(x, y), (x, constant), (constant, y)] {
        results.extend([Add, Sub, Mul, Div, Min, Max].map(|op| b.binary(op, x, y)));
        results.extend([b.fma(x, y, x), b.fma(y, y, x)]);
    }
    if kind == Kind::F32 {
        let estimates = [Exp2Estimate, Log2Estimate, ReciprocalEstimate, RsqrtEstimate];
        results.extend(estimates.map(|op| b.unary(op, x)));
    }
    results.push(b.cast(Cast::Value, x, if kind == Kind::F32 { Kind::F64 } else { Kind::F32 }));
    results.iter_mut().for_each(|result| *result = settled(b, *result));

    let size = b.unary(Abs, x);
    results.extend([size, b.unary(Neg, x), b.cast(Cast::Bits, x, kind.integer())]);
    let (limit, number) = (b.float(kind, 2e9), settled(b, x));
    let fits = b.compare(Relation::Lt, size, limit);
    let small = b.select(fits, x, constant);
    results.extend([Kind::I32, Kind::I64].map(|to| b.cast(Cast::Value, small, to)));
    if kind == Kind::F32 {
        results.push(b.cast(Cast::ToHalf, number, Kind::I32));
        results.extend(b.machine().bfloat.then(|| b.cast(Cast::ToBfloat, number, Kind::I32)));
    }
    results
}

fn integers(b: &mut Builder, x: Reg, y: Reg) -> Vec<Reg> {
    use Binary::*;
    let kind = b.kind(x);
    let mut results = Vec::new();
    let [small, least, large] =
        [-7, 1 << (kind.bits() - 1), -0x1234_5678_9abc].map(|n| b.int(kind, n));
    for (x, y) in [(x, y), (x, small), (least, y), (x, large)] {
        let total =
            [Add, Sub, Mul, MulHighUnsigned, Min, Max, MinUnsigned, MaxUnsigned, And, Or, Xor];
        results.extend(total.map(|op| b.binary(op, x, y)));
        let amount = b.binary_int(And, y, i64::from(kind.bits()) - 1);
        results
            .extend([ShiftLeft, ShiftRight, ShiftRightUnsigned].map(|op| b.binary(op, x, amount)));
        let even = b.binary_int(And, y, -2);
        let divisor = b.binary_int(Or, even, 2);
        results.extend([Div, DivUnsigned].map(|op| b.binary(op, x, divisor)));
        results.extend([Relation::LtUnsigned, Relation::LeUnsigned].map(|r| b.compare(r, x, y)));
    }
    results.extend(NUMBERS.map(|to| b.cast(Cast::Value, x, to)));
    results.push(b.cast(Cast::ZeroExtend, x, Kind::I64));
    results.push(b.cast(Cast::Bits, x, if kind == Kind::I32 { Kind::F32 } else { Kind::F64 }));
    if kind == Kind::I32 {
        let half = b.binary_int(And, x, 0xffff);
        let value = b.cast(Cast::FromHalf, half, Kind::F32);
        results.push(settled(b, value));
    }
    results
}

fn comparisons_and_moves(b: &mut Builder, x: Reg, y: Reg) -> Vec<Reg> {
    let constant = b.bits(b.kind(x), samples(b.kind(x))[5]);
    let mut results = Vec::new();
    for (x, y) in [(x, y), (constant, y), (x, constant)] {
        let relations = [Relation::Eq, Relation::Ne, Relation::Lt, Relation::Le];
        let [equal, unequal, less, at_most] = relations.map(|relation| b.compare(relation, x, y));
        results.extend([equal, unequal, less, at_most, b.not(less), b.select(less, x, y)]);
        results.extend(
            [Binary::And, Binary::Or, Binary::Xor].map(|op| b.binary(op, unequal, at_most)),
        );
        results.extend([b.expr(Expr::Any(less)), b.extract(less, 3)]);
        let lanes = b.expr(Expr::Ballot(less));
        results.extend([lanes, b.expr(Expr::CountOnes(lanes))]);
    }
    let patterns = [1, 5, 16, 31].into_iter().flat_map(|n| [Shuffle::Xor(n), Shuffle::Up(n)]);
    results.extend(patterns.chain([Shuffle::Up(32)]).map(|pattern| b.shuffle(pattern, x)));
    results.extend([0, 13, 31].map(|lane| b.extract(x, lane)));
    results.extend([Expr::Task, Expr::Warp, Expr::Lane].map(|expr| b.expr(expr)));
    results.push(constant);
    results
}

#[test]
fn every_expression_agrees_with_the_interpreter() {
    for arch in ARCHES {
        let check = |kind: Kind| {
            let arithmetic = if kind.is_float() { floats } else { integers };
            [over_pairs(arch, kind, arithmetic), over_pairs(arch, kind, comparisons_and_moves)]
        };
        assemble(NUMBERS.map(check).as_flattened(), arch);
    }
}
