"""This module has what the watcher is told to do, and what it writes into watch.jsonl (docs/run-directory.md)."""

import signal
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Final, Literal

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.collectives import CollectivesAsked, Dump, DumpRead
from dstui.records.events import Event, ProcessId

REFUSED = "ptrace is not allowed"
EXITING = "no Python code runs, as while it exits"
_LONGEST_COMPILER_RUN = 1200  # seconds in which a build writes nothing, as for one large CUDA file

CheckStatus = Literal["ok", "warn", "fail", "skipped"]
HangAction = Literal["watch", "stop"]
Course = Literal["went on", "started over", "unknown"]
Sleep = Literal["polls", "still"]  # it wakes ten times a second, or never
LinkState = Literal["connected", "lost", "unrecorded"]
CONNECTED: Final = "connected"
LOST: Final = "lost"
UNRECORDED: Final = "unrecorded"


@frozen
class Resumes:
    """This is what --resume allows, and what has been used of it."""

    limit: int = 0
    as_is: bool = False
    in_a_row: int = 0
    step: int | None = None  # of the checkpoint that the last resume went on from
    written: float = 0  # when that was written
    pause: float = 0  # the seconds before the last resume
    failures: tuple[str, ...] = ()  # the marks of the errors that were resumed from


@frozen
class WatchOptions:
    retries: int = 0
    notify: str | None = None  # may be a secret, so no event holds it
    hang_after: float | None = None
    on_hang: HangAction | None = None
    tried: tuple[str, ...] = ()  # the commands and the changes of earlier attempts
    remote: bool = True  # record the hosts that pdsh starts the job on
    resumes: Resumes = field(default_factory=Resumes)
    flight_recorder: bool = False

    @property
    def outlast_the_job(self) -> bool:
        return self.retries > 0 or self.resumes.limit > 0 or bool(self.notify)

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
    resumes: int = 0

    @property
    def may_run_again(self) -> bool:
        return self.retries > 0 or self.resumes > 0


@frozen
class Given(Event):
    """The command was started with these settings of torch, NCCL and the like in its environment."""

    variables: dict[str, str] = field(default_factory=dict)


@frozen
class Checked(Event):
    """A check before the start did not pass."""

    check: str
    status: CheckStatus
    detail: str


@frozen
class LoggedLoss:
    loss: float
    step: int | None = None


@frozen
class Bearings:
    """This is what the earlier attempts logged. Beside it, a resumed one shows whether it has started over."""

    counts_on: bool = False  # the steps that it prints are known to go on from the checkpoint's
    first_step: int | None = None  # that the run printed
    total: int | None = None
    first_losses: tuple[LoggedLoss, ...] = ()
    latest_losses: tuple[float, ...] = ()


@frozen
class Spare:
    """It is dstui's own copy of a checkpoint."""

    original: str
    path: str
    fingerprint: int


@frozen
class Follows(Event):
    """This attempt is a rerun. There is a sentence for each earlier one."""

    earlier: tuple[str, ...]
    previous: str | None = None  # the attempt before it, as HOST/NUMBER
    checkpoint: str | None = None  # the one that it is to go on from
    step: int | None = None  # that checkpoint's
    lost: str | None = None  # the work since that checkpoint
    bearings: Bearings | None = None
    spares: tuple[Spare, ...] = ()


@frozen
class CourseFound(Event):
    """The first steps of a resumed attempt have been held against its checkpoint."""

    course: Course
    why: str = ""


@frozen
class SpareLeft(Event):
    """A checkpoint is no longer what it was. Without a path, its spare has changed with it."""

    original: str
    path: str | None = None
    why: str = ""


@frozen
class Pausing(Event):
    """The job will be resumed at `until`. With an obstacle, it will be when that has passed, if it does by then."""

    until: float
    fix: str
    obstacle: str | None = None


@frozen
class Retrying(Event):
    """That attempt is about to start."""

    attempt: int
    fix: str


@frozen
class Retried(Event):
    attempt: int
    fix: str
    host: str | None = None  # the folder of another host, after a requeue
    checkpoint: str | None = None
    step: int | None = None
    lost: str | None = None


@frozen
class NotRetried(Event):
    why: str
    gave_up: bool = False  # it was to be resumed


@frozen
class Cancelled(Event):
    """The user has stopped the job, so no attempt may follow."""

    signal: int | None = None  # that dstui received and passed on, which a scheduler may have sent


@frozen
class BuildLock:
    """It is the lock of one of torch's compiled extensions."""

    path: str
    age: int  # seconds
    idle: int  # seconds since anything in its folder changed
    builder: int | None = None  # the pid that has it open, or that compiles in its folder
    is_shared: bool = False  # a builder on another host, in another container or of another user would not be seen

    @property
    def is_stale(self) -> bool:
        return self.builder is None and (not self.is_shared or self.idle > _LONGEST_COMPILER_RUN)


@frozen
class TritonCache:
    folder: str
    server: str | None = None  # the type of its file system, if that is a network's
    is_open: bool = False  # the rank has a file of it open

    @property
    def is_on_nfs(self) -> bool:
        return (self.server or "").startswith("nfs")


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
    locks: tuple[BuildLock, ...] = ()  # it waits for one of these
    triton: TritonCache | None = None
    sleep: Sleep | None = None  # measured only where there are no frames
    variables: int | None = None  # a checksum of the frames' variables, taken only in a collective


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
    command: str | None = None  # that follows the advice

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
    given: dict[str, str] = field(default_factory=dict)
    course: CourseFound | None = None
    spares_left: list[SpareLeft] = field(default_factory=list)
    pausing: Pausing | None = None
    retrying: Retrying | None = None
    retried: Retried | None = None
    declined: NotRetried | None = None
    cancels: list[Cancelled] = field(default_factory=list)
    ended: bool = False
    stacks: StacksTaken | None = None
    hung: Hung | None = None
    collectives: CollectivesAsked | None = None
    dumps: dict[str, Dump] = field(default_factory=dict)  # by path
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

    @property
    def stuck(self) -> Warned | None:
        """It is the warning that can name a known hang."""
        return self.warnings.get("stuck") or self.warnings.get("start")

    @property
    def cancelled(self) -> bool:
        return bool(self.cancels)

    @property
    def stopped_by_the_user(self) -> bool:
        return any(cancel.signal in (None, signal.SIGINT) for cancel in self.cancels)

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
            case CollectivesAsked():
                self.collectives = event
            case DumpRead():
                self.dumps[event.dump.path] = event.dump
            case Moved():
                self.hung = self.stacks = self.collectives = None
                self.dumps = {}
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
            case Spread():
                self.spread = event
                self.links = {host: (Linked(event.time, host, UNRECORDED),) for host in event.hosts} | self.links
            case Linked():
                self._add_link(event)
            case Accounted():
                self.account = event
            case WatchEnded():
                self.ended = True
            case _:
                self._apply_to_the_attempts(event)

    def _apply_to_the_attempts(self, event: Event) -> None:
        match event:
            case Given():
                self.given = event.variables
            case Follows():
                self.follows = event
            case CourseFound():
                self.course = event
            case SpareLeft():
                self.spares_left.append(event)
            case Pausing():
                self.pausing = event
            case Retrying():
                self.retrying = event
            case Retried():
                self.retried = event
                self.pausing = self.declined = None
            case NotRetried():
                self.declined = event
                self.pausing = None
            case Cancelled():
                self.cancels.append(event)

    def _add_link(self, link: Linked) -> None:
        known = self.links.get(link.host, ())
        if known and known[-1].state == link.state == CONNECTED:
            link = replace(link, time=known[-1].time)  # it is still the same connection
            known = known[:-1]
        self.links[link.host] = (*known[-8:], link)
