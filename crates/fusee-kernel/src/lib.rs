//! Internal to Fusee, with no stable interface: from fused groups to the lane IR.

pub mod lane;
