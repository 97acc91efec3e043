//! Translates what HLO has and StableHLO lacks.

use fusee_graph::{
    Binary, Builder, Class, DType, Dims, Elementwise, Error, Op, Result, Type, Value, Values,
    ensure, inverse, pick,
};

use super::bitcast::bitcast;
use super::custom_call::storage_orders;
use super::formula::{filled, formula};
use super::stablehlo::{self, convert};
use super::step::{Step, bad_attribute};
use super::{contraction, indexing, one, unknown};
use crate::module::{Module, Operation};

pub(super) fn translate(b: &mut Builder, step: &Step) -> Result<Values> {
    match step.operation.name.base {
        "while" => b.try_add(Op::While(step.regions()?), &step.args),
        "bitcast" => one(reinterpret(b, step)?),
        "elided_constant" => one(elided_constant(b, step)?),
        "zeros" => one(filled(b, &step.result()?, 0.0)),
        "dynamic_slice" => by_vector(b, step, Op::DynamicSlice(step.dims("slice_sizes")?)),
        "dynamic_update_slice" => by_vector(b, step, Op::DynamicUpdateSlice),
        "topk" => top_k(b, step, step.natural("k")?, step.integer_or("largest", 1)? != 0),
        "scaled_dot" => one(scaled_dot(b, step)?),
        "stochastic_convert" => one(stochastic_convert(b, step)?),
        _ => Err(unknown(step)),
    }
}

/// The types that an operation of StableHLO gives, for text that leaves them out. Its elements
/// are taken to be of its operands' types.
pub(crate) fn result_types(module: &Module, operation: &Operation) -> Result<Vec<Type>> {
    let mut b = Builder::new();
    let types = module.operands_of(operation).iter().map(|&x| module.tensor_type(module[x]));
    let args = types.map(|ty| b.try_parameter(ty?)).collect::<Result<Values>>()?;
    let reduces = matches!(operation.name.base, "reduce" | "reduce_window");
    let count = if reduces { args.len() / 2 } else { args.len().min(1) };
    let results = b.types(&args[..count]);
    // Shapes do not depend on what a combiner computes.
    let scalars: Vec<_> = results.iter().map(|ty| Type::scalar(ty.dtype)).collect();
    let combiner = Builder::region(&[&scalars[..]; 2].concat(), |_, pair| pair[..count].into());
    let regions = Vec::from_iter(reduces.then_some(combiner));
    let step =
        Step { module, operation, args, results: results.into(), regions, configuration: None };
    let results = stablehlo::translate(&mut b, &step)?;
    Ok(b.types(&results))
}

/// The order in storage of the one tensor that the attribute `name` has a layout for.
fn order(step: &Step, name: &str, ty: &Type) -> Result<Dims> {
    storage_orders(step, name, std::slice::from_ref(ty))?.pop().ok_or_else(|| bad_attribute(name))
}

/// The operand's storage, seen through the result's type and layout.
fn reinterpret(b: &mut Builder, step: &Step) -> Result<Value> {
    let ([x], to) = (step.operands()?, step.result()?);
    let from = order(step, "operand_layouts", b.ty(x))?;
    let order = order(step, "result_layouts", &to)?;
    let (stored, shape) = (b.transpose(x, &from), pick(&to.shape, &order));
    let seen = match b.dtype(x).bits() == to.dtype.bits() {
        true => b.try_add(Op::Reshape(shape.clone()), &[stored])?[0],
        false => stored,
    };
    let seen = bitcast(b, seen, &Type { dtype: to.dtype, shape })?;
    Ok(b.transpose(seen, &inverse(&order)))
}

/// What XLA makes of a constant whose elements a dump leaves out: storage that holds consecutive
/// 32-bit numbers. As floats most are subnormal, and XLA computes with those as zeros.
fn elided_constant(b: &mut Builder, step: &Step) -> Result<Value> {
    let ty = step.result()?;
    ensure!(ty.dtype != DType::Token, "a token cannot be a constant");
    let unit = if ty.dtype.bits() < 8 { DType::U8 } else { ty.dtype };
    let words = ty.bytes().div_ceil(4);
    let positions = b.iota(DType::U32, &[words], 0);
    let numbers = b.binary_int(Binary::Add, positions, step.natural("first")? as i128);
    let all = bitcast(b, numbers, &Type::new(unit, &[words * 4 / unit.size()]))?;
    let mut elements = b.slice_dim(all, 0, 0, ty.count());
    if unit != ty.dtype {
        let low = b.binary_int(Binary::And, elements, (1 << ty.dtype.bits()) - 1);
        elements = b.convert(low, ty.dtype);
    }
    if let Some(format) = ty.dtype.float_format().filter(|_| ty.dtype.bits() >= 32) {
        let least = 2_f64.powi(1 - format.bias);
        elements = formula(b, [elements], |[x]| x.unless(x.abs().lt(least), 0.0).value);
    }
    let stored = b.reshape(elements, &ty.shape);
    Ok(b.load_in_order(stored, &order(step, "result_layouts", &ty)?))
}

/// Applies `op`, whose starts are the elements of the last operand.
fn by_vector(b: &mut Builder, step: &Step, op: Op) -> Result<Values> {
    let mut args = step.args.clone();
    let starts = args.pop().ok_or_else(|| Error::invalid("it has no operand"))?;
    args.extend(indexing::each_start(b, starts, stablehlo::rank_of_first(b, step))?);
    b.try_add(op, &args)
}

/// The `k` greatest or least elements of each row, and their positions.
pub(super) fn top_k(b: &mut Builder, step: &Step, k: usize, greatest: bool) -> Result<Values> {
    let [x] = step.operands()?;
    if greatest {
        return b.try_add(Op::TopK(k), &[x]);
    }
    let class = b.dtype(x).class();
    ensure!(!matches!(class, Class::Complex | Class::Token), "{} has no order", b.ty(x));
    let reverse = |b: &mut Builder, x| {
        formula(b, [x], |[x]| if class == Class::Float { (-x).value } else { (!x).value })
    };
    let reversed = reverse(b, x);
    let mut results = b.try_add(Op::TopK(k), &[reversed])?;
    results[0] = reverse(b, results[0]);
    Ok(results)
}

/// A dot of operands whose blocks each have a scale.
fn scaled_dot(b: &mut Builder, step: &Step) -> Result<Value> {
    let [lhs, rhs, lhs_scale, rhs_scale] = step.operands()?;
    let mut args = Values::new();
    for (x, scale) in [(lhs, lhs_scale), (rhs, rhs_scale)] {
        let (shape, blocks) = (b.shape(x), b.shape(scale));
        let divides = shape.iter().zip(&blocks).all(|(&n, &m)| m > 0 && n.is_multiple_of(m));
        let suits = blocks.is_empty() || blocks.len() == shape.len() && divides;
        ensure!(suits, "{} cannot scale {}", b.ty(scale), b.ty(x));
        let cut = shape.iter().zip(&blocks).flat_map(|(&n, &m)| [m, n / m]);
        let cut: Dims = if blocks.is_empty() { shape.clone() } else { cut.collect() };
        let dims = (0..blocks.len()).map(|dim| 2 * dim).collect();
        let (x, scale) = (convert(b, x, DType::F32)?, convert(b, scale, DType::F32)?);
        let repeated = b.try_add(Op::Broadcast { shape: cut, dims }, &[scale])?[0];
        let repeated = b.reshape(repeated, &shape);
        args.push(b.try_add(Op::Elementwise(Elementwise::Binary(Binary::Mul)), &[x, repeated])?[0]);
    }
    let scaled = Step { args, results: step.results.clone(), regions: Vec::new(), ..*step };
    contraction::dot_general(b, &scaled)
}

/// Rounds to an integer: away from zero if the random bits, as a fraction, are below the part lost.
fn stochastic_convert(b: &mut Builder, step: &Step) -> Result<Value> {
    let ([x, random], to) = (step.operands()?, step.result()?.dtype);
    let bits = b.dtype(random);
    let suits = b.dtype(x).is_float() && bits.class() == Class::Unsigned;
    ensure!(suits && b.shape(x) == b.shape(random), "it needs floats, and random bits for each");
    if !to.is_integer() {
        return Err(Error::unsupported(format!("stochastic rounding to {to}")));
    }
    Ok(formula(b, [x, random], |[x, random]| {
        let x = x.to(DType::F64);
        let whole = x.abs().floor();
        let threshold = ((x.abs() - whole) * 2_f64.powi(bits.bits() as i32)).to(bits);
        whole.unless(random.lt(threshold), whole + 1.0).signed_as(x).to(to).value
    }))
}
