//! Decides how each product is computed: by the library, as a reduction, or as a generated loop.

use fusee_graph::{
    Binary, Builder, DType, Dims, Dot, MatMul, Op, Precision, Routine, Scalar, Strided, Value,
    inverse, pick, strides,
};

use crate::Target;
use crate::align::multiply;
use crate::fuse::storage;
use crate::rewrite::Site;

/// Rows of one-byte operands, and of their product, are padded to a multiple of this length.
const BYTE_ROW: usize = 16;
/// A longer sum of products of bytes could overflow, where a library may saturate.
pub(crate) const LONGEST_BYTE_SUM: usize = (1 << 17) - 1;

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
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Value> {
    let shapes = [b.shape(args[0]), b.shape(args[1])];
    let free = [0, 1].map(|side| dot.free(side, shapes[side].len()));
    let [batch, m, n, k] = dot.extents(&shapes[0], &shapes[1]);
    let shape =
        [pick(&shapes[0], &dot.batch[0]), pick(&shapes[0], &free[0]), pick(&shapes[1], &free[1])]
            .concat();

    let given = b.dtype(args[0]);
    let sum = accumulator(given, dot.dtype);
    let large = (m * n).saturating_mul(k) > target.generated_product;
    let taken = taken_as(dot, given, k, target);
    let native = taken == given;
    let groups = [
        [&dot.batch[0], &free[0], &dot.contracted[0]],
        [&dot.batch[1], &dot.contracted[1], &free[1]],
    ];

    // A product with a vector reads its matrix once, so a copy for the library would cost more than
    // the product does.
    let matrix = (m.min(n) == 1).then_some(usize::from(m == 1));
    let needs_copy = |side: usize| {
        !native || is_unstored(site, side) || in_place(b, args[side], groups[side]).is_none()
    };
    let is_narrow = k.min(m * n) <= target.narrow_matrix;
    let reuses_little = large && matrix.is_some_and(|side| is_narrow || needs_copy(side));
    let product = if k == 1 || m * n == 1 || reuses_little {
        as_reduction(b, dot, args, &shape, matrix, sum)
    } else if large && native && given.size() == 1 && given != sum {
        let dtype = if matches!(dot.dtype, DType::F16 | DType::BF16) { dot.dtype } else { sum };
        of_bytes(b, args, groups, MatMul { batch, ..MatMul::dense([m, n, k], dtype) })
    } else if large && target.library_dtypes.contains(&sum) {
        let [(lhs, lhs_at), (rhs, rhs_at)] = [0, 1].map(|side| {
            let x = b.convert(args[side], taken);
            in_place(b, x, groups[side]).unwrap_or_else(|| copied(b, x, groups[side]))
        });
        let plain = MatMul::dense([m, n, k], if dot.dtype == taken { taken } else { sum });
        let call = MatMul { batch, lhs: lhs_at, rhs: rhs_at, precision: dot.precision, ..plain };
        multiply(b, call, [lhs, rhs], target.product_row_bytes)
    } else {
        return None;
    };
    let product = b.reshape(product, &shape);
    Some(b.convert(product, dot.dtype))
}

/// Whether this operand of a product is made element by element, and for that product alone.
fn is_unstored(site: &Site, side: usize) -> bool {
    let mut value = site.node.args[side];
    while site.uses[value.index()] == 1 {
        let node = site.graph.node(value);
        match node.op {
            Op::Reshape(_) | Op::Transpose(_) => value = node.args[0],
            Op::Elementwise(_) | Op::Concat(_) | Op::Pad(_) | Op::Gather(..) => return true,
            _ => break,
        }
    }
    false
}

/// The narrowest type, of those that hold every `given` value, that the library takes for `dot`.
fn taken_as(dot: &Dot, given: DType, depth: usize, target: &Target) -> DType {
    let sum = accumulator(given, dot.dtype);
    let is_exact_enough = |dtype: DType| match dtype {
        DType::I8 => sum == DType::I32 && depth <= LONGEST_BYTE_SUM,
        DType::F16 | DType::BF16 => sum == DType::F32,
        // Matrix units keep fewer bits of a sum of these than `f32` has.
        _ => sum == DType::F32 && dtype.is_narrow_float() && dot.precision == Precision::Default,
    };
    let is_served =
        |dtype| target.library_dtypes.contains(&dtype) || target.narrow_products.contains(&dtype);
    let wider = (given.is_float() && given.size() == 1).then_some(DType::BF16);
    let mut options = [given].into_iter().chain(wider);
    options.find(|&dtype| is_served(dtype) && is_exact_enough(dtype)).unwrap_or(sum)
}

/// Matrix units take bytes only in aligned rows that run along the sum, in both operands.
fn of_bytes(b: &mut Builder, args: &[Value], groups: [[&Dims; 3]; 2], call: MatMul) -> Value {
    let [n, k] = [call.n, call.k].map(|extent| extent.next_multiple_of(BYTE_ROW));
    let [left, [batch, depth, columns]] = groups;
    let zero = b.scalar(Scalar::from_int(b.dtype(args[0]), 0));
    let mut lines = |x: Value, groups: [&Dims; 3], count: usize, padded: usize| {
        let order: Dims = groups.into_iter().flatten().copied().collect();
        let x = b.transpose(x, &order);
        let x = b.reshape(x, &[call.batch, count, call.k]);
        let x = b.pad_dim(x, zero, 1, 0, (padded - count) as i64);
        b.pad_dim(x, zero, 2, 0, (k - call.k) as i64)
    };
    let operands =
        [lines(args[0], left, call.m, call.m), lines(args[1], [batch, columns, depth], call.n, n)];
    let lhs = Strided { offset: 0, batch: call.m * k, row: k, column: 1 };
    let rhs = Strided { offset: 0, batch: n * k, row: 1, column: k };
    let padded = Routine::MatMul(MatMul { n, k, lhs, rhs, ..call });
    let product = b.add(Op::Routine(Box::new(padded)), &operands);
    b.slice_dim(product, 2, 0, call.n)
}

/// A product that reuses little is best as operations that fuse and split. The terms are laid out
/// as the operand `matrix` lies in memory.
fn as_reduction(
    b: &mut Builder,
    dot: &Dot,
    args: &[Value],
    shape: &[usize],
    matrix: Option<usize>,
    sum: DType,
) -> Value {
    let full = [shape, &pick(&b.shape(args[0]), &dot.contracted[0])].concat();
    let mut next_free = dot.batch[0].len();
    let places = [0, 1].map(|side| {
        let rank = b.ty(args[side]).rank();
        let (free, mut places) = (dot.free(side, rank), Dims::from_elem(0, rank));
        for (start, group) in
            [(0, &dot.batch[side]), (next_free, &free), (shape.len(), &dot.contracted[side])]
        {
            group.iter().enumerate().for_each(|(position, &dim)| places[dim] = start + position);
        }
        next_free += free.len();
        places
    });
    let mut order: Dims = (0..full.len()).collect();
    if let Some(side) = matrix {
        let (.., steps) = strided_view(b, args[side]);
        let step = |place: usize| {
            places[side].iter().position(|&other| other == place).map(|dim| steps[dim])
        };
        order.sort_by_key(|&place| std::cmp::Reverse(step(place)));
    }

    let (laid_out, moved) = (pick(&full, &order), inverse(&order));
    let [lhs, rhs] = [0, 1].map(|side| {
        let spread = b.broadcast(args[side], &laid_out, &pick(&moved, &places[side]));
        b.convert(spread, sum)
    });
    let terms = b.binary(Binary::Mul, lhs, rhs);
    let zero = b.scalar(Scalar::from_int(sum, 0));
    let summed: Dims = (0..order.len()).filter(|&dim| order[dim] >= shape.len()).collect();
    let sums = b.reduce(Binary::Add, terms, zero, &summed);
    order.retain(|place| *place < shape.len());
    b.transpose(sums, &inverse(&order))
}

/// A tensor in which the library can find `x` as matrices whose batch, rows and columns are these
/// groups of its dimensions, if strides can express that.
fn in_place(b: &Builder, x: Value, groups: [&Dims; 3]) -> Option<(Value, Strided)> {
    let shape = &b.ty(x).shape;
    [strided_view(b, x), (x, 0, strides(shape))].into_iter().find_map(|(source, offset, steps)| {
        Some((source, Strided { offset, ..layout(shape, &steps, groups)? }))
    })
}

/// The same as a transposed copy.
fn copied(b: &mut Builder, x: Value, groups: [&Dims; 3]) -> (Value, Strided) {
    let shape = b.shape(x);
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
    let is_stored = |value: Value| {
        matches!(b.node(storage(b, value)).op, Op::Parameter(..) | Op::Routine(_) | Op::While(_))
    };
    let node = b.node(x);
    match &node.op {
        Op::Transpose(permutation) => {
            let (source, offset, steps) = strided_view(b, node.args[0]);
            (source, offset, pick(&steps, permutation))
        }
        Op::Broadcast { shape, dims } if !dims.is_empty() => {
            let (source, offset, inner) = strided_view(b, node.args[0]);
            let (from, mut steps) = (&b.ty(node.args[0]).shape, Dims::from_elem(0, shape.len()));
            for dim in (0..dims.len()).filter(|&dim| from[dim] != 1) {
                steps[dims[dim]] = inner[dim];
            }
            (source, offset, steps)
        }
        Op::Slice(ranges) if is_stored(node.args[0]) => {
            let whole = strides(&b.ty(node.args[0]).shape);
            let along = || ranges.iter().zip(&whole);
            let offset = along().map(|(range, step)| range.start * step).sum();
            let steps = along().map(|(range, step)| range.stride.saturating_mul(*step)).collect();
            (node.args[0], offset, steps)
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
    let is_dense_enough = column == 1 && row >= n || row == 1 && column >= m;
    is_dense_enough.then_some(Strided { offset: 0, batch, row, column })
}
