"""These records say what a chart shows, whatever it is drawn on."""

from collections.abc import Iterable

from dstui.common.frozen import frozen
from dstui.records.metrics import Series, StepMark

Steps = tuple[int, int]  # the first and the last


@frozen
class Line:
    series: Series
    label: str = ""  # for the legend
    marker: str = ""  # one character, which tells the line from others without colour


@frozen
class View:
    log: bool = False
    smoothing: float = 0  # the share of the shown points over which each mean is taken
    steps: Steps | None = None  # by default those of the lines
    cursor: int | None = None


@frozen
class Chart:
    title: str
    lines: tuple[Line, ...]
    marks: tuple[StepMark, ...] = ()
    from_zero: bool = False
    latest: str = ""  # stands in for the last value, to give it a unit


def steps_of(series: Iterable[Series], marks: Iterable[StepMark] = ()) -> Steps:
    """It spans all points, and a failure that came after the last of them."""
    ends = [step for one in series if len(one.steps) for step in (one.steps[0], one.steps[-1])]
    ends += [mark.step for mark in marks if mark.kind == "failure"]
    return min(ends, default=0), max(ends, default=0)
