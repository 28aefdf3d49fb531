"""What the watcher is told to do, and what it writes into watch.jsonl (docs/run-directory.md)."""

from dataclasses import dataclass, field

from dstui.model.events import Event, ProcessId


@dataclass(frozen=True)
class Orders:
    retries: int = 0
    tried: tuple[str, ...] = ()  # the commands and the changes of earlier attempts

    @property
    def outlast_the_job(self) -> bool:
        return self.retries > 0


@dataclass(frozen=True)
class Watching(Event):
    """A watcher began."""

    machine: str
    watcher: ProcessId
    retries: int = 0


@dataclass(frozen=True)
class Checked(Event):
    """A check before the start that did not pass."""

    check: str
    status: str
    detail: str


@dataclass(frozen=True)
class Follows(Event):
    """This attempt is a rerun. There is a sentence for each earlier one."""

    earlier: tuple[str, ...]


@dataclass(frozen=True)
class Retried(Event):
    attempt: int
    fix: str


@dataclass(frozen=True)
class NotRetried(Event):
    why: str


@dataclass(frozen=True)
class Cancelled(Event):
    """The user has stopped the job, so no attempt may follow."""


@dataclass(frozen=True)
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

    def apply(self, event: Event) -> None:
        match event:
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
