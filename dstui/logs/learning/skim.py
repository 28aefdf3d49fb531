"""This module judges a log that nobody has followed, by samples of it and by its end."""

from collections.abc import Callable

from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.dead_run import DeadRun

Read = Callable[[int, int], bytes]  # it takes an offset and a size
_Part = tuple[int, int]  # its start and its end

# These are bytes.
_SAMPLE = 1 << 11
_END = 1 << 16
_WHOLE = 1 << 17  # a stretch of this size is read line by line
_SAMPLES = 32
_MOST_ROUNDS = 5  # each makes the stretch in which the run died 16 times shorter


def dead_run_in(read: Read, size: int) -> DeadRun | None:
    """For a dead run it looks ever closer at the stretch in which that began."""
    end = max(0, size - _END)
    parts = [*_parts_of(0, end), (end, size)]
    found, steps = _judged(read, parts)
    for _ in range(_MOST_ROUNDS):
        if not found or found.step is None:
            break
        first = next((index for index in range(len(parts) - 1, 0, -1) if steps[index - 1] < found.step), 0)
        closer = _joined([*parts, *_parts_of(parts[max(0, first - 1)][0], parts[first][0])])
        if closer == parts:
            break
        parts = closer
        found, steps = _judged(read, parts)
    return found


def _parts_of(start: int, end: int) -> list[_Part]:
    if end - start <= _WHOLE:
        return [(start, end)]
    return [(at, min(end, at + _SAMPLE)) for at in range(start, end, (end - start) // _SAMPLES)]


def _joined(parts: list[_Part]) -> list[_Part]:
    joined: list[_Part] = []
    for start, end in sorted(parts):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _judged(read: Read, parts: list[_Part]) -> tuple[DeadRun | None, list[int]]:
    """It also returns the step at the end of each part."""
    tracker, steps, reached = ProgressTracker(), [], 0
    for start, end in parts:
        data = read(start, end - start)
        if start != reached:  # the first piece has lost its start
            tracker.skip_to(start)
            data = data[min((at for at in (data.find(b"\n"), data.find(b"\r")) if at >= 0), default=len(data)) :]
        tracker.judge_only(data)
        steps.append(tracker.progress.step or 0)
        reached = end
    return tracker.dead_run, steps
