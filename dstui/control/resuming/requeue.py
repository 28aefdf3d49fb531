"""A scheduler starts a job's script anew. This module lets that start go on where the same command was cut off."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from dstui.common.errors import InputError
from dstui.control.launch import is_being_run_again, ranks_left
from dstui.control.resuming.on_request import edited_files, has_finished
from dstui.control.start import JobStart
from dstui.records.recording import Recording
from dstui.rundir import run_directory
from dstui.rundir.event_file import read_start
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.liveness import is_local, is_over
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_LATEST = 200  # attempts, among which the command is looked for
_PATIENCE = 40.0  # seconds: another machine's recording counts as alive for 30 after its last event


def last_attempt_of(job: JobStart, run: Path) -> Session | None:
    """It returns the last attempt that came of this command, with all its logs read."""
    if not run_directory.is_run_directory(run):
        return None
    for attempt in _latest_first(run):
        if any(_is_same_command(one, job) for one in (attempt, *earlier_attempts(attempt)[:1])):
            session = Session(attempt=attempt, tracks_progress=True)
            session.poll()
            return session if session.recording else None
    return None


def wait_until_gone(session: Session, job: JobStart) -> None:
    """It raises InputError if the last attempt lives on, since two would save into one folder."""
    deadline = time.monotonic() + _PATIENCE
    while _lives_on(session, job):
        assert session.recording and session.attempt
        if (is_local(session.recording) and not is_over(session.recording)) or time.monotonic() > deadline:
            run = session.attempt.run
            raise InputError(f"this command still runs in {run}: watch it with `dstui {run}`, or stop it first")
        time.sleep(0.2)
        session.poll()


def why_it_starts_anew(session: Session, job: JobStart) -> str | None:
    assert session.attempt and session.recording
    if has_finished(session) and not _was_requeued_half_way(session, job):
        return "its last attempt has finished"
    if _was_stopped_by_the_user(session, job):
        return "its last attempt was stopped by you"
    first = Session(attempt=(earlier_attempts(session.attempt) or [session.attempt])[0])
    first.poll(seconds=0)
    if first.recording and (edited := edited_files(first.recording)):
        return f"{edited[0]} has changed since its last attempt"
    return None


def _latest_first(run: Path) -> list[Attempt]:
    began = {}
    for host in run_directory.host_folders(Path(os.path.abspath(run))):
        with suppress(OSError):
            for attempt in run_directory.attempts_in(host)[-_LATEST:]:
                if recording := read_start(attempt.events):
                    began[attempt] = recording.started.time
    return sorted(began, key=lambda attempt: -began[attempt])[:_LATEST]


def _is_same_command(attempt: Attempt, job: JobStart) -> bool:
    recording = read_start(attempt.events)
    if not recording or not recording.trusted:
        return False
    return recording.started.command == job.command and recording.started.cwd == job.cwd


def _lives_on(session: Session, job: JobStart) -> bool:
    assert session.recording
    if _is_a_requeue(session.recording, job):  # Slurm has ended all of the earlier start
        return False
    return not is_over(session.recording) or is_being_run_again(session) or bool(ranks_left(session))


def _is_a_requeue(recording: Recording, job: JobStart) -> bool:
    before, now = recording.context.variables, job.environment
    is_same_job = "SLURM_JOB_ID" in now and now["SLURM_JOB_ID"] == before.get("SLURM_JOB_ID")
    return is_same_job and now.get("SLURM_RESTART_COUNT", "0") != before.get("SLURM_RESTART_COUNT", "0")


def _was_requeued_half_way(session: Session, job: JobStart) -> bool:
    """A script may save and exit with 0 on the warning that comes before a time limit."""
    progress = session.verdict().progress
    if not session.recording or not progress or progress.step is None or progress.total is None:
        return False
    return _is_a_requeue(session.recording, job) and progress.step < progress.total


def _was_stopped_by_the_user(session: Session, job: JobStart) -> bool:
    """SIGTERM alone does not show that: schedulers and Kubernetes send it too."""
    assert session.recording
    if any(host.watch.stopped_by_the_user for host in session.host_sessions):
        return True
    failure = session.verdict().failure
    if failure and failure.cause == "terminated" and failure.ending and failure.ending.outside_signal == signal.SIGINT:
        return True
    account = session.watch.account or session.slurm.account
    return bool(account and account.state.startswith("CANCELLED")) and not _is_a_requeue(session.recording, job)
