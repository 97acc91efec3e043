//! Decides how each product is computed: by the library, as a reduction, or as a generated loop.

use fusee_graph::{
    Binary, Builder, DType, Dims, Dot, MatMul, Op, Scalar, Strided, Value, pick, strides,
};

use crate::Target;
use crate::align::multiply;

/// The type in which a product of `operands` with a `result` of that type is summed.
pub fn accumulator(operands: DType, result: DType) -> DType {
    match (operands, result) {
        (DType::F64 | DType::C128, _) if result.is_float() || result.is_complex() => {
            if result.is_complex() { DType::C128 } else { operands }
        }
        _ if result.is_narrow_float() => DType::F32,
        _ => result,
    }
}

/// The replacement of `dot`, or `None` if it stays a generated loop.
pub(crate) fn lower_dot(
    b: &mut Builder,
    dot: &Dot,
    args: &[Value],
    target: &Target,
) -> Option<Value> {
    let shapes = [b.shape(args[0]), b.shape(args[1])];
    let free = [0, 1].map(|side| dot.free(side, shapes[side].len()));
    let extent = |side: usize, dims: &[usize]| pick(&shapes[side], dims).iter().product::<usize>();
    let (batch, k) = (extent(0, &dot.batch[0]), extent(0, &dot.contracted[0]));
    let (m, n) = (extent(0, &free[0]), extent(1, &free[1]));
    let shape =
        [pick(&shapes[0], &dot.batch[0]), pick(&shapes[0], &free[0]), pick(&shapes[1], &free[1])]
            .concat();

    let given = b.dtype(args[0]);
    let sum = accumulator(given, dot.dtype);
    let large = (m * n).saturating_mul(k) > target.generated_product;
    let product = if k == 1 || m * n == 1 {
        as_reduction(b, dot, args, &free, &shape, sum)
    } else if large && target.library_dtypes.contains(&sum) {
        let native =
            sum == DType::F32 && given.is_narrow_float() && target.library_dtypes.contains(&given);
        let [lhs, rhs] =
            [0, 1].map(|side| if native { args[side] } else { b.convert(args[side], sum) });
        let (lhs, lhs_at) = matrices(b, lhs, [&dot.batch[0], &free[0], &dot.contracted[0]]);
        let (rhs, rhs_at) = matrices(b, rhs, [&dot.batch[1], &dot.contracted[1], &free[1]]);
        let dtype = if native && dot.dtype == given { given } else { sum };
        let call =
            MatMul { batch, m, n, k, lhs: lhs_at, rhs: rhs_at, dtype, precision: dot.precision };
        multiply(b, call, [lhs, rhs], target.product_row_bytes)
    } else {
        return None;
    };
    let product = b.reshape(product, &shape);
    Some(b.convert(product, dot.dtype))
}

/// Outer and inner products reuse nothing, so they are best as operations that fuse and split.
fn as_reduction(
    b: &mut Builder,
    dot: &Dot,
    args: &[Value],
    free: &[Dims; 2],
    shape: &[usize],
    sum: DType,
) -> Value {
    let full = [shape, &pick(&b.shape(args[0]), &dot.contracted[0])].concat();
    let summed: Dims = (shape.len()..full.len()).collect();
    let [lhs, rhs] = [0, 1].map(|side| {
        let batch = dot.batch[side].len();
        let first_free = batch + side * free[0].len();
        let mut dims = Dims::from_elem(0, b.ty(args[side]).rank());
        for (start, group) in
            [(0, &dot.batch[side]), (first_free, &free[side]), (shape.len(), &dot.contracted[side])]
        {
            group.iter().enumerate().for_each(|(position, &dim)| dims[dim] = start + position);
        }
        let wide = b.convert(args[side], sum);
        b.broadcast(wide, &full, &dims)
    });
    let terms = b.binary(Binary::Mul, lhs, rhs);
    let zero = b.scalar(Scalar::from_int(sum, 0));
    b.reduce(Binary::Add, terms, zero, &summed)
}

/// A tensor in which the library can find `x` as matrices whose batch, rows and columns are these
/// groups of its dimensions. It is a transposed copy only if strides cannot express that.
fn matrices(b: &mut Builder, x: Value, groups: [&Dims; 3]) -> (Value, Strided) {
    let shape = b.shape(x);
    let (source, offset, steps) = strided_view(b, x);
    for (source, offset, steps) in [(source, offset, steps), (x, 0, strides(&shape))] {
        if let Some(at) = layout(&shape, &steps, groups) {
            return (source, Strided { offset, ..at });
        }
    }
    // Keeping the innermost dimension innermost makes the copy cheap.
    let [batch, rows, columns] = groups;
    let [m, n] = [rows, columns].map(|dims| pick(&shape, dims).iter().product::<usize>());
    let innermost = (0..shape.len()).rev().find(|&dim| shape[dim] != 1);
    let (order, row, column) = match innermost.is_some_and(|dim| rows.contains(&dim)) {
        true => ([batch, columns, rows], 1, m),
        false => (groups, n, 1),
    };
    let permutation: Dims = order.into_iter().flatten().copied().collect();
    (b.transpose(x, &permutation), Strided { offset: 0, batch: m * n, row, column })
}

/// The tensor beneath the transposes, slices and broadcasts that give `x`, with the position of
/// `x`'s first element in it, and the step along each dimension of `x`.
fn strided_view(b: &Builder, x: Value) -> (Value, usize, Dims) {
    // A slice of a computed tensor is cheaper to compute than the whole.
    let is_stored = |mut value: Value| loop {
        match b.node(value) {
            node if matches!(node.op, Op::Reshape(_)) => value = node.args[0],
            node => return matches!(node.op, Op::Parameter(..) | Op::Routine(_) | Op::While(_)),
        }
    };
    let node = b.node(x);
    match &node.op {
        Op::Transpose(permutation) => {
            let (source, offset, steps) = strided_view(b, node.args[0]);
            (source, offset, pick(&steps, permutation))
        }
        Op::Broadcast { shape, dims }
            if b.ty(node.args[0]).rank() == dims.len() && !dims.is_empty() =>
        {
            let (source, offset, inner) = strided_view(b, node.args[0]);
            let mut steps = Dims::from_elem(0, shape.len());
            for (from, &dim) in
                dims.iter().enumerate().filter(|&(from, _)| b.ty(node.args[0]).shape[from] != 1)
            {
                steps[dim] = inner[from];
            }
            (source, offset, steps)
        }
        Op::Slice(ranges) if is_stored(node.args[0]) => {
            let whole = strides(&b.ty(node.args[0]).shape);
            let offset = ranges.iter().zip(&whole).map(|(range, step)| range.start * step).sum();
            (
                node.args[0],
                offset,
                ranges
                    .iter()
                    .zip(&whole)
                    .map(|(range, step)| range.stride.saturating_mul(*step))
                    .collect(),
            )
        }
        _ => (x, 0, strides(&b.ty(x).shape)),
    }
}

/// The strides of batch, rows and columns, if each group of dimensions steps evenly and the library
/// can take the result.
fn layout(shape: &[usize], steps: &[usize], groups: [&Dims; 3]) -> Option<Strided> {
    let merged = |dims: &Dims| {
        let mut proper = dims.iter().rev().filter(|&&dim| shape[dim] != 1);
        let Some(&innermost) = proper.next() else { return Some((1, 0)) };
        let step = steps[innermost];
        let extent = proper.try_fold(shape[innermost], |extent, &dim| {
            (steps[dim] == step * extent).then(|| extent * shape[dim])
        })?;
        Some((extent, step))
    };
    let [(_, batch), (m, row), (n, column)] =
        [merged(groups[0])?, merged(groups[1])?, merged(groups[2])?];
    let (row, column) = match (m, n) {
        (1, _) if column == 1 => (n, 1),
        (1, _) => (1, column),
        (_, 1) if row == 1 => (1, m),
        (_, 1) => (row, 1),
        _ => (row, column),
    };
    (column == 1 && row >= n || row == 1 && column >= m).then_some(Strided {
        offset: 0,
        batch,
        row,
        column,
    })
}
