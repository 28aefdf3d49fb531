"""This module starts an attempt with its recorder and its watcher."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from dstui.common import words
from dstui.common.errors import InputError, reason
from dstui.control import start
from dstui.control.checkpoints import checkpoint_at_risk, set_aside
from dstui.control.flight_recorder import with_flight_recorder
from dstui.control.start import JobStart
from dstui.control.stop import processes_of
from dstui.probes import procfs, roles
from dstui.recorder import membership, standard_input
from dstui.recorder.context import settings_in
from dstui.records.diagnosis import Fix
from dstui.records.events import ProcessId
from dstui.records.recording import Recording
from dstui.records.watch import Follows, Given, Retried, Retrying, WatchOptions
from dstui.rundir.event_file import append_event, read_start, read_watch
from dstui.rundir.lineage import name_in_run
from dstui.rundir.liveness import is_local, is_watched
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt, held_lock, host_name, make_host_folder, new_attempt_in
from dstui.rundir.watch_options import write_watch_options
from dstui.session.session import Session

_MOST_STORIES = 20
_LONGEST_START = 30  # seconds
# These belong to one allocation, and are not handed to a later start.
_OF_ONE_START = ("MASTER_ADDR", "SLURM_", "NODE_RANK")


def launch(attempt: Attempt, job: JobStart, options: WatchOptions) -> Attempt:
    """It returns where the job is recorded, and raises OSError or InputError only if the job has not started."""
    try:
        write_watch_options(attempt, options)
        attempt.watch_lock.touch(0o600)  # now, because a file that appears later can make the job's `rm -r` fail
        if given := _given(job):
            append_event(attempt.watch, Given(time.time(), given))
        environment = with_flight_recorder(job.environment, attempt) if options.flight_recorder else job.environment
        start.start_job(attempt, replace(job, environment=environment))
    except InputError:
        shutil.rmtree(attempt.folder, ignore_errors=True)
        raise
    while True:
        start.start_watcher(attempt, job.environment, job.stdin)
        current = wait_for_move(attempt, job.job_id)
        if current == attempt:
            return attempt
        attempt = current


def _given(job: JobStart) -> dict[str, str]:
    return {name: value for name, value in settings_in(job.environment).items() if not name.startswith(_OF_ONE_START)}


def unmarked(attempt: Attempt) -> Attempt:
    """A job whose run directory was deleted or renamed still bears its folder's mark, which no other may get."""
    while membership.marked(attempt):
        attempt = new_attempt_in(attempt.folder.parent)
    return attempt


@contextmanager
def next_start(session: Session, environment: dict[str, str], held_stdin: int | None) -> Iterator[JobStart]:
    """It gives the start of the session's attempt once more, or raises InputError if that cannot be repeated."""
    assert session.recording
    started = session.recording.started
    if not environment:
        raise InputError("the job's environment was lost when dstui's watcher was killed")
    if any(word.startswith("/dev/fd/") or "=/dev/fd/" in word for word in started.command or ()):
        raise InputError("its command reads a pipe, which can be read only once")
    stdin = standard_input.rewound(started.stdin, held_stdin)
    try:
        command = started.command or ()
        yield JobStart(session.recording.job_id, command, started.cwd, environment, started.ignored_signals, stdin)
    finally:
        if stdin is not None:
            os.close(stdin)


def rerun(session: Session, fix: Fix, job: JobStart, options: WatchOptions, follows: Follows | None = None) -> Attempt:
    """It starts the next attempt with the fix's command, and raises OSError or InputError if that has not started."""
    old = session.attempt
    assert old and session.recording and fix.rerun
    with _only_follower(old, len(session.watch.cancels)):
        set_aside(fix.renames)
        attempt = unmarked(new_attempt_in(_host_folder(old, session.recording, job)))
        is_here = attempt.host == old.host
        job = replace(
            job, job_id=session.recording.job_id, command=tuple(fix.rerun.argv), cwd=fix.rerun.directory or job.cwd
        )
        earlier = (*session.watch.earlier[-_MOST_STORIES:], _story(session, old, fix))
        follows = replace(follows or Follows(0, ()), time=time.time(), earlier=earlier, previous=name_in_run(old))
        append_event(attempt.watch, follows)
        if is_here:
            append_event(old.watch, Retrying(time.time(), attempt.number, fix.title))
        attempt = launch(attempt, job, replace(options, flight_recorder=options.flight_recorder or old.dumps.is_dir()))
        host = None if is_here else attempt.host
        retried = Retried(time.time(), attempt.number, fix.title, host, follows.checkpoint, follows.step, follows.lost)
        append_event(old.watch, retried)
    return attempt


@contextmanager
def _only_follower(old: Attempt, known_stops: int) -> Iterator[None]:
    """A watcher, a viewer and `dstui resume` may all want to follow one attempt."""
    with held_lock(old.next_lock) as is_held:
        watch = read_watch(old.watch)
        has_begun = watch.retrying and read_start(old.sibling(watch.retrying.attempt).events)
        if not is_held or watch.retried or has_begun:
            raise InputError("it is being run again already")
        if len(watch.cancels) > known_stops:
            raise InputError("it was stopped")
        yield


def wait_for_a_start_under_way(old: Attempt) -> None:
    """After a stop, no start begins. One that had begun is recorded when this returns."""
    deadline = time.monotonic() + _LONGEST_START
    while old.next_lock.exists() and time.monotonic() < deadline:
        with suppress(OSError), held_lock(old.next_lock) as is_held:
            if not is_held:
                time.sleep(0.05)
                continue
        return


def _host_folder(old: Attempt, recording: Recording, job: JobStart) -> Path:
    before, now = (
        task.number_on_host if task else 0 for task in (recording.started.task, roles.task_in(job.environment))
    )
    if recording.started.host == os.uname().nodename and before == now:
        return old.folder.parent
    return make_host_folder(old.run, f"{host_name()}+{now}" if now else host_name())


def _story(session: Session, old: Attempt, fix: Fix) -> str:
    cause = session.diagnose().cause
    ending = f"failed ({cause})" if cause else "was cut off"
    return f"Attempt {old.number} {ending}, and was run again: {fix.title}."


def rerun_warnings(session: Session) -> list[str]:
    """It returns lines for the question before a rerun, and raises InputError where none is possible."""
    ending = session.verdict().ending
    recording = _check_rerun(session)
    warnings = warnings_about_the_start(session)
    if ending and (checkpoint := checkpoint_at_risk(session.job(), ending.launch, recording)):
        return [f"Starting over could overwrite the checkpoint {checkpoint}.", *warnings]
    return warnings


def warnings_about_the_start(session: Session) -> list[str]:
    """They hold for a resume too."""
    ending, recording = session.verdict().ending, session.recording
    assert recording
    warnings = []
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
    if is_being_run_again(session):
        raise InputError("it is being run again already")
    if left := ranks_left(session):
        raise InputError(f"{words.plural(len(left), 'process', 'processes')} of the job still run: stop it first")
    if any(host.is_alive_here for host in session.other_hosts.sessions):
        raise InputError("the job still runs on other hosts: stop it first")
    with next_start(session, start.job_environment(), None):  # it raises for input that cannot be read again
        return recording


def is_being_run_again(session: Session) -> bool:
    watch = session.watch
    if watch.retried:
        return True
    return bool(is_watched(watch) and watch.watching and watch.watching.may_run_again and not watch.declined)


def _was_started_by_this_viewer(recording: Recording) -> bool:
    return bool(recording.started.command) and recording.started.time >= procfs.began(procfs.identify(os.getpid()))


def rerun_on_request(session: Session, fix: Fix, options: WatchOptions) -> None:
    rerun_warnings(session)  # things may have changed while the question was open
    try:
        with next_start(session, start.job_environment(), None) as job:
            rerun(session, fix, job, options)
    except OSError as error:
        raise InputError(f"cannot start it: {reason(error)}") from error


def ranks_left(session: Session) -> list[ProcessId]:
    """It returns the attempt's live launchers and ranks, and their forks. A TensorBoard beside them does not count."""
    recording = session.recording
    if not session.attempt or not recording:
        return []
    followed = {process.seen.process for process in recording.unfinished}
    # A fork may still be saving. One of a shell is more likely a loop that watches the GPUs.
    scripts = {one.seen.argv for one in recording.processes if "python" in os.path.basename("".join(one.seen.argv[:1]))}
    return [
        process
        for process in processes_of(session.attempt, recording)
        if process in followed or "LOCAL_RANK" in procfs.environment(process.pid) or procfs.argv(process.pid) in scripts
    ]
