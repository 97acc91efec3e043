"""Measures the worst error of each unary f32 function over all inputs, and prints a table.

The reference is the f64 function of the first platform, which must keep subnormals: ``ulps.py``
checks those against a wider type. Each cell has the worst error in ULPs among normal numbers,
and in brackets that among all, if it differs.
"""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from ulps import FUNCTIONS, cell

CHUNK = 1 << 24
INFO = np.finfo(np.float32)


@jax.jit
def inputs(start: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(start + lax.iota(np.uint32, CHUNK), np.float32)


@partial(jax.jit, static_argnums=0)
def worst(function: Any, x: jax.Array, answers: list[jax.Array]) -> jax.Array:
    """For each answer, its worst error among normal numbers and among all."""
    want = function(x.astype(np.float64))
    exponent = lax.bitcast_convert_type(want, np.int64) & (0x7FF << 52)
    unit = jnp.maximum(lax.bitcast_convert_type(exponent, np.float64), INFO.tiny) * INFO.eps
    normal = (jnp.abs(x) >= INFO.tiny) & (jnp.abs(want) >= INFO.tiny)

    def judge(got: jax.Array) -> list[jax.Array]:
        overflowed = jnp.isinf(got) & (got == want.astype(np.float32))
        error = jnp.nan_to_num(jnp.abs(got - want) / unit, nan=np.inf, posinf=np.inf)
        error = jnp.where(overflowed | (jnp.isnan(got) & jnp.isnan(want)), 0, error)
        return [jnp.where(normal, error, 0).max(), error.max()]

    return jnp.array([judge(got) for got in answers])


def main() -> None:
    unary = [function.name for function in FUNCTIONS if len(function.ranges) == 1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", default=["fusee", "cpu"])
    parser.add_argument("--only", nargs="+", choices=unary, default=unary)
    options = parser.parse_args()
    jax.config.update("jax_platforms", ",".join(options.platforms))
    jax.config.update("jax_enable_x64", True)
    devices = [jax.devices(platform)[0] for platform in options.platforms]

    print("| function |", " | ".join(options.platforms), "|\n|---|" + "---|" * len(devices))
    for name in options.only:
        function, errors = getattr(lax, name), np.zeros((len(devices), 2))
        for start in np.arange(0, 1 << 32, CHUNK).astype(np.uint32):
            xs = [inputs(jax.device_put(start, device)) for device in devices]
            answers = [jax.device_put(np.asarray(function(x)), devices[0]) for x in xs[1:]]
            errors = np.maximum(errors, worst(function, xs[0], [function(xs[0]), *answers]))
        print(f"| `{name}` |", " | ".join(map(cell, errors)), "|", flush=True)


if __name__ == "__main__":
    main()
