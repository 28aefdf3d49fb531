"""Other processes on the GPU that ran out of memory."""

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.case import Case
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.events import GpuProcess

_OVERHEAD = 4 * words.GIB  # a rank's CUDA context and NCCL buffers, which torch does not count, stay below this
_NOTABLE, _LARGE = 0.05, 0.25  # of the GPU
_LIST = "nvidia-smi --query-compute-apps=gpu_bus_id,pid,used_memory,name --format=csv"


@frozen
class Neighbours:
    evidence: EvidenceLine
    fix: Fix
    is_large: bool


def neighbours(case: Case, message: OomMessage) -> Neighbours | None:
    total = message.total or max((gpu.total or 0 for sample in case.lead_up[-1:] for gpu in sample.gpus), default=0)
    others = _recorded(case) or _listed(message)
    held = sum(other.memory or 0 for other in others)
    if not others and message.free is not None and message.allocated is not None and message.cached is not None:
        own = message.own or message.allocated + message.cached + _OVERHEAD
        held = total - message.free - own - (words.GIB if message.own else 0)
    if not total or held < _NOTABLE * total:
        return None
    is_large = held >= _LARGE * total
    if not others:
        note = (
            f"At least {words.size(held)} of the GPU were outside this process's torch: another process, or another "
            f"library."
        )
        return Neighbours(
            EvidenceLine(note),
            Fix("See what else uses the GPU", "Run it on the host, outside any container.", _LIST),
            is_large,
        )
    ranks = [rank for other in others if (rank := case.launch.rank_of_pid(other.pid)) is not None]
    if len(ranks) == len(others):
        note = f"{words.capitalised(words.ranks(ranks))} of this job held {words.size(held)} on the same GPU."
        detail = 'Call torch.cuda.set_device(local_rank) first, and give torch.load map_location="cpu".'
        return Neighbours(EvidenceLine(note), Fix("Keep each rank on its own GPU", detail), is_large)
    largest = sorted(others, key=lambda other: -(other.memory or 0))[:4]
    note = f"Also on the GPU: {'; '.join(map(described, largest))}."
    pids = ",".join(str(other.pid) for other in largest)
    detail = (
        "This shows whose it is; torch prints the host's pids, so run it outside any container. Or choose other GPUs, "
        "with deepspeed --include localhost:N."
    )
    fix = Fix(
        f"Free the {words.size(held)} that other processes hold on the GPU",
        detail,
        f"ps -o pid,user,etime,args -p {pids}",
    )
    return Neighbours(EvidenceLine(note), fix, is_large)


def described(process: GpuProcess) -> str:
    who = ", ".join(filter(None, [process.name, process.owner and f"user {process.owner}"]))
    return f"pid {process.pid}{f' ({who})' if who else ''}" + (
        f" with {words.size(process.memory)}" if process.memory else ""
    )


def _recorded(case: Case) -> list[GpuProcess]:
    """NVML may give the host's pids in a container. Then only what was there before the job counts as another's."""
    recording = case.state.recording
    culprits = [rank for rank in case.launch.ranks if rank.seen.rank in case.blame.ranks]
    for gpu in case.lead_up[-1].gpus if case.lead_up and recording else ():
        users = gpu.processes or ()
        if any(rank.has_pid(user.pid) for rank in culprits for user in users):
            return [user for user in users if not any(rank.has_pid(user.pid) for rank in culprits)]
        if any(rank.seen.device in (str(gpu.index), gpu.uuid) for rank in culprits):
            return [user for user in users if recording and user.pid in recording.first_gpu_users]
    return []


def _listed(message: OomMessage) -> list[GpuProcess]:
    listed = list(message.processes)
    if listed and message.own is None:  # then this process is one of them
        torch_holds = (message.allocated or 0) + (message.cached or 0)
        listed.remove(min(listed, key=lambda pair: (pair[1] < torch_holds * 0.98, abs(pair[1] - torch_holds))))
    return [GpuProcess(pid, memory) for pid, memory in listed]
