"""Everything that the screen shows, frozen so that it can cross threads."""

from dataclasses import dataclass

from dstui.model.clues import Progress
from dstui.model.findings import Diagnosis


@dataclass(frozen=True)
class Gauge:
    label: str
    used: int | None = None
    total: int | None = None
    peak: int | None = None
    history: tuple[int | None, ...] = ()
    failure_at: int | None = None  # an index into `history`
    detail: str = ""  # or why there is no reading
    blamed: bool = False


@dataclass(frozen=True)
class RankRow:
    rank: int | None
    host: str | None = None
    pid: int | None = None
    gpu: str | None = None
    memory: int | None = None
    cpu: int | None = None
    state: str = ""
    mark: str = ""  # "running", "failed", "suspect" or nothing


@dataclass(frozen=True)
class LogLine:
    file: str
    number: int  # 0 for a line of dstui's own
    offset: int
    text: str  # safe to show; colours are the only escape sequences left
    marked: bool = False


@dataclass(frozen=True)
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
    lines: tuple[LogLine, ...]
    notices: tuple[str, ...] = ()
