//! A tensor compiler and runtime for CPUs and NVIDIA GPUs.
