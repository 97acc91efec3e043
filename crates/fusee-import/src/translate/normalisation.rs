//! Builds batch normalisation, its statistics and its gradient from sums and arithmetic.

use fusee_graph::{
    Binary, Builder, DType, Dims, Error, Op, Result, Scalar, Value, Values, ensure, other_dims,
};

use super::formula::{Term, formula};
use super::indexing::leading;
use super::stablehlo::convert_each;
use super::step::Step;

/// The shape that is normalised, and the dimension that has one entry for each feature.
struct Batch {
    shape: Dims,
    feature: usize,
    epsilon: f64,
    /// Whether training hands the gradient [`Batch::reciprocal`] for the variance, as cuDNN does.
    saves_reciprocal: bool,
}

impl Batch {
    /// One number for each feature, repeated over the batch.
    fn spread<'f, 'b>(&self, x: Term<'f, 'b>) -> Term<'f, 'b> {
        x.with(|b, x| b.broadcast(x, &self.shape, &[self.feature]))
    }

    fn sum<'f, 'b>(&self, x: Term<'f, 'b>) -> Term<'f, 'b> {
        x.with(|b, x| {
            let zero = b.scalar(Scalar::from_int(b.dtype(x), 0));
            b.reduce(Binary::Add, x, zero, &other_dims(self.shape.len(), &[&[self.feature]]))
        })
    }

    /// How many elements each feature has.
    fn size(&self) -> f64 {
        let others = self.shape.iter().enumerate().filter(|&(dim, _)| dim != self.feature);
        others.map(|(_, &extent)| extent as f64).product()
    }

    /// The reciprocal of the standard deviation.
    fn reciprocal<'f, 'b>(&self, variance: Term<'f, 'b>) -> Term<'f, 'b> {
        (variance + self.epsilon).rsqrt()
    }

    /// `x` with a mean of zero and a variance of one.
    fn standard<'f, 'b>(&self, [x, mean, reciprocal]: [Term<'f, 'b>; 3]) -> Term<'f, 'b> {
        (x - self.spread(mean)) * self.spread(reciprocal)
    }
}

/// Epsilon and the feature dimension of a call of cuDNN: two constants after its `count` tensors.
fn trailing_constants(b: &Builder, step: &Step, count: usize) -> Result<(f64, usize)> {
    let constant = |x: Value| match b.node(x) {
        node if node.op == Op::Barrier => b.splat(node.args[node.position(x)]),
        _ => b.splat(x),
    };
    let read = || {
        let &[epsilon, feature] = step.args.get(count..)? else { return None };
        Some((constant(epsilon)?.to_f64()?, constant(feature)?.to_int()?.try_into().ok()?))
    };
    let missing = format!("it needs {count} tensors, a constant epsilon and a constant dimension");
    read().ok_or_else(|| Error::invalid(missing))
}

/// Applies `body` to the operands, in at least `f32`. Those at `whole` have the batch's shape.
fn normalise<const N: usize>(
    b: &mut Builder,
    step: &Step,
    whole: &[usize],
    body: impl FnOnce(&Batch, [Term; N]) -> Values,
) -> Result<Values> {
    let is_cudnn = step.operation.name.is("custom_call");
    let (operands, (epsilon, feature)): ([Value; N], _) = match is_cudnn {
        true => (leading(step)?, trailing_constants(b, step, N)?),
        false => (step.operands()?, (step.float("epsilon")?, step.natural("feature_index")?)),
    };
    let shape = b.shape(operands[0]);
    ensure!(feature < shape.len(), "its operand has no dimension {feature}");
    for (position, &operand) in operands.iter().enumerate() {
        let needed = if whole.contains(&position) { &shape[..] } else { &shape[feature..=feature] };
        let ty = b.ty(operand);
        ensure!(
            ty.shape[..] == *needed && ty.dtype.is_float(),
            "operand {position} cannot be {ty}"
        );
    }
    let batch = Batch { shape, feature, epsilon, saves_reciprocal: is_cudnn };
    let dtype = if b.dtype(operands[0]) == DType::F64 { DType::F64 } else { DType::F32 };
    let mut results = formula(b, operands, |terms| body(&batch, terms.map(|term| term.to(dtype))));
    convert_each(b, &mut results, &step.results)?;
    Ok(results)
}

pub(super) fn inference(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0], |batch, [x, scale, offset, mean, variance]| {
        let standard = batch.standard([x, mean, batch.reciprocal(variance)]);
        Values::from_slice(&[(standard * batch.spread(scale) + batch.spread(offset)).value])
    })
}

pub(super) fn training(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0], |batch, [x, scale, offset]| {
        let mean = batch.sum(x) / batch.size();
        let centred = x - batch.spread(mean);
        let variance = batch.sum(centred * centred) / batch.size();
        let reciprocal = batch.reciprocal(variance);
        let y = batch.standard([x, mean, reciprocal]) * batch.spread(scale) + batch.spread(offset);
        let saved = if batch.saves_reciprocal { reciprocal } else { variance };
        Values::from_slice(&[y.value, mean.value, saved.value])
    })
}

pub(super) fn gradient(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0, 4], |batch, [x, scale, mean, saved, dy]| {
        let reciprocal = if batch.saves_reciprocal { saved } else { batch.reciprocal(saved) };
        let standard = batch.standard([x, mean, reciprocal]);
        let (d_scale, d_offset) = (batch.sum(dy * standard), batch.sum(dy));
        let shared = (batch.spread(d_offset) + standard * batch.spread(d_scale)) / batch.size();
        let dx = (dy - shared) * batch.spread(scale * reciprocal);
        Values::from_slice(&[dx.value, d_scale.value, d_offset.value])
    })
}
