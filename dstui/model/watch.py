"""What the watcher is told to do, and what it writes into watch.jsonl (docs/run-directory.md)."""

from collections import deque
from dataclasses import dataclass, field, replace

from dstui.model.clues import Frame
from dstui.model.events import Event, ProcessId
from dstui.model.frozen import frozen

REFUSED = "ptrace is not allowed"


@frozen
class Orders:
    retries: int = 0
    notify: str | None = None  # may be a secret, so no event holds it
    hang_after: float | None = None
    on_hang: str | None = None
    tried: tuple[str, ...] = ()  # the commands and the changes of earlier attempts

    @property
    def outlast_the_job(self) -> bool:
        return self.retries > 0 or bool(self.notify)

    def updated(self, new: "Orders") -> "Orders":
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
    """A check before the start that did not pass."""

    check: str
    status: str
    detail: str


@frozen
class Follows(Event):
    """This attempt is a rerun. There is a sentence for each earlier one."""

    earlier: tuple[str, ...]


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
class WatchEnded(Event):
    pass


@dataclass
class Watch:
    """What those events add up to."""

    watching: Watching | None = None
    checks: list[Checked] = field(default_factory=list)
    earlier: tuple[str, ...] = ()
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
                self.watching, self.ended = event, False
            case Checked():
                self.checks.append(event)
            case Follows():
                self.earlier = event.earlier
            case Retried():
                self.retried = event
            case NotRetried():
                self.declined = event.why
            case Cancelled():
                self.cancelled = True
            case WatchEnded():
                self.ended = True
