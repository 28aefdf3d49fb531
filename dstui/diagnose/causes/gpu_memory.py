"""GPU memory ran out: what filled it."""

import re

from dstui.common.clues import Error
from dstui.common.words import size
from dstui.diagnose.case import Case
from dstui.diagnose.causes.gpu_neighbours import neighbours
from dstui.fixes.gpu_memory import (
    ACTIVATIONS,
    ESTIMATED_STATES,
    EVALUATION,
    STATES,
    FilledBy,
    gpu_memory_fixes,
    is_fragmented,
)
from dstui.fixes.model_states import Hardware, current_estimate
from dstui.logs import phases
from dstui.logs.oom_message import OomMessage, read_oom
from dstui.records.diagnosis import EvidenceLine, Finding, Fix

# Frames in which weights or optimizer state are allocated.
_MODEL_STATE = re.compile(
    r"from_pretrained|_configure_(?:distributed_model|\w*optimizer)|initialize_optimizer_states|_init_group"
    r"|_setup_for_real_optimizer|load_state_dict|load_checkpoint|^_apply$|_take_model_step|_consolidated_16bit"
)
_OPTIMIZER_FILE = re.compile(r"/optim/\w+\.py$|/ops/(?:adam|lamb|lion)/")
_EVALUATION = re.compile(r"^_?(?:evaluat(?:e|ion)\w*|prediction_\w+|validat(?:e|ion)\w*|eval_\w+)$")
_LISTED = re.compile(r"allocat|capaci?ty|memory in use")


def gpu_oom(case: Case) -> Finding:
    error = case.fault.error
    assert error and error.signature
    message = read_oom(error.message if _LISTED.search(error.message) else error.at.text)
    recorded = [gpu.total for sample in case.lead_up[-1:] for gpu in sample.gpus if gpu.total]
    memory = case.reading("memory")
    hardware = Hardware(message.total or min(recorded, default=None), memory.total if memory else None)
    filled_by, evidence = _filled_by(case, error, message, hardware)
    fixes = gpu_memory_fixes(case.job, message, filled_by, hardware)
    if message.wanted and hardware.gpu and message.wanted > 4 * hardware.gpu:
        detail = (
            "One tensor of that size usually comes from a wrong shape, a broadcast or an example that was never cut "
            "to length."
        )
        fixes.insert(0, Fix(f"Find the tensor of {size(message.wanted)}", detail))
    if others := neighbours(case, message):
        evidence.insert(0, others.evidence)
        fixes = [others.fix, *fixes] if others.is_large else [*fixes[:1], others.fix, *fixes[1:]]
    if is_fragmented(message):
        evidence.append(
            EvidenceLine(f"torch had reserved {size(message.cached or 0)} that it could not use: fragmentation.")
        )
    if message.allowed and message.total and message.allowed < 0.9 * message.total:
        evidence.append(
            EvidenceLine(f"The script limits itself to {size(message.allowed)}, with set_per_process_memory_fraction.")
        )
    fields = {name.removeprefix("old_"): value for name, value in error.fields.items()}
    gpu = f"GPU {fields['gpu']}" if "gpu" in fields else "A GPU"
    asked = f"asked for {fields['wanted']}" if "wanted" in fields else "could not allocate more"
    free = f" with {fields['free']} of {fields['total']} free" if "free" in fields else ""
    summary = f"{gpu} ran out of memory: {case.who} {asked}{free}{case.when}."
    return Finding("gpu_oom", error.signature.confidence, summary, tuple(evidence), fixes=tuple(fixes))


def _filled_by(
    case: Case, error: Error, message: OomMessage, hardware: Hardware
) -> tuple[FilledBy, list[EvidenceLine]]:
    for frame in error.frames:
        if _MODEL_STATE.search(frame.function) or _OPTIMIZER_FILE.search(frame.path):
            note = f"It failed in {frame.function}, on weights or optimizer state, so a smaller batch will not help."
            return STATES, [EvidenceLine(note)]
    if (
        not error.frames
        and case.phase in (phases.LOADING, phases.SETTING_UP)
        and not case.job.stated
        and not case.job.printed
    ):
        return ESTIMATED_STATES, [EvidenceLine(f"The log's last word before it was about {case.phase}.")]
    needs = current_estimate(case.job)
    if needs and hardware.gpu and needs.least > hardware.gpu and not case.step:
        note = (
            f"The model's states alone take an estimated {size(needs.least)} or more of each GPU, which has "
            f"{size(hardware.gpu)}."
        )
        return ESTIMATED_STATES, [EvidenceLine(note)]
    if frame_name := next((frame.function for frame in error.frames if _EVALUATION.search(frame.function)), None):
        # Before the first step, the training batch is still untried.
        return EVALUATION if case.step else ACTIVATIONS, [EvidenceLine(f"It failed while evaluating, in {frame_name}.")]
    if needs and message.allocated and needs.peak < message.allocated:
        note = (
            f"Of the {size(message.allocated)} in tensors, the model's states are an estimated {size(needs.peak)}; "
            f"the rest is mostly activations."
        )
        return ACTIVATIONS, [EvidenceLine(note)]
    return ACTIVATIONS, []
