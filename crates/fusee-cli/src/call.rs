//! One call of a program: where its arguments and its infeed come from, and making it.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use fusee::internal::{self, Argument, Buffer, Call, Error, Result};
use fusee::{Device, Executable};
use fusee_graph::{DType, Feed, Graph, Literal, Op, Scalar, Type};
use fusee_reference::{Feeds, Sums};

use crate::figures::counted;
use crate::{npy, progress, random};

/// How many of the parameters' types an error lists.
const LISTED: usize = 8;

#[derive(Args, Clone)]
pub struct Sources {
    /// The next argument. Each array of a tuple is one, and a token needs none
    #[arg(long = "arg", value_name = "X.npy")]
    args: Vec<PathBuf>,
    /// Draw all the arguments from this seed
    #[arg(long, value_name = "SEED", conflicts_with = "args")]
    random: Option<u64>,
    /// The next array that `infeed` gives the program
    #[arg(long, value_name = "X.npy")]
    infeed: Vec<PathBuf>,
}

impl Sources {
    /// With the seed zero, if no arguments are given.
    pub fn or_random(self) -> Self {
        Self { random: self.random.or(self.args.is_empty().then_some(0)), ..self }
    }

    /// The arguments of `graph`. Each is read when it is asked for, so that only one is held twice.
    pub fn arguments<'s>(
        &'s self,
        graph: &Graph,
    ) -> Result<impl Iterator<Item = Result<Literal>> + use<'s>> {
        let types = graph.types(graph.parameters());
        let needed: Vec<_> = types.iter().filter(|ty| ty.dtype != DType::Token).collect();
        if self.random.is_none() && needed.len() != self.args.len() {
            let mut listed: Vec<_> = needed.iter().take(LISTED).map(|ty| ty.to_string()).collect();
            listed.extend((needed.len() > LISTED).then(|| "...".to_owned()));
            return Err(Error::invalid(format!(
                "the program takes {} ({}), and is given {}: use --arg for each, or --random",
                counted(needed.len(), "argument"),
                listed.join(", "),
                self.args.len(),
            )));
        }
        let (count, mut paths) = (types.len(), self.args.iter());
        Ok(types.into_iter().enumerate().map(move |(position, ty)| {
            progress::stage(format!("Preparing argument {} of {count}", position + 1));
            if ty.dtype == DType::Token {
                return Ok(Literal::new(ty, [])?);
            }
            let Some(path) = paths.next() else {
                return random::argument(&ty, self.random.unwrap_or_default(), position);
            };
            let given = npy::read(path, &[ty.dtype])?;
            if *given.ty() != ty {
                let (path, given) = (path.display(), given.ty());
                let message = format!("argument {position} must be {ty}, and {path} holds {given}");
                return Err(Error::invalid(message));
            }
            Ok(given)
        }))
    }

    pub fn infeed(&self, graph: &Graph) -> Result<Vec<Literal>> {
        let expected = if self.infeed.is_empty() { Vec::new() } else { infeed_types(graph) };
        self.infeed.iter().map(|path| npy::read(path, &expected)).collect()
    }
}

/// The element types that `graph` takes from its infeed.
fn infeed_types(graph: &Graph) -> Vec<DType> {
    let (mut types, mut pending, mut seen) = (Vec::new(), vec![graph], HashSet::new());
    while let Some(graph) = pending.pop() {
        for node in graph.nodes() {
            let inner = node.op.regions().iter().map(|region| &**region);
            pending.extend(inner.filter(|&region| seen.insert(region)));
            if let Op::CustomCall(call) = &node.op
                && call.feed() == Some(Feed::In)
            {
                let data = call.results.iter().filter(|ty| ty.dtype != DType::Token);
                types.extend(data.map(|&Type { dtype, .. }| dtype));
            }
        }
    }
    types.sort_unstable();
    types.dedup();
    types
}

/// Empties both of the device's feeds, and then makes `entries` all that its infeed will give.
pub fn fill_feeds(device: &Device, entries: &[Literal]) -> Result<()> {
    device.outfeed().reset();
    device.infeed().reset();
    for entry in entries {
        device.infeed().push(internal::upload(device, entry)?)?;
    }
    // A program that reads more than it was given fails, and does not wait.
    device.infeed().close();
    Ok(())
}

/// Runs a program to its end. The arguments that it marks as donated are used up.
pub fn execute(
    executable: &Executable,
    device: &Device,
    arguments: &[fusee::Buffer],
) -> Result<Vec<Buffer>> {
    let argument = |buffer| Argument { buffer: internal::runtime_buffer(buffer), keep: false };
    let arguments: Vec<_> = arguments.iter().map(argument).collect();
    let call = Call { queue: internal::queue(device), arguments: &arguments, context: &() };
    let execution = internal::runtime_executable(executable).execute(&[call])?.remove(0);
    execution.done.wait()?;
    Ok(execution.results)
}

/// Waits for a result, and copies it to the host.
pub fn download(result: &Buffer) -> Result<Literal> {
    Ok(Literal::new(result.ty().clone(), result.to_host()?)?)
}

/// What a program that has ended gave to the device's outfeed.
pub fn outfeed(device: &Device) -> impl Iterator<Item = Result<Literal>> {
    let outfeed = device.outfeed();
    outfeed.close();
    std::iter::from_fn(move || outfeed.pop().transpose()).map(|entry| internal::download(&entry?))
}

/// Runs `graph` in the reference interpreter. What it gives to its outfeed is left in `feeds`.
pub fn interpret(graph: &Graph, arguments: &[Literal], feeds: &mut Feeds) -> Result<Vec<Literal>> {
    // The interpreter has no pool that could refuse a value.
    let types = graph.nodes().iter().flat_map(|node| node.results()).map(|x| graph.ty(x));
    if let Some(largest) = types.max_by_key(|ty| ty.count())
        && Vec::<Scalar>::new().try_reserve_exact(largest.count()).is_err()
    {
        return Err(Error::invalid(format!("there is not enough memory for {largest}")));
    }
    progress::stage("Interpreting");
    Ok(fusee_reference::run_with_feeds(Sums::RoundedOnce, graph, arguments, feeds)?)
}
