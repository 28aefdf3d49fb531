"""This module reads memory, shared memory and processes, as a given process meets them."""

import glob
import os
import time
from dataclasses import replace

import psutil

from dstui.probes import procfs
from dstui.probes.cgroup import Cgroup, Limit, cgroup_of, lies_in
from dstui.probes.outputs import file_id
from dstui.records.events import EnvironmentKind, Load, Placed


def binding_limit(cgroup: Cgroup | None) -> Limit | None:
    limit = cgroup.limit() if cgroup else None
    return limit if limit and limit.bytes < psutil.virtual_memory().total else None


def with_memory_rules(placed: Placed, cgroup: Cgroup | None, limit: Limit | None) -> Placed:
    """It adds what the kernel does when the job's memory is full."""
    if not cgroup:
        return placed
    is_soft = bool(limit and limit.is_soft)
    hard = cgroup.hard_limit() if is_soft else limit
    group = cgroup.oom_group(hard)
    at_stake, own = group or (hard.folder if hard else None), cgroup_of(os.getpid())
    return replace(
        placed,
        cgroup=limit.folder if limit else None,
        oom_group=bool(group) if cgroup.version == 2 else None,
        recorder_outside=bool(at_stake and own and not lies_in(own.folder, at_stake)),
        soft_limit=is_soft,
        hard_limit=hard.bytes if hard and is_soft else None,
    )


def memory(cgroup: Cgroup | None, limit: Limit | None) -> tuple[int, int] | None:
    """It returns the bytes in use and their limit."""
    if cgroup and limit:
        used = cgroup.used(limit.folder)
        return None if used is None else (used, limit.bytes)
    machine = psutil.virtual_memory()
    return machine.total - machine.available, machine.total


def machine_oom_kills() -> int | None:
    return procfs.counter("/proc/vmstat", "oom_kill")


def shm(pid: int) -> tuple[int, int] | None:
    """It returns the bytes in use and the size. It holds no descriptor, which would keep the job from unmounting."""
    try:
        found = os.statvfs(f"/proc/{pid}/root/dev/shm")
    except OSError:
        return None
    total = found.f_blocks * found.f_frsize
    return (total - found.f_bfree * found.f_frsize, total) if total else None


def has_own_shm(pid: int) -> bool:
    """It tells whether the process has a mount of its own, though it is in no other container than this one."""
    root = f"/proc/{pid}/root"
    return file_id(f"{root}/") == file_id("/") and file_id(f"{root}/dev/shm") not in (None, file_id("/dev/shm"))


def has_infiniband() -> bool:
    return bool(glob.glob("/dev/infiniband/uverbs*"))


def environment_kind(pid: int) -> EnvironmentKind:
    variables = procfs.environment(pid)
    if "KUBERNETES_SERVICE_HOST" in variables:
        return "kubernetes"
    if "APPTAINER_CONTAINER" in variables or "SINGULARITY_CONTAINER" in variables:
        return "apptainer"
    under_slurm = "SLURM_JOB_ID" in variables
    if under_slurm and "ENROOT_PID" in variables:
        return "slurm"
    if os.path.exists(f"/proc/{pid}/root/run/.containerenv"):
        return "podman"
    if os.path.exists(f"/proc/{pid}/root/.dockerenv"):
        return "docker"
    return "slurm" if under_slurm else "host"


class Cpu:
    """It reads the share of all the host's cores that was in use since the last reading."""

    def __init__(self) -> None:
        self._has_read = False

    def read(self) -> int | None:
        try:
            percent = psutil.cpu_percent()
        except (psutil.Error, OSError):
            return None
        is_first, self._has_read = not self._has_read, True
        has_counters = percent or any(psutil.cpu_times())  # a sandbox may show only zeros
        return round(percent) if has_counters and not is_first else None


class Loads:
    """It reads each process's memory, and its CPU use since the last reading."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[float, float]] = {}  # by pid: when it was read, and its seconds of CPU

    def read(self, pids: list[int]) -> tuple[Load, ...]:
        loads = []
        before, self._before = self._before, {}
        for pid in pids:
            if not (usage := procfs.usage(pid)):
                continue
            now, (seconds, resident) = time.monotonic(), usage
            self._before[pid] = now, seconds
            then, seconds_then = before.get(pid, (now, seconds))
            percent = max(0, round(100 * (seconds - seconds_then) / (now - then))) if now > then else None
            if resident:  # none while it is exiting
                loads.append(Load(pid, resident, percent))
        return tuple(loads)
