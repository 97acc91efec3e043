//! Internal to Fusee: the CPU device.
