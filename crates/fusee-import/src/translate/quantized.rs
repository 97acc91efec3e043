//! Expands quantized types. A value is held as its integers; an operation turns its operands into
//! real numbers, computes on those, and rounds its results back.

use fusee_graph::{Builder, DType, Literal, Op, Result, Scalar, Type, Value, ensure};

use super::formula::formula;
use super::stablehlo::convert;
use super::step::Step;
use crate::module::{Quantization, ValueId};

/// The operations that pass on the integers themselves.
const AS_STORED: [&str; 11] = [
    "bitcast_convert",
    "call",
    "case",
    "composite",
    "constant",
    "custom_call",
    "get_tuple_element",
    "if",
    "optimization_barrier",
    "tuple",
    "while",
];

/// The quantized ones among `values`, which are no tuples, with their positions.
fn quantized<'m>(
    step: &Step<'m, '_>,
    values: impl Iterator<Item = ValueId>,
) -> Vec<(usize, &'m Quantization)> {
    let module = step.module;
    let kinds = values.map(|value| module.quantization(module[value]));
    kinds.enumerate().filter_map(|(position, kind)| Some((position, kind?))).collect()
}

/// The scale and the zero point of each element of a tensor of this shape.
fn parameters(
    b: &mut Builder,
    step: &Step,
    q: &Quantization,
    shape: &[usize],
) -> Result<[Value; 2]> {
    let dtype = step.module.real_dtype(q.expressed)?;
    ensure!(
        dtype.is_float() && q.scales.len() == q.zero_points.len(),
        "a quantized type is malformed"
    );
    let extent = [q.scales.len()];
    let ty = Type::new(dtype, if q.axis.is_some() { &extent } else { &[] });
    let mut spread = |element: &dyn Fn(usize) -> f64| -> Result<Value> {
        let list =
            b.constant(Literal::from_fn(ty.clone(), |i| Scalar::from_f64(dtype, element(i))));
        let op = Op::Broadcast { shape: shape.into(), dims: q.axis.into_iter().collect() };
        Ok(b.try_add(op, &[list])?[0])
    };
    Ok([spread(&|i| q.scales[i])?, spread(&|i| q.zero_points[i] as f64)?])
}

/// Makes `step` an operation on real numbers, if it is one on quantized ones. Says whether it was.
pub(super) fn dequantize(b: &mut Builder, step: &mut Step) -> Result<bool> {
    let (module, operation) = (step.module, step.operation);
    let flat = step.args.len() == operation.operands.len()
        && step.results.len() == operation.results.len();
    if AS_STORED.contains(&operation.name.base) || !flat {
        return Ok(false);
    }
    for (position, q) in quantized(step, module.operands_of(operation).iter().copied()) {
        let integers = step.args[position];
        let [scale, zero_point] = parameters(b, step, q, &b.shape(integers))?;
        let reals = convert(b, integers, b.dtype(scale))?;
        step.args[position] =
            formula(b, [reals, scale, zero_point], |[x, s, z]| ((x - z) * s).value);
    }
    for (position, q) in quantized(step, operation.results.values()) {
        step.results[position].dtype = module.real_dtype(q.expressed)?;
    }
    Ok(true)
}

/// Rounds those of the real `results` of `step` that are declared as quantized.
pub(super) fn quantize(b: &mut Builder, step: &Step, results: &mut [Value]) -> Result<()> {
    let module = step.module;
    let declared: Vec<ValueId> = step.operation.results.values().collect();
    for (position, q) in quantized(step, declared.iter().copied()) {
        let storage: DType = module.tensor_type(module[declared[position]])?.dtype;
        let [scale, zero_point] = parameters(b, step, q, &b.shape(results[position]))?;
        let [least, greatest] = q.range.map(|bound| bound as f64);
        results[position] = formula(b, [results[position], scale, zero_point], |[x, s, z]| {
            (x / s + z).max(least).min(greatest).round().to(storage).value
        });
    }
    Ok(())
}
