"""This module keeps what the screen shows of earlier attempts, and joins their points."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.rundir.run_directory import Attempt
from dstui.session.earlier_attempts import Point, Stretch, joined, stretch_of
from dstui.session.session import Session
from dstui.views.snapshot import Moment
from dstui.views.timeline import moments_of_an_earlier_attempt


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


def points_until(earlier: Sequence[PastAttempt], past: PastAttempt, at: float | None) -> list[Point]:
    """It returns the run's points as they were at that time of that attempt."""
    *before, last = (one.stretch for one in earlier if one.began <= past.began)
    return joined([*before, _until(last, at)])


def _began(session: Session) -> float:
    """A moment's time is rounded to microseconds, and the cursor is put on moments."""
    follows, recording = session.watch.follows, session.recording
    return min(follows.time if follows else math.inf, recording.started.time if recording else math.inf) - 0.001


def _until(stretch: Stretch, at: float | None) -> Stretch:
    if not at:
        return stretch
    return replace(stretch, points=tuple(point for point in stretch.points if (point.time or 0) <= at + 0.001))
