//! Times calls of one executable, whole and step by step.

use std::collections::HashMap;
use std::time::Instant;

use fusee::internal::trace;
use fusee::internal::{self, Result};
use fusee::{Buffer, Device, Executable};
use fusee_graph::Literal;
use fusee_plan::Step;

use crate::call;

/// The most calls whose steps are timed.
const TRACED_CALLS: usize = 9;

/// An executable with all that a call of it takes.
pub struct Bench<'e> {
    device: &'e Device,
    executable: &'e Executable,
    arguments: Vec<Buffer>,
    /// The arguments that a call uses up, after their positions.
    donated: Vec<(usize, Literal)>,
    infeed: Vec<Literal>,
}

/// For each step that ran: how often it did in a call, and the seconds of all those runs.
pub struct Times(HashMap<usize, (f64, f64)>);

impl Times {
    pub fn of(&self, step: &Step) -> Option<(f64, f64)> {
        self.0.get(&trace::identity(step)).copied()
    }

    pub fn total(&self) -> f64 {
        self.0.values().map(|&(_, seconds)| seconds).sum()
    }
}

/// Sorts `values`, of which there is at least one, and gives the middle one.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}

impl<'e> Bench<'e> {
    pub fn new(
        device: &'e Device,
        executable: &'e Executable,
        arguments: impl Iterator<Item = Result<Literal>>,
        infeed: Vec<Literal>,
    ) -> Result<Self> {
        let results = &internal::runtime_executable(executable).plan().results;
        let mut bench =
            Self { device, executable, arguments: Vec::new(), donated: Vec::new(), infeed };
        for (position, argument) in arguments.enumerate() {
            let argument = argument?;
            bench.arguments.push(internal::upload(device, &argument)?);
            if results.iter().any(|result| result.reuses == Some(position)) {
                bench.donated.push((position, argument));
            }
        }
        Ok(bench)
    }

    /// Makes a call, and gives its seconds. Putting back what it uses up is not counted.
    pub fn call(&mut self) -> Result<f64> {
        call::fill_feeds(self.device, &self.infeed)?;
        self.arguments.iter().try_for_each(Buffer::wait)?;
        let start = Instant::now();
        let results = call::execute(self.executable, self.device, &self.arguments)?;
        let seconds = start.elapsed().as_secs_f64();
        drop(results);
        for (position, argument) in &self.donated {
            self.arguments[*position] = internal::upload(self.device, argument)?;
        }
        Ok(seconds)
    }

    /// Each step's median over at most this many calls.
    pub fn steps(&mut self, calls: usize) -> Result<Times> {
        let mut samples = HashMap::<usize, (f64, Vec<f64>)>::new();
        for _ in 0..calls.min(TRACED_CALLS) {
            trace::start();
            let outcome = self.call();
            let spans = trace::stop();
            outcome?;
            let mut sums = HashMap::<usize, (f64, f64)>::new();
            for span in spans.iter().filter(|span| span.step.is_some()) {
                let (runs, seconds) = sums.entry(span.identity).or_default();
                *runs += 1.0;
                *seconds += span.took.wait().as_secs_f64();
            }
            for (step, (runs, seconds)) in sums {
                samples.entry(step).or_insert((runs, Vec::new())).1.push(seconds);
            }
        }
        let middle =
            |(step, (runs, mut seconds)): (_, (_, Vec<_>))| (step, (runs, median(&mut seconds)));
        Ok(Times(samples.into_iter().map(middle).collect()))
    }
}
