"""A start with --resume goes on where the same command was cut off in its run directory."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dstui.cli.leave import announce_rerun
from dstui.cli.output import say
from dstui.common.errors import InputError, reason
from dstui.control.resuming import requeue
from dstui.control.resuming.plan import Plan, plan_on_request
from dstui.control.resuming.restartable import why_never
from dstui.control.resuming.start import prepare, start_resumed
from dstui.control.start import JobStart
from dstui.job.launchers.placement import placed_like
from dstui.job.resuming import VARIABLE
from dstui.records.watch import WatchOptions
from dstui.rundir.agreement import Agreement
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_AS_IT_IS = "Start the command as it is"
_FOR_ANOTHER_NODE = ", because another node of the job does"


def going_on(job: JobStart, run: Path, options: WatchOptions) -> tuple[JobStart, Callable[[], Attempt] | None]:
    """It returns the job, and a function that resumes it. Without one, the job is to start as it was typed."""
    session = requeue.last_attempt_of(job, run)
    if not session or not session.recording:
        return job, None
    requeue.wait_until_gone(session, job)
    why = requeue.why_it_starts_anew(session, job)
    if not why and session.checkpoints().last_usable and (never := why_never(session)):
        raise InputError(
            f"not resumed: {never}. Nor is it started from the beginning, which could overwrite its checkpoints: "
            "for that, leave out --resume or give another --run-dir"
        )
    plan = f", because {why}" if why else _plan(session, job, options)
    agreement = requeue.agreement_on(session, job)
    if agreement:
        plan = _as_on_the_other_nodes(agreement, plan)
    if isinstance(plan, str):
        return _as_it_is(session, job, plan, names_checkpoint=not why and plan != _FOR_ANOTHER_NODE), None
    try:
        follows = prepare(session, plan)
    except InputError as error:
        if agreement:
            raise InputError(f"not resumed: {error}") from error
        return _as_it_is(session, job, f". It is not resumed: {error}", names_checkpoint=True), None

    def start() -> Attempt:
        try:
            attempt = start_resumed(session, plan, follows, job, options)
        except OSError as error:
            raise InputError(f"not resumed: it cannot be recorded in {run} ({reason(error)})") from error
        if job.stdin is not None:
            os.close(job.stdin)
        announce_rerun(session, attempt)
        return attempt

    return replace(job, job_id=session.recording.job_id), start


def _plan(session: Session, job: JobStart, options: WatchOptions) -> Plan | str:
    """A text ends the sentence which says that the command starts as it is."""
    try:
        plan = plan_on_request(session, options)
    except InputError as error:
        return f". It is not resumed: {error}"
    rerun = plan.fix.rerun
    assert rerun
    return replace(plan, fix=replace(plan.fix, rerun=replace(rerun, argv=placed_like(rerun.argv, job.command))))


def _as_on_the_other_nodes(agreement: Agreement, plan: Plan | str) -> Plan | str:
    """The first node decides for all. One that cannot do the same does not start, so the job cannot train."""
    own = _AS_IT_IS if isinstance(plan, str) else plan.fix.title
    try:
        decision = agreement.decide(own)
    except OSError as error:
        raise InputError(f"not resumed: its nodes cannot agree in {agreement.folder} ({reason(error)})") from error
    if decision == own:
        return plan
    if decision == _AS_IT_IS:
        return _FOR_ANOTHER_NODE
    raise InputError(
        f'not resumed: another node has chosen "{decision}", and this one "{own}". '
        f"Let all see the same checkpoints, remove {agreement.folder} and start them again"
    )


def _as_it_is(session: Session, job: JobStart, ending: str, names_checkpoint: bool) -> JobStart:
    say(f"starting the command as it is{ending}")
    if names_checkpoint and (checkpoint := session.checkpoints().last_usable):
        return replace(job, environment=job.environment | {VARIABLE: checkpoint.path})
    return job
