"""One row per gauge. A small pane drops detail first, then sets the GPUs in two columns, then in one row."""

from collections.abc import Sequence
from itertools import zip_longest

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import bar, colour_for, curve_rows, history_chart, joined, level
from dstui.views.snapshot import Curve, Gauge, Snapshot

_LABEL, _VALUE, _PEAK, _LEAST_CHART = 10, 16, 11, 6
TWO_COLUMNS = 72


class GaugesPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._gauges: tuple[Gauge, ...] = ()
        self._curves: tuple[Curve, ...] = ()

    def show(self, snapshot: Snapshot, with_curves: bool) -> None:
        legend = ["━ this job  ▒ other processes  ─ free"] * any(gauge.others for gauge in snapshot.gauges)
        self.set_titles(
            one_line(f"Gauges: {snapshot.gauges_title}"), one_line(" · ".join([*legend, *snapshot.gauges_notes]))
        )
        self._gauges, self._curves = snapshot.gauges, snapshot.curves * with_curves
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        width -= 1
        gpus = [gauge for gauge in self._gauges if gauge.label.startswith("GPU ")]
        rest = [gauge for gauge in self._gauges if gauge not in gpus]
        curves = [_curve_row(curve, width) for curve in self._curves]
        if len(self._gauges) <= height:
            return _rows(self._gauges, width) + curves
        half = -(-len(gpus) // 2)
        if width >= TWO_COLUMNS - 3 and len(rest) + half <= height:
            cells = [row.truncate(width // 2, ellipsis=True, pad=True) for row in _rows(gpus, width // 2)]
            return (
                _rows(rest, width)
                + [left + right for left, right in zip_longest(cells[:half], cells[half:], fillvalue=Content(""))]
                + curves
            )
        fullest = sorted(gpus, key=lambda gauge: (not gauge.blamed, gauge.used is not None, -gauge.fraction))
        first = sorted(
            [*rest, *fullest[: max(1, height - len(rest) - 1 - len(curves))]],
            key=lambda gauge: (not gauge.blamed, -gauge.fraction * (height <= len(rest))),
        )
        return _rows(first, width) + [_all_gpus(gpus)] * (len(gpus) > 1) + curves


def _rows(gauges: Sequence[Gauge], width: int) -> list[Content]:
    detail = max((len(gauge.detail) + 1 for gauge in gauges if gauge.used is not None and gauge.detail), default=0)
    return [_row(gauge, width, detail) for gauge in gauges]


def _row(gauge: Gauge, width: int, detail_width: int) -> Content:
    label_width = _LABEL if width > 40 or not gauge.label.startswith("GPU") else _LABEL - 3
    label = (
        f"{'▶' if gauge.blamed else ' '}{gauge.label}".ljust(label_width),
        "bold $error" if gauge.blamed else "bold",
    )
    if gauge.used is None or not gauge.total:
        return Content.assemble(label, (f" {one_line(gauge.detail)}", "dim"))
    fraction = gauge.fraction
    value = words.share(gauge.used, gauge.total, "/").rjust(_VALUE - 1) + "! "[fraction < 0.95]
    parts: list[Content | str | tuple[str, str]] = [label, (value, colour_for(fraction) if fraction >= 0.8 else "")]
    left = width - label_width - _VALUE
    bar_width = max(0, min(left, 8) if left < 30 else min(24, left // 4))
    parts += [bar(fraction, bar_width, gauge.others / gauge.total), " "]
    left -= bar_width + 1
    detail_width = detail_width if left >= _LEAST_CHART + detail_width else 0
    has_peak = left - detail_width >= _LEAST_CHART + _PEAK
    parts.append(history_chart(gauge, left - detail_width - _PEAK * has_peak) if left >= 4 else "")
    if has_peak:
        peak = words.amount(gauge.peak or gauge.used, words.unit_for(gauge.total)[0])
        parts.append((f" peak {peak}".ljust(_PEAK), "dim"))
    if detail_width:
        parts.append((f" {one_line(gauge.detail)}", "$warning" if "!" in gauge.detail else ""))
    return Content.assemble(*parts)


def _all_gpus(gpus: Sequence[Gauge]) -> Content:
    cells = [
        ("?", "$warning") if gauge.used is None else (level(gauge.fraction), colour_for(gauge.fraction))
        for gauge in gpus
    ]
    return Content.assemble((f" {len(gpus)} GPUs".ljust(_LABEL + 2), "bold"), joined(cells))


def _curve_row(curve: Curve, width: int) -> Content:
    chart = curve_rows(curve, max(1, width - _LABEL - _VALUE), 1)[0][0]
    return Content.assemble(
        (f" {curve.label}".ljust(_LABEL), "bold"), curve.latest.rjust(_VALUE - 1) + " ", (chart, "$accent")
    )
