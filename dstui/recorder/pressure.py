"""This module takes the readings that change too fast for one sample a second: the gauges and OOM kills."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from dstui.probes import clock, host, procfs
from dstui.probes.cgroup import Cgroup, Limit, cgroup_of
from dstui.probes.gauges import PROBES, JobView
from dstui.probes.kernel_log import KernelLog
from dstui.records.events import EnvironmentKind, Event, KernelLine, OomKill, OomScope, Placed, Usage
from dstui.records.gauges import GAUGES, SHM, GaugeKind

_RECENT = 3.0  # seconds that the peak at a death looks back


class _GaugeReader:
    """It calls one gauge's probe as often as the table says, and keeps the peaks."""

    def __init__(self, gauge: GaugeKind) -> None:
        self.grew_at = 0.0
        self.due = 0.0
        self._probe = PROBES[gauge.name]
        self._interval = gauge.interval
        self._readings: deque[tuple[float, int]] = deque()
        self._total = 0
        self._since_sample: int | None = None

    def read_if_due(self, job: JobView) -> None:
        now = time.monotonic()
        if now < self.due:
            return
        self.due = now + self._interval
        if reading := self._probe(job):
            self._add(now, *reading)

    def _add(self, now: float, used: int, total: int) -> None:
        if total != self._total:  # another mount or limit: the old readings are not about it
            self._readings.clear()
            self._total = total
            self._since_sample = None
        if self._readings and used > self._readings[-1][1]:
            self.grew_at = now
        self._readings.append((now, used))
        while self._readings[0][0] < now - _RECENT:
            self._readings.popleft()
        self._since_sample = max(used, self._since_sample or 0)

    def recent(self) -> Usage | None:
        if not self._readings or self._readings[-1][0] < time.monotonic() - _RECENT:
            return None
        return Usage(self._readings[-1][1], self._total, max(used for _, used in self._readings))

    def take_sample(self) -> Usage | None:
        peak = self._since_sample
        self._since_sample = None
        return None if peak is None else Usage(self._readings[-1][1], self._total, peak)


class Pressure:
    """The recorder's two threads share it."""

    def __init__(self, write: Callable[[Event], None]) -> None:
        self.kernel = KernelLog()
        self._write = write
        self._lock = threading.RLock()
        self._gauges = {gauge.name: _GaugeReader(gauge) for gauge in GAUGES}
        self._job = JobView()
        self._place: tuple[EnvironmentKind, bool, Cgroup | None, Limit | None] | None = None
        self._kills: dict[Cgroup | None, int | None] = {None: host.machine_oom_kills()}
        self._cgroups: dict[int, Cgroup | None] = {}

    @property
    def shm_is_growing(self) -> bool:
        return time.monotonic() - self._gauges[SHM].grew_at < 0.3

    def look_through(self, pids: list[int]) -> None:
        """It sees memory as the first of these processes does. A container's shm and limit are not the recorder's."""
        if not pids:
            with self._lock:
                self._follow({})
            return
        first = pids[0]
        cgroups = {pid: cgroup_of(pid) for pid in pids}
        environment = host.environment_kind(first)
        own_shm = host.has_own_shm(first)
        # A process that is exiting has left its mounts and shows the root cgroup.
        cgroups = {pid: cgroup for pid, cgroup in cgroups.items() if _is_whole(pid)}
        with self._lock:
            self._follow(cgroups)
            if first not in cgroups:
                return
            limit = host.binding_limit(cgroups[first])
            self._job = replace(self._job, cgroup=cgroups[first], limit=limit)
            place = (environment, own_shm, cgroups[first], limit)
            if place != self._place:
                self._place = place
                self._write(host.with_memory_rules(Placed(clock.now(), environment, own_shm), cgroups[first], limit))

    def tick(self) -> None:
        with self._lock:
            if self._job.pids:
                for gauge in self._gauges.values():
                    gauge.read_if_due(self._job)

    def take_sample(self) -> dict[str, Usage]:
        """It returns the gauges that could be read, by name, with their peaks since the last sample."""
        with self._lock:
            for gauge in self._gauges.values():
                gauge.due = 0
            self.tick()
            self._record_kills()
            return {name: usage for name, gauge in self._gauges.items() if (usage := gauge.take_sample())}

    def why_missing(self, usages: dict[str, Usage]) -> dict[str, str]:
        """It gives the reason for each gauge that is not among these, and for an unreadable kernel log."""
        missing = {gauge.name: gauge.why_missing for gauge in GAUGES if gauge.name not in usages}
        if self.kernel.problem:
            missing["kernel log"] = self.kernel.problem
        return missing

    def at_death(self, pid: int) -> tuple[dict[str, Usage], tuple[OomScope, ...]]:
        """It returns the gauges' recent peaks, and which OOM counters could speak for this process."""
        with self._lock:
            self.tick()
            readable = self._record_kills()
            cgroup = self._cgroups.pop(pid, None)
            scopes: list[OomScope] = []
            if None in readable:
                scopes.append("machine")
            if cgroup and cgroup in readable:
                scopes.append("cgroup")
            usages = {name: usage for name, gauge in self._gauges.items() if (usage := gauge.recent())}
            return usages, tuple(scopes)

    def _follow(self, cgroups: dict[int, Cgroup | None]) -> None:
        """The gauges are read through these processes from now on, and their cgroups' OOM kills are counted."""
        self._job = replace(self._job, pids=tuple(cgroups))
        self._cgroups |= cgroups
        for cgroup in cgroups.values():
            if cgroup and cgroup not in self._kills:
                self._kills[cgroup] = cgroup.oom_kills()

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
