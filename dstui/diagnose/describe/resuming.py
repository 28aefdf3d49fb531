"""This module makes a diagnosis end in the command that goes on from the last whole checkpoint."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.common.causes import Cause, Outcome
from dstui.diagnose.causes.checkpoint import EARLIER_CHECKPOINT
from dstui.diagnose.causes.outside import START_AGAIN
from dstui.fixes.resume import resumption
from dstui.fixes.saved import Saved, name_of, picked
from dstui.job.command import shell_line
from dstui.job.config import JobConfig
from dstui.records.checkpoints import Resumption
from dstui.records.diagnosis import Fix, Rerun

_CURED_BY_A_RESTART: tuple[Cause, ...] = (
    "terminated",
    "scheduler_kill",
    "native_crash",
    "peer_lost",
    "network_error",
    "node_unreachable",
)


def with_resuming(
    fixes: Sequence[Fix], outcome: Outcome, cause: Cause | None, job: JobConfig, saved: Saved
) -> Sequence[Fix]:
    if outcome in ("running", "succeeded") or cause == "loss_diverged" or not saved.checkpoints.last_usable:
        return fixes
    if cause == "checkpoint_error":
        return _with_earlier_checkpoint(fixes, job, saved)
    kept = [_going_on(fix, job, saved) for fix in fixes if not fix.title.startswith(START_AGAIN)]
    resume = _resume(job, saved)
    if cause in _CURED_BY_A_RESTART and not any(fix.rerun for fix in kept):
        return [_with_detail(resume, *(fix.detail for fix in fixes if fix.title.startswith(f"{START_AGAIN},"))), *kept]
    if outcome == "failed":
        return [*kept, _with_detail(resume, "By itself, that changes nothing about the cause.")]
    return [*kept, _with_detail(resume, "The job must have ended first.")]


def _with_detail(fix: Fix, *sentences: str) -> Fix:
    return replace(fix, detail=" ".join([fix.detail, *sentences]))


def _to_paste(job: JobConfig, saved: Saved, with_fix: Fix | None = None) -> Resumption | str:
    """Where a wrapper takes no change, a person can still make it there, or paste the command that it builds."""
    found = resumption(job, saved, with_fix)
    is_wrapped = job.typed and job.command and job.command.written_in
    if isinstance(found, str) and is_wrapped and (not with_fix or (with_fix.rerun and with_fix.rerun.leaves_out)):
        inner = resumption(replace(job, typed=(), wrappers={}), saved, with_fix)
        if not isinstance(inner, str):
            return (
                inner if with_fix else replace(inner, fix=_with_detail(inner.fix, f"For dstui to resume it: {found}."))
            )
    return found


def _resume(job: JobConfig, saved: Saved) -> Fix:
    found = _to_paste(job, saved)
    if not isinstance(found, str):
        unsure = "The script's source does not show whether it loads that: check the first step that it prints."
        return _with_detail(found.fix, unsure) if found.assurance == "possible" else found.fix
    last = saved.checkpoints.last_usable
    assert last
    if job.resuming.edit and found == job.resuming.why_not:
        return job.resuming.edit
    return Fix(f"Make it go on from {name_of(last)}", f"As it is, {found}.")


def _going_on(fix: Fix, job: JobConfig, saved: Saved) -> Fix:
    """Nobody is to start over by accident."""
    rerun = fix.rerun or _rerun_of_a_log(fix, job)
    if not rerun:
        return fix
    found = _to_paste(job, saved, replace(fix, rerun=rerun))
    if isinstance(found, str):
        why = found.replace(f'the fix "{fix.title}"', "it")
        return _with_detail(fix, f"This does not go on from the last checkpoint: {why}.")
    return replace(found.fix, title=fix.title, alone=fix)


def _rerun_of_a_log(fix: Fix, job: JobConfig) -> Rerun | None:
    """A log alone is never rerun, but its fixes have the job's command too."""
    if not fix.command or not job.command or job.typed is not None:
        return None
    with suppress(ValueError):
        argv = tuple(shlex.split(fix.command))
        if shell_line(argv) == fix.command and argv[0] == job.command.argv[0]:
            return Rerun(argv)
    return None


def _with_earlier_checkpoint(fixes: Sequence[Fix], job: JobConfig, saved: Saved) -> Sequence[Fix]:
    """The one that failed to load may look whole. An earlier one helps only if that one is damaged."""
    own, failed = saved.checkpoints.own, picked(job, saved)
    if (
        not failed
        or failed not in own
        or (failed.state == "whole" and all(fix.title != EARLIER_CHECKPOINT for fix in fixes))
    ):
        return fixes
    index = own.index(failed)
    usable = (*own[:index], *(replace(one, state="torn") for one in own[index:]))
    earlier = replace(saved, checkpoints=replace(saved.checkpoints, own=usable))
    if not earlier.checkpoints.last_whole:
        return fixes
    return [_resume(job, earlier), *(fix for fix in fixes if fix.title != EARLIER_CHECKPOINT)]
