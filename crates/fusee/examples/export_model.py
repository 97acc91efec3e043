"""Exports a small classifier, with its weights, for the Rust example `serve`."""

import argparse
from pathlib import Path

import jax
import numpy as np

HIDDEN = np.sin(np.arange(4 * 8, dtype=np.float32)).reshape(4, 8)
OUTPUT = np.cos(np.arange(8 * 3, dtype=np.float32)).reshape(8, 3)


def classify(features: jax.Array) -> jax.Array:
    """The probability of each of three classes."""
    return jax.nn.softmax(jax.nn.gelu(features @ HIDDEN) @ OUTPUT)


def main() -> None:
    """Write the model as StableHLO bytecode."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    # The file is to be shipped, so it should not hold the paths of this machine.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    exported = jax.export.export(jax.jit(classify))(np.zeros(4, np.float32))
    path.write_bytes(exported.mlir_module_serialized)


if __name__ == "__main__":
    main()
