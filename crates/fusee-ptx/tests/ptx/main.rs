//! Runs the printed PTX in the simulator, against the lane interpreter and plain Rust.

mod accesses;
mod control;
mod factor;
mod harness;
mod operations;
mod schedules;
mod sort;
mod steer;
