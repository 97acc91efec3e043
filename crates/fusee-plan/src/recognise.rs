//! Idioms that have a cheaper spelling, found before anything is legalised.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Op, Result, Scatter, Value, Values, other_dims, pick,
};
use smallvec::smallvec;

use crate::rewrite::Site;

/// A table at most this many times the size of its updates is cheaper to rebuild within a fused
/// kernel than to update in a kernel of its own.
const MAX_REBUILT_RATIO: usize = 8;

pub(crate) fn concerns(op: &Op) -> bool {
    matches!(op, Op::Dot(_) | Op::Scatter(_))
}

pub(crate) fn recognise(b: &mut Builder, site: &Site, args: &[Value]) -> Result<Option<Values>> {
    match &site.node.op {
        Op::Transpose(permutation) if site.uses[site.node.args[0].index()] == 1 => {
            Ok(swapped_product(b, args[0], permutation).map(|value| smallvec![value]))
        }
        Op::Scatter(scatter) => scatter_as_select(b, scatter, args),
        _ => Ok(None),
    }
}

/// Gradients of products are made the other way round, and then transposed.
fn swapped_product(b: &mut Builder, product: Value, permutation: &[usize]) -> Option<Value> {
    let node = b.node(product);
    let Op::Dot(dot) = &node.op else { return None };
    let (batch, [lhs, rhs]) = (dot.batch[0].len(), [node.args[0], node.args[1]]);
    let middle = batch + dot.free(0, b.ty(lhs).rank()).len();
    let swapped = (0..batch).chain(middle..permutation.len()).chain(batch..middle);
    let mut dot = swapped.eq(permutation.iter().copied()).then(|| dot.clone())?;
    dot.batch.reverse();
    dot.contracted.reverse();
    Some(b.add(Op::Dot(dot), &[rhs, lhs]))
}

/// A scatter with one index vector for each batch position picks its elements by comparing
/// positions, which fuses. That pays if the table is a constant (the gradient of `take_along_axis`
/// is then never stored) or is hardly larger than the updates.
fn scatter_as_select(b: &mut Builder, scatter: &Scatter, args: &[Value]) -> Result<Option<Values>> {
    let (&[table, indices, updates], indexing) = (args, &scatter.indexing) else { return Ok(None) };
    let (shape, index_shape, update_shape) = (b.shape(table), b.shape(indices), b.shape(updates));
    let sources = indexing.position_dims(index_shape.len());
    let batch_dim = |source: &usize| {
        let batch = indexing.index_batch_dims.iter().position(|dim| dim == source)?;
        Some(indexing.table_batch_dims[batch])
    };

    // The dimension of the table that each dimension of the updates runs along.
    let mut along: Vec<Option<usize>> = sources.iter().map(batch_dim).collect();
    for (&dim, window) in indexing.window_dims.iter().zip(indexing.table_window_dims(shape.len())) {
        along.insert(dim, Some(window).filter(|window| !indexing.indexed_dims.contains(window)));
    }
    let covered = other_dims(shape.len(), &[&indexing.indexed_dims]);
    let fills =
        |(along, &extent): (&Option<usize>, &usize)| extent == along.map_or(1, |dim| shape[dim]);
    let simple = along.iter().zip(&update_shape).all(fills)
        && pick(&shape, &covered).iter().product::<usize>() == b.ty(updates).count();
    let pays = b.splat(table).is_some()
        || b.ty(table).count() <= MAX_REBUILT_RATIO * b.ty(updates).count();
    if !simple || !pays || indexing.indexed_dims.is_empty() {
        return Ok(None);
    }

    let spread = |b: &mut Builder, x: Value, dims: Dims| {
        let squeezed = b.reshape(x, &pick(&shape, &dims));
        b.broadcast(squeezed, &shape, &dims)
    };
    let narrow =
        b.dtype(indices).bits() <= 32 && shape.iter().all(|&extent| extent <= i32::MAX as usize);
    let wide = b.convert(indices, if narrow { DType::I32 } else { DType::I64 });
    let mut matches = Values::new();
    for (component, &dim) in indexing.indexed_dims.iter().enumerate() {
        let start = match indexing.index_vector_dim {
            vector if vector < index_shape.len() => {
                b.slice_dim(wide, vector, component, component + 1)
            }
            _ => wide,
        };
        let start = spread(b, start, sources.iter().filter_map(batch_dim).collect());
        let position = b.iota(b.dtype(wide), &shape, dim);
        matches.push(b.compare(Direction::Eq, position, start));
    }
    let chosen =
        matches[1..].iter().fold(matches[0], |all, &next| b.binary(Binary::And, all, next));
    let updates = spread(b, updates, along.into_iter().flatten().collect());
    let combined = b.map(&scatter.combiner, &shape, &[table, updates])?[0];
    Ok(Some(smallvec![b.select(chosen, combined, table)]))
}
