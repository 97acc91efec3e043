//! Translates custom calls: to graph operations where the target is known, and else to a call.

use fusee_graph::{
    self as graph, Builder, CustomCall, DType, Dims, Error, Literal, Op, Result, Scalar, Type,
    Values, ensure,
};

use super::formula::filled;
use super::step::{Step, bad_attribute, naturals};
use super::{attention, chlo, contraction, linalg, loops, lstm, one, random, sparse};
use super::{hlo, layout, libraries};
use crate::limits::Size;
use crate::module::{Attribute, Dense, MAX_DEPTH, Module};

/// How the names of cuDNN's attention targets start.
const ATTENTION: &str = "__cudnn$fmha";

pub(super) fn translate(b: &mut Builder, target: &str, step: &mut Step) -> Result<Values> {
    let configuration = ["mhlo.backend_config", "backend_config", "mhlo.attributes"]
        .into_iter()
        .filter_map(|name| step.attribute(name))
        .find(|attribute| matches!(attribute, Attribute::Dictionary(_)));
    if let Some(results) = libraries::translate(b, target, step).map_err(|e| named(e, target))? {
        return Ok(results);
    }
    let own = std::mem::replace(&mut step.configuration, configuration);
    if let Some(results) = known(b, target, step).map_err(|error| named(error, target))? {
        return Ok(results);
    }
    step.configuration = own;
    foreign(b, target, step, configuration).map_err(|error| named(error, target))
}

fn named(error: Error, target: &str) -> Error {
    Error { message: format!("stablehlo.custom_call @{target}: {}", error.message), ..error }
}

fn known(b: &mut Builder, target: &str, step: &Step) -> Result<Option<Values>> {
    let results = match target {
        // Where a value lies, and how it is laid out, do not change it.
        "Sharding"
        | "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "Pin"
        | "Unpin"
        | "MoveToHost"
        | "MoveToDevice"
        | "InspectSharding" => Ok(step.args.iter().copied().take(step.results.len()).collect()),
        "AllocateBuffer" | "CreateBuffer" => one(filled(b, &step.result()?, 0.0)),
        // These only guide XLA's passes.
        "dce_sink" | "control_dep" => Ok(Values::new()),
        "CustomSPMDPartitioning" | "fused" | "__cudnn$fusion" => {
            b.try_add(Op::Call(step.regions::<1>()?[0].clone()), &step.args)
        }
        "ApproxTopK" => approximate_top_k(b, step),
        "mhlo.topk" => chlo::translate(b, "top_k", step),
        "TopK" => {
            let k = step.results.first().and_then(|ty| ty.shape.last().copied());
            hlo::top_k(b, step, k.unwrap_or(0), true)
        }
        "mhlo.erf" => chlo::translate(b, "erf", step),
        "mhlo.tan" => chlo::translate(b, "tan", step),
        "cpu_lgamma_ffi" | "cu_lgamma_ffi" => chlo::translate(b, "lgamma", step),
        "cpu_digamma_ffi" | "cu_digamma_ffi" => chlo::translate(b, "digamma", step),
        "__op$block_scaled_dot" => one(contraction::block_scaled_dot(b, step)?),
        "cudnn_rnn_ffi" | "cudnn_rnn_ffi_v2" => lstm::forward(b, step),
        "cudnn_rnn_bwd_ffi" | "cudnn_rnn_bwd_ffi_v2" => lstm::backward(b, step),
        "cu_threefry2x32_ffi" => random::threefry_call(b, step),
        "cu_lu_pivots_to_permutation" => one(loops::pivots_to_permutation(b, step)?),
        "cu_cholesky_update_ffi" => loops::cholesky_update(b, step),
        "cusparse_gtsv2_ffi" => one(loops::solve_tridiagonal(b, step.operands()?, false)?[0]),
        "tridiagonal_solve_perturbed_ffi" | "cu_tridiagonal_solve_perturbed" => {
            one(loops::solve_tridiagonal(b, step.operands()?, true)?[0])
        }
        "mosaic_gpu"
        | "mosaic_gpu_v2"
        | "tpu_custom_call"
        | "triton_kernel_call"
        | "triton_kernel_call_ffi"
        | "__gpu$xla.gpu.triton" => {
            Err(Error::unsupported("Pallas and Triton kernels, except with interpret=True"))
        }
        _ if target.starts_with(ATTENTION) => {
            attention::translate(b, &target[ATTENTION.len()..], step)
        }
        _ => match sparse::call(b, target, step)? {
            Some(results) => Ok(results),
            None => return linalg::library_call(b, target, step),
        },
    };
    results.map(Some)
}

/// The exact answer is the best of the approximate ones: sorts, and keeps as many as are declared.
fn approximate_top_k(b: &mut Builder, step: &Step) -> Result<Values> {
    let ([comparator], dim) = (step.regions()?, step.natural("reduction_dim")?);
    let sorted = b.try_add(Op::Sort(dim, comparator), &step.args[..step.args.len() / 2])?;
    let available = b.ty(sorted[0]).shape[dim];
    let kept = step.results.first().and_then(|ty| ty.shape.get(dim).copied()).unwrap_or(0);
    ensure!(kept <= available, "it keeps {kept} elements of {available}");
    Ok(sorted.iter().map(|&x| b.slice_dim(x, dim, 0, kept)).collect())
}

/// A call of code that the device looks up by name.
fn foreign(
    b: &mut Builder,
    target: &str,
    step: &Step,
    configuration: Option<&Attribute>,
) -> Result<Values> {
    let module = step.module;
    module.count(Size::bytes(target.len()))?;
    let attributes = match (configuration, step.attribute("backend_config")) {
        (Some(dictionary), _) => entries(module, dictionary, 0)?,
        (None, Some(Attribute::String(bytes))) if !bytes.is_empty() => {
            module.count(Size::bytes(bytes.len()))?;
            vec![("backend_config".to_owned(), graph::Attribute::Bytes(bytes.to_vec()))]
        }
        _ => Vec::new(),
    };
    let alias = |alias: &Attribute| match alias {
        Attribute::Alias { result_path, operand } if result_path.len() <= 1 => {
            Ok((*operand as usize, result_path.first().map_or(0, |&result| result as usize)))
        }
        _ => Err(bad_attribute("output_operand_aliases")),
    };
    let aliases = module
        .elements(step.attribute("output_operand_aliases"))
        .map(alias)
        .collect::<Result<_>>()?;

    // The code sees each logical shape, over elements in the order that it asks for.
    let mut args = step.args.clone();
    let orders = storage_orders(step, "operand_layouts", &b.types(&args))?;
    for (arg, order) in args.iter_mut().zip(orders) {
        *arg = b.store_in_order(*arg, &order);
    }
    let call = CustomCall {
        target: target.to_owned(),
        attributes,
        results: step.results.to_vec(),
        aliases,
        has_effects: step.flag("has_side_effect")?,
    };
    let mut results = b.try_add(Op::CustomCall(Box::new(call)), &args)?;
    for (result, order) in
        results.iter_mut().zip(storage_orders(step, "result_layouts", &step.results)?)
    {
        *result = b.load_in_order(*result, &order);
    }
    Ok(results)
}

/// For each of `types` that has a layout, its dimensions from the outermost in storage.
pub(super) fn storage_orders(step: &Step, name: &str, types: &[Type]) -> Result<Vec<Dims>> {
    let order = |(layout, ty): (&Attribute, &Type)| {
        let dims = step.module.integers(layout).ok_or_else(|| bad_attribute(name))?;
        layout::order(naturals(&dims, name)?, ty)
    };
    step.module.elements(step.attribute(name)).zip(types).map(order).collect()
}

fn entries(
    module: &Module,
    dictionary: &Attribute,
    depth: usize,
) -> Result<Vec<(String, graph::Attribute)>> {
    if depth == MAX_DEPTH {
        return Err(Error::limit(format!("its attributes nest over {MAX_DEPTH} deep")));
    }
    let mut converted = Vec::new();
    for (name, value) in module.entries(dictionary) {
        let (copied, repeats) = match value {
            Attribute::Dense(ty, _) => (0, module.tensor_type(*ty)?.count()),
            Attribute::String(bytes) | Attribute::DenseArray(_, bytes) => (bytes.len(), 0),
            _ => (0, 0),
        };
        // An entry is as large as two parts. Each element of a repeated value is made one by one.
        module.count(Size::bytes(name.len() + copied).plus(Size::parts(2 + repeats)))?;
        let dtype = |ty: Option<_>, default| ty.map_or(Ok(default), |ty| module.real_dtype(ty));
        let value = match *value {
            Attribute::Bool(value) => {
                graph::Attribute::Scalar(Scalar::from_int(DType::Bool, value.into()))
            }
            Attribute::Integer(value, ty) => {
                graph::Attribute::Scalar(Scalar::from_int(dtype(ty, DType::I64)?, value.into()))
            }
            Attribute::Float(value, ty) => {
                graph::Attribute::Scalar(Scalar::from_f64(dtype(ty, DType::F64)?, value))
            }
            Attribute::String(ref bytes) => graph::Attribute::Bytes(bytes.to_vec()),
            Attribute::DenseArray(ty, ref bytes) => {
                graph::Attribute::Array(module.dense_array(ty, bytes)?)
            }
            Attribute::Dense(ty, ref bytes) => {
                graph::Attribute::Array(match module.dense(ty, bytes)? {
                    Dense::Splat(ty, scalar) => Literal::from_fn(ty, |_| scalar),
                    Dense::Whole(literal) => literal,
                })
            }
            Attribute::Dictionary(_) => {
                graph::Attribute::Dictionary(entries(module, value, depth + 1)?)
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "the kind of value that the attribute {name} has"
                )));
            }
        };
        converted.push((name.to_owned(), value));
    }
    converted.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(converted)
}
