"""These fixes make a slow job faster: its loader, its saves and evaluations, its threads and its collectives."""

import math
from collections.abc import Iterator, Sequence

from dstui.fixes.change import changed, with_variables
from dstui.job.command import as_count
from dstui.job.config import OPTIMIZER_DEVICE, PARAMETER_DEVICE, STAGE, JobConfig
from dstui.job.edits import with_batch, with_config_value, with_config_values, with_option, without_option
from dstui.records.diagnosis import SPEED, Fix

_SAVE_INTERVALS = (
    *("--save_steps", "--save-interval", "--save_interval", "--checkpointing_steps", "--checkpoint_steps"),
    *("--save_every_n_steps", "--save_every", "--checkpoint_every", "--checkpoint_interval", "--ckpt.save_steps"),
    *("--checkpoint.interval", "--train.save_interval", "--trainer.save_freq"),
)
_EVALUATION_INTERVALS = (
    *("--eval_steps", "--eval-interval", "--eval_interval", "--eval_every", "--eval_every_n_steps", "--val_interval"),
    *("--val_check_interval", "--trainer.val_check_interval", "--eval.interval", "--trainer.test_freq"),
)
_BUCKET = "zero_optimization.reduce_bucket_size"
_OVERLAP = "zero_optimization.overlap_comm"
_USUAL_BUCKET = 500_000_000  # elements, DeepSpeed's default
_SMALL_BUCKET = 50_000_000
_TOLERABLE = 0.05  # the share of the time that a longer interval aims at
_FACTORS = (2, 3, 4, 5, 10)


def more_workers(job: JobConfig, present: int, wanted: int) -> Fix:
    title = f"Raise the loader's workers from {present} to {wanted}"
    detail = (
        "They load while the step runs, and each takes host memory. An IterableDataset must split itself among them."
    )
    if not job.framework.workers_flag or not job.command:
        return Fix(title, f"Pass num_workers={wanted} to the DataLoader. {detail}", effect=SPEED)
    return changed(Fix(title, detail, effect=SPEED), job, with_option(job, job.framework.workers_flag, wanted))


def persistent_workers(job: JobConfig) -> Fix:
    title, why = "Keep the loader's workers between epochs", "They are started anew for each."
    if job.framework.workers_flag != "--dataloader_num_workers" or not job.framework.takes_levers or not job.command:
        return Fix(title, f"{why} Pass persistent_workers=True to the DataLoader.", effect=SPEED)
    return changed(Fix(title, why, effect=SPEED), job, with_option(job, "--dataloader_persistent_workers"))


def fewer_saves(job: JobConfig, share: float | None) -> Fix:
    """`share` is the part of the time that saving takes in the long run, if that is known."""
    flag, old = _interval(job, _SAVE_INTERVALS, "--save_strategy")
    if not flag and job.framework.save_interval_flag and job.save_interval:
        flag, old = job.framework.save_interval_flag, job.save_interval
    if not flag or not job.command:
        return Fix("Save less often, or to a faster disk", "A crash then loses more steps.", effect=SPEED)
    new = old * _factor(share)
    detail = f"{_what_is_left(share, new // old)}A crash then loses up to {new} steps."
    return changed(
        Fix(f"Save every {new} steps, not every {old}", detail, effect=SPEED), job, with_option(job, flag, new)
    )


def fewer_evaluations(job: JobConfig, share: float | None) -> Fix:
    flag, old = _interval(job, _EVALUATION_INTERVALS, "--eval_strategy", "--evaluation_strategy")
    smaller = "A part of the evaluation set, or a larger evaluation batch, shortens each."
    if not flag or not job.command:
        return Fix("Evaluate less often", smaller)
    new = old * _factor(share)
    edited = with_option(job, flag, new)
    if job.is_on("--load_best_model_at_end") and job.save_interval:  # the Trainer then saves only where it evaluates
        edited = with_option(edited, "--save_steps", new * math.ceil(job.save_interval / new))
    fix = Fix(f"Evaluate every {new} steps, not every {old}", _what_is_left(share, new // old) + smaller, effect=SPEED)
    return changed(fix, job, edited)


def _interval(job: JobConfig, flags: Sequence[str], *strategy_flags: str) -> tuple[str | None, int]:
    if any(job.option(flag) == "epoch" for flag in strategy_flags):
        return None, 0
    return next(((flag, steps) for flag in flags if (steps := job.count(flag))), (None, 0))


def _factor(share: float | None) -> int:
    if share is None:
        return _FACTORS[0]
    return next((factor for factor in _FACTORS if _share_after(share, factor) <= _TOLERABLE), _FACTORS[-1])


def _share_after(share: float, factor: int) -> float:
    return share / (share + factor * (1 - share))


def _what_is_left(share: float | None, factor: int) -> str:
    return "" if share is None else f"That leaves about {_share_after(share, factor):.0%} of the time to it. "


def threads_for_each_rank(job: JobConfig, count: int, why: str) -> Fix:
    title = f"Give each rank {count} thread{'s' if count > 1 else ''}"
    if job.variable("OMP_NUM_THREADS") == str(count):
        return Fix(title, f"{why} OMP_NUM_THREADS says so already: look for torch.set_num_threads in the script.")
    return with_variables(Fix(title, why, effect=SPEED), job, OMP_NUM_THREADS=str(count))


def without_offload(job: JobConfig) -> Fix:
    title = "Keep the optimizer on the GPUs, if it fits"
    detail = "`dstui doctor -- CMD` estimates the memory before you start."
    flag = job.framework.offload_flag
    edited = without_option(job, flag, 0) if flag and job.command and job.given(flag) == "" else job
    for key in (OPTIMIZER_DEVICE, PARAMETER_DEVICE):
        if job.setting(key) not in (None, "none") and (job.config or edited == job or job.accelerate):
            edited = with_config_value(edited, key, "none")
    if edited == job:
        return Fix(title, f"Turn offload_optimizer off, and use an optimizer other than DeepSpeedCPUAdam. {detail}")
    return changed(Fix(title, detail, effect=SPEED), job, edited)


def less_communication(job: JobConfig, uses_gpus: bool) -> Iterator[Fix]:
    if job.command and job.micro_batch and job.accumulation and job.accumulation % 2 == 0:
        edited, keeps_batch = with_batch(job, 2 * job.micro_batch, job.accumulation // 2)
        if keeps_batch and job.zero and job.zero.stage >= 2:  # the stages below communicate once a step
            title = f"Double the micro batch to {2 * job.micro_batch}, and halve the accumulation"
            detail = f"ZeRO-{job.zero.stage} communicates for each micro batch. The activations take twice the memory."
            yield changed(Fix(title, detail, effect=SPEED), job, edited)
    if job.strategy == "deepspeed" and job.zero and job.zero.stage:
        yield from _zero_settings(job, job.zero.stage, uses_gpus)


def _zero_settings(job: JobConfig, stage: int, uses_gpus: bool) -> Iterator[Fix]:
    values: dict[str, object] = {}
    overlaps = (job.setting(_OVERLAP) or str(stage == 3)).lower() == "true"
    if uses_gpus and not overlaps:
        values[_OVERLAP] = True
    if (as_count(job.setting(_BUCKET)) or _USUAL_BUCKET) < _SMALL_BUCKET:
        values[_BUCKET] = _USUAL_BUCKET
    if values and (job.config or job.printed):
        titles = {_OVERLAP: "during the backward pass", _BUCKET: "in larger buckets"}
        fix = Fix(
            f"Reduce the gradients {', '.join(map(titles.__getitem__, values))}", "It takes memory.", effect=SPEED
        )
        yield changed(fix, job, with_config_values(job, values))
    if stage == 3 and job.zero and job.zero.offloaded < 2 and job.setting(STAGE) == "3":
        detail = "ZeRO-3 gathers the weights in each pass. `dstui doctor -- CMD` estimates the memory."
        fix = Fix("Use ZeRO-2, if the whole weights fit on each GPU", detail, effect=SPEED)
        yield changed(fix, job, with_config_value(job, STAGE, 2))
