//! Translates CHLO, the operations that StableHLO's producers expand before they serialise.

use fusee_graph::{
    Binary, Builder, Class, DType, Dims, Elementwise, Error, Op, Result, Scalar, Type, Unary,
    Value, Values, ensure, other_dims, pick,
};

use super::formula::{Term, filled, formula};
use super::step::{Step, bad_attribute};
use super::{contraction, gamma, loops, one, special, stablehlo, unknown};

/// A function of one tensor, which is `f64` or `c128`.
type Function = for<'f, 'b> fn(Term<'f, 'b>) -> Term<'f, 'b>;

/// A function's real form, and its complex one if it has one.
fn function(name: &str) -> Option<(Function, Option<Function>)> {
    Some(match name {
        "asin" => (special::asin, Some(special::complex_asin)),
        "acos" => (special::acos, Some(special::complex_acos)),
        "atan" => (special::atan, Some(special::complex_atan)),
        "asinh" => (special::asinh, Some(special::complex_asinh)),
        "acosh" => (special::acosh, Some(special::complex_acosh)),
        "atanh" => (special::atanh, Some(special::complex_atanh)),
        "sinh" => (special::sinh, Some(special::complex_sinh)),
        "cosh" => (special::cosh, Some(special::complex_cosh)),
        "erfc" => (special::erfc, None),
        "erf_inv" => (special::erf_inv, None),
        "bessel_i1e" => (special::bessel_i1e, None),
        "lgamma" => (gamma::lgamma, None),
        "digamma" => (gamma::digamma, None),
        _ => return None,
    })
}

pub(super) fn translate(b: &mut Builder, name: &str, step: &Step) -> Result<Values> {
    match name {
        "top_k" => b.try_add(Op::TopK(step.natural("k")?), &step.args),
        "scan" => scan(b, step),
        "ragged_dot" => one(contraction::ragged_dot(b, step)?),
        "constant_like" => one(filled(b, &step.result()?, step.float("value")?)),
        _ => match name.strip_prefix("broadcast_") {
            Some(name) => {
                let args = broadcast(b, step)?;
                elementwise(b, name, step, &args)
            }
            None => elementwise(b, name, step, &step.args),
        },
    }
}

/// The operands in the result's shape. They line up at their last dimensions unless told otherwise.
fn broadcast(b: &mut Builder, step: &Step) -> Result<Values> {
    let (shape, given) = (step.result()?.shape, step.dims("broadcast_dimensions")?);
    let spread = |&x: &Value| {
        let rank = b.ty(x).rank();
        let trailing = (shape.len().saturating_sub(rank)..shape.len()).collect();
        let dims = if given.len() == rank && rank < shape.len() { given.clone() } else { trailing };
        Ok(b.try_add(Op::Broadcast { shape: shape.clone(), dims }, &[x])?[0])
    };
    step.args.iter().map(spread).collect()
}

fn elementwise(b: &mut Builder, name: &str, step: &Step, args: &[Value]) -> Result<Values> {
    let own = match name {
        "compare" => Some(stablehlo::comparison(b, step)?),
        "select" => Some(Elementwise::Select),
        _ => Binary::from_name(name)
            .map(Elementwise::Binary)
            .or(Unary::from_name(name).map(Elementwise::Unary)),
    };
    if let Some(op) = own {
        return b.try_add(Op::Elementwise(op), args);
    }

    let ty = b.ty(*args.first().ok_or_else(|| unknown(step))?).clone();
    let dtype = ty.dtype;
    ensure!(args.iter().all(|&x| *b.ty(x) == ty), "its operands differ in type");
    let (float, complex) = (dtype.is_float(), dtype.is_complex());
    // Double precision leaves narrower results all but correctly rounded.
    let wide = if complex { DType::C128 } else { DType::F64 };
    let chosen =
        function(name).and_then(|forms| if complex { forms.1 } else { float.then_some(forms.0) });
    one(match (name, args, chosen) {
        (_, &[x], Some(function)) => formula(b, [x], |[x]| function(x.to(wide)).to(dtype).value),
        ("zeta", &[s, q], _) if float => {
            formula(b, [s, q], |[s, q]| gamma::zeta(s.to(wide), q.to(wide)).to(dtype).value)
        }
        ("polygamma", &[n, x], _) if float => {
            formula(b, [n, x], |[n, x]| gamma::polygamma(n.to(wide), x.to(wide)).to(dtype).value)
        }
        ("square", &[x], _) if dtype != DType::Token => b.binary(Binary::Mul, x, x),
        ("conj", &[x], _) => formula(b, [x], |[x]| x.conjugate().value),
        ("is_inf", &[x], _) if float => {
            formula(b, [x], |[x]| x.to(wide).abs().eq(f64::INFINITY).value)
        }
        ("is_pos_inf", &[x], _) if float => {
            formula(b, [x], |[x]| x.to(wide).eq(f64::INFINITY).value)
        }
        ("is_neg_inf", &[x], _) if float => {
            formula(b, [x], |[x]| x.to(wide).eq(-f64::INFINITY).value)
        }
        ("next_after", &[x, toward], _) if float => next_after(b, x, toward)?,
        ("mulhi", &[x, y], _) if dtype.is_integer() => {
            formula(b, [x, y], |[x, y]| high_product(x, y).value)
        }
        _ => {
            return Err(Error::unsupported(format!(
                "chlo.{name} of {} operands of type {dtype}",
                args.len()
            )));
        }
    })
}

/// Floats of one sign are ordered as their bits are, so a neighbour's bits differ by one.
fn next_after(b: &mut Builder, x: Value, toward: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let unsigned = DType::integer(Class::Unsigned, dtype.bits());
    let unsigned =
        unsigned.ok_or_else(|| Error::unsupported(format!("chlo.next_after of {dtype}")))?;
    Ok(formula(b, [x, toward], |[x, toward]| {
        let bits = x.bits_as(unsigned);
        let grows = x.lt(toward).eq(x.gt(0.0));
        let least = bits.constant(1) | toward.lt(0.0).to(unsigned) << (dtype.bits() - 1);
        let next = (bits - 1).unless(grows, bits + 1).unless(x.eq(0.0), least).bits_as(dtype);
        next.unless(x.eq(toward), toward).unless(x.ne(x) | toward.ne(toward), f64::NAN).value
    }))
}

/// The upper half of the double-width product.
fn high_product<'f, 'b>(x: Term<'f, 'b>, y: Term<'f, 'b>) -> Term<'f, 'b> {
    let dtype = x.dtype();
    let [u, v] = [x, y].map(|x| x.to(DType::U64));
    if dtype.bits() <= 32 {
        return ((u * v) >> dtype.bits()).to(dtype);
    }
    let [[u0, u1], [v0, v1]] = [u, v].map(|x| [x & u32::MAX, x >> 32]);
    let middle = u1 * v0 + ((u0 * v0) >> 32);
    let high = u1 * v1 + (middle >> 32) + ((u0 * v1 + (middle & u32::MAX)) >> 32);
    // Read as unsigned, a negative factor is too large by 2^64.
    (high - v.unless(x.ge(0), 0) - u.unless(y.ge(0), 0)).to(dtype)
}

/// The operation and its identity, if a scan's body only accumulates its one input with it.
pub(super) fn cumulative(step: &Step) -> Option<(Binary, Scalar)> {
    let [body] = &step.regions[..] else { return None };
    let (&[input, carry], &[output, carried]) = (body.parameters(), body.results()) else {
        return None;
    };
    let node = body.node(output);
    let Op::Elementwise(Elementwise::Binary(op)) = node.op else { return None };
    let plain =
        output == carried && (node.args[..] == [input, carry] || node.args[..] == [carry, input]);
    Some((op, op.identity(body.ty(output).dtype).filter(|_| plain)?))
}

/// `(inputs, initial values)` to `(outputs, final values)`, one slice along a dimension at a time.
fn scan(b: &mut Builder, step: &Step) -> Result<Values> {
    let ([body], dim, reverse) =
        (step.regions()?, step.natural("dimension")?, step.flag("is_reverse")?);
    let count =
        step.integers("operandSegmentSizes")?.first().map_or(step.args.len() / 2, |&n| n as usize);
    let (inputs, initial) =
        step.args.split_at_checked(count).ok_or_else(|| bad_attribute("operandSegmentSizes"))?;
    let length = inputs.first().and_then(|&x| b.ty(x).shape.get(dim).copied());
    let length = length.ok_or_else(|| bad_attribute("dimension"))?;

    let slice = |ty: &Type| {
        ensure!(ty.shape.get(dim) == Some(&length), "{ty} does not have {length} slices");
        Ok(Type::new(ty.dtype, &pick(&ty.shape, &other_dims(ty.rank(), &[&[dim]]))))
    };
    let outputs = &step.results[..step.results.len().saturating_sub(initial.len())];
    for (whole, values) in [(&b.types(inputs)[..], body.parameters()), (outputs, body.results())] {
        let mut needed = whole.iter().map(slice).collect::<Result<Vec<_>>>()?;
        needed.extend(b.types(initial));
        ensure!(body.types(values) == needed, "its body does not suit its operands and results");
    }

    if let (Some(monoid), &[x], &[initial], 1..) = (cumulative(step), inputs, initial, length) {
        return Ok(accumulate(b, monoid, [x, initial], dim, reverse));
    }
    let empty: Values = outputs.iter().map(|ty| filled(b, ty, 0.0)).collect();
    let carried = [&empty, initial].concat();
    Ok(loops::counted(b, (length, reverse), &carried, inputs, |b, i, state, inputs| {
        let slices: Values = inputs.iter().map(|&x| loops::take(b, x, dim, i)).collect();
        let mut next = b.inline(&body, &[&slices, &state[outputs.len()..]].concat());
        for (slice, &output) in next.iter_mut().zip(&state[..outputs.len()]) {
            *slice = loops::put(b, output, dim, i, *slice);
        }
        next
    }))
}

fn accumulate(
    b: &mut Builder,
    (op, identity): (Binary, Scalar),
    [x, initial]: [Value; 2],
    dim: usize,
    reverse: bool,
) -> Values {
    let shape = b.shape(x);
    // A sum from either zero needs no further pass to add it.
    let is_zero = |scalar: Scalar| scalar.to_f64() == Some(0.0);
    let neutral = b.splat(initial).filter(|&x| x == identity || is_zero(x) && is_zero(identity));
    let start = b.scalar(neutral.unwrap_or(identity));
    let combiner = Builder::combiner(op, identity.dtype);
    let prefixes = b.add(Op::Scan { dim, reverse, combiner }, &[x, start]);
    let others: Dims = other_dims(shape.len(), &[&[dim]]);
    let initial = b.broadcast(initial, &shape, &others);
    let output = if neutral.is_some() { prefixes } else { b.binary(op, initial, prefixes) };
    let last = if reverse { 0 } else { shape[dim] - 1 };
    let end = b.slice_dim(output, dim, last, last + 1);
    Values::from_slice(&[output, b.reshape(end, &pick(&shape, &others))])
}
