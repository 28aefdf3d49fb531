"""This pane shows the curves of the loss and the throughput."""

import math

from textual.content import Content

from dstui.charts.chart import Chart, Line, View, steps_of
from dstui.charts.drawing import Drawing
from dstui.records.metrics import EVALUATION_LOSS, LOSS, Metrics
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import content_of, sparkline
from dstui.views.snapshot import Curve, Snapshot

_HEADING = 24  # the width before a sparkline
_LOWEST_CHART, _ROOM_FOR_TWO = 3, 11  # rows


class TrainingPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._shown: tuple[tuple[Curve, ...], Metrics, int | None] = (), Metrics(), None

    def show(self, snapshot: Snapshot) -> None:
        progress = snapshot.progress
        facts = [
            ("epoch", progress.epoch, ".3g"),
            ("lr", progress.learning_rate, ".3g"),
            ("grad", progress.gradient_norm, ".3g"),
            ("scale", progress.loss_scale, ".6g"),
        ]
        known = [(f"{name} {value:{form}}", math.isfinite(value)) for name, value, form in facts if value is not None]
        is_dead = [text for text, is_finite in known if not is_finite]
        title = Content.assemble("Training", *((f" ! {text}", "bold $error") for text in is_dead))
        self.set_titles(title, " · ".join(text for text, is_finite in known if is_finite))
        shown = snapshot.curves, snapshot.metrics, snapshot.cursor_step
        if shown != self._shown:
            self._shown = shown
            self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        """Where two charts would be too low to read, the speed takes one row."""
        curves, metrics, cursor = self._shown
        heights = [height]
        if len(curves) == 2:
            second = height * 2 // 5 if height >= _ROOM_FOR_TWO else 1
            heights = [max(1, height - second), second]
        steps = steps_of((curve.series for curve in curves if curve.is_by_step), metrics.marks)
        rows: list[Content] = []
        for curve, own_height in zip(curves, heights, strict=False):
            if own_height < _LOWEST_CHART:
                rows.append(_one_row(curve, width))
                continue
            drawing = Drawing(
                _chart(curve, metrics), View(steps=steps if curve.is_by_step else None), width - 1, own_height
            )
            rows += map(content_of, drawing.rows(cursor if curve.is_by_step else None))
        return rows


def _chart(curve: Curve, metrics: Metrics) -> Chart:
    lines = [Line(curve.series)]
    if not curve.is_by_step:
        return Chart(f"{curve.label}, in log order", tuple(lines), (), curve.from_zero, curve.latest)
    if curve.series.name == LOSS and (evaluation := metrics.series.get(EVALUATION_LOSS)):
        lines.append(Line(evaluation, "eval", "o"))
    return Chart(curve.label, tuple(lines), metrics.marks, curve.from_zero, curve.latest)


def _one_row(curve: Curve, width: int) -> Content:
    heading = Content.assemble((f" {curve.label} ", "bold"), curve.latest)
    beside = sparkline(curve, width - _HEADING - 1)
    return Content.assemble(heading, " " * (_HEADING - heading.cell_length), (beside, "$accent"))
