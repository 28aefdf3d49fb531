"""This module reads every series for the screen, and reads no more of them than the screen needs."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dstui.charts.chart import Steps, steps_of
from dstui.charts.outline import outline_of
from dstui.common.frozen import replace
from dstui.records.diagnosis import Diagnosis
from dstui.records.metrics import LOSS, Metrics, Series, StepMark
from dstui.session.earlier_attempts import tracked_log
from dstui.session.session import Session
from dstui.views.curves import with_every_point
from dstui.views.snapshot import Curve, Snapshot

if TYPE_CHECKING:
    from dstui.session.metrics import MetricReader

_LARGE_LOG = 1 << 26  # all its points are read only once the curves have been opened
_LOUD = 1 << 15  # bytes a second; the same holds for a log that grows so fast
_SLICE = 0.2  # seconds of reading, after which the keys get their turn
_PAUSE = 10  # seconds between two looks while only the Training pane shows the series
_UNTHINNED = 2000  # steps of which the tracker keeps each
_CURSOR_STOPS = 50  # across a chart


class AllSeries:
    def __init__(self) -> None:
        self.is_behind = False
        self._reader: MetricReader | None = None
        self._metrics = Metrics()
        self._are_shown = self._were_shown = self._is_put_off = False
        self._state: object = None
        self._next_look = 0.0
        self._joined: tuple[Series, Series, Series] | None = None  # the tracker's, the reader's, and both in one

    def want(self, are_shown: bool) -> None:
        """While the curves have the screen, all is read at once."""
        self._are_shown = are_shown
        self._were_shown |= are_shown
        self.is_behind |= are_shown

    def poll(self, session: Session) -> bool:
        """It reads on for a moment, and returns whether there is something new to show."""
        from dstui.session.metrics import MetricReader

        self._is_put_off = not self._were_shown and (has_a_large_log(session) or _has_a_loud_log(session))
        if self._is_put_off:
            self.is_behind, self._state = False, None
            return False
        self._reader = self._reader or MetricReader(session)
        was_behind, state = self.is_behind, (session.attempt, session.alive)
        if not (self._are_shown or was_behind or state != self._state or time.monotonic() >= self._next_look):
            return False
        self.is_behind, self._state, self._next_look = False, state, time.monotonic() + _PAUSE
        has_changed = self._reader.poll(_SLICE)
        self.is_behind = bool(self._reader.unread)
        if not self.is_behind:  # half of a log would replace a curve that is thinned but whole
            has_changed |= self._reader.metrics is not self._metrics
            self._metrics = self._reader.metrics
        if self._are_shown:  # here, so that no key waits for it
            for series in self._metrics.series.values():
                outline_of(series, log=True)
        return has_changed or was_behind != self.is_behind

    def added_to(self, snapshot: Snapshot, step: int | None, is_past: bool) -> Snapshot:
        """In an earlier attempt the Training pane keeps the curves of that moment."""
        metrics, curves = self._metrics, snapshot.curves
        if not is_past and (loss := metrics.series.get(LOSS)) and len(loss.values):
            others = tuple(curve for curve in curves if curve.series.name != LOSS)
            own = curves[0] if len(others) < len(curves) else Curve("Loss", loss, f"{loss.values[-1]:.4g}")
            curves = (self._with_every_point(own, loss), *others)
        else:
            curves = tuple(replace(curve, is_sample=_may_be_thinned(curve)) for curve in curves)
        metrics = metrics if is_past else with_the_failure(metrics, curves, snapshot.diagnosis)
        reads_series = self._are_shown and self.is_behind
        return replace(snapshot, curves=curves, metrics=metrics, cursor_step=step, reads_series=reads_series)

    def _with_every_point(self, curve: Curve, whole: Series) -> Curve:
        """The series stays the same object while its parts do, so that its outline is not made again."""
        if not self._joined or self._joined[0] is not curve.series or self._joined[1] is not whole:
            self._joined = curve.series, whole, with_every_point(curve, whole).series
        return replace(curve, series=self._joined[2], is_by_step=True, is_sample=self._is_put_off)

    def log_name(self, session: Session) -> str | None:
        """It names the log that prints the steps."""
        return self._reader.log_name if self._reader and self._metrics.series else tracked_log(session)[0]

    def offset_of(self, session: Session, step: int) -> int | None:
        """It returns the end of that step's line, or of the next step's that is known."""
        if self._reader and self._metrics.series and not self._is_put_off:
            return self._reader.offset_of(step)
        return next((end for end, point in session.tracker.points if (point.step or 0) >= step), None)

    def step_before(self, session: Session, offset: int) -> int | None:
        if self._reader and self._metrics.series and not self._is_put_off:
            return self._reader.step_before(offset)
        return next((point.step for end, point in reversed(session.tracker.points) if end <= offset), None)


def _may_be_thinned(curve: Curve) -> bool:
    return curve.series.name == LOSS and curve.series.steps[-1] - curve.series.steps[0] > _UNTHINNED


def has_a_large_log(session: Session) -> bool:
    return session.tracker.advanced_at + session.unread > _LARGE_LOG


def _has_a_loud_log(session: Session) -> bool:
    log = tracked_log(session)[1]
    if not log or not session.recording or not session.alive:
        return False
    now = session.recording.last_time
    return log.size_at(now) - log.size_at(now - _PAUSE) > _LOUD * _PAUSE


def series_in(snapshot: Snapshot) -> dict[str, Series]:
    return with_curves(snapshot.metrics, snapshot.curves)


def with_curves(metrics: Metrics, curves: Iterable[Curve]) -> dict[str, Series]:
    """It adds the tracker's curves to the series: the speed, and the loss where the curve has more of it."""
    series = dict(metrics.series)
    for curve in curves:
        known = series.get(curve.series.name)
        if curve.is_by_step and (known is None or (known.name == LOSS and _is_ahead(curve.series, known))):
            series[curve.series.name] = curve.series
    return series


def _is_ahead(one: Series, other: Series) -> bool:
    return 0 < len(other.steps) < len(one.steps) and one.steps[-1] > other.steps[-1]


def with_the_failure(metrics: Metrics, curves: Iterable[Curve], diagnosis: Diagnosis) -> Metrics:
    """A failure whose step is not known, or whose series have not been read, is marked at the last step."""
    if not diagnosis.failed or any(mark.kind == "failure" for mark in metrics.marks):
        return metrics
    last = steps_of(with_curves(metrics, curves).values())[1]
    return replace(metrics, marks=(*metrics.marks, StepMark("failure", last, f"{diagnosis.outcome}, last seen")))


def shifted(cursor: int | None, by: int, shown: Steps, whole: Steps) -> int:
    """The first move puts the cursor on the last step."""
    if cursor is None:
        return shown[1]
    return max(whole[0], min(whole[1], cursor + by * max(1, (shown[1] - shown[0]) // _CURSOR_STOPS)))
