"""This module has what the watcher is told to do, and what it writes into watch.jsonl (docs/run-directory.md)."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Final, Literal

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.events import Event, ProcessId

REFUSED = "ptrace is not allowed"

CheckStatus = Literal["ok", "warn", "fail", "skipped"]
HangAction = Literal["watch", "stop"]
LinkState = Literal["connected", "lost", "unrecorded"]
CONNECTED: Final = "connected"
LOST: Final = "lost"
UNRECORDED: Final = "unrecorded"


@frozen
class WatchOptions:
    retries: int = 0
    notify: str | None = None  # may be a secret, so no event holds it
    hang_after: float | None = None
    on_hang: HangAction | None = None
    tried: tuple[str, ...] = ()  # the commands and the changes of earlier attempts
    remote: bool = True  # record the hosts that pdsh starts the job on

    @property
    def outlast_the_job(self) -> bool:
        return self.retries > 0 or bool(self.notify)

    def updated(self, new: "WatchOptions") -> "WatchOptions":
        given = {
            name: value for name in ("notify", "hang_after", "on_hang") if (value := getattr(new, name)) is not None
        }
        return replace(self, **given)


@frozen
class Watching(Event):
    """A watcher began."""

    machine: str
    watcher: ProcessId
    retries: int = 0


@frozen
class Checked(Event):
    """A check before the start did not pass."""

    check: str
    status: CheckStatus
    detail: str


@frozen
class Follows(Event):
    """This attempt is a rerun. There is a sentence for each earlier one."""

    earlier: tuple[str, ...]
    previous: str | None = None  # the attempt before it, as HOST/NUMBER
    checkpoint: str | None = None  # the one that it is to go on from
    step: int | None = None  # that checkpoint's


@frozen
class Retrying(Event):
    """That attempt is about to start."""

    attempt: int
    fix: str


@frozen
class Retried(Event):
    attempt: int
    fix: str


@frozen
class NotRetried(Event):
    why: str


@frozen
class Cancelled(Event):
    """The user has stopped the job, so no attempt may follow."""


@frozen
class Stack:
    rank: int | None
    pid: int
    state: str  # as in /proc: R, S, D for blocked in the kernel, T for stopped
    frames: tuple[Frame, ...] = ()  # of the main thread, outermost first
    waits_in: str | None = None  # the kernel's function
    problem: str | None = None  # why there are no frames
    host: str | None = None  # in a job on several
    title: str | None = None  # an actor's


@frozen
class StacksTaken(Event):
    """They stand until the job moves again."""

    stacks: tuple[Stack, ...]
    since: float


@frozen
class Hung(Event):
    since: float  # the last progress
    limit: float
    step: int | None = None
    pace: float | None = None  # the usual seconds between two signs of progress, if the limit was learned


@frozen
class StoppingHang(Event):
    pass


@frozen
class Moved(Event):
    """Progress has resumed."""


@frozen
class Warned(Event):
    kind: str
    text: str
    evidence: str = ""
    advice: str = ""
    seconds_left: float | None = None

    def on(self, host: str) -> "Warned":
        return replace(self, text=f"{host}: {self.text}")


@frozen
class Cleared(Event):
    kind: str


@frozen
class CheckpointSeen(Event):
    path: str
    size: int
    step: int | None = None


@frozen
class Notified(Event):
    about: str
    problem: str | None = None


@frozen
class Spread(Event):
    """The deepspeed runner with this pid has started a launcher on each of these hosts."""

    hosts: tuple[str, ...]
    runner: int
    ssh_options: tuple[str, ...] = ()  # the port and the user


@frozen
class Linked(Event):
    """This is the state of the ssh connection to one of those hosts. A lost one has the time of its last answer."""

    host: str
    state: LinkState
    problem: str = ""
    remedy: str = ""
    clock_error: float | None = None  # seconds


@frozen
class Accounted(Event):
    """This is what Slurm says about the job."""

    job: str
    state: str
    began: float
    ended: float | None = None
    limit: str = ""
    folder: str = ""


@frozen
class WatchEnded(Event):
    pass


@dataclass
class Watch:
    """A watch is what those events add up to."""

    watching: Watching | None = None
    checks: list[Checked] = field(default_factory=list)
    follows: Follows | None = None
    retrying: Retrying | None = None
    retried: Retried | None = None
    declined: str | None = None
    cancelled: bool = False
    ended: bool = False
    stacks: StacksTaken | None = None
    hung: Hung | None = None
    stopped_hang: bool = False
    warnings: dict[str, Warned] = field(default_factory=dict)  # those that stand
    past: deque[Event] = field(default_factory=lambda: deque(maxlen=500))  # for the timeline
    checkpoint: CheckpointSeen | None = None
    notified: set[str] = field(default_factory=set)
    undelivered: str | None = None
    spread: Spread | None = None
    links: dict[str, tuple[Linked, ...]] = field(default_factory=dict)  # the latest states of each host
    account: Accounted | None = None

    @property
    def earlier(self) -> tuple[str, ...]:
        return self.follows.earlier if self.follows else ()

    def apply(self, event: Event) -> None:
        if isinstance(event, Hung | Moved | Warned | Cleared | CheckpointSeen):
            self.past.append(event)
        match event:
            case StacksTaken():
                self.stacks = event
            case Hung():
                self.hung = event
            case StoppingHang():
                self.stopped_hang = True
            case Moved():
                self.hung = self.stacks = None
            case Warned():
                self.warnings[event.kind] = event
            case Cleared():
                self.warnings.pop(event.kind, None)
            case CheckpointSeen():
                self.checkpoint = event
            case Notified():
                self.notified.add(event.about)
                self.undelivered = event.problem
            case Watching():
                self.watching = event
                self.ended = False
            case Checked():
                self.checks.append(event)
            case Follows():
                self.follows = event
            case Retrying():
                self.retrying = event
            case Retried():
                self.retried = event
            case NotRetried():
                self.declined = event.why
            case Cancelled():
                self.cancelled = True
            case Spread():
                self.spread = event
                self.links = {host: (Linked(event.time, host, UNRECORDED),) for host in event.hosts} | self.links
            case Linked():
                self._add_link(event)
            case Accounted():
                self.account = event
            case WatchEnded():
                self.ended = True

    def _add_link(self, link: Linked) -> None:
        known = self.links.get(link.host, ())
        if known and known[-1].state == link.state == CONNECTED:
            link = replace(link, time=known[-1].time)  # it is still the same connection
            known = known[:-1]
        self.links[link.host] = (*known[-8:], link)
