"""A snapshot is everything that the screen shows, frozen so that it can cross threads."""

from dataclasses import field
from datetime import datetime
from typing import Literal

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.records.diagnosis import Diagnosis
from dstui.records.metrics import Metrics, Series
from dstui.records.status import Pause

Mark = Literal["", "running", "odd", "failed", "suspect"]
MomentKind = Literal["launch", "resume", "phase", "checkpoint", "warning", "failure", "death", "end"]
NOT_RECORDED = "not recorded"  # the gauges' title when there are none, which the status line repeats


@frozen
class Activity:
    """This is how hard a GPU works, or the host's CPU."""

    busy: int | None = None  # per cent
    history: tuple[int | None, ...] = ()  # of `busy`
    celsius: int | None = None
    watts: int | None = None
    power_limit: int | None = None
    model: str | None = None
    is_idle: bool = False  # while the job's other GPUs are busy
    is_hot: bool = False


@frozen
class Gauge:
    label: str
    used: int | None = None
    total: int | None = None
    peak: int | None = None
    history: tuple[int | None, ...] = ()
    failure_at: int | None = None  # an index into `history`
    detail: str = ""  # or why there is no reading
    blamed: bool = False
    is_gpu: bool = False
    has_trouble: bool = False  # the detail names a throttle or a fault
    others: int = 0  # of `used`, what is known not to be this job's
    cursor_at: int | None = None
    activity: Activity = Activity()

    @property
    def fraction(self) -> float:
        return (self.used or 0) / self.total if self.total else 0


@frozen
class RateRow:
    label: str
    text: str
    history: tuple[int | None, ...] = ()  # bytes a second, both ways


@frozen
class Curve:
    label: str
    series: Series
    latest: str
    from_zero: bool = False
    is_by_step: bool = True  # or else its steps only count the points
    is_sample: bool = False  # of the steps, which can miss a spike


@frozen
class RankRow:
    rank: int | None
    host: str | None = None
    pid: int | None = None
    gpu: str | None = None
    memory: int | None = None
    cpu: int | None = None
    state: str = ""
    mark: Mark = ""


@frozen
class HostRow:
    name: str
    ranks: str = ""
    worst: Gauge | None = None
    state: str = ""
    mark: Mark = ""
    is_shown: bool = False


@frozen
class Moment:
    kind: MomentKind
    text: str
    time: datetime
    file: str | None = None
    offset: int | None = None
    is_earlier: bool = False  # it is of an attempt before the one that is shown


@frozen
class Timeline:
    moments: tuple[Moment, ...] = ()
    start: float = 0
    end: float = 0
    cursor: datetime | None = None


@frozen
class Snapshot:
    title: str
    diagnosis: Diagnosis
    alive: bool
    elapsed: float | None
    progress: Progress
    gauges: tuple[Gauge, ...]
    gauges_title: str
    gauges_notes: tuple[str, ...]
    ranks: tuple[RankRow, ...]
    curves: tuple[Curve, ...]
    timeline: Timeline
    notices: tuple[str, ...] = ()
    is_done: bool = False  # and no attempt will follow
    hosts: tuple[HostRow, ...] = ()  # of a job on several, the odd ones first
    pause: Pause | None = None
    may_be_followed: bool = False  # by an attempt that nobody asks for
    can_be_resumed: bool = False  # as far as the diagnosis shows
    metrics: Metrics = field(default_factory=Metrics)  # as far as they have been read
    reads_series: bool = False
    cursor_step: int | None = None
    rates: tuple[RateRow, ...] = ()
    has_profile: bool = False  # it is known only of a job that has ended
