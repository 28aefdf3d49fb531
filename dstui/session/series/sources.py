"""A source follows one log or one metric file, and holds its series."""

import math
import os
import time
from pathlib import Path
from typing import Literal

from dstui.files.decoding import Decoder
from dstui.files.sources import Source
from dstui.files.tail import Replaced, Tail
from dstui.logs.metrics import saved_state
from dstui.logs.metrics.event_series import EventSeries
from dstui.logs.metrics.json_lines import FILE_NAMES, JsonSeries
from dstui.logs.metrics.log_series import LogSeries
from dstui.logs.metrics.monitor import MonitorCsv, is_monitor_file
from dstui.logs.metrics.names import BY_SAMPLES, named
from dstui.logs.metrics.table import Columns
from dstui.logs.metrics.tensorboard import writer_of
from dstui.session.metric_files import counts_from_0

Kind = Literal["state", "events", "lines", "log", "monitor"]
_BLOCK = 1 << 18  # bytes between two looks at the clock
_LOG_BLOCK = 1 << 16  # a log can be far slower to read
_EVALUATION_FOLDERS = ("eval", "val", "valid", "validation")


def kind_of(name: str) -> Kind | None:
    if name.lower() == saved_state.FILE_NAME:
        return "state"
    if name.lower() in FILE_NAMES:
        return "lines"
    if is_monitor_file(name):
        return "monitor"
    return "events" if "tfevents" in name else None


def kind_of_file(path: str) -> Kind:
    """One that a user names may be a copy under any name."""
    return kind_of(os.path.basename(path)) or ("lines" if path.lower().endswith(".jsonl") else "state")


class Followed:
    kind: Kind

    def __init__(self, path: str) -> None:
        self.path = self.name = path
        self._start()

    def _start(self) -> None:
        self._tail, self._decoder = Tail(Path(self.path)), Decoder()

    @property
    def unread(self) -> int:
        return self._tail.unread

    @property
    def modified(self) -> float:
        return self._tail.modified or 0

    @property
    def began(self) -> float | None:
        return None

    @property
    def columns(self) -> Columns:
        raise NotImplementedError

    @property
    def resumes(self) -> list[int]:
        raise NotImplementedError

    def read(self, deadline: float) -> bool:
        """It returns whether there was anything new. It stops at today's end, however fast the job writes."""
        size = _LOG_BLOCK if self.kind == "log" and deadline < math.inf else _BLOCK
        before = self._tail.offset, self._tail.problem
        try:
            self._read_block(size if time.monotonic() < deadline else 1 << 12)
            for _ in range(self.unread // size + 1):
                if not self.unread or time.monotonic() >= deadline:
                    break
                self._read_block(size)
        except Replaced:
            self._start()
            self.read(deadline)
            return True
        return before != (self._tail.offset, self._tail.problem)

    def _read_block(self, size: int) -> None:
        if data := self._tail.read(size):
            for block in self._decoder.decode(data):
                self._feed(block)

    def _feed(self, data: bytes) -> None:
        raise NotImplementedError


class MetricFile(Followed):
    def __init__(self, path: str, kind: Kind) -> None:
        self.kind = kind
        super().__init__(path)

    def _start(self) -> None:
        super()._start()
        self._format: saved_state.SavedState | EventSeries | JsonSeries | MonitorCsv
        if self.kind == "monitor":
            self._format = MonitorCsv(os.path.basename(self.path))
        elif self.kind == "state":
            self._format = saved_state.SavedState()
        else:
            self._format = EventSeries() if self.kind == "events" else JsonSeries()

    @property
    def began(self) -> float | None:
        writer = writer_of(os.path.basename(self.path))
        return writer.began if writer else None

    @property
    def is_whole(self) -> bool:
        return self._format.is_whole

    @property
    def resumes(self) -> list[int]:
        return self._format.table.resumes

    @property
    def columns(self) -> Columns:
        own = {name: one for name, one in self._format.table.columns.items() if not name.startswith(BY_SAMPLES)}
        if self.kind != "events":
            return named(own)
        if counts_from_0(os.path.abspath(self.path)):
            own = {name: column.shifted(1) for name, column in own.items()}
        if os.path.basename(os.path.dirname(self.path)) in _EVALUATION_FOLDERS:
            own = {name if "val" in name else f"eval/{name}": column for name, column in own.items()}
        return named(own)

    @property
    def by_samples(self) -> Columns:
        columns = self._format.table.columns
        return {name.removeprefix(BY_SAMPLES): one for name, one in columns.items() if name.startswith(BY_SAMPLES)}

    def problem(self, may_grow: bool) -> str | None:
        if reason := self._tail.problem or self._decoder.problem:
            return f"{self.name} cannot be read: {reason}."
        if isinstance(self._format, MonitorCsv) and (row := self._format.first_bad_row):
            return f"{self.name} has rows that are not a count of samples and a number, such as {row!r}."
        if self._format.damaged:
            return f"{self.name} is damaged; its sound records are shown."
        if self.is_whole or self.unread or may_grow:
            return None
        if self.kind == "monitor":
            return f"{self.name} does not end in a line break, so its last row may be cut short, and is left out."
        return f"{self.name} is cut short or damaged; its whole records are shown."

    def _feed(self, data: bytes) -> None:
        self._format.feed(data)


class Log(Followed):
    kind: Kind = "log"

    def __init__(self, source: Source, start: int = 0) -> None:
        """What lies before `start` is an earlier job's."""
        self.source, self._first = source, 0 if source.copy else start
        super().__init__(str(source.path))
        self.name = source.name

    def _start(self) -> None:
        source = self.source
        self._tail = Tail(source.path, self._first, source.copy.head if source.copy else source.end)
        self._decoder = Decoder()
        self.series = LogSeries(self._first)
        self._first = 0  # once it is replaced, all of it is new

    @property
    def columns(self) -> Columns:
        return named(self.series.table.columns)

    @property
    def resumes(self) -> list[int]:
        return self.series.resumes

    def continues_as(self, source: Source) -> bool:
        same = (source.path, source.copy) == (self.source.path, self.source.copy)
        if not same or (source.end is not None and source.end < self._tail.offset):
            return False
        if not source.copy:
            self._tail.limit(source.end)
        self.source = source
        return True

    def read(self, deadline: float) -> bool:
        changed, copy = super().read(deadline), self.source.copy
        if copy and self._tail.end is not None and not self.unread:  # a saved copy holds a log's head and its tail
            if copy.tail_at > copy.head:
                self.series.skip_to(copy.tail_at)
            self._tail = Tail(self.source.path, start=copy.head)
            changed |= super().read(deadline)
        return changed

    def _feed(self, data: bytes) -> None:
        self.series.feed(data)
