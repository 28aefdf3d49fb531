"""This module knows the reasons for a job to show no progress that are no hang."""

from dstui.probes import procfs
from dstui.probes.cgroup import is_frozen
from dstui.records.recording import Process, Recording
from dstui.session.earlier_attempts import tracked_log
from dstui.session.session import Session
from dstui.watcher.thresholds import LINE_SEEN_LATE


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
    ended = _ended_programs(recording)
    if not ended:
        return False
    log = tracked_log(session)[1]
    if not log:
        return False
    printed = log.time_at(session.tracker.advanced_at)
    return printed is not None and any(_ran_at(program, printed) for program in ended)


def _ended_programs(recording: Recording) -> list[Process]:
    """It returns those that may have been the trainer."""
    ended = [program for program in recording.programs if program.exit]
    everything = (*recording.processes, *recording.programs)
    if any(process.keeps_writing and not process.exit for process in everything):
        return [program for program in ended if program.keeps_writing]  # the others were silent helpers
    return ended


def _ran_at(program: Process, time: float) -> bool:
    assert program.exit
    return program.seen.time - LINE_SEEN_LATE <= time <= program.exit.time + LINE_SEEN_LATE
