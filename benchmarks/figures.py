"""Passes of measurements, condensed to one pair of figures for each program and metric."""

from statistics import geometric_mean, median
from typing import Any

Json = dict[str, Any]

METRICS = {"compile": "Compile", "first": "First result", "run": "Run", "memory": "Peak memory"}
TIE = 0.95
"""A ratio below this is a loss."""

# What an H100 SXM can move in a second, and multiply and add in `bf16`.
H100_BYTES, H100_OPERATIONS = 3.35e12, 989e12


def condense(documents: list[Json]) -> Json:
    """Medians over every pass in `documents`, as `[XLA's, Fusee's]` in milliseconds or MiB."""
    if len({document["size"] for document in documents}) > 1:
        raise ValueError("the measurements are for different devices")
    run = "queued_run_s" if documents[0]["size"] == "gpu" else "run_s"
    fields = {
        "compile": ("compile_s", 1e3),
        "first": ("first_result_s", 1e3),
        "run": (run, 1e3),
        "memory": ("peak_bytes", 2**-20),
    }
    passes: dict[str, list[Json]] = {}
    for document in documents:
        for result in document["results"]:
            passes.setdefault(result["name"], []).append(result)

    section: Json = {"passes": min(map(len, passes.values())), "programs": {}, "failures": {}}
    for name, results in passes.items():
        if failures := [failure for result in results for failure in result["failures"]]:
            section["failures"][name] = failures[0].splitlines()[0]
            continue
        sides = [[result[side] for result in results] for side in ("baseline", "platform")]
        row: Json = {
            metric: [rounded(median(one[field] for one in side) * unit) for side in sides]
            for metric, (field, unit) in fields.items()
            if all(one[field] for side in sides for one in side)
        }
        first = sides[0][0]
        if "H100" in first["device"] and first.get("traffic") and not first.get("steps"):
            limit = max(first["traffic"] / H100_BYTES, first["flops"] / H100_OPERATIONS)
            row["floor"] = rounded(limit * 1e3)
        section["programs"][name] = row
        section["jax"] = first["jax_version"]
    return section


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def ratios(section: Json, metric: str, group: str = "") -> dict[str, float]:
    """How many times better Fusee is, for each program whose name starts with `group`."""
    return {
        name: row[metric][0] / row[metric][1]
        for name, row in section["programs"].items()
        if metric in row and name.startswith(group)
    }


def mean(section: Json, metric: str, group: str = "") -> float | None:
    values = ratios(section, metric, group).values()
    return geometric_mean(values) if values else None


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.{0 if ratio >= 9.95 else 1 if ratio >= 1.995 else 2}f}x"
