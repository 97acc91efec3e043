//! A bitonic sorting network, for comparators that give no keys.
//!
//! In this form every exchange moves the lesser element to the lower position. Positions past the
//! end behave as if they held the greatest elements, so a row may have any length.

use fusee_graph::{
    Binary, Builder, DType, Direction, Graph, Literal, Op, Result, Scalar, Type, Value, Values,
};
use smallvec::smallvec;

use crate::expand::take_along;

/// The positions along `dim` in the stable order of `comparator`.
pub(super) fn order(
    b: &mut Builder,
    dim: usize,
    comparator: &Graph,
    args: &[Value],
) -> Result<Value> {
    let shape = b.shape(args[0]);
    let masks = partner_masks(shape[dim]);
    let table = Literal::from_fn(Type::new(DType::I32, &[masks.len()]), |stage| {
        Scalar::from_int(DType::I32, masks[stage] as i128)
    });
    let first_stage = b.scalar(Scalar::from_int(DType::I32, 0));
    let mut state: Values = smallvec![first_stage, b.iota(DType::I32, &shape, dim)];
    state.extend_from_slice(args);
    let types = b.types(&state);

    let condition = Builder::region(&types, |b, state| {
        smallvec![b.compare_int(Direction::Lt, state[0], masks.len() as i128)]
    });
    let mut body = Builder::new();
    body.location = b.location.clone();
    let inner: Values = types.into_iter().map(|ty| body.parameter(ty)).collect();
    let table = body.constant(table);
    let mask = body.add(Op::DynamicSlice(smallvec![1]), &[table, inner[0]]);
    let mask = body.broadcast(mask, &shape, &[dim]);
    let order = exchange(&mut body, dim, comparator, mask, inner[1], &inner[2..])?;
    let next_stage = body.binary_int(Binary::Add, inner[0], 1);
    Ok(b.add_multi(Op::While([condition, body.finish(&[next_stage, order])]), &state)[1])
}

/// For each stage, the bits in which a position differs from its partner.
fn partner_masks(length: usize) -> Vec<usize> {
    let merge = |level: u32| [(2 << level) - 1].into_iter().chain((0..level).rev().map(|s| 1 << s));
    (0..length.next_power_of_two().ilog2()).flat_map(merge).collect()
}

/// One stage. Partners ask the same question, so even a comparator that is no order leaves a
/// permutation.
fn exchange(
    b: &mut Builder,
    dim: usize,
    comparator: &Graph,
    mask: Value,
    order: Value,
    operands: &[Value],
) -> Result<Value> {
    let shape = b.shape(order);
    let here = b.iota(DType::I32, &shape, dim);
    let partner = b.binary(Binary::Xor, here, mask);
    let exists = b.compare_int(Direction::Lt, partner, shape[dim] as i128);
    let partner = b.select(exists, partner, here);
    let theirs = take_along(b, order, partner, dim);

    let [earlier, later] = [Binary::Min, Binary::Max].map(|op| b.binary(op, order, theirs));
    let pairs: Values = operands
        .iter()
        .flat_map(|&x| [later, earlier].map(|origin| take_along(b, x, origin, dim)))
        .collect();
    let overtakes = b.map(comparator, &shape, &pairs)?[0];
    let is_lower = b.compare(Direction::Lt, here, partner);
    let takes_earlier = b.binary(Binary::Xor, is_lower, overtakes);
    Ok(b.select(takes_earlier, earlier, later))
}
