"""This module measures from /proc how a rank uses its cores, and how long it waits for one. It needs no ptrace."""

import os
import time
from collections import Counter
from contextlib import suppress

from dstui.common.frozen import frozen
from dstui.probes import procfs
from dstui.probes.cgroup import cgroup_of
from dstui.records.profile import CoreUse

_BUSY = 0.2  # the share of the time in which a thread wants a core, from which it counts as computing
_COMPUTE_THREADS = ("pt_main_thread", "python")  # OpenMP's threads keep the name that their starter had


@frozen
class _Times:
    running: float
    waiting: float

    def since(self, earlier: "_Times") -> "_Times":
        return _Times(self.running - earlier.running, self.waiting - earlier.waiting)


class CoreMeter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._began = self._looked = time.monotonic()
        self._first_threads = self._threads()
        self._main = self._first_threads.get(pid)
        self._first_cpu = self._cpu = cpu_seconds(pid)
        self._states: Counter[str] = Counter()
        self._allowed: tuple[int, ...] = ()
        with suppress(OSError):
            self._allowed = tuple(sorted(os.sched_getaffinity(pid)))
        group = cgroup_of(pid, controller="cpu")
        self._quota = group.quota() if group else None
        self._first_periods = self._quota.periods() if self._quota else (0, 0)

    def look(self, state: str) -> None:
        """The readings are kept, because the rank may end before the profile does."""
        self._states[state] += 1
        self._main = _times(self._pid, self._pid) or self._main
        self._cpu = cpu_seconds(self._pid) or self._cpu
        self._looked = time.monotonic()

    def result(self, worker_cores: float) -> CoreUse:
        seconds = self._looked - self._began
        if not self._states or not seconds:
            return CoreUse(allowed=self._allowed)
        first = self._first_threads.get(self._pid)
        main = self._main.since(first) if self._main and first else None
        used = None if self._cpu is None or self._first_cpu is None else (self._cpu - self._first_cpu) / seconds
        return CoreUse(
            running=_share(main.running, seconds) if main else None,
            waiting=_share(main.waiting, seconds) if main else None,
            on_disk=_share(self._states["D"], self._states.total()),
            stopped=_share(self._states["T"] + self._states["t"], self._states.total()),
            cores_used=None if used is None else round(used + worker_cores, 2),
            threads=len(procfs.numbered(f"/proc/{self._pid}/task")) or None,
            compute_threads=self._compute_threads(seconds) if main else None,
            allowed=self._allowed,
            quota=self._quota.cores if self._quota else None,
            throttled=self._throttled(),
        )

    def _threads(self) -> dict[int, _Times]:
        threads = procfs.numbered(f"/proc/{self._pid}/task")
        return {thread: times for thread in threads if (times := _times(self._pid, thread))}

    def _compute_threads(self, seconds: float) -> int:
        names = (*_COMPUTE_THREADS, self._name(self._pid))
        count = 0
        for thread, times in self._threads().items():
            spent = times.since(self._first_threads.get(thread, _Times(0, 0)))
            if spent.running + spent.waiting >= _BUSY * seconds and self._name(thread).startswith(names):
                count += 1
        return count

    def _name(self, thread: int) -> str:
        return procfs.read(f"/proc/{self._pid}/task/{thread}/comm") or "?"

    def _throttled(self) -> float | None:
        if not self._quota:
            return None
        periods, throttled = (now - then for now, then in zip(self._quota.periods(), self._first_periods, strict=True))
        return _share(throttled, periods) if periods > 0 else None


def cpu_seconds(pid: int) -> float | None:
    """It counts all of the process's threads."""
    fields = (procfs.read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") if len(fields) > 12 else None


def _times(pid: int, thread: int) -> _Times | None:
    """A kernel that keeps no such statistics has no file, or shows zeros."""
    numbers = [int(word) for word in (procfs.read(f"/proc/{pid}/task/{thread}/schedstat") or "").split()]
    return _Times(numbers[0] / 1e9, numbers[1] / 1e9) if len(numbers) == 3 and any(numbers) else None


def _share(part: float, whole: float) -> float:
    return round(min(1, max(0, part / whole)), 3)
