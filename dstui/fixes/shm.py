"""These fixes give a job more shared memory, in the form for the environment at hand."""

import math
from dataclasses import replace

from dstui.common.words import GIB, MIB, size
from dstui.fixes.change import with_variables
from dstui.fixes.loader import fewer_workers
from dstui.job.config import JobConfig
from dstui.records.diagnosis import SPEED, Fix

NCCL_CHANNEL = 9_637_888  # bytes for each receiving connection, where GPUs have no direct link
# These three are generous guesses.
_CHANNELS = 64
_BATCHES_IN_FLIGHT = 2
_BATCH = 128 * MIB
_LIMIT = "What is put there counts against the memory limit."


def wanted_size(total: int | None, ranks: int | None, workers: int | None, memory: int | None) -> tuple[int, str]:
    """It returns the size in GiB, and how it comes about."""
    nccl = (ranks or 0) * _CHANNELS * NCCL_CHANNEL
    loaders = (ranks or 0) * (workers or 0) * _BATCHES_IN_FLIGHT * _BATCH
    computed = max(8, math.ceil((nccl + loaders) / GIB))
    capped = max(1, min(computed, (memory or 2 * computed * GIB) // (2 * GIB)))
    if (doubled := math.ceil(2 * (total or 0) / GIB)) > capped:
        return doubled, "That is twice what proved too small."
    if capped < computed:
        return capped, "That is half of the job's memory."
    return capped, _what_it_covers(nccl, ranks, loaders, workers)


def _what_it_covers(nccl: int, ranks: int | None, loaders: int, workers: int | None) -> str:
    parts = []
    if nccl:
        parts.append(f"{size(nccl)} for NCCL on {ranks} ranks")
    if loaders:
        parts.append(f"{size(loaders)} for {workers} workers each")
    return f"That covers an estimated {' and '.join(parts)}." if parts else ""


def shm_fixes(environment: str | None, own_mount: bool, total: int | None, gib: int, why: str = "") -> list[Fix]:
    """`environment` is None for a log alone."""
    had = f"It has {size(total)} now." if total else "Docker gives 64 MiB by default; `df -h /dev/shm` shows yours."
    remount = f"mount -o remount,size={gib}G /dev/shm"
    removed = [f"- /dev/shm: {size(total)}"] if total else []
    diff = (*removed, f"+ /dev/shm: {gib} GiB")

    def fix(title: str, detail: str, command: str) -> Fix:
        return Fix(title, detail, command, diff=diff)

    docker = fix(
        "Restart the container with more shared memory",
        "Add these options to your `docker run`; a running container cannot be resized.",
        f"docker run --shm-size={gib}g --ulimit memlock=-1 ...",
    )
    compose = fix("With compose, set it on the service", "Not under `build`.", f"shm_size: {gib}gb")
    kubernetes = fix(
        "On Kubernetes, mount a memory volume at /dev/shm",
        "Put `volumes` in the pod's spec and `volumeMounts` in the container's.",
        f"volumes: [{{name: shm, emptyDir: {{medium: Memory, sizeLimit: {gib}Gi}}}}]\n"
        "volumeMounts: [{name: shm, mountPath: /dev/shm}]",
    )
    private = fix(
        "Enlarge the job's own /dev/shm",
        "The job ran with a private mount there. Raise its size where that mount is made, or run this inside the "
        "job's mount namespace before training starts.",
        remount,
    )
    bare = fix("Enlarge /dev/shm", "This lasts until a reboot.", f"sudo {remount}")
    elsewhere = (
        f"podman takes --shm-size={gib}g too. apptainer needs --bind /dev/shm. Under Slurm, ask an administrator."
    )
    leftovers = Fix("See what else fills /dev/shm", "Killed jobs leave files there.", "ls -lhS /dev/shm | head")
    by_environment = {
        None: [docker, kubernetes, compose, replace(bare, title="On bare metal, enlarge /dev/shm", detail=elsewhere)],
        "docker": [docker, private if own_mount else compose],
        "kubernetes": [kubernetes],
        "podman": [fix(docker.title, "This option conflicts with --ipc=host.", f"podman run --shm-size={gib}g ...")],
        "apptainer": [
            Fix(
                "Give the container the host's /dev/shm",
                "--contain and --containall make a small private one: drop them, or add this option.",
                "apptainer exec --bind /dev/shm ...",
                diff=("+ --bind /dev/shm",),
            ),
            leftovers,
        ],
        "slurm": [
            fix(
                "Ask for a larger /dev/shm, and memory for it",
                f"Only an administrator can resize it. Add {gib}G to the job's --mem.",
                f"sudo {remount}",
            ),
            leftovers,
        ],
    }
    is_private = own_mount and (environment, total) != ("docker", 64 * MIB)
    first, *others = [private] if is_private else by_environment.get(environment, [bare, leftovers])
    return [replace(first, detail=" ".join(part for part in (had, first.detail, why, _LIMIT) if part)), *others]


def shm_stopgaps(job: JobConfig, loader: bool, nccl: bool, certain: bool) -> list[Fix]:
    """These fixes work without a restart of the container."""
    title = "Until then, load data without workers"
    detail = "DataLoader workers hand batches over through /dev/shm."
    fixes = []
    if without_workers := fewer_workers(job, title, detail, 0, unattended=certain):
        fixes.append(without_workers)
    elif loader:
        fixes.append(Fix(title, f"{detail} Set num_workers=0. Loading gets slower.", effect=SPEED))
    if nccl:
        detail = (
            "Its traffic then takes a slower route, over sockets or InfiniBand. NCCL still keeps some tens of MiB "
            "there, so this may not be enough. It does nothing for DataLoaders."
        )
        fix = Fix("Until then, have NCCL use less /dev/shm", detail, effect=SPEED)
        fixes.insert(0, with_variables(fix, job, NCCL_SHM_DISABLE="1"))
    return fixes
