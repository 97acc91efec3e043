//! The text form of a plan.

use std::fmt::{self, Formatter};

use crate::{Base, Inline, Kernel, Place, Plan, Step};

impl fmt::Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.base {
            Base::Parameter(position) => write!(f, "parameter{position}"),
            Base::Result(position) => write!(f, "result{position}"),
            Base::Constant(position) => write!(f, "constant{position}"),
            Base::Local => write!(f, "local[{}+{}]", self.offset, self.bytes),
            Base::Stop => write!(f, "stop"),
            Base::Arena => write!(f, "arena[{}+{}]", self.offset, self.bytes),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena of {} bytes", self.arena_bytes)?;
        for (position, result) in self.results.iter().enumerate() {
            if let Some(parameter) = result.reuses {
                writeln!(f, "result{position} starts as parameter{parameter}")?;
            }
        }
        self.print_steps(f, &self.steps, 0)?;
        for (position, kernel) in self.kernels.iter().enumerate() {
            match kernel {
                Kernel::Fused(fused) => writeln!(f, "\nkernel{position} = {}", fused.graph)?,
                Kernel::Resident(resident) => {
                    writeln!(f, "\nkernel{position} = resident in {} tasks", resident.tasks)?;
                    print_inline(f, &resident.body, 1)?;
                }
            }
        }
        Ok(())
    }
}

fn list<'a>(places: impl IntoIterator<Item = &'a Place>) -> String {
    places.into_iter().map(Place::to_string).collect::<Vec<_>>().join(", ")
}

impl Plan {
    fn print_steps(&self, f: &mut Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in steps {
            match step {
                Step::Kernel { kernel, args, calls, .. } => {
                    writeln!(f, "{indent}kernel{kernel}({})", list(args))?;
                    self.print_steps(f, calls, depth + 1)?;
                }
                Step::Library { routine, operands, results, .. } => {
                    let routine = &self.routines[*routine].routine;
                    writeln!(f, "{indent}{} = {routine:?}({})", list(results), list(operands))?;
                }
                Step::Copy { from, to } => writeln!(f, "{indent}{to} = copy({from})")?,
                Step::While { condition, predicate, body } => {
                    writeln!(f, "{indent}while")?;
                    self.print_steps(f, condition, depth + 1)?;
                    writeln!(f, "{indent}holds at {predicate}")?;
                    self.print_steps(f, body, depth + 1)?;
                }
                Step::Repeat { trips, body } => {
                    writeln!(f, "{indent}repeat {trips}")?;
                    self.print_steps(f, body, depth + 1)?;
                }
                Step::Case { index, branches } => {
                    for (position, branch) in branches.iter().enumerate() {
                        writeln!(f, "{indent}case {position} of {index}")?;
                        self.print_steps(f, branch, depth + 1)?;
                    }
                }
                Step::Exchange { exchange, operands, result, .. } => {
                    writeln!(f, "{indent}{result} = {exchange:?}({})", list(operands.iter()))?;
                }
                Step::Custom { call, operands, results, .. } => {
                    let [operands, results] =
                        [operands, results].map(|typed| list(typed.iter().map(|(_, place)| place)));
                    writeln!(f, "{indent}{results} = {:?}({operands})", call.target)?;
                }
            }
        }
        Ok(())
    }
}

fn print_inline(f: &mut Formatter<'_>, steps: &[Inline], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    for step in steps {
        match step {
            Inline::Fused(fused, args) => {
                let graph = fused.graph.to_string().replace('\n', &format!("\n{indent}"));
                writeln!(f, "{indent}on ({}) {graph}", list(args))?;
            }
            Inline::Call(number) => writeln!(f, "{indent}call {number}")?,
            Inline::While(condition, predicate, body) => {
                writeln!(f, "{indent}while")?;
                print_inline(f, condition, depth + 1)?;
                writeln!(f, "{indent}holds at {predicate}")?;
                print_inline(f, body, depth + 1)?;
            }
            Inline::Repeat(trips, body) => {
                writeln!(f, "{indent}repeat {trips}")?;
                print_inline(f, body, depth + 1)?;
            }
            Inline::Case(index, branches) => {
                for (position, branch) in branches.iter().enumerate() {
                    writeln!(f, "{indent}case {position} of {index}")?;
                    print_inline(f, branch, depth + 1)?;
                }
            }
        }
    }
    Ok(())
}
