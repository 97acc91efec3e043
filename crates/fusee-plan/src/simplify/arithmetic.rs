//! Rules for elementwise operations.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Elementwise, Graph, Op, Scalar, Unary, Value, Values,
    other_dims, pick,
};
use smallvec::SmallVec;

use super::emit;
use super::fold::fold;
use super::views::{broadcast, reshape};

/// A rectifier is looked for within this many nodes of its operand.
const RECTIFIER_REACH: usize = 16;

pub(super) fn rewrite(b: &mut Builder, op: Elementwise, args: &[Value]) -> Option<Value> {
    identity(b, op, args)
        .or_else(|| before_broadcast(b, op, args))
        .or_else(|| constant(b, op, args))
}

fn constant(b: &mut Builder, op: Elementwise, args: &[Value]) -> Option<Value> {
    let scalars: SmallVec<[Scalar; 3]> =
        args.iter().map(|&arg| b.splat(arg)).collect::<Option<_>>()?;
    let dtypes: SmallVec<[DType; 3]> = scalars.iter().map(|scalar| scalar.dtype).collect();
    let result = fold(op, op.result_dtype(&dtypes).ok()?, &scalars)?;
    Some(b.full(&b.shape(args[0]), result))
}

/// Computes on the operands of broadcasts, and broadcasts the result, when that is less work.
fn before_broadcast(b: &mut Builder, op: Elementwise, args: &[Value]) -> Option<Value> {
    let mut kept = Dims::new();
    for &arg in args {
        let Op::Broadcast { dims, .. } = &b.node(arg).op else { return None };
        kept.extend(dims.iter().copied());
    }
    kept.sort_unstable();
    kept.dedup();
    let shape = b.shape(args[0]);
    if kept.len() == shape.len() {
        return None;
    }
    let mut narrow = Values::new();
    for &arg in args {
        let node = b.node(arg);
        let (Op::Broadcast { dims, .. }, source) = (&node.op, node.args[0]) else { return None };
        let dims: Dims = dims.iter().map(|dim| kept.partition_point(|other| other < dim)).collect();
        narrow.push(broadcast(b, source, &pick(&shape, &kept), &dims));
    }
    let result = emit(b, Op::Elementwise(op), &narrow);
    Some(broadcast(b, result, &shape, &kept))
}

fn identity(b: &mut Builder, op: Elementwise, args: &[Value]) -> Option<Value> {
    let dtype = b.dtype(args[0]);
    match (op, args) {
        (Elementwise::Select, &[condition, x, y]) => match b.splat(condition) {
            Some(known) => Some(if known.bits != 0 { x } else { y }),
            None => (x == y).then_some(x),
        },
        (Elementwise::Convert(to) | Elementwise::Bitcast(to), &[x]) if to == dtype => Some(x),
        (Elementwise::Convert(to), &[x]) => {
            let node = b.node(x);
            let source = *node.args.first()?;
            let widened = matches!(node.op, Op::Elementwise(Elementwise::Convert(_)))
                && holds(dtype, b.dtype(source));
            widened.then(|| emit(b, Op::Elementwise(Elementwise::Convert(to)), &[source]))
        }
        (Elementwise::Unary(Unary::Neg | Unary::Not), &[x]) => {
            let node = b.node(x);
            (node.op == Op::Elementwise(op)).then(|| node.args[0])
        }
        (Elementwise::Unary(Unary::Real), &[x]) if !dtype.is_complex() => Some(x),
        (Elementwise::Unary(part @ (Unary::Real | Unary::Imag)), &[x]) => {
            let node = b.node(x);
            let joined = node.op == Op::Elementwise(Elementwise::Binary(Binary::Complex));
            joined.then(|| node.args[usize::from(part == Unary::Imag)])
        }
        (Elementwise::Compare(Direction::Gt), &[x, floor]) if !dtype.is_complex() => {
            let rectified = rectified(b, x, floor)?;
            Some(b.add(Op::Elementwise(op), &[rectified, floor]))
        }
        (Elementwise::Binary(binary), &[x, y]) if !dtype.is_complex() => {
            let neutral = match binary {
                Binary::Sub | Binary::ShiftLeft | Binary::ShiftRightLogical => Scalar::zero(dtype),
                Binary::Div => Some(Scalar::from_int(dtype, 1)),
                _ => binary.identity(dtype),
            };
            let commutes = binary.identity(dtype).is_some();
            let absorbing = matches!(binary, Binary::And | Binary::Mul) && !dtype.is_float();
            match (b.splat(x), b.splat(y)) {
                (_, Some(y)) if Some(y) == neutral => Some(x),
                (_, Some(zero)) if absorbing && zero.bits == 0 => Some(y),
                (Some(_), None) if commutes => Some(emit(b, Op::Elementwise(op), &[y, x])),
                // `x * y` and `y * x` become one value, so that contraction treats them alike.
                (None, None) if binary == Binary::Mul && x > y => {
                    Some(emit(b, Op::Elementwise(op), &[y, x]))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// The maximum of `x` and the constant `floor`, if there is one and `x` would be stored beside it.
///
/// That exceeds the floor exactly where `x` does, so a rectifier's gradient can read its result. An
/// `x` that is a function of one tensor is better computed again, from that.
fn rectified(b: &Builder, x: Value, floor: Value) -> Option<Value> {
    b.splat(floor)?;
    let is_product = |value: Value| matches!(b.node(value).op, Op::Dot(_) | Op::Conv(_));
    let is_tensor = |&value: &Value| !matches!(b.node(value).op, Op::Broadcast { .. });
    let node = b.node(x);
    let is_sum = node.op == Op::Elementwise(Elementwise::Binary(Binary::Add));
    let terms = || node.args.iter();
    if !(is_product(x) || is_sum && (terms().all(is_tensor) || terms().any(|&x| is_product(x)))) {
        return None;
    }
    let mut near = b.nodes()[b.node_index(x)..].iter().take(RECTIFIER_REACH);
    let maximum = Op::Elementwise(Elementwise::Binary(Binary::Max));
    near.find(|node| node.op == maximum && node.args[..] == [x, floor]).map(|node| node.result(0))
}

/// Whether every value of `narrow` is a value of `wide`, with the same conversions onward.
fn holds(wide: DType, narrow: DType) -> bool {
    match (wide.integer_range(), narrow.integer_range()) {
        (Some((low, high)), Some((least, greatest))) => low <= least && greatest <= high,
        _ => {
            matches!(wide, DType::F32 | DType::F64)
                && narrow.is_float()
                && narrow.bits() < wide.bits()
        }
    }
}

/// A reduction over one element combines it with the initial value.
pub(super) fn reduce_one(
    b: &mut Builder,
    dims: &[usize],
    combiner: &Graph,
    args: &[Value],
) -> Option<Values> {
    let (inputs, inits) = args.split_at(args.len() / 2);
    let shape = pick(&b.shape(inputs[0]), &other_dims(b.ty(inputs[0]).rank(), &[dims]));
    let mut operands: Values = inits.iter().map(|&init| broadcast(b, init, &shape, &[])).collect();
    operands.extend(inputs.iter().map(|&input| reshape(b, input, &shape)));
    b.map(combiner, &shape, &operands).ok()
}
