//! `fusee bisect`: finds the rewrite that makes a program's results differ from the reference's.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fusee::internal::{self, Result};
use fusee::{Client, Device};
use fusee_graph::{Literal, Scalar};
use fusee_plan::switches::{Rewrite, limited_to};

use crate::call::{self, Sources};
use crate::input::Input;
use crate::{FAILURE, SUCCESS, progress};

/// Finds the pass, and the rewrite, that makes a result wrong.
///
/// It runs the program in the reference interpreter, and then compiled with more or fewer of the
/// compiler's optional rewrites. The arguments are random unless they are given.
#[derive(Args)]
pub struct Options {
    /// StableHLO as text or bytecode, HLO text, or a saved executable
    file: PathBuf,
    /// Where to run it
    #[arg(long, value_enum, default_value_t = Kind::Cpu)]
    device: Kind,
    #[command(flatten)]
    sources: Sources,
    /// How far a float may be off, as a share of the largest finite element of its result
    #[arg(long, default_value_t = 1e-3, value_name = "SHARE")]
    tolerance: f64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// This machine's processor
    Cpu,
    /// The first NVIDIA GPU
    Cuda,
}

pub fn run(options: Options) -> Result<u8> {
    let input = Input::open(&options.file)?;
    input.require_one_device()?;
    let graph = &input.graph().graph;
    let arguments = options.sources.or_random().arguments(graph)?.collect::<Result<Vec<_>>>()?;
    let client = match options.device {
        Kind::Cpu => Client::cpu(&fusee::Options::from_env()?)?,
        Kind::Cuda => Client::cuda(&fusee::Options::from_env()?)?,
    };
    progress::stage("Interpreting");
    let expected = fusee_reference::run(graph, &arguments)?;
    let trial = |most: usize| -> Result<(Option<String>, Vec<Rewrite>)> {
        let (results, made) =
            limited_to(most, || results(&input, &client.devices()[0], &arguments));
        let pairs = results?.into_iter().zip(&expected).enumerate();
        let mut differences = pairs.filter_map(|(position, (got, expected))| {
            Some(format!("result {position}, {}", difference(&got, expected, options.tolerance)?))
        });
        Ok((differences.next(), made))
    };

    progress::stage("Bisecting");
    let (wrong, made) = trial(usize::MAX)?;
    let Some(mut wrong) = wrong else {
        return crate::print("The results agree with the reference's.\n").map(|()| SUCCESS);
    };
    if let (Some(wrong), _) = trial(0)? {
        let cause =
            "It differs with no optional rewrite: look at legalisation and code generation.";
        return crate::print(&format!("{wrong}\n{cause}\n")).map(|()| FAILURE);
    }
    let (mut good, mut bad) = (0, made.len());
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match trial(middle)?.0 {
            Some(difference) => (bad, wrong) = (middle, difference),
            None => good = middle,
        }
    }
    let Some(Rewrite { pass, operation, location }) = made.get(good) else {
        return crate::print(&format!("{wrong}\nIt differs from run to run.\n")).map(|()| FAILURE);
    };
    let (count, line) = (made.len(), location.as_str().unwrap_or("an unknown line"));
    crate::print(&format!(
        "{wrong}\nIt starts to differ with rewrite {bad} of {count}: the pass `{pass}` changes \
         {operation} at {line}.\nFUSEE_DISABLE={pass} turns that pass off.\n"
    ))?;
    Ok(FAILURE)
}

fn results(input: &Input, device: &Device, arguments: &[Literal]) -> Result<Vec<Literal>> {
    // Limits hold on one thread, so this compiles on its own.
    let compiled = internal::compile_program(input.graph().clone(), &[device], &())?;
    let buffers = arguments.iter().map(|argument| internal::upload(device, argument));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let results = call::execute(&internal::executable(compiled, device), device, &buffers)?;
    results.iter().map(|buffer| Ok(Literal::new(buffer.ty().clone(), buffer.to_host()?)?)).collect()
}

/// The real numbers in an element; none if it is not a float or complex.
fn numbers(element: Scalar) -> impl Iterator<Item = f64> {
    let parts = element.parts().map_or(vec![element], Vec::from);
    parts.into_iter().filter(|part| part.dtype.is_float()).filter_map(Scalar::to_f64)
}

/// The first element that is wrong, in words.
fn difference(got: &Literal, expected: &Literal, tolerance: f64) -> Option<String> {
    let dtype = expected.ty().dtype;
    let positions = 0..if expected.bytes().is_empty() { 0 } else { expected.ty().count() };
    let all = positions.clone().flat_map(|at| numbers(expected.get(at)));
    let allowed = tolerance * all.filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
    let is_near =
        |(x, y): (f64, f64)| x == y || x.is_nan() && y.is_nan() || (x - y).abs() <= allowed;
    let at = positions.into_iter().find(|&at| {
        let (x, y) = (got.get(at), expected.get(at));
        x != y && !(dtype.real().is_float() && numbers(x).zip(numbers(y)).all(is_near))
    })?;
    Some(format!("element {at}: {:?}, where the reference has {:?}", got.get(at), expected.get(at)))
}
