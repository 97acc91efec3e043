"""Runs one program on both compilers, each in a fresh process, and compares the results."""

import json
import os
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.figures import Json
from benchmarks.workload import Tree, Workload

ROOT = Path(__file__).resolve().parent.parent
PLATFORMS = {"cpu": ("cpu", "fusee"), "gpu": ("cuda", "fusee_cuda")}
GROUPS = ("kernels", "loops", "models", "large")
NO_CACHES = {"FUSEE_CACHE": "off", "CUDA_CACHE_DISABLE": "1", "JAX_ENABLE_COMPILATION_CACHE": "0"}


def workloads() -> dict[str, Workload]:
    return {
        f"{group}/{name}": found
        for group in GROUPS
        for name, found in vars(import_module(f"benchmarks.programs.{group}")).items()
        if isinstance(found, Workload)
    }


def select(patterns: list[str], modules: Path | None) -> dict[str, str]:
    """The name of each program that is wanted, and what tells `measure` where to find it."""
    if modules:
        every = {f"hlo/{path.stem}": str(path.resolve()) for path in sorted(modules.rglob("*.hlo"))}
    else:
        every = {name: name for name in workloads() if patterns or not name.startswith("large/")}
    return {
        name: source
        for name, source in every.items()
        if any(fnmatch(name, text) or fnmatch(name, f"*/{text}") for text in patterns or ["*"])
    }


def distance(ours: Tree, theirs: Tree) -> float:
    """The share of integers that differ, or the relative distance between floats in the 2-norm."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    if not np.issubdtype(theirs.dtype, np.inexact):
        return float(np.count_nonzero(ours != theirs) / max(theirs.size, 1))
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    ours, theirs = (x[finite].astype(np.result_type(x, np.float64)) for x in (ours, theirs))
    gap, length = np.linalg.norm(ours - theirs), np.linalg.norm(theirs)
    return float(np.nan_to_num(gap / length if length else gap, nan=np.inf))


def launch(source: str, device: str, platform: str, timeout: float, folder: Path) -> Json:
    """One measurement, whose results are left in `folder`."""
    command = [sys.executable, "-m", "benchmarks.measure", source, device, str(folder)]
    settings = os.environ | NO_CACHES | {"JAX_PLATFORMS": platform}
    folder.mkdir()
    try:
        child = subprocess.run(
            command, cwd=ROOT, env=settings, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"not finished in {timeout:g} s") from None
    if child.returncode:
        errors = [line for line in child.stderr.splitlines() if "Error" in line]
        raise RuntimeError(errors[-1][:200] if errors else f"exit status {child.returncode}")
    measurement: Json = json.loads((folder / "figures.json").read_text())
    if ("fusee" in platform) != ("fusee" in measurement["backend"]):
        raise RuntimeError(f"it was run by {measurement['backend']}")
    return measurement


def compare(name: str, source: str, device: str, timeout: float, swap: bool) -> Json:
    result: Json = {"name": name, "baseline": None, "platform": None, "failures": []}
    sides = list(zip(("baseline", "platform"), PLATFORMS[device], strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        for side, platform in reversed(sides) if swap else sides:
            try:
                result[side] = launch(source, device, platform, timeout, Path(scratch, side))
            except RuntimeError as error:
                result["failures"].append(f"{platform}: {error}")
        if result["failures"]:
            return result
        theirs, ours = (sorted(Path(scratch, side).glob("*.npy")) for side, _ in sides)
        gaps = (distance(np.load(a), np.load(b)) for a, b in zip(ours, theirs, strict=True))
        result["distance"] = max(gaps, default=0.0)
    if result["distance"] > result["baseline"]["tolerance"]:
        result["failures"].append(f"the results differ by {result['distance']:.1e}")
    return result
