"""These fixes make a step hold less: a smaller batch, checkpointing, shorter sequences, 16 bits."""

from dataclasses import replace

from dstui.fixes.change import changed
from dstui.fixes.fitting_batch import fitting_batch
from dstui.fixes.model_parts import evaluation_batch
from dstui.job.command import as_count
from dstui.job.config import MICRO, STEPS, JobConfig
from dstui.job.edits import with_batch, with_option
from dstui.job.framework import is_true
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import RESULT, SPEED, Fix

_SHORTEST = 128
_BATCH_UNKNOWN = "Take a smaller micro batch, if it is above 1"
_NOT_FOR_GROWTH = (
    "It does not help if memory grows through an evaluation: keep its outputs on the CPU, or use fewer samples."
)
_FEWER_EXPERIENCES = "Fewer experiences are generated between updates."


def smaller_batch(job: JobConfig, message: OomMessage | None = None) -> Fix | None:
    """With the message of a failed pass, it goes straight to the batch that should fit. Else it halves."""
    if job.framework.token_budget_flags:
        return _fewer_tokens(job)
    batch = job.micro_batch
    if batch == 1:
        return _smaller_generation_batch(job)
    if not batch:
        fix = _in_words(job, _BATCH_UNKNOWN)
        return replace(fix, detail=f"{fix.detail} {_NOT_FOR_GROWTH}")
    fitting = fitting_batch(job, message) if message else None
    if fitting and not fitting.high:  # not even a batch of 1 fits
        return None
    fix = _lower_batch(job, batch, max(1, fitting.size) if fitting else batch // 2)
    return replace(fix, detail=f"{fix.detail} {fitting.sentence}") if fitting else fix


def _lower_batch(job: JobConfig, batch: int, most: int) -> Fix:
    per_update = batch * (job.accumulation or 1)
    smaller = next(size for size in range(min(most, 4096), 0, -1) if per_update % size == 0)
    if _script_fills_in_batch(job) or _has_no_place_for_batch(job):
        return _in_words(job, f"Lower the batch per GPU from {batch} to {smaller}")
    edited, keeps_global_batch = with_batch(_with_batch_flags(job, smaller), smaller, per_update // smaller)
    return changed(_batch_fix(job, batch, smaller, keeps_global_batch), job, edited)


def _script_fills_in_batch(job: JobConfig) -> bool:
    return not job.framework.batch_flag and job.config is not None and job.config.get(MICRO) == "auto"


def _has_no_place_for_batch(job: JobConfig) -> bool:
    """Without a flag, the batch can be changed only in a DeepSpeed config that the user writes."""
    framework = job.framework
    if framework.batch_flag:
        return False
    has_own_config = framework.has_deepspeed and job.strategy == "deepspeed" and not framework.zero(job)
    if not job.command and framework.batch_advice:  # its own setting overrides the config's
        return True
    return not has_own_config


def _fewer_tokens(job: JobConfig) -> Fix:
    flags = job.framework.token_budget_flags
    tokens = job.count(flags[0]) or 0
    detail = "The job fills each micro batch up to this number. The global batch stays the same."
    fix = Fix(f"Lower the tokens per GPU from {tokens} to {tokens // 2}", detail, effect=SPEED, unattended=True)
    return changed(fix, job, _with_halved(job, flags))


def _smaller_generation_batch(job: JobConfig) -> Fix | None:
    flag = job.framework.generation_batch_flag
    generated = job.count(flag) or 1
    if not flag or generated == 1:
        return None
    fix = Fix(f"Lower the generation batch from {generated} to {generated // 2}", _FEWER_EXPERIENCES, effect=RESULT)
    return changed(fix, job, with_option(job, flag, generated // 2))


def _with_batch_flags(job: JobConfig, smaller: int) -> JobConfig:
    """The batches for evaluation and generation shrink with that for training."""
    framework = job.framework
    edited = with_option(job, framework.batch_flag, smaller) if framework.batch_flag else job
    edited = _with_halved(edited, framework.evaluation_batch_flags)
    flag = framework.generation_batch_flag
    if flag and (generated := job.count(flag)):
        edited = with_option(edited, flag, smaller if generated == job.micro_batch else max(1, generated // 2))
    return edited


def _batch_fix(job: JobConfig, batch: int, smaller: int, keeps_global_batch: bool) -> Fix:
    framework = job.framework
    keeps_result = keeps_global_batch
    details = _on_the_batch(job, batch, smaller, keeps_global_batch)
    if (configured := as_count(job.setting(MICRO))) and configured != batch:
        details.append(f"The config said {configured}: check which of the two the script's loader uses.")
        keeps_result = False
    is_heeded = bool(framework.batch_flag) or job.script.batch_from_config
    if not is_heeded:
        details.append("If the script builds its own DataLoader, lower that one's batch too.")
    if framework.generation_batch_flag and job.count(framework.generation_batch_flag) != batch:
        details.append(_FEWER_EXPERIENCES)
        keeps_result = False
    if framework.accumulation_advice:
        details.append(framework.accumulation_advice)
        keeps_result = False
    title = f"Lower the batch per GPU from {batch} to {smaller}"
    if not keeps_result:
        return Fix(title, " ".join(details), effect=RESULT)
    return Fix(title, " ".join(details), effect=SPEED, unattended=is_heeded)


def _on_the_batch(job: JobConfig, batch: int, smaller: int, keeps_global_batch: bool) -> list[str]:
    """The sentences say where the batch came from, and what becomes of the global batch."""
    details = []
    if job.framework.batch_flag and job.given(job.framework.batch_flag) is None:
        details.append(f"The command has no batch flag, so {job.framework.name or 'the script'} used {batch}.")
    if not keeps_global_batch:
        details.append(
            "This shrinks the global batch too, unless you raise the script's gradient accumulation to match."
        )
    elif steps := job.accumulation:
        new_steps = batch * steps // smaller
        total = f" of {batch * steps * job.data_parallel}" if job.data_parallel else ""
        details.append(f"Accumulation goes from {steps} to {new_steps}, so the global batch{total} stays the same.")
    else:
        details.append("The global batch stays the same.")
    return details


def smaller_evaluation_batch(job: JobConfig) -> Fix | None:
    edited = _with_halved(job, job.framework.evaluation_batch_flags)
    if edited == job:
        return evaluation_batch(job)
    fix = Fix(
        "Halve the evaluation batch",
        "It ran out while evaluating, so training can stay as it is.",
        effect=SPEED,
        unattended=True,
    )
    return changed(fix, job, edited)


def checkpointing(job: JobConfig) -> Fix | None:
    fix = Fix(
        "Turn on gradient checkpointing",
        "Activations are computed twice and not kept: steps take about a third longer.",
        effect=SPEED,
    )
    if edited := job.framework.with_checkpointing(job):
        return None if edited == job else changed(fix, job, edited)
    if off := job.framework.no_checkpointing_flag:
        return changed(fix, job, with_option(job, off, False)) if job.is_on(off) else None
    if _has_checkpointing(job) or not job.framework.allows_checkpointing(job):
        return None
    flags = job.framework.checkpointing_flags
    if not flags:
        advice = job.framework.checkpointing_advice
        return replace(fix, title=f"{fix.title}, if it is off", detail=f"{fix.detail} {advice}") if advice else None
    edited = job
    for flag in flags:
        edited = with_option(edited, flag)
    return changed(fix, job, edited)


def _has_checkpointing(job: JobConfig) -> bool:
    flags = job.framework.checkpointing_flags
    if any(is_true(job.known(flag)) for flag in (*flags, *job.shared_flags.checkpointing)):
        return True
    return not flags and job.script.mentions("gradient_checkpointing_enable")


def shorter_sequences(job: JobConfig) -> Fix | None:
    length = job.sequence_length
    if not length or length < 2 * _SHORTEST:
        return None
    edited = _with_halved(job, job.framework.length_flags)
    shorter = sum((job.count(flag) or 0) // 2 for flag in job.framework.length_flags)
    fix = Fix(
        f"Shorten the sequences from {length} to {shorter} tokens",
        "Longer examples are cut off.",
        effect=RESULT,
    )
    return changed(fix, job, edited)


def half_precision(job: JobConfig) -> Fix | None:
    if job.precision != "fp32":
        return None
    edited = job.framework.from_fp32_to_bf16(job)
    if not edited:
        return None
    fix = Fix("Train in bf16, not fp32", "It halves the activations, and needs an A100 or newer.", effect=RESULT)
    return changed(fix, job, edited)


def _with_halved(job: JobConfig, flags: tuple[str, ...]) -> JobConfig:
    for flag in flags:
        if (value := job.count(flag) or 1) > 1:
            job = with_option(job, flag, value // 2)
    return job


def _why_not_edited(job: JobConfig) -> str:
    if job.command:
        return "The command has no batch flag to edit."
    if job.typed is None:
        return "The log does not show the command."
    return "The job builds the command of its ranks itself, so dstui cannot edit it."


def _in_words(job: JobConfig, title: str) -> Fix:
    lacks = _why_not_edited(job)
    if advice := job.framework.batch_advice:
        return Fix(title, f"Raise the accumulation to match. {advice} {lacks}", effect=SPEED)
    if job.strategy != "deepspeed":
        detail = "That is the DataLoader's batch_size. Accumulate gradients over more batches to keep the global batch."
        return Fix(title, f"{detail} {lacks}", effect=SPEED)
    detail = (
        f"In {job.config_path or 'the DeepSpeed config'}, lower {MICRO} and raise {STEPS} to match; where they say "
        f'"auto", or the script builds its own DataLoader, change the script\'s batch setting. {lacks}'
    )
    return Fix(title, detail, effect=SPEED)
