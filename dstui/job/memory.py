"""Estimates of the memory for weights, gradients and Adam's state. Activations and buffers come on top."""

from dstui.common.frozen import frozen
from dstui.job.config import JobConfig, Zero
from dstui.job.stacks import CHAT

_HOST_MARGIN = 1.5  # as DeepSpeed's own estimates allow


@frozen
class Workload:
    parameters: int
    trained: int
    largest_module: int
    gpus: int  # that share the states
    local_gpus: int
    fp32: bool = False
    frozen_bytes: float = 2


@frozen
class Estimate:
    least: int  # on each GPU, as the ZeRO paper counts
    peak: int  # with the fp32 gradients and the gathered module that DeepSpeed holds during a step
    host: int  # on each node


def estimate(work: Workload, zero: Zero) -> Estimate:
    trained, gpus, stage = work.trained, work.gpus, zero.stage
    width, state = (4, 8) if work.fp32 else (2, 12)
    weights = (trained * width + (work.parameters - trained) * work.frozen_bytes) / (gpus if stage >= 3 else 1)
    gradients = trained * width / (gpus if stage >= 2 else 1)
    optimizer = trained * state / (gpus if stage >= 1 else 1)
    during_step = trained * (4 - width if stage >= 3 else 4 * (not work.fp32)) / (gpus if stage >= 1 else 1)
    gathered = 4 * work.largest_module * (stage >= 3)
    if zero.offloaded:
        gradients, optimizer, during_step = gradients * (stage < 2), 0, 0
    least = (0 if zero.offloaded == 2 else weights) + gradients + optimizer
    # Below stage 3, every rank first builds the whole model on the host.
    loading = 4 * work.local_gpus * (work.largest_module if stage >= 3 else work.parameters)
    kept = (16 * trained * bool(zero.offloaded) + 2 * work.parameters * (zero.offloaded == 2)) * work.local_gpus / gpus
    host = kept if stage >= 3 and zero.offloaded else max(loading, kept)
    return Estimate(int(least), int(least + during_step + gathered), int(host * _HOST_MARGIN))


def workload_of(job: JobConfig) -> Workload | None:
    model, gpus = job.model, job.data_parallel or job.local_size
    if not model or not gpus:
        return None
    largest = model.largest_module or min(model.parameters // 10, 1 << 28)
    trained = model.parameters
    if job.lora_rank:
        trained = job.lora_rank * (model.adapter_width or model.parameters // 2000)
        # DeepSpeed-Chat goes on training the layers that it has not converted.
        trained += largest * (job.stack.name == CHAT and not job.is_on("--only_optimize_lora"))
    trained = min(job.stated.get("trainable") or trained, model.parameters)
    fp32, parts = job.precision == "fp32", job.model_parallel
    frozen = 0.6 if job.quantised else 4 if fp32 else 2
    return Workload(
        model.parameters // parts, trained // parts, largest, gpus, min(job.local_size or gpus, gpus), fp32, frozen
    )


def checkpoint_size(job: JobConfig) -> int | None:
    """With the optimizer's state."""
    work = workload_of(job)
    return (2 * work.parameters + 12 * work.trained) * job.model_parallel if work else None
