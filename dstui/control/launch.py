"""This module starts an attempt with its recorder and its watcher."""

import os
import shutil
import time

from dstui.common import words
from dstui.common.errors import InputError, reason
from dstui.control import start
from dstui.control.checkpoints import checkpoint_at_risk
from dstui.control.start import JobStart
from dstui.control.stop import processes_of
from dstui.probes import procfs
from dstui.recorder import membership, standard_input
from dstui.records.diagnosis import Fix
from dstui.records.events import ProcessId
from dstui.records.recording import Recording
from dstui.records.watch import Follows, Retried, Retrying, WatchOptions
from dstui.rundir.event_file import append_event
from dstui.rundir.lineage import name_in_run
from dstui.rundir.liveness import is_local, is_watched
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt, new_attempt_in
from dstui.rundir.watch_options import write_watch_options
from dstui.session.session import Session


def launch(attempt: Attempt, job: JobStart, options: WatchOptions) -> Attempt:
    """It returns where the job is recorded, and raises OSError or InputError only if the job has not started."""
    try:
        write_watch_options(attempt, options)
        attempt.watch_lock.touch(0o600)  # now, because a file that appears later can make the job's `rm -r` fail
        start.start_job(attempt, job)
    except InputError:
        shutil.rmtree(attempt.folder, ignore_errors=True)
        raise
    while True:
        start.start_watcher(attempt, job.environment, job.stdin)
        current = wait_for_move(attempt, job.job_id)
        if current == attempt:
            return attempt
        attempt = current


def unmarked(attempt: Attempt) -> Attempt:
    """A job whose run directory was deleted or renamed still bears its folder's mark, which no other may get."""
    while membership.marked(attempt):
        attempt = new_attempt_in(attempt.folder.parent)
    return attempt


def rerun(
    session: Session, fix: Fix, environment: dict[str, str], options: WatchOptions, held_stdin: int | None
) -> Attempt:
    """It starts the next attempt of the same run, and raises OSError or InputError if that has not started."""
    old = session.attempt
    recording = session.recording
    assert old and recording and fix.rerun
    started = recording.started
    stdin = standard_input.rewound(started.stdin, held_stdin)
    try:
        attempt = unmarked(new_attempt_in(old.folder.parent))
        story = f"Attempt {old.number} failed ({session.diagnose().cause}), and was run again: {fix.title}."
        append_event(attempt.watch, Follows(time.time(), (*session.watch.earlier, story), name_in_run(old)))
        append_event(old.watch, Retrying(time.time(), attempt.number, fix.title))
        cwd = fix.rerun.directory or started.cwd
        job = JobStart(recording.job_id, tuple(fix.rerun.argv), cwd, environment, started.ignored_signals, stdin)
        attempt = launch(attempt, job, options)
    finally:
        if stdin is not None:
            os.close(stdin)
    append_event(old.watch, Retried(time.time(), attempt.number, fix.title))
    return attempt


def rerun_warnings(session: Session) -> list[str]:
    """It returns lines for the question before a rerun, and raises InputError where none is possible."""
    ending = session.verdict().ending
    recording = _check_rerun(session)
    warnings = []
    if ending and (checkpoint := checkpoint_at_risk(session.job(), ending.launch, recording)):
        warnings.append(f"Starting over could overwrite the checkpoint {checkpoint}.")
    if session.watch.spread:
        if any(fix.files for fix in session.diagnose().fixes):
            warnings.append("A changed config is a new file on this host. If the others cannot see it, copy it first.")
    elif ending and session.job().nodes > 1:
        warnings.append("This starts the command on this node only.")
    if not _was_started_by_this_viewer(recording):
        warnings.append("It gets this terminal's environment, not the one that it first had.")
    return warnings


def _check_rerun(session: Session) -> Recording:
    """It returns the recording of a job that can be run again, and raises InputError for any other."""
    recording = session.recording
    if not recording or not is_local(recording):
        raise InputError(
            "this job was recorded elsewhere, by another user or before a reboot: paste the fix where it belongs"
        )
    if _is_being_retried(session):
        raise InputError("it is being run again already")
    if left := ranks_left(session):
        raise InputError(f"{words.plural(len(left), 'process', 'processes')} of the job still run: stop it first")
    if any(host.is_alive_here for host in session.other_hosts.sessions):
        raise InputError("the job still runs on other hosts: stop it first")
    stdin = standard_input.rewound(recording.started.stdin, None)  # it raises for input that cannot be read again
    if stdin is not None:
        os.close(stdin)
    return recording


def _is_being_retried(session: Session) -> bool:
    watch = session.watch
    if watch.retried:
        return True
    return bool(is_watched(watch) and watch.watching and watch.watching.retries)


def _was_started_by_this_viewer(recording: Recording) -> bool:
    return bool(recording.started.command) and recording.started.time >= procfs.began(procfs.identify(os.getpid()))


def rerun_on_request(session: Session, fix: Fix, options: WatchOptions) -> None:
    rerun_warnings(session)  # things may have changed while the question was open
    try:
        rerun(session, fix, start.job_environment(), options, None)
    except OSError as error:
        raise InputError(f"cannot start it: {reason(error)}") from error


def ranks_left(session: Session) -> list[ProcessId]:
    """It returns the attempt's live launchers, ranks and loader workers. A TensorBoard beside them does not count."""
    recording = session.recording
    if not session.attempt or not recording:
        return []
    followed = {process.seen.process for process in recording.unfinished}
    return [
        process
        for process in processes_of(session.attempt, recording)
        if process in followed or "LOCAL_RANK" in procfs.environment(process.pid)
    ]
