"""Each gauge has one row. A small pane drops detail first, then sets the GPUs in two columns, then in one row."""

from collections.abc import Sequence
from itertools import zip_longest
from math import ceil, inf

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import (
    NEARLY_FULL,
    Cell,
    Part,
    bar,
    colour_for,
    colour_if_high,
    history_chart,
    joined,
    level,
    sparkline,
)
from dstui.views.snapshot import Curve, Gauge, Snapshot

# These are widths.
_LABEL = 10
_VALUE = 16
_PEAK = 11
_LEAST_CHART = 6
TWO_COLUMNS = 72


class GaugesPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._gauges: tuple[Gauge, ...] = ()
        self._curves: tuple[Curve, ...] = ()

    def show(self, snapshot: Snapshot, with_curves: bool) -> None:
        notes = list(snapshot.gauges_notes)
        if any(gauge.others for gauge in snapshot.gauges):
            notes.insert(0, "━ this job  ▒ other processes  ─ free")
        self.set_titles(one_line(f"Gauges: {snapshot.gauges_title}"), one_line(" · ".join(notes)))
        self._gauges = snapshot.gauges
        self._curves = snapshot.curves if with_curves else ()
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        width -= 1
        curves = [_curve_row(curve, width) for curve in self._curves]
        if len(self._gauges) <= height:
            return _rows(self._gauges, width) + curves
        gpus = gpus_among(self._gauges)
        rest = [gauge for gauge in self._gauges if gauge not in gpus]
        if width >= TWO_COLUMNS - 3 and len(rest) + ceil(len(gpus) / 2) <= height:
            return _rows(rest, width) + _in_two_columns(gpus, width) + curves
        room_for_gpus = max(1, height - len(rest) - 1 - len(curves))
        shown = rest + sorted(gpus, key=_urgency, reverse=True)[:room_for_gpus]
        if height <= len(rest):  # some will be cut off
            shown.sort(key=lambda gauge: gauge.fraction, reverse=True)
        rows = _rows(sorted(shown, key=lambda gauge: gauge.blamed, reverse=True), width)
        if len(gpus) > 1:
            rows.append(_all_gpus(gpus))
        return rows + curves


def gpus_among(gauges: Sequence[Gauge]) -> list[Gauge]:
    return [gauge for gauge in gauges if gauge.is_gpu]


def _urgency(gpu: Gauge) -> tuple[int, float]:
    """A blamed GPU matters most, then one without a reading, then the fullest."""
    fullness = inf if gpu.used is None else gpu.fraction
    return (1 if gpu.blamed else 0), fullness


def _in_two_columns(gauges: Sequence[Gauge], width: int) -> list[Content]:
    cells = [row.truncate(width // 2, ellipsis=True, pad=True) for row in _rows(gauges, width // 2)]
    half = ceil(len(cells) / 2)
    return [left + right for left, right in zip_longest(cells[:half], cells[half:], fillvalue=Content(""))]


def _rows(gauges: Sequence[Gauge], width: int) -> list[Content]:
    detail = max((len(gauge.detail) + 1 for gauge in gauges if gauge.used is not None and gauge.detail), default=0)
    return [_row(gauge, width, detail) for gauge in gauges]


def _row(gauge: Gauge, width: int, detail_width: int) -> Content:
    label_width = _LABEL - 3 if width <= 40 and gauge.is_gpu else _LABEL
    label = _label(gauge, label_width)
    if gauge.used is None or not gauge.total:
        return Content.assemble(label, (f" {one_line(gauge.detail)}", "dim"))
    fraction = gauge.fraction
    alarm = "!" if fraction >= NEARLY_FULL else " "
    value = words.share(gauge.used, gauge.total, "/").rjust(_VALUE - 1) + alarm
    room = width - label_width - _VALUE
    bar_width = max(0, min(room, 8)) if room < 30 else min(24, room // 4)
    peak = words.amount(gauge.peak or gauge.used, words.unit_for(gauge.total)[0])
    return Content.assemble(
        label,
        (value, colour_if_high(fraction)),
        bar(fraction, bar_width, gauge.others / gauge.total),
        " ",
        *_history_and_detail(gauge, peak, room - bar_width - 1, detail_width),
    )


def _label(gauge: Gauge, width: int) -> Cell:
    if gauge.blamed:
        return f"▶{gauge.label}".ljust(width), "bold $error"
    return f" {gauge.label}".ljust(width), "bold"


def _history_and_detail(gauge: Gauge, peak: str, room: int, detail_width: int) -> list[Part]:
    """The detail, and then the peak, get their room if enough is left for the chart."""
    if room < 4:
        return []
    after_chart: list[Part] = []
    if detail_width and room >= _LEAST_CHART + detail_width:
        room -= detail_width
        after_chart.append((f" {one_line(gauge.detail)}", "$warning" if gauge.has_trouble else ""))
    if room >= _LEAST_CHART + _PEAK:
        room -= _PEAK
        after_chart.insert(0, (f" peak {peak}".ljust(_PEAK), "dim"))
    return [history_chart(gauge, room), *after_chart]


def _all_gpus(gpus: Sequence[Gauge]) -> Content:
    cells = [
        ("?", "$warning") if gauge.used is None else (level(gauge.fraction), colour_for(gauge.fraction))
        for gauge in gpus
    ]
    return Content.assemble((f" {len(gpus)} GPUs".ljust(_LABEL + 2), "bold"), joined(cells))


def _curve_row(curve: Curve, width: int) -> Content:
    chart = sparkline(curve, width - _LABEL - _VALUE)
    return Content.assemble(
        (f" {curve.label}".ljust(_LABEL), "bold"), curve.latest.rjust(_VALUE - 1) + " ", (chart, "$accent")
    )
