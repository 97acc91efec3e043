//! Internal to Fusee, with no stable interface: turns a program for several devices into the one
//! program that each of them runs.
//!
//! Propagation decides the shardings that the program leaves open. Partitioning then has each
//! operation work on tiles, puts exchanges between them, and removes every
//! [`Placement`](fusee_graph::Placement).

#![forbid(unsafe_code)]

mod axes;
mod division;
mod layout;
mod local;
mod mesh;
mod partition;
mod propagate;
mod reshard;
mod rules;
mod tiles;

use std::fmt;

use fusee_graph::{Donation, Location, Program, Result, ensure};

pub use fusee_graph::Sharding;

/// What every device runs, and how its parameters and results lie across them.
pub struct Partitioned {
    /// From one device's tiles of the parameters to its tiles of the results.
    pub program: Program,
    /// One for each parameter.
    pub parameters: Vec<Sharding>,
    /// One for each result.
    pub results: Vec<Sharding>,
    /// The operations whose work could not be divided, in the program's order.
    pub gathered: Vec<Gathered>,
}

/// An operation that has no rule for a dimension in which an operand is cut, and so gathers it.
#[derive(Clone, Debug)]
pub struct Gathered {
    /// The operation's name.
    pub operation: &'static str,
    /// Where the user wrote it.
    pub location: Location,
    /// How much more of its operands each device then holds.
    pub bytes: usize,
}

impl fmt::Display for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gathers {} bytes on each device", self.operation, self.bytes)?;
        self.location.as_str().map_or(Ok(()), |line| write!(f, " ({line})"))
    }
}

/// Partitions `program` for this many devices.
pub fn partition(program: Program, devices: usize) -> Result<Partitioned> {
    let written = program.devices;
    ensure!(written == devices, "the program is for {written} devices, and is given {devices}");
    let choices = propagate::choose(&program)?;
    let (graph, gathered) = partition::local_graph(&program.graph, devices, &choices)?;

    // Tensors of one size may have tiles of two.
    let mut donations = program.donations;
    for (donation, &parameter) in donations.iter_mut().zip(graph.parameters()) {
        if let Donation::AliasedTo(result) = *donation
            && graph.ty(graph.results()[result]).bytes() != graph.ty(parameter).bytes()
        {
            *donation = Donation::Donated;
        }
    }
    let Program { name, result_memory_kinds, parameter_orders, result_orders, .. } = program;
    let local = Program::new(name, graph);
    let mut program =
        Program { donations, result_memory_kinds, parameter_orders, result_orders, ..local };
    program.apply_orders();
    Ok(Partitioned { program, parameters: choices.parameters, results: choices.results, gathered })
}
