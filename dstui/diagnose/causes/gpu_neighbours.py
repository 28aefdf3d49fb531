"""This module finds other processes on the GPU that ran out of memory."""

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import Fix
from dstui.records.events import Gpu, GpuProcess
from dstui.records.recording import Process

_LIST = "nvidia-smi --query-compute-apps=gpu_bus_id,pid,used_memory,name --format=csv"


@frozen
class Neighbours:
    note: str
    fix: Fix
    is_large: bool


def neighbours(context: Context, message: OomMessage) -> Neighbours | None:
    total = message.total or max((gpu.total or 0 for gpu in context.ending.last_sample.gpus), default=0)
    others = _recorded(context) or _listed(message)
    held = sum(other.memory or 0 for other in others) if others else _unaccounted(message, total)
    if not total or held < thresholds.GPU_NEIGHBOUR_NOTABLE * total:
        return None
    note, fix = _known(context, others, words.size(held)) if others else _unknown(words.size(held))
    return Neighbours(note, fix, held >= thresholds.GPU_NEIGHBOUR_LARGE * total)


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


def _unknown(held: str) -> tuple[str, Fix]:
    note = f"At least {held} of the GPU were outside this process's torch: another process, or another library."
    return note, Fix("See what else uses the GPU", "Run it on the host, outside any container.", _LIST)


def _known(context: Context, others: list[GpuProcess], held: str) -> tuple[str, Fix]:
    ranks = [rank for other in others if (rank := context.ending.launch.rank_of_pid(other.pid)) is not None]
    if len(ranks) == len(others):
        note = f"{words.capitalised(words.ranks(ranks))} of this job held {held} on the same GPU."
        detail = 'Call torch.cuda.set_device(local_rank) first, and give torch.load map_location="cpu".'
        return note, Fix("Keep each rank on its own GPU", detail)
    largest = sorted(others, key=lambda other: other.memory or 0, reverse=True)[:4]
    pids = ",".join(str(other.pid) for other in largest)
    fix = Fix(
        f"Free the {held} that other processes hold on the GPU",
        "This shows whose it is; torch prints the host's pids, so run it outside any container. Or choose other GPUs, "
        "with deepspeed --include localhost:N.",
        f"ps -o pid,user,etime,args -p {pids}",
    )
    return f"Also on the GPU: {'; '.join(map(described, largest))}.", fix


def _recorded(context: Context) -> list[GpuProcess]:
    """NVML may give the host's pids in a container. Then only what was there before the job counts as another's."""
    recording = context.ending.host.recording
    culprits = [rank for rank in context.ending.launch.ranks if rank.seen.rank in context.ranks]
    for gpu in context.ending.last_sample.gpus:
        users = list(gpu.processes or ())
        others = [user for user in users if not _is_among(user, culprits)]
        if len(others) < len(users):
            return others
        if recording and _was_given_to(culprits, gpu):
            return [user for user in users if user.pid in recording.first_gpu_users]
    return []


def _is_among(user: GpuProcess, ranks: list[Process]) -> bool:
    return any(rank.has_pid(user.pid) for rank in ranks)


def _was_given_to(ranks: list[Process], gpu: Gpu) -> bool:
    return any(rank.seen.device in (str(gpu.index), gpu.uuid) for rank in ranks)


def _listed(message: OomMessage) -> list[GpuProcess]:
    listed = [GpuProcess(pid, memory) for pid, memory in message.processes]
    if listed and message.own is None:  # then this process is one of them
        torch_holds = (message.allocated or 0) + (message.cached or 0)
        large_enough = [process for process in listed if (process.memory or 0) >= torch_holds * 0.98]  # it rounds
        listed.remove(min(large_enough or listed, key=lambda process: abs((process.memory or 0) - torch_holds)))
    return listed
