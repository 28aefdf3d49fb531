"""This module resumes a job once, because the user asks for it."""

import os

from dstui.common.errors import InputError, reason
from dstui.common.frozen import frozen
from dstui.control.launch import is_being_run_again, next_start
from dstui.control.resuming import nodes, readiness
from dstui.control.resuming.chosen_fix import plan_of_a_fix
from dstui.control.resuming.plan import Plan, plan_on_request
from dstui.control.resuming.start import prepare, start_resumed
from dstui.control.start import job_environment
from dstui.job.command import quoted
from dstui.job.files import read_small
from dstui.records.diagnosis import Fix
from dstui.records.recording import Recording
from dstui.records.watch import WatchOptions
from dstui.rundir.liveness import is_over
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session


@frozen
class Offer:
    plan: Plan
    variables: dict[str, str]  # that the job was first given, and that this terminal lacks
    command: str  # to paste
    warnings: tuple[str, ...]


def offer_to_resume(session: Session, options: WatchOptions, chosen: Fix | None = None) -> Offer:
    """It changes nothing, and raises InputError with the reason for a job that cannot be resumed.

    `chosen` is one of the diagnosis's fixes that go on from a checkpoint.
    """
    recording = _ended_recording(session)
    if has_finished(session):
        raise InputError("it has finished")
    plan = plan_of_a_fix(session, chosen) if chosen else plan_on_request(session, options)
    if nodes.is_on_each_node(session):
        how = f"run its command on each, with that node's own rank. One of them is: {plan.fix.command}"
        raise InputError(f"it ran on several nodes or as several tasks, and dstui can start only one: {how}")
    rerun = plan.fix.rerun
    assert rerun and plan.fix.command
    variables = {name: value for name, value in session.watch.given.items() if name not in os.environ}
    command = plan.fix.command
    if variables:
        command = f"export {' '.join(f'{name}={quoted(value)}' for name, value in variables.items())} && {command}"
    directory = rerun.directory or recording.started.cwd
    if directory != os.getcwd() and not plan.fix.command.startswith("cd "):
        command = f"cd {quoted(directory)} && {command}"
    edited = edited_files(recording) if plan.fix.files else []
    warnings = [
        f"{path} has changed since. The command names a copy that is made from its old text." for path in edited
    ]
    return Offer(plan, variables, command, (*warnings, *_about_a_failed_load(session, plan)))


def _about_a_failed_load(session: Session, plan: Plan) -> list[str]:
    """A checkpoint that is damaged in its middle looks whole."""
    follows = session.watch.follows
    if not follows or not plan.checkpoint or follows.checkpoint != plan.checkpoint.path:
        return []
    if session.diagnose().cause != "checkpoint_error":
        return []
    return [f"The last attempt failed to load {follows.checkpoint}. Unless you have mended that, see `dstui diagnose`."]


def resume_on_request(session: Session, offer: Offer, options: WatchOptions) -> Attempt:
    """It raises InputError if no attempt has started."""
    _ended_recording(session)  # things may have changed while the question was open
    plan = offer.plan
    if why_not := readiness.why_ranks_may_remain(session):
        raise InputError(f"{why_not}. If they are, run: {offer.command}")
    if obstacle := readiness.first_obstacle(session, plan):
        raise InputError(obstacle.text)
    try:
        with next_start(session, offer.variables | job_environment(), None) as job:
            return start_resumed(session, plan, prepare(session, plan), job, options)
    except OSError as error:
        raise InputError(f"it cannot be started ({reason(error)})") from error


def has_finished(session: Session) -> bool:
    """A job that saves on a signal and then exits with 0 has not."""
    if session.diagnose().outcome != "succeeded":
        return False
    progress = session.verdict().progress
    if progress and progress.step is not None and progress.total is not None and progress.step >= progress.total:
        return True
    assert session.recording
    return not session.recording.stops and all(cancel.signal is None for cancel in session.watch.cancels)


def edited_files(recording: Recording) -> list[str]:
    """It returns the configuration files that no longer hold what they did at the start."""
    edited = []
    for path, text in recording.copies.items():
        try:
            if read_small(path) != text:
                edited.append(path)
        except OSError:
            continue
    return edited


def _ended_recording(session: Session) -> Recording:
    recording = session.recording
    if not recording:
        raise InputError("it has no recording, so dstui does not know how it was started")
    if not recording.trusted:
        raise InputError("its run directory is a copy or another user's, so the command in it is only text")
    if is_being_run_again(session):
        raise InputError("it is being run again already")
    if not is_over(recording) or any(host.is_alive_here for host in session.other_hosts.sessions):
        raise InputError("it is still running; see `dstui stop`")
    return recording
