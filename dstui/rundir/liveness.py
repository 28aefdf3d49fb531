"""This module tells whether a recorded job, and its recorder, are still there."""

import time

from dstui.common.frozen import frozen
from dstui.probes import clock, procfs
from dstui.records.clocks import drift_of
from dstui.records.recording import Recording
from dstui.records.watch import Watch

_LAST_WORDS = 3  # seconds for what is printed after an exit
_SHUTDOWN = 30  # seconds that a job may take to end after a stop
_SILENCE = 30  # seconds without an event after which another machine's recorder counts as gone


@frozen
class Liveness:
    job: bool = False
    recorder: bool = False


def is_local(recording: Recording) -> bool:
    """It returns whether its pids are this machine's, and may be believed."""
    machine = recording.recorders[-1].machine
    return recording.trusted and bool(machine) and machine == procfs.machine()


def now_in(recording: Recording) -> float:
    return clock.on(recording.started.boot_time) if is_local(recording) else time.time()


def not_worth_waiting_for(recording: Recording) -> bool:
    """The command is over, and what still runs may never end: a failed job's orphans, or background processes."""
    job = recording.job
    now = now_in(recording)
    if not job or not job.exit or now - job.exit.time < _LAST_WORDS:
        return False
    if any(now - stop.time < _SHUTDOWN for stop in recording.stops):
        return False
    if recording.unfinished:
        return _only_orphaned_ranks_run(recording, job.status)
    last_exit = max(process.exit.time for process in recording.processes if process.exit)
    return now - last_exit > _LAST_WORDS


def _only_orphaned_ranks_run(recording: Recording, job_status: int | None) -> bool:
    """It returns whether the job has failed and left nothing but ranks behind."""
    a_rank_failed = any(process.status for process in recording.processes if process.seen.role == "rank")
    if not job_status and not a_rank_failed:
        return False
    return all(process.seen.role == "rank" for process in recording.unfinished)


def quiet_for(recording: Recording) -> float:
    """It returns the seconds since the last event."""
    quiet = now_in(recording) - recording.last_time
    if not is_local(recording) and recording.started.clock_error is None:
        # Where its clock and the file system's differ, either may be the wrong one.
        quiet += min(0, drift_of(recording.started))
    return quiet


def liveness(recording: Recording) -> Liveness:
    if recording.ended:
        return Liveness()
    if not is_local(recording):
        recent = quiet_for(recording) < _SILENCE
        return Liveness(recent, recent)
    recorder = procfs.alive(recording.recorders[-1].recorder)
    return Liveness(recorder or has_live_process(recording), recorder)


def has_live_process(recording: Recording) -> bool:
    """The recording must be this machine's. A recorder that is still there proves nothing about the job."""
    return any(procfs.alive(process.seen.process) for process in recording.unfinished)


def is_watched(watch: Watch) -> bool:
    """It returns whether the watcher runs, as far as this machine can tell."""
    began = watch.watching
    return bool(began and not watch.ended and began.machine == procfs.machine() and procfs.alive(began.watcher))


def is_over(recording: Recording) -> bool:
    return not liveness(recording).job or not_worth_waiting_for(recording)
