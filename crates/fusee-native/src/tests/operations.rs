//! Every operation on every kind, uniform and varying, over awkward values and constants.

use fusee_kernel::lane::{
    Access, Binary, Builder, Cast, Expr, Kind, Reg, Relation, Shuffle, Unary,
};

use super::{Failures, ISAS, NUMBERS, plain, settled};
use crate::Isa;

pub const UNARIES: [Unary; 7] = {
    use Unary::*;
    [Neg, Abs, Sqrt, Floor, Ceil, Trunc, RoundEven]
};

pub fn binaries(kind: Kind) -> &'static [Binary] {
    use Binary::*;
    const ALL: [Binary; 16] = [
        Add,
        Sub,
        Mul,
        Div,
        Min,
        Max,
        MulHighUnsigned,
        DivUnsigned,
        MinUnsigned,
        MaxUnsigned,
        ShiftLeft,
        ShiftRight,
        ShiftRightUnsigned,
        And,
        Or,
        Xor,
    ];
    match kind {
        Kind::Bool => &ALL[13..],
        Kind::F32 | Kind::F64 => &ALL[..6],
        Kind::I32 | Kind::I64 => &ALL,
    }
}

pub fn relations(kind: Kind) -> &'static [Relation] {
    use Relation::*;
    &[Eq, Ne, Lt, Le, LtUnsigned, LeUnsigned][..if kind.is_float() { 4 } else { 6 }]
}

/// Sixteen awkward values.
pub fn samples(kind: Kind) -> [u64; 16] {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let floats = [
        0.0, -0.0, 1.0, -1.0, 2.5, -3.5, 0.3, 65519.0, 1e-42, -1e-310, 3.4e38, -1.7e308, infinity,
        -infinity, nan, -nan,
    ];
    let (top, spread) = (1 << (kind.bits() - 1), 0x9E37_79B9_7F4A_7C15_u64 as i64);
    let integers = [
        0,
        1,
        -1,
        2,
        3,
        8,
        31,
        -128,
        129,
        0x7FFF_FFFF,
        0xFFFF_FFFF,
        (1 << 53) + 1,
        top,
        !top,
        spread,
        !spread >> 7,
    ];
    match kind {
        Kind::F32 => floats.map(|value| (value as f32).to_bits().into()),
        Kind::F64 => floats.map(f64::to_bits),
        _ => integers.map(|value| value as u64 & kind.ones()),
    }
}

/// `binary`, with the second operand kept to where the result is specified.
pub fn guarded(b: &mut Builder, binary: Binary, x: Reg, mut y: Reg) -> Reg {
    let kind = b.kind(x);
    match binary {
        Binary::Div | Binary::DivUnsigned if !kind.is_float() => {
            let (next, five) = (b.binary_int(Binary::Add, y, 1), b.int(kind, 5));
            let unsafe_divisor = b.compare_int(Relation::LeUnsigned, next, 1);
            y = b.select(unsafe_divisor, five, y);
        }
        Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightUnsigned => {
            y = b.binary_int(Binary::And, y, i64::from(kind.bits()) - 1);
        }
        _ => {}
    }
    b.binary(binary, x, y)
}

/// The value of `x` as another kind, kept to where that is specified.
pub fn converted(b: &mut Builder, mut x: Reg, to: Kind) -> Reg {
    let from = b.kind(x);
    if from.is_float() && !to.is_float() {
        let (size, limit) =
            (b.unary(Unary::Abs, x), b.float(from, 2f64.powi(to.bits() as i32 - 1)));
        let (fits, other) = (b.compare(Relation::Lt, size, limit), b.float(from, -1.5e9));
        x = b.select(fits, x, other);
    }
    b.cast(Cast::Value, x, to)
}

/// Checks what `make` computes from every pair of samples, for both kinds of register.
fn check(
    failures: &mut Failures,
    name: &str,
    kind: Kind,
    make: impl Fn(&mut Builder, Reg, Reg) -> Vec<Reg>,
) {
    for (isa, varying) in ISAS.into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
        let name = format!("{name} {kind:?} varying={varying}");
        check_on(failures, &name, isa, kind, varying, &make);
    }
}

fn check_on(
    failures: &mut Failures,
    name: &str,
    isa: Isa,
    kind: Kind,
    varying: bool,
    make: &impl Fn(&mut Builder, Reg, Reg) -> Vec<Reg>,
) {
    const PAIRS: usize = 256;
    let mut b = Builder::new(isa.machine());
    let (width, task) = (if varying { b.machine().width as usize } else { 1 }, b.expr(Expr::Task));
    let index = Some(b.binary_int(Binary::Mul, task, width as i64));
    let [x, y] = [0, 1].map(|argument| {
        let access = plain(&mut b, argument, 0, kind, varying);
        b.load(kind, 1, Access { index, ..access })[0]
    });
    let results = make(&mut b, x, y);
    for (number, &result) in results.iter().enumerate() {
        let result = settled(&mut b, result);
        let (kind, offset) = (b.kind(result), number * PAIRS * 8);
        let access = plain(&mut b, 2, offset, kind, varying);
        b.store(&[result], Access { index, ..access });
    }
    let (samples, size) = (samples(kind), kind.bits() as usize / 8);
    let column = |sample: fn(usize) -> usize| -> Vec<u8> {
        (0..PAIRS)
            .flat_map(|pair| samples[sample(pair) % 16].to_le_bytes().into_iter().take(size))
            .collect()
    };
    let buffers =
        [column(|pair| pair), column(|pair| pair + pair / 16), vec![0; results.len() * PAIRS * 8]];
    failures.compare(name, isa, &b.finish(3, (PAIRS / width) as u64, 1), &buffers);
}

/// `apply` on two registers, and on a register and each sample in either order.
fn with_constants(
    b: &mut Builder,
    x: Reg,
    y: Reg,
    apply: impl Fn(&mut Builder, Reg, Reg) -> Reg,
) -> Vec<Reg> {
    let constants = samples(b.kind(x)).map(|bits| b.bits(b.kind(x), bits));
    let pairs = constants.into_iter().flat_map(|constant| [(x, constant), (constant, x)]);
    [(x, y), (y, y)].into_iter().chain(pairs).map(|(x, y)| apply(b, x, y)).collect()
}

#[test]
fn arithmetic() {
    let mut failures = Failures::default();
    for kind in NUMBERS {
        for &binary in binaries(kind) {
            let name = format!("{binary:?}");
            check(&mut failures, &name, kind, |b, x, y| vec![guarded(b, binary, x, y)]);
            check(&mut failures, &name, kind, |b, x, y| {
                with_constants(b, x, y, |b, x, y| guarded(b, binary, x, y))
            });
        }
        if kind.is_float() {
            check(&mut failures, "unary", kind, |b, x, _| UNARIES.map(|op| b.unary(op, x)).into());
            check(&mut failures, "fma", kind, |b, x, y| {
                let z = b.float(kind, 0.7);
                let signed = [x, y, z].map(|reg| [reg, b.unary(Unary::Neg, reg)]).concat();
                let picks = (0..36).map(|n| [n % 6, n / 6, (n + n / 6 + 1) % 6].map(|i| signed[i]));
                picks.map(|[x, y, z]| b.fma(x, y, z)).collect()
            });
        } else {
            check(&mut failures, "bit idioms", kind, |b, x, y| {
                let rotations = [1, 8, 13, 16, 24].map(|left| {
                    let high = b.binary_int(Binary::ShiftLeft, x, left);
                    let low =
                        b.binary_int(Binary::ShiftRightUnsigned, x, i64::from(kind.bits()) - left);
                    b.or(high, low)
                });
                let inverse = b.not(x);
                rotations.into_iter().chain([b.and(inverse, y)]).collect()
            });
        }
    }
    failures.report();
}

#[test]
fn comparisons_and_selects() {
    let mut failures = Failures::default();
    for kind in NUMBERS {
        for &relation in relations(kind) {
            let name = format!("{relation:?}");
            check(&mut failures, &name, kind, |b, x, y| {
                with_constants(b, x, y, |b, x, y| b.compare(relation, x, y))
            });
            check(&mut failures, &format!("logic on {name}"), kind, |b, x, y| {
                let (p, zero) = (b.compare(relation, x, y), b.bits(kind, 0));
                let (q, narrow) = (b.compare(Relation::Lt, zero, x), converted(b, y, Kind::I32));
                let (not_p, r) = (b.not(p), b.compare_int(Relation::Lt, narrow, 2));
                let (first, any) = (b.extract(q, 1), b.expr(Expr::Any(p)));
                let mut conditions =
                    vec![p, b.and(not_p, q), b.and(not_p, r), any, b.or(any, q), first];
                conditions.extend(binaries(Kind::Bool).iter().map(|&op| b.binary(op, p, q)));
                let choices = NUMBERS.map(|to| [x, y].map(|reg| converted(b, reg, to)));
                let choices = choices.into_iter().chain([[x, zero], [zero, x]]);
                let selects = choices.flat_map(|pair| conditions.iter().map(move |&c| (c, pair)));
                selects.map(|(condition, [x, y])| b.select(condition, x, y)).collect()
            });
        }
    }
    failures.report();
}

#[test]
fn casts() {
    let mut failures = Failures::default();
    for kind in NUMBERS {
        check(&mut failures, "casts", kind, |b, x, y| {
            let (sum, plain) = (b.add(x, y), settled(b, x));
            let mut results = NUMBERS.map(|to| [x, sum].map(|reg| converted(b, reg, to))).concat();
            match kind {
                Kind::I32 => {
                    let half = b.binary_int(Binary::And, sum, 0xFFFF);
                    results.push(b.cast(Cast::FromHalf, half, Kind::F32));
                    results.push(b.cast(Cast::ZeroExtend, x, Kind::I64));
                    results.push(b.cast(Cast::Bits, x, Kind::F32));
                }
                Kind::I64 => {
                    let low = b.cast(Cast::Value, x, Kind::I32);
                    results.push(b.cast(Cast::ZeroExtend, low, Kind::I64));
                    results.push(b.cast(Cast::Value, low, Kind::I64));
                    results.push(b.cast(Cast::Bits, x, Kind::F64));
                }
                Kind::F32 => {
                    let half = b.cast(Cast::ToHalf, plain, Kind::I32);
                    results.extend([half, b.cast(Cast::FromHalf, half, Kind::F32)]);
                }
                _ => {}
            }
            results.push(b.cast(Cast::Bits, plain, kind.integer()));
            results
        });
    }
    failures.report();
}

#[test]
fn moves_between_lanes() {
    let mut failures = Failures::default();
    for (isa, kind) in ISAS.into_iter().flat_map(|isa| NUMBERS.map(|kind| (isa, kind))) {
        check_on(&mut failures, &format!("shuffles {kind:?}"), isa, kind, true, &|b, x, _| {
            let mut results = vec![b.expr(Expr::Lane), b.expr(Expr::Warp)];
            for n in 0..b.machine().width {
                results
                    .extend([Shuffle::Xor(n), Shuffle::Up(n)].map(|pattern| b.shuffle(pattern, x)));
                results.push(b.extract(x, n));
            }
            results
        });
    }
    failures.report();
}
