"""This module finds the plan behind a fix of the diagnosis that goes on from a checkpoint."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from dstui.common.errors import InputError
from dstui.control.resuming import restartable
from dstui.control.resuming.plan import Plan
from dstui.fixes.dead_run import from_before
from dstui.records.checkpoints import Checkpoints, Resumption
from dstui.records.diagnosis import NOTHING, Fix
from dstui.session.resuming import written_resumption
from dstui.session.session import Session


def plan_of_a_fix(session: Session, fix: Fix) -> Plan:
    """The plan has that very command. It raises InputError if the files, as they are now, do not lead to it."""
    on_disk, change = session.checkpoints(fresh=True), fix.alone
    if dead := session.dead_run():  # its fixes go on from before it died, and may change the training
        on_disk, change = from_before(dead, on_disk), change and replace(change, effect=NOTHING)
    elif why_not := restartable.why_never(session):
        raise InputError(why_not)
    job = session.job()
    without_its_wrapper = replace(job, typed=(), wrappers={})
    for checkpoints, tried in product(_latest_first(on_disk), (job, without_its_wrapper)):
        found = written_resumption(tried, checkpoints, change, as_is=False)
        if isinstance(found, Resumption) and (found.fix.command, found.fix.rerun) == (fix.command, fix.rerun):
            return Plan(found.fix, found, fix.alone)
    raise InputError("its checkpoints or its settings have changed since this fix was made")


def _latest_first(checkpoints: Checkpoints) -> Iterator[Checkpoints]:
    """A fix passes over a checkpoint that looks whole and has failed to load."""
    own = checkpoints.own
    for count in range(len(own), 0, -1):
        yield replace(checkpoints, own=(*own[:count], *(replace(one, state="torn") for one in own[count:])))
