"""Bars, history charts and curves in block characters."""

import math
from collections.abc import Sequence
from itertools import groupby

from textual.content import Content

from dstui.records.history import highest
from dstui.views.snapshot import Curve, Gauge

LEVELS = "▁▂▃▄▅▆▇█"


def colour_for(fraction: float) -> str:
    return "$error" if fraction >= 0.95 else "$warning" if fraction >= 0.8 else "$success"


def level(fraction: float) -> str:
    return LEVELS[min(len(LEVELS), max(1, math.ceil(fraction * len(LEVELS)))) - 1]


def joined(cells: Sequence[tuple[str, str]]) -> Content:
    """Neighbours of one style share it, which keeps the terminal's output short."""
    return Content.assemble(
        *(("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1]))
    )


def bar(fraction: float, width: int, others: float = 0, colour: str | None = None) -> Content:
    """This job's share, other processes' and the free rest each have a character of their own."""
    filled = min(width, max(round(fraction * width), fraction >= 0.005))
    foreign = min(filled, max(round(others * width), others >= 0.02))
    return Content.assemble(
        ("━" * (filled - foreign), colour or colour_for(fraction)),
        ("▒" * foreign, "$accent"),
        ("─" * (width - filled), "$secondary"),
    )


def history_chart(gauge: Gauge, width: int) -> Content:
    """From 0 to the limit. Each cell shows the peak of its stretch of time, and ✕ follows the moment of failure."""
    values = gauge.history if gauge.failure_at is None else gauge.history[: gauge.failure_at + 1]
    room = width - (gauge.failure_at is not None)
    if room < 1 or not gauge.total or not values:
        return Content(" " * max(0, width))
    cells = min(room, len(values) * (1 if gauge.failure_at is None else 4))
    parts: list[tuple[str, str]] = []
    for cell in range(cells):
        first = cell * len(values) // cells
        value = highest(values[first : max(first + 1, (cell + 1) * len(values) // cells)])
        parts.append((" " if value is None else level(value / gauge.total), "$primary"))
    if gauge.failure_at is not None:
        parts[-1:] = [(parts[-1][0], "$error"), ("✕", "bold $error")]
    if gauge.cursor_at is not None and (gauge.failure_at is None or gauge.cursor_at < gauge.failure_at):
        parts[min(cells - 1, gauge.cursor_at * cells // len(values))] = ("│", "bold $foreground")
    return joined([*parts, (" " * (room - cells), "")])


def curve_rows(curve: Curve, width: int, height: int) -> tuple[list[str], float, float]:
    """Top row first, and the values at the bottom and the top. A NaN is drawn as !."""
    count = len(curve.values)
    cells = min(width, count * 3)
    parts = [
        curve.values[n * count // cells : max(n * count // cells + 1, (n + 1) * count // cells)] for n in range(cells)
    ]
    means = [None if None in part else sum(filter(None, part)) / len(part) for part in parts]
    known = [mean for mean in means if mean is not None]
    low, high = 0 if curve.from_zero else min(known, default=0), max(known, default=0)
    steps = len(LEVELS) * height
    heights = [
        None if mean is None else 1 + round((mean - low) / (high - low) * (steps - 1)) if high > low else steps // 2
        for mean in means
    ]
    rows = [
        "".join(
            "!" if full is None else (" " + LEVELS)[max(0, min(len(LEVELS), full - row * len(LEVELS)))]
            for full in heights
        ).ljust(width)
        for row in reversed(range(height))
    ]
    return rows, low, high
