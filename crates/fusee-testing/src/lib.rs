//! Internal to Fusee's tests: random programs, and their comparison with the reference.
//!
//! [`Case::generate`] makes a program and its arguments from a seed. [`Case::expected`] runs the
//! reference interpreter and derives, for each element, how far a correct compiler may stray from
//! it. [`Case::verify`] holds a way of running programs to that, and shrinks a case that fails.

#![forbid(unsafe_code)]

mod bound;
mod generate;
mod random;
mod shrink;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fusee_graph::{Literal, Program};

pub use bound::Bounded;
pub use generate::Scale;

/// A program with its arguments.
#[derive(Clone)]
pub struct Case {
    /// What is run.
    pub program: Program,
    /// One for each parameter.
    pub args: Vec<Literal>,
}

/// A way of running programs. It gives the results, or says what went wrong.
pub type Runner<'a> = dyn Fn(&Case) -> Result<Vec<Literal>, String> + 'a;

impl Case {
    /// The reference's results, with their bounds.
    pub fn expected(&self) -> Vec<Bounded> {
        let args: Vec<Bounded> = self.args.iter().cloned().map(Bounded::exact).collect();
        bound::run(&self.program.graph, &args)
    }

    /// Checks that `runner` gives the `expected` results. If not, the error shows the smallest case
    /// found that still fails.
    pub fn verify(&self, expected: &[Bounded], runner: &Runner) -> Result<(), String> {
        let Some(fault) = self.fault(expected, runner) else { return Ok(()) };
        let (case, fault) =
            shrink::shrink(self, fault, |case| case.fault(&case.expected(), runner));
        Err(format!("{fault}\n{case}"))
    }

    fn fault(&self, expected: &[Bounded], runner: &Runner) -> Option<String> {
        let results = match catch_unwind(AssertUnwindSafe(|| runner(self))) {
            Ok(Ok(results)) => results,
            Ok(Err(error)) => return Some(error),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied());
                return Some(format!("panic: {}", message.unwrap_or_default()));
            }
        };
        if results.len() != expected.len() {
            return Some(format!("{} results instead of {}", results.len(), expected.len()));
        }
        expected.iter().zip(&results).enumerate().find_map(|(position, (expected, actual))| {
            Some(format!("result {position}: {}", expected.difference(actual)?))
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.program.graph)?;
        let described = self.args.iter().zip(&self.program.donations);
        for (parameter, (arg, donation)) in self.program.graph.parameters().iter().zip(described) {
            writeln!(f, "{parameter} = {arg:?} {donation:?}")?;
        }
        Ok(())
    }
}
