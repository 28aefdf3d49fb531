"""These checks ask whether the GPUs are present, free, healthy, and large enough."""

from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.gpu_neighbours import described
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.activations import checkpointing, shorter_sequences, smaller_batch
from dstui.fixes.change import changed
from dstui.fixes.model_states import Hardware, current_estimate, least_possible, state_fixes
from dstui.job.config import JobConfig
from dstui.job.edits import with_batch
from dstui.job.footprint import (
    Activations,
    Footprint,
    activations_of,
    keeping_global_batch,
    largest_batch,
    loaded_states,
    why_unknown,
)
from dstui.job.launchers import launcher_of
from dstui.job.memory import States, states_are_sure
from dstui.probes.gpu.vendor import STILL_STARTING
from dstui.records.diagnosis import SPEED, Fix
from dstui.records.events import Gpu, usable_gpus

_BUSY = 0.05  # the share of a GPU's memory from which another process is using it
_ROOM = 0.9  # the share that tensors may take: the driver, the libraries and the allocator need the rest
_BUS_ORDER = "CUDA_DEVICE_ORDER=PCI_BUS_ID"


def gpu(plan: Plan) -> Outcome:
    if plan.on_cpu:
        return Outcome(SKIPPED, f"The job asks for no {plan.gpu_vendor.brand} GPU.")
    if not plan.gpus:
        return _none_found(plan)
    if trouble := _unknown_slice(plan) or _too_few(plan):
        return trouble
    if not plan.knows_its_gpus:
        return _in_unknown_order(plan)
    return _faulty(plan) or _doubtful(plan) or _busy_or_slowed(plan) or _healthy(plan.used_gpus)


def _healthy(used: list[Gpu]) -> Outcome:
    names = words.listing(list(dict.fromkeys(one.name or "GPU" for one in used)))
    if all(map(_is_free, used)):
        return Outcome(OK, f"{len(used)} x {names}, free and without errors.")
    memory = "is the host's" if all(one.is_unified for one in used) else "cannot be read"
    return Outcome(OK, f"{len(used)} x {names}, with no error reported. GPU memory {memory}.")


def _none_found(plan: Plan) -> Outcome:
    problem = plan.gpu_problem
    if problem == STILL_STARTING:
        return Outcome(SKIPPED, f"The GPUs were not checked: {problem.text}.")
    kind = problem.kind if problem else None
    start = "The GPUs cannot be read" if kind in ("no_answer", "faulty", "query_failed") else "No GPU was found"
    detail = f"{start}: {problem.text if problem else None}."
    vendor = plan.gpu_vendor
    fix = Fix("See what the driver finds", vendor.container_advice, vendor.status_command)
    if plan.launches and kind in ("version_mismatch", "not_loaded"):
        return Outcome(FAIL, detail, [])
    if not plan.launches and kind == "no_driver":
        return Outcome(SKIPPED, detail, [])
    return Outcome(FAIL if plan.launches and kind in ("faulty", "lost") else WARN, detail, [fix])


def _unknown_slice(plan: Plan) -> Outcome | None:
    """CUDA also takes other spellings of a slice's name than the driver gives."""
    for device in plan.devices or ():
        if device.startswith(plan.gpu_vendor.partition_prefixes) and not any(one.is_named(device) for one in plan.gpus):
            return Outcome(SKIPPED, f"The driver lists no slice by the name {device}, so it was not checked.")
    return None


def _too_few(plan: Plan) -> Outcome | None:
    vendor = plan.gpu_vendor
    visible, wanted = len(plan.visible_gpus), _wanted(plan)
    if visible >= wanted:
        return None
    detail = f"The job needs {words.plural(wanted, 'GPU')}, and can use {visible} of the machine's {len(plan.gpus)}."
    # A GPU that does not answer cannot be found by its UUID either.
    reasons = [f"GPU {one.index} {why}." for one in plan.gpus if (why := _why_unusable(one))]
    fix = Fix("Start one rank for each visible GPU", f"{vendor.devices_variable} limits them.", vendor.list_command)
    return Outcome(FAIL, " ".join([detail, *reasons[:4]]), [fix])


def _why_unusable(gpu: Gpu) -> str | None:
    if gpu.problem == "forbidden":
        return "may not be opened by this user"
    if gpu.slices == ():
        return "has MIG on, and no slice"
    return None if gpu.uuid else _fault(gpu)


def _in_unknown_order(plan: Plan) -> Outcome:
    usable = usable_gpus(plan.gpus)
    if any(one.slices for one in usable):
        why = "the command names no MIG slice"
        fix = Fix("Name the slice", "Put its UUID into CUDA_VISIBLE_DEVICES.", plan.gpu_vendor.list_command)
    else:
        why = "the models differ, and CUDA numbers them by speed"
        fix = Fix("Number the GPUs as nvidia-smi does", f"Set {_BUS_ORDER}, and choose among them by that order.")
    unknown = f"Which GPUs the job takes is unknown: {why}."
    if notes := _notes(usable, _fault) or _notes(usable, _doubt):
        return Outcome(FAIL if all(map(_fault, usable)) else WARN, f"{notes} {unknown}", [fix])
    if all(_is_free(one) and not one.throttles for one in usable):
        return Outcome(OK, f"All {len(usable)} are free and without errors. {unknown}")
    return Outcome(SKIPPED, f"{unknown} {fix.detail}")


def _notes(gpus: list[Gpu], note_on: Callable[[Gpu], str | None]) -> str:
    return " ".join(dict.fromkeys(f"GPU {one.index} {note}." for one in gpus if (note := note_on(one))))


def _faulty(plan: Plan) -> Outcome | None:
    faults = _notes(plan.used_gpus, _fault)
    if not faults:
        return None
    faulty = [one for one in plan.used_gpus if _fault(one)]
    title = "Leave it out" if all(one.remap_failed for one in faulty) else "Reset it, or leave it out"
    detail = f"Report it to whoever runs the machine. {_others_hint(plan)}".strip()
    return Outcome(FAIL, faults, [Fix(title, detail, plan.gpu_vendor.errors_command)])


def _fault(gpu: Gpu) -> str | None:
    if gpu.problem == "lost":
        return "is lost"
    if gpu.problem == "faulty":
        return f"answers with an error ({gpu.fault})"
    if gpu.remap_failed:
        return "has faulty memory that could not be remapped, which no reset mends"
    return f"has {words.plural(gpu.ecc_errors, 'uncorrected ECC error')}" if gpu.ecc_errors else None


def _doubtful(plan: Plan) -> Outcome | None:
    doubts = _notes(plan.used_gpus, _doubt)
    if not doubts:
        return None
    busy = [note for one in plan.used_gpus if (note := _busy_note(one))]
    fix = Fix("See what the driver says", _others_hint(plan), plan.gpu_vendor.errors_command)
    return Outcome(WARN, " ".join([doubts, *busy[:4]]), [fix])


def _doubt(gpu: Gpu) -> str | None:
    """Such a GPU may well do its work."""
    gaps = "; ".join(f"{reading}: {why}" for reading, why in gpu.missing.items())
    if gpu.problem in ("no_answer", "query_failed"):
        return f"cannot be read in full ({gaps})"
    return "works, and waits for a reset to remap faulty memory" if gpu.needs_reset else None


def _busy_or_slowed(plan: Plan) -> Outcome | None:
    busy = [note for one in plan.used_gpus if (note := _busy_note(one))]
    slowed = [
        f"GPU {one.index} is slowed by {words.listing(one.throttles)}." for one in plan.used_gpus if one.throttles
    ]
    notes = busy + slowed
    if not notes:
        return None
    hint = _free_gpus_hint(plan, _wanted(plan)) if busy else ""
    return Outcome(WARN, " ".join(notes[:4]), [Fix("See what runs on them", hint, plan.gpu_vendor.status_command)])


def _busy_note(gpu: Gpu) -> str | None:
    if not gpu.used or not gpu.total or _is_free(gpu):
        return None
    users = "".join(f", {described(user)}" for user in (gpu.processes or ())[:2])
    place = f"The slice of GPU {gpu.index}" if gpu.slices else f"GPU {gpu.index}"
    return f"{place} has {words.share(gpu.used, gpu.total)} in use{users}."


def _others_hint(plan: Plan) -> str:
    """Fewer GPUs will do for deepspeed, since --include sets the number of ranks too."""
    return _free_gpus_hint(plan, least=1 if _under_deepspeed(plan) else _wanted(plan))


def _free_gpus_hint(plan: Plan, least: int) -> str:
    usable = usable_gpus(plan.gpus)
    models = {one.name for one in plan.used_gpus}
    free = [
        str(number)
        for number, one in enumerate(usable)
        if _is_free(one) and not _fault(one) and not _doubt(one) and (one.name in models or None in models)
    ]
    if len(free) < least or any(one.slices for one in usable):
        return ""
    if plan.gpu_vendor.name == "amd" and "ROCR_VISIBLE_DEVICES" in plan.job.variables:  # it renumbers the GPUs
        return ""
    devices = ",".join(free[: _wanted(plan)])
    order = "" if plan.knows_numbers else f"{_BUS_ORDER} and "
    if not _under_deepspeed(plan):
        return f"Or take GPUs that are free, with {order}{plan.gpu_vendor.devices_variable}={devices}."
    assert plan.job.command
    clashing = [
        flag for flag in ("--num_gpus", "--num_nodes", "--exclude") if plan.job.command.launcher_flags.has(flag)
    ]
    instead = f" in place of {words.listing(clashing)}" if clashing else ""
    return f"Or take GPUs that are free, with {order}--include localhost:{devices}{instead}."


def _under_deepspeed(plan: Plan) -> bool:
    return bool(plan.job.command and launcher_of(plan.job.command) == "deepspeed")


def _is_free(gpu: Gpu) -> bool:
    if gpu.used is None or not gpu.total:
        return False
    return gpu.used <= _BUSY * gpu.total


def _wanted(plan: Plan) -> int:
    return plan.job.local_size or 1


def gpu_memory(plan: Plan) -> Outcome:
    job = plan.job
    states = loaded_states(job)
    if not states:
        return Outcome(SKIPPED, "The model's size is unknown.")
    activations = activations_of(job)
    outcome = _against_the_gpus(plan, states, activations)
    detail = f"{_on_states(job, states)} {_on_activations(job, states, activations)} {outcome.detail}"
    return replace(outcome, detail=detail, estimate=Footprint(states, activations.expected if activations else None))


def _against_the_gpus(plan: Plan, states: States, activations: Activations | None) -> Outcome:
    candidates = plan.used_gpus if plan.on_cpu or plan.knows_its_gpus else usable_gpus(plan.gpus)
    sizes = {one.total for one in candidates if one.total}
    if not sizes:
        if any(one.is_unified for one in candidates):
            return Outcome(SKIPPED, "The GPU shares the host's memory.")
        return Outcome(SKIPPED, "There is no GPU to compare with.")
    if plan.knows_its_gpus or len(sizes) == 1:
        return _compared(plan, states, activations, min(sizes), "The GPU")
    # Only what holds for every one of them is said.
    on_smallest = _compared(plan, states, activations, min(sizes), "The smallest GPU")
    if on_smallest.status in (OK, SKIPPED):
        return on_smallest
    on_largest = _compared(plan, states, activations, max(sizes), "The largest GPU")
    if on_largest.status == OK:
        return Outcome(SKIPPED, f"{on_largest.detail} Whether the job takes that one is unknown.")
    return on_largest


def _compared(plan: Plan, states: States, activations: Activations | None, gpu_size: int, which: str) -> Outcome:
    job = plan.job
    has = f"{which} has {words.size(gpu_size)}"
    needs = current_estimate(job)
    if not needs:
        return Outcome(SKIPPED, f"{has}.")
    room = _ROOM * gpu_size
    hardware = Hardware(gpu_size, plan.memory[1] if plan.memory else None)
    if max(needs.peak, states.total) > room:
        cannot_fit = (least_possible(job) or 0) > gpu_size and states_are_sure(job)
        return Outcome(FAIL if cannot_fit else WARN, f"{has}.", state_fixes(job, hardware))
    if not activations:
        return Outcome(OK, f"{has}.")
    largest = largest_batch(lambda size: states.total + (activations_of(job, size) or activations).expected <= room)
    if not largest:
        to_free = states.total + (activations_of(job, 1) or activations).expected - int(room)
        fixes = [checkpointing(job), *state_fixes(job, hardware, to_free), shorter_sequences(job)]
        return Outcome(WARN, f"{has}: at this length even a micro batch of 1 may not fit.", list(filter(None, fixes)))
    detail = f"{has}: at this length the largest micro batch that fits is an estimated {largest}."
    if largest >= (job.micro_batch or 1):
        return Outcome(OK, detail)
    fixes = [_batch_that_fits(job, largest), checkpointing(job)]
    return Outcome(WARN, f"{detail} Shorter examples need less.", list(filter(None, fixes)))


def _batch_that_fits(job: JobConfig, largest: int) -> Fix | None:
    if not job.framework.batch_flag or job.framework.accumulation_advice:
        return smaller_batch(job)
    assert job.micro_batch
    size = keeping_global_batch(job, largest)
    edited, keeps_global_batch = with_batch(job, size, job.micro_batch * (job.accumulation or 1) // size)
    if not keeps_global_batch:
        return smaller_batch(job)
    title = f"Lower the batch per GPU from {job.micro_batch} to {size}"
    return changed(Fix(title, "More accumulation keeps the global batch the same.", effect=SPEED), job, edited)


def _on_states(job: JobConfig, states: States) -> str:
    assert job.model
    needs = current_estimate(job)
    return (
        f"The states of {words.count(job.model.parameters)} parameters (from {job.model.source}) take an estimated "
        f"{_span(states.total, max(states.total, needs.peak if needs else 0))} of each GPU {_split(job)}."
    )


def _split(job: JobConfig) -> str:
    """It names the assumptions of `loaded_states`."""
    if not job.zero and job.strategy != "fsdp":
        return "if nothing is split, which the command does not show"
    how = f"at {job.zero}" if job.zero else "if FSDP splits them all"
    if job.data_parallel or (job.zero and job.zero.stage == 0):
        return how
    return f"{how}, counted for {words.plural(job.local_size or 1, 'rank')}"


def _on_activations(job: JobConfig, states: States, activations: Activations | None) -> str:
    if not activations:
        return f"Activations come on top, and have no estimate: {why_unknown(job)}."
    return (
        f"Activations of {job.micro_batch} x {job.sequence_length} tokens add "
        f"{_span(activations.low, activations.high)}, which makes "
        f"{_span(states.total + activations.low, states.total + activations.high)}."
    )


def _span(low: int, high: int) -> str:
    return words.size(high) if words.size(low) == words.size(high) else f"{words.size(low)} to {words.size(high)}"
