//! Chooses among ways of computing one thing by running them all, and remembers the choice.
//!
//! A candidate is rejected if it fails, writes outside its buffers, changes an operand, gives other
//! bits when it runs again, or disagrees with most of the others. The fastest of the rest wins.

mod bench;
mod launches;
#[cfg(test)]
mod tests;
mod values;

use std::fmt::Write;
use std::sync::Mutex;
use std::time::Duration;

use fusee_graph::Type;
use fusee_runtime::{Address, Error, Result};
use fusee_toolchain::{Shelf, Store};

use self::bench::{Bench, Guarded};
pub(crate) use self::launches::tune_launches;
use crate::driver::Gpu;
use crate::lock;

/// Starts a stored choice, which goes on with the winner's name. It ends in the format's version.
const FORMAT: &str = "fusee tuning 1\n";
/// A candidate is timed over enough runs to take about this long, but no more than `MOST_RUNS`.
const ENOUGH_TIME: Duration = Duration::from_millis(2);
const MOST_RUNS: u32 = 32;

/// Queues a candidate, given its operands, its results and its workspace.
type Run<'a> = dyn Fn(&[Address], &[Address], Address) -> Result<()> + Sync + 'a;

/// One way of computing a [`Problem`].
pub(crate) struct Candidate<'a> {
    /// It differs from the others', and changes if the code does.
    pub(crate) name: String,
    pub(crate) workspace_bytes: usize,
    pub(crate) run: Box<Run<'a>>,
}

/// What is computed.
pub(crate) struct Problem<'a> {
    pub(crate) name: String,
    pub(crate) operands: &'a [Type],
    pub(crate) results: &'a [Type],
}

impl Gpu {
    /// The position of the best of `candidates`.
    pub(crate) fn tune(&self, problem: &Problem, candidates: &[Candidate]) -> Result<usize> {
        /// Timings mean nothing beside another tuner's, whichever client it serves.
        static TUNING: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
        let _alone = lock(&TUNING[self.info.ordinal % TUNING.len()]);
        choose(self, self.toolchain.store(), problem, candidates)
    }
}

fn choose(
    bench: &dyn Bench,
    store: &Store,
    problem: &Problem,
    candidates: &[Candidate],
) -> Result<usize> {
    // Another release of a library, or of Fusee, has other candidates and so another key.
    let mut key = format!("{FORMAT}{}\n{}", bench.name(), problem.name);
    problem.operands.iter().for_each(|ty| _ = write!(key, "\n{ty}"));
    candidates.iter().for_each(|candidate| _ = write!(key, "\n{}", candidate.name));
    let known = || {
        let stored = store.get(Shelf::Tuning, key.as_bytes())?;
        let name = stored.strip_prefix(FORMAT.as_bytes())?;
        candidates.iter().position(|one| one.name.as_bytes() == name)
    };
    if let Some(known) = known() {
        return Ok(known);
    }
    // The processes that share the cache take turns too, and the last may have made this choice.
    let _alone = store.lock(bench.serial());
    if let Some(known) = known() {
        return Ok(known);
    }
    let best = compete(bench, problem, candidates)?;
    store.put(
        Shelf::Tuning,
        key.as_bytes(),
        format!("{FORMAT}{}", candidates[best].name).as_bytes(),
    );
    Ok(best)
}

/// The results of a candidate, and the time and position of each that agrees with them.
struct Party {
    results: Vec<Vec<u8>>,
    members: Vec<(Duration, usize)>,
}

fn compete(bench: &dyn Bench, problem: &Problem, candidates: &[Candidate]) -> Result<usize> {
    let operands = Vec::from_iter((1..).zip(problem.operands).map(|(i, ty)| values::random(ty, i)));
    let (mut parties, mut failures) = (Vec::<Party>::new(), String::new());
    for (position, candidate) in candidates.iter().enumerate() {
        let (results, time) = match examine(bench, &operands, problem.results, candidate) {
            Ok(outcome) => outcome,
            Err(why) => {
                _ = write!(failures, "\n  {}: {why}", candidate.name);
                continue;
            }
        };
        let agrees = |party: &&mut Party| {
            (0..results.len())
                .all(|i| values::agree(problem.results[i].dtype, &party.results[i], &results[i]))
        };
        match parties.iter_mut().find(agrees) {
            Some(party) => party.members.push((time, position)),
            None => parties.push(Party { results, members: vec![(time, position)] }),
        }
    }
    // Of equal parties this takes the first, which has the candidate that is taken untuned.
    let largest = parties.iter().rev().max_by_key(|party| party.members.len());
    let fastest = largest.and_then(|party| party.members.iter().min());
    fastest.map(|&(_, position)| position).ok_or_else(|| {
        Error::unsupported(format!("every candidate for {} failed:{failures}", problem.name))
    })
}

/// A candidate's results and the time of one run, or what it did wrong.
fn examine(
    bench: &dyn Bench,
    operands: &[Vec<u8>],
    results: &[Type],
    candidate: &Candidate,
) -> Result<(Vec<Vec<u8>>, Duration)> {
    let inputs: Vec<_> = operands.iter().map(|x| Guarded::of(bench, x)).collect::<Result<_>>()?;
    let outputs: Vec<_> =
        results.iter().map(|ty| Guarded::blank(bench, ty.bytes())).collect::<Result<_>>()?;
    let workspace = Guarded::blank(bench, candidate.workspace_bytes)?;
    let [from, to] =
        [&inputs, &outputs].map(|all| Vec::from_iter(all.iter().map(Guarded::address)));
    let scratch = workspace.address();
    let time = |runs| bench.time(runs, &|| (candidate.run)(&from, &to, scratch));
    let read = || outputs.iter().map(Guarded::read).collect::<Result<Vec<_>>>();

    // The first run may also load the code.
    time(1)?;
    let first = read()?;
    let runs = (ENOUGH_TIME.div_duration_f64(time(1)?) as u32).clamp(1, MOST_RUNS);
    let fastest = time(runs)?.min(time(runs)?) / runs;

    let fault = |text: &str| Err(Error::internal(text));
    for buffer in inputs.iter().chain(&outputs).chain([&workspace]) {
        if !buffer.has_intact_guards()? {
            return fault("it wrote outside its buffers");
        }
    }
    for (input, given) in inputs.iter().zip(operands) {
        if input.read()? != *given {
            return fault("it changed an operand");
        }
    }
    if read()? == first { Ok((first, fastest)) } else { fault("two runs gave different bits") }
}
