"""This module gives the curves of the loss and the speed, from the points that the progress tracker keeps."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from dstui.common.clues import Progress
from dstui.records.metrics import LOSS, Series
from dstui.session.earlier_attempts import joined, stretch_of
from dstui.session.session import Session
from dstui.views.progress import pace_label, paces_of
from dstui.views.snapshot import Curve
from dstui.views.whole_run import PastAttempt, attempt_at, points_until

Values = list[tuple[int | None, float]]  # with their steps


def curves_of(session: Session, progress: Progress, earlier: Sequence[PastAttempt], at: float | None) -> list[Curve]:
    """They are the whole run's. With the cursor in an earlier attempt they are as they were then."""
    if past := attempt_at(session, earlier, at):
        points = [point.progress for point in points_until(earlier, past, at)]
    elif earlier:
        points = [point.progress for point in joined([*(one.stretch for one in earlier), stretch_of(session)])]
    else:
        points = [point for _, point in session.tracker.points]
    curves = []
    if losses := _values(points, "loss"):
        curves.append(
            _curve("Loss", LOSS, losses, f"{losses[-1][1] if past or progress.loss is None else progress.loss:.4g}")
        )
    if rates := _values(points, "samples_per_second"):
        curves.append(_curve("Speed", "samples/s", rates, f"{rates[-1][1]:.4g} samples/s"))
    elif paces := [one for one in _values(points, "steps_per_second") or paces_of(session) if one[1] > 0]:
        pace = paces[-1][1] if past else progress.steps_per_second or paces[-1][1]
        curves.append(_curve("Speed", "steps/s", paces, pace_label(pace)))
    return curves


def with_every_point(curve: Curve, whole: Series | None) -> Curve:
    """The tracker thins its points, but may be ahead of the reader of the whole series."""
    if not whole or not len(whole.steps):
        return curve
    known = bisect_right(curve.series.steps, whole.steps[-1])
    if curve.is_by_step and known < len(curve.series.steps):
        steps, values = curve.series.steps[known:], curve.series.values[known:]
        whole = Series(whole.name, [*whole.steps, *steps], [*whole.values, *values])
    return replace(curve, series=whole, is_by_step=True)


def _values(points: list[Progress], name: str) -> Values:
    return [(point.step, value) for point in points if (value := getattr(point, name)) is not None]


def _curve(label: str, name: str, values: Values, latest: str) -> Curve:
    """Steps start again with an epoch or a second try, and some logs print none. The order of the log counts then."""
    counted = [(step, value) for step, value in values if step is not None]
    is_by_step = bool(counted) and all(one[0] <= later[0] for one, later in pairwise(counted))
    points = dict(counted if is_by_step else enumerate((value for _, value in values), 1))
    return Curve(label, Series(name, tuple(points), tuple(points.values())), latest, name != LOSS, is_by_step)
