"""The curves of the loss and the throughput."""

from textual.content import Content

from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import curve_rows
from dstui.views.snapshot import Curve, Snapshot

_AXIS, _HEADING = 7, 24


class TrainingPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._curves: tuple[Curve, ...] = ()

    def show(self, snapshot: Snapshot) -> None:
        progress = snapshot.progress
        facts = {
            "epoch": progress.epoch,
            "lr": progress.learning_rate,
            "grad": progress.gradient_norm,
            "scale": progress.loss_scale,
        }
        self.set_titles(
            "Training",
            " · ".join(
                f"{name} {value:.{6 if name == 'scale' else 3}g}" for name, value in facts.items() if value is not None
            ),
        )
        self._curves = snapshot.curves
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        rows: list[Content] = []
        for number, curve in enumerate(self._curves):
            is_last = number == len(self._curves) - 1
            own = height - len(rows) if is_last else max(1, min(height - 2, -(-height * 3 // 5)))
            chart, low, high = curve_rows(curve, max(1, width - _AXIS - 2), max(1, own - 1))
            heading = Content.assemble((f" {curve.label} ", "bold"), curve.latest)
            beside = curve_rows(curve, max(1, width - _HEADING - 1), 1)[0][0] if own == 1 else ""
            rows.append(Content.assemble(heading, " " * (_HEADING - heading.cell_length), (beside, "$primary")))
            for index, row in enumerate(chart if own > 1 else ()):
                tick = f"{high:.3g}" if index == 0 else f"{low:.3g}" if index == len(chart) - 1 else ""
                rows.append(
                    Content.assemble((f"{tick[:_AXIS]:>{_AXIS}} ", "dim"), (row, "$accent" if number else "$primary"))
                )
        return rows
