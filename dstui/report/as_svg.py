"""This module draws a chart as inline SVG. Its labels are HTML, so they keep their size while the plot stretches."""

from html import escape
from itertools import groupby

from dstui.charts import chart as by_step
from dstui.charts.axes import Scale, step_ticks, value_labels
from dstui.charts.cells import name_in
from dstui.charts.drawing import SIGNS
from dstui.charts.figure import Figure, figure_of, latest
from dstui.charts.thinning import Thinned, column_of
from dstui.report.charts import Chart

_WIDTH, _HEIGHT = 600, 100
_COLUMNS = 301
_MARK_ROOM = 12  # between two checkpoints
_LONGEST_TITLE = 200


def to_figure(chart: Chart) -> str:
    shapes = []
    mark = ""
    for known, stretch in groupby(chart.points, key=lambda point: point[1] is not None):
        if known:
            places = [(f"{x * _WIDTH:.1f}", f"{(1 - (y or 0)) * _HEIGHT:.1f}") for x, y in stretch]
            line = " ".join(map(",".join, places))
            shapes.append(f'<path class="area" d="M{places[0][0]},{_HEIGHT} {line} V{_HEIGHT}z"/>')
            shapes.append(f'<path class="line" d="M{line} h0"/>')  # h0 makes a dot of a lone reading
    if chart.failure is not None:
        shapes.append(f'<path class="failure" d="M{chart.failure * _WIDTH:.1f},0 V{_HEIGHT}"/>')
        mark = f'<span class="failed">&#9482; {escape(chart.failure_label)}</span>'
    title, summary = escape(chart.title), escape(chart.summary)
    low, high, first, last = (f"<span>{escape(label)}</span>" for label in (*chart.y_labels, *chart.x_labels))
    return (
        f"<figure><figcaption><b>{title}</b> <span>{summary}</span></figcaption>"
        f'<div class="y">{high}{low}</div>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{title}, {summary}">'
        f'{"".join(shapes)}</svg><div class="x">{first}{mark}{last}</div></figure>'
    )


def series_figure(chart: by_step.Chart, view: by_step.View) -> str:
    figure = figure_of(chart, view, _COLUMNS)
    (line,) = figure.lines
    ticks = [(_x(step, figure), label) for step, label in step_ticks(figure.steps, 6)]
    shapes = [_path("rule", "".join(f"M{x},0V{_HEIGHT}" for x, _ in ticks))]
    shapes.append(_path("not-finite", "".join(f"M{_left(x)},0V{_HEIGHT}" for x in line.not_finite)))
    values = ""
    if scale := figure.scale:
        levels = [scale.low, *(tick for tick in scale.ticks(3) if 0.15 < scale.share(tick) < 0.85), scale.high]
        shapes.append(_path("rule", "".join(f"M0,{_y(level, scale)}H{_WIDTH}" for level in levels)))
        shapes.append(_path("series alone" if len(line.columns) == 1 else "series", _stroke(line, scale)))
        labels = zip(levels, value_labels(levels), strict=True)
        values = "".join(f'<span style="top:{_y(level, scale)}%">{label}</span>' for level, label in labels)
    marks, legend = _marks(chart, figure)
    legend += [f'<span class="failed">{escape(warning)}</span>' for warning in figure.warnings]
    title, summary = escape(name_in(chart.title, _LONGEST_TITLE)), f"last {latest(chart.lines[0].series)}"
    steps = "".join(f'<span style="left:{100 * x / _WIDTH:.1f}%">{label}</span>' for x, label in ticks)
    return (
        f"<figure><figcaption><b>{title}</b> <span>{summary}</span></figcaption>"
        f'<div class="y placed">{values}</div>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{title}, {summary}">'
        f'{"".join(shapes + marks)}</svg><div class="x placed">{steps}</div>'
        f'<div class="x"><span>step</span>{"".join(legend)}</div></figure>'
    )


def _stroke(line: Thinned, scale: Scale) -> str:
    """It runs through each column's extremes, and stops at a value that cannot be drawn."""
    parts, is_joined = [], False
    for column in line.columns:
        if column.low <= column.high:
            values = [value for value in (column.first, column.high, column.low, column.last) if value is not None]
            first, *rest = (y for y, _ in groupby(_y(value, scale) for value in values))
            is_joined &= column.first is not None
            start = f"L{_left(column.x)},{first}" if is_joined else f"M{_left(column.x)},{first}h0"
            parts.append(start + "".join(f"V{y}" for y in rest))
        is_joined = column.last is not None
    return "".join(parts)


def _marks(chart: by_step.Chart, figure: Figure) -> tuple[list[str], list[str]]:
    """It returns their shapes and their legend. A checkpoint is a short line, and checkpoints are thinned."""
    shapes, legend = [], []
    for kind in SIGNS:
        marks = [mark for mark in chart.marks if mark.kind == kind and figure.steps[0] <= mark.step <= figure.steps[1]]
        if not marks:
            continue
        room, top = (_MARK_ROOM, _HEIGHT - 8) if kind == "checkpoint" else (1, 0)
        places = {(x := _x(mark.step, figure)) // room: x for mark in marks}
        shapes.append(_path(kind, "".join(f"M{x},{top}V{_HEIGHT}" for x in places.values())))
        text = f"{escape(marks[-1].text or kind)} at step {marks[-1].step}" if kind == "failure" else kind
        legend.append(f'<span class="of-{kind}">{"&#9591;" if top else "&#9482;"} {text}</span>')
    return shapes, legend


def _path(style: str, course: str) -> str:
    return f'<path class="{style}" d="{course}"/>' if course else ""


def _left(column: int) -> int:
    return column * _WIDTH // (_COLUMNS - 1)


def _x(step: int, figure: Figure) -> int:
    return _left(column_of(step, figure.steps, _COLUMNS))


def _y(value: float, scale: Scale) -> str:
    return f"{(1 - scale.share(value)) * _HEIGHT:.1f}"
