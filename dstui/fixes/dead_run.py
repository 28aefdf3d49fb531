"""These fixes are for a run that has stopped learning. Each is offered only for the signs that it can explain."""

from dataclasses import replace

from dstui.fixes.change import changed
from dstui.fixes.loss import halve_learning_rate, learning_rate_of, train_in_bf16
from dstui.fixes.resume import resumption
from dstui.fixes.saved import Saved, name_of
from dstui.job.config import JobConfig
from dstui.job.edits import with_config_value, with_option
from dstui.records.checkpoints import Checkpoints
from dstui.records.dead_run import DeadRun
from dstui.records.diagnosis import NOTHING, RESULT, SPEED, Fix

_OVERLAP = "zero_optimization.overlap_comm"
_CLIPPING = "gradient_clipping"
_CLIPPING_FLAGS = ("--max_grad_norm", "--clip-grad", "--gradient_clip_val", "--max_norm")
_HIGHEST_RATE = 1.0  # optimizers that find their own step size take this, and none takes more
_USUAL_RATE = 5e-5
_NOT_FINITE = ("nan", "hidden nan", "gradient", "skipped")
_RATE_IS_RESTORED = "A checkpoint's scheduler can bring the old rate back, so check the first one that the job prints."


def from_before(dead: DeadRun, checkpoints: Checkpoints) -> Checkpoints:
    """The later ones stay in view, since a job that picks by itself would take them."""
    own = (one if dead.came_after(one.step) else replace(one, state="weights_only") for one in checkpoints.own)
    return replace(checkpoints, own=tuple(own))


def dead_run_fixes(dead: DeadRun, job: JobConfig, saved: Saved | None) -> list[Fix]:
    """The checkpoints in `saved` are those `from_before`."""
    fixes = _changes(dead, job)
    if not saved or not saved.checkpoints.last_whole:
        return fixes
    return [_going_on(fix, job, saved) for fix in fixes]


def _changes(dead: DeadRun, job: JobConfig) -> list[Fix]:
    flag, rate = learning_rate_of(job)
    if rate is not None and rate > _HIGHEST_RATE:
        return [_usual_rate(job, flag, rate)]
    if rate is None and dead.logged_rate is not None and dead.logged_rate > _HIGHEST_RATE:
        detail = f"The log shows {dead.logged_rate:g}, and {_USUAL_RATE:g} is a usual start for AdamW."
        return [Fix(f"Lower the learning rate to {_USUAL_RATE:g}", detail, effect=RESULT)]
    if dead.sign == "zero":
        # After sound losses, a 0 may also be a NaN that the trainer has filtered out.
        lower_rate = [] if dead.loss_before is None else [_lower_rate(job, rate)]
        return [_unmask_labels(job), *_precision(dead, job), *_no_overlap(job), *lower_rate]
    if dead.sign == "frozen" and (dead.loss_before is None or dead.stuck_rate == 0):
        return [_check_updates(dead)]
    fixes = [*_precision(dead, job), *_no_overlap(job)] if dead.sign in _NOT_FINITE else []
    fixes += [*_clipping(job), _lower_rate(job, rate)]
    if dead.sign in ("nan", "hidden nan"):
        fixes.append(_unmask_labels(job))
    return fixes


def _usual_rate(job: JobConfig, flag: str, rate: float) -> Fix:
    title = f"Lower the learning rate from {rate:g} to {_USUAL_RATE:g}"
    detail = "That is a usual start for AdamW."
    edited = with_option(job, flag, _USUAL_RATE)
    if clipped := _clipped(edited):
        title, edited = f"{title}, and clip gradients at 1", clipped
    return changed(Fix(title, detail, effect=RESULT), job, edited)


def _lower_rate(job: JobConfig, rate: float | None) -> Fix:
    fix = replace(halve_learning_rate(job), detail="A longer warm-up helps too.")
    return replace(fix, detail=f"It is {rate:g}. {fix.detail}") if rate else fix


def _precision(dead: DeadRun, job: JobConfig) -> list[Fix]:
    return [train_in_bf16(job)] if job.precision == "fp16" or (dead.has_loss_scale and job.precision != "bf16") else []


def _no_overlap(job: JobConfig) -> list[Fix]:
    if not job.zero or job.zero.stage != 2 or (job.setting(_OVERLAP) or "").lower() not in ("true", "1"):
        return []
    detail = "Under ZeRO-2 it is known to give NaN gradients and a loss of 0 in some versions of DeepSpeed."
    return [changed(Fix("Turn overlap_comm off", detail, effect=SPEED), job, with_config_value(job, _OVERLAP, False))]


def _clipping(job: JobConfig) -> list[Fix]:
    clipped = _clipped(job)
    fix = Fix("Clip gradients at 1", "Clipping is off, so one bad batch can ruin the weights.", effect=RESULT)
    return [changed(fix, job, clipped)] if clipped else []


def _clipped(job: JobConfig) -> JobConfig | None:
    """It returns None unless clipping is known to be off."""
    edited = job
    for flag in _CLIPPING_FLAGS:
        if job.given(flag) in ("0", "0.0"):
            edited = with_option(edited, flag, 1.0)
    if job.config and job.config.get(_CLIPPING) == 0:
        edited = with_config_value(edited, _CLIPPING, 1.0)
    return None if edited is job else edited


def _unmask_labels(job: JobConfig) -> Fix:
    length = job.sequence_length
    cut = f"Cutting at {length} tokens" if length else "Truncation"
    detail = f"{cut} can leave only the masked prompt, and so can a wrong template. Count the labels that are not -100."
    return Fix("Check that the batches have labels", detail)


def _check_updates(dead: DeadRun) -> Fix:
    if dead.stuck_rate == 0:
        return Fix("Check the learning rate's schedule", "The rate is 0, so the steps change nothing.")
    return Fix(
        "Check that the steps change the weights",
        "The optimizer must hold parameters that require gradients, and the loader must give different batches.",
    )


def _going_on(fix: Fix, job: JobConfig, saved: Saved) -> Fix:
    """The change to the training is the point here, so it does not stand in the way of the checkpoint."""
    checkpoint = saved.checkpoints.last_whole
    assert checkpoint
    name = name_of(checkpoint)
    found = resumption(job, saved, replace(fix, effect=NOTHING) if fix.command else None)
    if isinstance(found, str):
        why = found.replace(f'the fix "{fix.title}"', "it")
        advice = f"Load the weights of {name} as the model to start from, since {why}."
        return replace(fix, detail=f"{fix.detail} {advice}")
    if not fix.command:
        detail = f"{fix.detail} Once that is mended, this goes on from {name}."
        return replace(fix, detail=detail, command=found.fix.command, files=found.fix.files, views=found.fix.views)
    caution = f" {_RATE_IS_RESTORED}" if "learning rate" in fix.title else ""
    return replace(found.fix, title=fix.title, detail=found.fix.detail + caution, effect=fix.effect, alone=fix)
