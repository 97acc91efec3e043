//! Turns a multiplication whose only use is an addition into a fused multiply-add.
//!
//! This is decided once, before fusion, and back ends never contract: so a value is the same in
//! every kernel that computes it.

use fusee_graph::{Binary, Builder, DType, Elementwise, Op, Unary, Value};

use crate::rewrite::Site;

pub(crate) fn concerns(op: &Op) -> bool {
    *op == Op::Elementwise(Elementwise::Binary(Binary::Mul))
}

/// The fused form of a node whose operands have become `args`.
pub(crate) fn contract(b: &mut Builder, site: &Site, args: &[Value]) -> Option<Value> {
    let Op::Elementwise(Elementwise::Binary(op @ (Binary::Add | Binary::Sub))) = site.node.op
    else {
        return None;
    };
    let is_product = |&operand: &Value| {
        site.uses[operand.index()] == 1 && concerns(&site.graph.node(operand).op)
    };
    let side = site
        .node
        .args
        .iter()
        .position(is_product)
        .filter(|_| matches!(b.dtype(args[0]), DType::F32 | DType::F64))?;
    // The product may have become part of a library's call.
    let factors = &Some(b.node(args[side])).filter(|node| concerns(&node.op))?.args;
    let mut operands = [factors[0], factors[1], args[1 - side]];
    if op == Binary::Sub {
        let negated = if side == 0 { 2 } else { 1 };
        operands[negated] = b.unary(Unary::Neg, operands[negated]);
    }
    Some(b.add(Op::Elementwise(Elementwise::Fma), &operands))
}
