//! Elementwise operations, run by the lane interpreter.

mod accuracy;
mod complex;
mod elements;
mod harness;
mod precise;
