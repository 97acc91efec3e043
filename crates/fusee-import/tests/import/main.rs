//! Tests of the readers, through the crate's public interface.

mod artifacts;
mod hlo;
mod meaning;
mod refusals;
