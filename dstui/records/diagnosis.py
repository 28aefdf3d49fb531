"""These are a diagnosis and its parts. docs/reference.md describes the JSON that they become."""

from datetime import datetime
from typing import Final

from dstui.common.causes import Cause, Confidence, Effect, Outcome
from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.records.watch import Warned


@frozen
class EvidenceLine:
    note: str
    file: str | None = None
    line: int | None = None
    text: str | None = None
    time: datetime | None = None
    offset: int | None = None  # within that line


@frozen
class Suspect:
    rank: int
    why: str


@frozen
class Alternative:
    cause: Cause
    why: str


@frozen
class Rerun:
    """This is how the job is started again with a fix."""

    argv: tuple[str, ...]
    directory: str | None = None  # None for the one that it ran in
    leaves_out: str | None = None  # the wrapper that built the command, and would not run


@frozen
class View:
    """A view is a new folder with links to the entries of another, and a corrected copy of one file among them."""

    folder: str
    source: str
    file: str
    key: str | None  # in that JSON file; None where the value is the file's whole text
    value: int | str


NOTHING: Final = "none"
SPEED: Final = "speed"
RESULT: Final = "result"


@frozen
class Fix:
    title: str
    detail: str
    command: str | None = None
    effect: Effect = NOTHING  # on the training
    diff: tuple[str, ...] = ()
    table: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # the paths and texts of the new files that the command names
    rerun: Rerun | None = None
    unattended: bool = False  # it keeps the model, the data and the global batch
    doubt: str | None = None  # why dstui could not make the change in the command
    views: tuple[View, ...] = ()  # the folders that the command names in place of a checkpoint
    renames: tuple[tuple[str, str], ...] = ()  # the old and new paths of torn checkpoints that the job would pick
    alone: "Fix | None" = None  # the same fix without going on from a checkpoint, where this one does


@frozen
class Checkpoint:
    path: str | None
    step: int | None


@frozen
class TornCheckpoint:
    path: str
    step: int | None
    problem: str


@frozen
class Diagnosis:
    outcome: Outcome
    summary: str
    cause: Cause | None = None
    confidence: Confidence = "certain"
    ranks: tuple[int, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    hosts: tuple[str, ...] = ()
    moment: datetime | None = None
    step: int | None = None
    exit_code: int | None = None
    evidence: tuple[EvidenceLine, ...] = ()
    notes: tuple[str, ...] = ()
    ruled_out: tuple[Alternative, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    fixes: tuple[Fix, ...] = ()
    files: tuple[str, ...] = ()
    warnings: tuple[Warned, ...] = ()
    checkpoint: Checkpoint | None = None
    progress: Progress | None = None
    torn_checkpoints: tuple[TornCheckpoint, ...] = ()
    has_a_dead_runs_note: bool = False  # it is the first, and says what that run's warning says

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "hung")
