"""This module draws bars, history charts and curves in block characters."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from textual.content import Content

from dstui.records.history import highest
from dstui.views.snapshot import Curve, Gauge

LEVELS = "▁▂▃▄▅▆▇█"
# A gauge is high, and then nearly full, from these fractions on.
HIGH = 0.8
NEARLY_FULL = 0.95

Cell = tuple[str, str]  # a text and its style
Part = Content | str | Cell


def colour_for(fraction: float) -> str:
    if fraction >= NEARLY_FULL:
        return "$error"
    if fraction >= HIGH:
        return "$warning"
    return "$success"


def colour_if_high(fraction: float) -> str:
    return colour_for(fraction) if fraction >= HIGH else ""


def level(fraction: float) -> str:
    return LEVELS[min(len(LEVELS), max(1, math.ceil(fraction * len(LEVELS)))) - 1]


def joined(cells: Sequence[Cell]) -> Content:
    """Neighbours of one style share it, which keeps the terminal's output short."""
    return Content.assemble(
        *(("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1]))
    )


def bar(fraction: float, width: int, others: float = 0, colour: str | None = None) -> Content:
    """This job's share, other processes' and the free rest each have a character of their own."""
    filled = min(width, _length(fraction, width, visible_from=0.005))
    foreign = min(filled, _length(others, width, visible_from=0.02))
    return Content.assemble(
        ("━" * (filled - foreign), colour or colour_for(fraction)),
        ("▒" * foreign, "$accent"),
        ("─" * (width - filled), "$secondary"),
    )


def _length(fraction: float, width: int, visible_from: float) -> int:
    least = 1 if fraction >= visible_from else 0
    return max(round(fraction * width), least)


def history_chart(gauge: Gauge, width: int) -> Content:
    """It spans 0 to the limit. Each cell shows the peak of its stretch of time, and ✕ follows the moment of failure."""
    if gauge.failure_at is None:
        values = gauge.history
        room = width
        count = min(room, len(values))
    else:
        values = gauge.history[: gauge.failure_at + 1]
        room = width - 1
        count = min(room, 4 * len(values))
    if count < 1 or not gauge.total:
        return Content(" " * max(0, width))
    cells = []
    for stretch in _stretches(len(values), count):
        peak = highest(values[stretch])
        cells.append((" " if peak is None else level(peak / gauge.total), "$primary"))
    if gauge.failure_at is not None:
        cells[-1] = (cells[-1][0], "$error")
        cells.append(("✕", "bold $error"))
    if gauge.cursor_at is not None and (gauge.failure_at is None or gauge.cursor_at < gauge.failure_at):
        cells[min(count - 1, gauge.cursor_at * count // len(values))] = ("│", "bold $foreground")
    return joined([*cells, (" " * (room - count), "")])


def curve_rows(curve: Curve, width: int, height: int) -> tuple[list[str], float, float]:
    """It returns the rows from the top down, and the values at the bottom and the top. A NaN is drawn as !."""
    count = min(width, 3 * len(curve.values))
    means = [_mean(curve.values[stretch]) for stretch in _stretches(len(curve.values), count)]
    known = [mean for mean in means if mean is not None]
    low = 0 if curve.from_zero else min(known, default=0)
    high = max(known, default=0)
    columns = [_column(mean, low, high, height) for mean in means]
    rows = ["".join(column[y] for column in columns).ljust(width) for y in range(height)]
    return rows, low, high


def sparkline(curve: Curve, width: int) -> str:
    rows, _, _ = curve_rows(curve, max(1, width), height=1)
    return rows[0]


def _stretches(values: int, cells: int) -> Iterator[slice]:
    """It shares the values among the cells. Where there are more cells, neighbours repeat a value."""
    for cell in range(cells):
        first = cell * values // cells
        yield slice(first, max(first + 1, (cell + 1) * values // cells))


def _mean(values: Sequence[float | None]) -> float | None:
    if None in values:
        return None
    return sum(value for value in values if value is not None) / len(values)


def _column(value: float | None, low: float, high: float, height: int) -> str:
    """It returns the characters of one column, from the top down."""
    if value is None:
        return "!" * height
    steps = len(LEVELS) * height
    filled = 1 + round((value - low) / (high - low) * (steps - 1)) if high > low else steps // 2
    whole, part = divmod(max(0, filled), len(LEVELS))
    tip = LEVELS[part - 1] if part else ""
    return (tip + LEVELS[-1] * whole).rjust(height)
