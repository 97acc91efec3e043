//! Translates StableHLO's operations on tensors: the simple ones here, the rest by topic.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Elementwise, Fft, FftKind, Op, Result, Routine,
    Scalar, Type, Unary, Value, Values, ensure,
};

use super::step::{Step, bad_attribute};
use super::{bitcast, contraction, indexing, linalg, normalisation, one, random, unknown};
use crate::module::{self, Attribute, Dense};

pub(super) fn translate(b: &mut Builder, step: &Step) -> Result<Values> {
    let name = step.operation.name.base;
    let args = &step.args[..];
    if let Some(op) = Binary::from_name(name) {
        return b.try_add(Op::Elementwise(Elementwise::Binary(op)), args);
    }
    if let Some(op) = Unary::from_name(name) {
        return b.try_add(Op::Elementwise(Elementwise::Unary(op)), args);
    }
    let op = match name {
        "broadcast_in_dim" | "dynamic_broadcast_in_dim" => {
            let (shape, dims) = (step.result()?.shape, step.dims("broadcast_dimensions")?);
            return b.try_add(Op::Broadcast { shape, dims }, first(args));
        }
        "reshape" | "dynamic_reshape" => {
            return b.try_add(Op::Reshape(step.result()?.shape), first(args));
        }
        "iota" | "dynamic_iota" => {
            return b.try_add(Op::Iota(step.natural("iota_dimension")?, step.result()?), &[]);
        }
        "broadcast" => {
            let shape = step.result()?.shape;
            Op::Broadcast {
                dims: (step.dims("broadcast_sizes")?.len()..shape.len()).collect(),
                shape,
            }
        }
        "transpose" => Op::Transpose(step.dims("permutation")?),
        "reverse" => Op::Reverse(step.dims("dimensions")?),
        "concatenate" => Op::Concat(step.natural("dimension")?),
        "dynamic_slice" => Op::DynamicSlice(step.dims("slice_sizes")?),
        "dynamic_update_slice" => Op::DynamicUpdateSlice,
        "optimization_barrier" => Op::Barrier,
        "fma" => Op::Elementwise(Elementwise::Fma),
        "convert" => Op::Elementwise(Elementwise::Convert(step.result()?.dtype)),
        "compare" => Op::Elementwise(comparison(b, step)?),
        "reduce_precision" => {
            let bits = |name| u32::try_from(step.natural(name)?).map_err(|_| bad_attribute(name));
            let (exponent_bits, mantissa_bits) = (bits("exponent_bits")?, bits("mantissa_bits")?);
            Op::Elementwise(Elementwise::ReducePrecision { exponent_bits, mantissa_bits })
        }
        "fft" => fft(step)?,
        "sort" => {
            let [comparator] = step.regions()?;
            let (dim, rank) = (step.integer_or("dimension", -1)?, rank_of_first(b, step));
            Op::Sort(if dim < 0 { dim + rank as i64 } else { dim } as usize, comparator)
        }
        _ => return compound(b, name, step),
    };
    b.try_add(op, args)
}

/// The operations that are not one node on the same operands.
fn compound(b: &mut Builder, name: &str, step: &Step) -> Result<Values> {
    match name {
        "select" => select(b, step.operands()?),
        "clamp" => clamp(b, step),
        "bitcast_convert" => one(bitcast::bitcast(b, step.operands::<1>()?[0], &step.result()?)?),
        "slice" | "real_dynamic_slice" => indexing::slice(b, step),
        "pad" | "dynamic_pad" => indexing::pad(b, step),
        "gather" | "dynamic_gather" => indexing::gather(b, step),
        "torch_index_select" => indexing::index_select(b, step),
        "scatter" => indexing::scatter(b, step),
        "reduce" => reduce(b, step),
        "reduce_window" => indexing::reduce_window(b, step),
        "select_and_scatter" => indexing::select_and_scatter(b, step),
        "map" => map(b, step),
        "dot_general" => one(contraction::dot_general(b, step)?),
        "dot" => one(contraction::dot(b, step)?),
        "einsum" | "unary_einsum" => one(contraction::einsum(b, step)?),
        "convolution" | "dynamic_conv" => one(contraction::convolution(b, step)?),
        "cholesky" => one(linalg::cholesky(b, step)?),
        "triangular_solve" => linalg::triangular_solve(b, step),
        "batch_norm_inference" => normalisation::inference(b, step),
        "batch_norm_training" => normalisation::training(b, step),
        "batch_norm_grad" => normalisation::gradient(b, step),
        "rng_bit_generator" => random::bit_generator(b, step),
        "get_tuple_element" => tuple_element(step),
        // Their operands are already flat, or already real numbers.
        "tuple" | "uniform_quantize" | "uniform_dequantize" => Ok(step.args.clone()),
        // Effects happen in program order, so a token needs to carry nothing.
        "after_all" | "create_token" => one(b.token()),
        "infeed" => {
            let [token] = step.operands()?;
            b.infeed(step.results.split_last().map_or(&[], |(_, data)| data), token)
        }
        "outfeed" => {
            ensure!(!step.args.is_empty(), "it has no token");
            let (data, token) = step.args.split_at(step.args.len() - 1);
            one(b.outfeed(data, token[0])?)
        }
        "get_dimension_size" => {
            let [x] = step.operands()?;
            let extent = b.ty(x).shape.get(step.natural("dimension")?).copied();
            let extent = extent.ok_or_else(|| bad_attribute("dimension"))?;
            one(b.scalar(Scalar::from_int(DType::I32, extent as i128)))
        }
        _ => Err(unknown(step)),
    }
}

/// Shapes that are given as further operands repeat what the result's type says.
fn first(args: &[Value]) -> &[Value] {
    &args[..args.len().min(1)]
}

pub(super) fn rank_of_first(b: &Builder, step: &Step) -> usize {
    step.args.first().map_or(0, |&x| b.ty(x).rank())
}

/// The tensor in the attribute `value`.
pub(super) fn constant(b: &mut Builder, step: &Step) -> Result<Value> {
    let Some(Attribute::Dense(ty, bytes)) = step.attribute("value") else {
        return Err(bad_attribute("value"));
    };
    Ok(match step.module.dense(*ty, bytes)? {
        Dense::Splat(ty, scalar) => b.full(&ty.shape, scalar),
        Dense::Whole(literal) => b.constant(literal),
    })
}

/// Converts a value of any type, or says why it cannot be.
pub(super) fn convert(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    if b.dtype(x) == dtype {
        return Ok(x);
    }
    Ok(b.try_add(Op::Elementwise(Elementwise::Convert(dtype)), &[x])?[0])
}

/// Converts each of `values` to the element type of the same one of `types`, if there is one.
pub(super) fn convert_each(b: &mut Builder, values: &mut [Value], types: &[Type]) -> Result<()> {
    for (value, ty) in values.iter_mut().zip(types) {
        *value = convert(b, *value, ty.dtype)?;
    }
    Ok(())
}

/// The operands of a reduction: inputs, then initial values. Its combiner, and so its results,
/// may have wider elements than they do.
pub(super) fn promoted(b: &mut Builder, step: &Step) -> Result<Values> {
    let mut args = step.args.clone();
    for half in args.chunks_mut(step.results.len().max(1)) {
        convert_each(b, half, &step.results)?;
    }
    Ok(args)
}

pub(super) fn comparison(b: &Builder, step: &Step) -> Result<Elementwise> {
    use Direction::{Eq, Ge, Gt, Le, Lt, Ne};
    let directions = [("EQ", Eq), ("NE", Ne), ("LT", Lt), ("LE", Le), ("GT", Gt), ("GE", Ge)];
    let direction = step.choice("comparison_direction", &directions)?;
    let [x, _] = step.operands()?;
    let order = step.attribute("compare_type").and_then(Attribute::as_str);
    Ok(match order {
        Some("TOTALORDER") if b.dtype(x).is_float() => Elementwise::TotalCompare(direction),
        _ => Elementwise::Compare(direction),
    })
}

/// `x` repeated to the shape of `like`, if it is a scalar.
fn spread(b: &mut Builder, x: Value, like: Value) -> Value {
    if b.ty(x).rank() == 0 { b.broadcast(x, &b.shape(like), &[]) } else { x }
}

fn select(b: &mut Builder, [condition, if_true, if_false]: [Value; 3]) -> Result<Values> {
    let condition = spread(b, condition, if_true);
    b.try_add(Op::Elementwise(Elementwise::Select), &[condition, if_true, if_false])
}

fn clamp(b: &mut Builder, step: &Step) -> Result<Values> {
    let [low, mut x, high] = step.operands()?;
    for (op, bound) in [(Binary::Max, low), (Binary::Min, high)] {
        let bound = spread(b, bound, x);
        x = b.try_add(Op::Elementwise(Elementwise::Binary(op)), &[x, bound])?[0];
    }
    one(x)
}

fn reduce(b: &mut Builder, step: &Step) -> Result<Values> {
    let [combiner] = step.regions()?;
    let mut dims = step.dims("dimensions")?;
    dims.sort_unstable();
    let args = promoted(b, step)?;
    b.try_add(Op::Reduce(dims, combiner), &args)
}

fn map(b: &mut Builder, step: &Step) -> Result<Values> {
    let ([function], shape) = (step.regions()?, step.result()?.shape);
    let given = step.args.iter().map(|&arg| b.ty(arg).clone());
    let taken = function.parameters().iter().map(|&p| Type::new(function.ty(p).dtype, &shape));
    ensure!(given.eq(taken), "the operands do not suit the region and the result");
    b.map(&function, &shape, &step.args)
}

fn fft(step: &Step) -> Result<Op> {
    use FftKind::{Forward, Inverse, RealForward, RealInverse};
    let kinds =
        [("FFT", Forward), ("IFFT", Inverse), ("RFFT", RealForward), ("IRFFT", RealInverse)];
    let kind = step.choice("fft_type", &kinds)?;
    let lengths: Dims = step.dims("fft_length")?;
    let normalised = matches!(kind, Inverse | RealInverse);
    Ok(Op::Routine(Box::new(Routine::Fft(Fft { kind, lengths, normalised, padded: false }))))
}

fn tuple_element(step: &Step) -> Result<Values> {
    let module = step.module;
    let index = step.natural("index")?;
    let elements = match module.operands_of(step.operation) {
        &[tuple] => match module.type_of(tuple) {
            module::Type::Tuple(elements) => &elements[..],
            _ => &[],
        },
        _ => &[],
    };
    ensure!(index < elements.len(), "its operand has no element {index}");
    let counts = elements[..index].iter().map(|&element| module.tensor_count(element));
    let start = counts.sum::<Result<usize>>()?;
    Ok(step.args.iter().copied().skip(start).take(step.results.len()).collect())
}
