//! Gathers and scatters of a single block, which is what `vmap` makes of a dynamic slice or update.

use fusee_graph::{
    Binary, Builder, Dims, Elementwise, Indexing, Op, Range, Scalar, Scatter, Value, Values,
};

use super::emit;
use super::views::reshape;

pub(super) fn rewrite(b: &mut Builder, op: &Op, args: &[Value]) -> Option<Value> {
    match (op, args) {
        (Op::Gather(indexing, sizes), &[table, indices]) => {
            as_slice(b, indexing, sizes, table, indices)
        }
        (Op::Scatter(scatter), &[table, indices, update]) => {
            as_update(b, scatter, table, indices, update)
        }
        _ => None,
    }
}

fn as_slice(
    b: &mut Builder,
    indexing: &Indexing,
    sizes: &Dims,
    table: Value,
    indices: Value,
) -> Option<Value> {
    if !is_single(b, indexing, indices)
        || indexing.collapsed_dims.iter().any(|&dim| sizes[dim] != 1)
    {
        return None;
    }
    let operands = with_starts(b, indexing, &[table], indices);
    let block = emit(b, Op::DynamicSlice(sizes.clone()), &operands);
    let mut shape = Dims::from_elem(1, indexing.position_dims(b.ty(indices).rank()).len());
    for (&at, dim) in indexing.window_dims.iter().zip(indexing.table_window_dims(sizes.len())) {
        shape.insert(at, sizes[dim]);
    }
    Some(reshape(b, block, &shape))
}

fn as_update(
    b: &mut Builder,
    scatter: &Scatter,
    table: Value,
    indices: Value,
    update: Value,
) -> Option<Value> {
    let Scatter { indexing, combiner, .. } = scatter;
    if !is_single(b, indexing, indices) || combiner.results()[0] != combiner.parameters()[1] {
        return None;
    }
    let mut sizes = Dims::from_elem(1, b.ty(table).rank());
    for (dim, &from) in
        indexing.table_window_dims(sizes.len()).into_iter().zip(&indexing.window_dims)
    {
        sizes[dim] = b.ty(update).shape[from];
    }
    // A scatter drops a block that does not fit, where an update would move it.
    let fits = |(component, &dim): (usize, &usize)| {
        let room = (b.ty(table).shape[dim] - sizes[dim]) as i128;
        bounds(b, indices, component, 2).is_some_and(|[low, high]| low >= 0 && high <= room)
    };
    if !indexing.indexed_dims.iter().enumerate().all(fits) {
        return None;
    }
    let block = reshape(b, update, &sizes);
    let operands = with_starts(b, indexing, &[table, block], indices);
    Some(emit(b, Op::DynamicUpdateSlice, &operands))
}

fn is_single(b: &Builder, indexing: &Indexing, indices: Value) -> bool {
    let (ty, unbatched) = (b.ty(indices), indexing.table_batch_dims.is_empty());
    unbatched && indexing.position_dims(ty.rank()).iter().all(|&dim| ty.shape[dim] == 1)
}

/// `operands`, and then the start along each dimension of the first of them.
fn with_starts(b: &mut Builder, indexing: &Indexing, operands: &[Value], indices: Value) -> Values {
    let vector = reshape(b, indices, &[indexing.indexed_dims.len()]);
    let zero = b.scalar(Scalar::from_int(b.dtype(indices), 0));
    let mut starts = vec![zero; b.ty(operands[0]).rank()];
    for (component, &dim) in indexing.indexed_dims.iter().enumerate() {
        let start = emit(b, Op::Slice(vec![Range::new(component, component + 1)]), &[vector]);
        starts[dim] = reshape(b, start, &[]);
    }
    operands.iter().copied().chain(starts).collect()
}

/// The least and greatest that the element of `value` at `position` can be, through at most `depth`
/// minima and maxima.
fn bounds(b: &Builder, value: Value, position: usize, depth: u32) -> Option<[i128; 2]> {
    let node = b.node(value);
    let of_both = |pick: fn(i128, i128) -> i128| {
        let [x, y] = [0, 1].map(|side| bounds(b, node.args[side], position, depth - 1));
        x.zip(y).map(|(x, y)| [pick(x[0], y[0]), pick(x[1], y[1])])
    };
    match (&node.op, b.splat(value)) {
        (_, Some(scalar)) => scalar.to_int().map(|known| [known; 2]),
        (Op::Constant(literal), _) => literal.get(position).to_int().map(|known| [known; 2]),
        (Op::Elementwise(Elementwise::Binary(Binary::Min)), _) if depth > 0 => of_both(i128::min),
        (Op::Elementwise(Elementwise::Binary(Binary::Max)), _) if depth > 0 => of_both(i128::max),
        _ => b.dtype(value).integer_range().map(Into::into),
    }
}
