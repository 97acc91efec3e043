//! Translates products and convolutions.

use fusee_graph::{
    Binary, Builder, Conv, DType, Dims, Direction, Dot, Error, Op, Precision, Result, Scalar,
    Value, ensure, other_dims,
};
use smallvec::smallvec;

use super::indexing::{leading, list, windows};
use super::stablehlo::convert;
use super::step::{Step, bad_attribute};
use crate::module::{Attribute, Type};

/// The element type that a dot's algorithm gives in the attribute `name`, if the graph has it.
fn algorithm_type(step: &Step, name: &str) -> Option<DType> {
    let &Attribute::Type(ty) = step.attribute(name)? else { return None };
    let Type::Element(dtype) = step.module[ty] else { return None };
    Some(dtype)
}

/// Adds the product that `op` makes for an element type and a precision, in the result's type.
fn product(
    b: &mut Builder,
    step: &Step,
    mut operands: [Value; 2],
    op: impl FnOnce(DType, Precision) -> Op,
) -> Result<Value> {
    let result = step.result()?.dtype;
    let mut highest = step.asks_for_highest_precision();

    // An algorithm of several products stands for a precision that exact operands exceed.
    let passes = step.attribute("num_primitive_operations").and_then(Attribute::as_integer);
    highest |= passes > Some(1);
    for (operand, name) in operands.iter_mut().zip(["lhs_precision_type", "rhs_precision_type"]) {
        if let Some(dtype) = algorithm_type(step, name).filter(|_| passes == Some(1)) {
            *operand = convert(b, *operand, dtype)?;
            highest = true;
        }
    }
    let sum = algorithm_type(step, "accumulation_type").unwrap_or(result);

    let [lhs, rhs] = operands.map(|operand| b.dtype(operand));
    let (taken, given) = match lhs == rhs && lhs.class() == sum.class() {
        true if lhs.bits() > sum.bits() => (lhs, lhs),
        true => (lhs, sum),
        false if sum.is_narrow_float() => (DType::F32, DType::F32),
        false => (sum, sum),
    };
    let operands = [convert(b, operands[0], taken)?, convert(b, operands[1], taken)?];
    let precision = if highest { Precision::Highest } else { Precision::Default };
    let value = b.try_add(op(given, precision), &operands)?[0];
    convert(b, value, result)
}

fn general(
    b: &mut Builder,
    step: &Step,
    operands: [Value; 2],
    batch: [Dims; 2],
    contracted: [Dims; 2],
) -> Result<Value> {
    let dot = |dtype, precision| Op::Dot(Box::new(Dot { batch, contracted, dtype, precision }));
    product(b, step, operands, dot)
}

/// A dot's batch dimensions, and its contracted ones.
fn dimension_numbers(step: &Step) -> Result<[[Dims; 2]; 2]> {
    Ok([
        [step.dims("lhs_batching_dimensions")?, step.dims("rhs_batching_dimensions")?],
        [step.dims("lhs_contracting_dimensions")?, step.dims("rhs_contracting_dimensions")?],
    ])
}

pub(super) fn dot_general(b: &mut Builder, step: &Step) -> Result<Value> {
    let [batch, contracted] = dimension_numbers(step)?;
    general(b, step, step.operands()?, batch, contracted)
}

/// A product of vectors or matrices.
pub(super) fn dot(b: &mut Builder, step: &Step) -> Result<Value> {
    let operands @ [lhs, _] = step.operands()?;
    let last = b.ty(lhs).rank().saturating_sub(1);
    general(b, step, operands, Default::default(), [smallvec![last], smallvec![0]])
}

/// A product over the last dimension, along which each operand's blocks have scales of their own.
pub(super) fn block_scaled_dot(b: &mut Builder, step: &Step) -> Result<Value> {
    let [lhs, rhs, lhs_scales, rhs_scales] = step.operands()?;
    let mut dequantized = |x: Value, scales: Value| {
        let (ty, given) = (b.ty(x).clone(), b.ty(scales).clone());
        let suits = ty.dtype.is_float() && given.dtype.is_float() && given.rank() == 3;
        let &[batch, rows, length] = &ty.shape[..] else {
            return Err(Error::invalid(format!("an operand cannot be {ty}")));
        };
        let blocks = given.shape.last().copied().unwrap_or(0);
        let divides = blocks > 0 && length.is_multiple_of(blocks);
        ensure!(suits && divides && given.shape[..2] == [batch, rows], "{given} cannot scale {ty}");
        let scales = b.broadcast(scales, &[batch, rows, blocks, length / blocks], &[0, 1, 2]);
        let scales = b.reshape(scales, &ty.shape);
        // An element and its scale have few enough bits that TF32 holds their product.
        let [x, scales] = [x, scales].map(|x| b.convert(x, DType::F32));
        Ok(b.binary(Binary::Mul, x, scales))
    };
    let operands = [dequantized(lhs, lhs_scales)?, dequantized(rhs, rhs_scales)?];
    general(b, step, operands, [smallvec![0], smallvec![0]], [smallvec![2], smallvec![2]])
}

/// `ab,bc->ac` and the like, in which no operand repeats a label.
pub(super) fn einsum(b: &mut Builder, step: &Step) -> Result<Value> {
    let equation = step.string("einsum_config")?;
    let (inputs, output) =
        equation.split_once("->").ok_or_else(|| bad_attribute("einsum_config"))?;
    let (left, right) = inputs.split_once(',').unwrap_or((inputs, ""));
    let mut labels = [left, right].map(|labels| labels.as_bytes().to_vec());
    let mut operands = match step.args[..] {
        [only] => [only, b.scalar(Scalar::from_int(b.dtype(only), 1))],
        _ => step.operands()?,
    };
    let distinct = |labels: &[u8]| labels.iter().enumerate().all(|(i, l)| !labels[..i].contains(l));
    if !distinct(&labels[0]) || !distinct(&labels[1]) || equation.contains('.') {
        return Err(Error::unsupported(format!("the einsum {equation}")));
    }

    // A label that nothing else has is summed away first.
    for side in 0..2 {
        let x = operands[side];
        let suits = labels[side].len() == b.ty(x).rank() && Binary::Add.accepts(b.dtype(x));
        ensure!(suits, "{equation} does not suit {}", b.ty(x));
        let shared =
            |label: &u8| output.as_bytes().contains(label) || labels[1 - side].contains(label);
        let summed: Dims = (0..labels[side].len()).filter(|&d| !shared(&labels[side][d])).collect();
        if !summed.is_empty() {
            let zero = b.scalar(Scalar::from_int(b.dtype(x), 0));
            operands[side] = b.reduce(Binary::Add, x, zero, &summed);
            labels[side] = labels[side].iter().copied().filter(shared).collect();
        }
    }

    let position = |labels: &[u8], label: u8| labels.iter().position(|&known| known == label);
    let [mut batch, mut contracted]: [[Dims; 2]; 2] = Default::default();
    let mut order = Vec::new();
    for (left, &label) in labels[0].iter().enumerate() {
        let Some(right) = position(&labels[1], label) else { continue };
        let kept = output.as_bytes().contains(&label);
        order.extend(kept.then_some(label));
        let pairs = if kept { &mut batch } else { &mut contracted };
        pairs[0].push(left);
        pairs[1].push(right);
    }
    for side in 0..2 {
        order.extend(labels[side].iter().filter(|label| !labels[1 - side].contains(label)));
    }
    let permutation = output.bytes().map(|label| position(&order, label)).collect::<Option<_>>();
    let permutation = permutation.ok_or_else(|| bad_attribute("einsum_config"))?;
    let value = general(b, step, operands, batch, contracted)?;
    Ok(b.try_add(Op::Transpose(permutation), &[value])?[0])
}

/// A dot in which one dimension of the left operand is cut into groups. Each group gets a copy of
/// that operand that is zero outside the group, which leaves an ordinary dot.
pub(super) fn ragged_dot(b: &mut Builder, step: &Step) -> Result<Value> {
    let [lhs, rhs, sizes] = step.operands()?;
    let [mut batch, mut contracted] = dimension_numbers(step)?;
    let [ragged] = step.dims("lhs_ragged_dimensions")?[..] else {
        return Err(bad_attribute("lhs_ragged_dimensions"));
    };
    if batch[0].contains(&ragged) {
        return general(b, step, [lhs, rhs], batch, contracted);
    }

    // The sizes may vary along the batch, and along the dimensions of the ragged one's kind before it.
    let (rank, sizes_type) = (b.ty(lhs).rank(), b.ty(sizes).clone());
    let suits = ragged < rank && sizes_type.dtype.is_integer() && b.dtype(lhs) != DType::Token;
    let Some(&groups) = sizes_type.shape.last().filter(|_| suits) else {
        return Err(Error::invalid("the group sizes or the ragged dimension do not suit"));
    };
    let sums_over_groups = contracted[0].contains(&ragged);
    let free = other_dims(rank, &[&batch[0], &contracted[0]]);
    let kind = if sums_over_groups { &contracted[0] } else { &free };
    let outer = batch[0].iter().chain(kind.iter().take_while(|&&dim| dim != ragged));
    let dims: Dims = outer.copied().take(sizes_type.rank() - 1).chain([rank]).collect();

    let shape: Dims = b.shape(lhs).into_iter().chain([groups]).collect();
    let zero = b.scalar(Scalar::from_int(sizes_type.dtype, 0));
    let combiner = Builder::combiner(Binary::Add, sizes_type.dtype);
    let ends =
        b.add(Op::Scan { dim: sizes_type.rank() - 1, reverse: false, combiner }, &[sizes, zero]);
    let starts = b.binary(Binary::Sub, ends, sizes);
    let mut grouped =
        b.try_add(Op::Broadcast { shape: shape.clone(), dims: (0..rank).collect() }, &[lhs])?[0];
    let (positions, zeros) = (b.iota(sizes_type.dtype, &shape, ragged), b.int_like(grouped, 0));
    for (bound, direction) in [(starts, Direction::Ge), (ends, Direction::Lt)] {
        let bound =
            b.try_add(Op::Broadcast { shape: shape.clone(), dims: dims.clone() }, &[bound])?[0];
        let inside = b.compare(direction, positions, bound);
        grouped = b.select(inside, grouped, zeros);
    }

    if !sums_over_groups {
        contracted[0].push(rank);
        contracted[1].extend(step.dims("rhs_group_dimensions")?);
        return general(b, step, [grouped, rhs], batch, contracted);
    }
    let group_dim = batch[0].len() + free.len();
    let value = general(b, step, [grouped, rhs], std::mem::take(&mut batch), contracted)?;
    let rest = other_dims(b.ty(value).rank(), &[&[group_dim]]);
    Ok(b.transpose(value, &[&[group_dim], &rest[..]].concat()))
}

/// The dimensions of a convolution's input, filter and output, in the order of [`Conv`]'s lists.
pub(super) fn convolution_dims(step: &Step) -> Result<[Dims; 3]> {
    let axes = |first, second, spatial| -> Result<Dims> {
        let lettered = [step.natural(first)?, step.natural(second)?];
        Ok(lettered.into_iter().chain(step.dims(spatial)?).collect())
    };
    let input_dims =
        axes("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions")?;
    let filter_dims = axes(
        "kernel_output_feature_dimension",
        "kernel_input_feature_dimension",
        "kernel_spatial_dimensions",
    )?;
    let output_dims =
        axes("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions")?;
    Ok([input_dims, filter_dims, output_dims])
}

pub(super) fn convolution(b: &mut Builder, step: &Step) -> Result<Value> {
    let [input, filter] = leading(step)?;
    let [input_dims, filter_dims, output_dims] = convolution_dims(step)?;
    let spatial = &filter_dims[2..];
    let sizes =
        spatial.iter().map(|&dim| b.ty(filter).shape.get(dim).copied()).collect::<Option<Dims>>();
    let sizes = sizes.ok_or_else(|| bad_attribute("kernel_spatial_dimensions"))?;
    let windows =
        windows(step, &sizes, &list(b, step, 2, "padding")?, ["lhs_dilation", "rhs_dilation"])?;
    let reversal = step.integers_or("window_reversal", spatial.len(), 0)?;
    let reversed: Dims =
        spatial.iter().zip(reversal).filter(|(_, r)| *r != 0).map(|(&d, _)| d).collect();
    let filter =
        if reversed.is_empty() { filter } else { b.try_add(Op::Reverse(reversed), &[filter])?[0] };

    let feature_groups = step.natural("feature_group_count")?;
    let batch_groups = step.natural("batch_group_count")?;
    product(b, step, [input, filter], |dtype, precision| {
        Op::Conv(Box::new(Conv {
            input_dims,
            filter_dims,
            output_dims,
            windows,
            feature_groups,
            batch_groups,
            dtype,
            precision,
        }))
    })
}
