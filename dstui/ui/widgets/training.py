"""This pane shows the curves of the loss and the throughput."""

from math import ceil

from textual.content import Content

from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import curve_rows, sparkline
from dstui.views.snapshot import Curve, Snapshot

# These are widths.
_AXIS = 7
_HEADING = 24


class TrainingPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._curves: tuple[Curve, ...] = ()

    def show(self, snapshot: Snapshot) -> None:
        progress = snapshot.progress
        facts = [
            ("epoch", progress.epoch, ".3g"),
            ("lr", progress.learning_rate, ".3g"),
            ("grad", progress.gradient_norm, ".3g"),
            ("scale", progress.loss_scale, ".6g"),
        ]
        known = [f"{name} {value:{form}}" for name, value, form in facts if value is not None]
        self.set_titles("Training", " · ".join(known))
        self._curves = snapshot.curves
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        rows: list[Content] = []
        for number, curve in enumerate(self._curves):
            is_last = number == len(self._curves) - 1
            own_height = height - len(rows) if is_last else max(1, min(height - 2, ceil(height * 3 / 5)))
            rows.append(_heading(curve, width, with_sparkline=own_height == 1))
            if own_height > 1:
                rows += _chart(curve, width, own_height - 1, "$primary" if number == 0 else "$accent")
        return rows


def _heading(curve: Curve, width: int, with_sparkline: bool) -> Content:
    heading = Content.assemble((f" {curve.label} ", "bold"), curve.latest)
    beside = sparkline(curve, width - _HEADING - 1) if with_sparkline else ""
    return Content.assemble(heading, " " * (_HEADING - heading.cell_length), (beside, "$primary"))


def _chart(curve: Curve, width: int, height: int, colour: str) -> list[Content]:
    rows, low, high = curve_rows(curve, max(1, width - _AXIS - 2), height)
    ticks = [""] * height
    ticks[-1] = f"{low:.3g}"
    ticks[0] = f"{high:.3g}"
    return [
        Content.assemble((f"{tick[:_AXIS]:>{_AXIS}} ", "dim"), (row, colour))
        for tick, row in zip(ticks, rows, strict=True)
    ]
