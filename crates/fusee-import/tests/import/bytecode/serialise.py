"""Writes the bytecode files in this folder from their text. It needs jaxlib 0.12.1 or newer."""

from pathlib import Path

from jax._src.interpreters.mlir import make_ir_context
from jaxlib import _jax
from jaxlib.mlir import ir

# These versions of StableHLO are written in versions 0, 1, 3, 4 and 6 of the bytecode.
TARGETS = {
    "sample": ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.25.3"],
    "newest": ["1.25.3"],
    "sharded": ["1.25.3"],
}

folder = Path(__file__).parent
for name, versions in TARGETS.items():
    for version in versions:
        with make_ir_context():
            module = ir.Module.parse((folder / f"{name}.mlir").read_text())
            artifact = _jax.mlir.serialize_portable_artifact(module, version, True)
        (folder / f"{name}.{version}.bc").write_bytes(artifact)
