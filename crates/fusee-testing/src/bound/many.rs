//! The bounds of operations that combine many elements into one.
//!
//! To learn which elements meet, the operation itself is run again as a sum of `f64` measures of
//! its operands: their sizes, their bounds, or ones.

use std::cell::LazyCell;
use std::ops::Range;

use fusee_graph::{
    Binary, Builder, DType, Elementwise, Graph, Linalg, Literal, Op, Routine, Scalar, Type,
};

use super::{
    Bounded, EXACT, SAME_VALUE, UNKNOWN, accumulator, float, is_whole, norm, parts, reference, ulp,
};

pub(super) struct Operands<'a> {
    pub(super) args: &'a [Bounded],
    /// Those that decide where elements go. They are exact.
    pub(super) steering: Range<usize>,
}

impl Operands<'_> {
    /// The result of `op` when each element that does not steer is replaced by a `measure` of it
    /// and its bound.
    pub(super) fn run(&self, op: &Op, measure: impl Fn(Scalar, f64) -> f64) -> Literal {
        self.run_all(op, measure).remove(0)
    }

    fn run_all(&self, op: &Op, measure: impl Fn(Scalar, f64) -> f64) -> Vec<Literal> {
        let operand = |(position, arg): (usize, &Bounded)| match self.steering.contains(&position) {
            true => arg.value.clone(),
            false => arg.measured(&measure),
        };
        reference(op, &self.args.iter().enumerate().map(operand).collect::<Vec<_>>())
    }

    fn all(&self, test: impl Fn(Scalar, f64) -> bool) -> bool {
        let data = self.args.iter().enumerate().filter(|(i, _)| !self.steering.contains(i));
        let mut data = data.map(|(_, arg)| arg);
        data.all(|arg| (0..arg.value.ty().count()).all(|i| test(arg.value.get(i), arg.bound(i))))
    }

    fn are_exact(&self) -> bool {
        self.args.iter().all(Bounded::is_exact)
    }
}

/// `op` with its combiner replaced by `by` on the `f64` measures of each of its `inputs`.
fn measuring(op: &Op, by: Binary, inputs: usize) -> Op {
    let mut op = op.clone();
    if let Some(combiner) = op.regions_mut().last_mut() {
        *combiner = Builder::region(&vec![Type::scalar(DType::F64); 2 * inputs], |b, args| {
            let all = args[1..].iter().fold(args[0], |all, &arg| b.binary(by, all, arg));
            vec![all; inputs].into()
        });
    }
    op
}

fn arithmetic(combiner: &Graph) -> Option<Binary> {
    match (combiner.results(), &combiner.node(combiner.results()[0]).op) {
        ([_], Op::Elementwise(Elementwise::Binary(op))) => Some(*op),
        _ => None,
    }
}

/// Reductions, scans and scatters. A combiner other than one operation must not round.
pub(super) fn combined(op: &Op, operands: &Operands, mut results: Vec<Literal>) -> Vec<Bounded> {
    let combiner = &op.regions()[op.regions().len() - 1];
    let ty = results[0].ty().clone();
    let scatters = matches!(op, Op::Scatter(_) | Op::SelectAndScatter(..));
    let kept_in = if scatters { ty.dtype } else { accumulator(&ty) };
    let summing = measuring(op, Binary::Add, 1);
    let by = arithmetic(combiner).filter(|_| ty.dtype.real().is_float());
    match by {
        Some(Binary::Add | Binary::Sub) => {
            let zero = if by == Some(Binary::Sub) { SAME_VALUE } else { EXACT };
            vec![sum(&summing, operands, kept_in, zero, results.remove(0))]
        }
        Some(Binary::Mul) => vec![running_product(&summing, operands, kept_in, results.remove(0))],
        // Complex numbers with a NaN part have no order.
        Some(_) if ty.dtype.is_complex() && !operands.all(|x, _| !norm(x).is_nan()) => {
            vec![Bounded::unknown(results.remove(0))]
        }
        _ if operands.are_exact() => {
            results.into_iter().map(|result| Bounded::computed(result, |_, _| EXACT)).collect()
        }
        _ => {
            let overwrites = combiner.results() == &combiner.parameters()[results.len()..];
            let continuous = results.len() == 1 && (by.is_some() || overwrites);
            let widest =
                operands.run_all(&measuring(op, Binary::Max, results.len()), |_, bound| {
                    if continuous || bound == EXACT { bound } else { UNKNOWN }
                });
            let bounded = |(result, widest)| Bounded::computed(result, |i, _| float(&widest, i));
            results.into_iter().zip(widest).map(bounded).collect()
        }
    }
}

/// A sum, or a sum of products, in any order. `zero` is the bound of an exact zero.
fn sum(summing: &Op, operands: &Operands, kept_in: DType, zero: f64, result: Literal) -> Bounded {
    // Infinities and NaNs decide a plain sum whatever its order, but not a sum of products.
    let multiplies = summing.regions().is_empty();
    let size =
        |x: Scalar| parts(x).map(f64::abs).iter().filter(|x| multiplies || x.is_finite()).sum();
    let sizes = operands.run(summing, |x, _| size(x));
    let whole = operands.all(|x, bound| {
        bound <= SAME_VALUE && parts(x).iter().all(|x| !x.is_finite() || is_whole(*x))
    });
    let terms = LazyCell::new(|| operands.run(summing, |_, _| 1.0));
    let widened = match operands.are_exact() {
        true => sizes.clone(),
        false => operands.run(summing, |x, bound| size(x) + 2.0 * bound),
    };
    let zero = if operands.are_exact() { zero } else { SAME_VALUE };
    let format = kept_in.real().float_format();
    let greatest = format.map_or(UNKNOWN, |format| format.decode(format.max_finite()));
    Bounded::computed(result, |i, y| {
        let (size, widest) = (float(&sizes, i), float(&widened, i));
        match () {
            _ if widest.is_nan() || widest >= greatest / 2.0 => UNKNOWN,
            _ if whole && ulp(kept_in, size) < 1.0 => {
                if y.dtype.is_complex() || norm(y) == 0.0 {
                    zero
                } else {
                    EXACT
                }
            }
            _ => {
                let bound = widest - size + (float(&terms, i) + 4.0) * ulp(kept_in, widest);
                bound + ulp(y.dtype, norm(y) + bound)
            }
        }
    })
}

/// A product in any order, which is certain only if no part of it can leave the normal range. A
/// format need not reach as far above 1 as below it.
fn running_product(summing: &Op, operands: &Operands, kept_in: DType, result: Literal) -> Bounded {
    let format = kept_in.real().float_format().expect("only products of floats round");
    let rounding = (1.0 + ulp(kept_in, 1.0)).log2();
    // The octaves by which the factors can move a product up, or down.
    let [rise, fall] = [1.0, -1.0].map(|direction: f64| {
        operands.run(summing, |x, bound| match parts(x) {
            _ if bound > SAME_VALUE || !norm(x).is_finite() => UNKNOWN,
            [0.0, 0.0] => 0.0,
            [re, im] => {
                let octaves = direction * re.hypot(im).log2();
                let rounds = !is_whole(octaves) || im != 0.0;
                (octaves + if rounds { 2.0 * rounding } else { 0.0 }).max(0.0)
            }
        })
    });
    let terms = operands.run(summing, |_, _| 1.0);
    let (above, below) = (format.decode(format.max_finite()).log2(), f64::from(format.bias - 1));
    Bounded::computed(result, |i, y| match float(&rise, i) <= above && float(&fall, i) <= below {
        true => 4.0 * float(&terms, i) * ulp(kept_in, norm(y)) + ulp(y.dtype, norm(y)),
        false => UNKNOWN,
    })
}

/// Dot products and convolutions.
pub(super) fn product(op: &Op, operands: &Operands, result: Literal) -> Bounded {
    let mut summing = op.clone();
    match &mut summing {
        Op::Dot(dot) => dot.dtype = DType::F64,
        Op::Conv(conv) => conv.dtype = DType::F64,
        _ => {}
    }
    // Padding may be skipped or multiplied, which differ only on what is not finite.
    let tame = |x, bound: f64| (norm(x) + bound).is_finite();
    if !matches!(op, Op::Dot(_)) && !operands.all(tame) {
        return Bounded::unknown(result);
    }
    match result.ty().dtype.real().is_float() {
        true => sum(&summing, operands, accumulator(result.ty()), SAME_VALUE, result),
        false if operands.are_exact() => Bounded::exact(result),
        false => Bounded::unknown(result),
    }
}

/// Transforms and factorisations, whose error is spread over the whole result. Matrices must be
/// well conditioned.
pub(super) fn routine(
    op: &Op,
    routine: &Routine,
    operands: &Operands,
    mut results: Vec<Literal>,
) -> Vec<Bounded> {
    let first = &operands.args[0];
    let sizes = |x: &Literal| (0..x.ty().count()).map(|i| norm(x.get(i))).collect::<Vec<_>>();
    let dtype = accumulator(first.value.ty());
    let evenly = |result: Literal, bound: f64| match result.ty().dtype.is_integer() {
        true => Bounded::new(result, |_, _| if bound.is_finite() { EXACT } else { UNKNOWN }),
        false => Bounded::computed(result, |_, y| bound + ulp(y.dtype, norm(y))),
    };
    match routine {
        Routine::MatMul(_) | Routine::Convolution(_) => {
            vec![product(op, operands, results.remove(0))]
        }
        Routine::ArgSort(_) | Routine::RadixSort(_) => {
            results.into_iter().map(Bounded::exact).collect()
        }
        Routine::Fft(_) => {
            let rounding = 64.0 * ulp(dtype, sizes(&first.value).iter().sum());
            let tame = sizes(&first.value).iter().all(|&size| size < 1e20);
            let given = if tame { 4.0 * first.bounds.iter().sum::<f64>() } else { UNKNOWN };
            vec![evenly(results.remove(0), rounding + given)]
        }
        Routine::Linalg { kind, .. } => {
            let all = operands.args.iter().map(|arg| &arg.value).chain(&results).flat_map(sizes);
            let greatest = all.fold(1.0, |a: f64, b| if b < 1e20 { a.max(b) } else { UNKNOWN });
            let bound = 256.0 * ulp(dtype, greatest);
            let mut results: Vec<Bounded> = results.into_iter().map(|x| evenly(x, bound)).collect();
            if let Linalg::Cholesky { lower } = *kind {
                let factor = results.remove(0);
                let n = factor.value.ty().shape.last().copied().unwrap_or(1);
                let defined = |i: usize| i / n % n == i % n || (i / n % n > i % n) == lower;
                let bound = |i, _| if defined(i) { factor.bound(i) } else { UNKNOWN };
                results.insert(0, Bounded::new(factor.value.clone(), bound));
            }
            results
        }
    }
}
