"""The ratios as an SVG bar chart, with a panel for each number of threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from peers.results import MODES, Result

COLORS = {"eager": "#e69f00", "traced": "#0072b2"}
LEGEND = {"eager": "eager, against libtorch", "traced": "traced, against libtorch and JAX"}
LABEL_WIDTH, PANEL_WIDTH, PANEL_GAP, TOP, ROW_HEIGHT, BAR_HEIGHT = 130, 300, 60, 96, 38, 14


@dataclass(frozen=True)
class Axis:
    """Logarithmic, so that twice as fast and half as fast are bars of one length. The ends are powers of two."""

    left: float
    low: int
    high: int

    def x(self, ratio: float) -> float:
        return self.left + PANEL_WIDTH * (math.log2(ratio) - self.low) / (self.high - self.low)


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{color}"/>'


def grid(axis: Axis, bottom: int) -> list[str]:
    shapes = []
    for power in range(axis.low, axis.high + 1):
        x = axis.x(2**power)
        shapes += [box(x - 0.5, TOP, 1, bottom - TOP, "#ddd" if power else "#444")]
        shapes += [text(x, bottom + 16, f"{2**power:g}×", "middle")]
    return shapes


def bars(result: Result, axis: Axis, middle: float) -> list[str]:
    shapes = []
    for i, mode in enumerate(result.targets):
        ratio, y = result.ratio(mode), middle + (i - len(result.targets) / 2) * BAR_HEIGHT
        start, end = sorted((axis.x(1), axis.x(ratio)))
        shapes += [box(start, y, end - start, BAR_HEIGHT - 1, COLORS[mode])]
        shapes += [text(end + 4, y + BAR_HEIGHT - 3, f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×", size=11)]
    return shapes


def chart(results: Sequence[Result]) -> str:
    workloads = dict.fromkeys(result.workload for result in results)
    middles = {workload: TOP + (row + 0.5) * ROW_HEIGHT for row, workload in enumerate(workloads)}
    thread_counts = sorted({result.threads for result in results})
    powers = [math.log2(result.ratio(mode)) for result in results for mode in result.targets]
    low, high = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    bottom = TOP + len(workloads) * ROW_HEIGHT
    width, height = LABEL_WIDTH + len(thread_counts) * (PANEL_WIDTH + PANEL_GAP), bottom + 30

    shapes = [box(0, 0, width, height, "white"), text(16, 26, "Times as fast as the fastest peer (log scale)", size=16)]
    for i, mode in enumerate(MODES):
        shapes += [box(16 + 190 * i, 42, 12, 12, COLORS[mode]), text(34 + 190 * i, 52, LEGEND[mode])]
    shapes += [text(LABEL_WIDTH - 12, middle + 4, workload, "end") for workload, middle in middles.items()]
    for panel, threads in enumerate(thread_counts):
        axis = Axis(LABEL_WIDTH + panel * (PANEL_WIDTH + PANEL_GAP), low, high)
        shapes += [text(axis.left, TOP - 10, "1 thread" if threads == 1 else f"{threads} threads", size=14)]
        shapes += grid(axis, bottom)
        for result in (result for result in results if result.threads == threads):
            shapes += bars(result, axis, middles[result.workload])
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" fill="#222">'
    return "\n".join([opening, *shapes, "</svg>\n"])
