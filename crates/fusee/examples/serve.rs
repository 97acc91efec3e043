//! Serves a model that JAX has exported, with no Python.
//!
//! ```text
//! python export_model.py model.mlirbc
//! echo 1 2 3 4 | cargo run --release -p fusee --example serve -- model.mlirbc [cuda]
//! ```
//!
//! The model takes one tensor of `f32` and gives one. Each line of input holds the elements of a
//! request, and each line of output those of its answer, or why there is none.

use std::error::Error;
use std::io::{self, BufRead, Write};
use std::path::Path;

use fusee::{Client, Device, Executable, Options, Program};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let options = Options::from_env()?;
    let (model, client) = match &arguments[..] {
        [model] => (model, Client::cpu(&options)?),
        [model, device] if device == "cuda" => (model, Client::cuda(&options)?),
        _ => return Err("usage: serve MODEL [cuda]".into()),
    };
    serve(&client.devices()[0], model.as_ref(), io::stdin().lock(), io::stdout().lock())
}

/// Answers each line of `requests`.
pub fn serve(
    device: &Device,
    model: &Path,
    requests: impl BufRead,
    mut out: impl Write,
) -> Result<()> {
    let model = device.compile(&Program::open(model)?)?;
    let ([input], [_]) = (model.parameters(), model.results()) else {
        return Err("the model must take one tensor and give one".into());
    };
    for request in requests.lines() {
        match answer(device, &model, input.dims(), &request?) {
            Ok(answer) => writeln!(out, "{answer}")?,
            Err(error) => writeln!(out, "error: {error}")?,
        }
    }
    Ok(())
}

fn answer(device: &Device, model: &Executable, dims: &[usize], request: &str) -> Result<String> {
    let numbers = request.split_whitespace().map(str::parse::<f32>);
    let input = device.upload(dims, &numbers.collect::<std::result::Result<Vec<_>, _>>()?)?;
    let output = model.run(&[&input])?[0].to_vec::<f32>()?;
    Ok(output.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))
}
