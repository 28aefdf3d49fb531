"""This module gives the training's progress, and works out the pace and the time left where no log prints them."""

from bisect import bisect_right

from dstui.common import words
from dstui.common.clues import Progress
from dstui.common.frozen import replace
from dstui.records.recording import RecordedLog
from dstui.session.earlier_attempts import SHORTEST_SPAN, tracked_log
from dstui.session.session import Session

_PACE_POINTS, _RATE_POINTS = 50, 10  # over which the pace and each point of its curve are taken
Points = list[tuple[int, Progress]]  # with their offsets in the log
Arrival = tuple[float, int]  # a time, and the last step that had been printed by then


def progress_of(session: Session, at: float | None = None) -> Progress:
    """It is that of now, or as it was at that time."""
    points, log = _points(session, at)
    progress = session.tracker.progress
    if at is not None and log:
        progress = points[-1][1] if points else Progress()
    elif not session.alive and not session.unread:  # the verdict knows which run the last steps were of
        settled = session.verdict().progress or Progress()
        progress = replace(progress, step=settled.step, total=settled.total, loss=settled.loss)
    if progress.steps_per_second is None:
        progress = replace(progress, steps_per_second=_rate(_arrivals(points, log, _PACE_POINTS)))
    if progress.seconds_left is None and progress.steps_per_second and progress.total and progress.step:
        return replace(progress, seconds_left=max(0, progress.total - progress.step) / progress.steps_per_second)
    return progress


def pace_label(steps_per_second: float) -> str:
    return f"{steps_per_second:.3g} steps/s" if steps_per_second >= 1 else f"{1 / steps_per_second:.3g} s/step"


def tokens_label(progress: Progress) -> str | None:
    """A count is the whole job's, so it comes before a figure, which may be one rank's."""
    if progress.tokens_per_step and progress.steps_per_second:
        return f"{words.count(progress.tokens_per_step * progress.steps_per_second)} tokens/s"
    if progress.tokens_per_second:
        return f"{words.count(progress.tokens_per_second)} tokens/s"
    if progress.gpu_tokens_per_second:
        return f"{words.count(progress.gpu_tokens_per_second)} tokens/s per GPU"
    return None


def paces_of(session: Session) -> list[tuple[int | None, float]]:
    """It returns steps per second by step, from the times at which the log's lines arrived."""
    points, log = _points(session, None)
    arrivals = _arrivals(points, log, len(points))
    width = max(_RATE_POINTS, len(arrivals) // 100)
    stretches = [arrivals[start : start + width + 1] for start in range(0, len(arrivals), width // 2)]
    return [(stretch[-1][1], rate) for stretch in stretches if (rate := _rate(stretch))]


def _points(session: Session, at: float | None) -> tuple[Points, RecordedLog | None]:
    points, log = session.tracker.points, tracked_log(session)[1]
    if log and at:
        points = points[: bisect_right(points, log.size_at(at + 0.001), key=lambda point: point[0])]
    return points, log


def _arrivals(points: Points, log: RecordedLog | None, least: int) -> list[Arrival]:
    """They span the last `least` points. Of lines that arrived together, only the last was printed at that time."""
    steps: dict[float, int] = {}
    for count, (offset, point) in enumerate(reversed(points), 1):
        if log and point.step and (time := log.time_at(offset)):
            steps.setdefault(time, point.step)
        if not log or (count >= least and len(steps) > 1):
            break
    return list(steps.items())[::-1]


def _rate(arrivals: list[Arrival]) -> float | None:
    if not arrivals:
        return None
    seconds, steps = arrivals[-1][0] - arrivals[0][0], arrivals[-1][1] - arrivals[0][1]
    return steps / seconds if seconds >= SHORTEST_SPAN and steps > 0 else None
