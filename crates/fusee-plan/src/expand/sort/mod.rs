//! Sorting: the permutation comes first, then each operand is gathered through it.

mod keys;
mod network;

use fusee_graph::{
    Builder, Dims, Graph, Op, Result, Routine, Type, Value, Values, inverse, other_dims,
};
use smallvec::smallvec;

use self::keys::Key;
use super::{call, take_along};

pub(super) fn sort(
    b: &mut Builder,
    dim: usize,
    comparator: &Graph,
    args: &[Value],
) -> Result<Values> {
    let length = b.ty(args[0]).shape[dim];
    if length == 1 {
        return Ok(args.into());
    }
    if length > i32::MAX as usize {
        return Err(fusee_graph::Error::limit("a sorted dimension has 2^31 elements or more"));
    }
    let order = match keys::of_comparator(b, comparator, args)? {
        Some(keys) => order_by(b, &keys, dim),
        None => network::order(b, dim, comparator, args)?,
    };
    let permute = |&x: &Value| match b.node(x).op {
        Op::Iota(along, Type { dtype, .. }) if along == dim => b.convert(order, dtype),
        _ => take_along(b, x, order, dim),
    };
    Ok(args.iter().map(permute).collect())
}

pub(super) fn top_k(b: &mut Builder, k: usize, x: Value) -> Values {
    let key = Key::total(b, x).reversed(b);
    let positions = call(b, Routine::ArgSort(k), &[key.value])[0];
    smallvec![take_along(b, x, positions, b.ty(x).rank() - 1), positions]
}

/// The positions along `dim` in the lexicographic order of `keys`, of which there is at least one.
fn order_by(b: &mut Builder, keys: &[Key], dim: usize) -> Value {
    let shape = b.shape(keys[0].value);
    let last = shape.len() - 1;
    let dim_last: Dims = other_dims(shape.len(), &[&[dim]]).into_iter().chain([dim]).collect();
    let argsort = |b: &mut Builder, rows| call(b, Routine::ArgSort(shape[dim]), &[rows])[0];

    let mut words: Values = keys::pack(b, keys).iter().map(|word| word.value).collect();
    words.iter_mut().for_each(|word| *word = b.transpose(*word, &dim_last));
    // Each sort is stable, so it keeps the order of the less significant words among its ties.
    let mut order = argsort(b, words[words.len() - 1]);
    for &word in words.iter().rev().skip(1) {
        let word = take_along(b, word, order, last);
        let refinement = argsort(b, word);
        order = take_along(b, order, refinement, last);
    }
    b.transpose(order, &inverse(&dim_last))
}
