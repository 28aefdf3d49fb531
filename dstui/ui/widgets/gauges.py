"""One row per gauge. A narrow pane drops the bar first, then the GPU details, the chart and the peak."""

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from dstui.model import words
from dstui.model.snapshot import Gauge, Snapshot
from dstui.parse.text import one_line
from dstui.ui.widgets.chart import bar, colour_for, history_chart

_LABEL, _VALUE, _PEAK, _LEAST_CHART = 10, 16, 11, 6
_NOTHING = "No gauges: nothing recorded this job's machine while it ran."


class GaugesPane(VerticalScroll):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._body = Static()
        self._shown: tuple[Gauge, ...] = ()
        self._placeholder = ""

    @property
    def rows(self) -> int:
        return max(1, len(self._shown))

    def compose(self) -> ComposeResult:
        yield self._body

    def on_resize(self) -> None:
        self._draw()

    def show(self, snapshot: Snapshot) -> None:
        self.border_title = Content(one_line(f"Gauges: {snapshot.gauges_title}"))
        self.border_subtitle = Content(one_line(" · ".join(snapshot.gauges_notes)))
        placeholder = _NOTHING if snapshot.gauges_title == "not recorded" else ""
        if (snapshot.gauges, placeholder) != (self._shown, self._placeholder):
            self._shown, self._placeholder = snapshot.gauges, placeholder
            self._draw()

    def _draw(self) -> None:
        width = self.size.width - 1
        # When not all rows fit, the one that matters goes first.
        gauges = (
            sorted(self._shown, key=lambda gauge: not gauge.blamed) if self.rows > self.size.height else self._shown
        )
        detail = max((len(gauge.detail) + 1 for gauge in gauges if gauge.used is not None and gauge.detail), default=0)
        rows = [_row(gauge, width, detail) for gauge in gauges]
        self._body.update(Content("\n").join(rows) if rows else Content.styled(f" {self._placeholder}", "dim"))


def _row(gauge: Gauge, width: int, detail_width: int) -> Content:
    label = (f"{'▶' if gauge.blamed else ' '}{gauge.label}".ljust(_LABEL), "bold $error" if gauge.blamed else "bold")
    if gauge.used is None or not gauge.total:
        return Content.assemble(label, (one_line(gauge.detail), "dim"))
    fraction = gauge.used / gauge.total
    value = words.share(gauge.used, gauge.total, "/").rjust(_VALUE - 1) + " "
    parts: list[Content | str | tuple[str, str]] = [label, (value, colour_for(fraction) if fraction >= 0.8 else "")]
    left = width - _LABEL - _VALUE - _PEAK
    detail_width = detail_width if left >= _LEAST_CHART + detail_width else 0
    left -= detail_width
    if (bar_width := min(24, left // 3) if left >= 20 else 0) > 0:
        parts += [bar(fraction, bar_width), " "]
        left -= bar_width + 1
    parts.append(history_chart(gauge, left))
    if left >= 0:
        peak = words.amount(gauge.peak or gauge.used, words.unit_for(gauge.total)[0])
        parts.append((f" peak {peak}".ljust(_PEAK), "dim"))
    if detail_width:
        parts.append(f" {one_line(gauge.detail)}")
    return Content.assemble(*parts)
