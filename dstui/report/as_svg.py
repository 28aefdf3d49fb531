"""This module draws a chart as inline SVG. Its labels are HTML, so they keep their size while the plot stretches."""

from html import escape
from itertools import groupby

from dstui.report.charts import Chart

_WIDTH, _HEIGHT = 600, 100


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
