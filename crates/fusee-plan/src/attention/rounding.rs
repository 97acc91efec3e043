//! Finds the scores that must be rounded to 16 bits, as the program rounds them.
//!
//! Most need not be: a score less its own row's maximum cancels in any precision. But a maximum
//! that leaves the sweep, or a `logsumexp` that comes back into one, cancels only scores that are
//! rounded alike. What would be left of a large score is a large factor, once it is an exponent.

use fusee_graph::{Binary, DType, Elementwise, Graph, Op, Value};
use rustc_hash::FxHashSet;

use super::axes::{Named, Order};
use super::scores::{EXP, Scores, Sink, SinkKind, Survey};

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The members of `scores` whose rounding is kept.
pub(super) fn rounded_members(survey: &Survey, scores: &Scores) -> FxHashSet<Value> {
    let graph = survey.graph;
    let (mut rounded, mut own_maxima) = (FxHashSet::default(), FxHashSet::default());
    for sink in scores.sinks.iter().filter(|sink| matches!(sink.kind, SinkKind::Max)) {
        match private_forms(survey, scores, sink) {
            Some(forms) => own_maxima.extend(forms),
            None => _ = rounded.insert(sink.operand),
        }
    }

    // Both sets spread from users to operands.
    let mut exponents = FxHashSet::default();
    for (index, order) in scores.members.iter().rev() {
        let node = &graph.nodes()[*index];
        let is_exponent = exponents.contains(&node.result(0));
        if is_exponent
            && node.op == Op::Elementwise(Elementwise::Binary(Binary::Sub))
            && !own_maxima.contains(&node.args[1])
            && is_shift(graph, scores, node.args[1], order)
        {
            rounded.insert(node.args[0]);
        }
        if is_exponent || node.op == EXP {
            exponents.extend(node.args.iter().copied());
        }
        if rounded.contains(&node.result(0)) {
            rounded.extend(node.args.iter().copied());
        }
    }
    rounded.retain(|&value| is_half(graph.ty(value).dtype));
    rounded
}

/// Whether `value` is data that is the same all along a row, or a column.
fn is_shift(graph: &Graph, scores: &Scores, value: Value, order: &Order) -> bool {
    let source = scores.axes.source(graph, Named { value, order: order.clone() });
    graph.splat(value).is_none()
        && !scores.sides.iter().all(|&side| scores.axes.spans(&source.order, side))
}

/// The maximum that `sink` gives and its views, if that is one for each row and only scores read it.
fn private_forms(survey: &Survey, scores: &Scores, sink: &Sink) -> Option<Vec<Value>> {
    if !scores.is_by_rows(sink) {
        return None;
    }
    let (mut forms, mut next) = (vec![survey.graph.nodes()[sink.node].result(0)], 0);
    while let Some(&form) = forms.get(next) {
        for &user in &survey.users[form.index()] {
            let node = &survey.graph.nodes()[user?];
            if keeps_value(&node.op) {
                forms.push(node.result(0));
            } else if !scores.has_member(user?) {
                return None;
            }
        }
        next += 1;
    }
    Some(forms)
}

/// Whether each element that `op` gives is one of its operand's, but for rounding.
fn keeps_value(op: &Op) -> bool {
    match *op {
        Op::Elementwise(Elementwise::Convert(to)) => is_half(to) || to == DType::F32,
        _ => matches!(op, Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_)),
    }
}
