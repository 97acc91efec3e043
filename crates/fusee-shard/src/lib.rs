//! Internal to Fusee, with no stable interface: turns a program for several devices into the one
//! program that each of them runs.
//!
//! Propagation decides the shardings that the program leaves open. Partitioning then puts
//! exchanges and slices in the place of every [`Placement`](fusee_graph::Placement).

#![forbid(unsafe_code)]

mod axes;
mod partition;
mod propagate;
mod rules;

use fusee_graph::{Donation, Program, Result, ensure};

pub use fusee_graph::Sharding;

use propagate::Choices;

/// What every device runs, and how its parameters and results lie across them.
pub struct Partitioned {
    /// From one device's tiles of the parameters to its tiles of the results.
    pub program: Program,
    /// One for each parameter.
    pub parameters: Vec<Sharding>,
    /// One for each result.
    pub results: Vec<Sharding>,
}

/// Partitions `program` for this many devices.
pub fn partition(program: Program, devices: usize) -> Result<Partitioned> {
    let written = program.devices;
    ensure!(written == devices, "the program is for {written} devices, and is given {devices}");
    let Choices { parameters, results, operands } = propagate::choose(&program)?;
    let graph = partition::local_graph(&program.graph, devices, &parameters, &results, operands)?;

    // Tensors of one size may have tiles of two.
    let mut donations = program.donations;
    for (donation, &parameter) in donations.iter_mut().zip(graph.parameters()) {
        if let Donation::AliasedTo(result) = *donation
            && graph.ty(graph.results()[result]).bytes() != graph.ty(parameter).bytes()
        {
            *donation = Donation::Donated;
        }
    }
    let Program { name, result_memory_kinds, .. } = program;
    let program = Program { donations, result_memory_kinds, ..Program::new(name, graph) };
    Ok(Partitioned { program, parameters, results })
}
