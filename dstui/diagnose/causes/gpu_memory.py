"""GPU memory ran out."""

import re
from datetime import date

from dstui.diagnose.case import Case
from dstui.fixes.gpu_memory import gpu_memory_fixes
from dstui.fixes.stacks import Knobs, knobs_of
from dstui.model.findings import Evidence, Finding

# Frames in which weights or optimizer state are allocated.
_MODEL_STATE = re.compile(
    r"from_pretrained|_configure_(?:distributed_model|\w*optimizer)|initialize_optimizer_states|_init_group"
    r"|_setup_for_real_optimizer|load_state_dict|load_checkpoint|^_apply$"
)
_OPTIMIZER_FILE = re.compile(r"/optim/\w+\.py$|/ops/(?:adam|lamb|lion)/")


def gpu_oom(case: Case) -> Finding:
    error = case.fault.error
    assert error and error.signature
    fields = {name.removeprefix("old_"): value for name, value in error.fields.items()}
    gpu = f"GPU {fields['gpu']}" if "gpu" in fields else "A GPU"
    asked = f"asked for {fields['wanted']}" if "wanted" in fields else "could not allocate more"
    free = f" with {fields['free']} of {fields['total']} free" if "free" in fields else ""
    evidence: list[Evidence] = []
    state_frame = next(
        (frame for frame in error.frames if _MODEL_STATE.search(frame.function) or _OPTIMIZER_FILE.search(frame.path)),
        None,
    )
    if state_frame:
        note = f"It failed in {state_frame.function}, on weights or optimizer state, so a smaller batch will not help."
        evidence.append(Evidence(note))
    knobs = Knobs()
    if case.command:
        before_rename = bool(case.moment and case.moment.date() < date(2023, 8, 17))
        knobs = knobs_of(case.command, [frame.path for frame in error.frames], before_rename)
    gpus = case.launch.world_size or case.launch.local_size
    return Finding(
        "gpu_oom",
        error.signature.confidence,
        f"{gpu} ran out of memory: {case.who} {asked}{free}{case.when}.",
        tuple(evidence),
        fixes=tuple(gpu_memory_fixes(case.command, knobs, gpus, model_state=state_frame is not None)),
    )
