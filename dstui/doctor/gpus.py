"""Checks of the GPUs: present, free, healthy, and large enough."""

from dstui.common import words
from dstui.diagnose.causes.gpu_neighbours import described
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.model_states import Hardware, current_estimate, state_fixes
from dstui.job.launchers import launcher_of
from dstui.records.diagnosis import Fix
from dstui.records.events import Gpu

_BUSY, _ROOM = 0.05, 0.9  # shares of a GPU
_LOOK = Fix("See what the driver finds", "In a container, start it with `--gpus all`.", "nvidia-smi")


def gpu(plan: Plan) -> Outcome:
    if plan.on_cpu:
        return Outcome(SKIPPED, "The job asks for no NVIDIA GPU.")
    if not plan.gpus:
        absent = "no NVIDIA driver" in (plan.gpu_problem or "")
        status = WARN if plan.launches or not absent else SKIPPED
        broken = plan.launches and any(sign in (plan.gpu_problem or "") for sign in ("differ in version", "not loaded"))
        return Outcome(FAIL if broken else status, f"No GPU was found: {plan.gpu_problem}.", [_LOOK] * (status == WARN))
    visible, wanted = plan.visible_gpus, plan.job.local_size or 1
    if len(visible) < wanted and not any(name.startswith("MIG-") for name in plan.devices or ()):
        detail = (
            f"The job needs {words.plural(wanted, 'GPU')}, and can use {len(visible)} of the machine's "
            f"{len(plan.gpus)}."
        )
        return Outcome(
            FAIL,
            detail,
            [Fix("Start one rank for each visible GPU", "CUDA_VISIBLE_DEVICES limits them.", "nvidia-smi -L")],
        )
    broken_ones = [f"GPU {one.index} {fault}." for one in plan.used_gpus if (fault := _fault(one))]
    if broken_ones:
        fix = Fix(
            "Reset it, or leave it out", "Report it to whoever runs the machine.", "nvidia-smi -q -d ECC,ROW_REMAPPER"
        )
        return Outcome(FAIL, " ".join(broken_ones), [fix])
    busy = [one for one in plan.used_gpus if one.used and one.total and one.used > _BUSY * one.total]
    notes = [
        f"GPU {one.index} has {words.share(one.used or 0, one.total or 0)} in "
        f"use{''.join(f', {described(user)}' for user in (one.processes or ())[:2])}."
        for one in busy
    ]
    notes += [
        f"GPU {one.index} is slowed by {words.listing(one.throttles)}." for one in plan.used_gpus if one.throttles
    ]
    if notes:
        free = [
            str(one.index) for one in plan.gpus if one.used is not None and one.total and one.used <= _BUSY * one.total
        ]
        is_deepspeed = plan.job.command and launcher_of(plan.job.command) == "deepspeed"
        option = f"{'--include localhost:' if is_deepspeed else 'CUDA_VISIBLE_DEVICES='}{','.join(free[:wanted])}"
        hint = f"Or take GPUs that are free, with {option}." if busy and len(free) >= wanted else ""
        return Outcome(WARN, " ".join(notes[:4]), [Fix("See what runs on them", hint, "nvidia-smi")])
    names = words.listing(list(dict.fromkeys(one.name or "GPU" for one in plan.used_gpus)))
    return Outcome(OK, f"{len(plan.used_gpus)} x {names}, free and without errors.")


def gpu_memory(plan: Plan) -> Outcome:
    job, totals = plan.job, [one.total for one in plan.used_gpus if one.total]
    if not job.model or not (needs := current_estimate(job)):
        return Outcome(SKIPPED, "The model's size, its ZeRO stage or the number of ranks is unknown.")
    detail = (
        f"The states of {words.count(job.model.parameters)} parameters (from {job.model.source}) take an estimated "
        f"{words.size(needs.peak)} of each GPU at {job.zero}"
    )
    if not totals:
        return Outcome(SKIPPED, f"{detail}, but there is no GPU to compare with.")
    detail += f", which has {words.size(min(totals))}. Activations come on top."
    if needs.peak <= _ROOM * min(totals):
        return Outcome(OK, detail)
    fixes = state_fixes(job, Hardware(min(totals), plan.memory[1] if plan.memory else None))
    # A script may freeze or quantise the model in its own code.
    sure = (
        needs.least > min(totals)
        and not job.model.guessed
        and (job.stack.name is not None and job.stack.name != "accelerate")
    )
    return Outcome(
        FAIL if sure and not (job.stack.is_trainer and job.script.mentions("peft", "requires_grad")) else WARN,
        detail,
        fixes,
    )


def _fault(gpu: Gpu) -> str | None:
    if "the GPU is lost" in gpu.missing.values():
        return "is lost"
    if gpu.ecc_errors:
        return f"has {words.plural(gpu.ecc_errors, 'uncorrected ECC error')}"
    return "waits for a reset, to remap faulty memory" if gpu.needs_reset else None
