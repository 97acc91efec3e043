"""An HLO module as a program. jaxlib makes StableHLO of it, so both compilers get the same."""

import re
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.extend import backend, mlir
from jaxlib import _hlo, xla_client

from benchmarks.workload import Inputs, Tree

TOLERANCE = 2e-2
"""Many modules compute in `bf16`, and all are given arguments that they were not written for."""


def leaves(shape: Tree) -> list[Tree]:
    if not shape.is_tuple():
        return [shape]
    return [leaf for part in shape.tuple_shapes() for leaf in leaves(part)]


class Module:
    def __init__(self, path: Path) -> None:
        jax.config.update("jax_enable_x64", True)
        # StableHLO has no fusions, so each compiler chooses its own.
        text = re.sub(
            r" fusion(\(.*\)),\s*kind=\w+,\s*calls=", r" call\1, to_apply=", path.read_text()
        )
        # Nor has it a copy, which in HLO only changes a layout.
        text = re.sub(r"(\]\S*(?<!\))) copy\(", r"\1 reshape(", text)
        proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
        self._parameters = xla_client.XlaComputation(proto).program_shape().parameter_shapes()
        self._code = mlir.hlo_to_stablehlo(proto)

    def arguments(self, inputs: Inputs) -> tuple[Tree, ...]:
        """Small positive numbers, which are valid as most indices, variances and step sizes."""

        def make(shape: Tree) -> Tree:
            dims, dtype = shape.dimensions(), shape.numpy_dtype()
            if not jnp.issubdtype(dtype, jnp.inexact):
                return inputs.integers(*dims, below=2, dtype=dtype)
            return jax.device_get(inputs.uniform(*dims) / 64).astype(dtype)

        return tuple(make(leaf) for shape in self._parameters for leaf in leaves(shape))

    def lower(self, _: Tree) -> Callable[[], Callable[..., Tree]]:
        def compile_() -> Callable[..., Tree]:
            device, options = jax.devices()[0], backend.get_compile_options(1, 1)
            executable = device.client.compile_and_load(self._code, [device], options)
            return lambda *args: executable.execute(args)

        return compile_
