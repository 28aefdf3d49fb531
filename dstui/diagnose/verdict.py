"""A verdict is all that has been decided about a host or a whole job. It holds no sentences."""

import shlex
from dataclasses import field
from functools import cached_property
from typing import Literal

from dstui.common.causes import Confidence, Outcome
from dstui.common.clues import Error, Progress, Saving
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.ending import Ending
from dstui.diagnose.evidence import Contact, HostEvidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents import silence
from dstui.diagnose.incidents.incident import SilentHost
from dstui.diagnose.launches.launch import Launch
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.clocks import Offset, offset_between
from dstui.records.diagnosis import Checkpoint
from dstui.records.events import Sample
from dstui.records.recording import Process, Recording
from dstui.records.watch import Linked, Warned

# What is known of a run that shows no failure.
State = Literal[
    "running",
    "finished",
    "ranks finished",
    "ranks unread",
    "traceback unread",
    "seems finished",
    "incomplete",
    "handed over",
]


@frozen
class Health:
    state: State
    step: int | None = None  # at which an incomplete run stops
    traceback: Error | None = None  # which may or may not have been caught

    @property
    def outcome(self) -> Outcome:
        if self.state == "running" or self.state == "incomplete":
            return self.state
        return "incomplete" if self.state == "handed over" else "succeeded"

    @property
    def confidence(self) -> Confidence:
        return "certain" if self.state in ("running", "finished", "ranks finished") else "likely"


@frozen
class Saves:
    last_whole: Checkpoint | None = None
    saved_at: float | None = None
    unfinished: Saving | None = None
    on_disk: CheckpointOnDisk | None = None  # the last whole one, if its files were seen
    gone: str | None = None  # a later one that the log names


@frozen
class HostVerdict:
    """This is what one host alone shows. It has either a failure or a health."""

    evidence: HostEvidence
    launch: Launch  # the one that failed, or else the current one
    failure: Failure | None = None
    health: Health | None = None
    saves: Saves = field(default_factory=Saves)
    progress: Progress | None = None
    # What was seen besides.
    failed_launches: tuple[Failure, ...] = ()  # the first one first
    tried_again: tuple[Failure, ...] = ()
    earlier: tuple[tuple[Launch, Failure | None], ...] = ()  # of earlier runs
    earlier_files: tuple[str, ...] = ()
    passed_over: tuple[Process, ...] = ()  # they ended badly, and were no training

    @property
    def outcome(self) -> Outcome:
        return _outcome(self.failure, self.health)

    @property
    def ending(self) -> Ending | None:
        return self.failure.ending if self.failure else None


@frozen
class Host:
    """It is one host of a job on several."""

    verdict: HostVerdict
    recording: Recording
    contact: Contact

    @property
    def evidence(self) -> HostEvidence:
        return self.verdict.evidence

    @property
    def failure(self) -> Failure | None:
        return self.verdict.failure

    @property
    def ending(self) -> Ending | None:
        return self.verdict.ending

    @property
    def links(self) -> tuple[Linked, ...]:
        return self.contact.links

    @property
    def name(self) -> str:
        return self.recording.started.host

    @property
    def label(self) -> str:
        """Several tasks of one host share its name."""
        task = self.recording.started.task
        return f"{self.name} task {task.number}" if task and task.number_on_host and task.number else self.name

    @property
    def is_silent(self) -> bool:
        return silence.is_silent(self.recording, self.contact)

    @property
    def is_unheard(self) -> bool:
        return silence.is_unheard(self.recording, self.contact)

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        return tuple(sorted(rank.seen.rank for rank in self.verdict.launch.ranks if rank.seen.rank is not None))

    @property
    def warning(self) -> Warned | None:
        """It is the oldest that stands, on a host that has ranks."""
        return next(iter(self.evidence.watch.warnings.values()), None) if self.ranks else None

    @property
    def last_sample(self) -> Sample | None:
        """It is the last before its own failure, if it has one."""
        if self.ending and self.ending.lead_up:
            return self.ending.lead_up[-1]
        return self.recording.samples[-1] if self.recording.samples else None

    @property
    def failed_at(self) -> float | None:
        if self.failure:
            return self.failure.time
        hung = self.evidence.watch.hung
        return hung.since if hung else None

    def offset_from(self, other: "Host") -> Offset:
        if self is other:
            return Offset(0, 0)
        if self.links or other.links:
            return Offset(0, self._measured_error + other._measured_error, "measured over ssh")
        return offset_between(self.recording.started, other.recording.started)

    def lead_over(self, other: "Host") -> float:
        """Its failure is sure to have come so many seconds before the other's. Where that is not sure, it is 0."""
        if self.failed_at is None or other.failed_at is None:
            return 0
        apart = self.offset_from(other)
        error = apart.error
        if any(host.ending and host.ending.error for host in (self, other)):
            error += thresholds.LINE_ORDER_ERROR
        return max(0, other.failed_at - (self.failed_at - apart.seconds) - error)

    @cached_property
    def _measured_error(self) -> float:
        return next((link.clock_error for link in reversed(self.links) if link.clock_error is not None), 0)


@frozen
class HostOrder:
    """This is how the other hosts stand to the one whose failure was chosen."""

    first: Host
    is_own: bool  # its failure is a rank's own error or fatal signal
    named: tuple[Host, ...] = ()  # where the failure lies
    ranks: tuple[int, ...] = ()  # that failed there
    further_ranks: tuple[int, ...] = ()  # that have raised the very same error on other hosts
    earlier: Host | None = None  # it failed well before, in a way that tells less
    killed_at_once: tuple[Host, ...] = ()
    tied: tuple[Host, ...] = ()
    runner_up: Host | None = None
    consequences: tuple[Host, ...] = ()
    silent: tuple[SilentHost, ...] = ()


@frozen
class Verdict:
    """This is what the whole job shows."""

    source: HostVerdict  # of the host whose failure was chosen, or else of the one that the user came through
    described: HostVerdict  # whose state and notes stand for the job's
    failure: Failure | None = None
    hosts: tuple[Host, ...] = ()  # empty for a job that one host has recorded
    order: HostOrder | None = None

    @property
    def outcome(self) -> Outcome:
        return _outcome(self.failure, self.described.health)

    @property
    def confidence(self) -> Confidence:
        known = self.failure or self.described.health
        assert known
        return known.confidence

    @property
    def launch(self) -> Launch:
        return self.source.launch

    @property
    def ending(self) -> Ending | None:
        return self.source.ending

    @property
    def step(self) -> int | None:
        """It is the failure's, or the one at which an incomplete run stops."""
        if not self.failure:
            return self.described.health.step if self.described.health else None
        return highest_step(self.hosts) if self.failure.step is None else self.failure.step

    @property
    def progress(self) -> Progress | None:
        """Often only one host prints the steps."""
        known = [verdict.progress for verdict in (self.source, *(host.verdict for host in self.hosts))]
        return max(filter(None, known), key=lambda one: (one.step or 0, one.loss is not None), default=None)

    def host_to_show(self, chosen: str | None) -> Host | None:
        """It is the one with that label, the one that failed, or else the first with ranks."""
        hosts = (self.order.first, *self.hosts) if self.order else self.hosts
        with_ranks = [host for host in hosts if host.ranks]
        labelled = [host for host in (*with_ranks, *hosts) if host.label == chosen]
        named = self.order.named if self.order else ()
        return next(iter((*labelled, *named, *with_ranks, *hosts)), None)


def highest_step(hosts: tuple[Host, ...]) -> int | None:
    """Often only one host prints the steps."""
    steps = [Verdict(host.verdict, host.verdict, host.failure).step for host in hosts]
    if all(step is None for step in steps):
        steps = [log.progress.step for host in hosts for log in host.evidence.logs]
    return max((step for step in steps if step is not None), default=None)


def ssh_to(name: str, contact: Contact) -> str:
    return shlex.join(["ssh", *contact.ssh_options, "--", name])


def _outcome(failure: Failure | None, health: Health | None) -> Outcome:
    if failure:
        return "hung" if failure.is_hang else "failed"
    assert health
    return health.outcome
