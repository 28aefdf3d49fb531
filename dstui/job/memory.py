"""This module estimates the memory for weights, gradients and Adam's state. Activations and buffers come on top."""

from dstui.common.frozen import frozen
from dstui.job.config import JobConfig, Zero
from dstui.job.models import Model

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
    host: int  # on each host


def estimate(work: Workload, zero: Zero) -> Estimate:
    def on_each_gpu(size: float, split_from_stage: int) -> float:
        return size / work.gpus if zero.stage >= split_from_stage else size

    weight_bytes = 4 if work.fp32 else 2
    state_bytes = 8 if work.fp32 else 12
    weights = on_each_gpu(work.trained * weight_bytes + (work.parameters - work.trained) * work.frozen_bytes, 3)
    gradients = on_each_gpu(work.trained * weight_bytes, 2)
    optimizer = on_each_gpu(work.trained * state_bytes, 1)
    during_step = on_each_gpu(work.trained * _step_bytes(work, zero), 1)
    gathered = 4 * work.largest_module if zero.stage >= 3 else 0
    if zero.offloaded:
        optimizer = during_step = 0
        if zero.stage >= 2:
            gradients = 0
    if zero.offloaded == 2:
        weights = 0
    least = weights + gradients + optimizer
    return Estimate(int(least), int(least + during_step + gathered), int(_on_host(work, zero) * _HOST_MARGIN))


def _step_bytes(work: Workload, zero: Zero) -> int:
    """This is what the fp32 gradient of each trained parameter adds during a step."""
    if work.fp32:
        return 0
    return 2 if zero.stage >= 3 else 4


def _on_host(work: Workload, zero: Zero) -> float:
    offloaded = 0
    if zero.offloaded:
        offloaded += 16 * work.trained
    if zero.offloaded == 2:
        offloaded += 2 * work.parameters
    kept = offloaded * work.local_gpus / work.gpus
    if zero.stage < 3:  # every rank first builds the whole model on the host
        return max(4 * work.local_gpus * work.parameters, kept)
    return kept if zero.offloaded else 4 * work.local_gpus * work.largest_module


def workload_of(job: JobConfig) -> Workload | None:
    model = job.model
    gpus = job.data_parallel or job.local_size
    if not model or not gpus:
        return None
    largest = model.largest_module or min(model.parameters // 10, 1 << 28)
    trained = min(_trained_parameters(job, model, largest), model.parameters)
    fp32 = job.precision == "fp32"
    frozen_bytes: float = 4 if fp32 else 2
    if job.quantised:
        frozen_bytes = 0.6
    parts = job.model_parallel
    local_gpus = min(job.local_size or gpus, gpus)
    return Workload(model.parameters // parts, trained // parts, largest, gpus, local_gpus, fp32, frozen_bytes)


def _trained_parameters(job: JobConfig, model: Model, largest_module: int) -> int:
    if stated := job.stated.get("trainable"):
        return stated
    if not job.lora_rank:
        return model.parameters
    adapters = job.lora_rank * (model.adapter_width or model.parameters // 2000)
    return adapters + largest_module if job.framework.trains_layers_beside_lora(job) else adapters


def checkpoint_size(job: JobConfig) -> int | None:
    """The size includes the optimizer's state."""
    work = workload_of(job)
    return (2 * work.parameters + 12 * work.trained) * job.model_parallel if work else None
