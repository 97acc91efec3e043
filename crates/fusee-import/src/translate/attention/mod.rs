//! Builds cuDNN's fused attention, and its gradient, from products and a softmax.
//!
//! Query heads are grouped under their key heads throughout: queries are `[batch, key heads, group,
//! queries, width]`, and keys and values `[batch, key heads, keys, width]`.

mod call;
mod sequences;

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Dot, Op, Precision, Result, Scalar, Unary, Value,
    Values, ensure,
};

use self::call::{Call, Scaled, Scales};
use self::sequences::Packing;
use super::formula::{filled, formula};
use super::random;
use super::step::{Step, bad_attribute};

/// The dimensions of the scores that count the queries and the keys.
const QUERIES: usize = 3;
const KEYS: usize = 4;

/// Translates the target `__cudnn$fmha` followed by `form`.
pub(super) fn translate(b: &mut Builder, form: &str, step: &Step) -> Result<Values> {
    let mut call = Call::read(b, form, step)?;
    if let (Some([of_keys, of_values]), Some([_, lengths])) = (call.page_tables, call.lengths) {
        call.key.value = sequences::join_pages(b, call.key.value, of_keys, lengths)?;
        call.value.value = sequences::join_pages(b, call.value.value, of_values, lengths)?;
    }
    let tensors = [call.query.value, call.key.value];
    let packing = Option::zip(call.lengths, call.offsets);
    let packing = packing.map(|(n, at)| Packing::new(b, tensors, n, at)).transpose()?;
    let key_heads = b.shape(call.key.value)[1];
    for x in [&mut call.query].into_iter().chain(&mut call.gradient) {
        x.value = group_heads(b, x.value, key_heads)?;
    }

    let attention = Attention::new(b, call, packing)?;
    let mut results = match attention.call.gradient {
        None => attention.output(b)?,
        Some(gradient) => attention.gradients(b, gradient)?,
    };

    // The last result is an empty workspace, and the one before it may be left out.
    let (workspace, declared) =
        step.results.split_last().ok_or_else(|| bad_attribute("results"))?;
    results.truncate(declared.len());
    for (result, ty) in results.iter_mut().zip(declared) {
        *result = b.try_add(Op::Reshape(ty.shape.clone()), &[*result])?[0];
    }
    Ok(results.into_iter().chain([filled(b, workspace, 0.0)]).collect())
}

/// What the output and the gradients both start from.
struct Attention<'m> {
    call: Call<'m>,
    packing: Option<Packing>,
    scale: f64,
    weights: Value,
    log_sums: Value,
    /// Zero for each weight that is dropped, and for the others what makes up for that.
    dropout: Option<Value>,
    /// The weights as they meet the values: after dropout, and rounded.
    applied: Scaled,
}

impl<'m> Attention<'m> {
    fn new(b: &mut Builder, call: Call<'m>, packing: Option<Packing>) -> Result<Self> {
        let scale = call.settings.number("fmha_scale", 1.0)?;
        let scores = product(b, [call.query, call.key], [&[4], &[3]], DType::F32)?;
        let mut scores = scaled(b, scores, scale);
        if let Some(bias) = call.bias {
            let bias = sequences::spread_bias(b, bias, scores, packing.as_ref())?;
            scores = b.binary(Binary::Add, scores, bias);
        }
        let scores = hide(b, scores, &call, packing.as_ref())?;
        let (weights, log_sums) = softmax(b, scores);

        let rate = call.settings.number("dropout_rate", 0.0)?;
        ensure!((0.0..1.0).contains(&rate), "its rate of dropout cannot be {rate}");
        let (seed, keys) = (call.settings.number("seed", 0.0)? as i64, b.shape(scores)[KEYS]);
        let dropout =
            (rate > 0.0).then(|| random::dropout(b, call.query.value, keys, rate, seed as u32));
        let kept = dropout.map_or(weights, |factors| b.binary(Binary::Mul, weights, factors));
        let applied = rounded(b, kept, b.dtype(call.query.value), call.weight_scales);
        Ok(Self { call, packing, scale, weights, log_sums, dropout, applied })
    }

    /// The output; for 8-bit floats the largest weight and output; and the logarithms of the sums.
    fn output(&self, b: &mut Builder) -> Result<Vec<Value>> {
        let (output, largest) =
            self.result(b, 0, [self.applied, self.call.value], [&[KEYS], &[2]])?;
        let mut results = vec![output];
        results.extend(largest.into_iter().flat_map(|x| [largest_size(b, self.weights), x]));
        let log_sums = b.reshape(self.log_sums, &ungrouped(b, self.weights)[..3]);
        results.push(self.packing.as_ref().map_or(log_sums, |p| p.separate(b, log_sums)));
        Ok(results)
    }

    /// The gradients of the queries, keys and values. Then that of the bias, or for 8-bit floats the
    /// largest of each of the three, and of the scores' gradient.
    fn gradients(&self, b: &mut Builder, gradient: Scaled) -> Result<Vec<Value>> {
        let Self { call, weights, .. } = self;
        let to_kept = product(b, [gradient, call.value], [&[4], &[3]], DType::F32)?;
        ensure!(b.ty(to_kept) == b.ty(*weights), "the output's gradient does not suit");
        let to_weights = self.dropout.map_or(to_kept, |by| b.binary(Binary::Mul, to_kept, by));
        let weighted = b.binary(Binary::Mul, *weights, to_weights);
        let (_, mean) = across_keys(b, Binary::Add, weighted, 0.0);
        let centred = b.binary(Binary::Sub, to_weights, mean);
        let to_scores = b.binary(Binary::Mul, *weights, centred);
        let exact = scaled(b, to_scores, self.scale);
        let to_products = rounded(b, exact, b.dtype(gradient.value), call.score_gradient_scales);

        let over_queries = [&[2, QUERIES][..]; 2];
        let gradients = [
            self.result(b, 0, [to_products, call.key], [&[KEYS], &[2]])?,
            self.result(b, 1, [to_products, call.query], over_queries)?,
            self.result(b, 2, [self.applied, gradient], over_queries)?,
        ];
        let mut results = gradients.map(|(gradient, _)| gradient).to_vec();
        let packing = self.packing.as_ref();
        results.extend(call.bias.map(|x| sequences::bias_gradient(b, x, to_scores, packing)));
        results.extend(gradients.iter().filter_map(|(_, largest)| *largest));
        results.extend(call.score_gradient_scales.map(|_| largest_size(b, exact)));
        Ok(results)
    }

    /// The product that is the call's result `number`. For 8-bit floats, its largest size too.
    fn result(
        &self,
        b: &mut Builder,
        number: usize,
        args: [Scaled; 2],
        summed: [&[usize]; 2],
    ) -> Result<(Value, Option<Value>)> {
        let dtype = b.dtype(self.call.query.value);
        let Some(&scale) = self.call.result_scales.get(number) else {
            return Ok((product(b, args, summed, dtype)?, None));
        };
        let exact = product(b, args, summed, DType::F32)?;
        Ok((quantized(b, exact, dtype, scale), Some(largest_size(b, exact))))
    }
}

fn group_heads(b: &mut Builder, x: Value, key_heads: usize) -> Result<Value> {
    let mut shape = b.shape(x);
    ensure!(shape[1].is_multiple_of(key_heads), "{} heads cannot share {key_heads}", shape[1]);
    shape[1] /= key_heads;
    shape.insert(1, key_heads);
    Ok(b.reshape(x, &shape))
}

/// A product for each entry of the batch and each key head.
fn product(
    b: &mut Builder,
    args: [Scaled; 2],
    summed: [&[usize]; 2],
    dtype: DType,
) -> Result<Value> {
    let (batch, contracted) = ([&[0, 1][..]; 2].map(Dims::from), summed.map(Dims::from));
    let dot = Dot { batch, contracted, dtype, precision: Precision::Default };
    // Every 8-bit float is a `bf16` too.
    let values = args.map(|x| x.factor.map_or(x.value, |_| b.convert(x.value, DType::BF16)));
    let product = b.try_add(Op::Dot(Box::new(dot)), &values)?[0];
    Ok(args.iter().filter_map(|x| x.factor).fold(product, |x, factor| times(b, x, factor)))
}

fn scaled(b: &mut Builder, x: Value, scale: f64) -> Value {
    let scale = b.float_like(x, scale);
    b.binary(Binary::Mul, x, scale)
}

fn times(b: &mut Builder, x: Value, scalar: Value) -> Value {
    let factor = b.broadcast(scalar, &b.shape(x), &[]);
    b.binary(Binary::Mul, x, factor)
}

/// `x` as an operand of a further product.
fn rounded(b: &mut Builder, x: Value, dtype: DType, scales: Scales) -> Scaled {
    match scales {
        Some([before, after]) => {
            Scaled { value: quantized(b, x, dtype, before), factor: Some(after) }
        }
        None => Scaled { value: b.convert(x, dtype), factor: None },
    }
}

/// The nearest finite values to `x * scale`.
fn quantized(b: &mut Builder, x: Value, dtype: DType, scale: Value) -> Value {
    let limit = dtype.float_format().map_or(0.0, |format| format.decode(format.max_finite()));
    let x = times(b, x, scale);
    formula(b, [x], |[x]| x.min(limit).max(-limit).to(dtype).value)
}

fn largest_size(b: &mut Builder, x: Value) -> Value {
    let (sizes, zero) = (b.unary(Unary::Abs, x), b.scalar(Scalar::from_int(DType::F32, 0)));
    b.reduce(Binary::Max, sizes, zero, &(0..b.ty(x).rank()).collect::<Dims>())
}

/// The shape of scores whose heads are not grouped.
fn ungrouped(b: &Builder, scores: Value) -> [usize; 4] {
    let shape = b.shape(scores);
    [shape[0], shape[1] * shape[2], shape[QUERIES], shape[KEYS]]
}

/// Sets the scores of the keys that a query cannot see to minus infinity.
fn hide(b: &mut Builder, scores: Value, call: &Call, packing: Option<&Packing>) -> Result<Value> {
    let (age, together) = sequences::relate(b, &b.shape(scores), call.lengths, packing)?;
    let window = call.settings.number("sliding_window_length", 0.0)? as i32;
    let mut conditions = Vec::new();
    if call.is_causal || window > 0 {
        conditions.push(b.compare_int(Direction::Ge, age, 0));
    }
    if window > 0 {
        conditions.push(b.compare_int(Direction::Lt, age, window.into()));
    }
    conditions.extend(together);
    let hidden = b.float_like(scores, f64::NEG_INFINITY);
    Ok(conditions.into_iter().fold(scores, |scores, visible| b.select(visible, scores, hidden)))
}

/// A reduction of each query's row, alone and repeated along that row.
fn across_keys(b: &mut Builder, op: Binary, x: Value, start: f64) -> (Value, Value) {
    let start = b.scalar(Scalar::from_f64(DType::F32, start));
    let reduced = b.reduce(op, x, start, &[KEYS]);
    (reduced, b.broadcast(reduced, &b.shape(x), &[0, 1, 2, QUERIES]))
}

/// The weights, which are zero for a query that sees nothing, and the logarithm of each row's sum.
fn softmax(b: &mut Builder, scores: Value) -> (Value, Value) {
    let (largest, shift) = across_keys(b, Binary::Max, scores, f32::MIN.into());
    let shifted = b.binary(Binary::Sub, scores, shift);
    let terms = b.unary(Unary::Exp, shifted);
    let (sum, divisor) = across_keys(b, Binary::Add, terms, 0.0);
    // A row that sees anything has a term of one.
    let one = b.float_like(divisor, 1.0);
    let divisor = b.binary(Binary::Max, divisor, one);
    let log = b.unary(Unary::Log, sum);
    (b.binary(Binary::Div, terms, divisor), b.binary(Binary::Add, largest, log))
}
