"""This module keeps what the screen shows of earlier attempts, and draws the curves across them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.rundir.run_directory import Attempt
from dstui.session.earlier_attempts import Point, Stretch, joined, stretch_of
from dstui.session.session import Session
from dstui.views.progress import pace_label
from dstui.views.snapshot import Curve, Moment
from dstui.views.timeline import moments_of_an_earlier_attempt

_MOST_VALUES = 2_000


@frozen
class PastAttempt:
    attempt: Attempt
    began: float
    moments: tuple[Moment, ...]
    stretch: Stretch


def past_attempt(session: Session) -> PastAttempt:
    assert session.attempt
    moments = tuple(moments_of_an_earlier_attempt(session))
    return PastAttempt(session.attempt, _began(session), moments, stretch_of(session))


def attempt_at(session: Session, earlier: Sequence[PastAttempt], at: float | None) -> PastAttempt | None:
    """It returns the earlier attempt whose stretch of time, with the pause after it, holds the cursor."""
    if not at or not earlier or at >= _began(session):
        return None
    return next((past for past in reversed(earlier) if past.began <= at), earlier[0])


def progress_in(past: PastAttempt, at: float | None) -> Progress:
    points = _until(past.stretch, at).points
    return replace(points[-1].progress, seconds_left=None) if points else Progress()


def curves_of_the_run(session: Session, earlier: Sequence[PastAttempt], at: float | None) -> list[Curve]:
    """It returns the loss and the throughput by step, as they were at that time."""
    if past := attempt_at(session, earlier, at):
        *before, last = (one.stretch for one in earlier if one.began <= past.began)
    else:
        before, last = [one.stretch for one in earlier], stretch_of(session)
    points = joined([*before, _until(last, at)])
    curves = []
    if losses := _series(points, "loss"):
        curves.append(Curve("Loss", _by_step(losses), f"{losses[-1][1]:.4g}"))
    if rates := _series(points, "samples_per_second"):
        curves.append(Curve("Speed", _by_step(rates), f"{rates[-1][1]:.4g} samples/s", from_zero=True))
    elif paces := [(step, pace) for step, pace in _series(points, "steps_per_second") if pace > 0]:
        curves.append(Curve("Speed", _by_step(paces), pace_label(paces[-1][1]), from_zero=True))
    return curves


def _began(session: Session) -> float:
    """A moment's time is rounded to microseconds, and the cursor is put on moments."""
    follows, recording = session.watch.follows, session.recording
    return min(follows.time if follows else math.inf, recording.started.time if recording else math.inf) - 0.001


def _until(stretch: Stretch, at: float | None) -> Stretch:
    if not at:
        return stretch
    return replace(stretch, points=tuple(point for point in stretch.points if (point.time or 0) <= at + 0.001))


def _series(points: list[Point], name: str) -> list[tuple[int | None, float]]:
    return [(point.progress.step, value) for point in points if (value := getattr(point.progress, name)) is not None]


def _by_step(series: list[tuple[int | None, float]]) -> tuple[float | None, ...]:
    """A long attempt's points are thinned and a short one's are not, so the values are spread evenly over the steps."""
    values = [value if math.isfinite(value) else None for _, value in series]
    steps = [step for step, _ in series if step is not None]
    gaps = [later - step for step, later in pairwise(steps) if later != step]
    if len(steps) < len(series) or not gaps or min(gaps) < 0:
        return tuple(values)
    width = max(min(gaps), (steps[-1] - steps[0]) / _MOST_VALUES)
    spread: list[float | None] = []
    for step, value in zip(steps, values, strict=True):
        place = round((step - steps[0]) / width)
        if place >= len(spread):
            spread += [*spread[-1:] * (place - len(spread)), value]
        elif spread[place] is not None:  # a NaN stays in sight
            spread[place] = value
    return tuple(spread)
