//! Evaluates a sweep's body at one point, and the arithmetic of a running maximum.

use std::f64::consts::LOG2_E;

use fusee_graph::{self as graph, DType, Elementwise, Fold, Graph, Op, Value};
use smallvec::SmallVec;

use crate::element::{self, Element};
use crate::lane::{Binary, Builder, Expr, Kind, Reg, Relation, Unary};

const EXP: Elementwise = Elementwise::Unary(graph::Unary::Exp);

/// Gives the term at a position.
pub(super) type Terms<'a> = dyn FnMut(&mut Builder, usize) -> Element + 'a;

/// The values of a body at one point, as far as they have been needed.
pub(super) struct Point<'a> {
    body: &'a Graph,
    known: Vec<Option<Element>>,
}

impl<'a> Point<'a> {
    pub fn new(body: &'a Graph) -> Self {
        Point { body, known: vec![None; body.value_count()] }
    }

    /// A point at which the first result is `score`.
    pub fn with_score(body: &'a Graph, score: Option<Reg>) -> Self {
        let (mut point, first) = (Point::new(body), body.results()[0]);
        point.known[first.index()] = score.map(|reg| Element::new(body.ty(first).dtype, [reg]));
        point
    }

    /// The result at this position.
    pub fn result(&mut self, b: &mut Builder, position: usize, terms: &mut Terms) -> Reg {
        self.value(b, self.body.results()[position], terms).regs[0]
    }

    fn value(&mut self, b: &mut Builder, value: Value, terms: &mut Terms) -> Element {
        if let Some(known) = &self.known[value.index()] {
            return known.clone();
        }
        let node = self.body.node(value);
        let args: SmallVec<[Element; 3]> =
            node.args.iter().map(|&arg| self.value(b, arg, terms)).collect();
        let element = match node.op {
            Op::Parameter(position, _) => terms(b, position),
            Op::Scalar(scalar) => element::constant(b, scalar),
            Op::Elementwise(EXP) if args[0].dtype == DType::F32 => {
                Element::new(DType::F32, [exp(b, args[0].regs[0])])
            }
            Op::Elementwise(op) => {
                contracted(b, op, &args).unwrap_or_else(|| element::apply(b, op, &args))
            }
            _ => unreachable!("the planner left {} inside a sweep", node.op.name()),
        };
        self.known[value.index()].insert(element).clone()
    }
}

/// A sum with a product as one instruction. A difference may be that of a score and its maximum,
/// which must be zero for the greatest, so it takes in only a product that is exact.
fn contracted(b: &mut Builder, op: Elementwise, args: &[Element]) -> Option<Element> {
    let (Elementwise::Binary(op @ (graph::Binary::Add | graph::Binary::Sub)), [product, other]) =
        (op, args)
    else {
        return None;
    };
    let Expr::Binary(Binary::Mul, x, y) = b.definition(product.regs[0])? else { return None };
    let is_exact = b.constant(y).is_some_and(|bits| bits as u32 & 0x7f_ffff == 0);
    let addend = match (op, product.dtype) {
        (graph::Binary::Add, DType::F32) => other.regs[0],
        (_, DType::F32) if is_exact => b.unary(Unary::Neg, other.regs[0]),
        _ => return None,
    };
    Some(Element::new(DType::F32, [b.fma(x, y, addend)]))
}

/// `e^x`. Where there are estimates, weights are rounded to 11 bits or fewer, so one suffices.
fn exp(b: &mut Builder, x: Reg) -> Reg {
    if b.machine().estimates && b.kind(x) == Kind::F32 {
        let factor = b.float(Kind::F32, LOG2_E);
        let scaled = b.mul(x, factor);
        return b.unary(Unary::Exp2Estimate, scaled);
    }
    let dtype = if b.kind(x) == Kind::F32 { DType::F32 } else { DType::F64 };
    element::apply(b, EXP, &[Element::new(dtype, [x])]).regs[0]
}

/// The value that changes no total of this sort.
pub(super) fn identity(b: &mut Builder, fold: &Fold, kind: Kind) -> Reg {
    let value = b.float(kind, if *fold == Fold::Max { f64::NEG_INFINITY } else { 0.0 });
    b.splat(value)
}

/// Combines two parts of a maximum or a sum.
pub(super) fn combine(b: &mut Builder, fold: &Fold, x: Reg, y: Reg) -> Reg {
    b.binary(if *fold == Fold::Max { Binary::Max } else { Binary::Add }, x, y)
}

/// Whether `value` would change a total, which is `so_far` if it is a maximum.
pub(super) fn changes(b: &mut Builder, fold: &Fold, value: Reg, so_far: Reg) -> Reg {
    if *fold == Fold::Max {
        let within = b.compare(Relation::Le, value, so_far);
        return b.not(within);
    }
    let zero = b.float(b.kind(value), 0.0);
    b.compare(Relation::Ne, value, zero)
}

/// What stands for the peak while the `maximum` is not final. It is finite for a row that is all
/// negative infinity so far, whose weights are then zero and not NaN.
pub(super) fn guess(b: &mut Builder, maximum: Reg) -> Reg {
    let kind = b.kind(maximum);
    let least = b.float(kind, if kind == Kind::F32 { f32::MIN.into() } else { f64::MIN });
    b.binary(Binary::Max, maximum, least)
}

/// What turns totals that were gathered under the `old` maximum into those under the `new` one.
pub(super) fn rescaling(b: &mut Builder, old: Reg, new: Reg) -> Reg {
    let [old, new] = [old, new].map(|maximum| guess(b, maximum));
    let difference = b.sub(old, new);
    exp(b, difference)
}

/// What the total at this position is finally multiplied by, if anything. `totals` has the maximum
/// or the sum at each position that is one.
pub(super) fn last_factor(
    b: &mut Builder,
    sweep: &graph::Sweep,
    position: usize,
    totals: &[Reg],
) -> Option<Reg> {
    // An infinite maximum makes every weight NaN, which the guess has hidden.
    let one = (position > 0 && sweep.has_peak()).then(|| {
        let (nothing, one) = (b.sub(totals[0], totals[0]), b.float(b.kind(totals[0]), 1.0));
        b.add(nothing, one)
    });
    match sweep.totals[position].fold {
        Fold::Weighted { divisor: Some(sum), .. } => Some(b.binary(Binary::Div, one?, totals[sum])),
        _ => one,
    }
}
