"""This module reads the attempts before the one that is shown, and joins their progress into the run's."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.records.recording import RecordedLog
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

Summary = TypeVar("Summary")
SHORTEST_SPAN = 0.9  # seconds for a pace; the recorder's marks are too coarse for less


@frozen
class Point:
    progress: Progress
    time: float | None = None  # at which its line arrived


@frozen
class Stretch:
    """A stretch is one attempt's part of the training."""

    points: tuple[Point, ...]
    is_resumed: bool = False  # it was given a checkpoint, and has not been seen to start over
    saved_step: int | None = None  # that checkpoint's


class EarlierAttempts(Generic[Summary]):
    """It reads one attempt at a time, the latest first, and keeps nothing of it but what `summarise` returns."""

    def __init__(self, summarise: Callable[[Session], Summary]) -> None:
        self._summarise = summarise
        self._shown: Attempt | None = None
        self._lineage: list[Attempt] = []
        self._read: dict[Attempt, Summary | None] = {}
        self._reading: Session | None = None

    @property
    def summaries(self) -> list[Summary]:
        """They are of those that have been read so far, the first one first."""
        return [summary for attempt in self._lineage if (summary := self._read.get(attempt)) is not None]

    @property
    def unread(self) -> list[Attempt]:
        return [attempt for attempt in self._lineage if attempt not in self._read]

    def look_back_from(self, attempt: Attempt | None) -> None:
        """It finds the attempts before this one, and reads none of their logs yet."""
        if attempt != self._shown:
            self._shown, self._reading = attempt, None
            self._lineage = earlier_attempts(attempt) if attempt else []

    def keep(self, session: Session) -> None:
        """An attempt that has been followed to its end need not be read again."""
        if session.attempt and session.attempt not in self._read and not session.unread:
            self._add(session.attempt, session)

    def poll(self, seconds: float = math.inf) -> bool:
        """It reads on, for about this long at most, and returns whether there is a new summary."""
        deadline = time.monotonic() + seconds
        before = len(self._read)
        while unread := self.unread:
            session = self._reading or Session(attempt=unread[-1], tracks_progress=True)
            self._reading = None
            has_changed = session.poll(max(0, deadline - time.monotonic()))
            if session.unread and has_changed:
                self._reading = session
            else:
                self._add(unread[-1], session)
            if time.monotonic() >= deadline:
                break
        return len(self._read) != before

    def _add(self, attempt: Attempt, session: Session) -> None:
        self._read[attempt] = None  # it stays if the summary fails, so that this is not tried for ever
        if session.recording:
            self._read[attempt] = self._summarise(session)


def tracked_log(session: Session) -> tuple[str | None, RecordedLog | None]:
    """It returns the log that shows the progress, with its name."""
    tracker = session.tracker
    name = next((reader.source.name for reader in session.readers if reader.tracker is tracker), None)
    return name, session.merged_evidence().recorded_log(name) if name else None


def stretch_of(session: Session) -> Stretch:
    """What an appended log held before the attempt is left out."""
    log, watch = tracked_log(session)[1], session.watch
    points = [
        Point(progress, log.time_at(offset) if log else None)
        for offset, progress in session.tracker.points
        if not log or offset > log.found.earlier
    ]
    has_started_over = bool(watch.course and watch.course.course == "started over")
    if not watch.follows or not watch.follows.checkpoint or has_started_over:
        return Stretch(_with_a_pace(points))
    return Stretch(_with_a_pace(points), is_resumed=True, saved_step=watch.follows.step)


def joined(stretches: Iterable[Stretch]) -> list[Point]:
    """It returns the whole run's points. A later attempt replaces the steps that it does again."""
    run: list[Point] = []
    for stretch in stretches:
        points = _counted_on(stretch)
        last_kept = _last_step_kept(stretch, _first_step(points))
        if last_kept is None:
            run.clear()
        while run and last_kept is not None and (run[-1].progress.step or 0) > last_kept:
            run.pop()
        run += points
    return run


def _last_step_kept(stretch: Stretch, first_step: int | None) -> float | None:
    """It returns None where nothing of the earlier attempts is kept."""
    if stretch.saved_step is not None:
        return stretch.saved_step
    if first_step and first_step > 1:  # a job may go on by itself, from a checkpoint that dstui does not know
        return first_step - 1
    return math.inf if stretch.is_resumed else None


def _first_step(points: Iterable[Point]) -> int | None:
    """A count without a loss may be that of the batches which are skipped, so it comes second."""
    counted = [point.progress for point in points if point.progress.step]
    return next((one.step for one in counted if one.loss is not None), counted[0].step if counted else None)


def _counted_on(stretch: Stretch) -> list[Point]:
    """Many scripts count from the start again after a resume. Their steps are added to the checkpoint's."""
    saved, first = stretch.saved_step, _first_step(stretch.points)
    if not saved or not first or first >= saved:
        return list(stretch.points)
    return [
        replace(point, progress=replace(point.progress, step=saved + (point.progress.step or 0)))
        for point in stretch.points
    ]


def _with_a_pace(points: list[Point]) -> tuple[Point, ...]:
    """It is measured where the log prints none. That is done here, so that it never spans the gap between attempts."""
    if any(point.progress.steps_per_second for point in points):
        return tuple(points)
    paced = []
    since: tuple[float, int] | None = None
    for point in points:
        step, pace = point.progress.step, None
        if step and point.time and (not since or point.time - since[0] >= SHORTEST_SPAN):
            if since and step > since[1]:
                pace = (step - since[1]) / (point.time - since[0])
            since = point.time, step
        paced.append(replace(point, progress=replace(point.progress, steps_per_second=pace)) if pace else point)
    return tuple(paced)
