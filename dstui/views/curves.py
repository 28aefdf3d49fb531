"""This module gives the curves of the loss and the speed, from the points that the progress tracker keeps."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from dstui.common.clues import Progress
from dstui.common.frozen import replace
from dstui.records.metrics import LOSS, Series
from dstui.session.earlier_attempts import joined, stretch_of
from dstui.session.session import Session
from dstui.views.progress import pace_label, paces_of
from dstui.views.snapshot import Curve
from dstui.views.whole_run import PastAttempt, attempt_at, points_until

Values = list[tuple[int | None, float]]  # with their steps
_GROWTH = 1.05  # of the number of steps, from which the curves of a running job are drawn again
_LONGEST_PAUSE = 5.0  # seconds, after which they are in any case


class RunningCurves:
    """A further step hardly moves a long curve. So its points are kept for a moment, and only its number is new."""

    def __init__(self) -> None:
        self._curves: list[Curve] = []
        self._state: object = None
        self._advances = 0
        self._made = 0.0

    def of(self, session: Session, progress: Progress, earlier: Sequence[PastAttempt], at: float | None) -> list[Curve]:
        tracker = session.tracker
        state = (
            tracker,
            tracker.bad_losses > 0 and not tracker.good_losses,
            session.diagnose().outcome,
            len(earlier),
            at,
        )
        is_recent = time.monotonic() - self._made < _LONGEST_PAUSE and tracker.advances < _GROWTH * self._advances
        if is_recent and state == self._state and session.alive and at is None:
            return [_with_the_latest(curve, progress) for curve in self._curves]
        self._curves = curves_of(session, progress, earlier, at)
        self._state, self._advances, self._made = state, tracker.advances, time.monotonic()
        return self._curves


def _with_the_latest(curve: Curve, progress: Progress) -> Curve:
    name = curve.series.name
    if name == LOSS and progress.loss is not None:
        return replace(curve, latest=f"{progress.loss:.4g}")
    if name == "samples/s" and progress.samples_per_second is not None:
        return replace(curve, latest=f"{progress.samples_per_second:.4g} samples/s")
    if name == "steps/s" and progress.steps_per_second:
        return replace(curve, latest=pace_label(progress.steps_per_second))
    return curve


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
