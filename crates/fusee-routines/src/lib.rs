//! Internal to Fusee: numerical routines for CPUs.
