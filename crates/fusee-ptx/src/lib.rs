//! Internal to Fusee: PTX for NVIDIA GPUs.
