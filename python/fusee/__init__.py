"""Fusee takes XLA's place under JAX.

Set `JAX_PLATFORMS=fusee` for the CPU or `JAX_PLATFORMS=fusee_cuda` for an NVIDIA GPU. JAX finds
the plugin by itself, so a program need not import this package.
"""
