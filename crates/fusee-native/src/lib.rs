//! Internal to Fusee: machine code for CPUs.
