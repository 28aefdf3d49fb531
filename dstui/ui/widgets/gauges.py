"""Each gauge has one row. A small pane sets the GPUs in two columns, and then shows only those that matter most."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from math import ceil, inf

from textual.content import Content

from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import Cell, colour_for, joined, level, sparkline
from dstui.ui.widgets.gauge_rows import headings, row, stands_out, widths_for
from dstui.ui.widgets.rate_rows import rate_rows
from dstui.ui.wrapping import whole_words
from dstui.views.snapshot import Curve, Gauge, RateRow, Snapshot

# These are widths.
_LABEL = 9
_VALUE = 16
_AROUND_A_TITLE = 4
TWO_COLUMNS = 72


class GaugesPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._gauges: tuple[Gauge, ...] = ()
        self._curves: tuple[Curve, ...] = ()
        self._rates: tuple[RateRow, ...] = ()
        self._title = ""
        self._notes: tuple[str, ...] = ()

    def show(self, snapshot: Snapshot, with_curves: bool) -> None:
        title = one_line(f"Gauges: {snapshot.gauges_title}")
        shown = title, snapshot.gauges_notes, snapshot.gauges, snapshot.rates, snapshot.curves if with_curves else ()
        if shown != (self._title, self._notes, self._gauges, self._rates, self._curves):
            self._title, self._notes, self._gauges, self._rates, self._curves = shown
            self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        rows = _gauge_rows(self._gauges, width - 1, height, len(self._curves))
        self._fit_titles(width - _AROUND_A_TITLE, has_others=any("▒" in one.plain for one in rows))
        rows += rate_rows(self._rates, width - 1, height - len(rows) - len(self._curves))
        return rows + [_curve_row(curve, width - 1) for curve in self._curves]

    def _fit_titles(self, room: int, has_others: bool) -> None:
        title = self._title
        if (models := _models(self._gauges)) and len(f"{title} · {models}") <= room:
            title += f" · {models}"
        notes = ["▒ other processes"] if has_others else []
        notes += map(one_line, self._notes)
        while len(notes) > 1 and len(" · ".join(notes)) > room:
            notes.pop()
        self.set_titles(whole_words(title, room), whole_words(" · ".join(notes), room))


def gpus_among(gauges: Sequence[Gauge]) -> list[Gauge]:
    return [gauge for gauge in gauges if gauge.is_gpu]


def _models(gauges: Sequence[Gauge]) -> str:
    counts = Counter(gauge.activity.model for gauge in gauges if gauge.activity.model)
    return one_line(", ".join(f"{count}x {model.removeprefix('NVIDIA ')}" for model, count in counts.items()))


def _gauge_rows(gauges: Sequence[Gauge], width: int, height: int, curves: int) -> list[Content]:
    gpus = gpus_among(gauges)
    rest = [gauge for gauge in gauges if not gauge.is_gpu]
    if gpus and len(gauges) + curves < height:
        return [headings(widths_for(gauges, width)), *_rows(gauges, width)]
    if len(gauges) <= height:
        return _rows(gauges, width)
    if any(gpu.blamed for gpu in gpus):
        return _with_room_for_the_blamed(gpus, rest, width, height)
    if width >= TWO_COLUMNS - 3 and len(rest) + ceil(len(gpus) / 2) <= height:
        return _rows(rest, width) + _in_two_columns(gpus, width)
    room_for_gpus = max(1, height - len(rest) - 1 - curves)
    shown = rest + sorted(gpus, key=_urgency, reverse=True)[:room_for_gpus]
    if height <= len(rest):  # some will be cut off
        shown.sort(key=lambda gauge: (stands_out(gauge), gauge.fraction), reverse=True)
    rows = _rows(sorted(shown, key=lambda gauge: gauge.blamed, reverse=True), width)
    return [*rows, _all_gpus(gpus, width)] if len(gpus) > 1 else rows


def _with_room_for_the_blamed(gpus: list[Gauge], rest: list[Gauge], width: int, height: int) -> list[Content]:
    """The GPUs keep their history, and the host's gauges share one row."""
    shown = sorted(gpus, key=_urgency, reverse=True)[: max(1, height - 2)]
    rows = _rows(shown, width)
    if len(shown) < len(gpus):
        rows.append(_all_gpus(gpus, width))
    return rows + _in_two_columns(rest, width)


def _urgency(gpu: Gauge) -> tuple[bool, bool, float]:
    """A blamed GPU matters most, then one without a reading or an odd one, then the fullest."""
    fullness = inf if gpu.used is None else gpu.fraction
    return gpu.blamed, gpu.used is None or stands_out(gpu), fullness


def _in_two_columns(gauges: Sequence[Gauge], width: int) -> list[Content]:
    cells = [one.truncate(width // 2, ellipsis=True, pad=True) for one in _rows(gauges, (width - 1) // 2)]
    half = ceil(len(cells) / 2)
    return [left + " " + right for left, right in zip_longest(cells[:half], cells[half:], fillvalue=Content(""))]


def _rows(gauges: Sequence[Gauge], width: int) -> list[Content]:
    widths = widths_for(gauges, width)
    return [row(gauge, widths) for gauge in gauges]


def _all_gpus(gpus: Sequence[Gauge], width: int) -> Content:
    """Each GPU has one cell for its utilisation, and one for its memory if there is room."""
    line = Content.styled(f" {len(gpus)} GPUs".ljust(_LABEL), "bold")
    if percents := [gpu.activity.busy for gpu in gpus if gpu.activity.busy is not None]:
        line += Content.assemble((" util ", "dim"), joined(list(map(_busy_cell, gpus))))
        line += f" {round(sum(percents) / len(percents)):>3}% "
    memory = Content.assemble((" memory ", "dim"), joined(list(map(_memory_cell, gpus))))
    return line + memory if not percents or line.cell_length + memory.cell_length <= width else line


def _busy_cell(gpu: Gauge) -> Cell:
    if gpu.activity.busy is None:
        return "?", "$warning"
    return ("!", "bold $warning") if stands_out(gpu) else (level(gpu.activity.busy / 100 * 6 / 8), "$accent")


def _memory_cell(gpu: Gauge) -> Cell:
    return ("?", "$warning") if gpu.used is None else (level(gpu.fraction), colour_for(gpu.fraction))


def _curve_row(curve: Curve, width: int) -> Content:
    chart = sparkline(curve, width - _LABEL - _VALUE)
    return Content.assemble(
        (f" {curve.label}".ljust(_LABEL), "bold"), curve.latest.rjust(_VALUE - 1) + " ", (chart, "$accent")
    )
