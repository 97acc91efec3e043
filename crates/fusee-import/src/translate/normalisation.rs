//! Builds batch normalisation, its statistics and its gradient from sums and arithmetic.

use fusee_graph::{
    Binary, Builder, DType, Dims, Result, Scalar, Value, Values, ensure, other_dims,
};

use super::formula::{Term, formula};
use super::stablehlo::convert_each;
use super::step::Step;

/// The shape that is normalised, and the dimension that has one entry for each feature.
struct Batch {
    shape: Dims,
    feature: usize,
    epsilon: f64,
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

    /// `x` with a mean of zero and a variance of one.
    fn standard<'f, 'b>(&self, [x, mean, variance]: [Term<'f, 'b>; 3]) -> Term<'f, 'b> {
        (x - self.spread(mean)) * self.spread((variance + self.epsilon).rsqrt())
    }
}

/// Applies `body` to the operands, in at least `f32`. Those at `whole` have the batch's shape.
fn normalise<const N: usize>(
    b: &mut Builder,
    step: &Step,
    whole: &[usize],
    body: impl FnOnce(&Batch, [Term; N]) -> Values,
) -> Result<Values> {
    let operands: [Value; N] = step.operands()?;
    let (shape, feature) = (b.shape(operands[0]), step.natural("feature_index")?);
    ensure!(feature < shape.len(), "its operand has no dimension {feature}");
    for (position, &operand) in operands.iter().enumerate() {
        let needed = if whole.contains(&position) { &shape[..] } else { &shape[feature..=feature] };
        let ty = b.ty(operand);
        ensure!(
            ty.shape[..] == *needed && ty.dtype.is_float(),
            "operand {position} cannot be {ty}"
        );
    }
    let batch = Batch { shape, feature, epsilon: step.float("epsilon")? };
    let dtype = if b.dtype(operands[0]) == DType::F64 { DType::F64 } else { DType::F32 };
    let mut results = formula(b, operands, |terms| body(&batch, terms.map(|term| term.to(dtype))));
    convert_each(b, &mut results, &step.results)?;
    Ok(results)
}

pub(super) fn inference(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0], |batch, [x, scale, offset, mean, variance]| {
        let y = batch.standard([x, mean, variance]) * batch.spread(scale) + batch.spread(offset);
        Values::from_slice(&[y.value])
    })
}

pub(super) fn training(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0], |batch, [x, scale, offset]| {
        let mean = batch.sum(x) / batch.size();
        let centred = x - batch.spread(mean);
        let variance = batch.sum(centred * centred) / batch.size();
        let y = batch.standard([x, mean, variance]) * batch.spread(scale) + batch.spread(offset);
        Values::from_slice(&[y.value, mean.value, variance.value])
    })
}

pub(super) fn gradient(b: &mut Builder, step: &Step) -> Result<Values> {
    normalise(b, step, &[0, 4], |batch, [x, scale, mean, variance, dy]| {
        let standard = batch.standard([x, mean, variance]);
        let (d_scale, d_offset) = (batch.sum(dy * standard), batch.sum(dy));
        let shared = (batch.spread(d_offset) + standard * batch.spread(d_scale)) / batch.size();
        let dx = (dy - shared) * batch.spread(scale * (variance + batch.epsilon).rsqrt());
        Values::from_slice(&[dx.value, d_scale.value, d_offset.value])
    })
}
