"""Measures one program in this process: `python -m benchmarks.measure SOURCE DEVICE FOLDER`."""

import ctypes
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import hlo, suite
from benchmarks.workload import Inputs, Tree

Runner = Callable[..., Tree]
RUN_SECONDS = 0.5
FEWEST_RUNS = 3
LONGEST_BURST = 32


def resident(field: str) -> int:
    """A number of bytes from the kernel's account of this process."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) << 10


def watch_memory(device: str) -> Callable[[], int]:
    """Gives a reader of the GPU allocator's peak, or of the resident set's growth from now on."""
    if device == "gpu":
        return lambda: int(jax.devices()[0].memory_stats()["peak_bytes_in_use"])
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    return lambda: resident("VmHWM") - before


def place(arrays: Tree) -> Tree:
    return jax.block_until_ready(jax.device_put(arrays, may_alias=False))


def donated(args: Tree) -> bool:
    return any(leaf.is_deleted() for leaf in jax.tree.leaves(args))


def time_call(run: Runner, host: Tree, args: Tree, burst: int) -> float:
    """The median time of a call, where `burst` of them are queued before any is awaited."""
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < RUN_SECONDS:
        if donated(args):
            args = place(host)
        start = perf_counter()
        for _ in range(burst - 1):
            run(*args)
        jax.block_until_ready(run(*args))
        times.append(perf_counter() - start)
    return statistics.median(times) / burst


def measure(source: str, device: str, folder: Path) -> None:
    lower: Callable[[Tree], Callable[[], Runner]]
    if source.endswith(".hlo"):
        module = hlo.Module(Path(source))
        host, tolerance, lower = module.arguments(Inputs(device)), hlo.TOLERANCE, module.lower
    else:
        workload = suite.workloads()[source]
        (function, host), tolerance = workload.build(Inputs(device)), workload.tolerance
        # A GPU multiplies `f32` matrices with 11 bits of each operand.
        tolerance = max(tolerance, 1e-2) if device == "gpu" else tolerance

        def lower(args: Tree) -> Callable[[], Runner]:
            return jax.jit(function).lower(*args).compile

    # Starting the libraries is no part of any one program.
    jax.jit(lambda x: jnp.tanh(x @ x).max(0))(np.eye(32, dtype=np.float32)).block_until_ready()
    args, peak = place(host), watch_memory(device)
    start = perf_counter()
    compile_ = lower(args)
    lowered = perf_counter()
    run = compile_()
    compiled = perf_counter()
    results = jax.block_until_ready(run(*args))
    first_result, peak_bytes = perf_counter() - start, peak()

    for number, result in enumerate(jax.tree.leaves(results)):
        is_narrow = jnp.issubdtype(result.dtype, jnp.floating) and result.dtype.itemsize < 4
        np.save(folder / f"{number:06}.npy", np.asarray(result, np.float32 if is_narrow else None))
    del results
    alone = time_call(run, host, args, 1)
    burst = min(LONGEST_BURST, int(RUN_SECONDS / FEWEST_RUNS / alone))
    queues = device == "gpu" and burst > 1 and not donated(args)
    figures = {
        "device": jax.devices()[0].device_kind,
        "backend": jax.devices()[0].client.platform_version,
        "jax_version": jax.__version__,
        "tolerance": tolerance,
        "compile_s": compiled - lowered,
        "first_result_s": first_result,
        "run_s": alone,
        "queued_run_s": time_call(run, host, args, burst) if queues else alone,
        "peak_bytes": peak_bytes,
    }
    (folder / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
