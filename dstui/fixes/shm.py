"""More shared memory, in the form for the environment at hand."""

import math

from dstui.fixes.command import JobCommand, with_variable
from dstui.model.findings import Fix
from dstui.model.words import GIB, MIB, size

_LIMIT = " What is put there counts against the memory limit."


def wanted_gib(total: int | None, local_ranks: int | None, memory: int | None) -> int:
    """1 GiB a rank and at least 8, or twice what proved too small, within half the host's memory if that is more."""
    needed = math.ceil(2 * (total or 0) / GIB)
    generous = max(8, local_ranks or 0)
    return max(needed, min(generous, (memory or 2 * generous * GIB) // (2 * GIB)), 1)


def shm_fixes(environment: str | None, own_mount: bool, total: int | None, gib: int) -> list[Fix]:
    """`environment` is None for a log alone."""
    had = f"It has {size(total)} now." if total else "Docker gives 64 MiB by default; `df -h /dev/shm` shows yours."
    docker = Fix(
        "Restart the container with more shared memory",
        f"{had} Add these options to your `docker run`; a running container cannot be resized. With compose, set "
        f"`shm_size: {gib}gb` on the service.{_LIMIT}",
        f"docker run --shm-size={gib}g --ulimit memlock=-1 ...",
    )
    kubernetes = Fix(
        "On Kubernetes, mount a memory volume at /dev/shm",
        "Put `volumes` in the pod's spec and `volumeMounts` in the container's." + _LIMIT,
        f"volumes: [{{name: shm, emptyDir: {{medium: Memory, sizeLimit: {gib}Gi}}}}]\n"
        "volumeMounts: [{name: shm, mountPath: /dev/shm}]",
    )
    remount = f"mount -o remount,size={gib}G /dev/shm"
    private = Fix(
        "Enlarge the job's own /dev/shm",
        f"The job ran with a private mount there. {had} Raise its size where that mount is made, or run this inside "
        "the job's mount namespace before training starts.",
        remount,
    )
    leftovers = Fix("See what else fills /dev/shm", "Killed jobs leave files there.", "ls -lhS /dev/shm | head")
    by_environment = {
        None: [docker, kubernetes],
        "docker": [docker, private] if own_mount else [docker],
        "kubernetes": [kubernetes],
        "podman": [
            Fix(
                docker.title,
                f"{had} Add this option; it conflicts with --ipc=host.",
                f"podman run --shm-size={gib}g ...",
            )
        ],
        "apptainer": [
            Fix(
                "Give the container the host's /dev/shm",
                f"{had} --contain and --containall make a small private one: drop them, or add this option.",
                "apptainer exec --bind /dev/shm ...",
            ),
            leftovers,
        ],
        "slurm": [
            leftovers,
            Fix(
                "Ask for a node with a larger /dev/shm",
                f"{had} Only an administrator can resize it.",
                f"sudo {remount}",
            ),
        ],
    }
    if own_mount and (environment, total) != ("docker", 64 * MIB):
        return [private]
    if environment in by_environment:
        return by_environment[environment]
    return [Fix("Enlarge /dev/shm", f"{had} This lasts until a reboot.", f"sudo {remount}"), leftovers]


def shm_stopgaps(command: JobCommand | None, whole: JobCommand | None, loader: bool, nccl: bool) -> list[Fix]:
    """What works without a restart of the container."""
    fixes = []
    if nccl:
        fixes.append(
            Fix(
                "Until then, keep NCCL out of /dev/shm",
                "Set NCCL_SHM_DISABLE=1. Its traffic then takes a slower route. This does nothing for DataLoaders.",
                with_variable(whole, "NCCL_SHM_DISABLE=1"),
            )
        )
    flags = ("--dataloader_num_workers", "--num_workers", "--num-workers", "--workers")
    flag = next((flag for flag in flags if command and command.number(flag)), None)
    if loader or flag:
        detail = "DataLoader workers hand batches over through /dev/shm. With num_workers=0 loading is slower."
        edited = command.with_flag(flag, 0).line() if command and flag else None
        edit_note = command.where_to_edit if command and flag else ""
        fixes.append(Fix("Until then, load data without workers", detail + edit_note, edited))
    return fixes
