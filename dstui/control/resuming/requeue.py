"""A scheduler starts a job's script anew. This module lets that start go on where the same command was cut off."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from dstui.common.errors import InputError
from dstui.control.launch import is_being_run_again, ranks_left
from dstui.control.resuming import nodes, readiness
from dstui.control.resuming.on_request import edited_files, has_finished
from dstui.control.start import JobStart
from dstui.job.launchers.placement import node_rank_in, without_placement
from dstui.probes import roles
from dstui.records.recording import Recording
from dstui.rundir import run_directory
from dstui.rundir.agreement import Agreement
from dstui.rundir.event_file import read_recording, read_start
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.liveness import is_local, is_over
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_LATEST = 200  # attempts, among which the command is looked for
_PATIENCE = 40.0  # seconds: another machine's recording counts as alive for 30 after its last event


def last_attempt_of(job: JobStart, run: Path) -> Session | None:
    """It returns the last attempt that came of this command on this node of the job, with all its logs read.

    It raises InputError if there is work to go on from, and nothing says which node this start stands for.
    """
    if not run_directory.is_run_directory(run):
        return None
    of_another_host = None
    for attempt in _latest_first(run):
        if not any(_is_same_command(one, job) for one in (attempt, *earlier_attempts(attempt)[:1])):
            continue
        is_same_node = _is_same_node(attempt, job)
        if is_same_node is False:
            continue
        session = nodes.own_session(attempt)
        if not session.recording:
            return None
        if is_same_node or not _is_another_node(session):
            return session
        if is_over(session.recording):
            of_another_host = of_another_host or session
    if of_another_host and of_another_host.checkpoints().own and not why_it_starts_anew(of_another_host, job):
        raise InputError("not resumed: it ran on other machines, and nothing says which node this is: set NODE_RANK")
    return None


def wait_until_gone(session: Session, job: JobStart) -> None:
    """It raises InputError if the last attempt lives on, since two would save into one folder."""
    assert session.recording and session.attempt
    run = session.attempt.run
    deadline = time.monotonic() + _PATIENCE
    while _lives_on(session, job):
        if (is_local(session.recording) and not is_over(session.recording)) or time.monotonic() > deadline:
            raise InputError(f"this command still runs in {run}: watch it with `dstui {run}`, or stop it first")
        time.sleep(0.2)
        session.poll()
    if not _is_a_requeue(session.recording, job) and (host := readiness.linked_host_in_use(session)):
        raise InputError(f"this command still runs on {host}: end its launcher there first")


def agreement_on(session: Session, job: JobStart) -> Agreement | None:
    """The nodes of one new start share it. A job that one dstui starts needs none."""
    assert session.attempt
    if not nodes.is_on_each_node(session):
        return None
    task = roles.task_in(job.environment)
    start = [task.group] if task and task.group and task.count != 1 else list(nodes.members(session))
    return Agreement(session.attempt.run, ["new start", *start])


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
    is_alike = without_placement(recording.started.command or ()) == without_placement(job.command)
    return is_alike and recording.started.cwd == job.cwd


def _is_same_node(attempt: Attempt, job: JobStart) -> bool | None:
    """It returns None for another machine's attempt, if the nodes have no numbers."""
    recording = read_recording(attempt.events, processes_only=True)
    if not recording:
        return False
    started, task = recording.started, roles.task_in(job.environment)
    if task and started.task and (task.count or 2) > 1:
        return task.number == started.task.number
    if (rank := node_rank_in(job.command)) is not None:
        return rank == node_rank_in(started.command or ())
    if (rank := job.environment.get("NODE_RANK")) and (earlier := recording.context.variables.get("NODE_RANK")):
        return rank == earlier
    return started.host == os.uname().nodename or None


def _is_another_node(session: Session) -> bool:
    """One that has only just started shows that when its launcher has."""
    assert session.recording
    deadline = time.monotonic() + _PATIENCE
    while not nodes.is_on_each_node(session):
        if is_over(session.recording) or session.verdict().launch.ranks or time.monotonic() > deadline:
            return False
        time.sleep(0.2)
        session.poll()
    return True


def _lives_on(session: Session, job: JobStart) -> bool:
    assert session.recording
    if _is_a_requeue(session.recording, job):  # Slurm has ended all of the earlier start
        return False
    ended = session.recording.last_time
    others = [host.recording for host in session.other_hosts.sessions if host.recording]
    if any(other.started.time < ended and not is_over(other) for other in others):  # a later one is of this start
        return True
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
