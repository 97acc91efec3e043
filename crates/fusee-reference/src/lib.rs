//! Internal to Fusee: the reference interpreter.
