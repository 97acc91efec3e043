//! Builds the calls of NVIDIA's libraries in XLA's dumps from graph operations, for any device.

use fusee_graph::{
    Binary, Builder, DType, Dims, Dot, Elementwise, Error, Linalg, Op, Precision, Result, Scalar,
    Type, Value, Values, ensure,
};
use serde_json::Value as Json;

use super::formula::filled;
use super::stablehlo::convert;
use super::step::{Step, bad_attribute};
use super::{cudnn, linalg, normalisation};
use crate::module::Attribute;

/// The results of the call, if `target` is one of these.
pub(super) fn translate(b: &mut Builder, target: &str, step: &Step) -> Result<Option<Values>> {
    let configuration = || Configuration::of(step);
    let mut results = match target {
        "__cublas$gemm" | "__cublas$lt$matmul" => [gemm(b, step, &configuration()?)?][..].into(),
        "__cusolver$cholesky" => {
            let lower = configuration()?.get("lower") == &Json::Bool(true);
            let mut made = linalg::routine(b, Linalg::Cholesky { lower }, &step.args)?;
            let [_, scratch, _] = step.result_types()?;
            made.insert(1, filled(b, &scratch, 0.0));
            made
        }
        "__cudnn$batchNormalizationForwardInference" => normalisation::inference(b, step)?,
        "__cudnn$batchNormalizationForwardTraining" => normalisation::training(b, step)?,
        "__cudnn$batchNormalizationBackward" => normalisation::gradient(b, step)?,
        _ => match cudnn::Kind::of(target) {
            Some(kind) => [cudnn::convolution(b, step, kind, &configuration()?)?][..].into(),
            None => return Ok(None),
        },
    };
    // A further result is scratch space.
    let scratch = step.results.iter().skip(results.len()).take(1);
    results.extend(scratch.map(|ty| filled(b, ty, 0.0)));
    Ok(Some(results))
}

/// A call's `backend_config`: a protocol buffer as JSON, in which an absent field is zero.
pub(super) struct Configuration(Json);

/// The field `name` of an object, which may be spelt in camel case.
fn field<'j>(object: &'j Json, name: &str) -> &'j Json {
    let letters = |key: &str| key.replace('_', "").to_ascii_lowercase();
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| letters(key) == letters(name)).map_or(&Json::Null, |(_, value)| value)
}

/// A number, which may be in quotes.
fn number(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

impl Configuration {
    fn of(step: &Step) -> Result<Self> {
        let text = step.attribute("backend_config").and_then(Attribute::as_str);
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self(Json::Null)) };
        let whole: Json = serde_json::from_str(text)
            .map_err(|why| Error::invalid(format!("its backend_config is not JSON: {why}")))?;
        // Newer dumps wrap it.
        let inner = ["gemm_backend_config", "cudnn_conv_backend_config"].map(|n| field(&whole, n));
        Ok(Self(inner.into_iter().find(|inner| inner.is_object()).unwrap_or(&whole).clone()))
    }

    pub fn is_absent(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self, name: &str) -> &Json {
        field(&self.0, name)
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        let value = self.get(name);
        if value.is_null() { Ok(0.0) } else { number(value).ok_or_else(|| bad_attribute(name)) }
    }

    /// An enumerator, which is given by its name or by its position in `names`.
    pub fn choice<'s>(&'s self, name: &str, names: &[&'s str]) -> Result<&'s str> {
        match (self.number(name), self.get(name).as_str()) {
            (Ok(position), _) => names.get(position as usize).copied(),
            (_, named) => named,
        }
        .ok_or_else(|| bad_attribute(name))
    }
}

/// The type in which a call whose operands are `dtype` adds its products.
pub(super) fn sum_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_narrow_float() => DType::F32,
        _ if dtype.is_integer() && dtype.bits() < 32 => DType::I32,
        _ => dtype,
    }
}

/// The type of a call's first result.
pub(super) fn main_result(step: &Step) -> Result<Type> {
    step.results.first().cloned().map_or_else(|| step.result(), Ok)
}

pub(super) fn binary(b: &mut Builder, op: Binary, x: Value, y: Value) -> Result<Value> {
    Ok(b.try_add(Op::Elementwise(Elementwise::Binary(op)), &[x, y])?[0])
}

/// `x` times a real number.
pub(super) fn scaled(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    let factor = b.float_like(x, factor);
    binary(b, Binary::Mul, x, factor)
}

/// `alpha * dot(a, b) + beta * c`
fn gemm(b: &mut Builder, step: &Step, configuration: &Configuration) -> Result<Value> {
    let (result, beta) = (main_result(step)?, configuration.number("beta")?);
    let epilogue = configuration.choice("epilogue", &["DEFAULT", "BIAS", "RELU"])?;
    if !matches!(epilogue, "DEFAULT" | "RELU") {
        return Err(Error::unsupported(format!("the epilogue {epilogue}")));
    }
    let counts = if beta == 0.0 { 2..=3 } else { 3..=3 };
    ensure!(counts.contains(&step.args.len()), "it cannot have {} operands", step.args.len());

    let numbers = configuration.get("dot_dimension_numbers");
    let dims = |name: &str| {
        let list = field(numbers, name).as_array().into_iter().flatten();
        let dims = list.map(|dim| number(dim).filter(|&dim| dim >= 0.0).map(|dim| dim as usize));
        dims.collect::<Option<Dims>>().ok_or_else(|| bad_attribute(name))
    };
    let levels = field(configuration.get("precision_config"), "operand_precision").as_array();
    let highest = levels.into_iter().flatten().any(|level| level == "HIGHEST" || level == 2);
    let dtype = sum_type(b.dtype(step.args[0]));
    let dot = Dot {
        batch: [dims("lhs_batch_dimensions")?, dims("rhs_batch_dimensions")?],
        contracted: [dims("lhs_contracting_dimensions")?, dims("rhs_contracting_dimensions")?],
        dtype,
        precision: if highest { Precision::Highest } else { Precision::Default },
    };
    let product = b.try_add(Op::Dot(Box::new(dot)), &step.args[..2])?[0];

    let (real, imaginary) =
        (configuration.number("alpha_real")?, configuration.number("alpha_imag")?);
    let mut sum = if imaginary == 0.0 {
        scaled(b, product, real)?
    } else {
        ensure!(dtype.is_complex(), "alpha is complex, and the operands are not");
        let shape = b.shape(product);
        let parts = [real, imaginary].map(|x| b.full(&shape, Scalar::from_f64(dtype.real(), x)));
        let alpha = b.binary(Binary::Complex, parts[0], parts[1]);
        b.binary(Binary::Mul, product, alpha)
    };
    if beta != 0.0 {
        let c = convert(b, step.args[2], dtype)?;
        let c = scaled(b, c, beta)?;
        sum = binary(b, Binary::Add, sum, c)?;
    }
    if epilogue == "RELU" {
        let zero = b.int_like(sum, 0);
        sum = binary(b, Binary::Max, sum, zero)?;
    }
    convert(b, sum, result.dtype)
}
