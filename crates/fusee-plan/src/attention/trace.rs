//! Finds the formula of some scores, by following their operations from the products on.
//!
//! Values that follow from the products stay in the working type, without the program's rounding
//! to 16 bits, unless [`rounding`](super::rounding) says otherwise. Masks and biases keep their own
//! types.

use fusee_graph::{
    Binary, Builder, DType, Direction, Elementwise, Graph, Op, Scalar, Unary, Value, Values,
};
use rustc_hash::FxHashMap;

use super::axes::{Named, Order};
use super::formula::{Formula, Leaf};
use super::rounding::{is_half, rounded_members};
use super::scores::{MAX_EXTENT, Scores, SinkKind, Survey};

/// A mask or a bias of at most this many operations is computed at each point, and not stored.
const MAX_INLINED: usize = 48;

/// The formula of `scores`; `None` if they do something that needs their exact bits.
pub(super) fn formula(survey: &Survey, scores: &Scores) -> Option<Formula> {
    let graph = survey.graph;
    let dtype = |node: usize| graph.ty(graph.nodes()[node].result(0)).dtype;
    let widened = |dtype| if is_half(dtype) { DType::F32 } else { dtype };
    let working = widened(dtype(scores.products[0].node));
    let ends = scores.products.iter().map(|product| product.node);
    if ends.chain(scores.sinks.iter().map(|s| s.node)).any(|n| widened(dtype(n)) != working) {
        return None;
    }
    let formula = Formula { b: Builder::new(), leaves: vec![], working, sinks: vec![] };
    let mut tracer = Tracer { graph, scores, formula, affine: FxHashMap::default() };
    let (rounded, mut known) = (rounded_members(survey, scores), FxHashMap::default());
    for (index, order) in &scores.members {
        let member = graph.nodes()[*index].result(0);
        let mut value = tracer.member(*index, order, &known)?;
        let is_view = matches!(graph.node(member).op, Op::Reshape(_) | Op::Transpose(_));
        if rounded.contains(&member) && !is_view {
            let narrow = tracer.formula.b.convert(value, graph.ty(member).dtype);
            value = tracer.widen(narrow);
        }
        known.insert(member, value);
    }
    let sinks = scores.sinks.iter().map(|sink| known[&sink.operand]).collect();
    Some(Formula { sinks, ..tracer.formula })
}

/// `coefficients` times the positions along the two sides, plus `constant`.
#[derive(Clone, Copy)]
struct Affine {
    coefficients: [i64; 2],
    constant: i64,
}

struct Tracer<'a> {
    graph: &'a Graph,
    scores: &'a Scores,
    formula: Formula,
    affine: FxHashMap<Value, Affine>,
}

impl Tracer<'_> {
    fn member(
        &mut self,
        index: usize,
        order: &Order,
        known: &FxHashMap<Value, Value>,
    ) -> Option<Value> {
        let (graph, working) = (self.graph, self.formula.working);
        let node = &graph.nodes()[index];
        let op = match node.op {
            Op::Dot(_) => {
                let position = self.scores.products.iter().position(|p| p.node == index)?;
                return Some(self.formula.parameter(Leaf::Product(position), working));
            }
            Op::Elementwise(op) => op,
            _ => return Some(known[&node.args[0]]),
        };
        let operand = |&value: &Value| {
            let tensor = Named { value, order: order.clone() };
            let x = known.get(&value).copied().or_else(|| self.total(&tensor));
            let x = x.unwrap_or_else(|| self.trace(tensor));
            self.widen(x)
        };
        let args: Values = node.args.iter().map(operand).collect();
        let b = &mut self.formula.b;
        Some(match (op, &args[..]) {
            (Elementwise::Bitcast(_) | Elementwise::ReducePrecision { .. }, _) => return None,
            // Two kernels may round a score differently, so it need not equal its own maximum.
            (Elementwise::Compare(_) | Elementwise::TotalCompare(_), &[x, y])
                if b.splat(x).or(b.splat(y)).is_none() =>
            {
                return None;
            }
            (Elementwise::Convert(to), &[x]) if is_half(to) => b.convert(x, DType::F32),
            (Elementwise::Convert(to), &[x]) => b.convert(x, to),
            (Elementwise::Binary(Binary::Div), &[x, y]) => match self.reciprocal(y, known) {
                Some(reciprocal) => self.formula.b.binary(Binary::Mul, x, reciprocal),
                None => self.formula.b.binary(Binary::Div, x, y),
            },
            _ => b.try_add(Op::Elementwise(op), &args).ok()?[0],
        })
    }

    fn widen(&mut self, x: Value) -> Value {
        let b = &mut self.formula.b;
        match b.splat(x).and_then(Scalar::to_f64) {
            _ if !is_half(b.dtype(x)) => x,
            Some(value) => b.scalar(Scalar::from_f64(DType::F32, value)),
            None => b.convert(x, DType::F32),
        }
    }

    /// One divided by `x`, if that costs nothing at each point and cannot overflow.
    fn reciprocal(&mut self, x: Value, known: &FxHashMap<Value, Value>) -> Option<Value> {
        let (formula, sinks) = (&mut self.formula, &self.scores.sinks);
        if let Some(&Leaf::Total(sink)) = formula.leaf(x) {
            // Unless a maximum is taken off its terms, a sum of exponentials can be subnormal.
            let is_maximum = |leaf: &Leaf| matches!(*leaf, Leaf::Total(other) if matches!(sinks[other].kind, SinkKind::Max));
            let is_normal = matches!(sinks[sink].kind, SinkKind::Sum)
                && formula.leaves_of(&[known[&sinks[sink].operand]]).any(is_maximum);
            return is_normal.then(|| formula.parameter(Leaf::Reciprocal(sink), formula.working));
        }
        let (dtype, value) = (formula.b.dtype(x), formula.b.splat(x)?.to_f64()?);
        let moderate = dtype == formula.working && (1e-30..1e30).contains(&value.abs());
        moderate.then(|| formula.b.scalar(Scalar::from_f64(dtype, value.recip())))
    }

    /// The total that `tensor` repeats along a side, if it does so.
    fn total(&mut self, tensor: &Named) -> Option<Value> {
        let (graph, scores) = (self.graph, self.scores);
        let mut tensor = tensor.clone();
        loop {
            let node = graph.node(tensor.value);
            match (&node.op, &node.args[..]) {
                (Op::Elementwise(Elementwise::Convert(to)), &[x])
                    if is_half(*to) || *to == DType::F32 && is_half(graph.ty(x).dtype) =>
                {
                    tensor.value = x;
                }
                (Op::Reduce(..), _) => break,
                _ => tensor = scores.axes.beneath(graph, &tensor)?,
            }
        }
        let index = graph.node_index(tensor.value);
        let sink = scores.sinks.iter().position(|sink| sink.node == index)?;
        let whole = scores.sinks[sink].order == tensor.order
            && scores.is_by_rows(&scores.sinks[sink])
            && (is_half(graph.ty(tensor.value).dtype)
                || self.formula.working == DType::F32
                || graph.ty(tensor.value).dtype == self.formula.working);
        whole.then(|| self.formula.parameter(Leaf::Total(sink), self.formula.working))
    }

    /// The element of a tensor that does not follow from the products.
    fn trace(&mut self, tensor: Named) -> Value {
        self.inline(tensor.clone(), &mut { MAX_INLINED }, true).unwrap_or_else(|| self.load(tensor))
    }

    fn load(&mut self, tensor: Named) -> Value {
        let tensor = self.scores.axes.source(self.graph, tensor);
        let dtype = self.graph.ty(tensor.value).dtype;
        self.formula.parameter(Leaf::Load(tensor), dtype)
    }

    /// As [`Tracer::trace`], within a `budget` of operations. What varies along both sides is
    /// computed in line; anything smaller is loaded, unless it follows from positions alone.
    fn inline(&mut self, tensor: Named, budget: &mut usize, may_load: bool) -> Option<Value> {
        let (graph, scores) = (self.graph, self.scores);
        *budget = budget.checked_sub(1)?;
        let tensor = scores.axes.source(graph, tensor);
        let node = graph.node(tensor.value);
        let is_large = scores.sides.iter().all(|&side| scores.axes.spans(&tensor.order, side));
        let computed = match &node.op {
            Op::Scalar(scalar) => Some(self.constant(*scalar)),
            Op::Iota(dim, ty) => match scores.axes.split(&tensor.order, &ty.shape) {
                Some(groups) if groups[*dim].len() == 1 => {
                    Some(self.iota(groups[*dim][0], ty.dtype))
                }
                _ => None,
            },
            &Op::Elementwise(op) => {
                let mut own = *budget;
                let budget = if is_large || !may_load { budget } else { &mut own };
                let operand = |&value: &Value| {
                    let operand = Named { value, order: tensor.order.clone() };
                    self.inline(operand, budget, may_load && is_large)
                };
                let args: Option<Values> = node.args.iter().map(operand).collect();
                if is_large {
                    Some(self.apply(op, &args?))
                } else {
                    args.map(|a| self.apply(op, &a))
                }
            }
            _ => None,
        };
        computed.or_else(|| may_load.then(|| self.load(tensor)))
    }

    fn constant(&mut self, scalar: Scalar) -> Value {
        let value = self.formula.b.scalar(scalar);
        let whole = scalar.to_f64().filter(|x| x.fract() == 0.0).map(|x| x as i128);
        if let Some(constant) = scalar.to_int().or(whole).and_then(|n| i64::try_from(n).ok()) {
            self.note(value, Affine { coefficients: [0, 0], constant });
        }
        value
    }

    fn iota(&mut self, axis: usize, dtype: DType) -> Value {
        let position = self.formula.parameter(Leaf::Position(axis), DType::I32);
        let value = self.formula.b.convert(position, dtype);
        if self.scores.sides.contains(&axis) {
            let coefficients = self.scores.sides.map(|side| i64::from(side == axis));
            self.note(value, Affine { coefficients, constant: 0 });
        }
        value
    }

    /// Records that `value` is `affine`, unless its type might wrap or round that.
    fn note(&mut self, value: Value, affine: Affine) {
        use DType::{F32, F64, I32, I64};
        if matches!(self.formula.b.dtype(value), I32 | I64 | F32 | F64)
            && affine.constant.unsigned_abs() <= MAX_EXTENT as u64
            && affine.coefficients.iter().all(|coefficient| coefficient.abs() <= 1)
        {
            self.affine.insert(value, affine);
        }
    }

    /// Applies `op`, and spells a comparison of the two sides' positions as a test of the diagonal.
    fn apply(&mut self, op: Elementwise, args: &[Value]) -> Value {
        let value = self.formula.b.add(Op::Elementwise(op), args);
        let known: Option<Vec<Affine>> = args.iter().map(|x| self.affine.get(x).copied()).collect();
        let sum = |x: Affine, sign: i64, y: Affine| Affine {
            coefficients: [0, 1].map(|side| x.coefficients[side] + sign * y.coefficients[side]),
            constant: x.constant + sign * y.constant,
        };
        match (op, known.as_deref()) {
            (Elementwise::Convert(_), Some(&[x])) => self.note(value, x),
            (Elementwise::Binary(Binary::Add), Some(&[x, y])) => self.note(value, sum(x, 1, y)),
            (Elementwise::Binary(Binary::Sub), Some(&[x, y])) => self.note(value, sum(x, -1, y)),
            (Elementwise::Compare(direction), Some(&[x, y])) => {
                // The comparison is `difference < slack`.
                let (difference, slack) = match direction {
                    Direction::Lt => (sum(x, -1, y), 0),
                    Direction::Le => (sum(x, -1, y), 1),
                    Direction::Gt => (sum(y, -1, x), 0),
                    Direction::Ge => (sum(y, -1, x), 1),
                    Direction::Eq | Direction::Ne => return value,
                };
                let (limit, formula) = (slack - difference.constant, &mut self.formula);
                match difference.coefficients {
                    [-1, 1] => return formula.parameter(Leaf::Before(limit), DType::Bool),
                    [1, -1] => {
                        let before = formula.parameter(Leaf::Before(1 - limit), DType::Bool);
                        return formula.b.unary(Unary::Not, before);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        value
    }
}
