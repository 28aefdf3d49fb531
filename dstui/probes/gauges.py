"""This module has the probe of each gauge in records/gauges.py.

A probe returns the bytes in use and their limit, or None. It runs in the thread that sees deaths, so it must neither
block nor raise.
"""

from collections.abc import Callable

from dstui.common.frozen import frozen
from dstui.probes import host
from dstui.probes.cgroup import Cgroup, Limit
from dstui.records.gauges import MEMORY, SHM


@frozen
class JobView:
    """A probe looks through the job's processes, because a container's mounts and limits are not the recorder's."""

    pids: tuple[int, ...] = ()  # a probe is given at least one
    cgroup: Cgroup | None = None
    limit: Limit | None = None  # the memory limit, if it is below the machine's memory


Probe = Callable[[JobView], tuple[int, int] | None]
PROBES: dict[str, Probe] = {}


def probe_of(gauge: str) -> Callable[[Probe], Probe]:
    def register(probe: Probe) -> Probe:
        PROBES[gauge] = probe
        return probe

    return register


@probe_of(MEMORY)
def memory(job: JobView) -> tuple[int, int] | None:
    return host.memory(job.cgroup, job.limit)


@probe_of(SHM)
def shm(job: JobView) -> tuple[int, int] | None:
    for pid in job.pids:
        if reading := host.shm(pid):
            return reading
    return None
