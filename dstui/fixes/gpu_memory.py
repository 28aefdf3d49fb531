"""This module orders the fixes for a job that ran out of GPU memory, by what filled it."""

from dataclasses import replace
from typing import Final, Literal

from dstui.common import words
from dstui.fixes import activations
from dstui.fixes.change import with_variables
from dstui.fixes.model_states import Hardware, state_fixes
from dstui.job.config import JobConfig
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import SPEED, Fix

FilledBy = Literal["activations", "evaluation", "states", "estimated states"]
ACTIVATIONS: Final = "activations"
EVALUATION: Final = "evaluation"
STATES: Final = "states"
ESTIMATED_STATES: Final = "estimated states"
_ALLOCATOR = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")  # torch 2.9 renamed it
_FRAGMENTED = 0.03  # of the GPU
_MOSTLY_FRAGMENTED = 0.10


def gpu_memory_fixes(job: JobConfig, message: OomMessage, filled_by: FilledBy, hardware: Hardware) -> list[Fix]:
    fixes = [fix for fix in _candidates(job, message, filled_by, hardware) if fix]
    if allocator := _allocator(job, message):
        leads = (message.cached or 0) >= _MOSTLY_FRAGMENTED * (message.total or 0) and filled_by != ESTIMATED_STATES
        fixes.insert(0 if leads else 1, allocator)
    return fixes


def _candidates(job: JobConfig, message: OomMessage, filled_by: FilledBy, hardware: Hardware) -> list[Fix | None]:
    if filled_by == STATES:
        return [*state_fixes(job, hardware)]
    if filled_by == ESTIMATED_STATES:
        batch = activations.smaller_batch(job)
        return [*state_fixes(job, hardware), replace(batch, unattended=False) if batch else None]
    states = state_fixes(job, hardware, to_free=max(message.wanted or 0, (hardware.gpu or 0) // 20))
    if filled_by == EVALUATION:
        return [activations.smaller_evaluation_batch(job), *states]
    return [
        activations.smaller_batch(job),
        activations.checkpointing(job),
        activations.shorter_sequences(job),
        activations.half_precision(job),
        *states,
    ]


def is_fragmented(message: OomMessage) -> bool:
    """The request would have fitted into what torch holds unused, and that is more than the usual slack."""
    if not message.wanted or not message.total:
        return False
    cached = message.cached or 0
    return cached + (message.free or 0) >= message.wanted and cached >= _FRAGMENTED * message.total


def _allocator_settings(job: JobConfig) -> str:
    if job.typed is None:  # the variables are then not the job's
        return ""
    for name in _ALLOCATOR:
        if settings := job.variables.get(name):
            return settings
    return ""


def _allocator(job: JobConfig, message: OomMessage) -> Fix | None:
    setting = "expandable_segments:True" if message.has_expandable_segments else "max_split_size_mb:512"
    present = _allocator_settings(job)
    if not is_fragmented(message) or setting in present:
        return None
    name = setting.partition(":")[0]
    kept = [part for part in present.split(",") if part and not part.startswith(name)]
    detail = (
        f"torch held {words.size(message.cached or 0)} unused, in pieces too small for "
        f"{words.size(message.wanted or 0)}."
    )
    fix = Fix("Keep the allocator from fragmenting", detail, effect=SPEED, unattended=True)
    names = _ALLOCATOR if message.has_expandable_segments else _ALLOCATOR[1:]
    return with_variables(fix, job, **dict.fromkeys(names, ",".join([*kept, setting])))
