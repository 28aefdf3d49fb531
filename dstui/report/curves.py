"""This module chooses the series that a report draws."""

from dstui.charts.chart import Chart, Line, View, steps_of
from dstui.charts.drawing import Drawing
from dstui.charts.text import as_text, marks_legend
from dstui.common.frozen import frozen
from dstui.records.metrics import EVALUATION_LOSS, LOSS, Metrics
from dstui.report.blocks import Block
from dstui.session.metrics import MetricReader
from dstui.session.session import Session
from dstui.views.all_series import has_a_large_log, with_curves, with_the_failure
from dstui.views.curves import curves_of
from dstui.views.progress import progress_of

_TEXT_WIDTH, _TEXT_HEIGHT = 72, 10


@frozen
class Curves:
    charts: tuple[Chart, ...]
    view: View
    remarks: tuple[str, ...]


def curves_in_report(session: Session, with_large_logs: bool) -> Curves:
    metrics = Metrics(problems=("The log is large, so the chart has only some of its steps. The HTML report has all.",))
    if with_large_logs or not has_a_large_log(session):
        reader = MetricReader(session)
        reader.poll()
        metrics = reader.metrics
    tracked = curves_of(session, progress_of(session), (), None)
    metrics = with_the_failure(metrics, tracked, session.diagnose())
    series = with_curves(metrics, tracked)
    speeds = [curve.series.name for curve in tracked if curve.from_zero]
    charts = tuple(Chart(name, (Line(one),), metrics.marks, name in speeds) for name, one in series.items())
    return Curves(charts, View(steps=steps_of(series.values(), metrics.marks)), metrics.problems)


def loss_blocks(curves: Curves) -> list[Block]:
    """The chart is in ASCII, because a browser's Braille is wider than its other letters."""
    charts = {chart.title: chart for chart in curves.charts}
    loss = charts.get(LOSS)
    if not loss or len(loss.lines[0].series.steps) < 2:
        return []
    lines = loss.lines
    if evaluation := charts.get(EVALUATION_LOSS):
        lines += (Line(evaluation.lines[0].series, EVALUATION_LOSS, "o"),)
    rows = Drawing(Chart(LOSS, lines, loss.marks), View(), _TEXT_WIDTH, _TEXT_HEIGHT).rows()
    return [Block("code", "\n".join(as_text([*rows, marks_legend(loss.marks)], ascii_only=True)).rstrip())]


def remarks(curves: Curves) -> list[Block]:
    return [Block("item", text) for text in curves.remarks[:5]]
