"""The chart of the performance page: a dot for each program, on a logarithmic scale of ratios."""

from html import escape
from math import log2

from benchmarks.figures import METRICS, TIE, Json, mean, ratios, times

LEAST, MOST = 1 / 4, 256
TICKS = (1, 4, 16, 64)
PANEL, GAP, ROW, TOP = 200, 20, 72, 34
STYLE = """<style>
text { font: 12px sans-serif; fill: #24292f; text-anchor: middle }
.title { text-anchor: start } .title, .bold { font-weight: 600 } .tick { fill: #6e7781 }
circle { fill: #0969da; opacity: .6 } .loss { fill: #cf222e; opacity: .9 }
line { stroke: #d8dee4 } .even { stroke: #6e7781 } .mean { stroke: #24292f; stroke-width: 2 }
</style>"""


def place(panel: int, ratio: float) -> float:
    along = log2(min(max(ratio, LEAST), MOST) / LEAST) / log2(MOST / LEAST)
    return round(GAP + panel * (PANEL + GAP) + along * PANEL, 1)


def text(x: float, y: float, kind: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" class="{kind}">{escape(words)}</text>'


def rule(x: float, top: float, bottom: float, kind: str) -> str:
    return f'<line x1="{x}" x2="{x}" y1="{top}" y2="{bottom}" class="{kind}"/>'


def strip(figures: Json, panel: int, metric: str, top: int) -> list[str]:
    shapes = [rule(place(panel, x), top, top + 32, "even" if x == 1 else "grid") for x in TICKS]
    for number, (name, ratio) in enumerate(ratios(figures, metric).items()):
        at = f'cx="{place(panel, ratio)}" cy="{top + 6 + number % 5 * 5}" r="3"'
        kind, hint = "loss" if ratio < TIE else "gain", f"{escape(name)}: {times(ratio)}"
        shapes.append(f'<circle {at} class="{kind}"><title>{hint}</title></circle>')
    if average := mean(figures, metric):
        x = place(panel, average)
        shapes += [rule(x, top, top + 34, "mean"), text(x, top + 46, "bold", times(average))]
    return shapes


def draw(sections: Json) -> str:
    width, height = GAP + len(METRICS) * (PANEL + GAP), TOP + len(sections) * ROW + 24
    shapes = [STYLE, f'<rect width="{width}" height="{height}" fill="white"/>']
    for panel, heading in enumerate(METRICS.values()):
        shapes.append(text(place(panel, (LEAST * MOST) ** 0.5), 20, "bold", heading))
        shapes += [text(place(panel, x), height - 10, "tick", f"{x}x") for x in TICKS]
    for row, (title, figures) in enumerate(sections.items()):
        shapes.append(text(GAP, TOP + row * ROW + 12, "title", title))
        for panel, metric in enumerate(METRICS):
            shapes += strip(figures, panel, metric, TOP + row * ROW + 20)
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">'
    return "\n".join([opening, *shapes, "</svg>\n"])
