"""The readings that change too fast for one sample a second: shm, host memory and OOM kills."""

import threading
import time
from collections import deque
from collections.abc import Callable

from dstui.probes import clock, host, procfs
from dstui.probes.cgroup import Cgroup, Limit, cgroup_of
from dstui.probes.kernel_log import KernelLog
from dstui.records.events import Event, KernelLine, OomKill, Placed, Usage

_RECENT = 3.0  # seconds that the peak at a death looks back
_MEMORY_INTERVAL = 0.5


class Peak:
    def __init__(self) -> None:
        self.moved = 0.0
        self._readings: deque[tuple[float, int]] = deque()
        self._total = 0
        self._since_sample: int | None = None

    def add(self, reading: tuple[int, int] | None) -> None:
        if reading is None:
            return
        now, (used, total) = time.monotonic(), reading
        if total != self._total:  # another mount or limit: the old readings are not about it
            self._readings.clear()
            self._total, self._since_sample = total, None
        if self._readings and used > self._readings[-1][1]:
            self.moved = now
        self._readings.append((now, used))
        while self._readings[0][0] < now - _RECENT:
            self._readings.popleft()
        self._since_sample = max(used, self._since_sample or 0)

    def recent(self) -> Usage | None:
        if not self._readings or self._readings[-1][0] < time.monotonic() - _RECENT:
            return None
        return Usage(self._readings[-1][1], self._total, max(used for _, used in self._readings))

    def take_sample(self) -> Usage | None:
        peak, self._since_sample = self._since_sample, None
        return None if peak is None else Usage(self._readings[-1][1], self._total, peak)


class Pressure:
    """Shared by the recorder's two threads."""

    def __init__(self, write: Callable[[Event], None]) -> None:
        self.kernel = KernelLog()
        self._write = write
        self._lock = threading.RLock()
        self._shm, self._memory = Peak(), Peak()
        self._pids: list[int] = []
        self._cgroup: Cgroup | None = None
        self._limit: Limit | None = None
        self._placed: tuple[str, bool, str | None] | None = None
        self._kills: dict[Cgroup | None, int | None] = {None: host.machine_oom_kills()}
        self._cgroups: dict[int, Cgroup | None] = {}
        self._memory_due = 0.0

    @property
    def shm_is_growing(self) -> bool:
        return time.monotonic() - self._shm.moved < 0.3

    def look_through(self, pids: list[int]) -> None:
        """See memory as the first of these processes does. A container's shm and limit are not the recorder's."""
        cgroups = {pid: cgroup_of(pid) for pid in pids}
        environment, own_shm = (host.environment_kind(pids[0]), host.has_own_shm(pids[0])) if pids else ("", False)
        # A process that is exiting has left its mounts and shows the root cgroup.
        cgroups = {pid: cgroup for pid, cgroup in cgroups.items() if _is_whole(pid)}
        with self._lock:
            self._pids = list(cgroups)
            self._cgroups |= cgroups
            for cgroup in cgroups.values():
                if cgroup and cgroup not in self._kills:
                    self._kills[cgroup] = cgroup.oom_kills()
            if not pids or pids[0] not in cgroups:
                return
            self._cgroup = cgroups[pids[0]]
            self._limit = host.binding_limit(self._cgroup)
            placed = (environment, own_shm, self._limit.folder if self._limit else None)
            if placed != self._placed:
                self._placed = placed
                self._write(Placed(clock.now(), *placed))

    def tick(self) -> None:
        with self._lock:
            self._shm.add(next(filter(None, map(host.shm, self._pids)), None))
            if self._pids and time.monotonic() >= self._memory_due:
                self._memory_due = time.monotonic() + _MEMORY_INTERVAL
                self._memory.add(host.memory(self._cgroup, self._limit))

    def take_sample(self) -> tuple[Usage | None, Usage | None]:
        with self._lock:
            self._memory_due = 0
            self.tick()
            self._record_kills()
            return self._shm.take_sample(), self._memory.take_sample()

    def at_death(self, pid: int) -> tuple[Usage | None, Usage | None, tuple[str, ...]]:
        """The recent peaks of shm and memory, and which OOM counters could speak for this process."""
        with self._lock:
            self.tick()
            readable = self._record_kills()
            cgroup = self._cgroups.pop(pid, None)
            scopes = ("machine",) * (None in readable) + ("cgroup",) * (cgroup is not None and cgroup in readable)
            return self._shm.recent(), self._memory.recent(), scopes

    def _record_kills(self) -> set[Cgroup | None]:
        readable = set()
        for cgroup, before in list(self._kills.items()):
            now = self._kills[cgroup] = cgroup.oom_kills() if cgroup else host.machine_oom_kills()
            if now is not None and before is not None:
                readable.add(cgroup)
                if now > before:
                    self._write(OomKill(clock.now(), "cgroup" if cgroup else "machine", now - before))
        for text in self.kernel.new_lines():
            self._write(KernelLine(clock.now(), text))
        return readable


def _is_whole(pid: int) -> bool:
    return bool(procfs.link(f"/proc/{pid}/exe"))
