//! The kernels that steer graphs, which only a card can run, at least assemble.

use fusee_ptx::{Arch, steering_module};
use fusee_ptx_sim::Assembler;

#[test]
fn the_steering_kernels_assemble() {
    let Some(assembler) = Assembler::from_environment() else { return };
    for arch in [Arch::SM_75, Arch::SM_80, Arch::SM_90] {
        let outcome = assembler.check(&steering_module(arch, 32), &arch.to_string());
        outcome.unwrap_or_else(|error| panic!("{arch}: {error}"));
    }
}
