"""This module explains what filled a GPU's memory."""

import re
from dataclasses import replace

from dstui.common.clues import Error
from dstui.common.words import size
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.gpu_filling import filling_of
from dstui.diagnose.causes.gpu_neighbours import at_the_start, neighbours
from dstui.diagnose.causes.memory_clues import with_echoes
from dstui.fixes.filling import Filling
from dstui.fixes.fitting_batch import fitting_batch
from dstui.fixes.gpu_memory import gpu_memory_fixes, is_fragmented
from dstui.fixes.model_states import Hardware, current_estimate, more_gpus
from dstui.logs.oom_message import OomMessage, read_oom
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.events import usable_gpus
from dstui.records.gauges import MEMORY

_LISTED = re.compile(r"allocat|capaci?ty|memory in use")
_IN_A_STEP = ("forward", "backward", "logits", "attention", "images", "unknown")


def gpu_oom(context: Context) -> Explanation:
    context = with_echoes(context)
    error = context.error
    assert error
    message = read_oom(error.message if _LISTED.search(error.message) else f"{error.at.text} {error.message}")
    if context.job.on_rocm:  # some of its libraries say CUDA
        message = replace(message, platform="HIP")
    hardware = _hardware(context, message)
    filling = filling_of(context, message, hardware)
    notes = [filling.why, *_about_the_step(context, message, filling), *_about_the_allocator(message)]
    fixes = gpu_memory_fixes(context.job, message, filling, hardware)
    if filling.work in ("forward", "backward", "unknown"):
        fixes = [*_for_a_huge_tensor(message, hardware), *fixes]
    others = neighbours(context, message)
    if others and not filling.is_oversized:
        notes.insert(0, others.note)
        place = 0 if others.is_large and not filling.work.startswith("engine") else 1
        fixes = [*fixes[:place], *others.fixes, *(fix for fix in fixes[place:] if fix not in others.fixes)]
    elif filling.work == "starting" or (filling.is_outside_torch and filling.work == "loading"):
        fixes = [*at_the_start(context, message), *fixes]
    evidence = [EvidenceLine(note) for note in notes if note]
    return Explanation(_summary(context, error), fixes or [more_gpus(context.job)], evidence)


def _summary(context: Context, error: Error) -> str:
    fields = {name.removeprefix("old_"): value for name, value in error.fields.items()}
    gpu = f"GPU {fields['gpu']}" if "gpu" in fields else "A GPU"
    asked = f"asked for {fields['wanted']}" if "wanted" in fields else "could not allocate more"
    free = f" with {fields['free']} of {fields['total']} free" if "free" in fields else ""
    return f"{gpu} ran out of memory: {context.who} {asked}{free}{context.when}."


def _hardware(context: Context, message: OomMessage) -> Hardware:
    recorded = [gpu.total for gpu in usable_gpus(context.ending.last_sample.gpus) if gpu.total]
    memory = context.ending.reading(MEMORY)
    return Hardware(message.total or min(recorded, default=None), memory.total if memory else None)


def _for_a_huge_tensor(message: OomMessage, hardware: Hardware) -> list[Fix]:
    if not message.wanted or not hardware.gpu or message.wanted <= thresholds.TENSOR_TOO_LARGE * hardware.gpu:
        return []
    detail = (
        "One tensor of that size usually comes from a wrong shape, a broadcast or an example that was never cut "
        "to length."
    )
    return [Fix(f"Find the tensor of {size(message.wanted)}", detail)]


def _about_the_allocator(message: OomMessage) -> list[str]:
    notes = []
    if is_fragmented(message):
        notes.append(f"torch had reserved {size(message.cached or 0)} that it could not use: fragmentation.")
    if message.allowed and message.total and message.allowed < thresholds.GPU_SELF_LIMITED * message.total:
        notes.append(f"The script limits itself to {size(message.allowed)}, with set_per_process_memory_fraction.")
    return notes


def _about_the_step(context: Context, message: OomMessage, filling: Filling) -> list[str | None]:
    if filling.is_oversized:
        return ["The one request is larger than the whole GPU, so freeing other memory cannot help."]
    if filling.work not in _IN_A_STEP:
        return []
    late = "Earlier steps fitted, so this batch needed more than those, or less memory was left for it."
    fitting = fitting_batch(context.job, message)
    no_batch = fitting.sentence if fitting and not fitting.high else None
    return [late if filling.is_late else None, no_batch, _share_of_the_states(context, message)]


def _share_of_the_states(context: Context, message: OomMessage) -> str | None:
    needs = current_estimate(context.job)
    if not needs or not message.allocated or needs.peak >= message.allocated:
        return None
    return (
        f"Of the {size(message.allocated)} in tensors, the model's states are an estimated {size(needs.peak)}; "
        "the rest is mostly activations."
    )
