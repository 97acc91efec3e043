"""The tables of the performance page. The text around them is written by hand."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks import chart
from benchmarks.figures import METRICS, TIE, Json, condense, mean, ratios, times

DOCS = Path(__file__).resolve().parent.parent / "docs"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def amount(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def means(label: str, figures: Json, group: str = "") -> list[str]:
    return [label, *(times(mean(figures, metric, group)) for metric in METRICS)]


def section(figures: Json) -> str:
    """Every program's figures, the means of each group, and what failed."""
    programs = figures["programs"]
    has_floors = any("floor" in row for row in programs.values())

    def cells(name: str, row: Json) -> list[str]:
        def ratio(metric: str) -> str:
            value = ratios(figures, metric).get(name)
            return f"**{times(value)}**" if value and value < TIE else times(value)

        def pair(metric: str) -> list[str]:
            return [*map(amount, row[metric]), ratio(metric)] if metric in row else [""] * 3

        floor = [amount(row["floor"]) if "floor" in row else ""] * has_floors
        rest = [ratio("first"), ratio("memory")]
        return [f"`{name.split('/')[-1]}`", *pair("compile"), *pair("run"), *floor, *rest]

    header = ["Program", "Compile, XLA", "Fusee", "Ratio", "Run, XLA", "Fusee", "Ratio"]
    header += ["Floor"] * has_floors + ["First result", "Peak memory"]
    groups = dict.fromkeys(name.split("/")[0] for name in programs)
    rows = [means(f"`{group}`", figures, f"{group}/") for group in groups if len(groups) > 1]
    passes = "One pass" if figures["passes"] == 1 else f"Medians of {figures['passes']} passes"
    parts = [
        f"{passes}, with JAX {figures.get('jax', 'failing throughout')}.",
        table(header, (cells(name, row) for name, row in programs.items())),
        table(["Mean of", *METRICS.values()], [*rows, means("all", figures)]),
    ]
    if failures := figures["failures"]:
        reasons = ([f"`{name}`", why.replace("|", "/")] for name, why in failures.items())
        parts.append(table(["Left out", "Why"], reasons))
    return "\n\n".join(parts)


def summary(sections: Json) -> str:
    def row(title: str, figures: Json) -> list[str]:
        runs = ratios(figures, "run").values()
        return [*means(title, figures), f"{sum(ratio < TIE for ratio in runs)} of {len(runs)}"]

    header = ["Programs and machine", *METRICS.values(), "Run slower"]
    return table(header, (row(title, figures) for title, figures in sections.items()))


def fill(text: str, name: str, content: str) -> str:
    """`text` with `content` between the two comments that are named `name`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = f"{start}\n\n{content}\n\n{end}"
    text, found = re.subn(f"{start}.*{end}", lambda _: block, text, flags=re.DOTALL)
    if not found:
        raise ValueError(f"the page has no comments {start} and {end}")
    return text


def update(docs: Path, title: str | None, documents: list[Json]) -> str:
    """Replace the section `title`, redraw the page from the stored figures, and summarise it."""
    store, page = docs / "performance.json", docs / "performance.md"
    sections: Json = json.loads(store.read_text()) if store.exists() else {}
    if title and documents:
        sections[title] = condense(documents)
    elif title and sections.pop(title, None) is None:
        raise ValueError(f"the page has no section {title!r}")
    tables = "\n\n".join(f"## {name}\n\n{section(one)}" for name, one in sections.items())
    page.write_text(fill(fill(page.read_text(), "summary", summary(sections)), "tables", tables))
    (docs / "performance.svg").write_text(chart.draw(sections))
    # One program on each line keeps changes readable.
    store.write_text(re.sub(r'(?:(?<={)| )(?="\w+/[^"]*": )', "\n", json.dumps(sections)) + "\n")
    return summary(sections)
