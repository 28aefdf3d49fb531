"""The last minutes are kept in full and the rest as peaks, so that a run of weeks stays small and opens fast."""

import os
from collections import defaultdict, deque
from contextlib import suppress

from dstui.common.frozen import replace
from dstui.records import rates
from dstui.records.events import Event, Gpu, LogMark, PowerLimits, Rate, Sample, Usage, with_usages
from dstui.records.gauges import CPU, GAUGES, gpu_gauge
from dstui.records.recording import utilisations_of
from dstui.rundir.event_file import EventWriter, recent_files
from dstui.rundir.run_directory import Attempt

_DETAIL = 300  # seconds of it in each of the two recent files, and at the start of a run
_LONGEST_SPAN = 600


class Journal:
    """It writes samples and marks. Only the recorder's main thread uses it."""

    def __init__(self, attempt: Attempt, events: EventWriter, began: float) -> None:
        self._events = events
        self._began = began
        self._older, self._newer = recent_files(attempt.events)
        self._recent: EventWriter | None = None
        self._unwritten: deque[Event] = deque(maxlen=20 * _DETAIL)
        self._peaks: Sample | None = None
        self._marks: dict[int, LogMark] = {}
        self._utilisations: defaultdict[str, list[int]] = defaultdict(list)  # of the samples in `_peaks`
        self._rates: list[Rate] = []  # of the same samples
        self._power_limits: tuple[int | None, ...] = ()
        self._opened = self._since = began

    def write(self, event: Sample | LogMark) -> None:
        if isinstance(event, Sample):
            event = self._without_power_limits(event)
        age = event.time - self._began
        if 0 <= age <= _DETAIL:
            self._events.write(event)
            self._since = event.time
            return
        self._write_recent(event)
        if isinstance(event, LogMark):
            self._marks[event.log] = event
            return
        self._peaks = _merged(self._peaks, event)
        for name, percent in utilisations_of(event).items():
            self._utilisations[name].append(percent)
        self._rates += event.rates
        if not 0 <= event.time - self._since < min(_LONGEST_SPAN, age / _DETAIL):
            self._summarise()

    def move_to(self, attempt: Attempt) -> None:
        self._older, self._newer = recent_files(attempt.events)
        if self._recent:
            self._recent.close()
            self._recent = None

    def keep_recent(self) -> None:
        """It stores the last minutes for good: at a failure, and at the end."""
        self._summarise()
        while self._unwritten:
            self._events.write(self._unwritten.popleft())

    def close(self) -> None:
        self.keep_recent()
        for path in (self._older, self._newer):
            with suppress(OSError):
                path.unlink()

    def _without_power_limits(self, sample: Sample) -> Sample:
        """They hardly ever change, so they are written only when they do."""
        limits = {gpu.index: gpu.power_limit for gpu in sample.gpus}
        if not any(limits.values()) and not self._power_limits:
            return sample
        watts = tuple(limits.get(index) for index in range(max(limits, default=-1) + 1))
        if limits and watts != self._power_limits:
            self._power_limits = watts
            self._events.write(PowerLimits(sample.time, watts))
        return replace(sample, gpus=tuple(replace(gpu, power_limit=None) for gpu in sample.gpus))

    def _summarise(self) -> None:
        if self._peaks:
            span = min(max(0.1, self._peaks.time - self._since), 2 * _LONGEST_SPAN)
            summary = replace(_with_means(self._peaks, self._utilisations), rates=rates.means(self._rates))
            for event in (replace(summary, span=round(span, 1)), *self._marks.values()):
                self._events.write(event)
            self._since = self._peaks.time
            self._peaks = None
            self._marks = {}
            self._utilisations.clear()
            self._rates = []

    def _write_recent(self, event: Event) -> None:
        self._unwritten.append(event)
        while self._unwritten[0].time < event.time - _DETAIL:
            self._unwritten.popleft()
        with suppress(OSError):
            if self._recent and not 0 <= event.time - self._opened + 1 < _DETAIL:
                self._recent.close()
                self._recent = None
                os.replace(self._newer, self._older)
            if not self._recent:
                self._recent = EventWriter(self._newer)
                self._opened = event.time
            self._recent.write(event)


def _merged(old: Sample | None, new: Sample) -> Sample:
    if not old:
        return new
    usages = {}
    for gauge in GAUGES:
        if usage := _with_highest_peak(old.usage(gauge.name), new.usage(gauge.name)):
            usages[gauge.name] = usage
    gpus = _with_highest_use(old.gpus, new.gpus)
    return with_usages(replace(new, gpus=gpus), usages)


def _with_means(sample: Sample, utilisations: dict[str, list[int]]) -> Sample:
    """The peak of a utilisation is nearly always 100%, and would hide every stall."""
    means = {name: round(sum(percents) / len(percents)) for name, percents in utilisations.items()}
    gpus = tuple(replace(gpu, busy=means.get(gpu_gauge(gpu.index))) for gpu in sample.gpus)
    return replace(sample, gpus=gpus, cpu=means.get(CPU))


def _with_highest_peak(old: Usage | None, new: Usage | None) -> Usage | None:
    if old and new and old.total == new.total and old.peak > new.peak:
        return replace(new, peak=old.peak)
    return new or old


def _with_highest_use(old: tuple[Gpu, ...], new: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    if not new:
        return old
    used_before = {gpu.index: gpu.used or 0 for gpu in old}
    gpus = []
    for gpu in new:
        before = used_before.get(gpu.index, 0)
        gpus.append(replace(gpu, used=before) if before > (gpu.used or 0) else gpu)
    return tuple(gpus)
