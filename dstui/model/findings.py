"""A diagnosis and its parts. docs/reference.md describes the JSON that they become."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Evidence:
    note: str
    file: str | None = None
    line: int | None = None
    text: str | None = None
    time: datetime | None = None


@dataclass(frozen=True)
class Suspect:
    rank: int
    why: str


@dataclass(frozen=True)
class Alternative:
    cause: str
    why: str


@dataclass(frozen=True)
class Fix:
    title: str
    detail: str
    command: str | None = None


@dataclass(frozen=True)
class Finding:
    """What a cause function concludes."""

    cause: str
    confidence: str
    summary: str
    evidence: tuple[Evidence, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    fixes: tuple[Fix, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    outcome: str
    summary: str
    cause: str | None = None
    confidence: str = "certain"
    ranks: tuple[int, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    hosts: tuple[str, ...] = ()
    moment: datetime | None = None
    step: int | None = None
    exit_code: int | None = None
    evidence: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()
    ruled_out: tuple[Alternative, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    fixes: tuple[Fix, ...] = ()
    files: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.outcome == "failed"
