//! Internal to Fusee, with no stable interface: from fused groups to the lane IR.

#![forbid(unsafe_code)]

mod combiner;
pub mod element;
mod index;
pub mod lane;
mod lower;
mod math;
mod sweep;
pub mod tile;

pub use lower::{Scheduler, describe, lower};
pub use sweep::{SweepSchedule, SweepSize};
