//! Builds cuDNN's convolutions, as XLA calls them, from the graph's one.
//!
//! The attributes of every call describe the forward convolution, whichever of its three tensors
//! the call computes.

use fusee_graph::{
    Binary, Builder, Conv, DType, Dims, Error, Op, Precision, Result, Type, Unary, Value, Window,
    ensure, inverse, other_dims, pick,
};
use serde_json::Value as Json;

use super::contraction::convolution_dims;
use super::formula::formula;
use super::indexing::windows;
use super::libraries::{Configuration, binary, main_result, scaled, sum_type};
use super::stablehlo::convert;
use super::step::Step;

/// Which call it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Forward,
    BiasActivation,
    BackwardInput,
    BackwardFilter,
}

impl Kind {
    pub fn of(target: &str) -> Option<Kind> {
        match target.strip_prefix("__cudnn$conv")? {
            "Forward" => Some(Kind::Forward),
            "BiasActivationForward" => Some(Kind::BiasActivation),
            "BackwardInput" => Some(Kind::BackwardInput),
            "BackwardFilter" => Some(Kind::BackwardFilter),
            _ => None,
        }
    }
}

/// One of the three tensors. In the layout NCHW_VECT_C it has one dimension with no label, which
/// is the inner part of its features.
struct Role {
    /// The labelled dimensions, in the order of [`Conv`]'s lists, and then any other.
    dims: Dims,
    vectorised: bool,
    shape: Dims,
}

impl Role {
    fn new(mut dims: Dims, ty: &Type) -> Result<Role> {
        let (labelled, shape) = (dims.len(), ty.shape.clone());
        let in_range = dims.iter().all(|&dim| dim < ty.rank());
        ensure!(in_range && ty.rank() <= labelled + 1, "its labels do not suit {ty}");
        dims.extend(other_dims(ty.rank(), &[&dims]));
        ensure!(dims.len() == ty.rank(), "its labels do not suit {ty}");
        Ok(Role { vectorised: dims.len() > labelled, dims, shape })
    }

    /// The order of the dimensions in which the parts of the features are adjacent.
    fn order(&self) -> Dims {
        let mut order = self.dims.clone();
        order[2..].rotate_right(usize::from(self.vectorised));
        order
    }

    /// The extents in the order of [`Conv`]'s lists, with all the features in one.
    fn extents(&self) -> Dims {
        let mut extents = pick(&self.shape, &self.order());
        if self.vectorised {
            let inner = extents.remove(2);
            extents[1] *= inner;
        }
        extents
    }

    /// `x`, with its features in one dimension.
    fn plain(&self, b: &mut Builder, x: Value) -> Value {
        if !self.vectorised {
            return x;
        }
        let adjacent = b.transpose(x, &self.order());
        b.reshape(adjacent, &self.extents())
    }

    /// Where the dimensions are in what [`Self::plain`] gives.
    fn plain_dims(&self) -> Dims {
        if self.vectorised { (0..self.dims.len() - 1).collect() } else { self.dims.clone() }
    }

    /// Undoes [`Self::plain`].
    fn restore(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if !self.vectorised {
            return Ok(x);
        }
        ensure!(
            b.shape(x) == self.extents(),
            "it gives {}, which is not what it declares",
            b.ty(x)
        );
        let cut = b.reshape(x, &pick(&self.shape, &self.order()));
        Ok(b.transpose(cut, &inverse(&self.order())))
    }
}

/// `dims` with the first two exchanged.
fn swapped(mut dims: Dims) -> Dims {
    dims.swap(0, 1);
    dims
}

/// How far `count` elements reach when they are `step` apart.
fn reach(count: usize, step: usize) -> i64 {
    if count == 0 { 0 } else { ((count - 1) * step + 1) as i64 }
}

pub(super) fn convolution(
    b: &mut Builder,
    step: &Step,
    kind: Kind,
    configuration: &Configuration,
) -> Result<Value> {
    let counts = if kind == Kind::BiasActivation { 3..=4 } else { 2..=2 };
    ensure!(counts.contains(&step.args.len()), "it cannot have {} operands", step.args.len());
    if configuration.get("reordered_int8_nchw_vect") == &Json::Bool(true) {
        return Err(Error::unsupported("filters that cuDNN has reordered"));
    }
    let result = main_result(step)?;
    // Of the input, the filter and the output: which are the operands, and which is the result.
    let [first, second, computed] = match kind {
        Kind::Forward | Kind::BiasActivation => [0, 1, 2],
        Kind::BackwardInput => [2, 1, 0],
        Kind::BackwardFilter => [0, 2, 1],
    };
    let mut types = [result.clone(), result.clone(), result.clone()];
    (types[first], types[second]) = (b.ty(step.args[0]).clone(), b.ty(step.args[1]).clone());
    let dims = convolution_dims(step)?;
    let role = |which: usize| Role::new(dims[which].clone(), &types[which]);
    let roles = [role(0)?, role(1)?, role(2)?];
    let [input, filter, output] = roles.each_ref().map(Role::extents);

    let padding = step.integers("padding")?;
    let mut conv = Conv {
        input_dims: roles[0].plain_dims(),
        filter_dims: roles[1].plain_dims(),
        output_dims: roles[2].plain_dims(),
        windows: windows(step, &filter[2..], &padding, ["lhs_dilation", "rhs_dilation"])?,
        feature_groups: step.natural_or("feature_group_count", 1)?,
        batch_groups: 1,
        dtype: sum_type(types[first].dtype),
        precision: Precision::Default,
    };
    if step.natural_or("batch_group_count", 1)? != 1 {
        return Err(Error::unsupported("groups of the batch in a call of cuDNN"));
    }
    if step.asks_for_highest_precision() {
        conv.precision = Precision::Highest;
    }
    check(&conv, [&input, &filter, &output])?;

    let spatial = &conv.filter_dims[2..];
    let reversal = step.integers_or("window_reversal", spatial.len(), 0)?;
    // The gradient of the input meets the filter backwards.
    let backwards = |&(_, flag): &(&usize, i64)| (flag != 0) != (kind == Kind::BackwardInput);
    let reversed: Dims = spatial.iter().zip(reversal).filter(backwards).map(|(&d, _)| d).collect();
    let x = roles[first].plain(b, step.args[0]);
    let mut y = roles[second].plain(b, step.args[1]);
    if kind != Kind::BackwardFilter {
        y = b.reverse(y, &reversed);
    }
    match kind {
        Kind::Forward | Kind::BiasActivation => {}
        Kind::BackwardInput => y = to_input_gradient(b, &mut conv, y, [&input, &filter, &output]),
        Kind::BackwardFilter => to_filter_gradient(&mut conv, [&input, &output]),
    }
    let mut sum = b.try_add(Op::Conv(Box::new(conv)), &[x, y])?[0];
    if kind == Kind::BackwardFilter {
        sum = b.reverse(sum, &reversed);
    }

    let scale =
        if configuration.is_absent() { 1.0 } else { configuration.number("conv_result_scale")? };
    if kind != Kind::BiasActivation && scale == 1.0 && b.dtype(sum) == result.dtype {
        return roles[computed].restore(b, sum);
    }
    let real = if b.dtype(sum) == DType::F64 { DType::F64 } else { DType::F32 };
    ensure!(!b.dtype(sum).is_complex(), "its operands cannot be complex");
    sum = b.convert(sum, real);
    sum = scaled(b, sum, scale)?;
    if kind == Kind::BiasActivation {
        sum = add_bias(b, step, sum, &roles[2], configuration)?;
        sum = activate(b, sum, configuration)?;
    }
    // A conversion to an integer saturates.
    if result.dtype.is_integer() {
        sum = formula(b, [sum], |[sum]| sum.round().value);
    }
    let converted = convert(b, sum, result.dtype)?;
    roles[computed].restore(b, converted)
}

/// Checks that the forward convolution takes and gives tensors of these extents.
fn check(conv: &Conv, [input, filter, output]: [&Dims; 3]) -> Result<()> {
    let mut b = Builder::new();
    let mut parameter = |extents: &Dims, dims: &Dims| {
        b.try_parameter(Type::new(DType::F32, &pick(extents, &inverse(dims))))
    };
    let args = [parameter(input, &conv.input_dims)?, parameter(filter, &conv.filter_dims)?];
    let made = b.try_add(Op::Conv(Box::new(conv.clone())), &args)?[0];
    let made = pick(&b.shape(made), &conv.output_dims);
    ensure!(made == *output, "the output's extents are {made:?}, not {output:?}");
    Ok(())
}

/// Makes `conv` take the output's gradient and the filter that this gives, and give the input's.
fn to_input_gradient(
    b: &mut Builder,
    conv: &mut Conv,
    mut weights: Value,
    [input, filter, output]: [&Dims; 3],
) -> Value {
    for (window, (&given, &made)) in conv.windows.iter_mut().zip(input.iter().zip(output).skip(2)) {
        let Window { size, stride, low, input_dilation, dilation, .. } = *window;
        let high = reach(given, input_dilation) - reach(made, stride) + low;
        let low = reach(size, dilation) - 1 - low;
        *window = Window { stride: input_dilation, input_dilation: stride, low, high, ..*window };
    }
    std::mem::swap(&mut conv.input_dims, &mut conv.output_dims);
    let groups = conv.feature_groups;
    if groups > 1 {
        // The groups move from the filter's output features to its input features.
        let (outputs, inputs, window) = (filter[0] / groups, filter[1], &filter[2..]);
        let count = window.iter().product();
        weights = b.transpose(weights, &conv.filter_dims);
        weights = b.reshape(weights, &[groups, outputs, inputs, count]);
        weights = b.transpose(weights, &[1, 0, 2, 3]);
        weights = b.reshape(weights, &[&[outputs, groups * inputs], window].concat());
        conv.filter_dims = (0..filter.len()).collect();
    }
    conv.filter_dims.swap(0, 1);
    weights
}

/// Makes `conv` take the input and the output's gradient, and give the filter's.
fn to_filter_gradient(conv: &mut Conv, [input, output]: [&Dims; 2]) {
    for (window, (&given, &made)) in conv.windows.iter_mut().zip(input.iter().zip(output).skip(2)) {
        let Window { size, stride, low, input_dilation, dilation, .. } = *window;
        let needed = reach(made, stride) + reach(size, dilation) - 1;
        let high = needed - reach(given, input_dilation) - low;
        *window = Window { size: made, stride: dilation, dilation: stride, high, ..*window };
    }
    *conv = Conv {
        input_dims: swapped(conv.input_dims.clone()),
        filter_dims: swapped(conv.output_dims.clone()),
        output_dims: swapped(conv.filter_dims.clone()),
        feature_groups: 1,
        batch_groups: conv.feature_groups,
        ..conv.clone()
    };
}

/// Adds the scaled side input, if there is one, and a bias for each feature.
fn add_bias(
    b: &mut Builder,
    step: &Step,
    mut sum: Value,
    output: &Role,
    configuration: &Configuration,
) -> Result<Value> {
    let (Type { dtype, shape }, scale) =
        (b.ty(sum).clone(), configuration.number("side_input_scale")?);
    if let Some(&side) = step.args.get(3).filter(|_| scale != 0.0) {
        ensure!(
            b.shape(side) == output.shape,
            "the side input {} is not of the result's shape",
            b.ty(side)
        );
        let side = output.plain(b, side);
        let side = convert(b, side, dtype)?;
        let side = scaled(b, side, scale)?;
        sum = binary(b, Binary::Add, sum, side)?;
    }
    let feature = output.plain_dims()[1];
    let bias = convert(b, step.args[2], dtype)?;
    ensure!(
        b.ty(bias).count() == shape[feature],
        "the bias does not have one entry for each feature"
    );
    let bias = b.reshape(bias, &shape[feature..=feature]);
    let bias = b.broadcast(bias, &shape, &[feature]);
    binary(b, Binary::Add, sum, bias)
}

fn activate(b: &mut Builder, x: Value, configuration: &Configuration) -> Result<Value> {
    const MODES: [&str; 9] = [
        "kNone",
        "kSigmoid",
        "kRelu",
        "kRelu6",
        "kReluX",
        "kTanh",
        "kBandPass",
        "kElu",
        "kLeakyRelu",
    ];
    let mode = configuration.choice("activation_mode", &MODES)?;
    let slope = configuration.number("leakyrelu_alpha")?;
    formula(b, [x], |[x]| {
        let y = match mode {
            "kNone" => x,
            "kSigmoid" => x.with(|b, x| b.unary(Unary::Logistic, x)),
            "kRelu" => x.max(0.0),
            "kRelu6" => x.max(0.0).min(6.0),
            "kTanh" => x.with(|b, x| b.unary(Unary::Tanh, x)),
            "kElu" => x.unless(x.lt(0.0), x.expm1()),
            "kLeakyRelu" => x.unless(x.lt(0.0), x * slope),
            _ => return Err(Error::unsupported(format!("the activation {mode}"))),
        };
        Ok(y.value)
    })
}
