"""Whether a recorded job, and its recorder, are still there."""

import time
from dataclasses import dataclass

from dstui.model.recording import Recording
from dstui.probes import procfs

_LAST_WORDS = 3
_SILENCE = 30  # seconds without an event after which another machine's recorder counts as gone


@dataclass(frozen=True)
class Liveness:
    job: bool = False
    recorder: bool = False


def is_local(recording: Recording) -> bool:
    machine = recording.recorders[-1].machine
    return bool(machine) and machine == procfs.machine()


def only_debris_left(recording: Recording) -> bool:
    """The command is over and has failed, and what still runs is orphaned ranks that may never end."""
    job = recording.job
    if not job or not job.exit or recording.stops or time.time() - job.exit.time < _LAST_WORDS:
        return False
    failed = job.status or any(process.status for process in recording.processes if process.seen.role == "rank")
    return bool(failed) and all(process.seen.role == "rank" for process in recording.unfinished)


def liveness(recording: Recording) -> Liveness:
    if recording.ended:
        return Liveness()
    if not is_local(recording):
        recent = time.time() - recording.last_time < _SILENCE
        return Liveness(recent, recent)
    recorder = procfs.alive(recording.recorders[-1].recorder)
    return Liveness(recorder or any(procfs.alive(process.seen.process) for process in recording.unfinished), recorder)
