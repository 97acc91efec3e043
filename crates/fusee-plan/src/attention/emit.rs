//! Adds the sweeps and shortcuts of one set of scores to a new graph.

use fusee_graph::{
    Binary, Builder, DType, Dims, Elementwise, Fold, Op, Scalar, Sweep, Term, Total, Type, Unary,
    Value, Values, Vectors, View,
};
use rustc_hash::FxHashMap;

use super::axes::{Located, Named, Order};
use super::band::band;
use super::formula::Leaf;
use super::group::{Attention, Group, Shortcut};
use super::scores::{Operand, SinkKind, Survey};
use crate::subgraph::{Effects, copy, extract};

/// A graph being rebuilt with sweeps.
pub(super) struct Rebuilt {
    pub b: Builder,
    /// The twin of each value of the old graph that has one so far.
    pub twins: Vec<Option<Value>>,
    /// What sweeps gave for the sink at each node, before it was arranged and rounded.
    pub totals: FxHashMap<usize, Named>,
}

pub(super) struct Emitter<'a> {
    pub survey: &'a Survey<'a>,
    pub attention: &'a Attention,
    pub new: &'a mut Rebuilt,
}

/// A sweep whose operands are being gathered.
struct Draft {
    /// The axes of the batch, the rows and the columns.
    batch: Order,
    row: usize,
    column: usize,
    operands: Values,
}

impl Draft {
    fn view(&self, tensor: usize, offset: usize, steps: &[usize], along: Option<usize>) -> View {
        View {
            tensor,
            offset,
            batch: self.batch.iter().map(|&axis| steps[axis]).collect(),
            row: steps[self.row],
            column: steps[self.column],
            element: along.map_or(0, |axis| steps[axis]),
        }
    }

    /// A view of a new operand, or of the same one again.
    fn read(&mut self, at: &Located, along: Option<usize>) -> View {
        let known = self.operands.iter().position(|&operand| operand == at.source);
        let tensor = known.unwrap_or_else(|| {
            self.operands.push(at.source);
            self.operands.len() - 1
        });
        self.view(tensor, at.offset, &at.steps, along)
    }
}

/// The values that follow from a weighted `sink` by moving its elements and then rounding them, as
/// far as its vectors stay innermost. A sweep writes the last of them itself.
pub(super) fn sequel(survey: &Survey, attention: &Attention, sink: usize) -> Vec<Named> {
    let (graph, scores) = (survey.graph, &attention.scores);
    let value = graph.nodes()[scores.sinks[sink].node].result(0);
    let mut chain = vec![Named { value, order: scores.sinks[sink].order.clone() }];
    let Some(vectors) = attention.vectors(sink) else { return chain };
    while let Some(last) = chain.last()
        && let [Some(user)] = survey.users[last.value.index()][..]
    {
        let (user, from) = (&graph.nodes()[user], graph.ty(last.value));
        let rounds = |to| from.dtype == DType::F32 && matches!(to, DType::F16 | DType::BF16);
        let order = match user.op {
            Op::Elementwise(Elementwise::Convert(to)) if rounds(to) => Some(last.order.clone()),
            Op::Elementwise(_) => None,
            _ => scores.axes.after(&user.op, &from.shape, &last.order),
        };
        let Some(order) = order else { break };
        chain.push(Named { value: user.result(0), order });
    }
    let last = chain.iter().rposition(|link| link.order.last() == Some(&vectors.along));
    chain.truncate(last.unwrap_or(0) + 1);
    chain
}

impl Emitter<'_> {
    fn twin(&self, tensor: &Named) -> Named {
        let value = self.new.twins[tensor.value.index()].expect("operands are emitted first");
        Named { value, order: tensor.order.clone() }
    }

    fn total(&self, sink: usize) -> Named {
        self.new.totals[&self.attention.scores.sinks[sink].node].clone()
    }

    /// The tensor that `leaf` loads, if it does.
    fn loaded(&mut self, leaf: &Leaf) -> Option<Named> {
        Some(match *leaf {
            Leaf::Load(ref tensor) => self.twin(tensor),
            Leaf::Total(sink) => self.total(sink),
            Leaf::Reciprocal(sink) => {
                let (total, b) = (self.total(sink), &mut self.new.b);
                let one = b.int_like(total.value, 1);
                Named { value: b.binary(Binary::Div, one, total.value), ..total }
            }
            _ => return None,
        })
    }

    /// `operand` where it lies if the target can take it there, and otherwise as a copy.
    fn vectors(&mut self, draft: &mut Draft, operand: &Operand) -> Vectors {
        let (axes, target) = (&self.attention.scores.axes, self.survey.target);
        let (mut tensor, b) = (self.twin(&operand.tensor), &mut self.new.b);
        let dtype = target.stored_as(b.dtype(tensor.value)).expect("the search has checked it");
        tensor.value = b.convert(tensor.value, dtype);
        let mut at = axes.locate(b, &tensor);
        let is_aligned = |count: usize| (count * dtype.size()).is_multiple_of(target.chunk);
        let steps_suit = at.steps.iter().enumerate().all(|(axis, &step)| match axis {
            _ if axis == operand.along => step == 1,
            _ => is_aligned(step),
        });
        if !steps_suit || !is_aligned(at.offset) {
            let mut order = tensor.order.clone();
            order.sort_by_key(|&axis| axis == operand.along);
            let source = axes.arrange(b, &tensor, &order);
            at = Located { source, offset: 0, steps: axes.steps(&order) };
        }
        Vectors { view: draft.read(&at, Some(operand.along)), length: axes.extent(operand.along) }
    }

    fn term(&mut self, draft: &mut Draft, group: &Group, leaf: &Leaf) -> Term {
        let scores = &self.attention.scores;
        match *leaf {
            Leaf::Product(product) => Term::Product(
                [1 - group.inner, group.inner]
                    .map(|side| self.vectors(draft, &scores.products[product].operands[side])),
            ),
            Leaf::Total(sink) if sink == group.parts[0].sink => Term::Peak,
            Leaf::Position(axis) => match draft.batch.iter().position(|&other| other == axis) {
                Some(position) => Term::Batch(position),
                None if axis == draft.row => Term::Row,
                None => Term::Column,
            },
            // With the sides exchanged, this is the opposite of the leaf.
            Leaf::Before(limit) => Term::Before(if group.inner == 1 { limit } else { 1 - limit }),
            _ => {
                let tensor = self.loaded(leaf).expect("every other leaf is loaded");
                Term::Load(draft.read(&scores.axes.locate(&self.new.b, &tensor), None))
            }
        }
    }

    pub fn group(&mut self, group: &Group) {
        let (graph, Attention { scores, formula, .. }) = (self.survey.graph, self.attention);
        let (row, column) = (scores.sides[1 - group.inner], scores.sides[group.inner]);
        let batch = scores.frame.iter().copied().filter(|axis| !scores.sides.contains(axis));
        let mut draft = Draft { batch: batch.collect(), row, column, operands: Values::new() };

        let values: Values = group.parts.iter().map(|part| part.value).collect();
        let (inputs, mut body) = (formula.inputs(&values), Builder::new());
        let mut twins = body.parameters_like(&formula.b, &inputs);
        let mut terms = Vec::new();
        for (leaf, twin) in formula.leaves_of(&values).zip(&mut twins) {
            terms.push(self.term(&mut draft, group, leaf));
            if matches!(leaf, Leaf::Before(_)) && group.inner == 0 {
                *twin = body.unary(Unary::Not, *twin);
            }
        }
        let results = copy(&mut body, &formula.b, &inputs, &twins, &values, Effects::Dropped);

        let (mut totals, mut ends) = (Vec::new(), Vec::new());
        for (position, part) in group.parts.iter().enumerate() {
            let end =
                sequel(self.survey, self.attention, part.sink).pop().expect("it has the sink");
            let along = self.attention.vectors(part.sink).map(|vectors| vectors.along);
            // Axes that the sink sums besides the columns are summed after the sweep.
            let summed = scores.frame.iter().filter(|&a| *a != column && !end.order.contains(a));
            let mut order: Order = summed.chain(&end.order).copied().collect();
            order.sort_by_key(|&axis| Some(axis) == along);
            let is_final = along.is_some() && order.len() == end.order.len();
            let dtype = if is_final { graph.ty(end.value).dtype } else { formula.working };
            let fold = match &scores.sinks[part.sink].kind {
                SinkKind::Max => Fold::Max,
                SinkKind::Sum => Fold::Sum,
                SinkKind::Weighted(vectors) => Fold::Weighted {
                    vectors: self.vectors(&mut draft, vectors),
                    divisor: part.divisor,
                },
            };
            let view = draft.view(position, 0, &scores.axes.steps(&order), along);
            totals.push(Total { fold, ty: Type::new(dtype, &scores.axes.shape(&order)), view });
            ends.push((end, order));
        }

        let mut sweep = Sweep {
            batch: scores.axes.shape(&draft.batch),
            rows: scores.axes.extent(row),
            columns: scores.axes.extent(column),
            terms,
            body: body.finish(&results),
            totals,
            band: None,
        };
        sweep.band = band(&sweep);
        let results = self.new.b.add_multi(Op::Sweep(Box::new(sweep)), &draft.operands);
        for ((part, (end, order)), value) in group.parts.iter().zip(ends).zip(results) {
            self.finish(part.sink, Named { value, order }, &end);
        }
    }

    pub fn shortcut(&mut self, shortcut: &Shortcut) {
        let (graph, attention) = (self.survey.graph, self.attention);
        let (axes, formula) = (&attention.scores.axes, &attention.formula);
        let parts = &attention.groups[shortcut.weighted.0].parts;
        let weighted = self.total(parts[shortcut.weighted.1].sink);
        let (rows, along) = weighted.order.split_at(weighted.order.len() - 1);
        let mut vectors = self.twin(&shortcut.vectors.tensor);
        let own = vectors.order.iter_mut().filter(|axis| **axis == shortcut.vectors.along);
        own.for_each(|axis| *axis = along[0]);

        let inputs = formula.inputs(&[shortcut.scale]);
        let scale = extract(&formula.b, &inputs, &[shortcut.scale], Effects::Dropped);
        let leaves = formula.leaves_of(&[shortcut.scale]);
        let args: Vec<Named> = leaves.filter_map(|leaf| self.loaded(leaf)).collect();
        let divisor = parts[shortcut.weighted.1].divisor.map(|part| self.total(parts[part].sink));

        let b = &mut self.new.b;
        let [x, y] = [&weighted, &vectors].map(|tensor| {
            let arranged = axes.arrange(b, tensor, &weighted.order);
            b.convert(arranged, formula.working)
        });
        let (terms, zero) = (b.binary(Binary::Mul, x, y), Scalar::from_int(formula.working, 0));
        let zero = b.scalar(zero);
        let mut value = b.reduce(Binary::Add, terms, zero, &[rows.len()]);
        let args: Values = args.iter().map(|tensor| axes.arrange(b, tensor, rows)).collect();
        let scale = b.map(&scale, &axes.shape(rows), &args).expect("a formula is all scalars")[0];
        for factor in divisor.map(|sum| axes.arrange(b, &sum, rows)).into_iter().chain([scale]) {
            value = b.binary(Binary::Mul, value, factor);
        }
        let sink = &attention.scores.sinks[shortcut.sink];
        let end = Named { value: graph.nodes()[sink.node].result(0), order: sink.order.clone() };
        self.finish(shortcut.sink, Named { value, order: rows.into() }, &end);
    }

    /// Makes the twin of `end` from the `total` of a sink along the columns alone.
    fn finish(&mut self, sink: usize, total: Named, end: &Named) {
        let (scores, b) = (&self.attention.scores, &mut self.new.b);
        let is_kept = |at: &usize| end.order.contains(&total.order[*at]);
        let (kept, summed): (Dims, Dims) = (0..total.order.len()).partition(is_kept);
        let mut value = total.value;
        if !summed.is_empty() {
            let is_max = matches!(scores.sinks[sink].kind, SinkKind::Max);
            let (op, init) =
                if is_max { (Binary::Max, f64::NEG_INFINITY) } else { (Binary::Add, 0.0) };
            let init = b.scalar(Scalar::from_f64(b.dtype(value), init));
            value = b.reduce(op, value, init, &summed);
        }
        let order = kept.iter().map(|&at| total.order[at]).collect();
        let ty = self.survey.graph.ty(end.value);
        value = scores.axes.arrange(b, &Named { value, order }, &end.order);
        value = b.reshape(value, &ty.shape);
        self.new.twins[end.value.index()] = Some(b.convert(value, ty.dtype));
        self.new.totals.insert(scores.sinks[sink].node, total);
    }
}
