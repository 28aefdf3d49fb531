"""A figure is a chart thinned to a width, with its range and with what must be said beside it."""

import math
from bisect import bisect_right

from dstui.charts.axes import Scale, number, scale_for
from dstui.charts.chart import Chart, Steps, View, steps_of
from dstui.charts.outline import outline_of
from dstui.charts.thinning import Thinned, thin
from dstui.common import words
from dstui.common.frozen import frozen
from dstui.records.metrics import Series


@frozen
class Figure:
    steps: Steps
    scale: Scale | None  # it is None if no value can be drawn
    lines: tuple[Thinned, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def figure_of(chart: Chart, view: View, columns: int) -> Figure:
    steps = shown_steps(chart, view)
    lines = tuple(thin(outline_of(line.series, view.log), steps, columns, view.smoothing) for line in chart.lines)
    low = min((column.low for line in lines for column in line.columns), default=math.inf)
    high = max((column.high for line in lines for column in line.columns), default=-math.inf)
    scale = scale_for(low, high, view.log, chart.from_zero) if low <= high else None
    warnings = ["! NaN or inf"] if any(line.not_finite for line in lines) else []
    if hidden := sum(line.not_positive for line in lines):
        warnings.append(f"{words.plural(hidden, 'value')} <= 0 not shown")
    notes = ["log"] if view.log else []
    if view.smoothing and lines:
        notes.append(f"mean of {lines[0].mean_of}" if len(lines) == 1 else "smoothed")
    return Figure(steps, scale, lines, tuple(warnings), tuple(notes))


def shown_steps(chart: Chart, view: View) -> Steps:
    return view.steps or steps_of((line.series for line in chart.lines), chart.marks)


def latest(series: Series) -> str:
    return number(series.values[-1]) if len(series.values) else ""


def point_at(series: Series, step: int) -> tuple[int, float] | None:
    """It is the last point up to that step."""
    index = bisect_right(series.steps, step) - 1
    return (series.steps[index], series.values[index]) if index >= 0 else None
