//! Builds cuDNN's fused attention, and its gradient, from products and a softmax.
//!
//! Query heads are grouped under their key heads throughout: queries are `[batch, key heads, group,
//! queries, width]`, and keys and values `[batch, key heads, keys, width]`.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Dot, Elementwise, Error, Op, Precision, Result,
    Scalar, Unary, Value, Values, ensure,
};

use super::formula::filled;
use super::step::{Step, bad_attribute};

/// The dimensions of the scores that count the queries and the keys.
const QUERIES: usize = 3;
const KEYS: usize = 4;

/// The call's JSON, in which each key that matters here has one meaning at any depth.
struct Settings<'m>(&'m str);

impl<'m> Settings<'m> {
    /// The text of the first scalar or flat list under `key`, without its quotes or brackets.
    fn text(&self, key: &str) -> Option<&'m str> {
        let rest = self.0.split_once(&format!("\"{key}\""))?.1.trim_start().strip_prefix(':')?;
        let value = match rest.trim_start().strip_prefix('[') {
            Some(list) => list.split(']').next(),
            None => rest.split([',', '}']).next(),
        };
        Some(value?.trim().trim_matches('"'))
    }

    fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.text(key).map_or(Ok(default), |text| text.parse().map_err(|_| bad_attribute(key)))
    }
}

/// Translates the target `__cudnn$fmha` followed by `form`.
pub(super) fn translate(b: &mut Builder, form: &str, step: &Step) -> Result<Values> {
    let (has_bias, backward) = match form {
        "Softmax" => (false, false),
        "SoftmaxBackward" => (false, true),
        "ScaleBiasSoftmax" => (true, false),
        "ScaleBiasSoftmaxBackward" => (true, true),
        _ => return Err(Error::unsupported("cuDNN's attention with dropout or in 8-bit floats")),
    };
    let settings = Settings(step.string("backend_config")?);
    if settings.number("max_seg_per_batch", 1.0)? > 1.0
        || settings.text("is_paged_attention") == Some("true")
    {
        return Err(Error::unsupported("cuDNN's packed or paged attention"));
    }
    let (is_padded, is_causal) = match settings.text("mask_type") {
        Some("NO_MASK") | None => (false, false),
        Some("PADDING") => (true, false),
        Some("CAUSAL") => (false, true),
        Some("PADDING_CAUSAL") => (true, true),
        Some(other) => return Err(Error::unsupported(format!("cuDNN's attention mask {other}"))),
    };
    // The gradient also gets the forward statistics and output, and has no need of them here.
    let bias_at = if backward { 5 } else { 3 };
    let lengths_at = bias_at + usize::from(has_bias) + usize::from(backward);
    let (needed, given) = (lengths_at + 2 * usize::from(is_padded), step.args.len());
    ensure!(given == needed, "it needs {needed} operands, and has {given}");

    let heads_third = settings.text("rhs_batch_dimensions").is_some_and(|dims| dims.ends_with('2'));
    let dtype = b.dtype(step.args[0]);
    let mut heads_second = |position: usize| {
        let (x, order) =
            (step.args[position], if heads_third { [0, 2, 1, 3] } else { [0, 1, 2, 3] });
        let ty = b.ty(x);
        let fits = ty.rank() == 4 && ty.count() > 0 && ty.dtype == dtype && dtype.is_narrow_float();
        ensure!(fits, "operand {position} cannot be {ty}");
        Ok(b.transpose(x, &order))
    };
    let (query, key, value) = (heads_second(0)?, heads_second(1)?, heads_second(2)?);
    let output_gradient = backward.then(|| heads_second(4)).transpose()?;
    let key_heads = b.shape(key)[1];
    let query = group_heads(b, query, key_heads)?;
    let scale = settings.number("fmha_scale", 1.0)?;

    let scores = product(b, [query, key], [&[4], &[3]], DType::F32)?;
    let mut scores = scaled(b, scores, scale);
    if has_bias {
        let bias = spread_bias(b, step.args[bias_at], scores)?;
        scores = b.binary(Binary::Add, scores, bias);
    }
    let window = settings.number("sliding_window_length", 0.0)? as i32;
    let scores = hide(b, scores, is_causal, window, &step.args[lengths_at..])?;
    let (weights, log_sums) = softmax(b, scores);
    let narrow_weights = b.convert(weights, dtype);

    let mut results = match output_gradient {
        None => vec![product(b, [narrow_weights, value], [&[KEYS], &[2]], dtype)?, log_sums],
        Some(gradient) => {
            let gradient = group_heads(b, gradient, key_heads)?;
            let to_weights = product(b, [gradient, value], [&[4], &[3]], DType::F32)?;
            let weighted = b.try_add(
                Op::Elementwise(Elementwise::Binary(Binary::Mul)),
                &[weights, to_weights],
            )?[0];
            let (_, mean) = across_keys(b, Binary::Add, weighted, 0.0);
            let centred = b.binary(Binary::Sub, to_weights, mean);
            let to_scores = b.binary(Binary::Mul, weights, centred);
            let to_products = scaled(b, to_scores, scale);
            let to_products = b.convert(to_products, dtype);
            let over_queries = [&[2, QUERIES][..]; 2];
            let mut gradients = vec![
                product(b, [to_products, key], [&[KEYS], &[2]], dtype)?,
                product(b, [to_products, query], over_queries, dtype)?,
                product(b, [narrow_weights, gradient], over_queries, dtype)?,
            ];
            gradients.extend(has_bias.then(|| bias_gradient(b, step.args[bias_at], to_scores)));
            gradients
        }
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
    args: [Value; 2],
    summed: [&[usize]; 2],
    dtype: DType,
) -> Result<Value> {
    let (batch, contracted) = ([&[0, 1][..]; 2].map(Dims::from), summed.map(Dims::from));
    let dot = Dot { batch, contracted, dtype, precision: Precision::Default };
    Ok(b.try_add(Op::Dot(Box::new(dot)), &args)?[0])
}

fn scaled(b: &mut Builder, x: Value, scale: f64) -> Value {
    let scale = b.float_like(x, scale);
    b.binary(Binary::Mul, x, scale)
}

/// The shape of scores whose heads are not grouped.
fn ungrouped(b: &Builder, scores: Value) -> [usize; 4] {
    let shape = b.shape(scores);
    [shape[0], shape[1] * shape[2], shape[QUERIES], shape[KEYS]]
}

fn spread_bias(b: &mut Builder, bias: Value, scores: Value) -> Result<Value> {
    let (shape, dims) = (ungrouped(b, scores)[..].into(), (0..4).collect());
    ensure!(b.dtype(bias).is_float(), "its bias cannot be {}", b.ty(bias));
    let spread = b.try_add(Op::Broadcast { shape, dims }, &[bias])?[0];
    let spread = b.convert(spread, DType::F32);
    Ok(b.reshape(spread, &b.shape(scores)))
}

fn bias_gradient(b: &mut Builder, bias: Value, to_scores: Value) -> Value {
    let repeated: Dims = (0..4).filter(|&dim| b.ty(bias).shape[dim] == 1).collect();
    let terms = b.reshape(to_scores, &ungrouped(b, to_scores));
    let zero = b.scalar(Scalar::from_int(DType::F32, 0));
    let sum = b.reduce(Binary::Add, terms, zero, &repeated);
    b.convert(sum, b.dtype(bias))
}

/// Sets the scores of the keys that a query cannot see to minus infinity. `lengths` are those of
/// each entry's queries and keys, if they are padded.
fn hide(
    b: &mut Builder,
    scores: Value,
    causal: bool,
    window: i32,
    lengths: &[Value],
) -> Result<Value> {
    let shape = b.shape(scores);
    let positions = [QUERIES, KEYS].map(|dim| b.iota(DType::I32, &shape, dim));
    let age = b.binary(Binary::Sub, positions[0], positions[1]);
    let mut conditions = Vec::new();
    if causal || window > 0 {
        conditions.push(b.compare_int(Direction::Ge, age, 0));
    }
    if window > 0 {
        conditions.push(b.compare_int(Direction::Lt, age, window.into()));
    }
    for (&length, position) in lengths.iter().zip(positions) {
        let ty = b.ty(length);
        ensure!(ty.dtype == DType::I32 && ty.shape[..] == shape[..1], "its lengths cannot be {ty}");
        let length = b.broadcast(length, &shape, &[0]);
        conditions.push(b.compare(Direction::Lt, position, length));
    }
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
