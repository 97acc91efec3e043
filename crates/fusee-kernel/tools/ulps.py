"""Measures the worst error of each math function under JAX, and prints a table.

Unary f32 functions are tried on every ``--stride``-th bit pattern, so ``--stride 1``
is all inputs; the reference is NumPy's f64. Binary functions and f64 are sampled,
the latter against ``long double``, which must be wider than f64 (as on x86-64).
"""

import argparse
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
CHUNK = 1 << 18


@dataclasses.dataclass(frozen=True)
class Function:
    """A function of ``jax.lax``, and where each operand is sampled densely."""

    name: str
    reference: Callable[..., Array]
    ranges: tuple[tuple[float, float], ...]


def erf(x: Array) -> Array:
    """SciPy's in f64, and a series of positive terms in long double."""
    if x.dtype == np.float64:
        from scipy import special  # type: ignore[import-untyped, unused-ignore]

        return np.asarray(special.erf(x))
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for k in range(140, 0, -1):
        total = 1 + total * x * x / (k + 0.5)
    return np.asarray(x * total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1))))


FUNCTIONS = [
    Function("exp", np.exp, ((-700, 700),)),
    Function("expm1", np.expm1, ((-2, 2),)),
    Function("log", np.log, ((0, 3),)),
    Function("log1p", np.log1p, ((-1, 2),)),
    Function("logistic", lambda x: 1 / (1 + np.exp(-x)), ((-40, 20),)),
    Function("tanh", np.tanh, ((-10, 10),)),
    Function("erf", erf, ((-6, 6),)),
    Function("sin", np.sin, ((-100, 100),)),
    Function("cos", np.cos, ((-100, 100),)),
    Function("tan", np.tan, ((-100, 100),)),
    Function("sqrt", np.sqrt, ((0, 4),)),
    Function("rsqrt", lambda x: 1 / np.sqrt(x), ((0, 4),)),
    Function("cbrt", np.cbrt, ((-8, 8),)),
    Function("div", np.divide, ((-9, 9), (-9, 9))),
    Function("atan2", np.arctan2, ((-9, 9), (-9, 9))),
    Function("pow", np.power, ((0, 20), (-30, 30))),
]


def inputs(function: Function, dtype: Any, stride: int, samples: int) -> Iterator[list[Array]]:
    """Chunks of operands: bit patterns in order, or else dense and scattered samples."""
    if dtype == np.float32 and len(function.ranges) == 1:
        steps = np.arange(CHUNK, dtype=np.uint32) * np.uint32(stride)
        for start in range(0, 1 << 32, CHUNK * stride):
            yield [(steps + np.uint32(start)).view(dtype)]
        return
    random = np.random.default_rng(0)
    size = CHUNK * np.dtype(dtype).itemsize
    for _ in range(max(1, samples // (2 * CHUNK))):
        # The division fills the low bits, which a uniform sample leaves zero near zero.
        yield [(random.uniform(3 * a, 3 * b, CHUNK) / 3).astype(dtype) for a, b in function.ranges]
        yield [np.frombuffer(random.bytes(size), dtype) for _ in function.ranges]


def errors(got: Array, want: Array) -> Array:
    """Distances in ULPs. Where an infinity or a NaN is wanted, any other is infinite."""
    info = np.finfo(got.dtype)
    exponent = np.maximum(np.frexp(want)[1] - 1, info.minexp)
    distance = np.ldexp(np.abs(got - want), info.nmant - exponent)
    nearest = want.astype(got.dtype)
    right = ((got == nearest) & np.isinf(got)) | (np.isnan(got) & np.isnan(want))
    return np.where(right, 0, np.where(np.isnan(distance), np.inf, distance))


def measure(function: Function, dtype: Any, options: argparse.Namespace) -> list[str]:
    """For each platform: the worst error among normal numbers, and in brackets among all."""
    import jax

    compiled = jax.jit(getattr(jax.lax, function.name))
    wide, tiny = np.float64 if dtype == np.float32 else np.longdouble, np.finfo(dtype).tiny
    worst = np.zeros((len(options.platforms), 2))
    for operands in inputs(function, dtype, options.stride, options.samples):
        want = function.reference(*(x.astype(wide) for x in operands))
        normal = np.logical_and.reduce([np.abs(x) >= tiny for x in [*operands, want]])
        for row, platform in zip(worst, options.platforms, strict=True):
            got = compiled(*jax.device_put(operands, jax.devices(platform)[0]))
            error = errors(np.asarray(got), want)
            row[:] = np.maximum(row, [error.max(where=normal, initial=0), error.max()])
    return [cell(row) for row in worst]


def cell(worst: Array) -> str:
    """The worst error among normal numbers, and in brackets that among all, if it differs."""
    some, every = (f"{error:.2f}" if error < 100 else "over 100" for error in worst)
    return some if some == every else f"{some} ({every})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", default=["fusee", "cpu"])
    parser.add_argument("--stride", type=int, default=101, help="between f32 bit patterns")
    parser.add_argument("--samples", type=int, default=1 << 21, help="for each sampled function")
    parser.add_argument("--only", nargs="+", choices=[f.name for f in FUNCTIONS])
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = ",".join(options.platforms)
    os.environ["JAX_ENABLE_X64"] = "1"
    np.seterr(all="ignore")

    columns = [f"{name} {platform}" for name in ("f32", "f64") for platform in options.platforms]
    print("| function |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for function in FUNCTIONS:
        if options.only is None or function.name in options.only:
            cells = [c for t in (np.float32, np.float64) for c in measure(function, t, options)]
            print(f"| `{function.name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
