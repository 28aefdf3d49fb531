"""This module starts the attempt that a plan describes, once its checkpoints are safe from it."""

import time
from dataclasses import replace

from dstui.common.errors import InputError, reason
from dstui.control.launch import rerun
from dstui.control.resuming import nodes, spares, thresholds
from dstui.control.resuming.bearings import bearings_of, logged_progress
from dstui.control.resuming.plan import Plan, lost_work
from dstui.control.start import JobStart
from dstui.job.resuming import VARIABLE
from dstui.records.checkpoints import Resumption
from dstui.records.watch import Bearings, Follows, Spare, WatchOptions
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session


def prepare(session: Session, plan: Plan) -> Follows:
    """It makes the spares, which can take a while. It raises InputError if a checkpoint would be in danger."""
    if why_not := nodes.why_it_would_miss_the_variable(session, plan.fix):
        raise InputError(why_not)
    follows = Follows(time.time(), (), lost=lost_work(session, plan.checkpoint))
    if not plan.resumption:
        return follows
    checkpoint = plan.resumption.checkpoint
    bearings = bearings_of(session, plan.resumption.counts_on)
    made = _spares(session, plan.resumption, bearings)
    return replace(follows, checkpoint=checkpoint.path, step=checkpoint.step, bearings=bearings, spares=made)


def discard(follows: Follows) -> None:
    for spare in follows.spares:
        spares.release(spare)


def start_resumed(session: Session, plan: Plan, follows: Follows, job: JobStart, options: WatchOptions) -> Attempt:
    """It raises OSError or InputError if the attempt has not started."""
    environment = {name: value for name, value in job.environment.items() if name != VARIABLE}
    if follows.checkpoint:
        environment[VARIABLE] = follows.checkpoint
    try:
        return rerun(session, plan.fix, replace(job, environment=environment), options, follows)
    except (OSError, InputError):
        discard(follows)
        raise


def _spares(session: Session, resumption: Resumption, bearings: Bearings) -> tuple[Spare, ...]:
    if resumption.assurance == "certain" or not nodes.keeps_the_spares(session):
        return ()
    assert session.attempt
    renamed = dict(resumption.fix.renames)
    checkpoints = [path for path in spares.in_danger(session.checkpoints().own) if str(path) not in renamed]
    may_go_without = resumption.assurance == "likely" or _could_be_ended_in_time(session, bearings)
    doubt = (
        "its source does not show that it goes on from a checkpoint, and it could overwrite one before dstui ends it"
    )
    way_out = "If it does go on by itself, give --resume-as-is"
    if not may_go_without and not spares.can_be_copied(checkpoints):
        raise InputError(f"{doubt}; they are too large to copy. {way_out}")
    try:
        return spares.make_spares(checkpoints, session.attempt)
    except OSError as error:
        if may_go_without:
            return ()
        raise InputError(f"{doubt}; no copy could be made ({reason(error)}). {way_out}") from error


def _could_be_ended_in_time(session: Session, bearings: Bearings) -> bool:
    """The log must be able to prove that the job started over, well before its first save."""
    interval, pace = session.job().save_interval, _seconds_a_step(session)
    proven_at = bearings.first_step if bearings.counts_on else None
    if proven_at is None and len(bearings.first_losses) >= 3:
        proven_at = bearings.first_losses[2].step
    if not interval or not pace or proven_at is None:
        return False
    return (interval - proven_at) * pace >= thresholds.TIME_TO_END_IT


def _seconds_a_step(session: Session) -> float | None:
    rates = [one.steps_per_second for one in logged_progress(session) if one.steps_per_second]
    return 1 / max(rates) if rates else None
