"""Reasons for a job to show no progress that are no hang."""

from dstui.probes import procfs
from dstui.probes.cgroup import is_frozen
from dstui.records.recording import Process, Recording
from dstui.session.session import Session
from dstui.views.progress import metered_log

_NOTICED_LATE = 0.5  # seconds from a program's last line to the recorder's look at the log


def is_suspended(recording: Recording) -> bool:
    """Somebody has stopped or frozen all of the job's processes, as `scontrol suspend` and `docker pause` do."""
    return bool(recording.unfinished) and all(_is_held(process.pid) for process in recording.unfinished)


def _is_held(pid: int) -> bool:
    found = procfs.stat(pid)
    return found is not None and (found.state == "T" or is_frozen(pid))


def trainer_has_ended(session: Session) -> bool:
    """Without ranks it is not known which program trains, so any that ran at the last progress may have been it."""
    recording = session.recording
    if not recording or any(process.seen.role == "rank" for process in recording.processes):
        return False
    ended = [program for program in recording.programs if program.exit]
    running = [process for process in (*recording.processes, *recording.programs) if not process.exit]
    if any(process.keeps_writing for process in running):
        ended = [program for program in ended if program.keeps_writing]  # the others were silent helpers
    log = metered_log(session)[1] if ended else None
    printed = log.time_at(session.meter.advanced_at) if log else None
    return printed is not None and any(_ran_at(program, printed) for program in ended)


def _ran_at(program: Process, time: float) -> bool:
    assert program.exit
    return program.seen.time - _NOTICED_LATE <= time <= program.exit.time + _NOTICED_LATE
