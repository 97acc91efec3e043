//! Internal to Fusee, with no stable interface: from fused groups to the lane IR.

pub mod element;
mod index;
pub mod lane;
mod lower;
mod math;
mod sweep;
pub mod tile;

pub use lower::{Scheduler, lower};
pub use sweep::{SweepSchedule, SweepSize};
