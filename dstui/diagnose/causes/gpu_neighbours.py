"""This module finds other processes on the GPU that ran out of memory."""

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.fixes.change import with_variables
from dstui.fixes.model_parts import smaller_engine
from dstui.job.launchers import launcher_of
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import SPEED, Fix
from dstui.records.events import Gpu, GpuProcess, Sample, usable_gpus
from dstui.records.recording import Process

# By torch's name for the platform: the command that lists a GPU's users, and the variable that chooses GPUs.
_TOOLS = {
    "CUDA": ("nvidia-smi --query-compute-apps=gpu_bus_id,pid,used_memory,name --format=csv", "CUDA_VISIBLE_DEVICES"),
    "HIP": ("rocm-smi --showpids", "HIP_VISIBLE_DEVICES"),
    "NPU": ("npu-smi info", "ASCEND_RT_VISIBLE_DEVICES"),
    "XPU": ("xpu-smi ps", "ZE_AFFINITY_MASK"),
}
_OWN_GPU = (
    'Call torch.cuda.set_device(local_rank) first, give torch.load map_location="cpu", and give from_pretrained '
    'device_map={"": local_rank} in place of "auto".'
)


@frozen
class Neighbours:
    note: str
    fixes: tuple[Fix, ...]
    is_large: bool


def neighbours(context: Context, message: OomMessage) -> Neighbours | None:
    total = message.total or max((gpu.total or 0 for gpu in context.ending.last_sample.gpus), default=0)
    others = _recorded(context, message) or _listed(message)
    held = sum(other.memory or 0 for other in others) if others else _unaccounted(message, total)
    if not total or held < thresholds.GPU_NEIGHBOUR_NOTABLE * total:
        return None
    note, fixes = _known(context, message, others, held) if others else _unknown(context, message, held)
    return Neighbours(note, tuple(fixes), held >= thresholds.GPU_NEIGHBOUR_LARGE * total)


def at_the_start(context: Context, message: OomMessage) -> list[Fix]:
    """These are for a GPU that was full before the rank had put much on it."""
    fixes = [_look(context, message), *_if_they_are_ranks(context)]
    if message.is_from_collectives and message.platform == "CUDA":
        detail = "NCCL reports pinned host memory that it cannot get in the same words, as under WSL2."
        fix = Fix("If the GPUs are empty, let NCCL do without shared host memory", detail, effect=SPEED)
        fixes.append(with_variables(fix, context.job, NCCL_CUMEM_HOST_ENABLE="0", NCCL_SHM_DISABLE="1"))
    return fixes


def described(process: GpuProcess) -> str:
    about = [process.name] if process.name else []
    if process.owner:
        about.append(f"user {process.owner}")
    who = f" ({', '.join(about)})" if about else ""
    memory = f" with {words.size(process.memory)}" if process.memory else ""
    return f"pid {process.pid}{who}{memory}"


def _unaccounted(message: OomMessage, total: int) -> int:
    """It returns the least that must be in use outside this process."""
    if message.free is None or message.allocated is None or message.cached is None:
        return 0
    if message.own:
        return total - message.free - message.own - thresholds.GPU_RESERVED
    return total - message.free - message.allocated - message.cached - thresholds.GPU_OVERHEAD


def _look(context: Context, message: OomMessage) -> Fix:
    command, _ = _TOOLS.get(message.platform, (None, None))
    detail = f"Run it on the host, outside any container. End what an earlier run left. {_other_gpus(context, message)}"
    return Fix("See what else uses the GPU", detail.strip(), command)


def _other_gpus(context: Context, message: OomMessage) -> str:
    if context.job.command and launcher_of(context.job.command) == "deepspeed":
        return "Or choose other GPUs, with deepspeed --include localhost:N."
    _, variable = _TOOLS.get(message.platform, (None, None))
    return f"Or choose other GPUs, with {variable}." if variable else ""


def _if_they_are_ranks(context: Context) -> list[Fix]:
    if not context.ending.launch.shows_ranks or context.job.world_size == 1:
        return []
    return [Fix("If the job's own ranks share that GPU, keep each on its own", _OWN_GPU)]


def _unknown(context: Context, message: OomMessage, held: int) -> tuple[str, list[Fix]]:
    note = (
        f"At least {words.size(held)} of the GPU were outside this process's torch: another process, or another "
        "library."
    )
    return note, [_look(context, message), *(_if_they_are_ranks(context) if message.gpu == 0 else [])]


def _known(context: Context, message: OomMessage, others: list[GpuProcess], held: int) -> tuple[str, list[Fix]]:
    ranks = [rank for other in others if (rank := context.ending.launch.rank_of_pid(other.pid)) is not None]
    if len(ranks) == len(others):
        note = f"{words.capitalised(words.ranks(ranks))} of this job held {words.size(held)} on the same GPU."
        return note, [Fix("Keep each rank on its own GPU", _OWN_GPU)]
    largest = sorted(others, key=lambda other: other.memory or 0, reverse=True)[:4]
    note = f"Also on the GPU: {'; '.join(map(described, largest))}."
    if engine := smaller_engine(context.job, is_known_to_run=False):
        return f"{note} The job's own inference engine may be among them.", [engine]
    pids = ",".join(str(other.pid) for other in largest)
    fix = Fix(
        f"Free the {words.size(held)} that other processes hold on the GPU",
        "This shows whose it is; torch prints the host's pids, so run it outside any container. "
        + _other_gpus(context, message),
        f"ps -o pid,user,etime,args -p {pids}",
    )
    return note, [fix, *(_if_they_are_ranks(context) if message.gpu == 0 else [])]


def _recorded(context: Context, message: OomMessage) -> list[GpuProcess]:
    """NVML may give the host's pids in a container. Then only what was there before the job counts as another's."""
    recording, sample = context.ending.host.recording, context.ending.last_sample
    culprits = [rank for rank in context.ending.launch.ranks if rank.seen.rank in context.ranks]
    quoted = [rank for rank in culprits if context.error and rank.seen.rank == context.error.rank] or culprits
    if full := _where_they_hold_it(quoted, sample, message):
        return [user for user in full.processes or () if not _is_among(user, quoted)]
    given = next(iter(_given_to(quoted, sample)), None)
    if not given or not recording:
        return []
    return [user for user in given.processes or () if user.pid in recording.first_gpu_users]


def _where_they_hold_it(ranks: list[Process], sample: Sample, message: OomMessage) -> Gpu | None:
    """A rank often has a small context on GPU 0. Its GPU is where it holds most, unless torch names another amount."""
    gpus, given = usable_gpus(sample.gpus), _given_to(ranks, sample)  # another slice takes none of its memory
    held = [(user.memory or 0, gpu) for gpu in gpus for user in gpu.processes or () if _is_among(user, ranks)]
    held.sort(key=lambda one: (abs(one[0] - message.own) if message.own else -one[0], one[1] not in given))
    return held[0][1] if held else None


def _is_among(user: GpuProcess, ranks: list[Process]) -> bool:
    return any(rank.has_pid(user.pid) for rank in ranks)


def _given_to(ranks: list[Process], sample: Sample) -> list[Gpu]:
    return [gpu for rank in ranks if (gpu := sample.gpu_given_as(rank.seen.device))]


def _listed(message: OomMessage) -> list[GpuProcess]:
    listed = [GpuProcess(pid, memory) for pid, memory in message.processes]
    if listed and message.own is None:  # then this process is one of them
        torch_holds = (message.allocated or 0) + (message.cached or 0)
        large_enough = [process for process in listed if (process.memory or 0) >= torch_holds * 0.98]  # it rounds
        listed.remove(min(large_enough or listed, key=lambda process: abs((process.memory or 0) - torch_holds)))
    return listed
