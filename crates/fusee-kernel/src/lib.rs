//! Internal to Fusee, with no stable interface: from fused groups to the lane IR.

pub mod element;
pub mod lane;
mod math;
