"""Fixes for a job that ran out of host memory."""

import math

from dstui.fixes.command import JobCommand
from dstui.model.findings import Fix
from dstui.model.words import GIB, size

KERNEL_LOG_CHECK = "sudo dmesg -T | grep -iE 'killed process|out of memory' | tail"


def more_memory(environment: str | None, limit: int | None, cgroup: str | None) -> Fix:
    if not limit:
        return Fix(
            "Give the job more host memory",
            "Raise the limit that it runs under (docker run --memory, sbatch --mem, a pod's resources.limits.memory), "
            "or take a machine with more RAM. This shows what the machine has.",
            "free -h",
        )
    if not cgroup:
        detail = f"The machine's {size(limit)} ran out. This shows what else holds memory on it."
        return Fix(
            "Free host memory, or take a machine with more", detail, "ps -eo rss,pid,user,comm --sort=-rss | head"
        )
    gib = math.ceil(2 * limit / GIB)
    commands = {
        "docker": f"docker run --memory={gib}g ...",
        "podman": f"podman run --memory={gib}g ...",
        "kubernetes": f"resources: {{limits: {{memory: {gib}Gi}}}}",
        "slurm": f"#SBATCH --mem={gib}G",
    }
    detail = f"The limit is that of the cgroup {cgroup}. How much the job needs is unknown, so doubling is a first try."
    return Fix(f"Raise the memory limit from {size(limit)} to {gib} GiB", detail, commands.get(environment or ""))


def use_less_memory(command: JobCommand | None, local_ranks: int | None, trained: bool) -> list[Fix]:
    fixes = []
    if not trained and local_ranks != 1:
        copies = f"{local_ranks} copies" if local_ranks else "one copy for each rank"
        detail = (
            f"If each rank loads the whole model before it is partitioned, the host holds {copies}. Pass "
            "low_cpu_mem_usage=True and a 16-bit dtype to from_pretrained, or build it under deepspeed.zero.Init."
        )
        fixes.append(Fix("Load the model with less host memory", detail))
    for flag in ("--dataloader_num_workers", "--preprocessing_num_workers", "--num_workers", "--num-workers"):
        if command and (workers := command.number(flag)):
            detail = f"Each worker of each rank can come to hold its own copy of the data set.{command.where_to_edit}"
            title = f"Lower {flag} from {workers} to {workers // 2}"
            fixes.append(Fix(title, detail, command.with_flag(flag, workers // 2).line()))
    if trained:
        detail = (
            "The job had been training, so look for what grew: tensors or batches kept in a list, a cache without "
            "a bound, or a checkpoint being gathered on the host."
        )
        fixes.append(Fix("Find what grows during training", detail))
    else:
        detail = "Tokenise it once in a single process and load it memory-mapped, or start with a part of it."
        fixes.append(Fix("Prepare the data set before the launch", detail))
    return fixes
