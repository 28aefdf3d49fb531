"""One host of a job on several, and the order of events between two."""

import shlex
from functools import cached_property

from dstui.common.frozen import frozen
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.verdict import Verdict
from dstui.records.clocks import Offset, offset_between
from dstui.records.recording import Recording
from dstui.records.watch import Linked

_NOTICED_LATE = 0.3  # seconds: a line is timed by the recorder's next look at its log


@frozen
class Host:
    name: str
    state: HostEvidence
    recording: Recording
    verdict: Verdict  # from what this host alone shows
    quiet: float = 0  # seconds since an unfinished recording last grew
    links: tuple[Linked, ...] = ()  # for one that was recorded over ssh, and so on the starting host's clock
    ssh_options: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Several tasks of one host share its name."""
        task = self.recording.started.task
        return f"{self.name} task {task.number}" if task and task.number_on_host and task.number else self.name

    @property
    def ssh(self) -> str:
        return shlex.join(["ssh", *self.ssh_options, "--", self.name])

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        return tuple(sorted(p.seen.rank for p in self.verdict.launch.ranks if p.seen.rank is not None))

    @property
    def failed_at(self) -> float | None:
        case, hung = self.verdict.case, self.state.watch.hung
        return case.time if case else hung.since if hung else None

    @cached_property
    def measured_error(self) -> float:
        return next((link.clock_error for link in reversed(self.links) if link.clock_error is not None), 0)


def offset(one: Host, other: Host) -> Offset:
    if one is other:
        return Offset(0, 0)
    if one.links or other.links:
        return Offset(0, one.measured_error + other.measured_error, "measured over ssh")
    return offset_between(one.recording.started, other.recording.started)


def lead(one: Host, other: Host) -> float:
    """By how many seconds the first host's failure is sure to have come before the other's. Zero where it is not."""
    if one.failed_at is None or other.failed_at is None:
        return 0
    apart = offset(one, other)
    by_line = any(host.verdict.case and host.verdict.case.fault.error for host in (one, other))
    return max(0, other.failed_at - (one.failed_at - apart.seconds) - apart.error - _NOTICED_LATE * by_line)
