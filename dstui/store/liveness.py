"""Whether a recorded job, and its recorder, are still there."""

import time
from dataclasses import dataclass

from dstui.model.recording import Recording
from dstui.probes import procfs

_SILENCE = 30  # seconds without an event after which another machine's recorder counts as gone


@dataclass(frozen=True)
class Liveness:
    job: bool = False
    recorder: bool = False


def is_local(recording: Recording) -> bool:
    machine = recording.recorders[-1].machine
    return bool(machine) and machine == procfs.machine()


def liveness(recording: Recording) -> Liveness:
    if recording.ended:
        return Liveness()
    if not is_local(recording):
        recent = time.time() - recording.last_time < _SILENCE
        return Liveness(recent, recent)
    recorder = procfs.alive(recording.recorders[-1].recorder)
    return Liveness(recorder or any(procfs.alive(process.seen.process) for process in recording.unfinished), recorder)
