//! Internal to Fusee: tile programs and the lane IR.
