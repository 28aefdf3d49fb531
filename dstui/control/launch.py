"""Start an attempt with its recorder and its watcher."""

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
from dstui.records.watch import Follows, Retried, Retrying, WatchOptions
from dstui.rundir.event_file import append_event
from dstui.rundir.liveness import is_local, is_watched
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt, new_attempt_in
from dstui.rundir.watch_options import write_watch_options
from dstui.session.session import Session


def launch(attempt: Attempt, job: JobStart, orders: WatchOptions) -> Attempt:
    """Where it is being recorded. Raises OSError or InputError only if the job has not started."""
    try:
        write_watch_options(attempt, orders)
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
    session: Session, fix: Fix, environment: dict[str, str], orders: WatchOptions, held_stdin: int | None
) -> Attempt:
    """As the next attempt of the same run. Raises OSError or InputError if it has not started."""
    old, recording = session.attempt, session.recording
    assert old and recording and fix.rerun
    started = recording.started
    stdin = standard_input.rewound(started.stdin, held_stdin)
    try:
        attempt = unmarked(new_attempt_in(old.folder.parent))
        story = f"Attempt {old.number} failed ({session.verdict().diagnosis.cause}), and was run again: {fix.title}."
        append_event(attempt.watch, Follows(time.time(), (*session.watch.earlier, story)))
        append_event(old.watch, Retrying(time.time(), attempt.number, fix.title))
        cwd = fix.rerun.directory or started.cwd
        job = JobStart(recording.job_id, tuple(fix.rerun.argv), cwd, environment, started.ignored_signals, stdin)
        attempt = launch(attempt, job, orders)
    finally:
        if stdin is not None:
            os.close(stdin)
    append_event(old.watch, Retried(time.time(), attempt.number, fix.title))
    return attempt


def rerun_warnings(session: Session) -> list[str]:
    """For the question before a rerun. Raises InputError where none is possible."""
    recording, case = session.recording, session.verdict().case
    if not recording or not is_local(recording):
        raise InputError(
            "this job was recorded elsewhere, by another user or before a reboot: paste the fix where it belongs"
        )
    if session.watch.retried or (
        is_watched(session.watch) and session.watch.watching and session.watch.watching.retries
    ):
        raise InputError("it is being run again already")
    if left := ranks_left(session):
        raise InputError(f"{words.plural(len(left), 'process', 'processes')} of the job still run: stop it first")
    if any(peer.is_alive_here for peer in session.peers.sessions):
        raise InputError("the job still runs on other hosts: stop it first")
    if (stdin := standard_input.rewound(recording.started.stdin, None)) is not None:
        os.close(stdin)
    warnings = []
    if case and (checkpoint := checkpoint_at_risk(case, recording)):
        warnings.append(f"Starting over could overwrite the checkpoint {checkpoint}.")
    if session.watch.spread and any(fix.files for fix in session.verdict().diagnosis.fixes):
        warnings.append("A changed config is a new file on this host. If the others cannot see it, copy it first.")
    if case and case.job.nodes > 1 and not session.watch.spread:
        warnings.append("This starts the command on this node only.")
    is_ours = recording.started.command and recording.started.time >= procfs.began(procfs.identify(os.getpid()))
    return warnings + ["It gets this terminal's environment, not the one that it first had."] * (not is_ours)


def rerun_on_request(session: Session, fix: Fix, orders: WatchOptions) -> None:
    rerun_warnings(session)
    try:
        rerun(session, fix, start.job_environment(), orders, None)
    except OSError as error:
        raise InputError(f"cannot start it: {reason(error)}") from error


def ranks_left(session: Session) -> list[ProcessId]:
    """The attempt's launchers, ranks and loader workers that still run. A TensorBoard beside them does not count."""
    if not session.attempt or not (recording := session.recording):
        return []
    followed = {process.seen.process for process in recording.unfinished}
    everything = processes_of(session.attempt, recording)
    return [one for one in everything if one in followed or "LOCAL_RANK" in procfs.environment(one.pid)]
