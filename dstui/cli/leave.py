"""This module prints dstui's last words, and gives the exit status of `dstui -- CMD`."""

import math
import os
import time
from contextlib import suppress

from dstui.cli.diagnose import final_diagnosis
from dstui.cli.output import print_diagnosis, say, write_line
from dstui.common.errors import InputError
from dstui.job.command import quoted, shell_line
from dstui.recorder import membership
from dstui.records.diagnosis import Diagnosis
from dstui.records.recording import Recording, job_name
from dstui.records.watch import Watch
from dstui.rundir.event_file import read_recording
from dstui.rundir.jobs import first_attempt
from dstui.rundir.liveness import has_live_process, is_local, is_over, is_watched, not_worth_waiting_for
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_STOPPED_HANG = 124  # as timeout(1) has it
_RECORDER_PATIENCE = 4.0  # seconds


def leave(session: Session, descriptor: int, patience: float = math.inf, seen_status: int | None = None) -> int:
    """`seen_status` is the command's, as this process has seen it. It counts only if the recording is gone."""
    diagnosis = None
    try:
        diagnosis = _last_diagnosis(session, patience)
        _print(session, diagnosis, descriptor)
    except Exception as error:  # the job's exit status matters more
        say(f"the diagnosis failed ({type(error).__name__}: {error})")
    if not session.attempt:
        return 0
    if not session.recording:
        return _status_without_a_recording(session.attempt, seen_status)
    return _say_what_is_left(session, session.attempt, session.recording, diagnosis, descriptor)


def _say_what_is_left(
    session: Session, attempt: Attempt, recording: Recording, diagnosis: Diagnosis | None, descriptor: int
) -> int:
    """It says whether the job still runs and how to come back to it, and returns the exit status."""
    job = quoted(job_name(attempt.run, recording.job_id))
    choices = f"\n  Come back:  dstui {job}\n  Stop it:    dstui stop {job}"
    shortest_name = quoted(str(attempt.run)) if _is_the_latest(attempt, session) else job
    see_it_again = f"See it again:  dstui {shortest_name}"
    failed = diagnosis is not None and diagnosis.failed and _is_own_failure(session)
    runs_on = _runs_on(session, recording)
    if failed and _may_be_run_again(session.watch):
        write_line(descriptor, f"It may be run again.{choices}")
        return 0
    if not runs_on and _was_stopped_for_a_hang(session):
        write_line(descriptor, see_it_again)
        return _STOPPED_HANG
    if runs_on:
        write_line(descriptor, f"The job is still running.{choices}")
        return 0
    if _has_leftovers(session, attempt, recording):
        write_line(descriptor, f"The command has ended, but some of its processes are still running.{choices}")
    else:
        write_line(descriptor, see_it_again)
    return _exit_status(recording, failed, succeeded=diagnosis is not None and diagnosis.outcome == "succeeded")


def _last_diagnosis(session: Session, patience: float) -> Diagnosis:
    session.poll(seconds=0)
    deadline = time.monotonic() + _RECORDER_PATIENCE
    while _only_the_recorder_is_left(session) and time.monotonic() < deadline:
        time.sleep(0.05)
        session.poll(seconds=0)
    session.poll(seconds=min(patience, 2) if session.alive else patience)
    if patience == math.inf and session.recording and is_over(session.recording):
        session.settle()
    return final_diagnosis(session)


def _only_the_recorder_is_left(session: Session) -> bool:
    """The recorder is then about to write down how the job ended."""
    recording = session.recording
    if not recording or not recording.job or not is_local(recording):
        return False
    return not is_over(recording) and not has_live_process(recording)


def _print(session: Session, diagnosis: Diagnosis, descriptor: int) -> None:
    if session.hosts and os.environ.get("SLURM_PROCID", "0") != "0":  # srun puts every task's words in one file
        say(diagnosis.summary)
    elif diagnosis.outcome != "running":
        print_diagnosis(descriptor, diagnosis)
        write_line(descriptor, "")


def _is_own_failure(session: Session) -> bool:
    """Another host's failure is not this command's, unless this command started that host."""
    return not session.hosts or bool(session.watch.spread) or session.home.verdict().failure is not None


def _runs_on(session: Session, recording: Recording) -> bool:
    if not session.home.liveness.job or not_worth_waiting_for(recording):
        return False
    if not is_local(recording) or not recording.job:
        return True
    return has_live_process(recording)


def _was_stopped_for_a_hang(session: Session) -> bool:
    return any(host.watch.stopped_hang for host in session.host_sessions)


def _has_leftovers(session: Session, attempt: Attempt, recording: Recording) -> bool:
    if not session.home.liveness.job:
        return False
    return not_worth_waiting_for(recording) or bool(membership.marked(attempt))


def _may_be_run_again(watch: Watch) -> bool:
    if not watch.watching or (watch.hung and not (watch.stopped_hang and watch.watching.resumes)):
        return False
    return watch.retried is not None or (watch.watching.may_run_again and is_watched(watch) and not watch.declined)


def _is_the_latest(attempt: Attempt, session: Session) -> bool:
    """It returns whether the run directory alone means this job."""
    with suppress(InputError):
        return first_attempt(attempt.run) in [host.attempt for host in session.host_sessions]
    return True


def announce_rerun(session: Session, later: Attempt) -> None:
    with suppress(Exception):  # the next attempt is running, and matters more
        session.poll()
        diagnosis = session.diagnose()
        started = read_recording(later.events, processes_only=True)
        say(f"{diagnosis.summary} [{diagnosis.confidence}]")
        if retried := session.watch.retried:
            say(f"attempt {later.number}: {retried.fix}{f' (lost: {retried.lost})' if retried.lost else ''}")
        say(shell_line(started.started.command or ()) if started else "")


def _status_without_a_recording(attempt: Attempt, status: int | None) -> int:
    if status is None:
        say(f"the recording in {attempt.run} is gone, so the command's exit status is unknown")
        return 1
    say(f"the recording in {attempt.run} is gone, and with it any further output")
    return 128 - status if status < 0 else status


def _exit_status(recording: Recording, failed: bool, succeeded: bool) -> int:
    status = recording.job.status if recording.job else None
    if status is None:
        if recording.job:
            say("the command's exit status is unknown, because it ended while no recorder ran")
        return 0 if succeeded else 1
    if status < 0:
        return 128 - status
    if status == 0 and failed:  # a wrapper has hidden the failure
        return 1
    return status
