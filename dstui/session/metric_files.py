"""Where its logs show no step or no loss, a job's progress is taken from the files that it writes anyway."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from dstui.files.tail import Replaced, Tail
from dstui.job.frameworks import from_all
from dstui.logs.metrics.json_lines import FILE_NAMES, JsonLines
from dstui.logs.metrics.record import Format
from dstui.logs.metrics.reported import Reported
from dstui.logs.metrics.tensorboard import Events, writer_of
from dstui.records.recording import Recording

_ZERO_BASED = from_all(lambda framework: filter(None, [framework.zero_based_events_pattern]))
_DEEPEST = 5
_MOST_ENTRIES = 2_000  # of one folder; more is a data set
_MOST_FOLDERS = 1_000
_MOST_FILES = 16
_MOST_RECORDS, _MOST_RECORDS_IN_A_HURRY = 2_000, 60  # of one block
CLOCK_ERROR = 2.0  # seconds between a file's times and the recording's


class _MetricFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._start()

    def _start(self) -> None:
        self._tail = Tail(Path(self._path))
        self._format: Format = JsonLines() if os.path.basename(self._path) in FILE_NAMES else Events()
        self.reported = Reported(first_step=0 if counts_from_0(self._path) else 1)

    def read(self, deadline: float) -> bool:
        """It returns whether there was anything new."""
        before = self._tail.offset
        try:
            while data := self._tail.read():
                for record in self._format.feed(data, _MOST_RECORDS_IN_A_HURRY if self._tail.unread else _MOST_RECORDS):
                    self.reported.take(record)
                if not self._tail.unread or time.monotonic() > deadline:
                    break
        except Replaced:
            self._start()
            return True
        return self._tail.offset != before


class MetricFiles:
    def __init__(self) -> None:
        self._files: dict[str, _MetricFile] = {}
        self._search_due = 0.0
        self._has_searched_after_the_end = False

    @property
    def reported(self) -> Reported | None:
        """It is that of the latest file with a loss."""
        latest_first = (file.reported for file in reversed(self._files.values()))
        return next((reported for reported in latest_first if reported.tracker.advances), None)

    def poll(self, recording: Recording, output_folders: Callable[[], list[str]], deadline: float) -> bool:
        """It returns whether anything has changed."""
        began = time.monotonic()
        if not self._has_searched_after_the_end and (recording.ended or began >= self._search_due):
            self._has_searched_after_the_end = recording.ended is not None
            paths = files_of(recording, output_folders())[-_MOST_FILES:]
            self._files = {path: self._files.get(path) or _MetricFile(path) for path in paths}
            self._search_due = time.monotonic() + max(10 if self.reported else 1, 300 * (time.monotonic() - began))
        changes = [file.read(deadline) for file in self._files.values()]
        return any(changes)


def counts_from_0(path: str) -> bool:
    return any(re.search(pattern, path) for pattern in _ZERO_BASED)


def files_of(recording: Recording, output_folders: list[str]) -> list[str]:
    """It returns those that this run has written, the oldest first."""
    found: dict[str, float] = {}
    for folder in dict.fromkeys([*output_folders, recording.started.cwd]):
        for entry, depth in files_below(folder):
            with suppress(OSError):
                if writer := writer_of(entry.name):
                    if _ran_at(recording, writer.pid, writer.began):
                        found[os.path.realpath(entry)] = writer.began
                elif entry.name in FILE_NAMES and folder in output_folders and _is_own(entry, depth, recording):
                    found[os.path.realpath(entry)] = math.inf  # it has the total too
    return sorted(found, key=found.__getitem__)


def _ran_at(recording: Recording, pid: int, moment: float) -> bool:
    for process in (*recording.processes, *recording.programs):
        began = process.seen.began or process.seen.time
        if process.has_pid(pid) and began - CLOCK_ERROR <= moment <= process.end + CLOCK_ERROR:
            return True
    return False


def _is_own(entry: os.DirEntry[str], depth: int, recording: Recording) -> bool:
    """A folder below the output folder may be that of another run, which began before and still goes on."""
    began = recording.started.time
    end = recording.last_time + CLOCK_ERROR if recording.ended else math.inf
    if depth > 1 or not began < entry.stat().st_mtime <= end:
        return False
    return depth == 0 or all(file.stat().st_mtime > began for file in Path(entry.path).parent.iterdir())


def files_below(root: str, enters_checkpoints: bool = False) -> Iterator[tuple[os.DirEntry[str], int]]:
    folders = [(root, 0)]
    for folder, depth in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for _, entry in zip(range(_MOST_ENTRIES), listing, strict=False):
                if not entry.is_dir():
                    yield entry, depth
                elif entry.name.startswith("checkpoint-") and not enters_checkpoints:
                    continue
                elif depth < _DEEPEST and len(folders) < _MOST_FOLDERS and _may_hold_metrics(entry):
                    folders.append((entry.path, depth + 1))


def _may_hold_metrics(folder: os.DirEntry[str]) -> bool:
    if folder.name.startswith((".", "__")) or folder.name == "site-packages":
        return False
    return not os.path.exists(os.path.join(folder, "pyvenv.cfg"))
