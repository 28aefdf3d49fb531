"""Reasons for a job to show no progress that are no hang."""

from dstui.model.recording import Recording
from dstui.probes import procfs
from dstui.session.progress import metered_log
from dstui.session.session import Session

_NOTICED_LATE = 0.5  # seconds from a program's last line to the recorder's look at the log


def is_suspended(recording: Recording) -> bool:
    """Somebody has stopped all of the job's processes, as `scontrol suspend` does."""
    states = (procfs.stat(process.pid) for process in recording.unfinished)
    return bool(recording.unfinished) and all(found and found.state == "T" for found in states)


def trainer_has_ended(session: Session) -> bool:
    """Without ranks it is not known which program trains, so any that ran at the last progress may have been it."""
    recording = session.recording
    if not recording or any(process.seen.role == "rank" for process in recording.processes):
        return False
    ended = [(program.seen.time, program.exit.time) for program in recording.programs if program.exit]
    log = metered_log(session)[1] if ended else None
    printed = log.time_at(session.meter.advanced_at) if log else None
    if printed is None:
        return False
    return any(seen - _NOTICED_LATE <= printed <= end + _NOTICED_LATE for seen, end in ended)
