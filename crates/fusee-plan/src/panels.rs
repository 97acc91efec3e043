//! Lays out a product's right operand for the library once, before the loop that reuses it.
//!
//! The layout is only a reshape and a transpose, which the simplifier then hoists.

use fusee_graph::{Builder, MatMul, Op, Routine, Strided, Value, Values};

use crate::Target;
use crate::rewrite::Site;

/// With fewer rows the library reads the operand where it lies, and with more, its own packing
/// costs little.
const ROWS: std::ops::RangeInclusive<usize> = 4..=256;
/// A smaller operand stays in the nearest cache as it lies. The copy of a larger one would add too
/// much to the program's memory.
const BYTES: std::ops::RangeInclusive<usize> = (32 << 10)..=(4 << 20);

pub(crate) fn concerns(op: &Op) -> bool {
    matches!(op, Op::Routine(routine) if matches!(**routine, Routine::MatMul(_)))
}

/// The same product of a right operand in panels, if that operand is invariant in a loop.
pub(crate) fn pack_invariant(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Value> {
    let Op::Routine(routine) = &site.node.op else { return None };
    let Routine::MatMul(product) = &**routine else { return None };
    let MatMul { batch, m, n, k, rhs, .. } = *product;
    let Op::Parameter(position, ref ty) = site.graph.node(site.node.args[1]).op else {
        return None;
    };
    let width = target.panel_bytes / ty.dtype.size();
    let is_invariant = site.is_loop_body && position >= site.graph.results().len();
    let is_whole = batch == 1 && product.rhs_panel.is_none() && ty.count() == k * n;
    let suits = matches!(ty.dtype.bits(), 32 | 64) && ty.dtype.is_float() && width > 0;
    let pays = ROWS.contains(&m) && BYTES.contains(&ty.bytes());
    if !(is_invariant && is_whole && suits && pays && n.is_multiple_of(width)) {
        return None;
    }
    let (split, order) = match rhs.column {
        1 => ([k, n / width, width], [1, 0, 2]),
        _ => ([n / width, width, k], [0, 2, 1]),
    };
    let mut args = Values::from_slice(args);
    let split = b.reshape(args[1], &split);
    args[1] = b.transpose(split, &order);
    let rhs = Strided { offset: 0, batch: 0, row: width, column: 1 };
    let packed = MatMul { rhs, rhs_panel: Some(width), ..product.clone() };
    Some(b.add(Op::Routine(Box::new(Routine::MatMul(packed))), &args))
}
