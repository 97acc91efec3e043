//! Removes the work on tensors that have no elements.

use fusee_graph::{Binary, Builder, DType, Direction, Linalg, Op, Routine, Scalar, Value, Values};

use super::emit_multi;
use super::views::broadcast;

/// The results of an operation that has an empty operand.
pub(super) fn rewrite(b: &mut Builder, op: &Op, args: &[Value]) -> Option<Values> {
    let is_empty = |b: &Builder, value: Value| b.ty(value).count() == 0;
    let opaque = matches!(
        op,
        Op::While(_) | Op::Case(_) | Op::Barrier | Op::CustomCall(_) | Op::Exchange(_)
    );
    if opaque || !args.iter().any(|&arg| is_empty(b, arg)) {
        return None;
    }
    if let Op::Routine(routine) = op
        && let Routine::Linalg { kind, .. } = **routine
    {
        return Some(factors_of_nothing(b, op, kind, args));
    }
    let half = args.len() / 2;
    let fills = match op {
        Op::Concat(_) if args.iter().any(|&arg| !is_empty(b, arg)) => {
            let parts: Values = args.iter().copied().filter(|&arg| !is_empty(b, arg)).collect();
            return Some(emit_multi(b, op.clone(), &parts));
        }
        Op::DynamicUpdateSlice => return Some(args[..1].into()),
        // Index vectors of no components are empty too, and address the origin.
        Op::Gather(..) if !is_empty(b, args[0]) => return None,
        Op::Scatter(_) if !is_empty(b, args[0]) && !is_empty(b, args[half + 1]) => return None,
        Op::Scatter(_) => return Some(args[..half].into()),
        Op::Pad(_) | Op::SelectAndScatter(..) => &args[args.len() - 1..],
        Op::Reduce(..) | Op::ReduceWindow(..) => &args[half..],
        _ => &[],
    };
    let mut results = b.add_multi(op.clone(), args);
    for (position, result) in results.iter_mut().enumerate() {
        *result = match fills.get(position) {
            Some(&fill) => broadcast(b, fill, &b.shape(*result), &[]),
            None => b.int_like(*result, 0),
        };
    }
    Some(results)
}

/// A product of no reflections is the identity, and so is the order of columns that have no rows.
fn factors_of_nothing(b: &mut Builder, op: &Op, kind: Linalg, args: &[Value]) -> Values {
    let results = b.add_multi(op.clone(), args);
    let factor = |(position, result): (usize, Value)| {
        let (shape, dtype) = (b.shape(result), b.dtype(result));
        let mut along = |back: usize| b.iota(DType::I32, &shape, shape.len() - back);
        match (kind, position) {
            (Linalg::HouseholderMultiply { .. }, _) => args[2],
            (Linalg::PivotedQr, 1) => {
                let column = along(1);
                b.binary_int(Binary::Add, column, 1)
            }
            _ if kind.matrices()[1].contains(&position) => {
                let (row, column) = (along(2), along(1));
                let diagonal = b.compare(Direction::Eq, row, column);
                b.convert(diagonal, dtype)
            }
            _ => b.int_like(result, 0),
        }
    };
    results.into_iter().enumerate().map(factor).collect()
}

/// Replaces empty results by constants, so that nothing computes them.
pub(super) fn replace_results(b: &mut Builder, results: &mut [Value]) {
    for result in results {
        if b.ty(*result).count() == 0 {
            *result = b.full(&b.shape(*result), Scalar { dtype: b.dtype(*result), bits: 0 });
        }
    }
}
