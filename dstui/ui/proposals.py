"""This module works out what the question before a rerun or a resume shows."""

from dataclasses import replace

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.control.launch import rerun_warnings, warnings_about_the_start
from dstui.control.resuming.on_request import Offer, offer_to_resume
from dstui.control.resuming.plan import lost_work
from dstui.records.diagnosis import Fix
from dstui.records.watch import WatchOptions
from dstui.session.session import Session
from dstui.views.next_attempt import goes_on_from_a_checkpoint

_BY_HAND = "it is a change that you make yourself."


@frozen
class Proposal:
    fix: Fix
    number: int | None = None  # in the diagnosis
    warnings: tuple[str, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()  # each with its name
    offer: Offer | None = None  # for one that goes on from a checkpoint
    refusal: str | None = None  # why it cannot be started


def proposed_fixes(session: Session, options: WatchOptions) -> list[Proposal]:
    """It raises InputError where no rerun is possible."""
    warnings = tuple(rerun_warnings(session))
    proposals = []
    for number, fix in enumerate(session.diagnose().fixes, 1):
        if goes_on_from_a_checkpoint(fix):
            proposals.append(replace(_going_on(session, options, fix), number=number))
        elif fix.rerun:
            proposals.append(Proposal(fix, number, warnings))
        else:
            proposals.append(Proposal(fix, number, refusal=_BY_HAND))
    return proposals


def proposed_resume(session: Session, options: WatchOptions) -> Proposal:
    """It raises InputError with the reason for a job that cannot be resumed."""
    offer = offer_to_resume(session, options)
    return _offered(session, offer, offer.plan.fix)


def _going_on(session: Session, options: WatchOptions, fix: Fix) -> Proposal:
    try:
        return _offered(session, offer_to_resume(session, options, fix), fix)
    except InputError as error:
        return Proposal(fix, refusal=str(error))


def _offered(session: Session, offer: Offer, fix: Fix) -> Proposal:
    facts = []
    if checkpoint := offer.plan.checkpoint:
        step = "" if checkpoint.step is None else f"step {checkpoint.step}, "
        facts.append(("Checkpoint", f"{step}{checkpoint.path}"))
        facts.append(("Work lost", lost_work(session, checkpoint) or "not known"))
    warnings = (*offer.warnings, *warnings_about_the_start(session))
    if (resumption := offer.plan.resumption) and resumption.assurance == "possible":
        warnings += (
            "The script's source does not show that it loads this. dstui ends it if it is seen to start over.",
        )
    return Proposal(replace(fix, command=offer.command), None, warnings, tuple(facts), offer)
