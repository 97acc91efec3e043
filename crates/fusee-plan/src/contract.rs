//! Turns a multiplication whose only use is an addition into a fused multiply-add.
//!
//! This is decided once, before fusion, and back ends never contract: so a value is the same in
//! every kernel that computes it.

use fusee_graph::{Binary, Builder, DType, Elementwise, Graph, Node, Op, Unary, Value};

/// The fused form of `node`, a node of `graph` whose operands have become `args`.
pub(crate) fn contract(
    b: &mut Builder,
    graph: &Graph,
    uses: &[u32],
    node: &Node,
    args: &[Value],
) -> Option<Value> {
    let Op::Elementwise(Elementwise::Binary(op @ (Binary::Add | Binary::Sub))) = node.op else {
        return None;
    };
    let multiply = Op::Elementwise(Elementwise::Binary(Binary::Mul));
    let is_product = |side: &usize| {
        uses[node.args[*side].index()] == 1 && graph.node(node.args[*side]).op == multiply
    };
    let side =
        (0..2).find(is_product).filter(|_| matches!(b.dtype(args[0]), DType::F32 | DType::F64))?;
    let factors = &b.node(args[side]).args;
    let mut operands = [factors[0], factors[1], args[1 - side]];
    if op == Binary::Sub {
        let negated = if side == 0 { 2 } else { 1 };
        operands[negated] = b.unary(Unary::Neg, operands[negated]);
    }
    Some(b.add(Op::Elementwise(Elementwise::Fma), &operands))
}
