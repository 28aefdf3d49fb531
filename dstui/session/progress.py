"""The training's progress, with the pace and the time left worked out where the log does not print them."""

from dataclasses import replace

from dstui.model.clues import Progress
from dstui.session.session import Session

_PACE_POINTS = 50


def progress_of(session: Session) -> Progress:
    meter = session.meter
    progress = meter.progress
    source = next((reader.source for reader in session.readers if reader.meter is meter), None)
    log = session.recording.logs.get(source.log) if session.recording and source and source.log is not None else None
    if progress.steps_per_second is None and log:
        timed = [
            (time, point.step)
            for offset, point in meter.points[-_PACE_POINTS:]
            if point.step and (time := log.time_at(offset))
        ]
        if timed and timed[-1][0] - timed[0][0] >= 2 and timed[-1][1] > timed[0][1]:
            progress = replace(progress, steps_per_second=(timed[-1][1] - timed[0][1]) / (timed[-1][0] - timed[0][0]))
    if progress.seconds_left is None and progress.steps_per_second and progress.total and progress.step:
        return replace(progress, seconds_left=max(0, progress.total - progress.step) / progress.steps_per_second)
    return progress
