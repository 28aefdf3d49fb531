"""This module writes charts as lines of text, for a terminal or a file."""

import string
from collections.abc import Iterable, Sequence

from dstui.charts.cells import Row, fitted, line_role, name_in, row_width, width_of
from dstui.charts.chart import Chart, Line, View, steps_of
from dstui.charts.dots import ascii_for_braille
from dstui.charts.drawing import SIGNS, Drawing
from dstui.records.metrics import Metrics, Series, StepMark

LEAST_WIDTH = 48  # of a chart that has others beside it
_MOST_ACROSS = 3
_COLOURS = {
    "title": "1",
    "axis": "2",
    "raw": "2",
    "warning": "1;31",
    "failure": "1;31",
    "checkpoint": "32",
    "resume": "33",
    "cursor": "1",
    **{line_role(index): code for index, code in enumerate(("36", "33", "35", "32", "34", "31"))},
}
_PLAIN_SIGNS = dict(zip(map(ord, "│┤└─┬┊●◆»✕…"), "|++-+:o*>X~", strict=True))


def metrics_lines(
    metrics: Metrics,
    width: int,
    *,
    height: int = 10,
    view: View | None = None,
    colour: bool = False,
    ascii_only: bool = False,
) -> list[str]:
    """It draws a grid with a chart of that height for each series, all on the same steps."""
    view = view or View()
    view = View(view.log, view.smoothing, view.steps or steps_of(metrics.series.values(), metrics.marks), view.cursor)
    charts = [Chart(name, (Line(series),), metrics.marks) for name, series in metrics.series.items()]
    across = charts_across(len(charts), width)
    rows: list[Row] = []
    for start in range(0, len(charts), across):
        drawings = [
            Drawing(chart, view, chart_width(width, across), height) for chart in charts[start : start + across]
        ]
        rows += [*side_by_side([drawing.rows(view.cursor) for drawing in drawings]), []]
    if charts and (legend := marks_legend(metrics.marks)):
        rows += [fitted(legend, width), []]
    return as_text(rows[:-1], colour, ascii_only)


def overlay_lines(
    title: str,
    runs: Sequence[tuple[str, Series]],
    width: int,
    *,
    height: int = 14,
    view: View | None = None,
    colour: bool = False,
    ascii_only: bool = False,
    markers: Iterable[str] = string.ascii_uppercase,
) -> list[str]:
    """It draws the same series of several runs, each given with its name, in one chart with a legend below."""
    if not runs:
        return []
    signs = iter(markers)
    lines = tuple(Line(series, "", next(signs, "*")) for _, series in runs)
    rows = Drawing(Chart(title, lines), view or View(), width, height).rows()
    legend: list[Row] = [[]]
    for index, (line, (name, _)) in enumerate(zip(lines, runs, strict=True)):
        entry = [(f"  {line.marker} ", line_role(index)), (name_in(name, width - 4), "")]
        if legend[-1] and row_width(legend[-1] + entry) > width:
            legend.append([])
        legend[-1] += entry
    return as_text(rows + [fitted(row, width) for row in legend], colour, ascii_only)


def charts_across(count: int, width: int, most: int = _MOST_ACROSS) -> int:
    return max(1, min(count, most, width // LEAST_WIDTH))


def chart_width(width: int, across: int) -> int:
    """One cell stays free between two charts."""
    return (width + 1) // across - 1


def side_by_side(charts: Sequence[list[Row]]) -> list[Row]:
    return [[span for row in rows for span in (*row, (" ", ""))][:-1] for rows in zip(*charts, strict=True)]


def marks_legend(marks: Iterable[StepMark]) -> Row:
    kinds = {mark.kind for mark in marks}
    return [span for kind, sign in SIGNS.items() if kind in kinds for span in ((f"  {sign} ", kind), (kind, "axis"))]


def as_text(rows: Iterable[Row], colour: bool = False, ascii_only: bool = False) -> list[str]:
    lines = ["".join(_coloured(text, role) if colour else text for text, role in row).rstrip() for row in rows]
    if not ascii_only:
        return lines
    table = {**ascii_for_braille(), **_PLAIN_SIGNS}
    return ["".join(map(_ascii, line.translate(table))) for line in lines]


def _coloured(text: str, role: str) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if role and text.strip() else text


def _ascii(letter: str) -> str:
    return letter if letter.isascii() else "?" * width_of(letter)
