"""This module is the table of a host's gauges. A gauge is a number of bytes in use, out of a limit.

The recorder, the screen, the forecast warnings and the report iterate the table. A row's probe is in probes/gauges.py.
"""

from dstui.common.frozen import frozen

MEMORY = "memory"
SHM = "shm"
CPU = "cpu"  # it names the history of the host's utilisation, and is no gauge
LEAK_ADVICE = "Save a checkpoint now, then look for tensors or batches that are kept from step to step."


@frozen
class GaugeKind:
    name: str  # it is stored in recordings
    label: str  # on the screen
    title: str  # of its chart in a report
    why_missing: str  # it is shown when the probe returns None
    warning_kind: str  # public, in JSON
    warning_subject: str  # of "... is on course to run out"
    warning_advice: str
    cause: str | None = None  # the screen marks the gauge when a failure has this cause
    interval: float = 0.5  # seconds between two readings; 0 is for every look of the recorder's
    follows_cgroup: bool = False  # its total is the limit of the job's cgroup, where one binds


GAUGES = (
    GaugeKind(
        name=MEMORY,
        label="Host",
        title="Host memory",
        why_missing="the cgroup cannot be read",
        warning_kind="host_memory",
        warning_subject="Host memory",
        warning_advice=LEAK_ADVICE,
        cause="host_oom",
        follows_cgroup=True,
    ),
    GaugeKind(
        name=SHM,
        label="/dev/shm",
        title="/dev/shm",
        why_missing="/dev/shm is missing or has no size limit",
        warning_kind="shm",
        warning_subject="/dev/shm",
        warning_advice="See what fills it: ls -lhS /dev/shm | head",
        cause="shm_exhausted",
        interval=0,
    ),
)


def gpu_gauge(index: int) -> str:
    """It names the histories of a GPU. GPUs have no rows, since their number is the machine's."""
    return f"gpu{index}"
