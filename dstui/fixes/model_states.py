"""The lowest ZeRO stage or offload with which the weights and the optimizer's state fit."""

from dataclasses import replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.fixes.change import changed
from dstui.job.config import JobConfig, Zero
from dstui.job.edits import with_zero
from dstui.job.memory import Estimate, estimate, workload_of
from dstui.job.stacks import CHAT, MEGATRON
from dstui.records.diagnosis import RESULT, SPEED, Fix

_LADDER = (Zero(0), Zero(1), Zero(2), Zero(3), Zero(2, 1), Zero(3, 1), Zero(3, 2))
_ROOM = 0.8  # the share of a GPU that the states may take: activations and buffers need the rest
_SPLITS = {
    1: "the optimizer's state",
    2: "the optimizer's state and the gradients",
    3: "weights, gradients and the optimizer's state",
}


@frozen
class Hardware:
    gpu: int | None = None
    host: int | None = None


def current_estimate(job: JobConfig) -> Estimate | None:
    work = workload_of(job)
    return estimate(work, job.zero) if work and job.zero else None


def state_fixes(job: JobConfig, hardware: Hardware, to_free: int = 0) -> list[Fix]:
    """A stage and an offload, as far as each helps. `to_free` is the least that is worth the change."""
    work, options = workload_of(job), _options(job)
    if not work:
        staged = [zero for zero in options if not zero.offloaded and zero.stage >= 2]
        chosen = staged[:1] + [zero for zero in options if zero.offloaded][:1]
        return [_fix(job, zero, None, hardware) for zero in chosen] or [_more_gpus(job)]
    estimates = {zero: estimate(work, zero) for zero in _LADDER}
    now = estimate(work, job.zero or Zero(0))
    enough = [
        zero
        for zero in options
        if _verdict(estimates[zero], zero, hardware) in ("fits", "") and now.peak - estimates[zero].peak > to_free
    ]
    if not hardware.gpu:  # which is enough is unknown, so start where most is gained
        enough = [zero for zero in enough if zero.stage >= 2]
    chosen = [zero for zero in enough if not zero.offloaded][:1] + [zero for zero in enough if zero.offloaded][:1]
    first, *others = [_fix(job, zero, estimates[zero], hardware) for zero in chosen] or [_more_gpus(job)]
    rows = [(job.zero, now, "now")] if job.zero else []
    rows += [(zero, estimates[zero], _verdict(estimates[zero], zero, hardware)) for zero in options]
    return [replace(first, table=_table(job, rows)), *others]


def _options(job: JobConfig) -> list[Zero]:
    """Those beyond the present setting that this job can take."""
    now = job.zero or Zero(0)
    options = [zero for zero in _LADDER if zero != now and zero.stage >= now.stage and zero.offloaded >= now.offloaded]
    if (job.data_parallel or job.local_size) == 1:  # there is nothing to split across
        options = [zero for zero in options if zero.offloaded > now.offloaded]
    if job.stack.name == CHAT:  # its one switch offloads all that the stage can
        options = [zero for zero in options if zero != Zero(3, 1)]
        options = [zero for zero in options if zero != Zero(2, 1) or not job.is_on("--enable_hybrid_engine")]
    if job.stack.name == MEGATRON and not job.is_on("--no-pipeline-parallel"):
        options = [zero for zero in options if zero.stage < 2]
    return [] if job.stack.name == "Megatron" or job.given("--fsdp") else options


def _verdict(needs: Estimate, zero: Zero, hardware: Hardware) -> str:
    if hardware.gpu and needs.peak > _ROOM * hardware.gpu:
        return "too much for the GPU"
    if zero.offloaded and hardware.host and needs.host > hardware.host:
        return "too much for the host"
    return "fits" if hardware.gpu else ""


def _fix(job: JobConfig, zero: Zero, needs: Estimate | None, hardware: Hardware) -> Fix:
    gpus = job.data_parallel or job.local_size
    each = f" By the estimate, they then take {words.size(needs.peak)} of each GPU." if needs else ""
    if not zero.offloaded:
        title = f"Raise the ZeRO stage {f'from {job.zero.stage} ' if job.zero else ''}to {zero.stage}"
        alone = "" if gpus else " On a single GPU it saves nothing."
        detail = (
            f"Splits {_SPLITS[zero.stage]} across the {f'{gpus} ' if gpus else ''}GPUs, for more "
            f"communication.{each}{alone}"
        )
    else:
        title = (
            f"Offload the optimizer{' and the weights' * (zero.offloaded == 2)} to host memory, at stage {zero.stage}"
        )
        amount = (
            f"an estimated {words.size(needs.host)} of host memory"
            if needs
            else "16 bytes or more of host memory for each trained parameter"
        )
        host = f"; the host has {words.size(hardware.host)}" if hardware.host else ": check with `free -h`"
        detail = f"Steps take several times longer, and it needs {amount}{host}."
        detail += " DeepSpeed-Chat from before 2023-05-26 refuses --offload." * (job.stack.name == CHAT)
    return changed(Fix(title, detail, effect=SPEED), job, with_zero(job, zero))


def _more_gpus(job: JobConfig) -> Fix:
    detail = "No further ZeRO stage or offload helps on this machine."
    if job.lora_rank:
        return Fix("Use more or larger GPUs, or a smaller model", detail, effect=RESULT)
    return Fix(
        "Use more or larger GPUs, or train only adapters (LoRA)",
        f"{detail} More GPUs give the same result if the global batch is kept.",
        effect=RESULT,
    )


def _table(job: JobConfig, rows: list[tuple[Zero, Estimate, str]]) -> tuple[str, ...]:
    assert job.model
    lines = [f"{f'Estimates, {words.count(job.model.parameters)} parameters':<28}{'each GPU':>10}{'host':>11}"]
    lines += [
        f"{zero!s:<28}{words.size(needs.peak):>10}{words.size(needs.host):>11}  {said}".rstrip()
        for zero, needs, said in rows
    ]
    return tuple(lines)
