"""Which of the attempts in run directories are the hosts of one job."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dstui.common.errors import InputError
from dstui.job.command_lines import launcher_in
from dstui.records.clocks import drift_of
from dstui.records.events import Task
from dstui.records.recording import Process
from dstui.rundir import run_directory
from dstui.rundir.event_file import Detail, EventReader, read_unless_ended
from dstui.rundir.liveness import is_local, is_over, quiet_for
from dstui.rundir.run_directory import Attempt

_CONSIDERED = 4  # of a host's attempts, the latest
_SLOW_START = 1800  # seconds that a rendezvous waits for a host
_FALSE_START = 120


@dataclass(eq=False)
class _Start:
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
        """Of the job that runs, or started last: this host's attempt, or else its first rank's. Raises InputError."""
        latest = [attempt for run in self._runs for attempt in run_directory.latest_attempts(run)]
        hosts = self._hosts() if len(latest) > 1 else []
        if not hosts:
            return latest[0]
        last = max((starts[-1] for starts in hosts), key=lambda start: (start.is_alive, start.began))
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

    def in_doubt(self, attempt: Attempt) -> list[Attempt]:
        """Those of the other hosts' attempts that only ran at the same time, and so may be other jobs."""
        own = self._start(attempt)
        others = filter(None, map(self._start, self.of(attempt)))
        return [other.attempt for other in others if own and not _shown_to_be_one_job(own, other)]

    def running(self) -> list[Attempt]:
        """One attempt of each job that still runs, this host's first."""
        folders = [folder for run in self._runs for folder in run_directory.host_folders(run)]
        found: list[Attempt] = []
        covered: set[Attempt] = set()
        for folder in sorted(folders, key=lambda folder: (folder.name != run_directory.host_name(), folder.name)):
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
        # The latest samples are in another file, for up to a 300th of the run's age.
        written = recording.last_time + 5 + (recording.last_time - recording.started.time) / 300
        variables, task = recording.context.variables, recording.started.task
        return _Start(
            attempt,
            recording.started.time - drift,
            (recording.ended.time if recording.ended else written) - drift,
            min(deaths, default=math.inf) - drift,
            not recording.ended and quiet_for(recording) < 30 + written - recording.last_time,
            frozenset(process.seen.rank for process in ranks.values() if process.seen.rank is not None),
            frozenset(filter(None, (process.seen.world_size for process in recording.processes))),
            (job, variables.get("SLURM_RESTART_COUNT", "0")) if (job := variables.get("SLURM_JOB_ID")) else None,
            task,
            recording.started.command,
            variables.get("MASTER_PORT"),
            bool(task or "MASTER_ADDR" in variables or any(map(_is_launcher_or_rank, recording.processes))),
        )


def _beside(own: _Start, hosts: list[list[_Start]]) -> list[_Start]:
    """Two attempts go together if each is the other's nearest on its host."""
    mine = next(starts for starts in hosts if own in starts)
    found = [
        other
        for starts in hosts
        if starts is not mine and (other := _nearest(own, starts)) and _nearest(other, mine) is own
    ]
    # Of two with the same ranks, one has been replaced or is of another job.
    kept, taken = [], set(own.ranks)
    for other in sorted(found, key=lambda start: (start.is_alive != own.is_alive, abs(start.began - own.began))):
        if not taken & other.ranks or _are_tasks_of_one_start(own, other):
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


def _is_launcher_or_rank(process: Process) -> bool:
    return process.seen.role in ("launcher", "rank") or launcher_in(process.seen.argv) is not None


def _are_tasks_of_one_start(one: _Start, other: _Start) -> bool:
    return bool(one.task and other.task and one.task.group and one.task.group == other.task.group)


def _are_tasks_of_two_starts(one: _Start, other: _Start) -> bool:
    """Steps of a single task each may still be the nodes of one job."""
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
    if _are_tasks_of_two_starts(one, other):
        return False
    if one.is_whole or other.is_whole or len({one.slurm_run, other.slurm_run} - {None}) > 1:
        return False
    if one.world_sizes and other.world_sizes and not one.world_sizes & other.world_sizes:
        return False
    first, second = sorted((one, other), key=lambda start: start.began)
    # A host can fail before a slow one has begun. Only their ranks can show that they belong together.
    return second.began <= first.ended or bool(one.ranks and other.ranks and second.began - first.began < _SLOW_START)


def first_attempt(run: Path) -> Attempt:
    return JobFinder([run]).first()
