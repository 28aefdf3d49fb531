"""The training's progress, with the pace and the time left worked out where the log does not print them."""

import math
from bisect import bisect_right
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.records.recording import RecordedLog
from dstui.session.session import Session
from dstui.views.snapshot import Curve

_PACE_POINTS, _RATE_POINTS = 50, 10


def progress_of(session: Session, at: float | None = None) -> Progress:
    """Now, or as it was at that time."""
    points, log = _points(session, at)
    progress = session.meter.progress if at is None or not log else points[-1][1] if points else Progress()
    if progress.steps_per_second is None:
        progress = replace(progress, steps_per_second=_rate(points[-_PACE_POINTS:], log))
    if progress.seconds_left is None and progress.steps_per_second and progress.total and progress.step:
        return replace(progress, seconds_left=max(0, progress.total - progress.step) / progress.steps_per_second)
    return progress


def curves_of(session: Session, progress: Progress, at: float | None) -> list[Curve]:
    """The loss and the throughput, as far as the log gives them."""
    (points, log), curves = _points(session, at), []
    if progress.loss is not None:
        losses = (point.loss if math.isfinite(point.loss) else None for _, point in points if point.loss is not None)
        curves.append(Curve("Loss", tuple(losses), f"{progress.loss:.4g}"))
    if progress.samples_per_second:
        rates = [point.samples_per_second for _, point in points]
        curves.append(Curve("Speed", _finite(rates), f"{progress.samples_per_second:.4g} samples/s", from_zero=True))
    elif rate := progress.steps_per_second:
        width = max(_RATE_POINTS, len(points) // 100)
        rates = [point.steps_per_second for _, point in points]
        rates = (
            rates if any(rates) else [_rate(points[n : n + width + 1], log) for n in range(0, len(points), width // 2)]
        )
        curves.append(
            Curve(
                "Speed",
                _finite(rates),
                f"{rate:.3g} steps/s" if rate >= 1 else f"{1 / rate:.3g} s/step",
                from_zero=True,
            )
        )
    return curves


def metered_log(session: Session) -> tuple[str | None, RecordedLog | None]:
    meter = session.meter
    name = next((reader.source.name for reader in session.readers if reader.meter is meter), None)
    return name, session.state().recorded_log(name) if name else None


def _points(session: Session, at: float | None) -> tuple[list[tuple[int, Progress]], RecordedLog | None]:
    points, log = session.meter.points, metered_log(session)[1]
    return (
        points[: bisect_right(points, log.size_at(at + 0.001), key=lambda point: point[0])] if log and at else points
    ), log


def _rate(points: list[tuple[int, Progress]], log: RecordedLog | None) -> float | None:
    timed = [
        (time, point.step)
        for offset, point in points[:1] + points[-12:]
        if log and point.step and (time := log.time_at(offset))
    ]
    if timed and timed[-1][0] - timed[0][0] >= 0.9 and timed[-1][1] > timed[0][1]:
        return (timed[-1][1] - timed[0][1]) / (timed[-1][0] - timed[0][0])
    return None


def _finite(values: list[float | None]) -> tuple[float, ...]:
    return tuple(value for value in values if value is not None and math.isfinite(value))
