"""This module notes where the job's output goes, pairs its offsets with times, and keeps each log's head and tail."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from dstui.probes import clock
from dstui.probes.outputs import FileId, Output, file_id
from dstui.records.events import Event, LogFound, LogMark, LogMoved, LogSaved, LogWriter
from dstui.records.recording import CONSOLE, CONSOLE_NAME, Recording
from dstui.rundir.run_directory import Attempt, open_private

_HEAD = 1 << 18  # bytes
_TAIL = 1 << 20
_REMEMBERED = 256  # a log's last bytes, by which a truncation shows
_MOST_LOGS = 512
_MOST_CONSOLE_COPIES = 20


@dataclass
class _Log:
    number: int
    path: str
    held: int | None = None  # a descriptor, for a file in a container, whose path ends with its process
    is_console: bool = False
    handle: str | None = None  # a writer's descriptor
    state: tuple[int, int] = (0, 0)  # size and time of change at the last look
    size: int = 0
    last_bytes: bytes = b""
    marked: int = 0
    saved: int | None = None
    counted: tuple[int, int] = (0, 1)  # an offset and its line number
    writers: set[int] = field(default_factory=set)
    # Fine marks matter only near a death, so they wait here and the file gets one a sample.
    fine_marks: deque[LogMark] = field(default_factory=lambda: deque(maxlen=150))

    @contextmanager
    def opened(self) -> Iterator[int]:
        """A log is opened only briefly, or the job could not unmount its disk, or remove its folder on NFS."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK) if self.held is None else os.dup(self.held)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def is_intact(self, descriptor: int) -> bool:
        end = self.last_bytes[-_REMEMBERED:]
        return os.pread(descriptor, len(end), self.size - len(end)) == end

    def line_at(self, descriptor: int, wanted: int) -> int:
        offset, line = self.counted
        while offset < wanted and (block := os.pread(descriptor, min(1 << 20, wanted - offset), offset)):
            offset += len(block)
            line += block.count(b"\n")
        self.counted = (offset, line)
        return line


class Logs:
    def __init__(self, attempt: Attempt, write: Callable[[Event], None], earlier: Recording | None) -> None:
        self._attempt = attempt
        self._write = write
        self._logs: dict[FileId, _Log] = {}
        known = earlier.logs if earlier else {}
        self._next_number = max(known, default=CONSOLE) + 1
        self._resumable = {log.found.path: log for log in known.values() if not log.replaced}
        self._console_copies = 0

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(os.path.dirname(log.path) for log in self._logs.values()))[:8]

    def follow_console(self) -> None:
        if file := file_id(str(self._attempt.console)):
            known = self._resumable.pop(CONSOLE_NAME, None)
            self._logs[file] = _Log(known.found.log if known else CONSOLE, str(self._attempt.console), is_console=True)
            if not known:
                self._write(LogFound(clock.now(), CONSOLE, CONSOLE_NAME))

    def move_to(self, attempt: Attempt) -> None:
        self._attempt = attempt
        for log in self._logs.values():
            if log.is_console:
                log.path = str(attempt.console)
            elif log.saved is not None:  # its copy was deleted too
                log.saved = None
                self._save(log)

    def follow(self, output: Output, writer: int | None, predates: bool) -> None:
        if output.file not in self._logs and len(self._logs) < _MOST_LOGS:
            with suppress(OSError):
                size = os.stat(output.handle).st_size
                held = os.open(output.handle, os.O_RDONLY | os.O_NONBLOCK) if output.path.startswith("/proc/") else None
                self._logs[output.file] = _Log(self._number_for(output.path, size, predates), output.path, held)
        if not (log := self._logs.get(output.file)):
            return
        if log.held is None and not log.is_console:
            log.handle = output.handle
            self._move(log, output.path)
        if writer is not None and writer not in log.writers:
            log.writers.add(writer)
            self._write(LogWriter(clock.now(), log.number, writer))

    def measure(self) -> None:
        for file, log in list(self._logs.items()):
            with suppress(OSError):
                if log.held is not None or file_id(log.path) == file or self._find_again(log, file):
                    self._measure_one(file, log)
                elif not log.is_console:  # the console comes back when the recording has moved
                    del self._logs[file]

    def _measure_one(self, file: FileId, log: _Log) -> None:
        found = os.stat(log.path if log.held is None else log.held)
        state = (found.st_size, found.st_mtime_ns)
        if state == log.state:
            return
        with log.opened() as descriptor:
            if not log.is_intact(descriptor):
                log = self._start_again(log)
                self._logs[file] = log
            self._note_growth(log, descriptor, found.st_size)
        log.state = state

    def write_fine_marks(self) -> None:
        for log in self._logs.values():
            while log.fine_marks:
                self._write(log.fine_marks.popleft())
            log.marked = log.size

    def new_marks(self) -> Iterator[LogMark]:
        """It yields a mark for each log that has grown since the last."""
        for log in self._logs.values():
            if log.fine_marks and log.marked != log.size:
                yield log.fine_marks[-1]
            log.marked = log.size

    def save(self) -> None:
        for log in self._logs.values():
            self._save(log)

    def release(self, alive: list[int]) -> None:
        """It lets go of the files that are held open, once their writers have all gone."""
        for file, log in list(self._logs.items()):
            if log.held is not None and log.writers and log.writers.isdisjoint(alive):
                self._save(log)
                os.close(log.held)
                del self._logs[file]

    def _find_again(self, log: _Log, file: FileId) -> bool:
        """A rotated log is found under its new name, and a deleted one through the process that still writes it."""
        with suppress(OSError), os.scandir(os.path.dirname(log.path)) as entries:
            for entry in entries:
                if entry.inode() == file[1] and not log.is_console:
                    self._move(log, entry.path)
                    return True
        if log.handle and log.writers and file_id(log.handle) == file:
            log.held = os.open(log.handle, os.O_RDONLY | os.O_NONBLOCK)
            self._move(log, f"/proc/{os.getpid()}/fd/{log.held}")
        return log.held is not None

    def _move(self, log: _Log, path: str) -> None:
        if file_id(log.path) != file_id(path):
            log.path = path
            self._write(LogMoved(clock.now(), log.number, path))

    def _number_for(self, path: str, size: int, predates: bool) -> int:
        known = self._resumable.pop(path, None)
        if known and size >= max(known.sizes[-1:], default=0):
            return known.found.log
        number = self._next_number
        self._next_number += 1
        self._write(LogFound(clock.now(), number, path, earlier=size if predates else 0))
        return number

    def _note_growth(self, log: _Log, descriptor: int, size: int) -> None:
        if size <= log.size:
            return
        # `echo ... > /dev/stderr` truncates the console without warning, so its end is kept in memory.
        kept = _HEAD if log.is_console else _REMEMBERED
        start = max(log.size, size - kept)
        if log.is_console:
            log.line_at(descriptor, size)
        log.last_bytes = (log.last_bytes + os.pread(descriptor, size - start, start))[-kept:]
        log.size = size
        log.fine_marks.append(LogMark(clock.now(), log.number, size))

    def _start_again(self, log: _Log) -> _Log:
        """The file was truncated. What it held goes on under the old number."""
        while log.fine_marks:
            self._write(log.fine_marks.popleft())
        if log.is_console and self._console_copies < _MOST_CONSOLE_COPIES:
            self._console_copies += 1
            self._keep_copy(log, b"", log.last_bytes, log.counted[1] - log.last_bytes.count(b"\n"))
        number = self._number_for(CONSOLE_NAME if log.is_console else log.path, 0, predates=False)
        return _Log(number, log.path, log.held, log.is_console, log.handle)

    def _save(self, log: _Log) -> None:
        if log.is_console or log.saved == log.size:
            return
        with suppress(OSError), log.opened() as descriptor:
            head = os.pread(descriptor, _HEAD if log.size > _HEAD + _TAIL else log.size, 0)
            tail_at = max(len(head), log.size - _TAIL)
            tail = os.pread(descriptor, log.size - tail_at, tail_at)
            line = log.line_at(descriptor, tail_at) if tail else 1
            if log.is_intact(descriptor):
                self._keep_copy(log, head, tail, line)

    def _keep_copy(self, log: _Log, head: bytes, tail: bytes, tail_line: int) -> None:
        with open(open_private(self._attempt.saved_log(log.number, log.size), os.O_WRONLY), "wb") as copy:
            copy.write(head + tail)
        self._write(LogSaved(clock.now(), log.number, log.size, len(head), log.size - len(tail), tail_line))
        if log.saved is not None:
            self._attempt.saved_log(log.number, log.saved).unlink(missing_ok=True)
        log.saved = log.size
