"""This module reads a cgroup, v1 or v2: the memory limit that binds it, its usage, OOM kills and the CPU quota."""

import os
from collections.abc import Iterator

from dstui.common.frozen import frozen
from dstui.probes import procfs

_RECLAIMABLE = {
    1: ("total_inactive_file", "total_active_file"),
    2: ("inactive_file", "active_file", "slab_reclaimable"),
}


@frozen
class Limit:
    folder: str
    bytes: int
    is_soft: bool = False  # it is memory.high, above which the kernel slows the processes down and kills none


@frozen
class Quota:
    folder: str
    cores: float

    def periods(self) -> tuple[int, int]:
        """It returns how many have passed, and in how many of them the quota ran out."""
        counts = procfs.counters(f"{self.folder}/cpu.stat")
        return counts.get("nr_periods", 0), counts.get("nr_throttled", 0)


@frozen
class Cgroup:
    folder: str
    mount: str
    version: int

    def limit(self) -> Limit | None:
        """It returns the lowest limit of this cgroup and its ancestors, whether that kills or only throttles."""
        soft = [Limit(folder, value, is_soft=True) for folder, value in self._numbers("memory.high")]
        return min(filter(None, [self.hard_limit(), *soft]), key=lambda limit: limit.bytes, default=None)

    def hard_limit(self) -> Limit | None:
        """It returns the lowest limit at which the kernel kills. Of equal ones, the outermost fills first."""
        name = "memory.max" if self.version == 2 else "memory.limit_in_bytes"
        limits = [Limit(folder, value) for folder, value in self._numbers(name)]
        # v1 also reports the limits of ancestors that a container cannot see.
        if inherited := procfs.counter(f"{self.folder}/memory.stat", "hierarchical_memory_limit"):
            limits.append(Limit(self.mount, inherited))
        return min(limits, key=lambda limit: limit.bytes, default=None)

    def oom_group(self, limit: Limit | None) -> str | None:
        """It returns the cgroup that is killed whole at this limit. The kernel looks no higher than the full one."""
        groups = [folder for folder, is_set in self._numbers("memory.oom.group") if is_set]
        return next((folder for folder in groups if not limit or lies_in(folder, limit.folder)), None)

    def used(self, folder: str) -> int | None:
        """It leaves out the caches of pages and inodes, which the kernel drops before it kills. tmpfs is in neither."""
        current = _number(f"{folder}/{'memory.current' if self.version == 2 else 'memory.usage_in_bytes'}")
        if current is None:
            return None
        stat = procfs.counters(f"{folder}/memory.stat")
        return max(0, current - sum(stat.get(name, 0) for name in _RECLAIMABLE[self.version]))

    def oom_kills(self) -> int | None:
        name = "memory.events" if self.version == 2 else "memory.oom_control"
        return procfs.counter(f"{self.folder}/{name}", "oom_kill")

    def quota(self) -> Quota | None:
        """It returns the lowest CPU quota of this cgroup and its ancestors."""
        names = ("cpu.max",) if self.version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        quotas = []
        for folder in self._upwards():
            numbers = " ".join(procfs.read(f"{folder}/{name}") or "" for name in names).split()
            if len(numbers) == 2 and all(map(str.isdigit, numbers)):
                quotas.append(Quota(folder, int(numbers[0]) / int(numbers[1])))
        return min(quotas, key=lambda quota: quota.cores, default=None)

    def _upwards(self) -> Iterator[str]:
        folder = self.folder
        while folder.startswith(self.mount):
            yield folder
            folder = os.path.dirname(folder)

    def _numbers(self, name: str) -> list[tuple[str, int]]:
        """It returns each folder in which this file has a number, the outermost first."""
        found = [(folder, _number(f"{folder}/{name}")) for folder in self._upwards()]
        return [(folder, value) for folder, value in reversed(found) if value is not None]


def lies_in(folder: str, outer: str) -> bool:
    return f"{folder}/".startswith(f"{outer}/")


def cgroup_of(pid: int, proc: str = "/proc", controller: str = "memory") -> Cgroup | None:
    paths = _paths_by_version(pid, proc, controller)
    if not paths:
        return None
    version = min(paths)  # on a hybrid host, v1 has the controllers
    path = paths[version]
    for root, mount in _mounts(version, proc, controller):
        below = os.path.relpath(path, root)
        if ".." in below.split("/") or ".." in path.split("/"):
            continue  # the cgroup lies outside what this mount shows
        folder = os.path.normpath(os.path.join(mount, below))
        if os.path.isdir(folder):
            return Cgroup(folder, mount, version)
    return None


def _paths_by_version(pid: int, proc: str, controller: str) -> dict[int, str]:
    paths = {}
    for line in (procfs.read(f"{proc}/{pid}/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths[2] = path
        elif controller in controllers.split(","):
            paths[1] = path
    return paths


def _mounts(version: int, proc: str, controller: str) -> Iterator[tuple[str, str]]:
    """It yields the cgroup that each mount shows, and its mount point."""
    # The kernel escapes a newline in a path, but none of the other characters at which `splitlines` splits.
    for line in filter(None, (procfs.read(f"{proc}/self/mountinfo") or "").split("\n")):
        before, _, after = line.partition(" - ")
        details = after.split()
        file_system, options = details[0], details[-1]
        if version == 2:
            is_wanted = file_system == "cgroup2"
        else:
            is_wanted = file_system == "cgroup" and controller in options.split(",")
        if is_wanted:
            root, mount = before.split()[3:5]
            yield root, mount


def _number(path: str) -> int | None:
    text = (procfs.read(path) or "").strip()
    return int(text) if text.isdigit() else None


def is_frozen(pid: int) -> bool:
    """It tells whether the freezer of cgroup v1 or v2 holds the process, at the usual mount points."""
    for line in (procfs.read(f"/proc/{pid}/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if path == "/":
            continue
        if controllers == "freezer" and procfs.read(f"/sys/fs/cgroup/freezer{path}/freezer.state") == "FROZEN\n":
            return True
        if not controllers and procfs.counter(f"/sys/fs/cgroup{path}/cgroup.events", "frozen"):
            return True
    return False
