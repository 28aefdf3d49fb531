"""Thinning gives each column of a chart the lowest and the highest value of its steps, so that no spike is lost."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from dstui.charts.chart import Steps
from dstui.charts.outline import Outline, Summary, outline_of


class Column(NamedTuple):
    x: int
    low: float
    high: float
    first: float | None  # where the line comes in and goes out; it is None if that value cannot be drawn
    last: float | None


class Thinned(NamedTuple):
    columns: list[Column]
    means: list[Column]  # empty without smoothing
    not_finite: list[int]  # the columns with a NaN or an infinity
    not_positive: int  # how many values a log scale leaves out
    points: int
    mean_of: int  # points


def column_of(step: int, steps: Steps, count: int) -> int:
    """The first step is in the first column, the last in the last, and the others in the nearest."""
    first, last = steps
    if first == last:
        return count // 2
    return (2 * (step - first) * (count - 1) + last - first) // (2 * (last - first))


def thin(outline: Outline, steps: Steps, count: int, smoothing: float = 0) -> Thinned:
    series = outline.series
    finite = outline_of(series) if outline.floor == 0 else outline
    begin, end = bisect_left(series.steps, steps[0]), bisect_right(series.steps, steps[1])
    reach = max(1, round((end - begin) * smoothing / 2)) if smoothing else 0
    shown = outline.summary(begin, end)
    columns, means, not_finite, not_positive = [], [], [], 0
    for x, start, stop in _stretches(outline, steps, count, begin, end):
        summary = outline.summary(start, stop)
        finite_count = summary.drawn if finite is outline else finite.summary(start, stop).drawn
        not_positive += finite_count - summary.drawn
        if finite_count < stop - start:
            not_finite.append(x)
        first, last = _drawable(outline, start), _drawable(outline, stop - 1)
        columns.append(Column(x, summary.low, summary.high, first, last))
        if reach:
            middle = (start + stop) // 2
            mean = outline.mean(max(begin, middle - reach), min(end, middle + reach + 1))
            means.append(_smoothed(columns[-1], mean, shown))
    return Thinned(columns, means, not_finite, not_positive, end - begin, min(end - begin, 2 * reach + 1))


def _stretches(outline: Outline, steps: Steps, count: int, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """It yields each column that has points, with the start and the stop of their indexes."""
    all_steps, (first, last) = outline.series.steps, steps
    while start < end:
        x = column_of(all_steps[start], steps, count)
        stop = end
        if x < count - 1 and first < last:
            next_columns_step = first - (2 * x + 1) * (first - last) // (2 * (count - 1))  # rounded up
            stop = bisect_left(all_steps, next_columns_step, start + 1, end)
        yield x, start, stop
        start = stop


def _drawable(outline: Outline, index: int) -> float | None:
    value = outline.series.values[index]
    return value if outline.can_draw(value) else None


def _smoothed(raw: Column, mean: float | None, shown: Summary) -> Column:
    """It has the gaps of the raw line."""
    if raw.low > raw.high or mean is None:
        return Column(raw.x, 1, 0, None, None)
    mean = max(shown.low, min(shown.high, mean))  # the total may have overflowed
    return Column(raw.x, mean, mean, None if raw.first is None else mean, None if raw.last is None else mean)
