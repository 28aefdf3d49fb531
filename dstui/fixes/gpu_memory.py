"""Order the fixes for a job that ran out of GPU memory, by what filled it."""

from dataclasses import replace

from dstui.common import words
from dstui.fixes import activations
from dstui.fixes.change import with_variables
from dstui.fixes.model_states import Hardware, state_fixes
from dstui.job.config import JobConfig
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import SPEED, Fix

ACTIVATIONS, EVALUATION, STATES, ESTIMATED_STATES = "activations", "evaluation", "states", "estimated states"
_ALLOCATOR = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")  # torch 2.9 renamed it
_FRAGMENTED, _MOSTLY_FRAGMENTED = 0.03, 0.10  # of the GPU


def gpu_memory_fixes(job: JobConfig, message: OomMessage, filled_by: str, hardware: Hardware) -> list[Fix]:
    batch = activations.smaller_batch(job)
    per_step = [
        batch,
        activations.checkpointing(job),
        activations.shorter_sequences(job),
        activations.half_precision(job),
    ]
    worth_it = 0 if filled_by in (STATES, ESTIMATED_STATES) else max(message.wanted or 0, (hardware.gpu or 0) // 20)
    states: list[Fix | None] = [*state_fixes(job, hardware, worth_it)]
    ordered = {
        ACTIVATIONS: per_step + states,
        EVALUATION: [activations.smaller_evaluation_batch(job), *states],
        ESTIMATED_STATES: [*states, batch and replace(batch, unattended=False)],
        STATES: states,
    }[filled_by]
    fixes = list(filter(None, ordered))
    if allocator := _allocator(job, message):
        leads = (message.cached or 0) >= _MOSTLY_FRAGMENTED * (message.total or 0) and filled_by != ESTIMATED_STATES
        fixes.insert(0 if leads else 1, allocator)
    return fixes


def is_fragmented(message: OomMessage) -> bool:
    """The request would have fitted into what torch holds unused, and that is more than the usual slack."""
    cached, total = message.cached or 0, message.total or 0
    return bool(
        message.wanted and total and cached + (message.free or 0) >= message.wanted and cached >= _FRAGMENTED * total
    )


def _allocator(job: JobConfig, message: OomMessage) -> Fix | None:
    setting = "expandable_segments:True" if message.has_expandable_segments else "max_split_size_mb:512"
    present = next(filter(None, map(job.variables.get, _ALLOCATOR)), "") if job.typed is not None else ""
    if not is_fragmented(message) or setting in present:
        return None
    kept = [part for part in present.split(",") if part and not part.startswith(setting.partition(":")[0])]
    detail = (
        f"torch held {words.size(message.cached or 0)} unused, in pieces too small for "
        f"{words.size(message.wanted or 0)}."
    )
    fix = Fix("Keep the allocator from fragmenting", detail, effect=SPEED, unattended=True)
    names = _ALLOCATOR if message.has_expandable_segments else _ALLOCATOR[1:]
    return with_variables(fix, job, **dict.fromkeys(names, ",".join([*kept, setting])))
