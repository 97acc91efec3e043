//! Decides which sinks share a sweep, and which need none.
//!
//! A value's *level* is the greatest number of sweeps on a path to it. Sinks of one level cannot
//! depend on each other, so any of them may run together. Two identities save further sweeps:
//!
//! - A sum of multiples of `exp(s - max(s))` can share the sweep that finds the maximum, and a
//!   division by another such sum can wait until the end.
//! - `sum(w * dot(a, v))` along a row is `dot(a, sum(w * v))`, and a sweep may have that already.

use fusee_graph::{Binary, Elementwise, Graph, Unary, Value};

use super::axes::{Located, Named};
use super::formula::{Factor, Formula, Leaf};
use super::scores::{MIN_SIDE, Operand, Scores, SinkKind, Survey};
use super::trace;
use crate::target::Attending;

/// Sinks that one sweep computes.
pub(super) struct Group {
    pub level: u32,
    /// The side that they sum along.
    pub inner: usize,
    pub parts: Vec<Part>,
}

pub(super) struct Part {
    pub sink: usize,
    /// What is combined, in the formula.
    pub value: Value,
    /// The position of the part by which the total is divided.
    pub divisor: Option<usize>,
}

/// A sum that is `scale` times the inner product of `vectors` and a weighted sum.
pub(super) struct Shortcut {
    pub sink: usize,
    pub scale: Value,
    pub vectors: Operand,
    /// The group, and the part in it, that is the weighted sum.
    pub weighted: (usize, usize),
}

/// One set of scores, with how its sinks are computed.
pub(super) struct Attention {
    pub scores: Scores,
    pub formula: Formula,
    pub groups: Vec<Group>,
    pub shortcuts: Vec<Shortcut>,
}

impl Attention {
    /// `None` if sweeps would be too large or too few.
    pub fn new(survey: &Survey, scores: Scores) -> Option<Attention> {
        let (graph, target) = (survey.graph, survey.target);
        let formula = trace::formula(survey, &scores)?;
        let this = Attention { scores, formula, groups: vec![], shortcuts: vec![] };
        let Scores { axes, frame, sides, sinks, .. } = &this.scores;
        let points: usize = axes.shape(frame).iter().product();
        let suits = |sink: usize| {
            let inner = sinks[sink].inner;
            let [rows, columns] = [1 - inner, inner].map(|side| axes.extent(sides[side]));
            let all_rows = points / columns / rows * rows.max(target.padded_rows);
            let part = Part { sink, value: this.formula.sinks[sink], divisor: None };
            columns >= MIN_SIDE
                && all_rows >= columns.min(target.enough)
                && this.fits(graph, inner, [&part].into_iter(), target)
        };
        let weighs = sinks.iter().any(|sink| matches!(sink.kind, SinkKind::Weighted(_)));
        (weighs && (0..sinks.len()).all(suits)).then_some(this)
    }

    /// Whether `target` has room for a sweep of `parts`, which sum along the side `inner`.
    fn fits<'a>(
        &self,
        graph: &Graph,
        inner: usize,
        parts: impl Iterator<Item = &'a Part> + Clone,
        target: &Attending,
    ) -> bool {
        let length = |operand: &Operand| self.scores.axes.extent(operand.along);
        let bytes = |operand: &Operand| {
            let dtype = graph.ty(operand.tensor.value).dtype;
            (length(operand) * target.stored_as(dtype).unwrap_or(dtype).size())
                .next_multiple_of(128)
        };
        let values: Vec<Value> = parts.clone().map(|part| part.value).collect();
        let products = self.formula.leaves_of(&values).filter_map(|leaf| match *leaf {
            Leaf::Product(product) => Some(&self.scores.products[product].operands[inner]),
            _ => None,
        });
        let (products, summed): (Vec<_>, _) =
            (products.collect(), parts.filter_map(|part| self.vectors(part.sink)));
        let is_new = |operand: &&Operand| {
            products
                .iter()
                .all(|other| self.identity(graph, other) != self.identity(graph, operand))
        };
        let total: usize = products.iter().map(|operand| 3 * bytes(operand)).sum();
        total + summed.clone().filter(is_new).map(bytes).sum::<usize>() <= target.vector_bytes
            && summed.map(length).sum::<usize>() <= target.sums
    }

    /// What two operands share if they are the same vectors, whatever views they are reached by.
    fn identity(&self, graph: &Graph, operand: &Operand) -> (Located, usize) {
        let mut at = self.scores.axes.locate(graph, &operand.tensor);
        at.steps = self.scores.frame.iter().chain([&operand.along]).map(|&a| at.steps[a]).collect();
        (at, self.scores.axes.extent(operand.along))
    }

    /// The tensors that `values` of the formula are computed from.
    pub fn reads(&self, graph: &Graph, values: &[Value]) -> Vec<Value> {
        let mut reads = Vec::new();
        for leaf in self.formula.leaves_of(values) {
            match *leaf {
                Leaf::Product(product) => {
                    let operands = &self.scores.products[product].operands;
                    reads.extend(operands.iter().map(|operand| operand.tensor.value));
                }
                Leaf::Load(Named { value, .. }) => reads.push(value),
                Leaf::Total(sink) | Leaf::Reciprocal(sink) => {
                    reads.push(graph.nodes()[self.scores.sinks[sink].node].result(0));
                }
                Leaf::Position(_) | Leaf::Before(_) => {}
            }
        }
        reads
    }

    /// The vectors that a sink sums, if it is weighted.
    pub fn vectors(&self, sink: usize) -> Option<&Operand> {
        if let SinkKind::Weighted(v) = &self.scores.sinks[sink].kind { Some(v) } else { None }
    }

    /// Decides how `sink` is computed, and gives the level of its result. `levels` has that of each
    /// earlier node.
    pub fn place(&mut self, graph: &Graph, sink: usize, levels: &[u32], target: &Attending) -> u32 {
        let level_of = |this: &Self, values: &[Value]| {
            let vectors = this.vectors(sink).map(|vectors| vectors.tensor.value);
            let reads = this.reads(graph, values).into_iter().chain(vectors);
            reads.map(|value| levels[graph.node_index(value)]).max().unwrap_or(0)
        };
        let (value, inner) = (self.formula.sinks[sink], self.scores.sinks[sink].inner);
        let level = level_of(self, &[value]);
        let fits = |this: &Self, group: usize, part: &Part| {
            let parts = this.groups[group].parts.iter().chain([part]);
            this.groups[group].inner == inner && this.fits(graph, inner, parts, target)
        };

        for group in 0..self.groups.len() {
            if let Some((part, others)) = self.rescaled(group, sink)
                && level_of(self, &others) <= self.groups[group].level
                && fits(self, group, &part)
            {
                self.groups[group].parts.push(part);
                return self.groups[group].level + 1;
            }
        }
        if let Some(shortcut) = self.shortcut(graph, sink) {
            let after = self.groups[shortcut.weighted.0].level + 1;
            self.shortcuts.push(shortcut);
            return level.max(after);
        }
        let part = Part { sink, value, divisor: None };
        let is_max = |sink: usize| matches!(self.scores.sinks[sink].kind, SinkKind::Max);
        let joins = |&group: &usize| {
            let Group { level: other, parts, .. } = &self.groups[group];
            *other == level && !is_max(parts[0].sink) && !is_max(sink) && fits(self, group, &part)
        };
        match (0..self.groups.len()).find(joins) {
            Some(group) => self.groups[group].parts.push(part),
            None => self.groups.push(Group { level, inner, parts: vec![part] }),
        }
        level + 1
    }

    /// `sink` as a part of a `group` that starts with a maximum, with the factors that must not
    /// depend on the group.
    fn rescaled(&mut self, group: usize, sink: usize) -> Option<(Part, Vec<Value>)> {
        let (formula, parts) = (&self.formula, &self.groups[group].parts);
        let is_max = |sink: usize| matches!(self.scores.sinks[sink].kind, SinkKind::Max);
        if !is_max(parts[0].sink) || is_max(sink) {
            return None;
        }
        let is_shifted = |value: Value| {
            let exponent = formula.operands(value, Elementwise::Unary(Unary::Exp))?[0];
            let operands = formula.operands(exponent, Elementwise::Binary(Binary::Sub))?;
            let peak = Leaf::Total(parts[0].sink);
            Some(operands[0] == parts[0].value && *formula.leaf(operands[1])? == peak)
        };
        let mut factors = formula.factors(formula.sinks[sink]);
        // A select can make zeros of a row of NaNs, which no rescaling or later division could.
        if factors.iter().any(|factor| matches!(factor, Factor::Provided(_))) {
            return None;
        }
        let divides = |(at, factor): (usize, &Factor)| match formula.leaf(factor.value())? {
            Leaf::Reciprocal(sum) => Some((at, parts.iter().position(|part| part.sink == *sum)?)),
            _ => None,
        };
        let divisor = self.vectors(sink).and_then(|_| factors.iter().enumerate().find_map(divides));
        let divisor = divisor.map(|(at, part)| (factors.remove(at), part).1);
        let mut others: Vec<Value> = factors.iter().map(|factor| factor.value()).collect();
        others.remove(others.iter().position(|&value| is_shifted(value) == Some(true))?);
        Some((Part { sink, value: self.formula.multiply(&factors), divisor }, others))
    }

    fn shortcut(&mut self, graph: &Graph, sink: usize) -> Option<Shortcut> {
        let Scores { sides, sinks, products, frame, .. } = &self.scores;
        let inner = sinks[sink].inner;
        if !matches!(sinks[sink].kind, SinkKind::Sum) {
            return None;
        }
        let formula = &self.formula;
        let holds_in_row = |leaf: &Leaf| match leaf {
            Leaf::Load(tensor) => !tensor.order.contains(&sides[inner]),
            Leaf::Total(other) | Leaf::Reciprocal(other) => sinks[*other].inner == inner,
            _ => false,
        };
        let identity = |operand: &Operand| self.identity(graph, operand);
        let through = |weighted: (usize, usize)| {
            let part = &self.groups[weighted.0].parts[weighted.1];
            let summed = identity(self.vectors(part.sink)?);
            let mut rest = formula.factors(formula.sinks[sink]);
            for factor in formula.factors(part.value) {
                rest.remove(rest.iter().position(|&other| other == factor)?);
            }
            let (at, vectors) = rest.iter().enumerate().find_map(|(at, factor)| {
                let &Leaf::Product(product) = formula.leaf(factor.value())? else { return None };
                let operands = &products[product].operands;
                (identity(&operands[inner]) == summed).then(|| (at, operands[1 - inner].clone()))
            })?;
            rest.remove(at);
            let values: Vec<Value> = rest.iter().map(|factor| factor.value()).collect();
            let whole =
                sinks[part.sink].inner == inner && sinks[part.sink].order.len() == frame.len();
            (whole && formula.leaves_of(&values).all(holds_in_row))
                .then_some((weighted, rest, vectors))
        };
        let parts = |group: usize| (0..self.groups[group].parts.len()).map(move |at| (group, at));
        let (weighted, rest, vectors) = (0..self.groups.len()).flat_map(parts).find_map(through)?;
        Some(Shortcut { sink, scale: self.formula.multiply(&rest), vectors, weighted })
    }
}
