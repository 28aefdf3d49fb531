"""This module appends to events.jsonl and watch.jsonl, and follows them."""

import io
import os
import stat
import threading
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from dstui.records.events import Event, LogMark, Sample, Started
from dstui.records.recording import Recording
from dstui.records.watch import Watch
from dstui.rundir import codec
from dstui.rundir.run_directory import write_private
from dstui.rundir.seal import is_sealed

_LONGEST_LINE = 1 << 22
_SAMPLE = b'{"event":"Sample"'
_MARK = b'{"event":"LogMark"'
_LATEST_MARKS = 200


class EventWriter:
    """It never raises after it has opened: a full disk costs events, not the recorder."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._lock = threading.Lock()
        size = os.fstat(self._descriptor).st_size
        self._torn = size > 0 and os.pread(self._descriptor, 1, size - 1) != b"\n"

    def write(self, event: Event) -> None:
        with self._lock, suppress(OSError):
            data = codec.encode(event)
            if self._torn:
                data = b"\n" + data
            self._torn = os.write(self._descriptor, data) < len(data)

    def move_to(self, path: Path, first: Started) -> None:
        """It goes on in a copy at that path, which begins with another first event. It raises OSError."""
        with self._lock:
            with open(self._descriptor, "rb", closefd=False) as old:
                old.seek(0)
                old.readline()
                write_private(path, codec.encode(first) + old.read())
            old_descriptor = self._descriptor
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
            os.close(old_descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def recent_files(events: Path) -> tuple[Path, Path]:
    """It returns the older and the newer of the files that hold the last minutes' samples."""
    return events.with_name("recent.1.jsonl"), events.with_name("recent.jsonl")


class Lines:
    """It reads what is new in a file since the last look. A file that was replaced is read from its start."""

    def __init__(self, path: Path) -> None:
        self.offset = 0  # of the end of the last line given
        self._path = path
        self._inode = 0

    def raw(self) -> Iterator[tuple[int, bytes]]:
        """It yields each line with its offset."""
        # Opened each time, because NFS answers a bare stat from its cache for up to a minute.
        with suppress(OSError), open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as handle:
            found = os.fstat(handle.fileno())
            if not stat.S_ISREG(found.st_mode) or (found.st_ino, found.st_size) == (self._inode, self.offset):
                return
            if found.st_ino != self._inode or found.st_size < self.offset:
                self._inode = found.st_ino
                self.offset = 0
            handle.seek(self.offset)
            file = io.BufferedReader(handle, min(1 << 18, found.st_size - self.offset + 1))
            while (line := file.readline(_LONGEST_LINE)).endswith(b"\n") or len(line) == _LONGEST_LINE:
                self.offset += len(line)
                yield self.offset - len(line), line


class Detail(Enum):
    ALL = auto()
    LATEST = auto()  # of the samples only the last, and few of the old marks: for one host among hundreds
    # No marks and no recent samples are read, so that a signal does not wait for the bulk of a long recording.
    PROCESSES = auto()


class EventReader:
    def __init__(self, path: Path, detail: Detail = Detail.ALL) -> None:
        self.recording: Recording | None = None
        self.detail = detail
        self.news = 0  # counts the events other than samples and marks
        self._path = path
        self._files = [Lines(path)]
        if detail is not Detail.PROCESSES:
            self._files += map(Lines, recent_files(path))
        self._times = array("d")  # of the samples
        self._offsets = array("q")

    def poll(self) -> bool:
        """It reads what is new, and returns whether there was anything."""
        changed = False
        last_samples = {}
        marks = []
        for file in self._files:
            for offset, line in file.raw():
                changed = True
                if self.detail is Detail.ALL or not line.startswith((_SAMPLE, _MARK)):
                    self._apply(codec.decode(line, peaks_only=True), offset if file is self._files[0] else None)
                elif line.startswith(_SAMPLE):
                    last_samples[file] = line
                elif self.detail is Detail.LATEST:
                    marks.append(line)
        del self._files[1:-1]  # what moves into the older file has been read in the newer
        for line in (*_thinned(marks), *last_samples.values()):
            self._apply(codec.decode(line), None)
        return changed

    def _apply(self, event: Event | None, offset: int | None) -> None:
        if not self.recording:
            if isinstance(event, Started):
                self.recording = Recording(event, is_sealed(self._path.parent, event.seal))
        elif isinstance(event, Sample) and self.detail is not Detail.ALL:
            self.recording.keep_only(event)
        elif event:
            self.recording.apply(event)
        if isinstance(event, Sample):
            self._index(event, offset)
        elif not isinstance(event, LogMark):
            self.news += 1

    def _index(self, sample: Sample, offset: int | None) -> None:
        latest = self._times[-1] if self._times else 0
        if offset is not None and sample.time > latest:
            self._times.append(sample.time)
            self._offsets.append(offset)

    def sample_at(self, time: float) -> Sample | None:
        """It returns the sample that covers this moment. Old samples are not kept in memory."""
        if self.recording:
            for sample in reversed(self.recording.samples):
                if time - 3 < sample.time <= time:
                    return sample
        index = min(bisect_left(self._times, time - 1), len(self._times) - 1)
        with suppress(OSError, IndexError), self._path.open("rb") as file:
            file.seek(self._offsets[index])
            found = codec.decode(file.readline(_LONGEST_LINE))
            if isinstance(found, Sample) and found.time - found.span - 3 <= time <= found.time + 3:
                return found
        return None


class WatchReader:
    def __init__(self, path: Path) -> None:
        self.watch = Watch()
        self._lines = Lines(path)

    @property
    def offset(self) -> int:
        return self._lines.offset

    def poll(self) -> bool:
        before = self._lines.offset
        for _, line in self._lines.raw():
            if event := codec.decode(line):
                self.watch.apply(event)
        return self._lines.offset != before


def _thinned(marks: list[bytes]) -> list[bytes]:
    """It keeps the latest marks, and about as many of the older ones."""
    old = marks[:-_LATEST_MARKS]
    stride = 1 + len(old) // _LATEST_MARKS
    return old[::stride] + marks[-_LATEST_MARKS:]


def read_watch(path: Path) -> Watch:
    reader = WatchReader(path)
    reader.poll()
    return reader.watch


def read_recording(path: Path, processes_only: bool = False) -> Recording | None:
    reader = EventReader(path, Detail.PROCESSES if processes_only else Detail.ALL)
    reader.poll()
    return reader.recording


def read_start(path: Path) -> Recording | None:
    """Only the first event is read."""
    for _, line in Lines(path).raw():
        event = codec.decode(line)
        return Recording(event, is_sealed(path.parent, event.seal)) if isinstance(event, Started) else None
    return None


def read_unless_ended(path: Path) -> Recording | None:
    """It looks at the end first, so that long finished recordings are not read through."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        if b'"event":"Ended"' in file.read().rstrip().rpartition(b"\n")[2]:
            return None
    return read_recording(path, processes_only=True)


def append_event(path: Path, event: Event) -> None:
    with suppress(OSError):
        writer = EventWriter(path)
        writer.write(event)
        writer.close()
