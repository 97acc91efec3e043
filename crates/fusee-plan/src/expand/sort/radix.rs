//! Radix sorts, which long rows take. They move other tensors with the keys, since a gather through
//! a long permutation fetches a line of memory for each element.

use fusee_graph::{Builder, DType, Op, RadixSort, Routine, Scalar, Value, Values};

use super::keys::Key;
use crate::Target;
use crate::expand::{call, take_along};
use crate::rewrite::Site;

/// A tile of elements of all operands has to fit on the chip.
const MOST_CARRIED_BYTES: usize = 16;
/// The launches of its passes pay once there are as many keys as in this many of the shortest rows.
const LEAST_ROWS: usize = 16;

/// Whether `target` sorts `key` along `dim` faster by radix than by merging.
pub(super) fn pays(b: &Builder, key: Key, dim: usize, target: &Target) -> bool {
    let keys = b.ty(key.value);
    target.radix_length.is_some_and(|least| {
        keys.shape[dim] >= least && keys.count() >= least.saturating_mul(LEAST_ROWS)
    })
}

/// The rows of `key` in order, the positions that they came from, and `others` permuted likewise.
pub(super) fn sort(b: &mut Builder, key: Key, others: &[Value]) -> (Value, Value, Values) {
    let mut unsigned = [DType::U8, DType::U16, DType::U32].into_iter();
    let narrowest = unsigned.find(|dtype| key.bits <= dtype.bits()).unwrap_or(DType::U64);
    let mut operands = Values::from_slice(&[b.convert(key.value, narrowest)]);
    let mut bytes = 0;
    for &x in others {
        let dtype = b.dtype(x);
        if !dtype.is_complex() && bytes + dtype.size() <= MOST_CARRIED_BYTES {
            bytes += dtype.size();
            operands.push(x);
        }
    }
    let sort = RadixSort { bits: key.bits, keys: true, positions: true };
    let results = call(b, Routine::RadixSort(sort), &operands);
    let (positions, last) = (results[operands.len()], b.ty(key.value).rank() - 1);
    let permute = |&x: &Value| match operands[1..].iter().position(|&carried| carried == x) {
        Some(at) => results[1 + at],
        None => take_along(b, x, positions, last),
    };
    let others = others.iter().map(permute).collect();
    (b.convert(results[0], b.dtype(key.value)), positions, others)
}

/// A radix sort without the results that nothing uses, if it has any.
pub(crate) fn drop_unused(b: &mut Builder, site: &Site, args: &[Value]) -> Option<Values> {
    let Op::Routine(routine) = &site.node.op else { return None };
    let Routine::RadixSort(sort) = **routine else { return None };
    let used: Vec<_> = site.node.results().map(|value| site.uses[value.index()] > 0).collect();
    if !used.contains(&false) || !used.contains(&true) {
        return None;
    }
    let carried = args[1..].iter().zip(&used[usize::from(sort.keys)..]);
    let kept = carried.filter(|(_, is_used)| **is_used).map(|(&x, _)| x);
    let operands: Values = [args[0]].into_iter().chain(kept).collect();
    let (keys, positions) = (sort.keys && used[0], sort.positions && used[used.len() - 1]);
    let mut results =
        call(b, Routine::RadixSort(RadixSort { keys, positions, ..sort }), &operands).into_iter();
    let replace = |(value, is_used): (Value, bool)| match is_used {
        true => results.next(),
        false => {
            let ty = site.graph.ty(value);
            Some(b.full(&ty.shape, Scalar::from_int(ty.dtype, 0)))
        }
    };
    site.node.results().zip(used).map(replace).collect()
}
