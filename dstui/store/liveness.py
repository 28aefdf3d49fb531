"""Whether a recorded job, and its recorder, are still there."""

import time
from dataclasses import dataclass

from dstui.model.recording import Recording
from dstui.model.watch import Watch
from dstui.probes import procfs

_LAST_WORDS, _SHUTDOWN = 3, 30
_SILENCE = 30  # seconds without an event after which another machine's recorder counts as gone


@dataclass(frozen=True)
class Liveness:
    job: bool = False
    recorder: bool = False


def is_local(recording: Recording) -> bool:
    machine = recording.recorders[-1].machine
    return bool(machine) and machine == procfs.machine()


def not_worth_waiting_for(recording: Recording) -> bool:
    """The command is over, and what still runs may never end: a failed job's orphans, or background processes."""
    job, now = recording.job, time.time()
    if not job or not job.exit or now - job.exit.time < _LAST_WORDS:
        return False
    if any(now - stop.time < _SHUTDOWN for stop in recording.stops):
        return False
    failed = job.status or any(process.status for process in recording.processes if process.seen.role == "rank")
    if not recording.unfinished:
        return now - max(process.exit.time for process in recording.processes if process.exit) > _LAST_WORDS
    return bool(failed) and all(process.seen.role == "rank" for process in recording.unfinished)


def liveness(recording: Recording) -> Liveness:
    if recording.ended:
        return Liveness()
    if not is_local(recording):
        recent = time.time() - recording.last_time < _SILENCE
        return Liveness(recent, recent)
    recorder = procfs.alive(recording.recorders[-1].recorder)
    return Liveness(recorder or any(procfs.alive(process.seen.process) for process in recording.unfinished), recorder)


def is_watched(watch: Watch) -> bool:
    """Whether the watcher runs, as far as this machine can tell."""
    began = watch.watching
    return bool(began and not watch.ended and began.machine == procfs.machine() and procfs.alive(began.watcher))


def is_over(recording: Recording) -> bool:
    return not liveness(recording).job or not_worth_waiting_for(recording)
