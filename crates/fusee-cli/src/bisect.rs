//! `fusee bisect`: finds the rewrite that makes a program's results differ from the reference's.

use std::path::PathBuf;

use clap::Args;
use fusee::Device;
use fusee::internal::{self, Result};
use fusee_graph::{Literal, Scalar};
use fusee_plan::switches::{Rewrite, limited_to};
use fusee_reference::Feeds;

use crate::call::{self, Sources};
use crate::device::Hardware;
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
    #[arg(long, value_enum, default_value = "cpu")]
    device: Hardware,
    #[command(flatten)]
    sources: Sources,
    /// How far a float may be off, as a share of the largest finite element of its result
    #[arg(long, default_value_t = 1e-3, value_name = "SHARE", value_parser = share)]
    tolerance: f64,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&share| share >= 0.0)
        .ok_or("it must be a number that is not negative")
}

/// All that a call gives: its results, and then its outfeed.
type Outputs = [Vec<Literal>; 2];

pub fn run(options: Options) -> Result<u8> {
    let input = Input::open(&options.file)?;
    let (graph, sources) = (input.for_one_device()?, options.sources.or_random());
    let arguments = sources.arguments(graph)?.collect::<Result<Vec<_>>>()?;
    let infeed = sources.infeed(graph)?;
    let client = options.device.open(&fusee::Options::from_env()?)?;
    let mut feeds = Feeds { infeed: infeed.iter().cloned().collect(), outfeed: Vec::new() };
    let expected = [call::interpret(graph, &arguments, &mut feeds)?, feeds.outfeed];
    let trial = |most: usize| -> Result<(Option<String>, Vec<Rewrite>)> {
        let (got, made) =
            limited_to(most, || outputs(&input, &client.devices()[0], &arguments, &infeed));
        Ok((first_difference(&got?, &expected, options.tolerance), made))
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

fn outputs(
    input: &Input,
    device: &Device,
    arguments: &[Literal],
    infeed: &[Literal],
) -> Result<Outputs> {
    // Limits hold on one thread, so this compiles on its own.
    let compiled = internal::compile_program(input.graph().clone(), &[device], &())?;
    let buffers = arguments.iter().map(|argument| internal::upload(device, argument));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    call::fill_feeds(device, infeed)?;
    let results = call::execute(&internal::executable(compiled, device), device, &buffers)?;
    let results = results.iter().map(call::download).collect::<Result<_>>()?;
    Ok([results, call::outfeed(device).collect::<Result<_>>()?])
}

/// The first output that is wrong, in words.
fn first_difference(got: &Outputs, expected: &Outputs, tolerance: f64) -> Option<String> {
    let mut kinds = ["result", "outfeed"].into_iter().zip(got.iter().zip(expected));
    kinds.find_map(|(kind, (got, expected))| {
        if !got.iter().map(Literal::ty).eq(expected.iter().map(Literal::ty)) {
            return Some(format!("the {kind} has other arrays than the reference's"));
        }
        got.iter().zip(expected).enumerate().find_map(|(position, (got, expected))| {
            Some(format!("{kind} {position}, {}", difference(got, expected, tolerance)?))
        })
    })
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
