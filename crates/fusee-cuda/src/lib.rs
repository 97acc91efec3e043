//! Internal to Fusee: the CUDA device.
