"""Note where the job's output goes, pair its offsets with times, and keep each log's head and tail."""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from dstui.model.events import Event, LogFound, LogMark, LogSaved, LogWriter
from dstui.model.recording import CONSOLE, Recording
from dstui.probes.outputs import FileId, Output, file_id
from dstui.store.run_directory import Attempt, open_private

_HEAD, _TAIL, _REMEMBERED = 1 << 18, 1 << 20, 256
_MOST_LOGS = 512


@dataclass
class _Log:
    number: int
    path: str
    descriptor: int
    size: int = 0
    last_bytes: bytes = b""
    marked: int = 0
    saved: int | None = None
    counted: tuple[int, int] = (0, 1)  # an offset and its line number
    writers: set[int] = field(default_factory=set)
    # Fine marks matter only near a death, so they wait here and the file gets one a sample.
    fine_marks: deque[LogMark] = field(default_factory=lambda: deque(maxlen=150))


class Logs:
    def __init__(self, attempt: Attempt, write: Callable[[Event], None], earlier: Recording | None) -> None:
        self._attempt, self._write = attempt, write
        self._logs: dict[FileId, _Log] = {}
        known = earlier.logs if earlier else {}
        self._next_number = max(known, default=CONSOLE) + 1
        self._resumable = {log.found.path: log for log in known.values() if not log.replaced}

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(os.path.dirname(log.path) for log in self._logs.values()))[:8]

    def follow_console(self) -> None:
        path = str(self._attempt.console)
        if file := file_id(path):
            self._logs[file] = _Log(CONSOLE, path, os.open(path, os.O_RDONLY))
            if not self._resumable:
                self._write(LogFound(time.time(), CONSOLE, "console.log"))

    def follow(self, output: Output, writer: int | None, predates: bool) -> None:
        if output.file not in self._logs and len(self._logs) < _MOST_LOGS:
            with suppress(OSError):
                descriptor = os.open(output.handle, os.O_RDONLY | os.O_NONBLOCK)
                if (found := os.fstat(descriptor)).st_ino != output.file[1]:
                    os.close(descriptor)
                    return
                self._logs[output.file] = self._begin(output.path, descriptor, found.st_size, predates)
        log = self._logs.get(output.file)
        if log and writer is not None and writer not in log.writers:
            log.writers.add(writer)
            self._write(LogWriter(time.time(), log.number, writer))

    def measure(self) -> None:
        for file, log in list(self._logs.items()):
            with suppress(OSError):
                found = os.fstat(log.descriptor)
                if log.number != CONSOLE and not self._is_intact(log):
                    log = self._logs[file] = self._begin(log.path, log.descriptor, 0, predates=False)
                if found.st_size > log.size:
                    log.size = found.st_size
                    log.last_bytes = os.pread(
                        log.descriptor, min(log.size, _REMEMBERED), max(0, log.size - _REMEMBERED)
                    )
                    log.fine_marks.append(LogMark(time.time(), log.number, log.size))
                if not found.st_nlink:  # deleted: do not hold its space
                    self._save(log)
                    os.close(self._logs.pop(file).descriptor)

    def write_marks(self, every: bool) -> None:
        for log in self._logs.values():
            if every:
                while log.fine_marks:
                    self._write(log.fine_marks.popleft())
            elif log.fine_marks and log.marked != log.size:
                self._write(log.fine_marks[-1])
            log.marked = log.size

    def save(self) -> None:
        for log in self._logs.values():
            with suppress(OSError):
                self._save(log)

    def _begin(self, path: str, descriptor: int, size: int, predates: bool) -> _Log:
        known = self._resumable.pop(path, None)
        if known and size >= max(known.sizes[-1:], default=0):
            return _Log(known.found.log, path, descriptor)
        number, self._next_number = self._next_number, self._next_number + 1
        self._write(LogFound(time.time(), number, path, earlier=size if predates else 0))
        return _Log(number, path, descriptor)

    def _is_intact(self, log: _Log) -> bool:
        return os.pread(log.descriptor, len(log.last_bytes), log.size - len(log.last_bytes)) == log.last_bytes

    def _save(self, log: _Log) -> None:
        if log.number == CONSOLE or log.saved == log.size:
            return
        head = os.pread(log.descriptor, min(log.size, _HEAD if log.size > _HEAD + _TAIL else _HEAD + _TAIL), 0)
        tail_at = max(len(head), log.size - _TAIL)
        tail = os.pread(log.descriptor, log.size - tail_at, tail_at)
        offset, line = log.counted
        while tail and offset < tail_at and (block := os.pread(log.descriptor, min(1 << 20, tail_at - offset), offset)):
            offset, line = offset + len(block), line + block.count(b"\n")
        log.counted = (offset, line)
        if not self._is_intact(log):
            return
        with open(open_private(self._attempt.saved_log(log.number, log.size), os.O_WRONLY), "wb") as copy:
            copy.write(head + tail)
        self._write(LogSaved(time.time(), log.number, log.size, len(head), tail_at, line))
        if log.saved is not None:
            self._attempt.saved_log(log.number, log.saved).unlink(missing_ok=True)
        log.saved = log.size
