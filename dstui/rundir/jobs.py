"""This module decides which of the attempts in run directories are the hosts of one job."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dstui.common.errors import InputError
from dstui.job.command_lines import launcher_in
from dstui.records.clocks import drift_of
from dstui.records.events import Task
from dstui.records.recording import Process, Recording
from dstui.rundir import run_directory
from dstui.rundir.event_file import Detail, EventReader, read_unless_ended
from dstui.rundir.liveness import is_local, is_over, quiet_for
from dstui.rundir.run_directory import Attempt

_CONSIDERED = 4  # of a host's attempts, the latest
_SLOW_START = 1800  # seconds that a rendezvous waits for a host
_FALSE_START = 120  # seconds


@dataclass(eq=False)
class _Start:
    """It holds what tells whether one host's attempt belongs with another's."""

    attempt: Attempt
    began: float  # on the file system's clock, as the other two times
    ended: float
    failed: float
    is_alive: bool
    ranks: frozenset[int]  # of its last launch
    world_sizes: frozenset[int]  # of all: an elastic job's changes
    slurm_run: tuple[str, str] | None
    task: Task | None
    command: tuple[str, ...] | None
    port: str | None  # of its rendezvous
    is_distributed: bool  # it has shown a launcher, a rank or a task's variables

    @property
    def is_whole(self) -> bool:
        return bool(self.world_sizes) and len(self.ranks) >= max(self.world_sizes)


class JobFinder:
    def __init__(self, runs: Sequence[Path]) -> None:
        self._runs = runs
        self._readers: dict[Attempt, EventReader] = {}

    def first(self) -> Attempt:
        """It returns an attempt of the job that runs, or else started last: this host's, or else its first rank's.

        It raises InputError.
        """
        latest = [attempt for run in self._runs for attempt in run_directory.latest_attempts(run)]
        hosts = self._hosts() if len(latest) > 1 else []
        if not hosts:
            return latest[0]
        last = _latest_start(hosts)
        job = [last, *_other_hosts(last, hosts)]
        here = run_directory.host_name()
        on_this_host = [start for start in job if start.attempt.host == here]
        return min(on_this_host or job, key=_rank_order).attempt

    def are_one_job(self) -> bool:
        """It returns whether there are several run directories, and each holds a host of the job that started last."""
        with suppress(InputError):
            if len(self._runs) > 1 and (first := self.first()):
                return {attempt.run for attempt in (first, *self.of(first))} == set(self._runs)
        return False

    def of(self, attempt: Attempt) -> list[Attempt]:
        """It returns the other hosts' attempts."""
        if len(self._runs) == 1 and len(run_directory.host_folders(attempt.run)) < 2:
            return []
        hosts = self._hosts()
        for starts in hosts:
            for start in starts:
                if start.attempt == attempt:
                    return [other.attempt for other in _other_hosts(start, hosts)]
        return []

    def in_doubt(self, attempt: Attempt) -> list[Attempt]:
        """It returns the other hosts' attempts that only ran at the same time, and so may be other jobs."""
        own = self._start(attempt)
        others = filter(None, map(self._start, self.of(attempt)))
        return [other.attempt for other in others if own and not _shown_to_be_one_job(own, other)]

    def running(self) -> list[Attempt]:
        """It returns one attempt of each job that still runs, this host's first."""
        folders = run_directory.this_host_first(self._host_folders())
        found: list[Attempt] = []
        covered: set[Attempt] = set()
        for folder in folders:
            with suppress(OSError):
                for attempt in run_directory.attempts_in(folder):
                    if attempt not in covered and self._is_running(attempt):
                        found.append(attempt)
                        covered.update(self.of(attempt))
        return found

    def _is_running(self, attempt: Attempt) -> bool:
        if not (recording := read_unless_ended(attempt.events)):
            return False
        if is_local(recording):
            return not is_over(recording)
        start = self._start(attempt)
        return start is not None and start.is_alive

    def _host_folders(self) -> list[Path]:
        return [folder for run in self._runs for folder in run_directory.host_folders(run)]

    def _hosts(self) -> list[list[_Start]]:
        hosts = []
        for folder in self._host_folders():
            with suppress(OSError, InputError):
                starts = list(filter(None, map(self._start, run_directory.attempts_in(folder)[-_CONSIDERED:])))
                if starts:
                    hosts.append(starts)
        return hosts

    def _start(self, attempt: Attempt) -> _Start | None:
        if attempt not in self._readers:
            self._readers[attempt] = EventReader(attempt.events, Detail.PROCESSES)
        reader = self._readers[attempt]
        reader.poll()
        return _start_of(attempt, reader.recording) if reader.recording else None


def _start_of(attempt: Attempt, recording: Recording) -> _Start:
    started = recording.started
    drift = drift_of(started)
    # The latest samples are in another file, for up to a 300th of the run's age.
    written = recording.last_time + 5 + (recording.last_time - started.time) / 300
    ended = recording.ended.time if recording.ended else written
    failures = [process.exit.time for process in recording.processes if process.exit and process.status]
    return _Start(
        attempt,
        began=started.time - drift,
        ended=ended - drift,
        failed=min(failures, default=math.inf) - drift,
        is_alive=not recording.ended and quiet_for(recording) < 30 + written - recording.last_time,
        ranks=_last_ranks(recording),
        world_sizes=frozenset(process.seen.world_size for process in recording.processes if process.seen.world_size),
        slurm_run=_slurm_run(recording),
        task=started.task,
        command=started.command,
        port=recording.context.variables.get("MASTER_PORT"),
        is_distributed=_is_distributed(recording),
    )


def _last_ranks(recording: Recording) -> frozenset[int]:
    latest = {process.seen.local_rank: process.seen for process in recording.processes if process.seen.role == "rank"}
    return frozenset(seen.rank for seen in latest.values() if seen.rank is not None)


def _slurm_run(recording: Recording) -> tuple[str, str] | None:
    variables = recording.context.variables
    if job := variables.get("SLURM_JOB_ID"):
        return job, variables.get("SLURM_RESTART_COUNT", "0")
    return None


def _is_distributed(recording: Recording) -> bool:
    if recording.started.task or "MASTER_ADDR" in recording.context.variables:
        return True
    return any(map(_is_launcher_or_rank, recording.processes))


def _latest_start(hosts: list[list[_Start]]) -> _Start:
    """One that still runs goes before one that began later."""
    last_starts = [starts[-1] for starts in hosts]
    alive = [start for start in last_starts if start.is_alive]
    return max(alive or last_starts, key=lambda start: start.began)


def _rank_order(start: _Start) -> tuple[float, str]:
    return min(start.ranks, default=math.inf), start.attempt.host


def _other_hosts(own: _Start, hosts: list[list[_Start]]) -> list[_Start]:
    """Two attempts go together if each is the other's nearest on its host."""
    own_host = next(starts for starts in hosts if own in starts)
    found = []
    for starts in hosts:
        if starts is own_host:
            continue
        other = _nearest(own, starts)
        if other and _nearest(other, own_host) is own:
            found.append(other)
    return sorted(_without_repeated_ranks(own, found), key=_rank_order)


def _without_repeated_ranks(own: _Start, others: list[_Start]) -> list[_Start]:
    """Of two with the same ranks, one has been replaced or is of another job. The one more like `own` stays."""
    nearest_first = sorted(others, key=lambda other: abs(other.began - own.began))
    alike = [other for other in nearest_first if other.is_alive == own.is_alive]
    unlike = [other for other in nearest_first if other.is_alive != own.is_alive]
    kept = []
    taken = set(own.ranks)
    for other in alike + unlike:
        if taken.isdisjoint(other.ranks) or _are_tasks_of_one_start(own, other):
            kept.append(other)
            taken |= other.ranks
    return kept


def _nearest(own: _Start, starts: list[_Start]) -> _Start | None:
    fitting = [start for start in starts if _may_be_one_job(own, start)]
    if not fitting:
        return None
    counted = [start for start, later in pairwise(fitting) if not _is_false_start(start, later, own)]
    counted.append(fitting[-1])
    return min(counted, key=lambda start: abs(start.began - own.began))


def _is_false_start(start: _Start, later: _Start, own: _Start) -> bool:
    """A false start failed at once, and was typed again while `own` waited for it."""
    return start.ended - start.began < _FALSE_START and later.began < min(own.failed, own.ended)


def _is_launcher_or_rank(process: Process) -> bool:
    return process.seen.role in ("launcher", "rank") or launcher_in(process.seen.argv) is not None


def _are_tasks_of_one_start(one: _Start, other: _Start) -> bool:
    return bool(one.task and other.task and one.task.group and one.task.group == other.task.group)


def _are_tasks_of_two_starts(one: _Start, other: _Start) -> bool:
    """Steps of a single task each may still be the hosts of one job."""
    if not one.task or not other.task or not one.task.group or not other.task.group:
        return False
    return one.task.group != other.task.group and max(one.task.count or 1, other.task.count or 1) > 1


def _shown_to_be_one_job(one: _Start, other: _Start) -> bool:
    if _are_tasks_of_one_start(one, other):
        return True
    if one.port and other.port and one.port != other.port:
        return False
    return one.command == other.command or (one.is_distributed and other.is_distributed)


def _may_be_one_job(one: _Start, other: _Start) -> bool:
    if _are_tasks_of_one_start(one, other):
        return True
    if _are_tasks_of_two_starts(one, other) or one.is_whole or other.is_whole:
        return False
    if _settings_differ(one, other):
        return False
    first, second = sorted((one, other), key=lambda start: start.began)
    if second.began <= first.ended:
        return True
    # A host can fail before a slow one has begun. Only their ranks can show that they belong together.
    return bool(one.ranks and other.ranks) and second.began - first.began < _SLOW_START


def _settings_differ(one: _Start, other: _Start) -> bool:
    if one.slurm_run and other.slurm_run and one.slurm_run != other.slurm_run:
        return True
    return bool(one.world_sizes and other.world_sizes) and one.world_sizes.isdisjoint(other.world_sizes)


def first_attempt(run: Path) -> Attempt:
    return JobFinder([run]).first()
