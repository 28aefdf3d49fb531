"""A recording is what one attempt's events add up to."""

import math
import signal
import zlib
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone

from dstui.records import events
from dstui.records.gauges import CPU, GAUGES, SHM, gpu_gauge
from dstui.records.gpu_signs import GpuSigns
from dstui.records.history import History, MeanHistory
from dstui.records.machine import Port

CONSOLE = 0  # the log number of the job's own output
CONSOLE_NAME = "console.log"
_LATEST = 300  # samples
_BEFORE_A_CONTEXT = 3  # seconds from its start in which a process has not yet taken a GPU
_LEAD_UP = 120  # seconds
_MOST_MARKS = 40_000
_KERNEL_WORDS = {": segfault": signal.SIGSEGV, " general protection": signal.SIGSEGV, " trap invalid": signal.SIGILL}
_TAKING_UP = 1.0  # seconds that a new recorder takes to find who has died before it
_KERNEL_DELAY = 5.0  # seconds between a death and the reading of the kernel's line about it


def job_name(run: object, job_id: str) -> str:
    """The name means that one job, whatever else is recorded in its run directory now or later. `run` is a path."""
    return f"{run}@{job_id}"


@dataclass(eq=False)
class Process:
    seen: events.Seen
    exit: events.Exited | None = None
    logs: set[int] = field(default_factory=set)
    load: events.Load | None = None
    keeps_writing: bool = False

    @property
    def pid(self) -> int:
        return self.seen.process.pid

    @property
    def end(self) -> float:
        """It is infinite while the process lives."""
        return self.exit.time if self.exit else math.inf

    @property
    def status(self) -> int | None:
        return self.exit.status if self.exit else None

    def has_pid(self, pid: int | None) -> bool:
        return pid is not None and pid in (self.pid, self.seen.inner_pid, self.seen.shell)


@dataclass
class RecordedLog:
    found: events.LogFound
    saved: events.LogSaved | None = None
    replaced: bool = False
    moved_to: str | None = None
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))

    def mark(self, mark: events.LogMark) -> None:
        index = bisect_left(self.sizes, mark.size)
        if index < len(self.sizes) and self.sizes[index] == mark.size:
            self.times[index] = min(self.times[index], mark.time)
        else:
            self.sizes.insert(index, mark.size)
            self.times.insert(index, mark.time)
        if len(self.sizes) > _MOST_MARKS:  # in a viewer that has been open for days
            del self.sizes[1 : _MOST_MARKS // 2 : 2], self.times[1 : _MOST_MARKS // 2 : 2]

    def size_at(self, time: float) -> int:
        index = bisect_left(self.times, time)
        return self.sizes[index - 1] if index else 0

    def time_at(self, offset: int) -> float | None:
        """It returns when the log was first seen to reach this offset."""
        index = bisect_left(self.sizes, offset)
        return self.times[index] if offset > self.found.earlier and index < len(self.times) else None


class Recording:
    def __init__(self, started: events.Started, trusted: bool = True) -> None:
        self.trusted = trusted  # or else it is a stranger's, and its paths and pids are only text
        self.dropped = 0  # bytes of output
        self.holes: list[tuple[int, int]] = []  # where they stood in today's console.log
        self.started = started
        self.recorders = [started]
        self.gaps: list[tuple[float, float]] = []  # while no recorder ran, although the job did
        self.pauses: list[tuple[float, float]] = []  # while the recorder was held up
        self.last_time = started.time
        self.processes: list[Process] = []
        self.programs: list[Process] = []  # nothing waits for these
        self.placed: events.Placed | None = None
        self.context = events.Context(started.time)
        self.versions: dict[str, str] = {}
        self.copies: dict[str, str] = {}
        self.samples: list[events.Sample] = []  # in order: the latest, and those before failures
        self._failures: list[float] = []
        self._unpruned = 0
        self.histories: dict[str, History] = {}
        self.utilisations: dict[str, MeanHistory] = {}
        self.rates: dict[str, MeanHistory] = {}  # of both directions together
        self.ports: dict[str, Port] = {}
        self._power_limits: deque[events.PowerLimits] = deque(maxlen=1000)
        self.first_gpu_users: set[int] = set()  # of a job that dstui started: they were there before it
        self._has_read_gpus = False
        self.gpu_signs = GpuSigns()
        self.oom_kills: deque[events.OomKill] = deque(maxlen=1000)
        self.kernel_lines: deque[events.KernelLine] = deque(maxlen=1000)
        self.logs: dict[int, RecordedLog] = {}
        self.stops: list[events.StopAsked] = []
        self.ended: events.Ended | None = None
        self.job: Process | None = None  # the process of `dstui -- CMD`, which may turn out to be a rank too
        self._latest: dict[int, Process] = {}
        self._running_programs: dict[int, Process] = {}

    @property
    def job_id(self) -> str:
        """For a job that was recorded without one, it is made from its start."""
        return self.started.job_id or f"{zlib.crc32(ascii((self.started.host, self.started.time)).encode()):08x}"

    @property
    def unfinished(self) -> list[Process]:
        return [process for process in self.processes if process.exit is None]

    def runs_side_by_side(self) -> bool:
        """It tells whether a launcher that still runs began before another had ended, or the reverse."""
        launchers = [process for process in self.processes if process.seen.role == "launcher"]
        pids = {process.pid for process in launchers}
        tops = [process for process in launchers if process.seen.parent not in pids]
        return any(_ran_beside(other, live) for live in tops if not live.exit for other in tops)

    def follows_a_gap(self, death: events.Exited) -> bool:
        """It tells whether the process was only found dead: by a new recorder, or by a viewer while none ran."""
        return death.found_later or any(start < death.time <= end + _TAKING_UP for start, end in self.gaps)

    def moment(self, time: float) -> datetime:
        """It returns a time on the job's own clock."""
        return datetime.fromtimestamp(time, timezone(timedelta(seconds=self.started.utc_offset)))

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._add_recorder(event)
            case events.Seen():
                self._add_process(event)
            case events.ProgramSeen():
                self._add_program(event)
            case events.Writing() if writer := self._running_programs.get(event.pid) or self._latest.get(event.pid):
                writer.keeps_writing = True
            case events.Exited():
                self._add_exit(event)
            case events.Paused():
                self.pauses.append((event.since, event.time))
            case events.Placed():
                self._place(event)
            case events.Context():
                self.context = event
            case events.Installed():
                self.versions = event.versions
            case events.Copied():
                self.copies[event.path] = event.text
            case events.Sample():
                self._add_sample(event)
            case events.PowerLimits():
                self._power_limits.append(event)
            case events.PortSeen():
                self.ports[event.name] = self.ports.get(event.name, Port(event)).after(event)
            case events.OomKill():
                self.oom_kills.append(event)
            case events.KernelLine():
                self.kernel_lines.append(event)
                self._complete_statuses(self._latest.values(), [event])
            case events.LogFound():
                self._add_log(event)
            case events.LogMoved() if event.log in self.logs:
                self.logs[event.log].moved_to = event.path
            case events.LogWriter() if event.pid in self._latest:
                self._latest[event.pid].logs.add(event.log)
            case events.LogMark() if event.log in self.logs:
                self.logs[event.log].mark(event)
            case events.LogSaved() if event.log in self.logs:
                self.logs[event.log].saved = event
            case events.OutputDropped():
                self._add_hole(event.start, event.end)
            case events.StopAsked():
                self.stops.append(event)
            case events.Ended():
                self.ended = event
        self.last_time = max(self.last_time, event.time)

    def samples_before(self, time: float) -> list[events.Sample]:
        return [sample for sample in self.samples if time - _LEAD_UP <= sample.time <= time]

    def power_limit(self, index: int, time: float) -> int | None:
        """It returns that GPU's limit at that time, in watts."""
        watts = next((limits.watts for limits in reversed(self._power_limits) if limits.time <= time), ())
        return watts[index] if 0 <= index < len(watts) else None

    def gpus_in(self, sample: events.Sample) -> set[str]:
        """It returns the GPUs of the running ranks, or else those that the job holds or can see."""
        ranks = [process for process in self.unfinished if process.seen.role == "rank"]
        processes = ranks or [*self.unfinished, *self._running_programs.values()]
        gpus = {gpu for process in processes if (gpu := sample.gpu_of(process.pid, process.seen.device))}
        return gpus or set(map(str, self.visible_gpus(sample)))

    def visible_gpus(self, sample: events.Sample) -> list[int]:
        """It returns those that the job's CUDA_VISIBLE_DEVICES names, or none unless all of them are known."""
        if sample.gpu_vendor != events.DEFAULT_GPU_VENDOR:  # AMD's own variables are not recorded
            return []
        devices = self.context.variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
        gpus = [sample.gpu_given_as(device.strip()) for device in devices]
        return [gpu.index for gpu in gpus if gpu] if all(gpus) else []

    def keep_only(self, sample: events.Sample) -> None:
        if not self.samples or sample.time > self.samples[-1].time:
            self.samples = [sample]
            self.last_time = max(self.last_time, sample.time)

    def _add_recorder(self, started: events.Started) -> None:
        if not self.ended:
            self.gaps.append((self.last_time, started.time))
        self.recorders.append(started)
        self.ended = None

    def _add_process(self, seen: events.Seen) -> None:
        known = self._latest.get(seen.process.pid)
        if known and known.seen.process == seen.process:
            # A wrapper has exec'd its launcher, or more is known of a rank.
            known.seen = replace(seen, time=known.seen.time) if seen.starter else seen
            return
        process = self._latest[seen.process.pid] = Process(seen)
        self.processes.append(process)
        if seen.role == "job" and not self.job:
            self.job = process
        # A program turns out to be a launcher when it starts a rank.
        if program := self._running_programs.pop(process.pid, None):
            self.programs.remove(program)
            process.keeps_writing = program.keeps_writing

    def _add_program(self, seen: events.ProgramSeen) -> None:
        role: events.Role = "worker" if seen.is_worker else "program"
        found = events.Seen(seen.time, seen.process, role, seen.parent, seen.argv, seen.cwd)
        program = Process(replace(found, other_daemon=seen.other_daemon))
        self.programs.append(program)
        self._running_programs[program.pid] = program

    def _add_exit(self, death: events.Exited) -> None:
        if program := self._running_programs.pop(death.pid, None):
            program.exit = death
            return
        process = self._latest.get(death.pid)
        if not process:
            return
        if process.status is None:
            process.exit = death
        self._complete_statuses([process], self.kernel_lines)
        if death.status != 0 and process.seen.role != "launcher":
            first, later = self._failures[:16], self._failures[16:]
            self._failures = [*first, *later[-16:], death.time]

    def _add_log(self, found: events.LogFound) -> None:
        for log in self.logs.values():
            if (log.moved_to or log.found.path) == found.path:
                log.replaced = True
        self.logs[found.log] = RecordedLog(found)
        if found.path == CONSOLE_NAME:
            self.holes = []

    def _add_hole(self, start: int, end: int) -> None:
        self.dropped += end - start
        if self.holes and self.holes[-1][1] == start:
            start = self.holes.pop()[0]
        self.holes.append((start, end))

    @staticmethod
    def _complete_statuses(processes: Iterable[Process], lines: Iterable[events.KernelLine]) -> None:
        """The kernel logs only a fault that kills, so its line stands in for a status that could not be read."""
        for process in processes:
            if (death := process.exit) and death.status is None:
                near = [line.text for line in lines if abs(line.time - death.time) < _KERNEL_DELAY]
                for said, number in _KERNEL_WORDS.items():
                    if any(f"[{process.pid}]{said}" in text for text in near):
                        process.exit = replace(death, status=-int(number))

    def _place(self, placed: events.Placed) -> None:
        if placed.own_shm and not (self.placed and self.placed.own_shm):
            self.histories.pop(SHM, None)  # it was another mount's until now
        self.placed = placed

    def _add_sample(self, sample: events.Sample) -> None:
        self._add_to_histories(sample)
        self.gpu_signs.add(sample)
        if sample.span:
            return
        index = bisect_left(self.samples, sample.time, key=lambda known: known.time)
        if index < len(self.samples) and self.samples[index].time == sample.time:
            return
        self._note_first_gpu_users(sample)
        self.samples.insert(index, sample)
        self._unpruned += 1
        if self._unpruned >= _LATEST // 4:
            self._prune_samples()
        for load in sample.loads:
            if load.pid in self._latest:
                self._latest[load.pid].load = load

    def _add_to_histories(self, sample: events.Sample) -> None:
        for name, value in peaks_of(sample).items():
            if name not in self.histories:
                self.histories[name] = History(self.started.time)
            self.histories[name].add(sample.time, value, sample.span)
        for name, value in utilisations_of(sample).items():
            if name not in self.utilisations:
                self.utilisations[name] = MeanHistory(self.started.time)
            self.utilisations[name].add(sample.time, value, sample.span)
        for rate in sample.rates:
            if rate.name not in self.rates:
                self.rates[rate.name] = MeanHistory(self.started.time)
            self.rates[rate.name].add(sample.time, rate.inward + rate.outward, sample.span)

    def _note_first_gpu_users(self, sample: events.Sample) -> None:
        """A slow driver's first answer may already list the job, and under pids that are not its own here."""
        if not self.started.command or not sample.gpus or self._has_read_gpus:
            return
        self._has_read_gpus = True
        users = [user for gpu in sample.gpus for user in gpu.processes or ()]
        if sample.time >= self._first_trainer_time(sample.time) + _BEFORE_A_CONTEXT:
            users = [user for user in users if user.born is not None and user.born < self.started.recorder.born]
        self.first_gpu_users = {user.pid for user in users}

    def _first_trainer_time(self, now: float) -> float:
        """It returns since when a process of the job may have been taking a GPU. A launcher takes none."""
        launchers = [process.seen.time for process in self.processes if process.seen.role == "launcher"]
        if min(launchers, default=now) >= self.started.time + _BEFORE_A_CONTEXT:
            return self.started.time
        return min((process.seen.time for process in self.processes if process.seen.role == "rank"), default=now)

    def _prune_samples(self) -> None:
        """It keeps the latest, and those that lead up to a failure."""
        older, latest = self.samples[:-_LATEST], self.samples[-_LATEST:]
        pinned = [sample for sample in older if any(0 <= end - sample.time <= _LEAD_UP for end in self._failures)]
        self.samples = pinned + latest
        self._unpruned = 0


def _ran_beside(other: Process, live: Process) -> bool:
    if other is live:
        return False
    return not other.exit or other.exit.time > live.seen.time + 1


def peaks_of(sample: events.Sample) -> dict[str, int]:
    """The keys are the gauges' names."""
    peaks = {gpu_gauge(gpu.index): gpu.used for gpu in sample.gpus if gpu.used is not None}
    for gauge in GAUGES:
        if usage := sample.usage(gauge.name):
            peaks[gauge.name] = usage.peak
    return peaks


def utilisations_of(sample: events.Sample) -> dict[str, int]:
    """They are in per cent, under the names of their histories."""
    percents = {gpu_gauge(gpu.index): gpu.busy for gpu in sample.gpus if gpu.busy is not None}
    return percents if sample.cpu is None else percents | {CPU: sample.cpu}
