//! Sorting. A radix sort moves the operands with their keys. Otherwise the permutation comes
//! first, and each operand is gathered through it.

mod keys;
mod network;
mod radix;

use fusee_graph::{
    Builder, Dims, Graph, Op, Result, Routine, Type, Value, Values, inverse, other_dims,
};
use smallvec::smallvec;

use self::keys::Key;
pub(crate) use self::radix::drop_unused;
use super::{call, take_along};
use crate::Target;

pub(super) fn sort(
    b: &mut Builder,
    dim: usize,
    comparator: &Graph,
    args: &[Value],
    target: &Target,
) -> Result<Values> {
    let length = b.ty(args[0]).shape[dim];
    if length == 1 {
        return Ok(args.into());
    }
    if length > i32::MAX as usize {
        return Err(fusee_graph::Error::limit("a sorted dimension has 2^31 elements or more"));
    }
    let words = keys::of_comparator(b, comparator, args)?.map(|keys| keys::pack(b, &keys));
    let order = match words.as_deref() {
        Some(&[word]) if radix::pays(b, word, dim, target) => {
            return Ok(by_radix(b, word, dim, args));
        }
        Some(words) => order_by(b, words, dim, target),
        None => network::order(b, dim, comparator, args)?,
    };
    let permute =
        |&x: &Value| of_iota(b, x, order, dim).unwrap_or_else(|| take_along(b, x, order, dim));
    Ok(args.iter().map(permute).collect())
}

pub(super) fn top_k(b: &mut Builder, k: usize, x: Value) -> Values {
    let key = Key::total(b, x).reversed(b);
    let positions = call(b, Routine::ArgSort(k), &[key.value])[0];
    smallvec![take_along(b, x, positions, b.ty(x).rank() - 1), positions]
}

/// The rows of `keys`, which have at most `bits` bits, in order, and where each key came from.
pub(super) fn sorted(b: &mut Builder, keys: Value, bits: u32, target: &Target) -> (Value, Value) {
    let (key, last) = (Key::new(keys, bits), b.ty(keys).rank() - 1);
    if radix::pays(b, key, last, target) {
        let (keys, order, _) = radix::sort(b, key, &[]);
        return (keys, order);
    }
    let order = call(b, Routine::ArgSort(b.ty(keys).shape[last]), &[keys])[0];
    (take_along(b, keys, order, last), order)
}

/// `x` at the positions `order` along `dim`, if it only counts along that.
fn of_iota(b: &mut Builder, x: Value, order: Value, dim: usize) -> Option<Value> {
    match b.node(x).op {
        Op::Iota(along, Type { dtype, .. }) if along == dim => Some(b.convert(order, dtype)),
        _ => None,
    }
}

/// The permutation that moves `dim` of `x` to the end.
fn dim_last(b: &Builder, x: Value, dim: usize) -> Dims {
    other_dims(b.ty(x).rank(), &[&[dim]]).into_iter().chain([dim]).collect()
}

/// `args` in the order of `key` along `dim`. The sort offers every result, and later loses those
/// that go unused.
fn by_radix(b: &mut Builder, key: Key, dim: usize, args: &[Value]) -> Values {
    let there = dim_last(b, key.value, dim);
    let back = inverse(&there);
    let rows = Key::new(b.transpose(key.value, &there), key.bits);
    let others: Values = args.iter().map(|&x| b.transpose(x, &there)).collect();
    let (keys, order, others) = radix::sort(b, rows, &others);
    let [keys, order] = [keys, order].map(|x| b.transpose(x, &back));
    let cheapest = |(&x, carried): (&Value, Value)| {
        let known = of_iota(b, x, order, dim).or_else(|| key.restore(b, x, keys));
        known.unwrap_or_else(|| b.transpose(carried, &back))
    };
    args.iter().zip(others).map(cheapest).collect()
}

/// The positions along `dim` in the lexicographic order of `words`, of which there is at least one.
fn order_by(b: &mut Builder, words: &[Key], dim: usize, target: &Target) -> Value {
    let there = dim_last(b, words[0].value, dim);
    let (last, least) = (there.len() - 1, words[words.len() - 1]);
    let rows = b.transpose(least.value, &there);
    let (_, mut order) = sorted(b, rows, least.bits, target);
    // Each sort is stable, so it keeps the order of the less significant words among its ties.
    for word in words.iter().rev().skip(1) {
        let rows = b.transpose(word.value, &there);
        let rows = take_along(b, rows, order, last);
        let (_, refinement) = sorted(b, rows, word.bits, target);
        order = take_along(b, order, refinement, last);
    }
    b.transpose(order, &inverse(&there))
}
