//! Runs a graph in the reference interpreter, and derives how far each element may be off.
//!
//! The compiler may reorder sums, contract products and approximate functions. Each operation adds
//! what those can cost to the bounds of its operands. Where rounding could flip a decision, the
//! bound is [`UNKNOWN`], so a correct compiler never raises an alarm.

mod element;
mod many;

use std::sync::Arc;

use fusee_graph::{Class, DType, Graph, Literal, Op, Routine, Scalar, Type};

/// The bound of an element that must have the same bits, unless it is a NaN.
const EXACT: f64 = 0.0;
/// The bound of an element whose value is certain but whose bits are not: a zero of either sign,
/// or a NaN that arithmetic made.
const SAME_VALUE: f64 = 5e-324;
/// The bound of an element that may be anything.
const UNKNOWN: f64 = f64::INFINITY;

/// A tensor, with the greatest distance from it that is still right in each element.
#[derive(Clone)]
pub struct Bounded {
    value: Literal,
    /// Empty if every element is exact.
    bounds: Arc<[f64]>,
    /// Whether it comes from a product by steps that might all be its epilogue, or in a sweep.
    follows_product: bool,
    /// If it is a sum of such steps, the magnitudes of its terms added up; otherwise empty.
    terms: Arc<[f64]>,
}

impl Bounded {
    pub(crate) fn exact(value: Literal) -> Bounded {
        Bounded { value, bounds: Arc::default(), follows_product: false, terms: Arc::default() }
    }

    /// `bound` is asked about each position and the element there.
    fn new(value: Literal, mut bound: impl FnMut(usize, Scalar) -> f64) -> Bounded {
        let mut bounds: Vec<f64> =
            (0..value.ty().count()).map(|i| bound(i, value.get(i))).collect();
        bounds.iter_mut().filter(|bound| bound.is_nan()).for_each(|bound| *bound = UNKNOWN);
        if bounds.iter().all(|&bound| bound == EXACT) {
            bounds.clear();
        }
        Bounded { bounds: bounds.into(), ..Bounded::exact(value) }
    }

    /// For the result of arithmetic, which may overflow and which makes NaNs of any sign.
    fn computed(value: Literal, mut bound: impl FnMut(usize, Scalar) -> f64) -> Bounded {
        let format = value.ty().dtype.real().float_format();
        let greatest = format.map(|format| format.decode(format.max_finite()));
        Bounded::new(value, |position, x| match (bound(position, x), greatest) {
            (bound, Some(greatest)) if bound > SAME_VALUE && norm(x) + bound >= greatest => UNKNOWN,
            (EXACT, _) if parts(x).iter().any(|part| part.is_nan()) => SAME_VALUE,
            (bound, _) => bound,
        })
    }

    fn unknown(value: Literal) -> Bounded {
        Bounded::new(value, |_, _| UNKNOWN)
    }

    fn is_exact(&self) -> bool {
        self.bounds.is_empty()
    }

    fn bound(&self, position: usize) -> f64 {
        self.bounds.get(position).copied().unwrap_or(EXACT)
    }

    /// An `f64` tensor of a function of each element and its bound.
    fn measured(&self, measure: impl Fn(Scalar, f64) -> f64) -> Literal {
        Literal::from_fn(self.value.ty().with_dtype(DType::F64), |position| {
            let measure = measure(self.value.get(position), self.bound(position));
            Scalar { dtype: DType::F64, bits: measure.to_bits().into() }
        })
    }

    /// The share of the elements that a comparison really checks; `None` if there are none.
    pub fn share_known(&self) -> Option<f64> {
        let unknown = self.bounds.iter().filter(|&&bound| bound == UNKNOWN).count();
        let count = self.value.ty().count();
        (count > 0).then(|| 1.0 - unknown as f64 / count as f64)
    }

    /// How `actual` is wrong, if it is.
    pub fn difference(&self, actual: &Literal) -> Option<String> {
        let ty = self.value.ty();
        if actual.ty() != ty {
            return Some(format!("{} instead of {ty}", actual.ty()));
        }
        if *actual == self.value {
            return None;
        }
        let mut wrong =
            (0..ty.count()).filter(|&i| !close(actual.get(i), self.value.get(i), self.bound(i)));
        let first = wrong.next()?;
        Some(format!(
            "{} of {ty} are wrong; element {first} is {:?} instead of {:?} within {:e}",
            1 + wrong.count(),
            actual.get(first),
            self.value.get(first),
            self.bound(first)
        ))
    }
}

fn close(actual: Scalar, expected: Scalar, bound: f64) -> bool {
    if actual.bits.checked_shr(actual.dtype.bits()).is_some_and(|spare| spare != 0) {
        return false;
    }
    let near = |(x, y): (f64, f64)| {
        x.to_bits() == y.to_bits()
            || (x.is_nan() && y.is_nan())
            || (bound > EXACT && (x - y).abs() <= bound)
    };
    let inexact = matches!(actual.dtype.class(), Class::Float | Class::Complex);
    actual == expected
        || bound == UNKNOWN
        || (inexact && parts(actual).into_iter().zip(parts(expected)).all(near))
}

/// The real and imaginary parts of any number.
#[inline]
fn parts(x: Scalar) -> [f64; 2] {
    let real = |x: Scalar| x.to_f64().unwrap_or_else(|| x.to_int().unwrap_or_default() as f64);
    match x.dtype {
        // Most of a run's time goes to these two.
        DType::F32 => [f32::from_bits(x.bits as u32).into(), 0.0],
        DType::F64 => [f64::from_bits(x.bits as u64), 0.0],
        _ => x.parts().map_or_else(|| [real(x), 0.0], |parts| parts.map(real)),
    }
}

/// Whether `x` is a whole number that a sum could hold exactly.
fn is_whole(x: f64) -> bool {
    x as i64 as f64 == x
}

/// The sum of the sizes of the parts.
fn norm(x: Scalar) -> f64 {
    parts(x).iter().map(|part| part.abs()).sum()
}

/// At least the distance between neighbouring values of `dtype` around a magnitude.
#[inline]
fn ulp(dtype: DType, magnitude: f64) -> f64 {
    dtype.real().float_format().map_or(0.0, |format| {
        let least = format.decode(1).max(2.0 * SAME_VALUE);
        (magnitude / (1u64 << format.mantissa_bits) as f64).max(least)
    })
}

fn float(x: &Literal, position: usize) -> f64 {
    f64::from_bits(x.get(position).bits as u64)
}

fn reference(op: &Op, args: &[Literal]) -> Vec<Literal> {
    fusee_reference::run_op(op, args).expect("the reference runs every generated operation")
}

pub(crate) fn run(graph: &Graph, args: &[Bounded]) -> Vec<Bounded> {
    let mut values: Vec<Bounded> = Vec::with_capacity(graph.value_count());
    for node in graph.nodes() {
        let operands: Vec<Bounded> = node.args.iter().map(|v| values[v.index()].clone()).collect();
        match node.op {
            Op::Parameter(position, _) => values.push(args[position].clone()),
            _ => values.extend(apply(&node.op, &operands)),
        }
    }
    graph.results().iter().map(|result| values[result.index()].clone()).collect()
}

fn apply(op: &Op, args: &[Bounded]) -> Vec<Bounded> {
    match op {
        Op::While([condition, body]) => {
            let (mut state, mut certain) = (args.to_vec(), true);
            loop {
                let goes_on = run(condition, &state).remove(0);
                certain &= goes_on.is_exact();
                if goes_on.value.get(0).bits == 0 {
                    state.truncate(body.results().len());
                    return unless_in_doubt(certain, state);
                }
                let carried = run(body, &state);
                state.splice(..carried.len(), carried);
            }
        }
        Op::Case(branches) => {
            let index = (args[0].value.get(0).bits as usize).min(branches.len() - 1);
            unless_in_doubt(args[0].is_exact(), run(&branches[index], &args[1..]))
        }
        Op::Call(callee) => run(callee, args),
        Op::Barrier => {
            let fence = |arg: &Bounded| Bounded {
                bounds: arg.bounds.clone(),
                ..Bounded::exact(arg.value.clone())
            };
            args.iter().map(fence).collect()
        }
        _ => {
            let values: Vec<Literal> = args.iter().map(|arg| arg.value.clone()).collect();
            let follows = op.regions().is_empty() && args.iter().any(|arg| arg.follows_product);
            let widen = |mut result: Bounded| {
                // Neither libraries nor sweeps work in the floats of 8 bits and fewer.
                let dtype = result.value.ty().dtype;
                if dtype.is_float() && dtype.bits() >= 16 {
                    if let (true, Op::Elementwise(op)) = (follows, op) {
                        result = element::after_product(*op, args, result);
                    }
                    result.follows_product = follows || matches!(op, Op::Dot(_) | Op::Conv(_));
                }
                result
            };
            bound(op, args, reference(op, &values)).into_iter().map(widen).collect()
        }
    }
}

fn unless_in_doubt(certain: bool, results: Vec<Bounded>) -> Vec<Bounded> {
    if certain { results } else { results.into_iter().map(|x| Bounded::unknown(x.value)).collect() }
}

fn bound(op: &Op, args: &[Bounded], mut results: Vec<Literal>) -> Vec<Bounded> {
    // The operands that decide where elements go.
    let steering = match op {
        Op::DynamicSlice(_) | Op::Gather(..) => 1..args.len(),
        Op::DynamicUpdateSlice => 2..args.len(),
        Op::Scatter(_) => args.len() / 2..args.len() / 2 + 1,
        Op::SelectAndScatter(..) => 0..1,
        Op::Sort(..) | Op::TopK(_) => 0..args.len(),
        Op::Routine(routine)
            if matches!(
                **routine,
                Routine::ArgSort(_) | Routine::RadixSort(_) | Routine::Linalg { .. }
            ) =>
        {
            0..args.len()
        }
        _ => 0..0,
    };
    if !args[steering.clone()].iter().all(Bounded::is_exact) {
        return results.into_iter().map(Bounded::unknown).collect();
    }
    let operands = many::Operands { args, steering };
    match op {
        Op::Elementwise(op) => vec![element::bound(*op, args, results.remove(0))],
        Op::Reduce(..)
        | Op::ReduceWindow(..)
        | Op::Scan { .. }
        | Op::Scatter(_)
        | Op::SelectAndScatter(..) => many::combined(op, &operands, results),
        Op::Dot(_) | Op::Conv(_) => vec![many::product(op, &operands, results.remove(0))],
        Op::Routine(routine) => many::routine(op, routine, &operands, results),
        _ if args.iter().all(Bounded::is_exact) => {
            results.into_iter().map(Bounded::exact).collect()
        }
        // What is left only moves elements, and moves their bounds the same way.
        _ => {
            let bounds = operands.run(op, |_, bound| bound);
            vec![Bounded::new(results.remove(0), |position, _| float(&bounds, position))]
        }
    }
}

/// The type that sums of `dtype` are kept in.
fn accumulator(Type { dtype, .. }: &Type) -> DType {
    if dtype.is_narrow_float() { DType::F32 } else { *dtype }
}
