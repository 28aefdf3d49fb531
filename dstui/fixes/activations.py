"""Fixes that make a step hold less: a smaller batch, checkpointing, shorter sequences, 16 bits."""

from dataclasses import replace

from dstui.fixes.change import changed
from dstui.job.command import as_count
from dstui.job.config import MICRO, STEPS, JobConfig
from dstui.job.edits import with_batch, with_config_value, with_option
from dstui.job.stacks import CHAT, FACTORY
from dstui.records.diagnosis import RESULT, SPEED, Fix

_SHORTEST = 128


def smaller_batch(job: JobConfig) -> Fix | None:
    stack, batch = job.stack, job.micro_batch
    if batch == 1 and stack.generation and (generated := job.count(stack.generation) or 1) > 1:
        fix = Fix(
            f"Lower the generation batch from {generated} to {generated // 2}",
            "Fewer experiences are generated between updates.",
            effect=RESULT,
        )
        return changed(fix, job, _with_halved(job, (stack.generation,)))
    if batch == 1:
        return None
    if not batch or (not stack.batch and job.config and job.config.get(MICRO) == "auto"):
        return _in_words(job)
    steps = job.accumulation or 1
    smaller = next(size for size in range(min(batch // 2, 4096), 0, -1) if batch * steps % size == 0)
    new_steps = batch * steps // smaller
    edited = _with_halved(with_option(job, stack.batch, smaller) if stack.batch else job, stack.evaluation)
    if stack.generation and (generated := job.count(stack.generation) or 0):
        edited = with_option(edited, stack.generation, smaller if generated == batch else max(1, generated // 2))
    edited, kept = with_batch(edited, smaller, new_steps)
    details = []
    if stack.batch and job.given(stack.batch) is None:
        details.append(f"The command has no batch flag, so {stack.name or 'the script'} used {batch}.")
    if not kept:
        details.append(
            "This shrinks the global batch too, unless you raise the script's gradient accumulation to match."
        )
    elif job.accumulation:
        total = f" of {batch * steps * job.data_parallel}" if job.data_parallel else ""
        details.append(f"Accumulation goes from {steps} to {new_steps}, so the global batch{total} stays the same.")
    else:
        details.append("The global batch stays the same.")
    heeded = bool(stack.batch) or job.script.batch_from_config
    if (configured := as_count(job.setting(MICRO))) and configured != batch:
        details.append(f"The config said {configured}: check which of the two the script's loader uses.")
        kept = False
    if not heeded:
        details.append("If the script builds its own DataLoader, lower that one's batch too.")
    if stack.generation and job.count(stack.generation) != batch:
        details.append("Fewer experiences are generated between updates.")
        kept = False
    title = f"Lower the batch per GPU from {batch} to {smaller}"
    return changed(
        Fix(title, " ".join(details), effect=SPEED if kept else RESULT, unattended=kept and heeded), job, edited
    )


def smaller_evaluation_batch(job: JobConfig) -> Fix:
    edited = _with_halved(job, job.stack.evaluation)
    if edited == job:
        detail = "Evaluate under torch.no_grad() with a small batch, and move logits to the host as they come."
        return Fix(
            "Hold less during evaluation",
            detail + " With the HF Trainer: eval_accumulation_steps." * job.stack.is_trainer,
            effect=SPEED,
        )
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
    if job.stack.name == FACTORY:
        off = "--disable_gradient_checkpointing"
        return changed(fix, job, with_option(job, off, False)) if job.is_on(off) else None
    flags = job.stack.checkpointing
    if any(map(job.is_on, (*flags, "--gradient_checkpointing", "--recompute-granularity"))) or (
        job.script.mentions("gradient_checkpointing_enable") and not flags
    ):
        return None
    if job.stack.name == CHAT and job.is_on("--only_optimize_lora"):  # refused together until 2023-08-03
        return None
    if not flags:
        return replace(
            fix, detail=f"{fix.detail} For a Hugging Face model, call model.gradient_checkpointing_enable()."
        )
    edited = job
    for flag in flags:
        edited = with_option(edited, flag)
    return changed(fix, job, edited)


def shorter_sequences(job: JobConfig) -> Fix | None:
    length = job.sequence_length
    if not length or length < 2 * _SHORTEST:
        return None
    edited = _with_halved(job, job.stack.lengths)
    shorter = sum((job.count(flag) or 0) // 2 for flag in job.stack.lengths)
    fix = Fix(
        f"Shorten the sequences from {length} to {shorter} tokens",
        "Longer examples are cut off.",
        effect=RESULT,
    )
    return changed(fix, job, edited)


def half_precision(job: JobConfig) -> Fix | None:
    if job.precision != "fp32" or not job.stack.is_trainer:
        return None
    edited = with_option(job, "--bf16")
    if job.config and job.config.get("bf16.enabled") != "auto":
        edited = with_config_value(edited, "bf16.enabled", "auto")
    fix = Fix("Train in bf16, not fp32", "It halves the activations, and needs an A100 or newer.", effect=RESULT)
    return changed(fix, job, edited)


def _with_halved(job: JobConfig, flags: tuple[str, ...]) -> JobConfig:
    for flag in flags:
        if (value := job.count(flag) or 1) > 1:
            job = with_option(job, flag, value // 2)
    return job


def _in_words(job: JobConfig) -> Fix:
    lacks = "The command has no batch flag to edit." if job.command else "The log does not show the command."
    detail = (
        f'In {job.config_path or "the DeepSpeed config"} these are {MICRO} and {STEPS}; where they say "auto", or the '
        f"script builds its own DataLoader, change the script's batch setting. The global batch stays the same. {lacks}"
    )
    return Fix("Halve the micro batch and double the accumulation", detail, effect=SPEED)
