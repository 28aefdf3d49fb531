"""Bars and history charts on a fixed scale, from 0 to the limit."""

import math

from textual.content import Content

from dstui.model.history import highest
from dstui.model.snapshot import Gauge

_LEVELS = "▁▂▃▄▅▆▇█"


def colour_for(fraction: float) -> str:
    return "$error" if fraction >= 0.95 else "$warning" if fraction >= 0.8 else "$success"


def bar(fraction: float, width: int) -> Content:
    filled = min(width, max(round(fraction * width), fraction >= 0.005))
    return Content.assemble(("━" * filled, colour_for(fraction)), ("─" * (width - filled), "$secondary"))


def history_chart(gauge: Gauge, width: int) -> Content:
    """Each cell shows the peak of its stretch of time. A gap stays blank, and ✕ follows the moment of failure."""
    values = gauge.history if gauge.failure_at is None else gauge.history[: gauge.failure_at + 1]
    room = width - (gauge.failure_at is not None)
    if room < 1 or not gauge.total:
        return Content(" " * max(0, width))
    cells = min(room, len(values) * (1 if gauge.failure_at is None else 4))
    parts: list[tuple[str, str]] = []
    for cell in range(cells):
        first = cell * len(values) // cells
        value = highest(values[first : max(first + 1, (cell + 1) * len(values) // cells)])
        level = min(len(_LEVELS), max(1, math.ceil((value or 0) / gauge.total * len(_LEVELS))))
        parts.append((" " if value is None else _LEVELS[level - 1], "$primary"))
    if gauge.failure_at is not None:
        parts[-1:] = [(parts[-1][0], "$error"), ("✕", "bold $error")]
    return Content.assemble(*parts, " " * (room - cells))
