"""This module measures what can slow a whole host during a profile: its links, its GPUs' clocks, and swapping."""

import glob
import os
import re
import time
from collections.abc import Sequence

from dstui.common.words import KIB
from dstui.probes import procfs, traffic
from dstui.records.events import Gpu, ProcessId
from dstui.records.machine import Machine, Paging, Port, Throttle

_SWAPPED = re.compile(r"^VmSwap:\s+(\d+) kB", re.MULTILINE)


class MachineMeter:
    def __init__(self, pids: Sequence[int], recorded_ports: Sequence[Port] = ()) -> None:
        self._pids = pids
        self._began = time.monotonic()
        self._ports = {port.latest.name: port for port in recorded_ports}
        self._read_ports()
        self._pages_in = _pages_swapped_in()
        self._faults = {process.id: _major_faults(process.id) for process in procfs.with_descendants(list(pids))}
        self._gpus: dict[int, list[Gpu]] = {}

    def note(self, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
        """It passes the readings on."""
        for gpu in gpus:
            self._gpus.setdefault(gpu.index, []).append(gpu)
        return gpus

    def result(self) -> Machine:
        seconds = max(0.1, time.monotonic() - self._began)
        self._read_ports()
        pages, swapped_in = _pages_swapped_in(), None
        if pages is not None and self._pages_in is not None:
            swapped_in = round((pages - self._pages_in) * os.sysconf("SC_PAGE_SIZE") / seconds)
        return Machine(
            tuple(self._ports.values()),
            _has_verbs(self._pids[0]) if self._pids else None,
            tuple(filter(None, map(_throttle, self._gpus.values()))),
            swapped_in,
            tuple(self._paging(pid, seconds) for pid in self._pids),
        )

    def _read_ports(self) -> None:
        for seen in traffic.ports():
            self._ports[seen.name] = self._ports.get(seen.name, Port(seen)).after(seen)

    def _paging(self, pid: int, seconds: float) -> Paging:
        """Forks share their swapped pages, so the largest stands for all."""
        processes = [process.id for process in procfs.with_descendants([pid])]
        faults = sum(max(0, _major_faults(process) - self._faults.get(process, 0)) for process in processes)
        return Paging(pid, max(map(_swapped, processes), default=0), round(faults / seconds, 1))


def _throttle(readings: list[Gpu]) -> Throttle | None:
    if not (slowed := [gpu for gpu in readings if gpu.throttles]):
        return None
    reasons = tuple(dict.fromkeys(reason for gpu in slowed for reason in gpu.throttles))
    celsius = max((gpu.celsius for gpu in slowed if gpu.celsius is not None), default=None)
    return Throttle(slowed[0].index, reasons, round(len(slowed) / len(readings), 2), celsius)


def _has_verbs(pid: int) -> bool | None:
    devices = f"/proc/{pid}/root/dev"
    return bool(glob.glob(f"{devices}/infiniband/uverbs*")) if os.path.isdir(devices) else None


def _pages_swapped_in() -> int | None:
    return procfs.counter("/proc/vmstat", "pswpin")


def _major_faults(process: ProcessId) -> int:
    fields = (procfs.read(f"/proc/{process.pid}/stat") or "").rpartition(") ")[2].split()
    return int(fields[9]) if len(fields) > 9 else 0


def _swapped(process: ProcessId) -> int:
    found = _SWAPPED.search(procfs.read(f"/proc/{process.pid}/status") or "")
    return int(found[1]) * KIB if found else 0
