"""Which of the attempts in run directories are the hosts of one job."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dstui.model.clocks import drift_of
from dstui.model.errors import InputError
from dstui.store import run_directory
from dstui.store.event_file import Detail, EventReader
from dstui.store.run_directory import Attempt

_CONSIDERED = 4  # of a host's attempts, the latest
_SLOW_START = 1800  # seconds that a rendezvous waits for a host
_FALSE_START = 120


@dataclass(eq=False)
class _Start:
    attempt: Attempt
    began: float  # on the file system's clock, as the other two times
    ended: float
    failed: float
    ranks: frozenset[int]
    world_size: int | None
    slurm_job: str | None

    @property
    def is_whole(self) -> bool:
        return self.world_size is not None and len(self.ranks) >= self.world_size


class Fellows:
    def __init__(self, runs: Sequence[Path]) -> None:
        self._runs = runs
        self._readers: dict[Attempt, EventReader] = {}

    def first(self) -> Attempt:
        """Of the job that started last: this host's attempt, or else that of its first rank. Raises InputError."""
        latest = [attempt for run in self._runs for attempt in run_directory.latest_attempts(run)]
        hosts = self._hosts() if len(latest) > 1 else []
        if not hosts:
            return latest[0]
        last = max((starts[-1] for starts in hosts), key=lambda start: start.began)
        here = run_directory.host_name()
        return min(
            [last, *_beside(last, hosts)],
            key=lambda start: (start.attempt.host != here, min(start.ranks, default=math.inf), start.attempt.host),
        ).attempt

    def are_one_job(self) -> bool:
        """For several run directories: whether each holds a host of the job that started last."""
        with suppress(InputError):
            if len(self._runs) > 1 and (first := self.first()):
                return {attempt.run for attempt in (first, *self.of(first))} == set(self._runs)
        return False

    def of(self, attempt: Attempt) -> list[Attempt]:
        """The other hosts' attempts."""
        if len(self._runs) == 1 and len(run_directory.host_folders(attempt.run)) < 2:
            return []
        hosts = self._hosts()
        own = next((start for starts in hosts for start in starts if start.attempt == attempt), None)
        return [start.attempt for start in _beside(own, hosts)] if own else []

    def _hosts(self) -> list[list[_Start]]:
        hosts = []
        for folder in (folder for run in self._runs for folder in run_directory.host_folders(run)):
            with suppress(OSError, InputError):
                starts = list(filter(None, map(self._start, run_directory.attempts_in(folder)[-_CONSIDERED:])))
                hosts += [starts] if starts else []
        return hosts

    def _start(self, attempt: Attempt) -> _Start | None:
        reader = self._readers[attempt] = self._readers.get(attempt) or EventReader(attempt.events, Detail.PROCESSES)
        reader.poll()
        if not (recording := reader.recording):
            return None
        drift = drift_of(recording.started)
        ranks = {process.seen.local_rank: process for process in recording.processes if process.seen.role == "rank"}
        deaths = (p.exit.time for p in recording.processes if p.exit and p.status)
        written = max(recording.last_time - drift, attempt.events.stat().st_mtime)
        return _Start(
            attempt,
            recording.started.time - drift,
            recording.ended.time - drift if recording.ended else written,
            min(deaths, default=math.inf) - drift,
            frozenset(process.seen.rank for process in ranks.values() if process.seen.rank is not None),
            next((process.seen.world_size for process in ranks.values()), None),
            recording.context.variables.get("SLURM_JOB_ID"),
        )


def _beside(own: _Start, hosts: list[list[_Start]]) -> list[_Start]:
    """Two attempts go together if each is the other's nearest on its host."""
    mine = next(starts for starts in hosts if own in starts)
    found = [
        other
        for starts in hosts
        if starts is not mine and (other := _nearest(own, starts)) and _nearest(other, mine) is own
    ]
    # A host that had the same ranks, and is gone, has been replaced.
    kept, taken = [], set(own.ranks)
    for other in sorted(found, key=lambda start: abs(start.began - own.began)):
        if not (taken & other.ranks and (other.ended < own.began or other.began > own.ended)):
            kept.append(other)
            taken |= other.ranks
    return sorted(kept, key=lambda start: (min(start.ranks, default=math.inf), start.attempt.host))


def _nearest(own: _Start, starts: list[_Start]) -> _Start | None:
    fitting = [start for start in starts if _may_be_one_job(own, start)]
    # One that failed at once, and was typed again while `own` waited for it, does not count.
    fitting = [
        start
        for start, later in zip(fitting, [*fitting[1:], None], strict=False)
        if not (later and start.ended - start.began < _FALSE_START and later.began < min(own.failed, own.ended))
    ]
    return min(fitting, key=lambda start: abs(start.began - own.began), default=None)


def _may_be_one_job(one: _Start, other: _Start) -> bool:
    sizes, jobs = {one.world_size, other.world_size} - {None}, {one.slurm_job, other.slurm_job} - {None}
    gap = max(one.began, other.began) - min(one.ended, other.ended)
    return not (one.is_whole or other.is_whole) and len(sizes) < 2 and len(jobs) < 2 and gap < _SLOW_START


def first_attempt(run: Path) -> Attempt:
    return Fellows([run]).first()
