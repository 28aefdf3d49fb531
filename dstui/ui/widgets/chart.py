"""This module draws bars and history charts in block characters, and gives the curves their colours."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from textual.content import Content

from dstui.charts.cells import Row, line_role
from dstui.charts.chart import Chart, Line
from dstui.charts.drawing import one_row
from dstui.records.history import highest
from dstui.views.snapshot import Curve, Gauge

LEVELS = "▁▂▃▄▅▆▇█"
# A gauge is high, and then nearly full, from these fractions on.
HIGH = 0.8
NEARLY_FULL = 0.95

STYLES = {
    "": "",
    "title": "bold",
    "chosen": "bold reverse",
    "axis": "dim",
    "raw": "$secondary",
    "warning": "bold $error",
    "failure": "bold $error",
    "checkpoint": "$success",
    "resume": "bold $warning",
    "cursor": "bold $foreground",
    line_role(0): "$primary",
    line_role(1): "$warning",
}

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
    return LEVELS[-1] if fraction >= 1 else LEVELS[max(0, math.ceil(fraction * len(LEVELS)) - 1)]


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


def sparkline(curve: Curve, width: int) -> str:
    return one_row(Chart(curve.label, (Line(curve.series),), from_zero=curve.from_zero), max(1, width))


def content_of(row: Row) -> Content:
    return _content_of(tuple(row))


@lru_cache(maxsize=64)
def _content_of(row: tuple[Cell, ...]) -> Content:
    return joined([(text, STYLES[role]) for text, role in row])


def _stretches(values: int, cells: int) -> Iterator[slice]:
    """It shares the values among the cells. Where there are more cells, neighbours repeat a value."""
    for cell in range(cells):
        first = cell * values // cells
        yield slice(first, max(first + 1, (cell + 1) * values // cells))
