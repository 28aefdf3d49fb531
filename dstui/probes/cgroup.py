"""A process's memory cgroup, v1 or v2: the limit that binds it, the usage against that limit, and OOM kills."""

import os

from dstui.common.frozen import frozen
from dstui.probes import procfs


@frozen
class Limit:
    folder: str
    bytes: int


@frozen
class Cgroup:
    folder: str
    mount: str
    version: int

    def limit(self) -> Limit | None:
        """The lowest limit of this cgroup and its ancestors. Of equal ones, the outermost fills first."""
        limits = []
        folder = self.folder
        while folder.startswith(self.mount):
            value = _number(f"{folder}/{'memory.max' if self.version == 2 else 'memory.limit_in_bytes'}")
            if value is not None:
                limits.append(Limit(folder, value))
            folder = os.path.dirname(folder)
        # v1 also reports the limits of ancestors that a container cannot see.
        inherited = procfs.counter(f"{self.folder}/memory.stat", "hierarchical_memory_limit")
        hidden = [Limit(self.mount, inherited)] if inherited else []
        return min([*reversed(limits), *hidden], key=lambda limit: limit.bytes, default=None)

    def used(self, folder: str) -> int | None:
        """Without the page cache, which the kernel drops before it kills. tmpfs pages are not in that."""
        current = _number(f"{folder}/{'memory.current' if self.version == 2 else 'memory.usage_in_bytes'}")
        if current is None:
            return None
        stat, prefix = procfs.counters(f"{folder}/memory.stat"), "" if self.version == 2 else "total_"
        return max(0, current - stat.get(f"{prefix}inactive_file", 0) - stat.get(f"{prefix}active_file", 0))

    def oom_kills(self) -> int | None:
        name = "memory.events" if self.version == 2 else "memory.oom_control"
        return procfs.counter(f"{self.folder}/{name}", "oom_kill")


def cgroup_of(pid: int, proc: str = "/proc") -> Cgroup | None:
    paths = {}
    for line in (procfs.read(f"{proc}/{pid}/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths[1 if controllers else 2] = path
    if not paths:
        return None
    version = min(paths)  # on a hybrid host, v1 has the memory controller
    for line in (procfs.read(f"{proc}/self/mountinfo") or "").splitlines():
        before, _, after = line.partition(" - ")
        (root, mount), kind = before.split()[3:5], after.split()
        wanted = kind[0] == "cgroup2" if version == 2 else kind[0] == "cgroup" and "memory" in kind[-1].split(",")
        below = os.path.relpath(paths[version], root)
        if wanted and ".." not in (*below.split("/"), *paths[version].split("/")):
            folder = os.path.normpath(os.path.join(mount, below))
            if os.path.isdir(folder):
                return Cgroup(folder, mount, version)
    return None


def _number(path: str) -> int | None:
    text = (procfs.read(path) or "").strip()
    return int(text) if text.isdigit() else None


def is_frozen(pid: int) -> bool:
    """Whether the freezer of cgroup v1 or v2 holds the process, at the usual mount points."""
    for line in (procfs.read(f"/proc/{pid}/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if path == "/":
            continue
        if controllers == "freezer" and procfs.read(f"/sys/fs/cgroup/freezer{path}/freezer.state") == "FROZEN\n":
            return True
        if not controllers and procfs.counter(f"/sys/fs/cgroup{path}/cgroup.events", "frozen"):
            return True
    return False
