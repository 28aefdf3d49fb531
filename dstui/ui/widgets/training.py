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
_WIDTH_FOR_TWO = 72


class TrainingPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._shown: tuple[tuple[Curve, ...], Metrics, int | None] = (), Metrics(), None
        self._drawings: dict[str, tuple[object, Drawing]] = {}  # by label, each with what it was made from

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
        """Where two charts above each other would be too low to read, the speed stands beside or takes one row."""
        curves = self._shown[0]
        if len(curves) != 2:
            return [row for curve in curves for row in self._rows_of(curve, width, height)]
        loss, speed = curves
        if _LOWEST_CHART <= height < _ROOM_FOR_TWO and width >= _WIDTH_FOR_TWO:
            right = width * 2 // 5
            halves = self._rows_of(loss, width - right, height), self._rows_of(speed, right, height)
            return [Content.assemble(left, " ", beside) for left, beside in zip(*halves, strict=True)]
        second = height * 2 // 5 if height >= _ROOM_FOR_TWO else 1
        return self._rows_of(loss, width, max(1, height - second)) + self._rows_of(speed, width, second)

    def _rows_of(self, curve: Curve, width: int, height: int) -> list[Content]:
        if height < _LOWEST_CHART:
            return [_one_row(curve, width)]
        curves, metrics, cursor = self._shown
        steps = steps_of((one.series for one in curves if one.is_by_step), metrics.marks)
        wanted = _chart(curve, metrics), View(steps=steps if curve.is_by_step else None), width - 1, height
        if curve.label not in self._drawings or self._drawings[curve.label][0] != wanted:
            self._drawings[curve.label] = wanted, Drawing(*wanted)
        drawing = self._drawings[curve.label][1]
        return list(map(content_of, drawing.rows(cursor if curve.is_by_step else None, curve.latest)))


def _chart(curve: Curve, metrics: Metrics) -> Chart:
    lines = [Line(curve.series)]
    if not curve.is_by_step:
        return Chart(f"{curve.label}, in log order", tuple(lines), (), curve.from_zero)
    if curve.series.name == LOSS and (evaluation := metrics.series.get(EVALUATION_LOSS)):
        lines.append(Line(evaluation, "eval", "o"))
    title = f"{curve.label}, a sample" if curve.is_sample else curve.label
    return Chart(title, tuple(lines), metrics.marks, curve.from_zero)


def _one_row(curve: Curve, width: int) -> Content:
    heading = Content.assemble((f" {curve.label} ", "bold"), curve.latest)
    beside = sparkline(curve, width - _HEADING - 1)
    return Content.assemble(heading, " " * (_HEADING - heading.cell_length), (beside, "$accent"))
